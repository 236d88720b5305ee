//! Counting each tool's calls, under the name by which its server lists it.

use memchr::{memchr, memrchr};

use super::call::Call;
use crate::observe::Counters;
use crate::route::lists::declares_read_only;
use crate::route::{Backend, Outcome, Plan};
use crate::wire::{Raw, Splice};

/// Learns the names in a child's reply to a client's `tools/list`.
pub fn note_listed(backend: &Backend, reply: &Splice) {
    let reply = reply.source();
    // The id differs each time, and lies outside the array.
    let array = memchr(b'[', reply).zip(memrchr(b']', reply)).and_then(|(a, b)| reply.get(a..b));
    if array.is_some_and(|array| backend.listed_tools.is_new_page(array)) {
        let tools = Raw(reply).get("result").and_then(|result| result.get("tools"));
        let tools = tools.into_iter().flat_map(Raw::elements);
        let tools = tools.filter_map(|it| Some((it.get("name")?.text()?, declares_read_only(it))));
        backend.listed_tools.extend(tools);
    }
}

/// Counts a `tools/call` that has ended.
pub fn record(counters: &mut Counters, call: &Call, outcome: Outcome, plan: &Plan) {
    let own = call.rename.as_deref().and_then(|name| Raw(name).unquoted());
    let failed = outcome.is_tool_error || outcome.reason.is_failure();
    let listed = || plan.backend(call.server).map(|backend| &*backend.listed_tools);
    counters.tools.record(own.as_deref().unwrap_or(&call.name), failed, listed);
}
