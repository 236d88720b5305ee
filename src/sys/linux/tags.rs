//! The tags that say whose a process is.
//!
//! A tag is a process's soft limit on file locks, which Linux has not enforced since 2.4. It is
//! inherited through `fork`, `exec` and `setsid`. A variable would do less well: `env -i` drops it,
//! a program that sets its title overwrites it, and a program that guards its memory hides it.

use std::process::{Child, Command};
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, getpid, getrlimit, kill_process, pidfd_open,
    pidfd_send_signal, setrlimit, test_kill_process,
};

use crate::sys::procfs;

/// Gives this tag to a new process and to all its descendants. No other thread may spawn meanwhile.
pub fn spawn_tagged(command: &mut Command, tag: u64) -> io::Result<Child> {
    with_tag(tag, || command.spawn())
}

fn with_tag<T>(tag: u64, run: impl FnOnce() -> T) -> T {
    let own = getrlimit(Resource::Locks);
    let _ = setrlimit(Resource::Locks, Rlimit { current: Some(tag), ..own });
    let result = run();
    let _ = setrlimit(Resource::Locks, own);
    result
}

/// Fails if a process could not be given this tag, or not be found by it.
pub fn check_tags(tag: u64) -> io::Result<()> {
    procfs::check()?;
    if with_tag(tag, || tag_of(getpid())) != Some(tag) {
        return Err(io::Error::other("the limit on file locks cannot be raised (ulimit -Hx)"));
    }
    Ok(())
}

/// The pid and the tag of each process whose tag is wanted, zombies included.
pub fn tagged(is_wanted: &dyn Fn(u64) -> bool) -> io::Result<Vec<(u32, u64)>> {
    let with_tag = |pid: u32| Some((pid, tag_of(Pid::from_raw(pid as i32)?)?));
    Ok(procfs::pids()?.filter_map(with_tag).filter(|&(_, tag)| is_wanted(tag)).collect())
}

/// Signals the process that has this pid now, if it has this tag.
pub fn signal_tagged(pid: u32, tag: u64, signal: Signal) {
    let Some(pid) = Pid::from_raw(pid as i32) else { return };
    // The descriptor keeps to one process, even if the pid is reused after the tag has been read.
    let process = pidfd_open(pid, PidfdFlags::empty());
    if tag_of(pid) == Some(tag) {
        let _ = match process {
            Ok(process) => pidfd_send_signal(process, signal),
            Err(Errno::SRCH) => Ok(()),
            // A kernel before 5.3, or no descriptor to spare.
            Err(_) => kill_process(pid, signal),
        };
    }
}

/// `None` for a process that has gone, or that we could not signal.
fn tag_of(pid: Pid) -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: with no new limit the call only fills in `limit`, which is valid.
    let failed = unsafe {
        libc::prlimit64(pid.as_raw_pid(), libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit) != 0
    };
    if !failed {
        return Some(limit.rlim_cur);
    }
    // The call refuses a process with other ids, such as a setgid ssh-agent. /proc does not.
    test_kill_process(pid).ok()?;
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    limits.split_once("Max file locks")?.1.split_ascii_whitespace().next()?.parse().ok()
}
