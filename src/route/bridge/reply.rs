//! Splicing a child's reply for its client: the client's id, and the members of the client's era.

use super::call::ChildCall;
use super::request::{comma_before, replace};
use super::url_required;
use crate::config::Server;
use crate::mcp::{Capabilities, Method, Reason, SERVER_INFO, ServerInfo, jsonrpc, lower};
use crate::route::{ChildId, Cx, Outcome, Resume, faults};
use crate::wire::{Field, Message, Raw, Span, Splice};

/// A modern child's `input_required` result, which a legacy client cannot be sent.
pub struct Untranslated<'a>(pub Raw<'a>);

/// Translates the child's reply for the client, and passes it to the frontend, which ends `call`.
pub fn forward_reply<'a>(
    call: &ChildCall,
    reply: Message<'a>,
    child: ChildId,
    server: &ServerInfo,
    spec: &Server,
    cx: &mut Cx,
) -> Result<(), Untranslated<'a>> {
    let (from, to) = (server.revision, call.client.revision);
    let bad_reply = |cause: &str, cx: &mut Cx| {
        call.fail(&faults::of_server(spec, Reason::BadReply, cause), cx);
        Ok(())
    };
    if call.lacked != Capabilities::NONE && to.is_modern() && has_failed(reply) {
        call.refuse(&faults::missing_capability(call.lacked), cx);
        return Ok(());
    }
    let mut outcome = Outcome::OK;
    let (mut digits, lowered);
    let mut body = Splice::new(reply.bytes);
    replace(&mut body, reply.span(Field::Id), &call.client_id);
    if let Some(error) = reply.get(Field::Error).filter(|error| !error.is_null()) {
        if to.is_modern() && !from.is_modern() && url_required::forward(call, error, cx) {
            return Ok(());
        }
        outcome.reason = Reason::Error;
        if let Some(code) = lower::error_code(call.method, error, from, to) {
            digits = itoa::Buffer::new();
            replace(&mut body, reply.span(Field::Code), digits.format(code).as_bytes());
        } else if to.is_modern() {
            outcome.status = modern_status(reply.get(Field::Code).and_then(Raw::as_i64));
        }
    } else if let Some(result) = reply.get(Field::Result) {
        outcome.is_tool_error = is_tool_error(reply);
        match reply.get(Field::ResultType).filter(|kind| from.is_modern() && !kind.is("complete")) {
            Some(kind) if to.is_modern() => {
                outcome.resume = Some(Resume::Child(child));
                if kind.is("input_required") {
                    outcome.reason = Reason::InputRequired;
                }
            }
            Some(kind) if kind.is("input_required") => return Err(Untranslated(result)),
            Some(kind) => {
                let kind = jsonrpc::excerpt(kind.0);
                let cause = format!("a result of type {kind} needs a 2026-07-28 client");
                return bad_reply(&cause, cx);
            }
            None if to.is_modern() && !from.is_modern() => {
                modernize(&mut body, reply, call.method, server)
            }
            None if !to.is_modern() && !call.internal && lower::needed(call.method, from, to) => {
                lowered = lower::result(call.method, result, from, to);
                if let Some(lowered) = &lowered {
                    replace(&mut body, reply.span(Field::Result), lowered);
                }
            }
            None => {}
        }
    } else {
        return bad_reply("the reply has neither a result nor an error", cx);
    }
    cx.pass_reply(call.id, &body, outcome);
    Ok(())
}

/// The result that [`forward_reply`] gives the client for a complete list.
pub fn translate_list(call: &ChildCall, reply: Message, server: &ServerInfo) -> Option<Vec<u8>> {
    let (from, to, result) = (server.revision, call.client.revision, reply.get(Field::Result)?);
    if to.is_modern() && !from.is_modern() {
        let mut body = Splice::new(reply.bytes);
        modernize(&mut body, reply, call.method, server);
        return Some(Raw(&body.to_vec()).get("result")?.0.to_vec());
    }
    let is_older = !to.is_modern() && lower::needed(call.method, from, to);
    let lowered = is_older.then(|| lower::result(call.method, result, from, to)).flatten();
    Some(lowered.unwrap_or_else(|| result.0.to_vec()))
}

/// Gives a legacy result the members that a modern client expects.
fn modernize<'a>(body: &mut Splice<'a>, reply: Message, method: Method, server: &'a ServerInfo) {
    let Some(span) = reply.span(Field::Result).filter(|span| Raw(span.of(reply.bytes)).is_object())
    else {
        return;
    };
    let start = Span::at(span.start + 1);
    let lacks = |field| reply.span(field).is_none();
    // A member that is there already means the object is not empty, so each of these can end in a
    // comma; only `resultType`, which comes last, may have nothing after it.
    if method.is_cacheable() && lacks(Field::TtlMs) {
        body.replace(start, b"\"ttlMs\":0,");
    }
    if method.is_cacheable() && lacks(Field::CacheScope) {
        body.replace(start, b"\"cacheScope\":\"private\",");
    }
    // Legacy clients take a missing `content` for an empty one, and modern ones refuse it.
    let result = Raw(span.of(reply.bytes));
    if method == Method::ToolsCall
        && !result.0.starts_with(br#"{"content""#)
        && !result.members().any(|(key, _)| key.is("content"))
    {
        body.replace(start, b"\"content\":[],");
    }
    match reply.span(Field::ResultMeta).map(|span| (span, Raw(span.of(reply.bytes)))) {
        None => [&b"\"_meta\":{"[..], server.server_info_member(), b"},"]
            .iter()
            .for_each(|p| body.replace(start, p)),
        Some((span, meta)) if meta.is_object() && meta.get(SERVER_INFO).is_none() => {
            body.replace(Span::at(span.start + 1), server.server_info_member());
            body.replace(Span::at(span.start + 1), comma_before(meta));
        }
        Some((span, meta)) if meta.is_null() => {
            body.replace(Span::at(span.start), b"{");
            body.replace(Span::at(span.start), server.server_info_member());
            body.replace(span, b"}");
        }
        Some(_) => {}
    }
    match reply.span(Field::ResultType) {
        Some(kind) => body.replace(kind, b"\"complete\""),
        None => {
            body.replace(start, b"\"resultType\":\"complete\"");
            body.replace(start, comma_before(result));
        }
    }
}

fn has_failed(reply: Message) -> bool {
    reply.span(Field::Result).is_none() || is_tool_error(reply)
}

fn is_tool_error(reply: Message) -> bool {
    reply.get(Field::IsError).is_some_and(Raw::is_true)
}

/// The HTTP status that 2026-07-28 gives an error code, whoever produced the error.
fn modern_status(code: Option<i64>) -> u16 {
    use Reason::*;
    let fixed = [UnknownMethod, HeaderMismatch, MissingCapability, UnsupportedRevision];
    let reason = fixed.iter().find(|reason| code == Some(reason.code().into()));
    reason.map_or(200, |reason| reason.status())
}
