//! What one connection is charged under `max-buffered`, and whether it is making progress.

use std::sync::Arc;
use std::time::Instant;

use crate::access::CallerId;
use crate::reactor::io::LARGE;
use crate::reactor::turn::Turn;
use crate::route::{Budget, Charge};

/// What all loops together may hold for connections without charging for it.
const GRACE: usize = 8 << 20;
/// About what a connection takes with no buffer, with and without TLS.
const TLS_BASE: usize = 10 * 1024;
const PLAIN_BASE: usize = 2 * 1024;
/// To make progress, a connection must move this part of what it holds. A trickle is not enough.
const STRIDE: usize = 64;

/// A loop's uncharged bytes. They keep a small call that comes in two pieces off the budget's lock.
#[derive(Default)]
pub struct Grace {
    used: usize,
    limit: usize,
}

impl Grace {
    pub fn configure(&mut self, loops: usize) {
        self.limit = GRACE / loops;
    }

    pub fn covers(&self, bytes: usize) -> bool {
        bytes <= LARGE && self.used + bytes <= self.limit
    }
}

pub struct Meter {
    /// Whose request it carried last.
    caller: CallerId,
    /// What it is charged even with no buffer.
    base: usize,
    /// What its buffers held when it last had to wait, and how much of that is under the grace.
    held: usize,
    spared: usize,
    charge: Option<Charge>,
    /// When it last made progress or held nothing, and its socket's traffic then.
    moved: Instant,
    mark: usize,
}

impl Meter {
    /// A connection itself is charged for only if it is one of many.
    pub fn new(is_one_of_many: bool, is_tls: bool, now: Instant) -> Meter {
        let base = usize::from(is_one_of_many) * if is_tls { TLS_BASE } else { PLAIN_BASE };
        let (held, spared, charge, mark) = Default::default();
        Meter { caller: CallerId::ANONYMOUS, base, held, spared, charge, moved: now, mark }
    }

    pub fn caller(&self) -> CallerId {
        self.caller
    }

    pub fn set_caller(&mut self, caller: CallerId) {
        self.caller = caller;
    }

    pub fn charged(&self) -> usize {
        self.charge.as_ref().map_or(0, Charge::bytes)
    }

    /// When it last made progress, if it holds any buffer.
    pub fn stalled_since(&self) -> Option<Instant> {
        (self.held > 0).then_some(self.moved)
    }

    /// Charges for the `held` bytes that are here already. Returns whether the charge grew.
    pub fn settle(&mut self, held: usize, traffic: usize, grace: &mut Grace, turn: &Turn) -> bool {
        if self.held == 0 || traffic - self.mark > self.held / STRIDE {
            (self.moved, self.mark) = (turn.now, traffic);
        }
        self.leave(grace);
        self.held = held;
        if grace.covers(held) {
            (self.spared, grace.used) = (held, grace.used + held);
        }
        let (before, due) = (self.charged(), self.base + held - self.spared);
        if due == 0 {
            self.charge = None;
        } else if self.charge(&turn.budget).bytes() != due {
            self.charge(&turn.budget).force(due);
        }
        due > before
    }

    /// Asks for a buffer of `size` bytes in place of those that it holds.
    pub fn claim(&mut self, size: usize, budget: &Arc<Budget>, now: Instant) -> bool {
        let due = self.base + size;
        let is_granted = self.charge(budget).try_resize(due);
        if is_granted {
            self.moved = now;
        }
        is_granted
    }

    /// Gives up the charge for a request that has come whole.
    pub fn hand_over(&mut self) -> Option<Charge> {
        self.charge.take_if(|charge| charge.bytes() > self.base)
    }

    /// Gives back what it has of its loop's grace.
    pub fn leave(&mut self, grace: &mut Grace) {
        grace.used -= std::mem::take(&mut self.spared);
    }

    fn charge(&mut self, budget: &Arc<Budget>) -> &mut Charge {
        self.charge.take_if(|charge| charge.caller() != self.caller);
        self.charge.get_or_insert_with(|| budget.force(self.caller, 0))
    }
}
