//! standpipe as an OAuth protected resource (RFC 9728): each route's URL and metadata, and which
//! routes an audience names. The Host header may appear in metadata, but never affects which
//! tokens are accepted.

use std::sync::Arc;

use super::claims::Claims;
use super::keyring::Keyring;
use super::request::RequestInfo;
use super::response::HttpResponse;
use super::sites::{Authority, parse_url, path_of, same_audience, same_origin};
use super::{entra, path};
use crate::config::Access;
use crate::config::url::Url;
use crate::observe::OncePerTopic;
use crate::wire::http::Header;

pub(super) const METADATA: &str = "/.well-known/oauth-protected-resource";

pub(super) struct Resource {
    pub issuer: String,
    pub keyring: Arc<Keyring>,
    pub warned: OncePerTopic,
    scopes: Vec<String>,
    audiences: Vec<String>,
    public_url: Option<Url>,
}

impl Resource {
    /// `old` is the resource in use, at a reload.
    pub(super) fn new(access: &Access, old: Option<&Resource>) -> Result<Option<Resource>, String> {
        let Some(source) = &access.jwks else {
            if access.issuer.is_some() || !access.audience.is_empty() || !access.scope.is_empty() {
                return Err("--issuer, --audience and --scope need --jwks".into());
            }
            return Ok(None);
        };
        let issuer = access.issuer.clone().filter(|issuer| !issuer.is_empty());
        let issuer = issuer.ok_or("--jwks needs --issuer")?;
        if access.audience.is_empty() && access.public_url.is_none() {
            return Err("--jwks needs --audience or --public-url, to tell the tokens that are \
                        meant for this gateway from the issuer's others"
                .into());
        }
        for scope in &access.scope {
            if !scope.bytes().all(|b| b.is_ascii_graphic() && !b"\"\\".contains(&b)) {
                return Err(format!("--scope {scope}: a scope is ASCII, with no \" or \\"));
            }
            if scope == "offline_access" {
                return Err("--scope offline_access: that is for clients to ask of the issuer, \
                            not for a resource to require"
                    .into());
            }
        }
        Ok(Some(Resource {
            issuer,
            keyring: Keyring::open(source, old.map(|old| &*old.keyring))?,
            warned: OncePerTopic::default(),
            scopes: access.scope.clone(),
            audiences: access.audience.clone(),
            public_url: access.public_url.as_deref().and_then(parse_url),
        }))
    }

    pub(super) fn is_issuer(&self, given: &str) -> bool {
        given == self.issuer || entra::is_v1_issuer(given, &self.issuer)
    }

    pub(super) fn has_scopes(&self, claims: &Claims) -> bool {
        self.scopes.iter().all(|needed| {
            claims.scopes().any(|scope| scope == needed)
                || entra::grants(claims, needed, &self.audiences)
        })
    }

    /// The endpoints that a token's audiences name, or `None` for all of them.
    pub(super) fn endpoints(&self, audiences: &[String]) -> Option<Vec<String>> {
        if audiences.iter().any(|given| self.audiences.iter().any(|own| same_audience(own, given)))
        {
            return None;
        }
        let mut endpoints = Vec::new();
        let Some(public) = &self.public_url else { return Some(endpoints) };
        for url in audiences.iter().filter_map(|audience| parse_url(audience)) {
            let below = path_of(&url).strip_prefix(path_of(public));
            match below.filter(|_| same_origin(&url, public)).map(path::split_server) {
                Some(("", "")) => return None,
                Some((endpoint, "" | "/mcp" | "/sse")) => endpoints.push(endpoint.into()),
                _ => {}
            }
        }
        Some(endpoints)
    }

    /// The parameters of `WWW-Authenticate` that tell a client how to get a token for `path`.
    pub(super) fn challenge(&self, request: &RequestInfo, path: &str) -> String {
        let (endpoint, route) = match path::split_server(path) {
            (endpoint, route @ ("/mcp" | "/sse")) => (endpoint, route),
            (endpoint, "/messages") => (endpoint, "/sse"),
            (endpoint, _) => (endpoint, ""),
        };
        let (origin, prefix) = self.base(request);
        let mut text =
            format!(r#"resource_metadata="{origin}{METADATA}{prefix}{endpoint}{route}""#);
        if !self.scopes.is_empty() {
            text += &format!(r#", scope="{}""#, self.scopes.join(" "));
        }
        text
    }

    /// The document at `METADATA` followed by `path`. Every server name gets one, so that this
    /// route does not reveal which servers exist.
    pub(super) fn metadata(&self, request: &RequestInfo, path: &str) -> Option<HttpResponse> {
        let (origin, prefix) = self.base(request);
        let path = if path == prefix { "" } else { path::without_prefix(path, prefix) };
        let (endpoint, route @ ("" | "/mcp" | "/sse")) = path::split_server(path) else {
            return None;
        };
        let mut document = serde_json::json!({
            "resource": format!("{origin}{prefix}{endpoint}{route}"),
            "authorization_servers": [self.issuer],
            "bearer_methods_supported": ["header"],
        });
        if !self.scopes.is_empty() {
            document["scopes_supported"] = self.scopes.clone().into();
        }
        Some(HttpResponse::json(document.to_string().into_bytes()))
    }

    /// Our origin and path prefix, as this client sees them.
    fn base(&self, request: &RequestInfo) -> (String, &str) {
        if let Some(url) = &self.public_url {
            return (url.split_at_path().0.into(), path_of(url));
        }
        let host = request.head.get(request.buf, Header::Host).and_then(|h| str::from_utf8(h).ok());
        let host = host.filter(|host| Authority::parse(host).is_some()).unwrap_or("localhost");
        (format!("{}://{host}", if request.tls { "https" } else { "http" }), "")
    }
}
