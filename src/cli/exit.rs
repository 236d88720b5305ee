//! How a verb fails: its exit status and message. Printing to stdout is here because it can fail.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use crate::client::{Error, log_line};

// From sysexits.h.
pub const USAGE: u8 = 64;
pub const UNAVAILABLE: u8 = 69;
pub const IO_ERROR: u8 = 74;
pub const CONFIG: u8 = 78;

/// An early end: the status, and the lines that are still to be written to stderr.
pub struct Exit {
    pub status: u8,
    pub lines: Vec<String>,
}

impl Exit {
    pub fn new(status: u8, message: String) -> Exit {
        Exit { status, lines: vec![message] }
    }

    pub fn config(message: String) -> Exit {
        Exit::new(CONFIG, message)
    }
}

impl From<Error> for Exit {
    fn from(error: Error) -> Exit {
        match error {
            Error::Interrupted(signal) => Exit { status: 128 + signal as u8, lines: Vec::new() },
            Error::Refused(message) => Exit::new(1, message),
            Error::Usage(message) => Exit::new(USAGE, message),
            Error::Unavailable(message) => Exit::new(UNAVAILABLE, message),
            Error::Output(error) => Exit::new(IO_ERROR, format!("stdout: {error}")),
            Error::Config(message) => Exit::config(message),
        }
    }
}

/// Writes a failure's lines to stderr, after the name of `program`.
pub fn report(program: &str, result: Result<(), Exit>) -> ExitCode {
    let Err(Exit { status, lines }) = result else { return ExitCode::SUCCESS };
    lines.iter().for_each(|line| log_line(&format!("{program}: {line}")));
    ExitCode::from(status)
}

/// Writes to stdout. It is not a failure if the reader has closed the pipe, as `head` does.
pub fn print(text: &str) -> Result<(), Exit> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Exit::new(IO_ERROR, format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}
