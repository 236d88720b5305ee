//! A child's places under `max-in-flight`. The last of them are kept for those who hold few, so
//! that one caller's or one session's hanging calls do not shut the others out.

use super::queue::{Holder, Lane};
use crate::access::CallerId;
use crate::config::{Config, Mode, Server};
use crate::route::Tally;

/// How many times the free places a caller may hold, and one of its sessions. Alone, they so have
/// 7/8 and 15/16 of all.
const CALLER_SHARE: usize = 7;
const SESSION_SHARE: usize = 15;

/// Whether a caller who has `held` places of some kind may have one of those that are `free`.
pub fn caller_may_take(held: usize, free: usize, config: &Config) -> bool {
    match held {
        1.. if config.access.has_several_callers() => {
            free > 1 && held < free.saturating_mul(CALLER_SHARE)
        }
        _ => free > 0,
    }
}

/// How many of an otherwise empty child's places one session may take.
pub fn places_of_one_session(server: &Server, config: &Config) -> usize {
    let all = server.max_in_flight;
    let kept = match server.mode {
        Mode::Shared if config.access.has_several_callers() => all.div_ceil(CALLER_SHARE + 1),
        Mode::Shared | Mode::Caller if !config.has_one_client() => all / (SESSION_SHARE + 1),
        _ => 0,
    };
    (all - kept).max(1)
}

pub struct Places {
    total: usize,
    taken: usize,
    mode: Mode,
    /// Counted only while the child is nearly full, so that a plain call does not pay for it.
    held: Option<Box<(Tally<CallerId>, Tally<Lane>)>>,
}

impl Places {
    pub fn new(server: &Server) -> Places {
        Places { total: server.max_in_flight, taken: 0, mode: server.mode, held: None }
    }

    pub fn taken(&self) -> usize {
        self.taken
    }

    fn free(&self) -> usize {
        self.total.saturating_sub(self.taken)
    }

    pub fn admits(&self, who: Holder, config: &Config) -> bool {
        let free = self.free();
        let Some((callers, lanes)) = self.held.as_deref() else { return free > 0 };
        let admits_caller = |caller| match self.mode {
            Mode::Shared => caller_may_take(callers.get(caller), free, config),
            _ => free > 0,
        };
        let admits_lane =
            |lane| config.has_one_client() || lanes.get(lane) < free.saturating_mul(SESSION_SHARE);
        match who {
            Holder::Anybody => free > 0,
            Holder::Caller(caller) => admits_caller(caller),
            Holder::Lane(lane) => admits_caller(lane.caller) && admits_lane(lane),
        }
    }

    /// `all` gives the holder of every place, this one's too.
    pub fn take<I: Iterator<Item = Lane>>(&mut self, lane: Lane, all: impl Fn() -> I) {
        self.taken += 1;
        if let Some((callers, lanes)) = self.held.as_deref_mut() {
            callers.add(lane.caller);
            lanes.add(lane);
        } else if self.is_nearly_full() {
            self.count(all);
        }
    }

    pub fn release(&mut self, lane: Lane) {
        self.taken -= 1;
        if self.taken < self.total / 4 {
            self.held = None;
        } else if let Some((callers, lanes)) = self.held.as_deref_mut() {
            callers.remove(lane.caller);
            lanes.remove(lane);
        }
    }

    pub fn resize<I: Iterator<Item = Lane>>(&mut self, total: usize, all: impl Fn() -> I) {
        self.total = total;
        if self.is_nearly_full() {
            self.count(all);
        }
    }

    fn is_nearly_full(&self) -> bool {
        self.free() <= (self.taken / CALLER_SHARE).max(1)
            && self.total > 1
            && self.mode.shares_children()
    }

    #[cold]
    fn count<I: Iterator<Item = Lane>>(&mut self, all: impl Fn() -> I) {
        self.held = Some(Box::new((all().map(|lane| lane.caller).collect(), all().collect())));
    }
}
