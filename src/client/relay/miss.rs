//! Turns each way that HTTP can fail into the JSON-RPC error of the call that met it.

use super::remote::Remote;
use crate::client::http::{Response, SendError};
use crate::mcp::{Fault, Reason};
use crate::wire::{Field, OwnedMessage, Raw, http};

const MAX_ERROR_BODY: usize = 64 * 1024;

/// A request that got no ordinary reply.
pub struct Miss {
    pub fault: Fault,
    /// The HTTP status, if the remote gave one.
    pub status: Option<u16>,
    /// The remote's own JSON-RPC error, where that says more than the status does.
    error: Option<OwnedMessage>,
    /// Whether it certainly refused the request for its session, and so did not carry it out.
    pub about_session: bool,
}

impl From<Fault> for Miss {
    fn from(fault: Fault) -> Miss {
        Miss { fault, status: None, error: None, about_session: false }
    }
}

impl Miss {
    /// The response for the call with this id.
    pub fn render(&self, id: &[u8]) -> Vec<u8> {
        match &self.error {
            Some(error) => Raw(error.message().bytes.trim_ascii()).edit(&[("id", Some(id))]),
            None => self.fault.render(Some(id)),
        }
    }

    /// Whether the remote's own error has the code of `reason`.
    pub fn is(&self, reason: Reason) -> bool {
        self.error.as_ref().and_then(code) == Some(reason.code().into())
    }

    /// Whether the remote does not know the session, if the request had one.
    pub fn lost_session(&self) -> bool {
        (self.about_session || self.status == Some(404)) && !self.is(Reason::UnknownMethod)
    }

    /// Whether a refused POST may mean that the remote speaks only `sse`.
    pub fn suggests_sse(&self) -> bool {
        matches!(self.status, Some(400 | 404 | 405)) && self.error.is_none()
    }
}

pub fn failure(remote: &Remote, failure: SendError) -> Fault {
    if failure.maybe_sent {
        return cut(remote, failure.cause);
    }
    Fault::new(Reason::Unavailable, format!("cannot reach {}: {}", remote.origin, failure.cause))
}

/// For a call whose connection ended first. Such a call is never sent again.
pub fn cut(remote: &Remote, cause: impl std::fmt::Display) -> Fault {
    remote.fault(Reason::ChildExited, format!("no reply came, and the call may have run: {cause}"))
}

pub fn too_large(remote: &Remote) -> Fault {
    remote.fault(
        Reason::TooLarge,
        format!("a message is over {} bytes (max-message)", remote.max_message),
    )
}

/// Reads a response that has the wrong status or type.
pub fn refusal(remote: &Remote, mut reply: Response) -> Miss {
    // An event stream might never end.
    let body =
        (!reply.has_type("text/event-stream")).then(|| reply.read_up_to(MAX_ERROR_BODY).ok());
    describe(remote, &reply, body.flatten().flatten().unwrap_or_default())
}

/// Names the status of a response, and what it held in place of a reply.
pub fn describe(remote: &Remote, reply: &Response, body: Vec<u8>) -> Miss {
    let status = reply.head.status;
    let plain = String::from_utf8_lossy(&body[..body.len().min(MAX_ERROR_BODY)]).into_owned();
    let html = reply.has_type("text/html") || plain.trim_start().starts_with('<');
    let error = OwnedMessage::scan(body).ok().filter(|parcel| code(parcel).is_some());
    let said =
        error.as_ref().and_then(|error| error.message().get(Field::Error)?.get("message")?.text());
    let said = said.map_or(plain, |said| said.into_owned());
    let id = error.as_ref().and_then(|error| error.message().get(Field::Id));
    // The gateway's ids are numbers. An error that has one comes from whoever read the call.
    let answers_call = id.and_then(Raw::as_u64).is_some();

    let mut cause = format!("HTTP {status} {}", http::phrase(status)).trim_end().to_owned();
    if html {
        cause += ", with an HTML page";
    } else if !said.trim().is_empty() && status != 401 {
        cause += &format!(" ({})", remote.quote(&said));
    }
    let (reason, advice) = match status {
        200..300 if error.is_some() => (Reason::BadReply, ""),
        200..300 => (Reason::BadReply, ": that is not an MCP reply; check the URL"),
        300..400 => (Reason::BadReply, ": give the URL that it redirects to"),
        401 => (
            Reason::Unauthorized,
            ": give a valid token, with --header 'Authorization: Bearer ${TOKEN}', or in a \
             config file's \"headers\" and reload",
        ),
        403 => (Reason::Forbidden, ""),
        404 if answers_call => (Reason::NotFound, ""),
        404 | 405 => (Reason::NotFound, ": check the URL's path"),
        408 | 504 => (Reason::Timeout, ""),
        413 => (Reason::TooLarge, ""),
        429 => (Reason::RateLimited, ""),
        400..500 => (Reason::InvalidRequest, ""),
        503 => (Reason::Overloaded, ""),
        _ => (Reason::BadReply, ""),
    };
    cause += advice;
    let mut data = format!(r#""status":{status}"#);
    if let Some(wait) = reply.header("retry-after").map(|wait| remote.quote(wait)) {
        cause += &format!("; Retry-After: {wait}");
        data += &format!(r#","retryAfter":{}"#, crate::wire::quote(&wait));
    }

    let error = error.filter(|error| matches!(status, 200 | 400 | 404) && is_the_protocols(error));
    Miss {
        fault: remote.fault(reason, cause).data(data),
        status: Some(status),
        about_session: match status {
            404 => !answers_call || said.to_ascii_lowercase().contains("session"),
            400 => error.is_none() && !html && disowns_session(&said, answers_call),
            _ => false,
        },
        error,
    }
}

/// The specification says 404 for an unknown session; servers written from the TypeScript SDK say
/// 400. An error with the call's own id may be a tool's, about a session of another kind, and
/// sending that call again would run it twice: so there the words must be plain.
fn disowns_session(said: &str, answers_call: bool) -> bool {
    let said = said.to_ascii_lowercase().replace(['-', '_'], " ");
    let plain = ["mcp session id", "valid session id", "unknown session", "session not found"];
    let likely = ["session", "server not initialized"];
    let phrases = if answers_call { &plain[..] } else { &likely[..] };
    phrases.iter().any(|phrase| said.contains(phrase))
}

fn code(error: &OwnedMessage) -> Option<i64> {
    error.message().get(Field::Code)?.as_i64()
}

/// Whether an error is about the call itself, as those of 2026-07-28 are, and not about HTTP.
fn is_the_protocols(error: &OwnedMessage) -> bool {
    use Reason::*;
    let reasons =
        [UnknownMethod, InvalidParams, HeaderMismatch, MissingCapability, UnsupportedRevision];
    reasons.iter().any(|reason| code(error) == Some(reason.code().into()))
}
