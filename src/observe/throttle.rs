//! Warnings that a peer can cause at will, which must not flood the log.

use std::fmt::Arguments;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);

/// Lets `LINES` lines a second through. The first after a gap says how many were left out.
#[derive(Default)]
pub struct Throttle<const LINES: usize = 1> {
    period_ends: Option<Instant>,
    passed: usize,
    skipped: u64,
}

impl<const LINES: usize> Throttle<LINES> {
    /// The line to log, unless there have been too many.
    pub fn pass(&mut self, now: Instant, message: Arguments) -> Option<String> {
        if self.period_ends.is_none_or(|end| now >= end) {
            (self.period_ends, self.passed) = (Some(now + PERIOD), 0);
        }
        if self.passed == LINES {
            self.skipped += 1;
            return None;
        }
        self.passed += 1;
        Some(match std::mem::take(&mut self.skipped) {
            0 => message.to_string(),
            skipped => format!("{message}; {skipped} earlier lines like this were left out"),
        })
    }

    pub fn warn(&mut self, now: Instant, message: Arguments) {
        if let Some(line) = self.pass(now, message) {
            log::warn!("{line}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_past_the_limit_are_counted_in_the_next_period() {
        let (mut throttle, start) = (Throttle::<2>::default(), Instant::now());
        let lines = [0, 0, 0, 999, 1000].map(|ms| {
            throttle.pass(start + Duration::from_millis(ms), format_args!("x")).unwrap_or_default()
        });
        assert_eq!(lines, ["x", "x", "", "", "x; 2 earlier lines like this were left out"]);
    }
}
