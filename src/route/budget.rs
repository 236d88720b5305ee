//! `max-buffered`: the bytes that standpipe holds for others, counted by caller across all loops.
//! Only bytes that outlast an event are charged, so a plain call never comes here.
//!
//! A caller may hold a multiple of what is still free. So one caller never has it all, and those
//! who hold least are the last to be refused.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::ids::Map;
use crate::access::CallerId;
use crate::config::units::show_size;
use crate::mcp::{Fault, Reason};

/// A charge of up to this many bytes is small. So many may wait in a buffer with no charge, which
/// would take a lock.
pub const SMALL: usize = 64 * 1024;
/// How many times the free bytes a caller may hold: to take a small charge, to take a large one,
/// and once it has been made to give way. One caller alone so has 15/16, 3/4 and 2/3 of the limit.
const SMALL_SHARE: usize = 15;
const LARGE_SHARE: usize = 3;
const SHED_SHARE: usize = 2;
/// How far past the limit those who hold little may go, while those who hold much give way.
const OVERDRAFT: usize = 8 << 20;

pub struct Budget {
    ledger: Mutex<Ledger>,
    /// Goes up each time that somebody must give way.
    alarms: AtomicU64,
}

struct Ledger {
    limit: usize,
    total: usize,
    held: Map<CallerId, usize>,
    /// The same, in order of size.
    ranked: BTreeSet<(usize, CallerId)>,
    /// Set while somebody must give way, with the room that a refused caller needs.
    wanted: Option<usize>,
}

/// Bytes that count against a caller until this is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    caller: CallerId,
    bytes: usize,
}

/// How far the routers go in dropping what a debtor holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Severity {
    /// Only idle sessions, and things that are not small.
    Gentle,
    /// Anything. It is for when a gentle round on every loop has freed nothing.
    Hard,
}

impl Severity {
    /// The size below which a thing is spared.
    pub(super) fn least_bytes(self) -> usize {
        if self == Severity::Gentle { SMALL } else { 0 }
    }
}

/// What the caller who holds most must give up.
pub struct Debt {
    pub caller: CallerId,
    pub held: usize,
    pub excess: usize,
    /// From 0, while a quarter of the limit is free, to 1, when only an eighth is or when somebody
    /// has been refused.
    pub urgency: f32,
}

impl Ledger {
    fn held(&self, caller: CallerId) -> usize {
        self.held.get(&caller).copied().unwrap_or(0)
    }

    /// How much of `held` must go for the rest to be within `share` times what is free, once `more`
    /// bytes have been taken.
    fn excess(&self, held: usize, more: usize, share: usize) -> usize {
        (held + share * (self.total + more)).saturating_sub(share * self.limit).div_ceil(share + 1)
    }

    /// Whether the caller could hold `more` bytes and stay within `share` times what is then free.
    fn fits(&self, caller: CallerId, more: usize, share: usize) -> bool {
        self.excess(self.held(caller) + more, more, share) == 0
    }

    /// Whether the caller would still hold so little that it need not wait for another to give way.
    /// Bytes that were forced for that one can fill the limit until it has.
    fn may_overdraw(&self, caller: CallerId, more: usize) -> bool {
        let most = self.largest().map_or(0, |(_, most)| most);
        self.held(caller) + more <= SMALL.min(self.limit / 1024).min(most / 2)
            && self.total + more <= self.limit + OVERDRAFT.min(self.limit / 8)
    }

    fn largest(&self) -> Option<(CallerId, usize)> {
        self.ranked.last().map(|&(held, caller)| (caller, held))
    }

    fn holds_much(&self, caller: CallerId) -> bool {
        self.largest().is_some_and(|(_, most)| self.held(caller) >= most / 2)
    }

    fn change(&mut self, caller: CallerId, from: usize, to: usize) {
        self.total = self.total - from + to;
        let before = self.held.remove(&caller).unwrap_or(0);
        self.ranked.remove(&(before, caller));
        if let held @ 1.. = before - from + to {
            self.held.insert(caller, held);
            self.ranked.insert((held, caller));
        }
    }
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Budget> {
        let (held, ranked) = Default::default();
        let ledger = Ledger { limit, total: 0, held, ranked, wanted: None };
        Arc::new(Budget { ledger: Mutex::new(ledger), alarms: AtomicU64::new(0) })
    }

    pub fn set_limit(&self, limit: usize) {
        let mut ledger = self.ledger.lock();
        if limit < std::mem::replace(&mut ledger.limit, limit) {
            self.raise_alarm(&mut ledger, 0);
        }
    }

    pub fn limit(&self) -> usize {
        self.ledger.lock().limit
    }

    pub fn used(&self) -> usize {
        self.ledger.lock().total
    }

    pub fn held(&self, caller: CallerId) -> usize {
        self.ledger.lock().held(caller)
    }

