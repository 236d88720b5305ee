//! The part of a session that decides which servers it sees.

use crate::mcp::Revision;
use crate::route::frontend::policy::Policy;
use crate::route::{Backend, EndpointId, Identity, Plan};

#[derive(Clone, Copy)]
pub struct Viewer<'a> {
    pub endpoint: EndpointId,
    pub identity: &'a Identity,
    pub is_listener: bool,
}

impl Viewer<'_> {
    /// The server as `plan` has it, if the session reads its lists.
    pub fn seen(self, server: EndpointId, plan: &Plan) -> Option<&Backend> {
        let revision = if self.is_listener { Revision::MODERN } else { Revision::NEWEST_LEGACY };
        let backend = plan.backend(server)?;
        let is_seen = (self.endpoint.is_merged() || self.endpoint == server)
            && Policy::new(plan, self.identity, revision).sees(backend);
        is_seen.then_some(backend)
    }
}
