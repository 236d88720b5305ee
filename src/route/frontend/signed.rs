//! `requestState` and modern task ids. Each is wrapped in a signed value that names the caller and
//! the child, so that the next request reaches the child that can use it, and nobody else's does.

use serde::{Deserialize, Serialize};

use super::call::{Call, Request};
use super::policy::Policy;
use super::target::{ResumeTarget, Target};
use crate::access::Signer;
use crate::mcp::{Fault, Method, Reason, jsonrpc};
use crate::route::{Cx, Id, Outcome, Resume, ServerId};
use crate::wire::{Field, Raw, quote};

/// Written as an array, to keep it short: the caller's tag, the server's slug and id, the process,
/// whether a call is parked, the child or the parked round, the expiry in Unix seconds, and the
/// child's own value as it spelled it. A task's goes on with the child's name for its tool.
#[derive(Serialize, Deserialize)]
struct Payload(
    String,
    String,
    u32,
    u64,
    bool,
    u64,
    Option<u64>,
    Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<String>,
);

const TASK_BINDING: [&[u8]; 1] = [b"task"];

/// A state opens only on a retry of the request that it came from. On another route the same name
/// means another tool, and the rules would judge that one.
fn state_binding(call: &Call) -> [&[u8]; 3] {
    let label: &[u8] = if call.endpoint.is_merged() { b"merged state" } else { b"state" };
    [label, call.method.as_str().as_bytes(), &call.name]
}

fn caller_tag(call: &Call, cx: &Cx) -> String {
    cx.shared.signer().sign(&call.identity.binding(&[b"caller"]), &[])
}

/// The reply with its state or task id wrapped, if it has one.
pub fn wrap_reply(call: &Call, reply: &[u8], outcome: Outcome, cx: &Cx) -> Option<Vec<u8>> {
    let result = Raw(reply).get("result")?;
    let with =
        |key, value: &str| jsonrpc::edit(reply, "result", &[(key, Some(quote(value).as_bytes()))]);
    if call.method.is_task() {
        return result.get("taskId").map(|_| with("taskId", &String::from_utf8_lossy(&call.name)));
    }
    let is_state = outcome.reason == Reason::InputRequired;
    let key = if is_state { "requestState" } else { "taskId" };
    let own = result.get(key).filter(|own| own.is_string());
    let own = own.map(|own| String::from_utf8_lossy(own.0).into_owned());
    let (parked, id) = match outcome.resume? {
        Resume::Parked(round) => (true, round.number()),
        Resume::Child(child) => (false, own.as_ref().map(|_| child.number())?),
    };
    let life = cx.plan.backend(call.server).map_or(0, |b| b.spec.timeout.as_secs() + 1);
    let expiry = is_state.then(|| cx.shared.unix_seconds(cx.now) + life);
    let (caller, slug) = (caller_tag(call, cx), cx.plan.slug(call.server).to_owned());
    let tool = (!is_state && call.method == Method::ToolsCall).then(|| {
        let renamed = call.rename.as_deref().and_then(|own| Raw(own).text());
        renamed.unwrap_or(String::from_utf8_lossy(&call.name)).into_owned()
    });
    let (server, boot) = (call.pool?.key.server.0, cx.shared.boot());
    let payload = Payload(caller, slug, server, boot, parked, id, expiry, own, tool);
    let state = state_binding(call);
    let binding: &[&[u8]] = if is_state { &state } else { &TASK_BINDING };
    Some(with(key, &cx.shared.signer().sign(binding, &serde_json::to_vec(&payload).ok()?)))
}

/// The `boot` of the process in which the call of this `requestState` is parked. The state has not
/// been checked: this only chooses who checks it.
pub fn parked_in(state: &[u8]) -> Option<u64> {
    let Payload(_, _, _, boot, parked, ..) = serde_json::from_slice(&Signer::peek(state)?).ok()?;
    parked.then_some(boot)
}

/// Checks a wrapped value. Returns the child's own value, and a target that is pinned to the child
/// if that may still live.
fn unwrap(
    what: &str,
    call: &Call,
    binding: &[&[u8]],
    signed: &[u8],
    cx: &Cx,
) -> Result<(Target, Option<String>), Fault> {
    let invalid = |why: &str| Fault::new(Reason::InvalidParams, format!("{what} {why}"));
    let payload = cx.shared.signer().open(binding, signed).filter(|_| call.revision.is_modern());
    let Some(Payload(caller, slug, server, boot, parked, id, expiry, own, tool)) =
        payload.and_then(|payload| serde_json::from_slice(&payload).ok())
    else {
        return Err(invalid("was not issued here for this request"));
    };
    let backend = cx.plan.named(&slug).filter(|backend| {
        (call.endpoint.is_merged() || call.endpoint == backend.endpoint)
            && caller == caller_tag(call, cx)
            && Policy::new(cx.plan, &call.identity, call.revision).sees(backend)
    });
    let backend = backend.ok_or_else(|| invalid("is not known").status(404))?;
    let (ours, server) = (boot == cx.shared.boot(), ServerId(server));
    if expiry.is_some_and(|expiry| cx.shared.unix_seconds(cx.now) > expiry) || (parked && !ours) {
        return Err(invalid("has expired (timeout), or its call waits in another process"));
    }
    let (round, child) = (Id::from_number(id), Id::from_number(id));
    let pin = (ours && (parked || server == backend.id)).then(|| match parked {
        true => ResumeTarget { server, loop_id: cx.loop_of(round), resume: Resume::Parked(round) },
        false => ResumeTarget { server, loop_id: cx.loop_of(child), resume: Resume::Child(child) },
    });
    let task_tool = tool.map(|tool| quote(&tool).into_bytes().into());
    Ok((Target { pin, task_tool, ..Target::new(backend.endpoint) }, own))
}

/// Pins a retry to where its `state` came from, and gives the child back its own state.
pub fn pin_retry(request: &Request, state: Raw, target: &mut Target, cx: &Cx) -> Result<(), Fault> {
    let (call, state) = (request.call, state.unquoted().unwrap_or_default());
    let (named, own) = unwrap("requestState", call, &state_binding(call), &state, cx)?;
    if named.server != target.server {
        return Err(Fault::new(Reason::InvalidParams, "requestState is from another server"));
    }
    target.pin = named.pin;
    let Some(own) = own else { return Ok(()) };
    target.edit(request.message, &[("requestState", Some(own.as_bytes()))])
}

/// Whether this is the retry of a call that a legacy child is still running.
pub fn resumes_parked(request: &Request, cx: &Cx) -> bool {
    let (call, state) = (request.call, request.message.get(Field::RequestState));
    let pin = || unwrap("", call, &state_binding(call), &state?.unquoted()?, cx).ok()?.0.pin;
    pin().is_some_and(|pin| matches!(pin.resume, Resume::Parked(_)))
}

/// The target of a request about a task, with the child's own id for the task.
pub fn open_task(request: &Request, cx: &Cx) -> Result<Target, Fault> {
    let call = request.call;
    let (mut target, own) = unwrap("taskId", call, &TASK_BINDING, &call.name, cx)?;
    if target.pin.is_none() {
        // Another child may have given the same id to somebody else's task.
        let cause = "taskId is from a child that has been replaced, or that another process runs";
        return Err(Fault::new(Reason::InvalidParams, cause));
    }
    target.edit(request.message, &[("taskId", own.as_ref().map(String::as_bytes))])?;
    Ok(target)
}
