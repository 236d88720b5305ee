//! The ids of deleted sessions, whose signatures would otherwise let them be resumed.

use std::collections::{HashSet, VecDeque};

use crate::access::CallerId;
use crate::route::{Map, Tally};

/// How many are remembered. Past it, the caller who has most loses its oldest.
const MAX_DELETED: usize = 1 << 18;

#[derive(Default)]
pub struct Deleted {
    digests: HashSet<u64>,
    /// Oldest first.
    by_caller: Map<CallerId, VecDeque<u64>>,
    counts: Tally<CallerId>,
}

impl Deleted {
    pub fn contains(&self, id: &[u8]) -> bool {
        self.digests.contains(&digest(id))
    }

    pub fn insert(&mut self, caller: CallerId, id: &[u8]) {
        self.insert_digest(caller, digest(id));
    }

    /// Each caller's are in the order in which they came.
    pub fn digests(&self) -> impl Iterator<Item = (CallerId, u64)> {
        self.by_caller.iter().flat_map(|(&caller, own)| own.iter().map(move |&it| (caller, it)))
    }

    pub fn insert_digest(&mut self, caller: CallerId, digest: u64) {
        if self.digests.insert(digest) {
            self.by_caller.entry(caller).or_default().push_back(digest);
            self.counts.add(caller);
        }
        if self.digests.len() > MAX_DELETED {
            self.forget_one();
        }
    }

    fn forget_one(&mut self) {
        let Some((caller, _)) = self.counts.ranked().next() else { return };
        let Some(own) = self.by_caller.get_mut(&caller) else { return };
        own.pop_front().map(|oldest| self.digests.remove(&oldest));
        self.counts.remove(caller);
        if own.is_empty() {
            self.by_caller.remove(&caller);
        } else if own.len() * 4 < own.capacity() {
            own.shrink_to_fit();
        }
    }
}

/// Only ids that we signed are digested, so nobody can choose a collision. An upgrade passes the
/// digests to another build, so this is FNV-1a, which no release of a library can change.
fn digest(id: &[u8]) -> u64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    id.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Caller;

    #[test]
    fn one_callers_deletions_do_not_bring_back_anothers_session() {
        let [ann, bob] = ["ann", "bob"].map(|name| Caller::named(name).id());
        let mut deleted = Deleted::default();
        deleted.insert(ann, b"ann's");
        (0..MAX_DELETED).for_each(|n| deleted.insert(bob, &n.to_be_bytes()));
        assert!(deleted.contains(b"ann's") && deleted.contains(&1usize.to_be_bytes()));
        assert!(!deleted.contains(&0usize.to_be_bytes()));
    }
}
