//! What the loops say to each other about connections.

use super::connection::Conn;
use crate::front::http::Page;
use crate::observe::Report;
use crate::route::Sink;

pub enum HttpMsg {
    /// A new connection, or one whose request belongs here.
    Connection(Box<Conn>),
    Stats(Box<StatsRequest>),
}

/// For `/metrics` and `/status`. It goes once round the loops, and each adds its own counts.
pub struct StatsRequest {
    /// The loop that has the client. It is the last to be visited.
    pub origin: usize,
    pub sink: Sink,
    pub page: Page,
    pub report: Report,
}
