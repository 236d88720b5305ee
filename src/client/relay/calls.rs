//! The calls in flight. A reply may come on any stream, and finds its call here by its id.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use super::HEAD_WAIT;
use crate::client::http::CancelToken;
use crate::mcp::{Fault, Method};
use crate::wire::{Field, OwnedMessage};

#[derive(Default)]
pub struct Calls {
    table: Mutex<HashMap<Vec<u8>, Waiting>>,
    next_own: AtomicU64,
    /// Recent subscriptions: each one's `begun`, and until when calls wait for that.
    opening: Mutex<Vec<(CancelToken, Instant)>>,
}

struct Waiting {
    reply: Sender<Result<OwnedMessage, Fault>>,
    cancel: CancelToken,
    method: Method,
}

/// A request, listed for as long as this value lives.
pub struct Call<'a> {
    calls: &'a Calls,
    pub id: Vec<u8>,
    pub method: Method,
    pub request: OwnedMessage,
    pub reply: Receiver<Result<OwnedMessage, Fault>>,
    pub cancel: CancelToken,
    /// For a subscription. Fired once the remote has acknowledged it, or has failed to.
    pub begun: Option<CancelToken>,
}

impl Calls {
    /// `None` if a call with this id is in flight.
    pub fn open(&self, id: &[u8], request: OwnedMessage, cancel: CancelToken) -> Option<Call<'_>> {
        let method = method_of(&request).unwrap_or(Method::Other);
        let (sender, reply) = bounded(1);
        let mut table = self.table.lock();
        let Entry::Vacant(slot) = table.entry(id.to_vec()) else { return None };
        slot.insert(Waiting { reply: sender, cancel: cancel.clone(), method });
        let begun = (method == Method::Listen).then(CancelToken::new);
        if let Some(begun) = &begun {
            self.opening.lock().push((begun.clone(), Instant::now() + HEAD_WAIT));
        }
        Some(Call { calls: self, id: id.to_vec(), method, request, reply, cancel, begun })
    }

    /// Keeps the order of stdin: a call that overtook a subscription would cause changes unseen.
    pub fn await_subscriptions(&self) {
        let opening = {
            let mut opening = self.opening.lock();
            opening.retain(|(begun, until)| !begun.is_cancelled() && *until > Instant::now());
            opening.clone()
        };
        for (begun, until) in opening {
            begun.sleep(until.saturating_duration_since(Instant::now()));
        }
    }

    /// A call that the relay makes for itself. Its id is a string, and the gateway's are numbers.
    pub fn open_own(&self, method: Method, params: &[u8], cancel: &CancelToken) -> Call<'_> {
        let id = format!(r#""relay-{}""#, self.next_own.fetch_add(1, Ordering::Relaxed));
        let start = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":"#);
        let request = OwnedMessage::scan([start.as_bytes(), params, b"}"].concat());
        let request = request.expect("the params come from a scanned message");
        self.open(id.as_bytes(), request, cancel.clone()).expect("the id is new")
    }

    /// Hands over a call's reply. A second one, or one that nobody waits for, is dropped.
    pub fn settle(&self, id: &[u8], reply: Result<OwnedMessage, Fault>) {
        if let Some(waiting) = self.table.lock().get(id) {
            let _ = waiting.reply.try_send(reply);
        }
    }

    pub fn cancel(&self, id: &[u8]) {
        if let Some(waiting) = self.table.lock().get(id) {
            waiting.cancel.cancel();
        }
    }

    /// Subscriptions never end by themselves.
    pub fn cancel_subscriptions(&self) {
        let table = self.table.lock();
        table
            .values()
            .filter(|call| call.method == Method::Listen)
            .for_each(|call| call.cancel.cancel());
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.calls.table.lock().remove(&self.id);
    }
}

/// `None` for a response.
pub fn method_of(parcel: &OwnedMessage) -> Option<Method> {
    let name = parcel.message().get(Field::Method)?;
    Some(name.unquoted().and_then(|name| Method::parse(&name)).unwrap_or(Method::Other))
}
