//! What the desks of all loops share. None of it is touched on the path of a call.

use crate::access::Signer;
use parking_lot::Mutex;
use std::collections::{HashSet, VecDeque};
use std::sync::atomic::AtomicUsize;

/// How many deleted ids are remembered.
const MAX_DELETED: usize = 1 << 18;
pub struct Common {
    pub(super) seal: Signer,
    /// Tells this process from an earlier one, and from a replica.
    pub boot: u64,
    pub(super) sessions: AtomicUsize,
    /// For each loop, its sessions that have no stream and so might be evicted.
    pub(super) streamless: Vec<AtomicUsize>,
    deleted: Mutex<(HashSet<u64>, VecDeque<u64>)>,
}

impl Common {
    pub fn new(seal: Signer, boot: u64, loops: usize) -> Common {
        let streamless = (0..loops).map(|_| AtomicUsize::new(0)).collect();
        Common { seal, boot, sessions: AtomicUsize::new(0), streamless, deleted: Mutex::default() }
    }

    pub(super) fn remember_deleted(&self, id: &[u8]) {
        let (set, order) = &mut *self.deleted.lock();
        if set.insert(digest(id)) {
            order.push_back(digest(id));
        }
        if order.len() > MAX_DELETED {
            order.pop_front().map(|oldest| set.remove(&oldest));
        }
    }

    pub(super) fn was_deleted(&self, id: &[u8]) -> bool {
        self.deleted.lock().0.contains(&digest(id))
    }

    #[cfg(test)]
    pub(super) fn counted(&self) -> usize {
        use std::sync::atomic::Ordering::Relaxed;
        self.streamless
            .iter()
            .fold(self.sessions.load(Relaxed), |sum, count| sum.saturating_add(count.load(Relaxed)))
    }
}

/// Only ids that we signed are digested, so nobody can choose a collision.
fn digest(id: &[u8]) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), id)
}
