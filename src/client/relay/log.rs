//! The relay's log, for what a remote or a caller can make happen again and again.

use std::fmt::Arguments;
use std::hash::Hash;
use std::sync::LazyLock;
use std::time::Instant;

use parking_lot::Mutex;

use crate::client::error::log_line;
use crate::observe::{OncePerTopic, Throttle, WARNING_PREFIX};

static THROTTLE: LazyLock<Mutex<Throttle<10>>> = LazyLock::new(Mutex::default);
static TOPICS: LazyLock<OncePerTopic> = LazyLock::new(OncePerTopic::default);

pub fn log_sparingly(line: &str) {
    if let Some(line) = THROTTLE.lock().pass(Instant::now(), format_args!("{line}")) {
        log_line(&line);
    }
}

/// For a habit of the remote's.
pub fn log_once(topic: impl Hash, line: Arguments) {
    TOPICS.pass(topic, line).inspect(|line| log_line(&format!("{WARNING_PREFIX}{line}")));
}
