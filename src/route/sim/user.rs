//! What one client knows: who it is, its session, and what it has yet to answer or retry.
//! It is only state, and never calls a router.

use crate::mcp::{Revision, Transport};
use crate::route::{EndpointId, Identity};

/// One client, for the life of at most one session.
pub struct User {
    pub identity: Identity,
    pub endpoint: EndpointId,
    pub transport: Transport,
    pub revision: Revision,
    pub capabilities: &'static str,
    pub session: Option<String>,
    /// The one stream of an `sse` or `stdio` client.
    pub stream: Option<usize>,
    pub initialized: bool,
    pub gone: bool,
    /// The id and nonce of each question that it has not answered.
    pub questions: Vec<(u64, usize)>,
    /// Calls that came back for input, each with the members of its retry.
    pub retries: Vec<(usize, String)>,
    /// Calls that came back as tasks, each with the task's id.
    pub tasks: Vec<(usize, String)>,
}

pub fn answer_for(nonce: usize) -> String {
    format!(r#"{{"action":"accept","for":"~{nonce}~"}}"#)
}
