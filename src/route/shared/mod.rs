//! What the routers of all loops share: the signing key, the budget of memory, the number of
//! sessions, and the ids that clients have deleted. A call in a known session touches none of it.

mod census;
mod deleted;

use std::sync::Arc;
use std::time::Instant;

use census::Census;
pub use census::Eviction;
use deleted::Deleted;
use parking_lot::{Mutex, MutexGuard};

use super::budget::Budget;
use crate::access::{CallerId, Signer};
use crate::config::Config;

pub struct SharedState {
    signer: Signer,
    budget: Arc<Budget>,
    boot: u64,
    epoch: (Instant, u64),
    census: Mutex<Census>,
    deleted: Mutex<Deleted>,
}

impl SharedState {
    /// `boot` tells this process from an earlier one, and from a replica. `epoch` is one moment, on
    /// the monotonic clock and in Unix seconds.
    pub fn new(signer: Signer, boot: u64, epoch: (Instant, u64), config: &Config) -> SharedState {
        let (census, deleted) = Default::default();
        let budget = Budget::new(config.buffer_limit());
        SharedState { signer, budget, boot, epoch, census, deleted }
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

    pub(super) fn census(&self) -> MutexGuard<'_, Census> {
        self.census.lock()
    }

    pub fn sessions(&self) -> usize {
        self.census().total()
    }

    pub fn was_deleted(&self, id: &[u8]) -> bool {
        self.deleted.lock().contains(id)
    }

    pub fn remember_deleted(&self, caller: CallerId, id: &[u8]) {
        self.deleted.lock().insert(caller, id);
    }
}
