//! One loop's connections that have a long body, a batch or their own closing to work on. They wait
//! here, so that small requests go first, and a caller gets no more time by having more connections.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use crate::access::CallerId;
use crate::reactor::io::Key;

#[derive(Default)]
pub struct HeavyQueue {
    /// The callers that have a connection here. It is the turn of the first.
    callers: VecDeque<CallerId>,
    by_caller: HashMap<CallerId, VecDeque<Key>>,
    keys: HashSet<Key>,
}

impl HeavyQueue {
    /// A connection that is here already keeps its place.
    pub fn add(&mut self, caller: CallerId, key: Key) {
        if self.keys.insert(key) {
            let own = self.by_caller.entry(caller).or_default();
            self.callers.extend(own.is_empty().then_some(caller));
            own.push_back(key);
        }
    }

    pub fn first(&self) -> Option<(CallerId, Key)> {
        let caller = *self.callers.front()?;
        Some((caller, *self.by_caller.get(&caller)?.front()?))
    }

    pub fn pop(&mut self) -> Option<(CallerId, Key)> {
        let (caller, key) = self.first()?;
        let own = self.by_caller.get_mut(&caller)?;
        own.pop_front();
        if own.is_empty() {
            self.by_caller.remove(&caller);
            self.callers.pop_front();
        }
        self.keys.remove(&key);
        Some((caller, key))
    }

    /// The caller has used its time. If it has more to do, it goes behind the others.
    pub fn end_turn_of(&mut self, caller: CallerId) {
        if self.callers.front() == Some(&caller) {
            self.callers.rotate_left(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Caller;

    #[test]
    fn callers_take_turns_however_many_connections_each_has() {
        let [ann, bob, cat] = ["ann", "bob", "cat"].map(|name| Caller::named(name).id());
        let mut queue = HeavyQueue::default();
        for (caller, key) in [(ann, 1), (ann, 2), (ann, 1), (ann, 3), (bob, 4), (cat, 5), (cat, 6)]
        {
            queue.add(caller, key);
        }
        let one_a_turn = || {
            let (caller, key) = queue.pop()?;
            queue.end_turn_of(caller);
            Some(key)
        };
        assert_eq!(std::iter::from_fn(one_a_turn).collect::<Vec<_>>(), [1, 4, 5, 2, 6, 3]);
    }
}