    /// The largest charge that anybody could be granted.
    pub fn largest_charge(&self) -> usize {
        self.limit() / (LARGE_SHARE + 1) * LARGE_SHARE
    }

    /// How much the caller must give up to be granted a large charge of `bytes`.
    pub fn shortfall(&self, caller: CallerId, bytes: usize) -> usize {
        let ledger = self.ledger.lock();
        ledger.excess(ledger.held(caller) + bytes, bytes, LARGE_SHARE)
    }

    /// Whether the limit has been passed, so that what was just forced for this caller must be
    /// dropped at once.
    pub fn is_overdrawn(&self, caller: CallerId) -> bool {
        let ledger = self.ledger.lock();
        ledger.total > ledger.limit + if ledger.holds_much(caller) { 0 } else { OVERDRAFT }
    }

    /// Whether a copy of `bytes` for this caller is worth making. The last eighth of the limit is
    /// left to others, and to the copies that exist only while a message is handled.
    pub fn has_room_for_copy(&self, caller: CallerId, bytes: usize) -> bool {
        let ledger = self.ledger.lock();
        let kept_back = if ledger.holds_much(caller) { ledger.limit / 8 } else { 0 };
        ledger.total + bytes + kept_back <= ledger.limit
    }

    /// Charges for bytes that can still be refused.
    pub fn charge(self: &Arc<Budget>, caller: CallerId, bytes: usize) -> Result<Charge, Fault> {
        let mut charge = Charge { budget: self.clone(), caller, bytes: 0 };
        charge.resize(bytes).map(|()| charge)
    }

    /// Charges for bytes that are here already. Past the caller's share, somebody must give way.
    pub fn force(self: &Arc<Budget>, caller: CallerId, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), caller, bytes: 0 };
        charge.force(bytes);
        charge
    }

    /// When this changes, each loop must drop what it holds for [`Budget::debtor`].
    pub fn alarms(&self) -> u64 {
        self.alarms.load(Relaxed)
    }

    /// The caller who must give way now. Ask again after dropping each thing that it holds.
    pub fn debtor(&self) -> Option<CallerId> {
        self.debt().map(|debt| debt.caller)
    }

    pub fn debt(&self) -> Option<Debt> {
        let mut ledger = self.ledger.lock();
        let (wanted, (caller, held)) = (ledger.wanted.take()?, ledger.largest()?);
        let excess = ledger.excess(held, wanted, SHED_SHARE).min(held);
        ledger.wanted = (excess > 0).then_some(wanted);
        let eighths = 8.0 * ledger.total as f32 / ledger.limit as f32;
        let urgency = if wanted > 0 { 1.0 } else { (eighths - 6.0).clamp(0.0, 1.0) };
        (excess > 0).then_some(Debt { caller, held, excess, urgency })
    }

    /// The error for whatever is refused or dropped for want of room.
    pub fn fault(&self) -> Fault {
        let limit = show_size(self.limit());
        let cause =
            format!("the caller has used its share of the {limit} of memory (max-buffered)");
        Fault::new(Reason::Overloaded, cause)
    }

    fn raise_alarm(&self, ledger: &mut Ledger, room: usize) {
        ledger.wanted = ledger.wanted.max(Some(room));
        self.alarms.fetch_add(1, Relaxed);
    }
}

impl Charge {
    pub fn caller(&self) -> CallerId {
        self.caller
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes it a charge for `bytes`, unless that is more than the caller may have. If another
    /// caller holds more, that one must then give way, and a later try may succeed.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Fault> {
        if self.try_resize(bytes) { Ok(()) } else { Err(self.budget.fault()) }
    }

    /// The same, for whoever will wait and needs no error.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        let (mut ledger, more) = (self.budget.ledger.lock(), bytes.saturating_sub(self.bytes));
        let mut fits = more == 0 || ledger.fits(self.caller, more, share_for(bytes));
        if !fits && ledger.largest().is_some_and(|(_, most)| most > ledger.held(self.caller) + more)
        {
            self.budget.raise_alarm(&mut ledger, more);
            fits = ledger.may_overdraw(self.caller, more);
        }
        if fits {
            ledger.change(self.caller, std::mem::replace(&mut self.bytes, bytes), bytes);
        }
        fits
    }

    /// Makes it a charge for `bytes`, for a caller who is about to give up as much elsewhere. That
    /// may take half of what its share leaves free, and nobody must give way for it.
    pub fn try_advance(&mut self, bytes: usize) -> bool {
        let (mut ledger, more) = (self.budget.ledger.lock(), bytes.saturating_sub(self.bytes));
        let fits = ledger.fits(self.caller, more, 2 * share_for(bytes) + 1);
        if fits {
            ledger.change(self.caller, std::mem::replace(&mut self.bytes, bytes), bytes);
        }
        fits
    }

    /// Makes it a charge for `bytes`, whatever the caller holds.
    pub fn force(&mut self, bytes: usize) {
        let (mut ledger, more) = (self.budget.ledger.lock(), bytes.saturating_sub(self.bytes));
        if more > 0 && !ledger.fits(self.caller, more, share_for(bytes)) {
            self.budget.raise_alarm(&mut ledger, 0);
        }
        ledger.change(self.caller, std::mem::replace(&mut self.bytes, bytes), bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.force(0);
        }
    }
}

