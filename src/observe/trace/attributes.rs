//! A call as an OTLP `Span`, by OpenTelemetry's semantic conventions for an MCP server. It never
//! has arguments, results or a session's id, and each text of a peer's is cut short.

use std::borrow::Cow;
use std::time::{Instant, SystemTime};

use super::context::SpanContext;
use super::protobuf::Writer;
use super::span::Span;
use crate::mcp::{Method, Revision, Transport};
use crate::observe::Record;
use crate::wire::{Raw, Splice};

const MAX_TEXT: usize = 256;

// The fields of a `Span`.
const TRACE_ID: u64 = 1;
const SPAN_ID: u64 = 2;
const TRACE_STATE: u64 = 3;
const PARENT_SPAN_ID: u64 = 4;
const NAME: u64 = 5;
const KIND: u64 = 6;
const START_TIME: u64 = 7;
const END_TIME: u64 = 8;
const ATTRIBUTES: u64 = 9;
const LINKS: u64 = 13;
const STATUS: u64 = 15;
const FLAGS: u64 = 16;
// Those of a `Link`, after its ids, and of a `Status`.
const LINK_FLAGS: u64 = 6;
const STATUS_MESSAGE: u64 = 2;
const STATUS_CODE: u64 = 3;

const KIND_SERVER: u64 = 2;
const STATUS_ERROR: u64 = 2;
/// The flags that say that it is known where the parent is, and that it is in another process.
const HAS_IS_REMOTE: u32 = 0x100;
const IS_REMOTE: u32 = 0x200;

/// What a span has of its call beyond the [`Record`].
pub struct CallDetails<'a> {
    pub started: Instant,
    pub revision: Revision,
    /// As JSON.
    pub client_id: &'a [u8],
    pub reply: Option<&'a Splice<'a>>,
}

pub fn write_span(out: &mut Writer, span: &Span, record: &Record, details: &CallDetails) {
    write_ids(out, &span.context);
    span.state.iter().for_each(|state| out.bytes(TRACE_STATE, state.as_bytes()));
    span.parent.iter().for_each(|parent| out.bytes(PARENT_SPAN_ID, &parent.span_id));
    let is_remote = if span.parent.is_some() { IS_REMOTE } else { 0 };
    out.fixed32(FLAGS, u32::from(span.context.flags) | HAS_IS_REMOTE | is_remote);
    out.number(KIND, KIND_SERVER);
    let end = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    out.fixed64(START_TIME, end.saturating_sub(details.started.elapsed()).as_nanos() as u64);
    out.fixed64(END_TIME, end.as_nanos() as u64);
    if let Some(link) = &span.link {
        out.nested(LINKS, |out| {
            write_ids(out, link);
            out.fixed32(LINK_FLAGS, u32::from(link.flags) | HAS_IS_REMOTE | IS_REMOTE);
        });
    }
    write_request(out, record, details);
    write_client(out, record);
    write_outcome(out, record, details.reply);
}

fn write_ids(out: &mut Writer, context: &SpanContext) {
    out.bytes(TRACE_ID, &context.trace_id);
    out.bytes(SPAN_ID, &context.span_id);
}

fn write_request(out: &mut Writer, record: &Record, details: &CallDetails) {
    use Method::*;
    let (method, name) = (record.method.as_str(), text(record.name));
    out.nested(NAME, |out| {
        out.0.extend_from_slice(method.as_bytes());
        if matches!(record.method, ToolsCall | PromptsGet) && !name.is_empty() {
            out.0.push(b' ');
            out.0.extend_from_slice(name.as_bytes());
        }
    });
    put(out, "mcp.method.name", if record.method == Other { &name } else { method });
    put(out, "mcp.protocol.version", details.revision.as_str());
    let id = Raw(details.client_id);
    if !id.is_null() {
        put(out, "jsonrpc.request.id", &text(id.unquoted().as_deref().unwrap_or(id.0)));
    }
    match record.method {
        ToolsCall => {
            put(out, "gen_ai.operation.name", "execute_tool");
            put(out, "gen_ai.tool.name", &name);
        }
        PromptsGet => put(out, "gen_ai.prompt.name", &name),
        ResourcesRead | Subscribe | Unsubscribe => {
            let uri = without_secrets(&String::from_utf8_lossy(record.name));
            put(out, "mcp.resource.uri", &text(uri.as_bytes()))
        }
        _ => {}
    }
    put(out, "standpipe.server", record.server);
}

fn write_client(out: &mut Writer, record: &Record) {
    put(out, "enduser.id", &text(record.caller.as_bytes()));
    let Some(requester) = record.requester else { return };
    put(out, "mcp.session.id", requester.session.as_deref().unwrap_or_default());
    if record.transport == Transport::Stdio {
        return put(out, "network.transport", "pipe");
    }
    put(out, "network.protocol.name", "http");
    put(out, "network.transport", if requester.address.is_some() { "tcp" } else { "unix" });
    requester.address.iter().for_each(|address| put(out, "client.address", &address.to_string()));
}

fn write_outcome(out: &mut Writer, record: &Record, reply: Option<&Splice>) {
    let outcome = record.true_outcome();
    put(out, "standpipe.outcome", outcome.as_str());
    let message = if outcome.is_failure() {
        let reply = reply.map(Splice::to_vec).unwrap_or_default();
        let member = |key| Raw(&reply).get("error")?.get(key);
        let code = member("code").and_then(Raw::as_i64).map(|code| code.to_string());
        put(out, "rpc.response.status_code", code.as_deref().unwrap_or_default());
        put(out, "error.type", code.as_deref().unwrap_or("_OTHER"));
        text(&member("message").and_then(Raw::unquoted).unwrap_or_default()).into_owned()
    } else if record.tool_error {
        put(out, "error.type", "tool_error");
        String::new()
    } else {
        return;
    };
    out.nested(STATUS, |out| {
        out.bytes(STATUS_MESSAGE, message.as_bytes());
        out.number(STATUS_CODE, STATUS_ERROR);
    });
}

/// Writes an attribute, unless it is empty.
fn put(out: &mut Writer, key: &str, value: &str) {
    if !value.is_empty() {
        out.attribute(ATTRIBUTES, key, value);
    }
}

/// The start of a peer's text, in UTF-8. A collector refuses a whole batch for one invalid string.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    let start = &bytes[..bytes.len().min(MAX_TEXT)];
    str::from_utf8(start).map_or_else(|_| String::from_utf8_lossy(start), Cow::Borrowed)
}

/// A URI less its login, query and fragment.
fn without_secrets(uri: &str) -> String {
    let uri = uri.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, rest)) = uri.split_once("://") else { return uri.to_owned() };
    let login = rest.split('/').next().and_then(|authority| authority.rfind('@'));
    format!("{scheme}://{}", &rest[login.map_or(0, |at| at + 1)..])
}
