//! Other processes: the system's table of them, and the tags that say whose they are.
//!
//! A tag is a process's soft limit on file locks, which Linux has not enforced since 2.4. It is
//! inherited through `fork`, `exec` and `setsid`. A variable would do less well: `env -i` drops it,
//! a program that sets its title overwrites it, and a program that guards its memory hides it.

use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, getpid, getrlimit, kill_process, pidfd_open,
    pidfd_send_signal, setrlimit, test_kill_process,
};

use super::clock;
use crate::sys::Process;

/// Makes this process the parent of its descendants' orphans.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(getpid()))?)
}

/// Gives this tag, or none, to the process that `spawn` starts and to all its descendants. No other
/// thread may spawn meanwhile.
pub fn with_tag<T>(tag: Option<u64>, spawn: impl FnOnce() -> T) -> T {
    let own = getrlimit(Resource::Locks);
    let _ = setrlimit(Resource::Locks, Rlimit { current: tag.or(own.maximum), ..own });
    let spawned = spawn();
    let _ = setrlimit(Resource::Locks, own);
    spawned
}

/// Fails if a process could not be given this tag, or not be found by it.
pub fn check_tags(tag: u64) -> io::Result<()> {
    check_proc()?;
    if with_tag(Some(tag), || tag_of(getpid())) != Some(tag) {
        return Err(io::Error::other("the limit on file locks cannot be raised (ulimit -Hx)"));
    }
    Ok(())
}

/// The pid and the tag of each process whose tag is wanted, zombies included.
pub fn tagged(is_wanted: &dyn Fn(u64) -> bool) -> io::Result<Vec<(u32, u64)>> {
    let with_tag = |pid: u32| Some((pid, tag_of(Pid::from_raw(pid as i32)?)?));
    Ok(pids()?.filter_map(with_tag).filter(|&(_, tag)| is_wanted(tag)).collect())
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

/// Every process that we can see.
pub fn processes() -> io::Result<Vec<Process>> {
    let row = |pid| parse_stat(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?);
    Ok(pids()?.filter_map(row).collect())
}

fn pids() -> io::Result<impl Iterator<Item = u32>> {
    check_proc()?;
    Ok(fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

fn check_proc() -> io::Result<()> {
    match fs::read_link("/proc/self") {
        Ok(own) if own.as_os_str() == std::process::id().to_string().as_str() => Ok(()),
        Ok(_) => Err(io::Error::other("/proc belongs to another PID namespace")),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot read /proc: {error}"))),
    }
}

fn parse_stat(pid: u32, stat: &[u8]) -> Option<Process> {
    // A process chooses its own name, which may hold spaces and parentheses.
    let after_name = str::from_utf8(&stat[memchr::memrchr(b')', stat)? + 1..]).ok()?;
    let mut fields = after_name.split_ascii_whitespace().skip(1);
    Some(Process {
        pid,
        parent: fields.next()?.parse().ok()?,
        group: fields.next()?.parse().ok()?,
        session: fields.next()?.parse().ok()?,
        started: fields.nth(15)?.parse().ok()?,
    })
}

/// The time since boot, in the unit in which the kernel says when a process started.
pub fn ticks() -> u64 {
    // SAFETY: it takes no pointer.
    let per_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) } as u128;
    (clock(libc::CLOCK_BOOTTIME).as_nanos() * per_second / 1_000_000_000) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_forge_its_row_with_its_name() {
        let stat = b"7 (a\xff) S 1 1 (b) S 3 4 5 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 999 0 0\n";
        let row = Process { pid: 7, parent: 3, group: 4, session: 5, started: 999 };
        assert_eq!(parse_stat(7, stat), Some(row));
    }

    #[test]
    fn a_start_time_is_on_the_clock_of_ticks() {
        let before = ticks();
        let mut command = std::process::Command::new("sh");
        let mut child = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
        let after = ticks();
        let row = processes().unwrap().into_iter().find(|row| row.pid == child.id()).unwrap();
        child.wait().unwrap();
        assert_eq!(row.parent, std::process::id());
        assert!((before..=after).contains(&row.started), "{before} {row:?} {after}");
    }
}
