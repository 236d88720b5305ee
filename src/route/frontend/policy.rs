//! What a caller may see and call. Every MCP call from a client passes [`Policy::admit`] before it
//! reaches a pool, and its reply, if that lists tools, passes [`filter_tools`] on its way back.

use std::sync::Arc;

use super::call::{Call, Request};
use crate::config::{Mode, Server};
use crate::mcp::{Fault, Method, Reason, Revision, jsonrpc};
use crate::route::{Backend, EndpointId, Identity, Plan, PoolKey, faults, has_tenants};
use crate::wire::Raw;

/// The change to a result that keeps it out of a cache that callers share.
pub const PRIVATE: (&str, Option<&[u8]>) = ("cacheScope", Some(br#""private""#));

/// The plan as it applies to one caller, speaking one revision.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    plan: &'a Plan,
    identity: &'a Identity,
    revision: Revision,
}

/// Permission to send a call to a pool.
pub struct Grant<'a> {
    pub backend: &'a Arc<Backend>,
    pub pool: PoolKey,
    /// The reply must pass [`filter_tools`].
    pub filters_reply: bool,
}

impl<'a> Policy<'a> {
    pub fn new(plan: &'a Plan, identity: &'a Identity, revision: Revision) -> Policy<'a> {
        Policy { plan, identity, revision }
    }

    pub fn sees(self, backend: &Backend) -> bool {
        !backend.spec.envelope
            && (backend.spec.mode.shares_children() || !self.revision.is_modern())
            && backend.admits(&self.identity.caller)
            && backend.missing_header(&self.identity.credentials).is_none()
    }

    /// The servers that make up this caller's merged endpoint.
    pub fn visible(self) -> impl Iterator<Item = &'a Arc<Backend>> {
        self.plan.backends.iter().filter(move |backend| self.sees(backend))
    }

    /// Decides whether a call may go to `server`. `rename` is the server's own name for a merged
    /// tool, as a JSON string.
    pub fn admit(
        plan: &'a Plan,
        request: &Request,
        server: EndpointId,
        rename: Option<&[u8]>,
    ) -> Result<Grant<'a>, Fault> {
        let (call, identity) = (request.call, &request.call.identity);
        let is_open =
            |found: &&Arc<Backend>| found.admits(&identity.caller) && !found.spec.envelope;
        let backend = plan.backend(server).filter(is_open).ok_or_else(faults::removed_by_reload)?;
        if backend.spec.mode == Mode::Session && request.client.owner.session().is_none() {
            // The call was held while a reload changed the mode.
            let cause = "the server now needs a session (mode session)";
            return Err(Fault::new(Reason::Unavailable, cause));
        }
        if let Some(header) = backend.missing_header(&identity.credentials) {
            let cause = format!("this server needs the header {header} (env-from-header)");
            return Err(Fault::new(Reason::Forbidden, cause));
        }
        let filter = &backend.spec.tools;
        if call.method == Method::ToolsCall && !filter.is_open() {
            let given = || (!call.name.is_empty()).then(|| String::from_utf8_lossy(&call.name));
            let name = rename.and_then(|own| Raw(own).text()).or_else(given);
            if !name.is_some_and(|name| filter.permits(&name)) {
                return Err(faults::unknown("tool", &call.name));
            }
        }
        let filters_reply = call.method == Method::ToolsList && !filter.is_open();
        Ok(Grant { backend, pool: backend.pool_key(identity), filters_reply })
    }
}

/// The settings whose filter a child's reply to `call` must pass: the newest, since a reload may
/// have hidden a tool while the call was in flight.
pub fn filter_for<'a>(call: &'a Call, plan: &'a Plan) -> Option<&'a Server> {
    if call.method != Method::ToolsList || call.pool.is_none() {
        return None;
    }
    let newest = plan.backend(call.server).map(|backend| &backend.spec).or(call.filter.as_ref());
    newest.map(|spec| &**spec).filter(|spec| !spec.tools.is_open())
}

/// Whether a child's result, or the right to see it, depends on who called. Any cache may give a
/// public result to anybody, even to one who has no token.
pub fn depends_on_caller(call: &Call, plan: &Plan) -> bool {
    let is_divided = |spec: &Server| has_tenants(spec) || spec.allow_callers.is_some();
    let has_token = !call.identity.caller.key().is_empty();
    call.pool.is_some_and(|pool| {
        has_token
            || !pool.key.is_for_everybody()
            || plan.backend(call.server).is_none_or(|backend| is_divided(&backend.spec))
    })
}

/// The reply with a private `cacheScope`. `None` if it has that already.
pub fn make_private(reply: &[u8]) -> Option<Vec<u8>> {
    let result = Raw(reply).get("result").filter(|result| result.is_object())?;
    let is_private = result.get(PRIVATE.0).is_some_and(|scope| scope.is("private"));
    (!is_private).then(|| Raw(reply).edit(&[("result", Some(&result.edit(&[PRIVATE])))]))
}

/// A reply to `tools/list`, less the tools that the server's filter hides. `None` if there is no
/// filter, or the reply has no tools.
pub fn filter_tools(server: &Server, reply: &[u8]) -> Option<Vec<u8>> {
    let filter = Some(&server.tools).filter(|filter| !filter.is_open())?;
    let tools = Raw(reply).get("result")?.get("tools")?;
    let permitted =
        |tool: &Raw| tool.get("name").and_then(Raw::text).is_some_and(|name| filter.permits(&name));
    let kept = jsonrpc::array(tools.elements().filter(permitted).map(|tool| tool.0));
    Some(jsonrpc::edit(reply, "result", &[("tools", Some(&kept))]))
}
