//! What the loops and the writer share: the queues, and whether the file is being written.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::line::Entry;
use super::queue::Queue;

/// A write that has made no progress for this long counts as failed.
pub const STALL: Duration = Duration::from_secs(5);

/// Only its loop takes the lock, and the writer for a swap. No two share a cache line.
#[repr(align(128))]
struct Slot(Mutex<Queue>);

pub struct Shared {
    queues: Vec<Slot>,
    full_queues: AtomicUsize,
    epoch: Instant,
    /// From this many milliseconds after `epoch`, calls are refused. The writer sets it before each
    /// write, because one that hangs could not say so afterwards.
    refuse_from: AtomicU64,
    must_reopen: AtomicBool,
    is_closed: AtomicBool,
}

impl Shared {
    /// `process` tells this process's calls from any other's.
    pub fn new(loops: usize, process: u64) -> Shared {
        let (full_queues, must_reopen, is_closed) = Default::default();
        let queues = (0..loops).map(|_| Slot(Mutex::new(Queue::new(process)))).collect();
        let (epoch, refuse_from) = (Instant::now(), AtomicU64::new(u64::MAX));
        Shared { queues, full_queues, epoch, refuse_from, must_reopen, is_closed }
    }

    pub fn loops(&self) -> usize {
        self.queues.len()
    }

    /// Returns whether the queue was empty, so that the writer may be asleep.
    pub fn push(&self, loop_id: usize, entry: &Entry, now: Instant) -> bool {
        let mut queue = self.queues[loop_id].0.lock();
        let (was_empty, was_full) = (queue.is_empty(), queue.is_full());
        queue.push(entry, now);
        if queue.is_full() && !was_full {
            self.full_queues.fetch_add(1, SeqCst);
        }
        was_empty
    }

    /// Moves a loop's lines into `empty`.
    pub fn take(&self, loop_id: usize, empty: &mut Vec<u8>) {
        let mut queue = self.queues[loop_id].0.lock();
        if queue.is_full() {
            self.full_queues.fetch_sub(1, SeqCst);
        }
        queue.take(empty);
    }

    #[inline]
    pub fn is_writable(&self, now: Instant) -> bool {
        let from = self.refuse_from.load(SeqCst);
        self.full_queues.load(SeqCst) == 0 && (from == u64::MAX || self.millis(now) < from)
    }

    pub fn refuse_from(&self, time: Option<Instant>) {
        self.refuse_from.store(time.map_or(u64::MAX, |time| self.millis(time)), SeqCst);
    }

    pub fn refuse_now(&self) {
        self.refuse_from.store(0, SeqCst);
    }

    fn millis(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.epoch).as_millis() as u64
    }

    pub fn ask_to_reopen(&self) {
        self.must_reopen.store(true, SeqCst);
    }

    /// Whether that has been asked since this was last called.
    pub fn must_reopen(&self) -> bool {
        self.must_reopen.swap(false, SeqCst)
    }

    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }
}
