//! What the routers of all loops share: the signing key, the budget of memory, the number of
//! sessions, and the ids that clients have deleted. A call in a known session touches none of it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::budget::Budget;
use crate::access::Signer;
use crate::config::Config;

/// How many deleted ids are remembered.
const MAX_DELETED: usize = 1 << 18;

pub struct SharedState {
    signer: Signer,
    budget: Arc<Budget>,
    boot: u64,
    epoch: (Instant, u64),
    /// For each loop, its sessions, and those of them that have no stream and so might be evicted.
    sessions: Vec<(AtomicUsize, AtomicUsize)>,
    /// Digests of deleted ids, and the order in which they came.
    deleted: Mutex<(HashSet<u64>, VecDeque<u64>)>,
}

impl SharedState {
    /// `boot` tells this process from an earlier one, and from a replica. `epoch` is one moment, on
    /// the monotonic clock and in Unix seconds.
    pub fn new(signer: Signer, boot: u64, epoch: (Instant, u64), config: &Config) -> SharedState {
        let sessions = (0..config.threads).map(|_| Default::default()).collect();
        let budget = Budget::new(config.buffer_limit());
        SharedState { signer, budget, boot, epoch, sessions, deleted: Mutex::default() }
    }

    pub fn boot(&self) -> u64 {
        self.boot
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    pub fn unix_seconds(&self, now: Instant) -> u64 {
        self.epoch.1 + now.saturating_duration_since(self.epoch.0).as_secs()
    }

    pub fn publish(&self, loop_id: usize, sessions: usize, streamless: usize) {
        self.sessions[loop_id].0.store(sessions, Relaxed);
        self.sessions[loop_id].1.store(streamless, Relaxed);
    }

    pub fn sessions(&self) -> usize {
        self.sessions.iter().map(|(all, _)| all.load(Relaxed)).sum()
    }

    /// A loop other than `except` that may have a session to evict.
    pub fn loop_with_streamless(&self, except: usize) -> Option<usize> {
        (0..self.sessions.len()).find(|&at| at != except && self.sessions[at].1.load(Relaxed) > 0)
    }

    pub fn was_deleted(&self, id: &[u8]) -> bool {
        self.deleted.lock().0.contains(&digest(id))
    }

    pub fn remember_deleted(&self, id: &[u8]) {
        let (set, order) = &mut *self.deleted.lock();
        if set.insert(digest(id)) {
            order.push_back(digest(id));
        }
        if order.len() > MAX_DELETED {
            order.pop_front().map(|oldest| set.remove(&oldest));
        }
    }
}

/// Only ids that we signed are digested, so nobody can choose a collision.
fn digest(id: &[u8]) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), id)
}
