//! Splicing a request for its child: our id, progress token and `traceparent`, and the `_meta` of
//! the child's era.

use super::call::ChildCall;
use crate::mcp::Level;
use crate::observe::trace;
use crate::wire::{Field, Message, Raw, Span, Splice};

/// The members of `_meta` that carry what `initialize` did.
const ERA_FIELDS: [Field; 4] =
    [Field::ProtocolVersion, Field::ClientCapabilities, Field::ClientInfo, Field::LogLevel];
pub const ERA_KEYS: [&str; 4] = [
    "io.modelcontextprotocol/protocolVersion",
    "io.modelcontextprotocol/clientCapabilities",
    "io.modelcontextprotocol/clientInfo",
    "io.modelcontextprotocol/logLevel",
];

/// Makes `frame`, a splice of `request`, what the child must read. `id` is our id for the request,
/// and is its progress token too unless `keep_token`. `meta` is space for a new `_meta`.
pub fn translate_request<'a>(
    frame: &mut Splice<'a>,
    request: Message,
    call: &'a ChildCall,
    id: &'a [u8],
    modern_child: bool,
    keep_token: bool,
    meta: &'a mut Vec<u8>,
) {
    replace(frame, request.span(Field::Id), id);
    if let Some(name) = &call.rename {
        replace(frame, request.span(Field::Name), name);
    }
    if modern_child == call.client.is_modern() {
        let token = request.span(Field::ProgressToken).filter(|_| !keep_token);
        return match call.span.as_deref().filter(|_| has_room_for_meta(request)) {
            Some(span) => set_meta(frame, request, traced_meta(meta, request, span, token, id)),
            None => replace(frame, token, id),
        };
    }
    meta.clear();
    meta.push(b'{');
    if let Some(profile) = call.client.profile.as_ref().filter(|_| modern_child) {
        meta.extend_from_slice(&profile.meta);
        // A legacy server logs unasked, but a modern one only at a level that it is given.
        let level = call.client.level.unwrap_or(Level::Debug).as_str();
        for piece in [",\"", ERA_KEYS[3], "\":\"", level, "\""] {
            meta.extend_from_slice(piece.as_bytes());
        }
    }
    finish_meta(meta, request, id, call.span.as_deref());
    set_meta(frame, request, meta);
}

pub(super) fn replace<'a>(splice: &mut Splice<'a>, span: Option<Span>, with: &'a [u8]) {
    if let Some(span) = span {
        splice.replace(span, with);
    }
}

/// Whether a member can be added to `params._meta` without replacing a value of another type.
fn has_room_for_meta(request: Message) -> bool {
    [Field::Params, Field::Meta].iter().all(|&field| request.get(field).is_none_or(Raw::is_object))
}

/// The request's own `_meta`, with `span` as its parent and, if `token` is given, `id` in its place.
fn traced_meta<'a>(
    meta: &'a mut Vec<u8>,
    request: Message,
    span: &trace::Span,
    token: Option<Span>,
    id: &[u8],
) -> &'a [u8] {
    meta.clear();
    meta.push(b'{');
    span.write_members(meta);
    let own = request.get(Field::Meta).into_iter().flat_map(Raw::members);
    for (key, value) in own.filter(|&(key, _)| !span.replaces(key)) {
        let value = if token.is_some() && key.is("progressToken") { id } else { value.0 };
        [b",", key.0, b":", value].iter().for_each(|piece| meta.extend_from_slice(piece));
    }
    meta.push(b'}');
    meta
}

/// Ends the object begun in `meta` with our span and progress token, and the request's own members.
fn finish_meta(meta: &mut Vec<u8>, request: Message, token: &[u8], span: Option<&trace::Span>) {
    if let Some(span) = span {
        meta.extend((meta.len() > 1).then_some(b','));
        span.write_members(meta);
    }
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
    let has_others = request.fields.meta_members as usize > known;
    if let Some(all) = request.get(Field::Meta).filter(|_| has_others) {
        let others = all.members().filter(|(key, _)| {
            !key.is("progressToken")
                && !ERA_KEYS.iter().any(|ours| key.is(ours))
                && !span.is_some_and(|span| span.replaces(*key))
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
pub(super) fn comma_before(object: Raw) -> &'static [u8] {
    if object.is_empty() { b"" } else { b"," }
}
