//! What a `share` process must know of each message from its client.

use crate::front::message::request_id;
use crate::mcp::{Method, jsonrpc};
use crate::wire::link::Note;
use crate::wire::{Field, Message, OwnedMessage, Raw};

pub fn notes_for(message: Message, note: &mut impl FnMut(Note)) {
    if !message.fields.batch {
        return notes_for_one(message, note);
    }
    let parts = Raw(message.bytes).elements().take(jsonrpc::MAX_BATCH);
    let parts = parts.filter_map(|part| OwnedMessage::scan(part.0.to_vec()).ok());
    parts.for_each(|part| notes_for_one(part.message(), note));
}

/// The router refuses a longer request of those whose effect lasts.
const MAX_LASTING: usize = 128 * 1024;

fn notes_for_one(message: Message, note: &mut impl FnMut(Note)) {
    use Method::{Cancelled, Initialize, SetLevel, Subscribe, Unsubscribe};
    match (jsonrpc::method_of(message), request_id(message)) {
        (Some(method), Some(id)) => {
            note(Note::Began(id));
            let lasts = matches!(method, Initialize | SetLevel | Subscribe | Unsubscribe);
            if lasts && message.bytes.len() <= MAX_LASTING {
                note(Note::Lasting(message.bytes));
            }
        }
        (Some(Cancelled), None) => {
            message.get(Field::RequestId).into_iter().for_each(|id| note(Note::Ended(id.0)))
        }
        _ => {}
    }
}
