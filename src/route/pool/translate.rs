//! Splicing a call for its child, and the reply for its client. Bytes that are not named here
//! pass through.

use std::time::Duration;

use super::{Call, Pool, State, reply};
use crate::mcp::{Capabilities, Fault, Level, Method, Reason, ServerInfo, lower};
use crate::route::desk::Desk;
use crate::route::mail::{Ending, Resume};
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Field, Message, OwnedMessage, Raw, Span, Splice};

/// The members of `_meta` that carry what `initialize` did.
const ERA_FIELDS: [Field; 4] =
    [Field::ProtocolVersion, Field::ClientCapabilities, Field::ClientInfo, Field::LogLevel];
const ERA_KEYS: [&str; 4] = [
    "io.modelcontextprotocol/protocolVersion",
    "io.modelcontextprotocol/clientCapabilities",
    "io.modelcontextprotocol/clientInfo",
    "io.modelcontextprotocol/logLevel",
];
const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
/// A call that takes this long dwarfs the cost of crossing loops.
const SLOW_CALL: Duration = Duration::from_millis(5);

impl Pool {
    /// Writes `request` under the id `wire`, and notes the call.
    #[inline]
    pub(super) fn send(
        &mut self,
        index: usize,
        wire: Id,
        mut call: Call,
        request: Message,
        cx: &mut Cx,
    ) {
        let child = &mut self.children[index];
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(wire).as_bytes();
        let mut frame = Splice::new(request.bytes);
        replace(&mut frame, request.span(Field::Id), digits);
        if let Some(name) = &call.rename {
            replace(&mut frame, request.span(Field::Name), name);
        }
        let modern_child = child.is_modern();
        if modern_child != call.asker.revision.is_modern() {
            let meta = &mut self.scratch;
            meta.clear();
            meta.push(b'{');
            if let Some(profile) = call.asker.profile.as_ref().filter(|_| modern_child) {
                meta.extend_from_slice(&profile.meta);
                // A legacy server logs unasked; a modern one only at a level that it is given.
                let level = call.asker.level.unwrap_or(Level::Debug).as_str();
                for piece in [",\"", ERA_KEYS[3], "\":\"", level, "\""] {
                    meta.extend_from_slice(piece.as_bytes());
                }
            }
            finish_meta(meta, request, digits);
            set_meta(&mut frame, request, meta);
        } else if child.owner.is_some() && request.span(Field::Task).is_some() {
            // A task's progress outlives its call, so it keeps the client's own token.
            child.has_tasks = true;
        } else {
            replace(&mut frame, request.span(Field::ProgressToken), digits);
        }
        cx.out.child(child.id, &frame);
        call.deadline = cx.after(self.served.spec.timeout);
        child.calls.insert(wire, call);
        child.load += 1;
    }

    /// Ends a live call with the child's reply. With `desk` at hand, nothing is copied.
    #[inline]
    pub(super) fn finish(
        &mut self,
        child: Id,
        greeting: &ServerInfo,
        call: Call,
        answer: Message,
        desk: Option<&mut Desk>,
        cx: &mut Cx,
    ) {
        let State::Live(waiter) = call.state else { return };
        self.life.slow = cx.now + self.served.spec.timeout > call.deadline + SLOW_CALL;
        let filtered =
            (call.method == Method::ToolsList).then(|| self.filter_tools(answer)).flatten();
        let answer = filtered.as_ref().map_or(answer, OwnedMessage::message);
        let (from, to) = (greeting.revision, call.asker.revision);
        if call.lacked != Capabilities::NONE && to.is_modern() && has_failed(answer) {
            return super::refuse(waiter, &call.id, &missing_capability(call.lacked), cx);
        }
        let mut ending = Ending::OK;
        let (mut digits, lowered);
        let mut body = Splice::new(answer.bytes);
        replace(&mut body, answer.span(Field::Id), &call.id);
        if let Some(error) = answer.get(Field::Error).filter(|error| !error.is_null()) {
            ending.outcome = Reason::Error;
            if let Some(code) = lower::error_code(call.method, error, from, to) {
                digits = itoa::Buffer::new();
                replace(&mut body, answer.span(Field::Code), digits.format(code).as_bytes());
            } else if to.is_modern() {
                ending.status = modern_status(answer.get(Field::Code).and_then(Raw::as_i64));
            }
            if call.method == Method::Subscribe {
                self.undo_subscription(&call);
            }
        } else if let Some(result) = answer.get(Field::Result) {
            let kind = answer
                .get(Field::ResultType)
                .filter(|kind| from.is_modern() && !kind.is("complete"));
            match kind {
                Some(kind) if kind.is("input_required") && !to.is_modern() => {
                    return self.ask(child, call, result, cx);
                }
                Some(kind) if to.is_modern() => {
                    ending.resume = Some(Resume::Child(child));
                    ending.outcome =
                        if kind.is("input_required") { Reason::InputRequired } else { Reason::Ok };
                }
                Some(kind) => {
                    let cause = format_args!(
                        "a result of type {} needs a 2026-07-28 client",
                        text::brief(kind.0)
                    );
                    return call.fail(&self.fault(Reason::BadReply, cause), cx);
                }
                None if to.is_modern() && !from.is_modern() => {
                    raise(&mut body, answer, call.method, greeting)
                }
                None if !to.is_modern()
                    && !call.internal
                    && lower::needed(call.method, from, to) =>
                {
                    lowered = lower::result(call.method, result, from, to);
                    if let Some(lowered) = &lowered {
                        replace(&mut body, answer.span(Field::Result), lowered);
                    }
                }
                None => {}
            }
        } else {
            return call.fail(
                &self.fault(Reason::BadReply, "the reply has neither a result nor an error"),
                cx,
            );
        }
        match desk.filter(|_| cx.is_at_hand(cx.loop_of(waiter))) {
            Some(desk) => desk.reply(waiter, &body, ending, cx),
            None => reply(waiter, body.to_vec(), ending, cx),
        }
    }

