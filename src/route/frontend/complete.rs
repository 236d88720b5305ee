//! The last changes to a reply, which depend on its method and its client.

use super::call::{Call, ReplyTo};
use super::calls::Calls;
use super::catalog::{Catalog, Source};
use super::sessions::Sessions;
use super::{listen, negotiate, policy, signed, tool_counts};
use crate::access::View;
use crate::mcp::{Method, Reason, Revision, jsonrpc};
use crate::route::lists::{ListKind, SharedResult};
use crate::route::{Cx, Outcome, faults};
use crate::wire::{Raw, Span, Splice};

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
        note_list(call, body, outcome, catalog, cx);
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

/// Ends a list with the result that its child has given before, as its caller may see that.
pub fn repeat_list(
    call: &Call,
    mut result: SharedResult,
    (sessions, calls, catalog): (&mut Sessions, &mut Calls, &mut Catalog),
    cx: &mut Cx,
) {
    let (plan, server) = (cx.plan, call.server);
    let filter = policy::filter_for(call, plan);
    if let Some(pool) = call.pool.filter(|_| has_calls_checked(call, || filter.map(|it| it.1))) {
        catalog.tools_repeated(pool.key, &result);
    }
    let is_private = call.revision.is_modern() && policy::depends_on_caller(call, plan);
    if filter.is_some() || is_private {
        let view = filter.map(|(_, view)| view);
        let source = Source::Own { server, result: result.clone(), view, is_private };
        result = catalog.rendered().get(source, cx, || {
            let reply = jsonrpc::result(b"0", &result);
            let reply = filter.and_then(|of| policy::filter_tools(of, &reply)).unwrap_or(reply);
            let reply = is_private.then(|| policy::make_private(&reply)).flatten().unwrap_or(reply);
            Raw(&reply).get("result").map_or_else(Vec::new, |result| result.0.to_vec())
        });
    }
    if let Some((kind, pool)) = ListKind::listed_by(call.method).zip(call.pool) {
        catalog.keeper().listed(pool, kind, cx);
    }
    let frame = jsonrpc::result(&call.client_id, b"");
    calls.end_filtered(call, Some(&with_result(&frame, &result)), Outcome::OK, sessions, cx);
}

/// Puts a result in a reply that has an empty one. It is not copied, so a long list is written from
/// where it lies, and costs nothing in a batch that has no room for it.
pub fn with_result<'a>(frame: &'a [u8], result: &'a [u8]) -> Splice<'a> {
    let mut body = Splice::new(frame);
    body.replace(Span::at(frame.len() as u32 - 1), result);
    body
}

fn note_list(call: &Call, reply: &Splice, outcome: Outcome, catalog: &mut Catalog, cx: &mut Cx) {
    let Some((kind, pool)) = ListKind::listed_by(call.method).zip(call.pool) else { return };
    if let Some(backend) = cx.plan.backend(call.server).filter(|_| kind == ListKind::Tools) {
        tool_counts::note_listed(backend, reply);
    }
    if has_calls_checked(call, || policy::filter_for(call, cx.plan).map(|it| it.1)) {
        // The client now has a newer list than the one that its calls are checked against.
        catalog.mark_tools_stale(pool.key, call.session);
    }
    if matches!(outcome.reason, Reason::Ok | Reason::Error) {
        catalog.keeper().listed(pool, kind, cx);
    }
}

/// Whether it lists tools for a client whose calls are checked against the catalog's list.
fn has_calls_checked(call: &Call, view: impl FnOnce() -> Option<View>) -> bool {
    call.method == Method::ToolsList
        && (call.revision.is_modern() || view().is_some_and(View::is_read_only))
}

/// The handshake of a server whose lists are kept, with `listChanged` for each that it has. A kept
/// list may prove out of date, and clients ignore a notification that was not declared. The same
/// goes for the tools of a server with rules, which a reload may change.
fn promise_changes(call: &Call, reply: &Splice, cx: &Cx) -> Option<Vec<u8>> {
    let is_handshake =
        matches!(call.method, Method::Initialize | Method::Discover | Method::Listen);
    let lists: &[&str] = match is_handshake.then(|| cx.plan.backend(call.endpoint))?? {
        backend if backend.kept.is_on() => &["tools", "prompts", "resources"],
        backend if backend.spec.has_rules() => &["tools"],
        _ => return None,
    };
    let reply = reply.to_vec();
    let mut all = Raw(&reply).get("result")?.get("capabilities")?.0.to_vec();
    for &name in lists {
        if let Some(one) = Raw(&all).get(name).filter(|one| one.is_object()) {
            all = Raw(&all).edit(&[(name, Some(&one.edit(&[("listChanged", Some(b"true"))])))]);
        }
    }
    Some(jsonrpc::edit(&reply, "result", &[("capabilities", Some(&all))]))
}

fn lacks_method(reply: &Splice) -> bool {
    Raw(&reply.to_vec()).get("error").is_some_and(|it| faults::has_code(it, Reason::UnknownMethod))
}
