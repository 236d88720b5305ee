//! What the HTTP transports share: admitting a request, choosing its loop, and writing a response.

mod admission;
mod exchange;
mod pages;
mod refusals;
mod request;
mod routes;
mod writer;

pub use admission::Admission;
pub use exchange::{Exchange, StreamItem};
pub use pages::{Page, readiness};
pub use refusals::{malformed, refusal, too_slow};
pub use request::{Received, Request};
pub use routes::Route;
pub use writer::ResponseWriter;
