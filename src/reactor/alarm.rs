//! A loop's one timer. Deadlines are found by sweeping tables, so that a call sets none; the
//! sweeps are spaced to take a twentieth of the loop's time at most.
//!
//! What has arrived in time must not time out. So when the timer has rung, the sweep waits until
//! the loop has read all that was ready.

use std::time::{Duration, Instant};

use super::source::Source;
use super::turn::Turn;
use crate::sys::Timer;

const MIN_REST: Duration = Duration::from_millis(5);
/// Bounded, because a sweep that seems long may only have been descheduled.
const MAX_REST: Duration = Duration::from_millis(500);
/// How long a sweep waits for a loop that never runs out of input.
const PATIENCE: Duration = Duration::from_millis(250);
/// One turn counts for no more of that, since it too may only have been descheduled.
const LONGEST_TURN: Duration = Duration::from_millis(25);
/// A loop that is this late was not running. Its children may have been stopped with it, or have
/// filled their pipes, so they get some time to finish what they were writing.
const STALL: Duration = Duration::from_millis(500);
const GRACE: Duration = Duration::from_secs(1);

pub struct Alarm {
    timer: Timer,
    state: State,
    not_before: Instant,
    /// The sweep that is due has been put off once for a stall.
    had_grace: bool,
}

#[derive(Clone, Copy)]
enum State {
    Unset,
    Set { deadline: Instant, rings_at: Instant },
    Rung { last_seen: Instant, waited: Duration },
}

impl Alarm {
    pub fn new(turn: &Turn) -> std::io::Result<Alarm> {
        let timer = turn.new_timer(Source::Alarm)?;
        Ok(Alarm { timer, state: State::Unset, not_before: Instant::now(), had_grace: false })
    }

    /// Makes it ring at the earlier deadline or soon after, unless it is set for an earlier one.
    pub fn set(&mut self, one: Option<Instant>, other: Option<Instant>, now: Instant) {
        let Some(at) = [one, other].into_iter().flatten().min() else { return };
        match self.state {
            State::Set { deadline, .. } if deadline <= at => {}
            State::Rung { .. } => {}
            State::Unset | State::Set { .. } => {
                let rings_at = at.max(self.not_before).max(now);
                self.state = State::Set { deadline: at, rings_at };
                self.timer.set(rings_at - now);
            }
        }
    }

    /// How long the loop may sleep, on a system whose timer cannot wake it.
    pub fn poll_timeout(&self) -> Option<Duration> {
        self.timer.poll_timeout()
    }

    /// Called after each poll, for a system whose timer gives no event.
    pub fn ring_if_due(&mut self, now: Instant) {
        if self.timer.take_expiry(now) {
            self.ring();
        }
    }

    pub fn ring(&mut self) {
        if let State::Set { rings_at, .. } = self.state {
            self.state = State::Rung { last_seen: rings_at, waited: Duration::ZERO };
        }
    }

    pub fn has_rung(&self) -> bool {
        matches!(self.state, State::Rung { .. })
    }

    /// Asked at the end of each turn after the one in which it rang. If so, `rest` must follow.
    pub fn may_sweep(&mut self, has_read_all: bool, now: Instant) -> bool {
        let State::Rung { last_seen, waited } = self.state else { return false };
        let gap = now.saturating_duration_since(last_seen);
        if gap > STALL && !self.had_grace {
            (self.state, self.not_before, self.had_grace) = (State::Unset, now + GRACE, true);
            return false;
        }
        let waited = waited + gap.min(LONGEST_TURN);
        self.state = State::Rung { last_seen: now, waited };
        has_read_all || waited >= PATIENCE
    }

    /// The sweep that began at `started` is done.
    pub fn rest(&mut self, started: Instant) {
        (self.state, self.had_grace) = (State::Unset, false);
        self.not_before = started + (20 * started.elapsed()).clamp(MIN_REST, MAX_REST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An alarm that has rung, and when it was meant to.
    fn rung() -> (Alarm, Instant) {
        let timer = Timer::new(mio::Poll::new().unwrap().registry(), mio::Token(0)).unwrap();
        let at = Instant::now();
        let mut alarm = Alarm { timer, state: State::Unset, not_before: at, had_grace: false };
        alarm.set(Some(at), None, at);
        alarm.ring();
        (alarm, at)
    }

    #[test]
    fn unread_input_puts_a_sweep_off_but_not_for_ever() {
        let (mut alarm, at) = rung();
        let is_due = |turn: &u64| alarm.may_sweep(false, at + Duration::from_millis(*turn));
        assert_eq!((1..1000).find(is_due), Some(250));
        let (mut alarm, at) = rung();
        assert!(alarm.may_sweep(true, at));
    }

    #[test]
    fn a_stall_puts_a_sweep_off_once() {
        let (mut alarm, at) = rung();
        let woken = at + 100 * STALL;
        assert!(!alarm.may_sweep(true, woken));
        alarm.set(Some(at), None, woken);
        assert!(matches!(alarm.state, State::Set { rings_at, .. } if rings_at == woken + GRACE));
        alarm.ring();
        assert!(alarm.may_sweep(true, woken + 100 * STALL));
    }
}
