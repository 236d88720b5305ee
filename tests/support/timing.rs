//! For tests in which a good step has to beat a short time limit, as it may not on a busy machine.
//! Such a test runs again, but only when the clock shows that the limit can be the cause.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use super::DEADLINE;

/// How long standpipe waits for the reply to a probe before it sends `initialize` too.
pub const PROBE_WAIT: Duration = Duration::from_secs(2);
/// How long it waits for a newer copy of a list, or for a list to check a call's headers against.
pub const REFRESH_WAIT: Duration = Duration::from_secs(2);
/// How long a question waits for its owner to become certain.
pub const OWNER_WAIT: Duration = Duration::from_secs(5);
/// How long a child has between the end of its input and SIGTERM.
pub const STOP_GRACE: Duration = Duration::from_secs(2);

/// Runs a test with a limit of `first_seconds`, and with twice the limit each time that it gives
/// `None`. It gets the limit both as a duration and as a setting's value.
#[track_caller]
pub fn with_growing_limit(first_seconds: u64, test: impl Fn(Duration, &str) -> Option<()>) {
    let mut limit = Duration::from_secs(first_seconds);
    while test(limit, &format!("{}s", limit.as_secs())).is_none() {
        assert!(limit * 2 < DEADLINE, "even a limit of {limit:?} was too short");
        limit *= 2;
    }
}

/// Runs steps that have to finish within `limit`. If they take longer this gives `None`, whether
/// they passed or not. If they fail sooner, so does the test.
pub fn within<T>(limit: Duration, steps: impl FnOnce() -> T) -> Option<T> {
    let start = Instant::now();
    let outcome = catch_unwind(AssertUnwindSafe(steps));
    (start.elapsed() < limit).then(|| outcome.unwrap_or_else(|panic| resume_unwind(panic)))
}

/// Runs a test that has to beat one of the waits above, which no setting changes. A run that fails
/// after taking longer than `wait` is repeated, until the [`DEADLINE`].
pub fn retry_if_slower_than(wait: Duration, test: impl Fn()) {
    let first = Instant::now();
    loop {
        let start = Instant::now();
        let Err(panic) = catch_unwind(AssertUnwindSafe(&test)) else { return };
        if start.elapsed() < wait || first.elapsed() > DEADLINE {
            resume_unwind(panic);
        }
    }
}
