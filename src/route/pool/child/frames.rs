//! Telling what a line of a child's stdout is. Lines that are not JSON-RPC are logged and skipped.

use std::time::Instant;

use crate::config::Server;
use crate::config::units::show_size;
use crate::mcp::{Method, Reason, jsonrpc};
use crate::observe::Throttle;
use crate::route::Cx;
use crate::wire::{self, Field, Fields, Message, Raw};

/// For one child. It lets a whole start-up banner through.
pub type Warnings = Throttle<50>;

pub enum Frame<'a> {
    Reply(Message<'a>),
    Request(Method, Message<'a>),
    Notification(Method, Message<'a>),
    /// An array of messages, each of which is read as a line by itself.
    Batch(Raw<'a>),
    Noise(&'a [u8]),
}

/// Why a line was read to its end and not kept.
#[derive(Clone, Copy)]
pub enum Skipped {
    TooLarge,
    /// It did not fit in `max-buffered`.
    NoRoom,
}

impl Skipped {
    pub(super) fn explain(self, server: &Server, cx: &Cx) -> (Reason, String) {
        let (reason, limit) = match self {
            Skipped::TooLarge => (
                Reason::TooLarge,
                format!("of more than {} bytes (max-message)", server.max_message),
            ),
            Skipped::NoRoom => {
                let limit = show_size(cx.shared.budget().limit());
                (Reason::Overloaded, format!("that found no room in {limit} (max-buffered)"))
            }
        };
        (reason, format!("the child wrote a frame {limit}"))
    }
}

/// Scans the line in place. The error is a line that cannot be used as it stands.
pub fn classify<'a>(line: &'a mut [u8], fields: &'a mut Fields) -> Result<Frame<'a>, &'a [u8]> {
    let bytes = jsonrpc::trim(line);
    let is_valid = wire::scan(bytes, fields).is_ok();
    let message = Message { bytes, fields };
    let has = |field| message.span(field).is_some();
    if !is_valid || has(Field::Error) && has(Field::Result) {
        return Err(bytes);
    }
    Ok(of_message(message))
}

#[cold]
fn of_array(array: Raw) -> Frame {
    let is_message = |each: Raw| ["id", "method"].iter().any(|key| each.get(key).is_some());
    let mut messages = array.elements();
    let is_batch =
        messages.by_ref().take(jsonrpc::MAX_BATCH).all(is_message) && messages.next().is_none();
    if is_batch { Frame::Batch(array) } else { Frame::Noise(array.0) }
}

#[inline(always)]
pub fn of_message(message: Message) -> Frame {
    let has = |field| message.span(field).is_some();
    match (jsonrpc::method_of(message), message.get(Field::Id)) {
        (None, Some(_)) if has(Field::Result) || has(Field::Error) || has(Field::Jsonrpc) => {
            Frame::Reply(message)
        }
        (None, None) if has(Field::Error) && has(Field::Jsonrpc) => Frame::Reply(message),
        (None, _) if message.fields.batch => of_array(Raw(message.bytes)),
        (None, _) => Frame::Noise(message.bytes),
        (Some(method), Some(id)) if !id.is_null() => Frame::Request(method, message),
        (Some(method), _) => Frame::Notification(method, message),
    }
}

pub fn log_noise(server: &Server, line: &[u8], warnings: &mut Warnings, now: Instant) {
    let (name, len) = (&server.name, line.len());
    // What looks like a broken message may hold a caller's data, which stays out of the log.
    if memchr::memmem::find(line, b"\"jsonrpc\"").is_some() {
        let what = format_args!("{len} bytes on stdout that are not valid JSON-RPC");
        warnings.warn(now, format_args!("server {name:?}: skipped {what}"));
    } else if len > 0 {
        let line = jsonrpc::excerpt(line);
        let what = "a line on stdout that is not JSON-RPC";
        warnings.warn(now, format_args!("server {name:?}: skipped {what}: {line}"));
    }
}

pub fn log_stray_reply(server: &Server, reply: Message) {
    let code = reply.get(Field::Code).and_then(Raw::as_i64);
    let code = code.map_or(String::new(), |code| format!(" (error {code})"));
    log::debug!("server {:?}: skipped a reply to no call{code}", server.name);
}
