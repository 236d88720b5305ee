//! What a front tells the router about a message, and what it is told in return.

use std::net::IpAddr;

use crate::mcp::{Method, Transport};
use crate::route::{BatchId, CallId, EndpointId, Identity, SessionId, Sink};
use crate::wire::Message;
use crate::wire::http::Head;

/// Where a message came from.
pub struct Client<'a> {
    pub endpoint: EndpointId,
    /// `Http` for both eras of `/mcp`.
    pub transport: Transport,
    pub identity: &'a Identity,
    /// The connection's peer. `None` on stdio or a Unix socket.
    pub address: Option<IpAddr>,
    /// The signed session id that it gave, which has not been checked.
    pub session: Option<&'a [u8]>,
    pub sink: Sink,
    /// Whether the sink can carry events as well as a reply.
    pub streams: bool,
    /// `None` where the transport has no headers.
    pub headers: Option<McpHeaders<'a>>,
    /// The HTTP request's head, with its bytes.
    pub head: Option<(&'a Head, &'a [u8])>,
}

/// The `Mcp-Param-*` headers, by lower-case name.
pub type ParamHeaders = Vec<(String, Vec<u8>)>;

/// The headers that mirror a request's body.
#[derive(Clone, Copy)]
pub struct McpHeaders<'a> {
    pub version: Option<&'a [u8]>,
    pub method: Option<&'a [u8]>,
    pub name: Option<&'a [u8]>,
    /// Called only for the few tools that have such headers.
    pub params: &'a dyn Fn() -> ParamHeaders,
}

/// A client's request, whose shape has been checked.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub client: &'a Client<'a>,
    pub message: Message<'a>,
    pub method: Method,
    /// The batch that it came in.
    pub batch: Option<BatchId>,
}

pub enum Accepted {
    /// There will be no response.
    Done,
    /// The response goes to the sink, or has already gone.
    Pending(Handle),
}

/// What a client waits for. If the client leaves, its front gives this to `Routing::client_left`.
#[derive(Clone, Copy)]
pub enum Handle {
    Call(CallId),
    /// A `subscriptions/listen`: a call until it is acknowledged, and a listener from then on.
    Listen(CallId),
    Batch(BatchId),
    Stream(SessionId),
}
