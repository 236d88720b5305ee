//! The responses that the access checks give themselves, in place of routing a request.

use crate::mcp::{Fault, Reason};

/// A refusal, a preflight or OAuth metadata.
pub struct HttpResponse {
    pub status: u16,
    /// Lines ending in CRLF, with Content-Type if there is a body.
    pub headers: Vec<u8>,
    pub body: Vec<u8>,
    /// `Reason::Ok` unless this is a refusal.
    pub reason: Reason,
    /// Set on a granted login, and on a refusal of somebody who is known.
    pub party: Option<Box<Party>>,
}

/// Whom a response concerns, for the audit log.
pub struct Party {
    pub caller: Option<String>,
    /// The name of a client that logs in.
    pub client: Option<String>,
}

impl HttpResponse {
    pub fn empty(status: u16) -> HttpResponse {
        let (headers, body, party) = Default::default();
        HttpResponse { status, headers, body, reason: Reason::Ok, party }
    }

    pub fn concerning(self, caller: Option<&str>, client: Option<&str>) -> HttpResponse {
        let party = Party { caller: caller.map(Into::into), client: client.map(Into::into) };
        HttpResponse { party: Some(Box::new(party)), ..self }
    }

    pub(super) fn json(body: Vec<u8>) -> HttpResponse {
        HttpResponse { body, ..HttpResponse::empty(200) }.header("Content-Type", "application/json")
    }

    pub fn refusal(fault: Fault) -> HttpResponse {
        log::debug!("refused a request: {} ({})", fault.message, fault.reason);
        let response = HttpResponse::json(fault.render(None));
        HttpResponse { status: fault.status, reason: fault.reason, ..response }
    }

    pub fn forbidden(message: impl Into<String>) -> HttpResponse {
        HttpResponse::refusal(Fault::new(Reason::Forbidden, message))
    }

    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> HttpResponse {
        for piece in [name.as_bytes(), b": ", value.as_ref(), b"\r\n"] {
            self.headers.extend_from_slice(piece);
        }
        self
    }
}

/// Why a request has no caller.
#[derive(Clone, Copy)]
pub(super) enum Denial {
    Missing,
    /// The cause, which must need no escaping in a quoted header value.
    Invalid(&'static str),
    Scope,
    NoKeys,
}

impl Denial {
    pub(super) const WRONG: Denial = Denial::Invalid("the token is not valid");

    /// The refusal, with the challenge of RFC 6750. `oauth` is that challenge's other parameters.
    pub(super) fn response(self, oauth: Option<String>) -> HttpResponse {
        const NEEDED: &str = "a token is needed, as \"Authorization: Bearer TOKEN\"";
        let (reason, code, message) = match self {
            Denial::Missing => (Reason::Unauthorized, None, NEEDED),
            Denial::Invalid(cause) => (Reason::Unauthorized, Some("invalid_token"), cause),
            Denial::Scope => {
                (Reason::Forbidden, Some("insufficient_scope"), "the token lacks a --scope")
            }
            // Not 401, which would make the client throw away a token that may well be good.
            Denial::NoKeys => {
                let fault = Fault::new(Reason::Unavailable, "the keys of --jwks have not arrived");
                return HttpResponse::refusal(fault.status(503)).header("Retry-After", "3");
            }
        };
        let mut challenge =
            format!("Bearer {}", oauth.as_deref().unwrap_or(r#"realm="standpipe""#));
        if let Some(code) = code {
            challenge += &format!(r#", error="{code}", error_description="{message}""#);
        }
        HttpResponse::refusal(Fault::new(reason, message)).header("WWW-Authenticate", challenge)
    }
}
