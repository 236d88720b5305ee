//! The pools of one server's tenants, which share its `max-children`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::route::{Map, PoolKey, ServerId};

/// How many processes some pools have between them, counting those that are still stopping. The
/// pools are all on one loop.
#[derive(Clone, Default)]
pub struct LiveChildren(Arc<AtomicUsize>);

impl LiveChildren {
    pub fn count(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn spawned(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn reaped(&self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[derive(Default)]
pub struct Tenants(Map<ServerId, (BTreeSet<PoolKey>, LiveChildren)>);

impl Tenants {
    /// Adds a tenant's pool, and returns the count that it shares with the others.
    pub fn add(&mut self, key: PoolKey) -> LiveChildren {
        let (pools, children) = self.0.entry(key.server).or_default();
        pools.insert(key);
        children.clone()
    }

    pub fn remove(&mut self, key: PoolKey) {
        let pools = self.0.get_mut(&key.server).map(|(pools, _)| pools);
        if pools.is_some_and(|pools| pools.remove(&key) && pools.is_empty()) {
            self.0.remove(&key.server);
        }
    }

    /// The pools that share `max-children` with this one, and it too if it exists.
    pub fn beside(&self, key: PoolKey) -> impl Iterator<Item = PoolKey> {
        let tenants = self.0.get(&key.server).into_iter().flat_map(|(pools, _)| pools).copied();
        tenants.chain(Some(key).filter(|key| key.is_for_everybody()))
    }
}
