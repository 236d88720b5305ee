//! The relay's log, for what a remote or a caller can make happen again and again.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::client::error::log_line;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: usize = 10;

/// When the period began, and how many lines have come in it.
static RECENT: Mutex<Option<(Instant, usize)>> = Mutex::new(None);

pub fn log_sparingly(line: &str) {
    let mut recent = RECENT.lock();
    recent.take_if(|(since, _)| since.elapsed() > PERIOD);
    let (_, lines) = recent.get_or_insert_with(|| (Instant::now(), 0));
    *lines += 1;
    match *lines {
        ..LINES_PER_PERIOD => log_line(line),
        LINES_PER_PERIOD => log_line(&format!("{line}; further lines are left out for a while")),
        _ => {}
    }
}
