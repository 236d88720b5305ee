//! What every part of a loop uses during one turn: the time, the spare buffers, and ways to ask for
//! more attention later.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use mio::unix::SourceFd;
use mio::{Interest, Registry};

use super::io::Buffers;
use super::source::Source;
use crate::route::Budget;
use crate::sys::Timer;
use crate::wire::http::{DateCache, DateLine};

/// How long a spare buffer must go unused to be freed.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

/// Handling a message costs about as much as moving this many bytes.
pub const MESSAGE_WORK: usize = 2 * 1024;
/// How much work one socket or pipe may cause before the others have their turn.
const SOURCE_WORK: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Allowance(u64);

pub struct Turn {
    /// When this turn began. A turn that may end in a sweep takes it before it polls.
    pub now: Instant,
    pub buffers: Buffers,
    pub budget: Arc<Budget>,
    date: DateCache,
    /// How much work the loop has done, in bytes or their worth.
    work: u64,
    registry: Registry,
    /// Sources with work left, for which no event will come.
    unfinished: Vec<Source>,
    sweep_at: Option<Instant>,
    trim_at: Option<Instant>,
}

impl Turn {
    pub fn new(registry: Registry, budget: Arc<Budget>) -> Turn {
        let (buffers, date, work, unfinished, sweep_at, trim_at) = Default::default();
        let now = Instant::now();
        Turn { now, buffers, budget, date, work, registry, unfinished, sweep_at, trim_at }
    }

    /// The Date header for a response that is written in this turn.
    pub fn date(&mut self) -> DateLine {
        self.date.line(self.now, SystemTime::now)
    }

    /// Counts the handling of one message of `bytes` bytes, whether it is read or written.
    pub fn spend(&mut self, bytes: usize) {
        self.work += (MESSAGE_WORK + bytes) as u64;
    }

    /// The work that one source may cause in this turn, from now.
    pub fn allowance(&self) -> Allowance {
        Allowance(self.work + SOURCE_WORK)
    }

    pub fn is_spent(&self, allowance: Allowance) -> bool {
        self.work >= allowance.0
    }

    /// Watches a descriptor until it is closed.
    pub fn watch(&self, fd: impl AsFd, source: Source, interest: Interest) -> io::Result<()> {
        self.registry.register(&mut SourceFd(&fd.as_fd().as_raw_fd()), source.token(), interest)
    }

    pub fn rewatch(&self, fd: impl AsFd, source: Source, interest: Interest) -> io::Result<()> {
        self.registry.reregister(&mut SourceFd(&fd.as_fd().as_raw_fd()), source.token(), interest)
    }

    pub fn new_timer(&self, source: Source) -> io::Result<Timer> {
        Timer::new(&self.registry, source.token())
    }

    pub fn unwatch(&self, fd: impl AsFd) {
        let _ = self.registry.deregister(&mut SourceFd(&fd.as_fd().as_raw_fd()));
    }

    /// Has the loop come back to `source` without waiting for an event.
    pub fn revisit(&mut self, source: Source) {
        self.unfinished.push(source);
    }

    pub fn has_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Moves the sources to revisit into `empty`, each once.
    pub fn take_unfinished(&mut self, empty: &mut Vec<Source>) {
        std::mem::swap(empty, &mut self.unfinished);
        empty.sort_unstable();
        empty.dedup();
    }

    /// Asks for a sweep of the loop's deadlines at `at` or soon after.
    pub fn sweep_by(&mut self, at: Instant) {
        self.sweep_at = Some(self.sweep_at.map_or(at, |set| set.min(at)));
    }

    /// Whether a deadline has passed. If not, there will be a sweep when it does.
    pub fn is_due(&mut self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.sweep_by(deadline);
        }
        deadline <= self.now
    }

    /// Ends the turn, and returns when the next sweep is due.
    pub fn end(&mut self) -> Option<Instant> {
        if self.trim_at.is_none() && self.buffers.has_surplus() {
            self.trim_at = Some(self.now + TRIM_INTERVAL);
            self.sweep_by(self.now + TRIM_INTERVAL);
        }
        self.sweep_at
    }

    /// Whether a sweep is due. If so it begins now, with the spare buffers.
    pub fn begin_sweep(&mut self) -> bool {
        let is_due = self.sweep_at.take_if(|at| *at <= self.now).is_some();
        if is_due && self.trim_at.is_some_and(|at| self.is_due(at)) {
            self.trim_at = None;
            self.buffers.trim();
        }
        is_due
    }
}
