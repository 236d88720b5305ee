//! Slows the guessing of tokens on the page. After wrong ones every answer waits, a right one's too,
//! so that its speed tells nothing. Nobody is ever refused: behind a tunnel all share one address,
//! and a refusal would let a stranger lock the owner out.

use std::time::{Duration, Instant};

use crate::observe::Throttle;

const STEP: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(3);
const FORGET_AFTER: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub(super) struct Guesses {
    delay: Duration,
    last_wrong: Option<Instant>,
    warnings: Throttle,
}

impl Guesses {
    /// How long the answer to a guess must wait, which does not depend on the guess.
    pub(super) fn count(&mut self, is_right: bool, now: Instant) -> Duration {
        let is_recent = self.last_wrong.is_some_and(|at| now < at + FORGET_AFTER);
        let delay = if is_recent { self.delay } else { Duration::ZERO };
        if !is_right {
            (self.delay, self.last_wrong) = ((delay + STEP).min(MAX_DELAY), Some(now));
            self.warnings.warn(now, format_args!("--oauth: a wrong token was entered on the page"));
        }
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_guesses_slow_every_answer_up_to_a_limit_and_for_a_while() {
        let (mut guesses, now) = (Guesses::default(), Instant::now());
        assert_eq!(
            [false, true, false].map(|it| guesses.count(it, now)),
            [Duration::ZERO, STEP, STEP]
        );
        assert_eq!((0..99).map(|_| guesses.count(false, now)).max(), Some(MAX_DELAY));
        assert_eq!(guesses.count(true, now), MAX_DELAY);
        assert_eq!(guesses.count(true, now + FORGET_AFTER), Duration::ZERO);
    }
}
