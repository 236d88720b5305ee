//! What the routers of all loops share: the signing key, the budget of memory, the number of
//! sessions, the ids that clients have deleted, and the bytes of lists. A call in a known session
//! touches none of it.

mod census;
mod deleted;

use std::sync::Arc;
use std::time::Instant;

use census::Census;
pub use census::Eviction;
use deleted::Deleted;
use parking_lot::{Mutex, MutexGuard};

use super::budget::Budget;
use super::lists::Interned;
use crate::access::{CallerId, Signer};
use crate::config::Config;

pub struct SharedState {
    signer: Signer,
    budget: Arc<Budget>,
    boot: u64,
    epoch: (Instant, u64),
    census: Mutex<Census>,
    deleted: Mutex<Deleted>,
    lists: Interned,
}

impl SharedState {
    /// `boot` tells this process from an earlier one, and from a replica. `epoch` is one moment, on
    /// the monotonic clock and in Unix seconds.
    pub fn new(signer: Signer, boot: u64, epoch: (Instant, u64), config: &Config) -> SharedState {
        let (census, deleted, lists) = Default::default();
        let budget = Budget::new(config.buffer_limit());
        SharedState { signer, budget, boot, epoch, census, deleted, lists }
    }

    pub fn boot(&self) -> u64 {
        self.boot
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub(super) fn lists(&self) -> &Interned {
        &self.lists
    }

    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    pub fn unix_seconds(&self, now: Instant) -> u64 {
        self.epoch.1 + now.saturating_duration_since(self.epoch.0).as_secs()
    }

    pub(super) fn census(&self) -> MutexGuard<'_, Census> {
        self.census.lock()
    }

    pub fn sessions(&self) -> usize {
        self.census().total()
    }

    pub fn was_deleted(&self, id: &[u8]) -> bool {
        self.deleted.lock().contains(id)
    }

    /// The deleted sessions, for [`SharedState::restore_deleted`] in another process.
    pub fn deleted(&self) -> Vec<([u64; 2], u64)> {
        self.deleted.lock().digests().map(|(CallerId(caller), digest)| (caller, digest)).collect()
    }

    pub fn restore_deleted(&self, all: &[([u64; 2], u64)]) {
        let mut deleted = self.deleted.lock();
        all.iter().for_each(|&(caller, digest)| deleted.insert_digest(CallerId(caller), digest));
    }

    pub fn remember_deleted(&self, caller: CallerId, id: &[u8]) {
        self.deleted.lock().insert(caller, id);
    }
}
