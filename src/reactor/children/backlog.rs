//! Whose frames wait for a child's stdin, so that each counts against its caller in the budget.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::access::CallerId;
use crate::route::{Budget, Charge, SMALL};

#[derive(Default)]
pub struct Backlog {
    /// In the order that they are written. Those with no charge yet come last.
    runs: VecDeque<Run>,
    /// The bytes of all runs, and of those with no charge yet.
    len: usize,
    uncharged: usize,
}

/// Frames in a row from one caller. Their memory is held until the child has taken them all.
struct Run {
    from: CallerId,
    len: usize,
    charge: Option<Charge>,
}

impl Backlog {
    pub fn uncharged(&self) -> usize {
        self.uncharged
    }

    pub fn push(&mut self, from: CallerId, len: usize) {
        self.len += len;
        self.uncharged += len;
        match self.runs.back_mut() {
            Some(last) if last.from == from && last.charge.is_none() && last.len + len <= SMALL => {
                last.len += len;
            }
            _ => self.runs.push_back(Run { from, len, charge: None }),
        }
    }

    /// Forgets the frames that the child has taken, now that only `unsent` bytes are left.
    pub fn release(&mut self, unsent: usize) {
        while let Some(first) = self.runs.front().filter(|first| self.len - first.len >= unsent) {
            self.len -= first.len;
            self.uncharged = self.uncharged.min(self.len);
            self.runs.pop_front();
        }
    }

    pub fn charge(&mut self, budget: &Arc<Budget>) {
        for run in self.runs.iter_mut().rev().take_while(|run| run.charge.is_none()) {
            run.charge = Some(budget.force(run.from, run.len));
        }
        self.uncharged = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Caller;

    #[test]
    fn a_frame_counts_from_its_charge_until_its_last_byte_is_taken() {
        let (budget, mut backlog) = (Budget::new(1 << 30), Backlog::default());
        let [ann, bob] = ["ann", "bob"].map(|name| Caller::named(name).id());
        for (from, len) in [(ann, 10), (bob, 20), (bob, 30), (ann, 40)] {
            backlog.push(from, len);
        }
        backlog.release(90);
        assert_eq!((backlog.uncharged(), budget.used()), (90, 0));
        backlog.charge(&budget);
        backlog.push(ann, 5);
        for (unsent, used) in [(95, 90), (46, 90), (45, 40), (5, 0)] {
            backlog.release(unsent);
            assert_eq!((backlog.uncharged(), budget.used()), (5, used));
        }
    }
}
