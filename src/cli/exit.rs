//! How a verb fails: its exit status and message. Printing to stdout is here because it can fail.

use std::io::{ErrorKind, Write};

// From sysexits.h.
pub const USAGE: u8 = 64;
pub const UNAVAILABLE: u8 = 69;
pub const IO_ERROR: u8 = 74;
pub const CONFIG: u8 = 78;

/// A failure, and the status that it ends the program with.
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

/// Writes to stdout. It is not a failure if the reader has closed the pipe, as `head` does.
pub fn print(text: &str) -> Result<(), Exit> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Exit::new(IO_ERROR, format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}
