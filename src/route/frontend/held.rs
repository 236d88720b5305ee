//! The calls that wait for a list. Each is tried again only when a list that it waits for has come
//! or its wait has run out.

use std::collections::BTreeSet;
use std::time::Instant;

use super::catalog::{ListId, Wait};
use super::groups::Groups;
use crate::access::CallerId;
use crate::mcp::{Fault, Reason};
use crate::route::{CallId, Cx, Map, Tally};

/// How many calls may wait, on one loop.
const MAX_HELD: usize = 4096;

#[derive(Default)]
pub struct Held {
    all: Map<CallId, (CallerId, Wait)>,
    by_list: Groups<ListId, CallId>,
    by_deadline: BTreeSet<(Instant, CallId)>,
    by_caller: Groups<CallerId, CallId>,
    counts: Tally<CallerId>,
}

impl Held {
    pub fn insert(&mut self, id: CallId, caller: CallerId, wait: Wait, cx: &mut Cx) {
        cx.wake(wait.until);
        wait.lists.iter().for_each(|&list| self.by_list.add(list, id));
        self.by_deadline.insert((wait.until, id));
        self.by_caller.add(caller, id);
        self.counts.add(caller);
        self.all.insert(id, (caller, wait));
    }

    pub fn remove(&mut self, id: CallId) {
        let Some((caller, wait)) = self.all.remove(&id) else { return };
        wait.lists.iter().for_each(|list| self.by_list.remove(list, id));
        self.by_deadline.remove(&(wait.until, id));
        self.by_caller.remove(&caller, id);
        self.counts.remove(caller);
    }

    /// If too many wait, the call that must fail and why: the newest of whoever holds most.
    pub fn excess(&self, newcomer: CallerId) -> Option<(CallId, Fault)> {
        if self.all.len() <= MAX_HELD {
            return None;
        }
        let (richest, most) = self.counts.ranked().next()?;
        let caller = if most > self.counts.get(newcomer) { richest } else { newcomer };
        let cause = format!("{MAX_HELD} calls are waiting for a server's list");
        Some((self.newest_first(caller).next()?, Fault::new(Reason::Overloaded, cause)))
    }

    pub fn newest_first(&self, caller: CallerId) -> impl Iterator<Item = CallId> {
        self.by_caller.get(&caller).rev()
    }

    /// Those that wait for one of `settled`, or have waited long enough, oldest first.
    pub fn ready(&self, settled: &[ListId], cx: &mut Cx) -> BTreeSet<CallId> {
        let due = self.by_deadline.iter().take_while(|&&(until, _)| cx.is_due(until));
        let woken = settled.iter().flat_map(|list| self.by_list.get(list));
        due.map(|&(_, id)| id).chain(woken).collect()
    }

    /// Oldest first.
    pub fn all(&self) -> BTreeSet<CallId> {
        self.all.keys().copied().collect()
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.all.len() + self.by_list.len() + self.by_deadline.len() + self.by_caller.len()
    }
}
