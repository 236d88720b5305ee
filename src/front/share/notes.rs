//! What a `share` process must know of each message from its client.

use crate::front::message::{for_each_part, request_id};
use crate::mcp::{Method, jsonrpc};
use crate::wire::link::Note;
use crate::wire::{Field, Message};

pub fn notes_for(message: Message, note: &mut impl FnMut(Note)) {
    for_each_part(message, |part| notes_for_one(part, note));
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
