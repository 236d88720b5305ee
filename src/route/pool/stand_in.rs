//! Answering a list in the place of a child that does not run, from what is kept of the server.

use crate::mcp::{jsonrpc, tasks};
use crate::route::bridge::{ChildCall, forward_reply};
use crate::route::lists::ListKind;
use crate::route::{Backend, Cx, PoolCall};

/// Gives the call back if it needs a child. The reply is translated as a child's would be.
pub fn answer<'a>(call: PoolCall<'a>, backend: &Backend, cx: &mut Cx) -> Option<PoolCall<'a>> {
    let request = call.request.message();
    let has_cursor = || jsonrpc::param(request, "cursor").is_some_and(|it| !it.is_null());
    let kept = ListKind::listed_by(call.method)
        .filter(|_| call.resume.is_none() && !call.needs_child && !has_cursor())
        .and_then(|kind| backend.kept.reply(kind, jsonrpc::id_of(request), cx.now))
        .and_then(|(reply, info)| Some((jsonrpc::scan(reply).ok()?, info)));
    let Some((reply, info)) = kept else { return Some(call) };
    let plain = (!call.internal).then(|| tasks::plain_reply(reply.message(), &info));
    let reply = plain.flatten().unwrap_or(reply);
    let (call, no_child) = (ChildCall::new(&mut { call }), cx.new_id());
    // Only a whole list is kept, which can always be translated.
    let _ = forward_reply(&call, reply.message(), no_child, &info, &backend.spec, cx);
    None
}
