//! Signals and reaps processes by pid. It keeps no state, so the caller must know that a pid has
//! not been reused.

use std::fmt;
use std::time::Duration;

use rustix::process::{
    Pid, Signal, WaitOptions, getpgid, kill_process, kill_process_group, waitpid,
};

/// How long a child has to exit once its input is closed, and again after TERM.
pub const GRACE: Duration = Duration::from_secs(2);

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.code, self.signal) {
            (Some(code), _) => write!(f, "exit status {code}"),
            (None, Some(signal)) => write!(f, "signal {signal}"),
            (None, None) => f.write_str("an unknown status"),
        }
    }
}

/// Reaps a child that has ended, or is about to.
pub fn wait_for_exit(pid: u32) -> Exit {
    let wait = || waitpid(Pid::from_raw(pid as i32), WaitOptions::empty());
    let status = rustix::io::retry_on_intr(wait).ok().flatten().map(|(_, status)| status);
    Exit {
        code: status.and_then(|status| status.exit_status()),
        signal: status.and_then(|status| status.terminating_signal()),
    }
}

pub fn group_of(pid: u32) -> Option<u32> {
    let group = getpgid(Some(Pid::from_raw(pid as i32)?)).ok()?;
    Some(group.as_raw_pid() as u32)
}

pub fn signal_group(leader: u32, signal: Signal) {
    // To `kill`, group 1 means every process.
    if let Some(leader) = Pid::from_raw(leader as i32).filter(|pid| !pid.is_init()) {
        let _ = kill_process_group(leader, signal);
    }
}

pub fn kill_one(pid: u32) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        let _ = kill_process(pid, Signal::KILL);
    }
}
