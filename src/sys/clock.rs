//! The wall clock, for times that are stored or shown to other processes.

use std::time::SystemTime;

/// Seconds since 1970, or 0 if the clock is set before that.
pub fn unix_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
