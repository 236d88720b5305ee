//! Batches of 2025-03-26 and before: splitting one into messages, and joining their replies.

use super::call::ReplyTo;
use super::shape;
use crate::mcp::{Fault, Method, Reason, jsonrpc};
use crate::route::faults::invalid;
use crate::route::{BatchId, CallId, Cx, Map, ToClient};
use crate::wire::{Field, Message, OwnedMessage, Raw, Splice};

const MAX_BATCH: usize = 1024;

/// The messages of a batch, each with its method. One bad message refuses them all.
pub fn split(batch: Message) -> Result<Vec<(Option<Method>, OwnedMessage)>, Fault> {
    let parts: Vec<_> = Raw(batch.bytes).elements().take(MAX_BATCH + 1).collect();
    if parts.is_empty() || parts.len() > MAX_BATCH {
        return Err(invalid(&format!("a batch has from 1 to {MAX_BATCH} messages")));
    }
    let parts = parts.into_iter().map(|part| {
        let part = jsonrpc::scan(part.0.to_vec())?;
        match shape::check(part.message())? {
            Some(Method::Initialize | Method::Discover | Method::Listen) => {
                Err(invalid("a batch cannot open a session or a stream"))
            }
            _ if part.message().span(Field::ProtocolVersion).is_some() => {
                Err(invalid("2026-07-28 has no batches"))
            }
            method => Ok((method, part)),
        }
    });
    parts.collect()
}

#[derive(Default)]
pub struct Batches(Map<BatchId, Batch>);

struct Batch {
    reply_to: ReplyTo,
    calls: Vec<CallId>,
    /// How many of its calls have not ended.
    open: usize,
    replies: Vec<u8>,
    /// How many more bytes of replies it may hold.
    room: usize,
}

impl Batches {
    /// Waits for `calls` calls, whose replies may hold `room` bytes in all.
    pub fn open(&mut self, id: BatchId, reply_to: ReplyTo, calls: usize, room: usize) {
        self.0.insert(
            id,
            Batch { reply_to, calls: Vec::new(), open: calls, replies: Vec::new(), room },
        );
    }

    pub fn reply_to(&self, id: BatchId) -> ReplyTo {
        self.0.get(&id).map_or(ReplyTo::Nobody, |batch| batch.reply_to)
    }

    pub fn call_began(&mut self, id: BatchId, call: CallId) {
        self.0.entry(id).and_modify(|batch| batch.calls.push(call));
    }

    /// Its calls. They are given only once.
    pub fn take_calls(&mut self, id: BatchId) -> Vec<CallId> {
        self.0.get_mut(&id).map(|batch| std::mem::take(&mut batch.calls)).unwrap_or_default()
    }

    /// Its calls run on, and their replies are dropped.
    pub fn client_left(&mut self, id: BatchId) {
        self.0.entry(id).and_modify(|batch| batch.reply_to = ReplyTo::Nobody);
    }

    /// One call of the batch has ended, with no reply if it was cancelled. After the last, the
    /// client gets all the replies.
    pub fn call_ended(&mut self, id: BatchId, reply: Option<&Splice>, cx: &mut Cx) {
        let Some(batch) = self.0.get_mut(&id) else { return };
        reply.into_iter().for_each(|reply| batch.push(reply));
        batch.open -= 1;
        if batch.open == 0 {
            self.0.remove(&id).into_iter().for_each(|batch| batch.write(cx));
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Batch {
    fn push(&mut self, reply: &Splice) {
        self.replies.push(if self.replies.is_empty() { b'[' } else { b',' });
        if let Some(room) = self.room.checked_sub(reply.len()) {
            self.room = room;
            reply.write_to(&mut self.replies);
        } else {
            let cause = "the batch's replies together are too long (max-message)";
            let fault = Fault::new(Reason::TooLarge, cause);
            self.replies.extend(fault.render(Raw(&reply.to_vec()).get("id").map(|id| id.0)));
        }
    }

    fn write(mut self, cx: &mut Cx) {
        match self.reply_to {
            ReplyTo::Exchange(sink) if self.replies.is_empty() => {
                cx.out.write_to_client(sink, ToClient::End(None));
            }
            ReplyTo::Exchange(sink) | ReplyTo::Stream(sink) if !self.replies.is_empty() => {
                self.replies.push(b']');
                cx.write_reply(sink, &self.replies);
            }
            _ => {}
        }
    }
}
