//! The table of calls in flight. A reply may arrive on any stream, and is matched to its call here
//! by id. No two calls have the same id, and none gets more than one reply.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use super::events::STREAM_OPEN_WAIT;
use crate::client::http::CancelToken;
use crate::mcp::{Fault, Method, jsonrpc};
use crate::wire::{Field, Message, OwnedMessage};

#[derive(Default)]
pub struct Calls {
    table: Mutex<HashMap<Vec<u8>, Pending>>,
    next_internal_id: AtomicU64,
    /// Each subscription that is being opened, and the time at which calls stop waiting for it.
    opening: Mutex<Vec<(CancelToken, Instant)>>,
}

struct Pending {
    reply: Sender<Result<OwnedMessage, Fault>>,
    token: CancelToken,
    method: Method,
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
        let Entry::Vacant(slot) = table.entry(id.to_vec()) else { return None };
        slot.insert(Pending { reply: sender, token: token.clone(), method });
        let barrier = (method == Method::Listen).then(CancelToken::new);
        if let Some(barrier) = &barrier {
            self.opening.lock().push((barrier.clone(), Instant::now() + STREAM_OPEN_WAIT));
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

    /// Gives a call its reply. A second reply, or one for an unknown id, is dropped.
    pub fn deliver_reply(&self, id: &[u8], reply: Result<OwnedMessage, Fault>) {
        if let Some(pending) = self.table.lock().get(id) {
            let _ = pending.reply.try_send(reply);
        }
    }

    pub fn cancel(&self, id: &[u8]) {
        if let Some(pending) = self.table.lock().get(id) {
            pending.token.cancel();
        }
    }

    /// Called at the end of stdin, because a subscription never ends by itself.
    pub fn cancel_subscriptions(&self) {
        let table = self.table.lock();
        let subscriptions = table.values().filter(|call| call.method == Method::Listen);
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

    /// Lets later calls go ahead, once this subscription has opened or has failed to.
    pub fn release_waiters(&self) {
        self.barrier.iter().for_each(CancelToken::cancel);
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.calls.table.lock().remove(&self.id);
    }
}

/// Returns `None` for a response.
pub fn method_of(message: &OwnedMessage) -> Option<Method> {
    let name = message.message().get(Field::Method)?;
    Some(name.unquoted().and_then(|name| Method::parse(&name)).unwrap_or(Method::Other))
}
