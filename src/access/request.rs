//! What the access checks know about a request.

use std::net::IpAddr;

use crate::wire::http::Head;

/// A request's head, and the connection that it arrived on.
pub struct RequestInfo<'a> {
    pub head: &'a Head,
    pub buf: &'a [u8],
    /// `None` on a Unix socket.
    pub peer: Option<IpAddr>,
    /// Whether the listener can be reached from this machine only.
    pub loopback: bool,
    pub tls: bool,
    /// Whether another process of this gateway has passed it on.
    pub from_sibling: bool,
}
