//! How much one event may do for many sessions, calls or children at once. What it leaves is kept by
//! whichever part was doing it, and goes on in `Routing::resume` after the loop has polled again.

/// A step is about one write to a socket or a pipe, so these take a third of a millisecond.
const STEPS: usize = 32;
/// Writing this many bytes counts as a step more.
const STEP_BYTES: usize = 8 * 1024;

/// The steps that it takes to write a message of `bytes` bytes.
pub fn steps_for(bytes: usize) -> usize {
    1 + bytes / STEP_BYTES
}

pub struct Slice {
    size: usize,
    left: usize,
    has_work_left: bool,
}

impl Default for Slice {
    fn default() -> Slice {
        Slice::of(STEPS)
    }
}

impl Slice {
    pub fn of(size: usize) -> Slice {
        Slice { size, left: size, has_work_left: false }
    }

    /// An event begins.
    pub fn renew(&mut self) {
        self.left = self.size;
    }

    /// Whether this event may do a piece of work. If not, the router will be resumed.
    pub fn take(&mut self, steps: usize) -> bool {
        let had = self.left;
        self.left = had.saturating_sub(steps);
        self.has_work_left |= had == 0;
        had > 0
    }

    /// Whether it may do work that cannot stop half way.
    pub fn take_whole(&mut self, steps: usize) -> bool {
        steps <= self.left && self.take(steps)
    }

    /// Has the router resumed, for work that has been put off without being begun.
    pub fn put_off(&mut self) {
        self.has_work_left = true;
    }

    pub fn has_work_left(&self) -> bool {
        self.has_work_left
    }

    /// The router is being resumed. Each part that does not finish asks for that again.
    pub fn resume(&mut self) {
        self.has_work_left = false;
    }
}
