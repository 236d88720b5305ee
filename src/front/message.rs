//! Reading one JSON-RPC message from a client, on any transport.

use std::time::Instant;

use crate::mcp::{Fault, Reason, jsonrpc};
use crate::observe::audit::AuditLog;
use crate::route::{Plan, Refusal};
use crate::wire::{self, Field, Fields, Message, OwnedMessage, Raw};

pub fn too_large(limit: usize) -> Fault {
    Fault::new(Reason::TooLarge, format!("the message is longer than {limit} bytes (max-message)"))
}

/// Scans a client's body or line in place.
pub fn scan<'a>(bytes: &'a mut [u8], fields: &'a mut Fields) -> Result<Message<'a>, Fault> {
    let mark = if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let bytes = jsonrpc::trim(&mut bytes[mark..]);
    match wire::scan(bytes, fields) {
        Ok(()) => Ok(Message { bytes, fields }),
        Err(_) if bytes.is_empty() => Err(Fault::new(Reason::InvalidJson, "the body is empty")),
        Err(error) => {
            let reason =
                if error.is_syntax() { Reason::InvalidJson } else { Reason::InvalidRequest };
            Err(Fault::new(reason, error.to_string()))
        }
    }
}

/// Gives `each` the message itself or, of a batch, every part that can be read.
pub fn for_each_part(message: Message, mut each: impl FnMut(Message)) {
    if !message.fields.batch {
        return each(message);
    }
    let parts = Raw(message.bytes).elements().take(jsonrpc::MAX_BATCH);
    let parts = parts.filter_map(|part| OwnedMessage::scan(part.0.to_vec()).ok());
    parts.for_each(|part| each(part.message()));
}

/// Writes a line for the message, or for each of a batch. `None` is one that could not be read.
pub fn audit_refusal(
    refusal: Refusal,
    message: Option<Message>,
    log: &AuditLog,
    plan: &Plan,
    now: Instant,
) {
    let mut has_parts = false;
    if let Some(message) = message {
        for_each_part(message, |part| {
            has_parts = true;
            refusal.write(Some(part), log, plan, now);
        });
    }
    if !has_parts {
        refusal.write(None, log, plan, now);
    }
}

/// The id of a request, if it has one that a refusal can carry.
pub fn request_id(message: Message<'_>) -> Option<&[u8]> {
    let id = message.get(Field::Id).filter(|id| id.is_string() || id.is_number());
    id.filter(|_| message.span(Field::Method).is_some()).map(|id| id.0)
}
