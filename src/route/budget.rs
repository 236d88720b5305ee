//! `max-buffered`: the bytes that standpipe holds for others, counted by caller across all loops.
//! Only bytes that outlast an event are charged, so a plain call never comes here.
//!
//! A caller may hold a multiple of what is still free. So one caller never has it all, and those
//! who hold least are the last to be refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::ids::Map;
use crate::access::CallerId;
use crate::config::units::show_size;
use crate::mcp::{Fault, Reason};

/// A charge of up to this many bytes is small.
pub const SMALL: usize = 64 * 1024;
/// How many times the free bytes a caller may hold: to take a small charge, to take a large one,
/// and once it has been made to give way. One caller alone so has 15/16, 3/4 and 2/3 of the limit.
const SMALL_SHARE: usize = 15;
const LARGE_SHARE: usize = 3;
const SHED_SHARE: usize = 2;

pub struct Budget {
    ledger: Mutex<Ledger>,
    /// Goes up each time that somebody must give way.
    alarms: AtomicU64,
}

struct Ledger {
    limit: usize,
    total: usize,
    held: Map<CallerId, usize>,
    /// Set while somebody must give way, with the room that a refused caller needs.
    wanted: Option<usize>,
}

/// Bytes that count against a caller until this is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    caller: CallerId,
    bytes: usize,
}

impl Ledger {
    fn held(&self, caller: CallerId) -> usize {
        self.held.get(&caller).copied().unwrap_or(0)
    }

    /// Whether the caller could hold `more` bytes and stay within `share` times what is then free.
    fn fits(&self, caller: CallerId, more: usize, share: usize) -> bool {
        let free = self.limit.saturating_sub(self.total + more);
        self.held(caller) + more <= free.saturating_mul(share)
    }

    fn largest(&self) -> Option<(CallerId, usize)> {
        self.held.iter().map(|(&caller, &held)| (caller, held)).max_by_key(|&(id, held)| (held, id))
    }

    fn change(&mut self, caller: CallerId, from: usize, to: usize) {
        self.total = self.total - from + to;
        match self.held(caller) - from + to {
            0 => self.held.remove(&caller),
            held => self.held.insert(caller, held),
        };
    }
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Budget> {
        let ledger = Ledger { limit, total: 0, held: Map::default(), wanted: None };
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
        let mut ledger = self.ledger.lock();
        let free = ledger.limit.saturating_sub(ledger.total + ledger.wanted?);
        let debtor = ledger.largest().filter(|&(_, held)| held > free.saturating_mul(SHED_SHARE));
        ledger.wanted = ledger.wanted.filter(|_| debtor.is_some());
        debtor.map(|(caller, _)| caller)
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
        let (mut ledger, more) = (self.budget.ledger.lock(), bytes.saturating_sub(self.bytes));
        if more == 0 || ledger.fits(self.caller, more, share_for(bytes)) {
            ledger.change(self.caller, std::mem::replace(&mut self.bytes, bytes), bytes);
            return Ok(());
        }
        if ledger.largest().is_some_and(|(_, most)| most > ledger.held(self.caller) + more) {
            self.budget.raise_alarm(&mut ledger, more);
        }
        drop(ledger);
        Err(self.budget.fault())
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
