//! The ways in which a verb fails, and how it reports on stderr.

use std::io::Write;

pub enum Error {
    /// The server or its tool answered with an error.
    Refused(String),
    Usage(String),
    Unavailable(String),
    Output(std::io::Error),
    Config(String),
    /// The verb was interrupted by this signal.
    Interrupted(i32),
}

/// Writes one line to stderr. A failure is ignored, since it could not be reported.
pub fn log_line(line: &str) {
    let _ = std::io::stderr().write_all(format!("{}\n", printable(line)).as_bytes());
}

/// Replaces control characters, so that a server's text is one line with no terminal escapes.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}
