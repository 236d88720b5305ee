//! The calls that are the same on every system.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft limit on descriptors as far as is allowed, and returns it.
pub fn raise_descriptor_limit() -> u64 {
    // Children inherit the limit, and some close every descriptor below it, one at a time.
    const ENOUGH: u64 = 1 << 20;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.unwrap_or(u64::MAX);
    let wanted = maximum.unwrap_or(u64::MAX).min(ENOUGH).max(current);
    match setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }) {
        Ok(()) => wanted,
        Err(_) => current,
    }
}

/// A child that has ended. It is not reaped, so its pid and its group's id stay reserved.
/// The error says that there are no children at all.
pub fn peek_ended_child() -> io::Result<Option<u32>> {
    // SAFETY: all zeroes is a valid `siginfo_t`, and `waitid` either fills in `si_pid` or, when
    // no child has ended, leaves it zero.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        if libc::waitid(libc::P_ALL, 0, &mut info, options) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Some(info.si_pid() as u32).filter(|&pid| pid != 0))
    }
}

/// Ignores the signals that people, terminals and service managers send to end or pause a job.
pub fn ignore_job_signals() {
    use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2};
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2] {
        // SAFETY: no handler is installed, so no code runs in a signal's context.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// One row of the system's table of processes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    /// On the clock of `sys::ticks`.
    pub started: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_returned_is_the_limit_in_force() {
        assert_eq!(Some(raise_descriptor_limit()), getrlimit(Resource::Nofile).current);
    }
}
