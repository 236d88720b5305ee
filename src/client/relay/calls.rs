//! The table of calls in flight. A reply may arrive on any stream, and is matched to its call here
//! by id. No two calls have the same id, and none gets more than one reply.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::{Condvar, Mutex};

use super::events::STREAM_OPEN_WAIT;
use super::inflow::Room;
use crate::client::http::CancelToken;
use crate::mcp::{Fault, Method, jsonrpc};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// How many cancelled calls may still have a thread, as one does that is connecting to the remote.
const MAX_CANCELLED: usize = 256;

#[derive(Default)]
pub struct Calls {
    table: Mutex<Table>,
    cancelled_ended: Condvar,
    next_internal_id: AtomicU64,
    /// Each subscription that is being opened, and the time at which calls stop waiting for it.
    opening: Mutex<VecDeque<(CancelToken, Instant)>>,
}

#[derive(Default)]
struct Table {
    calls: HashMap<Vec<u8>, Pending>,
    /// How many of them were cancelled by id.
    cancelled: usize,
}

struct Pending {
    reply: Sender<Result<OwnedMessage, Fault>>,
    token: CancelToken,
    method: Method,
    is_cancelled: bool,
    /// The memory that is reserved for its reply. The replies of one batch share it.
    room: Option<Arc<Room>>,
}

/// A request that stays in the table until this value is dropped.
pub struct Call<'a> {
    calls: &'a Calls,
    id: Vec<u8>,
    method: Method,
    request: OwnedMessage,
    reply: Receiver<Result<OwnedMessage, Fault>>,
    token: CancelToken,
    /// Only a subscription has one. Cancelling it wakes the calls in `await_subscriptions`.
    barrier: Option<CancelToken>,
}

impl Calls {
    /// `None` if a call with this id is in flight.
    pub fn open(&self, id: &[u8], request: OwnedMessage, token: CancelToken) -> Option<Call<'_>> {
        let method = method_of(&request).unwrap_or(Method::Other);
        let (sender, reply) = bounded(1);
        let mut table = self.table.lock();
        let Entry::Vacant(slot) = table.calls.entry(id.to_vec()) else { return None };
        slot.insert(Pending {
            reply: sender,
            token: token.clone(),
            method,
            is_cancelled: false,
            room: None,
        });
        let barrier = (method == Method::Listen).then(CancelToken::new);
        if let Some(barrier) = &barrier {
            let (mut opening, now) = (self.opening.lock(), Instant::now());
            let expired = opening.partition_point(|(_, until)| *until <= now);
            opening.drain(..expired);
            opening.push_back((barrier.clone(), now + STREAM_OPEN_WAIT));
        }
        Some(Call { calls: self, id: id.to_vec(), method, request, reply, token, barrier })
    }

    /// Waits for earlier subscriptions to open. If a call overtook one, the client would miss the
    /// notifications that the call causes.
    pub fn await_subscriptions(&self) {
        let opening = {
            let mut opening = self.opening.lock();
            opening.retain(|(barrier, until)| !barrier.is_cancelled() && *until > Instant::now());
            opening.clone()
        };
        for (barrier, until) in opening {
            barrier.sleep(until.saturating_duration_since(Instant::now()));
        }
    }

    /// A call that the relay makes for itself. Its id is a string, and the gateway's are numbers.
    pub fn open_internal(&self, method: Method, params: &[u8], cancel: &CancelToken) -> Call<'_> {
        let id = format!(r#""relay-{}""#, self.next_internal_id.fetch_add(1, Ordering::Relaxed));
        let request = jsonrpc::scan(jsonrpc::request(&id, method, params));
        let request = request.expect("the params come from a scanned message");
        self.open(id.as_bytes(), request, cancel.clone()).expect("the id is new")
    }

    /// Gives a call its reply. A second reply is dropped. Returns false if no call has this id.
    pub fn deliver_reply(
        &self,
        id: &[u8],
        reply: Result<OwnedMessage, Fault>,
        room: Option<&Arc<Room>>,
    ) -> bool {
        let mut table = self.table.lock();
        let Some(pending) = table.calls.get_mut(id) else { return false };
        if pending.reply.try_send(reply).is_ok() {
            pending.room = room.cloned();
        }
        true
    }

    /// Waits if too many cancelled calls have yet to end. The gateway counts none of those against
    /// `max-in-flight`, and none needs more of stdin to end.
    pub fn cancel(&self, id: &[u8]) {
        let mut table = self.table.lock();
        if let Some(pending) = table.calls.get_mut(id).filter(|pending| !pending.is_cancelled) {
            pending.token.cancel();
            pending.is_cancelled = true;
            table.cancelled += 1;
        }
        self.cancelled_ended.wait_while(&mut table, |table| table.cancelled >= MAX_CANCELLED);
    }

    /// Called at the end of stdin, because a subscription never ends by itself.
    pub fn cancel_subscriptions(&self) {
        let table = self.table.lock();
        let subscriptions = table.calls.values().filter(|call| call.method == Method::Listen);
        subscriptions.for_each(|call| call.token.cancel());
    }
}

impl Call<'_> {
    pub fn id(&self) -> &[u8] {
        &self.id
    }

    pub fn method(&self) -> Method {
        self.method
    }

    pub fn request(&self) -> Message<'_> {
        self.request.message()
    }

    pub fn reply(&self) -> &Receiver<Result<OwnedMessage, Fault>> {
        &self.reply
    }

    pub fn token(&self) -> &CancelToken {
        &self.token
    }

    /// Frees the id, and returns the reply's room, to be kept until the reply has been written.
    pub fn close(self) -> Option<Arc<Room>> {
        let mut table = self.calls.table.lock();
        table.calls.get_mut(&self.id)?.room.take()
    }

    /// Lets later calls go ahead, once this subscription has opened or has failed to.
    pub fn release_waiters(&self) {
        self.barrier.iter().for_each(CancelToken::cancel);
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut table = self.calls.table.lock();
        if table.calls.remove(&self.id).is_some_and(|call| call.is_cancelled) {
            table.cancelled -= 1;
            self.calls.cancelled_ended.notify_one();
        }
    }
}

/// Returns `None` for a response.
pub fn method_of(message: &OwnedMessage) -> Option<Method> {
    let name = message.message().get(Field::Method)?;
    Some(name.unquoted().and_then(|name| Method::parse(&name)).unwrap_or(Method::Other))
}

/// The error of a response. Other JSON has an `error` too, such as a line of a log.
pub fn error_of(message: Message<'_>) -> Option<Raw<'_>> {
    message.get(Field::Id).or(message.get(Field::Jsonrpc)).and(message.get(Field::Error))
}
