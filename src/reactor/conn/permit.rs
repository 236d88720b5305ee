//! A connection's place under `max-connections`, which it holds on whichever loop it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Past this many, connections themselves take enough memory to be charged for it.
const MANY: usize = 1024;

/// The connections that have a place, and the excess ones, which are open only to say who they are.
#[derive(Default)]
pub struct ConnCounts {
    placed: AtomicUsize,
    open: AtomicUsize,
    places: AtomicUsize,
    max_excess: AtomicUsize,
}

impl ConnCounts {
    pub fn set_limits(&self, places: usize, max_excess: usize) {
        self.places.store(places, Relaxed);
        self.max_excess.store(max_excess, Relaxed);
    }

    pub fn any(&self) -> bool {
        self.open() > 0
    }

    pub fn open(&self) -> usize {
        self.open.load(Relaxed)
    }

    pub fn places(&self) -> usize {
        self.places.load(Relaxed)
    }

    pub fn max_excess(&self) -> usize {
        self.max_excess.load(Relaxed)
    }

    /// Whether no connection may be accepted until another has closed.
    pub fn is_full(&self) -> bool {
        self.open() >= self.places() + self.max_excess()
    }

    /// How many more are open than may be, as when the limits have been lowered.
    pub fn overflow(&self) -> usize {
        self.open().saturating_sub(self.places() + self.max_excess())
    }
}

pub struct ConnPermit {
    counts: Arc<ConnCounts>,
    excess: bool,
}

impl ConnPermit {
    pub fn take(counts: &Arc<ConnCounts>) -> ConnPermit {
        counts.open.fetch_add(1, Relaxed);
        let mut permit = ConnPermit { counts: counts.clone(), excess: true };
        permit.take_place();
        permit
    }

    pub fn is_excess(&self) -> bool {
        self.excess
    }

    pub fn is_one_of_many(&self) -> bool {
        self.counts.open() > MANY
    }

    /// Takes a free place if it has none. Returns whether it has one now.
    pub fn take_place(&mut self) -> bool {
        let add = |placed| (placed < self.counts.places()).then_some(placed + 1);
        self.excess =
            self.excess && self.counts.placed.fetch_update(Relaxed, Relaxed, add).is_err();
        !self.excess
    }

    pub fn give_up_place(&mut self) {
        let had_place = !std::mem::replace(&mut self.excess, true);
        self.counts.placed.fetch_sub(had_place.into(), Relaxed);
    }

    /// Takes the place of a connection that has been told to give way.
    pub fn grant_place(&mut self) {
        self.counts.placed.fetch_add(std::mem::take(&mut self.excess).into(), Relaxed);
    }
}

impl Drop for ConnPermit {
    fn drop(&mut self) {
        self.give_up_place();
        self.counts.open.fetch_sub(1, Relaxed);
    }
}
