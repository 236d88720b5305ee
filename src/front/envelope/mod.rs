//! `serve --envelope`: any HTTP request goes to a child of its own, whose output is the response.

mod heads;
mod url;

pub use heads::Response;
pub(super) use url::child_head;
