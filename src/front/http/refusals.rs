//! The errors of HTTP itself, and how any error is made a response.

use std::time::Duration;

use crate::access::HttpResponse;
use crate::mcp::{Fault, Reason};
use crate::wire::http::HttpError;

/// `id` is the request's own, where it could be read.
pub fn refusal(fault: Fault, id: Option<&[u8]>) -> HttpResponse {
    // The Go SDK takes an error with an id for the call's own, and would keep its lost session.
    let id = id.filter(|_| fault.reason != Reason::UnknownSession);
    let response = HttpResponse { body: fault.render(id), ..HttpResponse::refusal(fault) };
    if response.status == 503 { response.header("Retry-After", "1") } else { response }
}

/// A refusal in plain text, for where a client would misread a JSON-RPC error.
pub(super) fn plain_refusal(fault: Fault) -> HttpResponse {
    let body = format!("{}\n", fault.message).into_bytes();
    let response = HttpResponse { headers: Vec::new(), body, ..HttpResponse::refusal(fault) };
    response.header("Content-Type", "text/plain")
}

pub fn malformed(error: HttpError) -> Fault {
    let reason =
        if matches!(error.status, 413 | 431) { Reason::TooLarge } else { Reason::InvalidRequest };
    Fault::new(reason, error.message).status(error.status)
}

/// `part` is `head` or `body`.
pub fn too_slow(part: &str, limit: Duration) -> Fault {
    let limit = humantime::format_duration(limit);
    let cause = format!("the request's {part} stalled for {limit} ({part}-timeout)");
    Fault::new(Reason::SlowClient, cause)
}
