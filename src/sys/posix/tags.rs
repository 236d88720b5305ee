//! The tags that say whose a process is.
//!
//! A tag is a variable in the environment, since macOS shows no other mark that survives `fork`,
//! `exec` and `setsid`. It is lost on a process that is started without it or overwrites it, and it
//! is hidden on one that the system protects.

use std::io;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};

use super::native::{environment, pids};

const VARIABLE: &str = "STANDPIPE_TAG";

/// Gives this tag to a new process and to all its descendants.
pub fn spawn_tagged(command: &mut Command, tag: u64) -> io::Result<Child> {
    super::spawn(command.env(VARIABLE, tag.to_string()))
}

/// Fails if a process could not be found by its tag.
pub fn check_tags(_tag: u64) -> io::Result<()> {
    pids().and_then(|_| environment(std::process::id())).map(drop)
}

/// The pid and the tag of each live process whose tag is wanted.
pub fn tagged(is_wanted: &dyn Fn(u64) -> bool) -> io::Result<Vec<(u32, u64)>> {
    let with_tag = |pid| Some((pid, tag_of(pid)?));
    Ok(pids()?.filter_map(with_tag).filter(|&(_, tag)| is_wanted(tag)).collect())
}

/// Signals the process that has this pid now, if it has this tag. Pids are given out in rotation,
/// so one is not reused between the two calls.
pub fn signal_tagged(pid: u32, tag: u64, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid as i32).filter(|_| tag_of(pid) == Some(tag)) {
        let _ = kill_process(pid, signal);
    }
}

fn tag_of(pid: u32) -> Option<u64> {
    let variables = environment(pid).ok()?;
    let mut variables = variables.split(|&byte| byte == 0);
    let value = variables.find_map(|it| it.strip_prefix(VARIABLE.as_bytes())?.strip_prefix(b"="));
    str::from_utf8(value?).ok()?.parse().ok()
}
