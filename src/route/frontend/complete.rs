//! The last changes to a reply, which depend on its method and its client.

use super::call::{Call, ReplyTo};
use super::calls::Calls;
use super::catalog::Catalog;
use super::sessions::Sessions;
use super::{listen, negotiate, policy, signed};
use crate::mcp::{Method, Reason, Revision, jsonrpc};
use crate::route::lists::ListKind;
use crate::route::{Cx, Outcome};
use crate::wire::{Raw, Splice};

/// Makes the changes that a few methods need in their replies, and ends the call.
pub fn complete_call(
    call: &mut Call,
    body: &Splice,
    mut outcome: Outcome,
    (sessions, calls, catalog): (&mut Sessions, &mut Calls, &mut Catalog),
    cx: &mut Cx,
) {
    let modern = call.revision.is_modern();
    if !modern && outcome.reason == Reason::UnknownMethod {
        // A legacy client takes a 404 to mean that its session has ended.
        outcome.status = 200;
    }
    let (promised, promising);
    let mut body = body;
    if call.method != Method::ToolsCall {
        note_list(call, outcome, catalog, cx);
        promised = promise_changes(call, body, cx);
        promising = promised.as_deref().map(Splice::new);
        body = promising.as_ref().unwrap_or(body);
    }
    if call.method == Method::Complete && call.endpoint.is_merged() && lacks_method(body) {
        // The merged endpoint declares completions, so its clients ask of servers that have none.
        let none = jsonrpc::object(&[("completion", br#"{"values":[]}"#)]);
        let none = Raw(&none).edit(&[("resultType", modern.then_some(br#""complete""#))]);
        let reply = jsonrpc::result(&call.client_id, &none);
        return calls.end(call, Some(&Splice::new(&reply)), Outcome::OK, sessions, cx);
    }
    let changed = match call.method {
        _ if !modern || !outcome.succeeded() => None,
        Method::Listen => {
            return match listen::start(call, &body.to_vec(), sessions, catalog, cx) {
                Ok(()) => {
                    // Its exchange stays open, and now belongs to the listener.
                    call.reply_to = ReplyTo::Nobody;
                    calls.end(call, None, Outcome::OK, sessions, cx)
                }
                Err(fault) => calls.refuse(call, &fault, sessions, cx),
            };
        }
        Method::Discover => {
            let served = negotiate::revisions(cx.plan, call.endpoint, call.transport);
            let served = Revision::list(&served);
            let changes = [("supportedVersions", Some(served.as_bytes())), policy::PRIVATE];
            Some(jsonrpc::edit(&body.to_vec(), "result", &changes))
        }
        method if outcome.resume.is_some() || method.is_task() => {
            signed::wrap_reply(call, &body.to_vec(), outcome, cx)
        }
        method if method.is_cacheable() && policy::depends_on_caller(call, cx.plan) => {
            policy::make_private(&body.to_vec())
        }
        _ => None,
    };
    let changed = changed.as_deref().map(Splice::new);
    calls.end(call, Some(changed.as_ref().unwrap_or(body)), outcome, sessions, cx);
}

fn note_list(call: &Call, outcome: Outcome, catalog: &mut Catalog, cx: &mut Cx) {
    let Some((kind, pool)) = ListKind::listed_by(call.method).zip(call.pool) else { return };
    if kind == ListKind::Tools && call.revision.is_modern() {
        // The client now has a newer list than the one that its headers are checked against.
        catalog.mark_tools_stale(pool.key);
    }
    if matches!(outcome.reason, Reason::Ok | Reason::Error) {
        catalog.keeper().listed(pool, kind, cx);
    }
}

/// The handshake of a server whose lists are kept, with `listChanged` for each that it has. A kept
/// list may prove out of date, and clients ignore a notification that was not declared.
fn promise_changes(call: &Call, reply: &Splice, cx: &Cx) -> Option<Vec<u8>> {
    let is_handshake =
        matches!(call.method, Method::Initialize | Method::Discover | Method::Listen);
    if !is_handshake || !cx.plan.backend(call.endpoint)?.kept.is_on() {
        return None;
    }
    let reply = reply.to_vec();
    let mut all = Raw(&reply).get("result")?.get("capabilities")?.0.to_vec();
    for name in ["tools", "prompts", "resources"] {
        if let Some(one) = Raw(&all).get(name).filter(|one| one.is_object()) {
            all = Raw(&all).edit(&[(name, Some(&one.edit(&[("listChanged", Some(b"true"))])))]);
        }
    }
    Some(jsonrpc::edit(&reply, "result", &[("capabilities", Some(&all))]))
}

fn lacks_method(reply: &Splice) -> bool {
    let code = Raw(&reply.to_vec()).get("error").and_then(|error| error.get("code")?.as_i64());
    code == Some(Reason::UnknownMethod.code().into())
}
