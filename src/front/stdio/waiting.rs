//! The lines of stdin that wait for their turn. Adding, taking or cancelling one costs the same
//! however many wait.

use std::collections::{BTreeMap, HashMap};

use super::input::{CallKey, Input, Lane};

/// The number of a line, and of the cancel that follows it if this is one.
type Position = (u64, u64);

#[derive(Default)]
pub struct Waiting {
    /// None is empty.
    lanes: HashMap<Lane, BTreeMap<Position, Input>>,
    /// Where each call is. Of several with one id, the first.
    calls: HashMap<CallKey, (Lane, Position)>,
    last: u64,
    bytes: usize,
}

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, input: Input) {
        self.last += 1;
        let place = (input.lane(), (self.last, 0));
        for key in input.ids() {
            self.calls.entry(key).or_insert(place);
        }
        self.insert(place, input);
    }

    /// Takes the oldest line that is first in its lane and that `may_start` allows.
    pub fn pop(&mut self, may_start: impl Fn(&Input) -> bool) -> Option<Input> {
        let firsts = self.lanes.iter().filter_map(|(&lane, all)| {
            let (&position, input) = all.first_key_value()?;
            may_start(input).then_some((lane, position))
        });
        self.remove(firsts.min_by_key(|&(_, position)| position)?)
    }

    /// Takes out the call, if it waits on a line of its own.
    pub fn cancel(&mut self, call: CallKey) -> Option<Input> {
        self.remove(self.find(call, false)?)
    }

    /// Keeps a cancel to follow the batch in which its call waits, or else gives it back.
    pub fn follow_batch(&mut self, call: CallKey, cancel: Input) -> Option<Input> {
        let Some((lane, (batch, _))) = self.find(call, true) else { return Some(cancel) };
        self.last += 1;
        self.insert((lane, (batch, self.last)), cancel);
        None
    }

    fn find(&self, call: CallKey, in_batch: bool) -> Option<(Lane, Position)> {
        let &(lane, position) = self.calls.get(&call)?;
        (self.lanes.get(&lane)?.get(&position)?.is_batch() == in_batch).then_some((lane, position))
    }

    fn insert(&mut self, (lane, position): (Lane, Position), input: Input) {
        self.bytes += input.bytes();
        self.lanes.entry(lane).or_default().insert(position, input);
    }

    fn remove(&mut self, place @ (lane, position): (Lane, Position)) -> Option<Input> {
        let all = self.lanes.get_mut(&lane)?;
        let input = all.remove(&position)?;
        if all.is_empty() {
            self.lanes.remove(&lane);
        }
        for key in input.ids() {
            if self.calls.get(&key) == Some(&place) {
                self.calls.remove(&key);
            }
        }
        self.bytes -= input.bytes();
        Some(input)
    }
}
