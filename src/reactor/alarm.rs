//! A loop's one timer. Deadlines are found by sweeping tables, so that a call sets none; the
//! sweeps are spaced to take a twentieth of the loop's time at most.

use std::time::{Duration, Instant};

use mio::Interest;

use super::source::Source;
use super::turn::Turn;
use crate::sys::Timer;

const MIN_REST: Duration = Duration::from_millis(5);
/// Bounded, because a sweep that seems long may only have been descheduled.
const MAX_REST: Duration = Duration::from_millis(500);

pub struct Alarm {
    timer: Timer,
    /// The deadline that the timer is set for.
    due: Option<Instant>,
    not_before: Instant,
}

impl Alarm {
    pub fn new(turn: &Turn) -> std::io::Result<Alarm> {
        let timer = Timer::new()?;
        turn.watch(&timer, Source::Alarm, Interest::READABLE)?;
        Ok(Alarm { timer, due: None, not_before: Instant::now() })
    }

    /// Makes it ring at the earlier deadline or soon after, unless it is set for an earlier one.
    pub fn set(&mut self, one: Option<Instant>, other: Option<Instant>, now: Instant) {
        for at in [one, other].into_iter().flatten() {
            if self.due.is_none_or(|due| at < due) {
                self.due = Some(at);
                self.timer.set(at.max(self.not_before).saturating_duration_since(now));
            }
        }
    }

    /// It has rung, and the work that began at `started` is done.
    pub fn rest(&mut self, started: Instant) {
        self.due = None;
        self.not_before = started + (20 * started.elapsed()).clamp(MIN_REST, MAX_REST);
    }
}
