//! The verbs that call out: `connect` and its relay, `probe`, `call`, `login`, `status`, and the
//! delegate. They block, on threads of their own, and never run on a loop.

mod args;
mod connect;
mod delegate;
mod error;
mod http;
mod oauth;
mod relay;
mod settings;
mod share;
mod shell;

use std::path::Path;

pub use args::{CallArgs, ConnectArgs, ProbeArgs, StatusArgs};
pub use args::{ControlArgs, RestartArgs, TailArgs};
pub use args::{LoginArgs, LogoutArgs};
pub use connect::connect;
pub use delegate::{DelegateArgs, delegate};
pub use error::{Error, log_line, printable};
pub use oauth::{authorize, login, logout};
pub use relay::relay;
pub use share::{ShareArgs, share};
pub use shell::control::{reload, restart, stop, tail, upgrade};
pub use shell::{call, probe, status};

/// Fails if a relay would refuse this URL or CA file.
pub fn check_remote(url: &str, ca_file: Option<&Path>) -> Result<(), String> {
    http::parse_url(url)?;
    ca_file.map(|file| crate::config::read_roots(file, "ca-file")).transpose().map(drop)
}
