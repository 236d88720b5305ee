//! standpipe as an OAuth protected resource (RFC 9728): each route's URL and metadata, and which
//! routes an audience names. The Host header may appear in metadata, but never affects which
//! tokens are accepted.

use super::path;
use super::request::RequestInfo;
use super::response::HttpResponse;
use super::sites::{Authority, parse_url, path_of, same_origin};
use crate::config::Access;
use crate::config::url::Url;
use crate::wire::http::Header;

pub(super) const METADATA: &str = "/.well-known/oauth-protected-resource";

#[derive(Clone)]
pub(super) struct Resource {
    pub issuer: String,
    pub scopes: Vec<String>,
    public_url: Option<Url>,
    /// standpipe is the issuer, and so takes a resource however it is spelled.
    is_issuer: bool,
}

impl Resource {
    /// `None` if there is no issuer. With `--oauth`, that is standpipe itself.
    pub(super) fn new(access: &Access) -> Option<Resource> {
        let issuer = if access.oauth { &access.public_url } else { &access.issuer };
        Some(Resource {
            issuer: issuer.clone().filter(|issuer| !issuer.is_empty())?,
            scopes: access.scope.clone(),
            public_url: access.public_url.as_deref().and_then(parse_url),
            is_issuer: access.oauth,
        })
    }

    /// The endpoints that these URLs name, or `None` for all of them.
    pub(super) fn endpoints(&self, audiences: &[String]) -> Option<Vec<String>> {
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
            (endpoint, route @ ("/mcp" | "/sse")) => (endpoint, self.as_typed(route, path)),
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
        let route = self.as_typed(route, path);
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

    /// The route with the final `/` of `path`, for clients that compare the resource with the URL
    /// as it was typed. Another issuer may know only the spelling without one.
    fn as_typed<'a>(&self, route: &'a str, path: &'a str) -> &'a str {
        match self.is_issuer && !route.is_empty() && path.ends_with('/') {
            true => &path[path.len() - route.len() - 1..],
            false => route,
        }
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
