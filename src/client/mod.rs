//! The verbs that call out: `connect` and its relay, `probe`, `call`, `status`, and the delegate.
//! They block, on threads of their own, and never run on a loop.

mod args;
mod connect;
mod delegate;
mod relay;
mod shell;
mod web;

use std::path::Path;
use std::process::ExitCode;

pub use args::{CallArgs, ConnectArgs, ProbeArgs, StatusArgs};
pub use connect::connect;
pub use delegate::delegate;
pub use relay::relay;
pub use shell::{call, probe, status};

/// What a relay would refuse in this URL or CA file.
pub fn vet_remote(url: &str, ca_file: Option<&Path>) -> Result<(), String> {
    web::parse_url(url)?;
    ca_file.map(web::read_roots).transpose().map(drop)
}

/// Why a verb gave up, which decides its exit status.
enum Stop {
    /// The server or its tool answered with an error.
    Refused(String),
    Usage(String),
    Unavailable(String),
    Output(std::io::Error),
    Config(String),
    /// By this signal.
    Interrupted(i32),
}

fn exit(program: &str, outcome: Result<(), Stop>) -> ExitCode {
    let (status, message) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Stop::Interrupted(signal)) => return ExitCode::from(128 + signal as u8),
        Err(Stop::Refused(message)) => (1, message),
        Err(Stop::Usage(message)) => (64, message),
        Err(Stop::Unavailable(message)) => (69, message),
        Err(Stop::Output(error)) => (74, format!("stdout: {error}")),
        Err(Stop::Config(message)) => (78, message),
    };
    note(&format!("{program}: {message}"));
    ExitCode::from(status)
}

/// Writes one line to stderr. Nobody is left to tell if that fails.
fn note(line: &str) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("{}\n", printable(line)).as_bytes());
}

/// A server's text as one line that cannot steer a terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}
