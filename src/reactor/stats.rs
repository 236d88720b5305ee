//! `/metrics` and `/status`. The request goes once round the loops, and each adds its own counts.

use crate::front::http::Page;
use crate::observe::Report;
use crate::route::Sink;

pub struct StatsRequest {
    /// The loop that has the client. It is the last to be visited.
    pub origin: usize,
    pub sink: Sink,
    pub page: Page,
    pub report: Report,
}
