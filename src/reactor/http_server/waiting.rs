//! One loop's bodies that wait, unread, for memory. Nothing tells a loop that another has freed
//! some, so they try again at intervals.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use crate::access::CallerId;
use crate::reactor::conn::Standing;
use crate::reactor::io::{Key, LARGE};
use crate::reactor::outbox::Io;

const RETRY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Waiting {
    bodies: HashSet<Key>,
    retry_at: Option<Instant>,
}

impl Waiting {
    pub fn add(&mut self, key: Key) {
        self.bodies.insert(key);
    }

    pub fn has(&self, key: Key) -> bool {
        self.bodies.contains(&key)
    }

    /// Memory has just been freed.
    pub fn hasten(&mut self) {
        self.retry_at = None;
    }

    /// Takes them all out if it is time to try again. Those that hold much come first, since they
    /// will free it, and then those that need least.
    pub fn take_due(&mut self, io: &mut Io) -> Option<Vec<(Key, CallerId)>> {
        if self.bodies.is_empty() || self.retry_at.is_some_and(|at| !io.turn.is_due(at)) {
            return None;
        }
        self.retry_at = Some(io.turn.now + RETRY);
        io.turn.sweep_by(io.turn.now + RETRY);
        let standing = |key| Some((key, io.conns.get(key)?.standing()));
        let mut queue: Vec<(Key, Standing)> = self.bodies.drain().filter_map(standing).collect();
        queue.retain(|(_, body)| body.wants > 0);
        queue.sort_unstable_by_key(|(_, it)| (Reverse(it.held.max(LARGE)), it.wants, it.since));
        Some(queue.into_iter().map(|(key, body)| (key, body.caller)).collect())
    }
}
