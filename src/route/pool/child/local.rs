//! The calls that a pool answers or refuses by itself, without writing them to the child.

use super::channel::Channel;
use super::watches::Watches;
use crate::mcp::{Fault, Method, Reason, Revision, ServerInfo};
use crate::route::bridge::check_not_declined;
use crate::route::lists::ListKind;
use crate::route::pool::members::Members;
use crate::route::{Cx, Owner, Plan, PoolCall};
use crate::wire::{Field, Raw};

/// Whether a call is answered from the child's handshake.
pub fn is_about_server(method: Method) -> bool {
    matches!(method, Method::Initialize | Method::Discover | Method::Listen)
}

/// Whether a call may leave something in its child that the client would miss.
pub fn may_leave_state(method: Method) -> bool {
    method == Method::ToolsCall || !is_about_server(method) && !method.is_list()
}

/// The result of a call for which [`is_about_server`] holds. A listen gets what `server/discover`
/// does, and the frontend makes its acknowledgement from that. Only a `dedicated` child offers tasks.
pub fn describe_server(info: &ServerInfo, dedicated: bool, call: &PoolCall) -> Vec<u8> {
    match call.method {
        Method::Initialize => info.initialize_result(call.client.revision, dedicated),
        // The catalog needs the server's era too.
        _ if call.internal => info.discover_result(&[info.revision]),
        _ => info.discover_result(&[Revision::MODERN]),
    }
}

/// The call's result, unless the child must give that.
pub fn answer(
    call: &PoolCall,
    channel: &mut Channel,
    watches: &mut Watches,
    members: &mut Members,
    cx: &mut Cx,
) -> Option<Result<Vec<u8>, Fault>> {
    let info = channel.info()?;
    let crosses_eras = info.revision.is_modern() != call.client.is_modern();
    match (call.method, call.client.owner) {
        (method, _) if is_about_server(method) => {
            return Some(Ok(describe_server(info, channel.session().is_some(), call)));
        }
        (Method::Subscribe | Method::Unsubscribe, Owner::Session(session)) => {
            let Some(member) = members.get_mut(session) else { return Some(Ok(b"{}".to_vec())) };
            let answer = watches.on_request(session, call, &mut member.uris, channel, cx)?;
            return Some(answer.map(|()| b"{}".to_vec()));
        }
        (method, _) if method.is_task() && crosses_eras => {
            let cause = "tasks do not cross between protocol eras";
            return Some(Err(channel.fault(Reason::UnknownMethod, cause)));
        }
        _ if call.internal && is_spared(call.method, channel, cx.plan) => {}
        _ => return None,
    }
    Some(Ok(b"{}".to_vec()))
}

/// The catalog asks every server for every list, since some have lists that they do not declare.
/// One that could not bear the question is not asked it again.
fn is_spared(method: Method, channel: &Channel, plan: &Plan) -> bool {
    ListKind::listed_by(method).is_some_and(|kind| {
        channel.info().is_some_and(|info| !info.has(&[kind.capability()]))
            && plan.named(&channel.spec().slug).is_some_and(|it| it.last_lists.is_harmful(kind))
    })
}

/// Refuses a call that must not be written to this child.
pub fn check(call: &PoolCall, channel: &Channel) -> Result<(), Fault> {
    // To a modern client we are the server, and a legacy child would ignore the member.
    let answers = call.request.message().get(Field::InputResponses);
    let Some(answers) = answers.filter(|_| call.client.is_modern() && !channel.is_modern()) else {
        return Ok(());
    };
    let is_bad = |all: Raw| !all.is_object() || all.members().any(|(_, each)| !each.is_object());
    if is_bad(answers) {
        let cause = "inputResponses must be an object whose values are results";
        return Err(Fault::new(Reason::InvalidParams, cause));
    }
    check_not_declined(answers)
}
