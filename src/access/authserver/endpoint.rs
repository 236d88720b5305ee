//! The routes of the authorization server, and the metadata that lists them (RFC 8414).

use std::sync::Arc;
use std::time::Instant;

use serde_json::json;

use super::form::Form;
use super::issuer::Issuer;
use super::outcome::{OAuthError, Outcome};
use super::{authorize, register, token};
use crate::access::HttpResponse;
use crate::wire::http::{Head, Verb};

pub(in crate::access) const METADATA: &str = "/.well-known/oauth-authorization-server";
/// No cookie is used and these routes need no token, so a page on any site may call them.
pub(in crate::access) const ANY_ORIGIN: &[u8] = b"Access-Control-Allow-Origin: *\r\n";
pub const MAX_BODY: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Endpoint {
    Authorize,
    Token,
    Register,
    Revoke,
}

impl Endpoint {
    pub(in crate::access) fn at(path: &str) -> Option<Endpoint> {
        match path {
            "/authorize" => Some(Endpoint::Authorize),
            "/token" => Some(Endpoint::Token),
            "/register" => Some(Endpoint::Register),
            "/revoke" => Some(Endpoint::Revoke),
            _ => None,
        }
    }

    /// `bytes` is the whole request.
    pub(in crate::access) fn serve(
        self,
        issuer: &Arc<Issuer>,
        head: &Head,
        bytes: &[u8],
        now: Instant,
    ) -> Outcome {
        let body = &bytes[head.len..];
        let header = |wanted: &str| {
            let found = head.headers(bytes).find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| String::from_utf8_lossy(value))
        };
        let form = || {
            let kind = header("content-type").unwrap_or_default().to_ascii_lowercase();
            let parsed = match kind.starts_with("application/x-www-form-urlencoded") {
                true => Form::parse(body),
                false => Err("send the body as application/x-www-form-urlencoded"),
            };
            parsed.map_err(|cause| OAuthError("invalid_request", cause))
        };
        let served = match (self, head.verb) {
            (Endpoint::Authorize, Verb::Get | Verb::Head) => {
                Ok(authorize::ask(issuer, head.query(bytes), now))
            }
            (Endpoint::Authorize, Verb::Post) => {
                let (site, origin) = (header("sec-fetch-site"), header("origin"));
                Ok(authorize::decide(issuer, site.as_deref(), origin.as_deref(), body, now))
            }
            (Endpoint::Register, Verb::Post) => register::register(issuer, body).map(Outcome::Now),
            (Endpoint::Token, Verb::Post) => form().and_then(|form| {
                token::exchange(issuer, &form, header("authorization").as_deref())
            }),
            (Endpoint::Revoke, Verb::Post) => form().and_then(|form| token::revoke(issuer, &form)),
            _ => {
                let allow = if self == Endpoint::Authorize { "GET, HEAD, POST" } else { "POST" };
                let refusal = OAuthError("invalid_request", "this route does not take that method");
                Ok(Outcome::Now(
                    HttpResponse { status: 405, ..refusal.response() }.header("Allow", allow),
                ))
            }
        };
        served.unwrap_or_else(|error| Outcome::Now(error.response()))
    }
}

pub(in crate::access) fn metadata(issuer: &Issuer) -> HttpResponse {
    let url = issuer.url();
    let methods = ["none", "client_secret_basic", "client_secret_post"];
    let document = json!({
        "issuer": url,
        "authorization_endpoint": format!("{url}/authorize"),
        "token_endpoint": format!("{url}/token"),
        "registration_endpoint": format!("{url}/register"),
        "revocation_endpoint": format!("{url}/revoke"),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        // Scopes are ignored. This one tells a client that it can have a refresh token.
        "scopes_supported": ["offline_access"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": methods,
        "revocation_endpoint_auth_methods_supported": methods,
        "authorization_response_iss_parameter_supported": true,
        "client_id_metadata_document_supported": true,
    });
    HttpResponse::json(document.to_string().into_bytes())
}
