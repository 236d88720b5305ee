//! A loop's timer, as a timeout on its poll. It gives no event.

use std::io;
use std::time::{Duration, Instant};

use mio::{Registry, Token};

/// macOS refuses a timeout whose seconds do not fit in 32 bits.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Timer {
    expires_at: Option<Instant>,
}

impl Timer {
    pub fn new(_registry: &Registry, _token: Token) -> io::Result<Timer> {
        Ok(Timer { expires_at: None })
    }

    /// Replaces any earlier setting.
    pub fn set(&mut self, wait: Duration) {
        self.expires_at = Instant::now().checked_add(wait);
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.expires_at.map(|at| at.saturating_duration_since(Instant::now()).min(LONGEST_SLEEP))
    }

    /// Whether it has expired since this was last asked.
    pub fn take_expiry(&mut self, now: Instant) -> bool {
        self.expires_at.take_if(|at| *at <= now).is_some()
    }
}
