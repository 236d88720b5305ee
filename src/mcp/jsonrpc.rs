//! Composing, reading and editing JSON-RPC messages. Editing copies the message, so a plain call
//! is spliced instead.

use std::fmt::Display;

pub use super::rewrite::array;
use super::{Fault, Method, Reason};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// Holds an id, a progress token or a name. Up to a quoted UUID, it allocates nothing.
pub type SmallBytes = smallvec::SmallVec<[u8; 40]>;

/// Members to set or, with `None`, to remove. Each value is JSON already.
pub type Changes<'a> = &'a [(&'a str, Option<&'a [u8]>)];

pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
/// A client's longer batch is refused, and a child's is skipped.
pub const MAX_BATCH: usize = 1024;
/// How many resources one session or listener may subscribe to.
pub const MAX_SUBSCRIPTIONS: usize = 1024;

pub fn result(id: &[u8], result: &[u8]) -> Vec<u8> {
    [br#"{"jsonrpc":"2.0","id":"#, id, br#","result":"#, result, b"}"].concat()
}

pub fn request(id: impl Display, method: impl Display, params: &[u8]) -> Vec<u8> {
    let start = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":"#);
    [start.as_bytes(), params, b"}"].concat()
}

pub fn notification(method: impl Display, params: Option<&[u8]>) -> Vec<u8> {
    let start = format!(r#"{{"jsonrpc":"2.0","method":"{method}""#);
    match params {
        Some(params) => [start.as_bytes(), br#","params":"#, params, b"}"].concat(),
        None => [start.as_bytes(), b"}"].concat(),
    }
}

pub fn cancelled(id: impl Display, reason: Reason) -> Vec<u8> {
    let params = format!(r#"{{"requestId":{id},"reason":"{reason}"}}"#);
    notification(Method::Cancelled, Some(params.as_bytes()))
}

/// An object of members whose values are JSON already.
pub fn object(members: &[(&str, &[u8])]) -> Vec<u8> {
    let changes: Vec<_> = members.iter().map(|&(key, value)| (key, Some(value))).collect();
    Raw(b"{}").edit(&changes)
}

/// `message` with members of its `part` (`params` or `result`) changed.
pub fn edit(message: &[u8], part: &str, changes: Changes) -> Vec<u8> {
    let inner = Raw(message).get(part).filter(|inner| inner.is_object()).unwrap_or(Raw(b"{}"));
    Raw(message).edit(&[(part, Some(&inner.edit(changes)))])
}

/// Edits a message as [`edit`] does, and scans the result.
pub fn rewrite(message: Message, part: &str, changes: Changes) -> Result<OwnedMessage, Fault> {
    scan(edit(message.bytes, part, changes))
}

pub fn scan(bytes: Vec<u8>) -> Result<OwnedMessage, Fault> {
    OwnedMessage::scan(bytes).map_err(|error| Fault::new(Reason::InvalidRequest, error.to_string()))
}

#[inline]
pub fn method_of(message: Message) -> Option<Method> {
    let name = message.get(Field::Method)?;
    if name.0 == br#""tools/call""# {
        return Some(Method::ToolsCall);
    } else if name.0 == br#""notifications/progress""# {
        return Some(Method::Progress);
    }
    let name = name.unquoted()?;
    Some(Method::parse(&name).unwrap_or(Method::Other))
}

/// Whether its method is that of a notification, whatever its id.
pub fn is_notification(message: Message) -> bool {
    let method = message.get(Field::Method).and_then(Raw::unquoted);
    method.is_some_and(|method| method.starts_with(b"notifications/"))
}

/// A request's id as its sender spelled it.
pub fn id_of(request: Message<'_>) -> &[u8] {
    request.get(Field::Id).map_or(b"null", |id| id.0)
}

/// A member of the message's `params` that the scan does not note.
pub fn param<'a>(message: Message<'a>, key: &str) -> Option<Raw<'a>> {
    message.get(Field::Params)?.get(key)
}

/// A peer's text, short enough to quote in an error or the log.
pub fn excerpt(bytes: &[u8]) -> String {
    shorten(bytes, 300)
}

fn shorten(bytes: &[u8], most: usize) -> String {
    let more = if bytes.len() > most { "…" } else { "" };
    format!("{}{more}", String::from_utf8_lossy(&bytes[..bytes.len().min(most)]))
}

/// The `message` of a JSON-RPC error.
pub fn error_message(error: Raw) -> String {
    let message = error.get("message").and_then(Raw::text);
    let message = message.as_deref().unwrap_or("an error with no message").as_bytes();
    // A relay's ends with what the user should do, and has shortened what it quotes.
    if own_reason(error).is_some() { shorten(message, 2048) } else { excerpt(message) }
}

/// A message without the space around it.
#[inline]
pub fn trim(bytes: &mut [u8]) -> &mut [u8] {
    let is_text = |byte: &u8| !matches!(byte, b' ' | b'\t' | b'\r' | b'\n');
    let start = bytes.iter().position(is_text).unwrap_or(0);
    let end = bytes.iter().rposition(is_text).map_or(0, |last| last + 1);
    &mut bytes[start..end]
}

/// The reason in an error that standpipe wrote.
pub fn own_reason(error: Raw) -> Option<Reason> {
    Reason::parse(&error.get("data")?.get("reason")?.unquoted()?)
}
