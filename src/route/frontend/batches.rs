//! Batches of 2025-03-26 and before: splitting one into messages, and joining their replies.

use super::call::ReplyTo;
use super::groups::Groups;
use super::{placeholders, shape};
use crate::access::CallerId;
use crate::mcp::jsonrpc::{self, MAX_BATCH};
use crate::mcp::{Fault, Method, Reason};
use crate::route::faults::invalid;
use crate::route::{BatchId, CallId, Charge, Cx, EndpointId, Map, Plan, ToClient};
use crate::wire::{Field, Message, OwnedMessage, Raw, Splice};

/// Room for an error of ours, less its id. A batch has that for each call from its start, since
/// each call must get some reply.
const ERROR_BYTES: usize = 256;

/// What a batch of these requests is charged before it has any reply.
pub fn reserve_for<'a>(requests: impl Iterator<Item = Message<'a>>) -> usize {
    requests.map(|request| ERROR_BYTES + jsonrpc::id_of(request).len()).sum()
}

/// The messages of a batch, each with its method. One bad message refuses them all.
pub fn split(
    batch: Message,
    endpoint: EndpointId,
    plan: &Plan,
) -> Result<Vec<(Option<Method>, OwnedMessage)>, Fault> {
    let parts: Vec<_> = Raw(batch.bytes).elements().take(MAX_BATCH + 1).collect();
    if parts.is_empty() || parts.len() > MAX_BATCH {
        return Err(invalid(&format!("a batch has from 1 to {MAX_BATCH} messages")));
    }
    let parts = parts.into_iter().map(|part| {
        let part = jsonrpc::scan(part.0.to_vec())?;
        let part = placeholders::remove(part.message(), endpoint, plan).unwrap_or(part);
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
pub struct Batches {
    all: Map<BatchId, Batch>,
    /// Only the batches that hold replies.
    by_caller: Groups<CallerId, BatchId>,
}

struct Batch {
    reply_to: ReplyTo,
    calls: Vec<CallId>,
    /// How many of its calls have not ended.
    open: usize,
    replies: Vec<u8>,
    /// How many more bytes of replies it may hold.
    room: usize,
    /// For the replies, and for `reserve`.
    charge: Charge,
    reserve: usize,
}

impl Batches {
    /// Waits for `open` calls, whose replies may hold `room` bytes in all.
    pub fn open(
        &mut self,
        id: BatchId,
        reply_to: ReplyTo,
        open: usize,
        room: usize,
        charge: Charge,
    ) {
        let (calls, replies, reserve) = (Vec::new(), Vec::new(), charge.bytes());
        self.all.insert(id, Batch { reply_to, calls, open, replies, room, charge, reserve });
    }

    pub fn reply_to(&self, id: BatchId) -> ReplyTo {
        self.all.get(&id).map_or(ReplyTo::Nobody, |batch| batch.reply_to)
    }

    pub fn call_began(&mut self, id: BatchId, call: CallId) {
        self.all.entry(id).and_modify(|batch| batch.calls.push(call));
    }

    pub fn call_refused(&mut self, id: BatchId, request: Message, fault: &Fault, cx: &mut Cx) {
        let client_id = jsonrpc::id_of(request);
        self.call_ended(id, client_id, Some(&Splice::new(&fault.render(Some(client_id)))), cx);
    }

    /// Its calls. They are given only once.
    pub fn take_calls(&mut self, id: BatchId) -> Vec<CallId> {
        self.all.get_mut(&id).map(|batch| std::mem::take(&mut batch.calls)).unwrap_or_default()
    }

    /// Its calls run on, and their replies are dropped.
    pub fn client_left(&mut self, id: BatchId) {
        let Some(batch) = self.all.get_mut(&id) else { return };
        (batch.reply_to, batch.replies) = (ReplyTo::Nobody, Vec::new());
        batch.charge.force(batch.reserve);
        self.by_caller.remove(&batch.charge.caller(), id);
    }

    /// The call that the client named `client_id` has ended, with no reply if it was cancelled.
    /// After the last, the client gets all the replies.
    pub fn call_ended(
        &mut self,
        id: BatchId,
        client_id: &[u8],
        reply: Option<&Splice>,
        cx: &mut Cx,
    ) {
        let Some(batch) = self.all.get_mut(&id) else { return };
        let caller = batch.charge.caller();
        batch.open -= 1;
        if let Some(reply) = reply.filter(|_| !matches!(batch.reply_to, ReplyTo::Nobody)) {
            batch.push(client_id, reply);
            self.by_caller.add(caller, id);
        }
        if batch.open == 0 {
            self.by_caller.remove(&caller, id);
            self.all.remove(&id).into_iter().for_each(|batch| batch.write(cx));
        }
    }

    /// Puts `fault` in the place of each long reply that one of the caller's batches holds. False
    /// if none holds any reply, or `least` bytes of long ones.
    pub fn shed(&mut self, caller: CallerId, least: usize, fault: &Fault) -> bool {
        let is_large = |batch: &Batch| batch.charge.bytes() >= batch.reserve + least;
        let found = self.by_caller.get(&caller).find(|id| self.all.get(id).is_some_and(is_large));
        let Some(id) = found else { return false };
        self.by_caller.remove(&caller, id);
        self.all.entry(id).and_modify(|batch| batch.shed(fault));
        true
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.all.len() + self.by_caller.len()
    }
}

impl Batch {
    fn push(&mut self, client_id: &[u8], reply: &Splice) {
        self.replies.push(if self.replies.is_empty() { b'[' } else { b',' });
        match self.make_room(reply.len(), client_id) {
            Ok(()) => reply.write_to(&mut self.replies),
            Err(fault) => self.replies.extend(fault.render(Some(client_id))),
        }
    }

    fn make_room(&mut self, bytes: usize, client_id: &[u8]) -> Result<(), Fault> {
        let cause = "the batch's replies together are too long (max-message)";
        let room =
            self.room.checked_sub(bytes).ok_or_else(|| Fault::new(Reason::TooLarge, cause))?;
        // The last reply is not kept.
        if self.open > 0 && !fits_reserve(bytes, client_id) {
            self.charge.resize(self.charge.bytes() + bytes)?;
        }
        self.room = room;
        Ok(())
    }

    fn shed(&mut self, fault: &Fault) {
        self.replies = jsonrpc::array(Raw(&self.replies).elements().map(|reply| {
            match reply.get("id").filter(|id| !fits_reserve(reply.0.len(), id.0)) {
                Some(id) => fault.render(Some(id.0)),
                None => reply.0.to_vec(),
            }
        }));
        self.replies.pop();
        self.charge.force(self.reserve);
    }

    fn write(mut self, cx: &mut Cx) {
        // What the client has yet to read is charged for by its connection.
        drop(self.charge);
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

fn fits_reserve(bytes: usize, client_id: &[u8]) -> bool {
    bytes <= ERROR_BYTES + client_id.len()
}
