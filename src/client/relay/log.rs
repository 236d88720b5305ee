//! The relay's log, for what a remote or a caller can make happen again and again.

use std::sync::LazyLock;
use std::time::Instant;

use parking_lot::Mutex;

use crate::client::error::log_line;
use crate::observe::Throttle;

static THROTTLE: LazyLock<Mutex<Throttle<10>>> = LazyLock::new(Mutex::default);

pub fn log_sparingly(line: &str) {
    if let Some(line) = THROTTLE.lock().pass(Instant::now(), format_args!("{line}")) {
        log_line(&line);
    }
}
