//! What a caller may see and call. Every MCP call from a client passes [`Policy::admit`] before it
//! reaches a pool, and its reply, if that lists tools, passes [`filter_tools`] on its way back.

use std::sync::Arc;

use super::call::{Call, Request};
use super::views::Views;
use crate::access::View;
use crate::config::{Mode, Server};
use crate::mcp::{Fault, Method, Reason, Revision, jsonrpc};
use crate::route::lists::declares_read_only;
use crate::route::messages::Permit;
use crate::route::{Backend, EndpointId, Identity, Plan, PoolKey, faults, has_tenants, permit};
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
    /// The call may go only once the server's list has shown its tool to be read-only.
    pub is_read_only: bool,
}

impl Grant<'_> {
    pub fn permit(&self, call: &Call, task_tool: Option<Box<[u8]>>, plan: &Plan) -> Permit {
        let (caller, is_read_only) = (call.identity.caller.clone(), self.is_read_only);
        Permit { caller, generation: plan.generation, is_read_only, task_tool }
    }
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

    /// Decides whether a call may go to `server`. `tool` is the server's own name for the tool that
    /// it runs, if any.
    pub fn admit(
        plan: &'a Plan,
        request: &Request,
        server: EndpointId,
        tool: Option<&[u8]>,
        views: &mut Views,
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
        let mut is_read_only = false;
        if let Some(tool) = tool {
            let view = views.permitting(backend, &identity.caller, tool);
            is_read_only = view.ok_or_else(|| denied(call))?.is_read_only();
        }
        let mut is_narrowed = || !views.of(backend, &identity.caller).is_open(&backend.spec);
        if call.method == Method::Other && is_narrowed() {
            permit::refuse_lookalike(request.message)?;
        }
        let filters_reply = call.method == Method::ToolsList && is_narrowed();
        Ok(Grant { backend, pool: backend.pool_key(identity), filters_reply, is_read_only })
    }
}

/// The refusal of a call whose tool, or whose task's, is not for its caller.
#[cold]
pub fn denied(call: &Call) -> Fault {
    let what = if call.method.is_task() { "task" } else { "tool" };
    faults::unknown(what, &call.name).forbidden()
}

/// The settings and the view that a child's reply to `call` must pass: the newest, since a reload
/// may have hidden a tool while the call was in flight.
#[inline]
pub fn filter_for<'a>(call: &'a Call, plan: &'a Plan) -> Option<(&'a Server, View)> {
    if call.method != Method::ToolsList || call.pool.is_none() {
        return None;
    }
    let newest = plan.backend(call.server).map(|backend| &backend.spec).or(call.filter.as_ref())?;
    let view = View::of(newest, &call.identity.caller);
    (!view.is_open(newest)).then_some((newest, view))
}

/// Whether a child's result, or the right to see it, depends on who called. Any cache may give a
/// public result to anybody, even to one who has no token.
pub fn depends_on_caller(call: &Call, plan: &Plan) -> bool {
    let is_divided =
        |spec: &Server| has_tenants(spec) || spec.allow_callers.is_some() || !spec.rules.is_empty();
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

/// A reply to `tools/list`, less the tools that are not in the view. `None` if it has no tools.
pub fn filter_tools((server, view): (&Server, View), reply: &[u8]) -> Option<Vec<u8>> {
    let tools = Raw(reply).get("result")?.get("tools")?;
    let permitted = |tool: &Raw| {
        let is_read_only = view.is_read_only() && declares_read_only(*tool);
        let name = tool.get("name").and_then(Raw::text);
        name.is_some_and(|name| view.permits(server, &name, is_read_only))
    };
    let kept = jsonrpc::array(tools.elements().filter(permitted).map(|tool| tool.0));
    Some(jsonrpc::edit(reply, "result", &[("tools", Some(&kept))]))
}