fn share_for(bytes: usize) -> usize {
    if bytes <= SMALL { SMALL_SHARE } else { LARGE_SHARE }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Caller;

    const MIB: usize = 1 << 20;

    fn callers() -> [CallerId; 3] {
        ["ann", "bob", "cat"].map(|name| Caller::named(name).id())
    }

    #[test]
    fn a_caller_alone_has_three_quarters_and_then_only_small_charges() {
        let (budget, [ann, ..]) = (Budget::new(64 * MIB), callers());
        assert_eq!(budget.largest_charge(), 48 * MIB);
        assert!(budget.charge(ann, 48 * MIB + 1).is_err());
        let large = budget.charge(ann, 48 * MIB).unwrap();
        assert!(budget.charge(ann, SMALL + 1).is_err());
        assert_eq!(budget.shortfall(ann, MIB), MIB);
        let small: Vec<_> = std::iter::from_fn(|| budget.charge(ann, SMALL).ok()).collect();
        assert_eq!((budget.held(ann), budget.alarms()), (60 * MIB, 0));
        drop((large, small));
        assert_eq!((budget.used(), budget.held(ann)), (0, 0));
    }

    #[test]
    fn whoever_holds_most_gives_way_until_the_refused_caller_fits() {
        let (budget, [ann, bob, cat]) = (Budget::new(64 * MIB), callers());
        let (mut most, _less) = (budget.force(ann, 40 * MIB), budget.force(bob, 12 * MIB));
        assert!(budget.debtor().is_none());
        assert!(budget.charge(cat, 10 * MIB).is_err());
        let debt = budget.debt().unwrap();
        assert!(debt.caller == ann && budget.alarms() == 1);
        assert_eq!((debt.excess, debt.urgency), (12 * MIB, 1.0));
        most.force(28 * MIB + 1);
        assert!(budget.debtor() == Some(ann));
        most.force(28 * MIB);
        assert!(budget.debtor().is_none() && budget.charge(cat, 10 * MIB).is_ok());
    }

    #[test]
    fn past_the_limit_only_those_who_hold_little_may_go_on_and_not_far() {
        let (budget, [ann, bob, _]) = (Budget::new(64 * MIB), callers());
        let mut most = budget.force(ann, 52 * MIB);
        assert_eq!(budget.debt().unwrap().urgency, 0.5);
        assert!(!budget.has_room_for_copy(ann, 5 * MIB) && budget.has_room_for_copy(bob, 5 * MIB));
        most.force(64 * MIB);
        assert!(!budget.is_overdrawn(ann));
        let mut little = budget.force(bob, MIB);
        assert!(budget.is_overdrawn(ann) && !budget.is_overdrawn(bob));
        little.force(OVERDRAFT + 1);
        assert!(budget.is_overdrawn(bob));
    }

    #[test]
    fn bytes_forced_past_one_callers_share_do_not_refuse_anothers_small_charge() {
        let (budget, [ann, bob, _]) = (Budget::new(64 * MIB), callers());
        let mut most = budget.force(ann, 64 * MIB + SMALL);
        assert!(budget.charge(ann, 1).is_err() && budget.charge(bob, SMALL + 1).is_err());
        let small = budget.charge(bob, SMALL).unwrap();
        assert!(budget.charge(bob, 1).is_err() && budget.debtor() == Some(ann));
        drop(small);
        most.force(64 * MIB + OVERDRAFT);
        assert!(budget.charge(bob, 1).is_err());
    }

    #[test]
    fn a_low_limit_has_an_overdraft_in_proportion() {
        let (budget, [ann, bob, _]) = (Budget::new(MIB), callers());
        let mut most = budget.force(ann, MIB);
        assert!(budget.charge(bob, 1024).is_ok() && budget.charge(bob, 1025).is_err());
        most.force(MIB + MIB / 8);
        assert!(budget.charge(bob, 1).is_err());
    }

    #[test]
    fn a_lower_limit_makes_a_debtor() {
        let (budget, [ann, ..]) = (Budget::new(64 * MIB), callers());
        let _held = budget.charge(ann, 30 * MIB).unwrap();
        budget.set_limit(30 * MIB);
        assert_eq!((budget.alarms(), budget.debt().unwrap().excess), (1, 10 * MIB));
    }
}
