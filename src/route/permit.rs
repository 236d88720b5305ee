//! Judges a call again, by its `Permit`, if a reload comes before a child has it.

use super::messages::Permit;
use super::{EndpointId, Plan, PoolCall, faults};
use crate::access::View;
use crate::config::Server;
use crate::mcp::{Fault, Method, Reason};
use crate::wire::{Field, Raw};

/// Whether a call may name this tool, both when it comes and when it is judged again. A name that
/// is no string is empty here, and a child might still read one in it.
pub fn allows_tool(view: View, server: &Server, name: &str) -> bool {
    view.is_open(server) || !name.is_empty() && view.permits_name(server, name)
}

/// Why `plan` refuses a call to `server` that an earlier plan let in.
#[inline]
pub fn refusal(call: &PoolCall, server: EndpointId, plan: &Plan) -> Option<Fault> {
    let permit = call.permit.as_ref().filter(|permit| permit.generation != plan.generation)?;
    judge(call, permit, server, plan).map(Fault::forbidden)
}

#[cold]
fn judge(call: &PoolCall, permit: &Permit, server: EndpointId, plan: &Plan) -> Option<Fault> {
    // A server that was removed finishes the calls that it has.
    let backend = plan.backend(server)?;
    if !backend.admits(&permit.caller) {
        return Some(faults::removed_by_reload());
    }
    let (spec, view) = (&backend.spec, View::of(&backend.spec, &permit.caller));
    if call.method != Method::ToolsCall {
        return None;
    }
    let given = call.request.message().get(Field::Name);
    let own = call.rename.as_deref().map(Raw).or(given).and_then(Raw::text);
    if !allows_tool(view, spec, &own.unwrap_or_default()) {
        return Some(faults::unknown("tool", &given.and_then(Raw::unquoted).unwrap_or_default()));
    }
    let cause = "a reload made it read-only while this call waited; the call has not run";
    (view.is_read_only() && !permit.is_read_only)
        .then(|| faults::of_server(spec, Reason::Unavailable, cause))
}
