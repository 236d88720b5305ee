//! Clients of either era on every transport: what they choose to send, and how it gets to a router.
//! What they are sent goes to `inbox`.

mod acts;
mod front;
mod request;

pub use acts::Clients;
