//! Turning a `subscriptions/listen` call into a listener.

use super::call::{Call, ReplyTo, Request};
use super::catalog::Catalog;
use super::merged::Merged;
use super::policy::Policy;
use super::sessions::Sessions;
use super::subscriptions::Subscriptions;
use crate::mcp::{Fault, Reason, jsonrpc};
use crate::route::{Cx, faults};
use crate::wire::Raw;

/// On one `sse` or `stdio` stream. Over HTTP each listener takes a connection.
const MAX_LISTENERS: usize = 256;

/// Starts the listener and acknowledges it. `discovered` is a reply with the server's
/// capabilities, which decide how much of the client's filter is honoured.
pub fn start(
    call: &Call,
    discovered: &[u8],
    sessions: &mut Sessions,
    catalog: &mut Catalog,
    cx: &mut Cx,
) -> Result<(), Fault> {
    let (Some(saved), ReplyTo::Exchange(sink) | ReplyTo::Stream(sink), true) =
        (&call.saved, call.reply_to, call.streams)
    else {
        let cause = "subscriptions/listen needs a stream: accept text/event-stream";
        return Err(faults::invalid(cause).status(406));
    };
    sessions.check_not_draining()?;
    let parent = call.session.and_then(|parent| sessions.get(parent));
    if parent.is_some_and(|parent| parent.listeners().len() >= MAX_LISTENERS) {
        let cause = format!("{MAX_LISTENERS} listens are open on this stream");
        return Err(Fault::new(Reason::Overloaded, cause));
    }
    let policy = Policy::new(cx.plan, &call.identity, call.revision);
    let is_seen = cx.plan.backend(call.endpoint).is_some_and(|backend| policy.sees(backend));
    if !call.endpoint.is_merged() && !is_seen {
        return Err(faults::removed_by_reload());
    }
    let message = saved.message.message();
    let filter = jsonrpc::param(message, "notifications").filter(|filter| filter.is_object());
    let filter = filter.ok_or_else(|| {
        Fault::new(Reason::InvalidParams, "subscriptions/listen lacks params.notifications")
    })?;
    let capabilities = Raw(discovered).get("result").and_then(|result| result.get("capabilities"));
    let request = Request { call, client: &saved.client, message, params: None };
    let merged = Merged::new(&request, catalog, cx.plan);
    let owners = call.endpoint.is_merged().then(|| merged.owners(true));
    let server_of = |uri: &str| match &owners {
        Some(all) => all.likely(uri, |server| merged.declares_resources(server)).ok(),
        None => Some(call.endpoint),
    };
    let (wants, acknowledgement) = Subscriptions::for_listen(call, filter, capabilities, server_of);
    sessions.add_listener(call, wants, sink, cx)?;
    cx.write_event(sink, &acknowledgement);
    Ok(())
}
