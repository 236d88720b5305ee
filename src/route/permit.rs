//! Judges a call again, by its `Permit`, if a reload comes before a child has it.

use super::messages::Permit;
use super::{EndpointId, Plan, PoolCall, faults};
use crate::access::View;
use crate::config::{Server, ToolFilter};
use crate::mcp::{Fault, Method, Reason};
use crate::wire::{Field, Message, Raw};

/// Whether a call may name this tool, both when it comes and when it is judged again. A name that
/// is no string is empty here, and a child might still read one in it.
pub fn allows_tool(view: View, server: &Server, name: &str) -> bool {
    view.is_open(server) || !name.is_empty() && view.permits_name(server, name)
}

/// A server that trims a method's name, or ignores its case, would list or run a denied tool.
#[cold]
pub fn refuse_lookalike(request: Message) -> Result<(), Fault> {
    let deny = [Method::ToolsCall, Method::ToolsList].map(|method| method.to_string()).into();
    let method = request.get(Field::Method).and_then(Raw::text).unwrap_or_default();
    if (ToolFilter { deny, ..ToolFilter::default() }).permits(&method) {
        return Ok(());
    }
    let cause = "the method must be spelt exactly tools/call or tools/list";
    Err(Fault::new(Reason::UnknownMethod, cause).forbidden())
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
    let request = call.request.message();
    let allows =
        |own: Option<Raw>| allows_tool(view, spec, &own.and_then(Raw::text).unwrap_or_default());
    match call.method {
        Method::ToolsCall => {
            let given = request.get(Field::Name);
            if !allows(call.rename.as_deref().map(Raw).or(given)) {
                let given = given.and_then(Raw::unquoted).unwrap_or_default();
                return Some(faults::unknown("tool", &given));
            }
        }
        Method::TasksGet | Method::TasksUpdate => {
            // The request now has the child's own id for the task, which its client does not know.
            if !allows(Some(Raw(permit.task_tool.as_deref()?))) {
                return Some(Fault::new(Reason::InvalidParams, "unknown task").status(200));
            }
        }
        Method::Other if !view.is_open(spec) => return refuse_lookalike(request).err(),
        _ => return None,
    }
    let cause = "a reload made it read-only while this call waited; the call has not run";
    (view.is_read_only() && !permit.is_read_only)
        .then(|| faults::of_server(spec, Reason::Unavailable, cause))
}
