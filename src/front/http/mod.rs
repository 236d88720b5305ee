//! What the HTTP transports share: admitting a request, choosing its loop, and writing a response.

mod admission;
pub(super) mod audit;
mod exchange;
mod pages;
mod refusals;
mod request;
mod routes;
mod writer;

pub use admission::Admission;
pub use audit::Unread;
pub use exchange::{Exchange, StreamItem};
pub use pages::Page;
pub(super) use pages::page;
pub use refusals::{malformed, refusal, too_slow};
pub(super) use request::{COPY, MARK};
pub use request::{Received, Request};
pub use routes::Route;
pub use writer::ResponseWriter;
