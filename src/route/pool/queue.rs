//! The calls that wait for a child to be ready or to have room.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use crate::mcp::Fault;
use crate::route::{ChildId, Cx, Owner, PoolCall};

pub struct Waiting {
    pub call: PoolCall<'static>,
    /// When it times out. All wait equally long, so this also orders them by age.
    pub deadline: Instant,
}

impl Waiting {
    pub fn owner(&self) -> Owner {
        self.call.client.owner
    }
}

#[derive(Default)]
pub struct WaitQueue {
    /// The calls that any child may take.
    unbound: VecDeque<Waiting>,
    /// The calls of sessions that stay with a child.
    bound: BTreeMap<ChildId, VecDeque<Waiting>>,
    len: usize,
}

impl WaitQueue {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether a call waits for `child` or, with `None`, for any child.
    pub fn has_calls_for(&self, child: Option<ChildId>) -> bool {
        let line = || child.map_or(Some(&self.unbound), |child| self.bound.get(&child));
        self.len > 0 && line().is_some_and(|line| !line.is_empty())
    }

    pub fn has_unbound_call_of(&self, owner: Owner) -> bool {
        self.unbound.iter().any(|waiting| waiting.owner() == owner)
    }

    pub fn push(&mut self, child: Option<ChildId>, waiting: Waiting) {
        self.len += 1;
        child.map_or(&mut self.unbound, |id| self.bound.entry(id).or_default()).push_back(waiting);
    }

    /// The oldest call that can start now, and its child. `has_room` says which children can take
    /// their own sessions' calls, and `free` is the child for a call that may go to any.
    pub fn pop(
        &mut self,
        has_room: impl Fn(ChildId) -> bool,
        free: Option<ChildId>,
    ) -> Option<(ChildId, Waiting)> {
        let lines = self.bound.iter_mut().map(|(&child, line)| (child, line));
        let lines = lines.filter(|(child, line)| !line.is_empty() && has_room(*child));
        let unbound = free.filter(|_| !self.unbound.is_empty()).zip(Some(&mut self.unbound));
        let (child, line) = lines.chain(unbound).min_by_key(|(_, line)| line[0].deadline)?;
        self.len -= 1;
        Some((child, line.pop_front()?))
    }

    /// Takes out the calls that may go to any child.
    pub fn take_unbound(&mut self) -> VecDeque<Waiting> {
        self.len -= self.unbound.len();
        std::mem::take(&mut self.unbound)
    }

    /// The child is gone. The calls that waited for it go first to any other.
    pub fn unbind(&mut self, child: ChildId) {
        let line = self.bound.remove(&child).unwrap_or_default();
        line.into_iter().rev().for_each(|waiting| self.unbound.push_front(waiting));
    }

    /// Takes out the calls that `which` picks.
    pub fn take(&mut self, mut which: impl FnMut(&Waiting) -> bool) -> Vec<Waiting> {
        let mut taken = Vec::new();
        for line in self.bound.values_mut().chain([&mut self.unbound]) {
            if line.iter().any(&mut which) {
                let (picked, kept): (Vec<_>, Vec<_>) = line.drain(..).partition(&mut which);
                line.extend(kept);
                taken.extend(picked);
            }
        }
        self.len -= taken.len();
        taken
    }

    /// Refuses the calls of `owner`, or with `None` all of them.
    pub fn refuse(&mut self, owner: Option<Owner>, fault: &Fault, cx: &mut Cx) {
        let refused = self.take(|waiting| owner.is_none_or(|owner| owner == waiting.owner()));
        refused.iter().for_each(|waiting| cx.send_answer(&waiting.call, Err(fault)));
    }
}
