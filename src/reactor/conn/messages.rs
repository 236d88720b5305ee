//! What the loops say to each other about connections.

use super::connection::Conn;
use super::usage::{Entry, UsageRequest, Verdict};
use crate::access::HttpResponse;
use crate::front::http::Page;
use crate::observe::Report;
use crate::route::{Severity, Sink};

pub enum HttpMsg {
    /// A new connection, or one whose request belongs here.
    Connection(Box<Conn>),
    Stats(Box<StatsRequest>),
    /// From a thread of the authorization server, or one that has forwarded a request.
    Response(Sink, Box<HttpResponse>),
    /// To loop 0: a request waits for a place, or else somebody for memory.
    Crowded {
        for_places: bool,
    },
    UsageRequest(UsageRequest),
    /// What loop 0 has decided for some of this loop's connections.
    Verdicts(Vec<(Entry, Verdict)>),
    /// The router must drop what it holds for whoever is over their share of memory.
    Shed(Severity),
}

/// For `/metrics` and `/status`. It goes once round the loops, and each adds its own counts.
pub struct StatsRequest {
    /// The loop that has the client. It is the last to be visited.
    pub origin: usize,
    pub sink: Sink,
    pub page: Page,
    pub report: Report,
}
