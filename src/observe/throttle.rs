//! Warnings that a peer can cause at will, which must not flood the log.

use std::fmt::Arguments;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Throttle {
    next: Option<Instant>,
    skipped: u64,
}

impl Throttle {
    /// Logs a warning, unless one was logged within the last second. The next then counts it.
    pub fn warn(&mut self, now: Instant, message: Arguments) {
        if self.next.is_some_and(|next| now < next) {
            self.skipped += 1;
            return;
        }
        self.next = Some(now + INTERVAL);
        match std::mem::take(&mut self.skipped) {
            0 => log::warn!("{message}"),
            skipped => log::warn!("{message}; {skipped} earlier lines like this were left out"),
        }
    }
}
