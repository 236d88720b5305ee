//! What an HTTP request means, and how its response is written. Pure: `reactor` brings the bytes.

pub mod envelope;
mod home;
mod manner;
mod opening;
mod pages;
mod request;
mod routes;

pub use home::{any_home, home};
pub use manner::Manner;
pub use pages::{Page, readiness};
pub use request::{Request, own_id, scan};
pub use routes::Route;

use crate::access::HttpResponse;
use crate::mcp::{Fault, Reason};
use crate::wire::http::HttpError;

/// `id` is the request's own, where it could be read.
pub fn refusal(fault: Fault, id: Option<&[u8]>) -> HttpResponse {
    let answer = HttpResponse { body: fault.render(id), ..HttpResponse::refusal(fault) };
    if answer.status == 503 { answer.header("Retry-After", "1") } else { answer }
}

pub fn malformed(error: HttpError) -> Fault {
    let reason =
        if matches!(error.status, 413 | 431) { Reason::TooLarge } else { Reason::InvalidRequest };
    Fault::new(reason, error.message).status(error.status)
}

pub fn too_large(limit: usize) -> Fault {
    Fault::new(Reason::TooLarge, format!("the message is longer than {limit} bytes (max-message)"))
}
