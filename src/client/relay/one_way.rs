//! A bounded queue of messages that get no response, and the few threads that send them. Adding to
//! it never waits, since calls come in behind these on stdin.

use std::collections::VecDeque;
use std::thread::Scope;

use parking_lot::Mutex;

use super::threads::spawn_worker;
use crate::mcp::{Fault, Reason};

const MAX_SENDERS: usize = 16;
/// One message may take the queue past this.
const MAX_BYTES: usize = 16 << 20;
/// What keeping a message costs, besides its bytes. It bounds their number too.
const MESSAGE_COST: usize = 1024;

pub struct OneWay<T> {
    /// What the messages are, for an error.
    kind: &'static str,
    state: Mutex<State<T>>,
}

struct State<T> {
    queue: VecDeque<(T, usize)>,
    /// The cost of the messages that wait or are being sent.
    bytes: usize,
    senders: usize,
}

impl<T: Send> OneWay<T> {
    pub fn new(kind: &'static str) -> OneWay<T> {
        OneWay { kind, state: Mutex::new(State { queue: VecDeque::new(), bytes: 0, senders: 0 }) }
    }

    /// Queues a message of `len` bytes. `send` must be the same for all of a queue's messages.
    pub fn push<'s>(
        &'s self,
        (message, len): (T, usize),
        scope: &'s Scope<'s, '_>,
        send: impl Fn(T) + Send + 's,
    ) -> Result<(), Fault> {
        let mut state = self.state.lock();
        if state.bytes >= MAX_BYTES {
            let cause = format!("{} are dropped, since the remote is slow to take them", self.kind);
            return Err(Fault::new(Reason::Overloaded, cause));
        }
        state.bytes += len + MESSAGE_COST;
        state.queue.push_back((message, len + MESSAGE_COST));
        if state.senders < MAX_SENDERS {
            spawn_worker(scope, move || self.send_all(send))?;
            state.senders += 1;
        }
        Ok(())
    }

    fn send_all(&self, send: impl Fn(T)) {
        let mut state = self.state.lock();
        while let Some((message, cost)) = state.queue.pop_front() {
            drop(state);
            send(message);
            state = self.state.lock();
            state.bytes -= cost;
        }
        state.senders -= 1;
    }
}