    fn filter_tools(&self, answer: Message) -> Option<OwnedMessage> {
        let filter = Some(&self.served.spec.tools).filter(|filter| !filter.is_open())?;
        let tools = answer.get(Field::Result)?.get("tools")?;
        let permitted = |tool: &Raw| {
            tool.get("name").and_then(Raw::text).is_some_and(|name| filter.permits(&name))
        };
        let kept = text::array(tools.elements().filter(permitted).map(|tool| tool.0));
        text::rewrite(answer, "result", &[("tools", Some(&kept))]).ok()
    }
}

#[inline]
fn replace<'a>(splice: &mut Splice<'a>, span: Option<Span>, with: &'a [u8]) {
    if let Some(span) = span {
        splice.replace(span, with);
    }
}

/// Ends the object begun in `meta` with our progress token and the request's own members.
fn finish_meta(meta: &mut Vec<u8>, request: Message, token: &[u8]) {
    let mut member = |key: &[u8], value: &[u8]| {
        let comma: &[u8] = if meta.len() > 1 { b"," } else { b"" };
        [comma, key, b":", value].iter().for_each(|piece| meta.extend_from_slice(piece));
    };
    let has_token = request.span(Field::ProgressToken).is_some();
    if has_token {
        member(b"\"progressToken\"", token);
    }
    let known = ERA_FIELDS.iter().filter(|&&field| request.span(field).is_some()).count()
        + usize::from(has_token);
    if let Some(all) =
        request.get(Field::Meta).filter(|_| request.fields.meta_members as usize > known)
    {
        let others = all.members().filter(|(key, _)| {
            !key.is("progressToken") && !ERA_KEYS.iter().any(|ours| key.is(ours))
        });
        others.for_each(|(key, value)| member(key.0, value.0));
    }
    meta.push(b'}');
}

fn set_meta<'a>(frame: &mut Splice<'a>, request: Message, meta: &'a [u8]) {
    let mut insert = |at: u32, pieces: &[&'a [u8]]| {
        pieces.iter().for_each(|piece| frame.replace(Span::at(at), piece))
    };
    match (request.span(Field::Meta), request.span(Field::Params), request.span(Field::Method)) {
        (Some(old), ..) => frame.replace(old, meta),
        (None, Some(params), _) => match Raw(params.of(request.bytes)) {
            object if object.is_object() => {
                insert(params.start + 1, &[b"\"_meta\":", meta, comma_before(object)])
            }
            _ => {
                insert(params.start, &[b"{\"_meta\":", meta]);
                frame.replace(params, b"}");
            }
        },
        (None, None, Some(method)) => insert(method.end, &[b",\"params\":{\"_meta\":", meta, b"}"]),
        (None, None, None) => {}
    }
}

/// What goes between a member put first in `object` and those that it has.
fn comma_before(object: Raw) -> &'static [u8] {
    if object.is_empty() { b"" } else { b"," }
}

/// Gives a legacy result the members that a modern client expects.
#[inline]
fn raise<'a>(body: &mut Splice<'a>, answer: Message, method: Method, greeting: &'a ServerInfo) {
    let Some(span) =
        answer.span(Field::Result).filter(|span| Raw(span.of(answer.bytes)).is_object())
    else {
        return;
    };
    let start = Span::at(span.start + 1);
    let lacks = |field| answer.span(field).is_none();
    // A member that is there already means the object is not empty, so each of these can end in a
    // comma; only `resultType`, which comes last, may have nothing after it.
    if method.is_cacheable() {
        body.replace(start, if lacks(Field::TtlMs) { b"\"ttlMs\":0," } else { b"" });
        body.replace(
            start,
            if lacks(Field::CacheScope) { b"\"cacheScope\":\"private\"," } else { b"" },
        );
    }
    match answer.span(Field::ResultMeta).map(|span| (span, Raw(span.of(answer.bytes)))) {
        None => [&b"\"_meta\":{"[..], greeting.server_info_member(), b"},"]
            .iter()
            .for_each(|p| body.replace(start, p)),
        Some((span, meta)) if meta.is_object() && meta.get(SERVER_INFO).is_none() => {
            body.replace(Span::at(span.start + 1), greeting.server_info_member());
            body.replace(Span::at(span.start + 1), comma_before(meta));
        }
        Some(_) => {}
    }
    match answer.span(Field::ResultType) {
        Some(kind) => body.replace(kind, b"\"complete\""),
        None => {
            body.replace(start, b"\"resultType\":\"complete\"");
            body.replace(start, comma_before(Raw(span.of(answer.bytes))));
        }
    }
}

fn has_failed(answer: Message) -> bool {
    answer.get(Field::Result).is_none_or(|result| result.get("isError").is_some_and(Raw::is_true))
}

pub(super) fn missing_capability(lacked: Capabilities) -> Fault {
    let capabilities = lacked.to_json();
    Fault::new(
        Reason::MissingCapability,
        format!("the server needs a capability that the client did not declare: {capabilities}"),
    )
    .data(format!(r#""requiredCapabilities":{capabilities}"#))
}

/// The specification's statuses win, whoever produced the error.
fn modern_status(code: Option<i64>) -> u16 {
    let fixed = [
        Reason::UnknownMethod,
        Reason::HeaderMismatch,
        Reason::MissingCapability,
        Reason::UnsupportedRevision,
    ];
    fixed
        .iter()
        .find(|reason| code == Some(reason.code().into()))
        .map_or(200, |reason| reason.status())
}
