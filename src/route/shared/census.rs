//! How many sessions each caller has on each loop, and so whose must go under `max-sessions`.

use std::collections::{BTreeMap, BTreeSet};

use crate::access::CallerId;
use crate::route::Tally;

/// An order to end one of a caller's sessions.
#[derive(Clone, Copy, PartialEq)]
pub struct Eviction {
    pub caller: CallerId,
    pub loop_id: usize,
    /// If none is idle, one that has a stream or a call must go.
    pub even_busy: bool,
}

#[derive(Default)]
pub struct Census {
    total: usize,
    by_caller: Tally<CallerId>,
    /// By caller, whether they have a stream, and loop. No count is zero.
    counts: BTreeMap<(CallerId, bool, usize), usize>,
    /// The callers that have a session with no stream, by how many they have in all.
    with_streamless: BTreeSet<(usize, CallerId)>,
    /// How many evictions are on their way to another loop.
    ordered: usize,
}

impl Census {
    /// How many there will be once those evictions have been carried out.
    pub fn total(&self) -> usize {
        self.total.saturating_sub(self.ordered)
    }

    pub fn add(&mut self, caller: CallerId, streaming: bool, loop_id: usize) {
        self.with_streamless.remove(&(self.by_caller.get(caller), caller));
        self.total += 1;
        self.by_caller.add(caller);
        *self.counts.entry((caller, streaming, loop_id)).or_default() += 1;
        self.rank(caller);
    }

    pub fn remove(&mut self, caller: CallerId, streaming: bool, loop_id: usize) {
        self.with_streamless.remove(&(self.by_caller.get(caller), caller));
        self.total -= 1;
        self.by_caller.remove(caller);
        let key = (caller, streaming, loop_id);
        if let Some(count) = self.counts.remove(&key).filter(|&count| count > 1) {
            self.counts.insert(key, count - 1);
        }
        self.rank(caller);
    }

    fn rank(&mut self, caller: CallerId) {
        if self.loops_of(caller, false).next().is_some() {
            self.with_streamless.insert((self.by_caller.get(caller), caller));
        }
    }

    fn loops_of(&self, caller: CallerId, streaming: bool) -> impl Iterator<Item = usize> {
        let range = (caller, streaming, 0)..=(caller, streaming, usize::MAX);
        self.counts.range(range).map(|(&(.., loop_id), _)| loop_id)
    }

    /// The loop, other than `here`, on which the caller has most sessions with no stream.
    pub fn most_streamless(&self, caller: CallerId, here: usize) -> Option<usize> {
        let others = self.loops_of(caller, false).filter(|&loop_id| loop_id != here);
        others.max_by_key(|&loop_id| self.counts.get(&(caller, false, loop_id)))
    }

    /// The ways to make room for a session of `newcomer` on loop `here`, best first: any session of
    /// a caller who holds far more, an idle one of its own, or an idle one of a caller who holds more.
    pub fn evictions_for(&self, newcomer: CallerId, here: usize) -> Vec<Eviction> {
        let greedy = self.by_caller.gives_way_to(newcomer);
        let held = self.by_caller.get(newcomer);
        let richer = self.with_streamless.last().filter(|&&(count, _)| count > held);
        let richer = richer.map(|&(_, caller)| caller);
        let mut evictions = Vec::new();
        for (caller, streaming) in
            [(greedy, false), (greedy, true), (Some(newcomer), false), (richer, false)]
        {
            let Some(caller) = caller else { continue };
            let local = self.counts.contains_key(&(caller, streaming, here)).then_some(here);
            let other = self.loops_of(caller, streaming).find(|&loop_id| loop_id != here);
            let even_busy = greedy == Some(caller);
            let loops = local.into_iter().chain(other);
            evictions.extend(loops.map(|loop_id| Eviction { caller, loop_id, even_busy }));
        }
        evictions
    }

    pub fn eviction_sent(&mut self) {
        self.ordered += 1;
    }

    pub fn eviction_received(&mut self) {
        self.ordered -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Caller;

    #[test]
    fn nobody_is_evicted_for_a_caller_who_holds_as_many() {
        let [ann, bob, eve] = ["ann", "bob", "eve"].map(|name| Caller::named(name).id());
        let mut census = Census::default();
        census.add(ann, false, 1);
        census.add(bob, true, 0);
        let of = |caller, loop_id, even_busy| Eviction { caller, loop_id, even_busy };
        assert!(census.evictions_for(bob, 0).is_empty());
        assert!(census.evictions_for(eve, 0) == [of(ann, 1, false)]);
        census.add(bob, true, 0);
        assert!(census.evictions_for(ann, 0) == [of(ann, 1, false)]);
        assert!(census.evictions_for(eve, 1)[0] == of(bob, 0, true));
    }
}
