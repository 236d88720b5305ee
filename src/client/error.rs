//! How the verbs report on stderr, and which exit status each kind of failure gives.

use std::io::Write;
use std::process::ExitCode;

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

pub fn exit(program: &str, outcome: Result<(), Error>) -> ExitCode {
    let (status, message) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Error::Interrupted(signal)) => return ExitCode::from(128 + signal as u8),
        Err(Error::Refused(message)) => (1, message),
        Err(Error::Usage(message)) => (64, message),
        Err(Error::Unavailable(message)) => (69, message),
        Err(Error::Output(error)) => (74, format!("stdout: {error}")),
        Err(Error::Config(message)) => (78, message),
    };
    log_line(&format!("{program}: {message}"));
    ExitCode::from(status)
}

/// Writes one line to stderr. A failure is ignored, since it could not be reported.
pub fn log_line(line: &str) {
    let _ = std::io::stderr().write_all(format!("{}\n", printable(line)).as_bytes());
}

/// Replaces control characters, so that a server's text is one line with no terminal escapes.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}
