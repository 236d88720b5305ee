//! The calls that are the same on every system.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::system::{abstract_address, descriptor_cap};

/// How many descriptors this process may have open.
pub fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile)
        .current
        .into_iter()
        .chain(descriptor_cap())
        .min()
        .unwrap_or(u64::MAX)
}

/// Raises the soft limit on descriptors as far as is allowed.
pub fn raise_descriptor_limit() {
    // Children inherit the limit, and some close every descriptor below it, one at a time.
    const ENOUGH: u64 = 1 << 20;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.into_iter().chain(descriptor_cap()).fold(ENOUGH, u64::min);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// A child that has ended. It is not reaped, so its pid and its group's id stay reserved.
/// The error says that there are no children at all.
pub fn peek_ended_child() -> io::Result<Option<u32>> {
    loop {
        // macOS reports a stopped child whether or not it is asked to, so every system is asked.
        match wait(libc::P_ALL, 0, libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT)? {
            // Unless the report is taken, it comes again and hides the others.
            Some((pid, libc::CLD_STOPPED)) => drop(wait(libc::P_PID, pid, libc::WSTOPPED)),
            report => return Ok(report.map(|(pid, _)| pid)),
        }
    }
}

/// The pid of a child that has something to report, and what that is. It does not block.
fn wait(kind: libc::idtype_t, id: u32, options: i32) -> io::Result<Option<(u32, i32)>> {
    // SAFETY: all zeroes is a valid `siginfo_t`, and `waitid` either fills in `si_pid` or, when
    // there is no report, leaves it zero.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        if libc::waitid(kind, id, &mut info, options | libc::WNOHANG) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok((info.si_pid() != 0).then(|| (info.si_pid() as u32, info.si_code)))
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

/// Makes this process a daemon, in a session of its own and no descendant of whoever started it,
/// with no descriptor but the first three. It must have one thread, and own no descriptor yet.
pub fn detach() -> io::Result<()> {
    // SAFETY: with no other thread, the copy can go on as this process would have.
    match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => rustix::process::setsid()?,
        // SAFETY: it takes no pointer, and does not return.
        _ => unsafe { libc::_exit(0) },
    };
    for fd in further_descriptors() {
        // SAFETY: nothing in this process owns it. It was inherited, or is the listing's and closed.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// This process's descriptors but the first three. One is the listing's own, and is now closed.
pub fn further_descriptors() -> Vec<i32> {
    let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    open.filter_map(|fd| fd.file_name().to_str()?.parse().ok()).filter(|&fd| fd > 2).collect()
}

/// Moves stdin to a descriptor that no child inherits, and puts /dev/null in its place.
pub fn take_stdin() -> io::Result<OwnedFd> {
    let stdin = rustix::stdio::stdin().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(stdin)
}

/// The descriptors that a service manager has passed to this process, now closed on exec. It may be
/// called once, before this process has opened any of its own.
pub fn activated_sockets() -> io::Result<Vec<OwnedFd>> {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    if number("LISTEN_PID") != Some(std::process::id()) {
        return Ok(Vec::new());
    }
    let count =
        number("LISTEN_FDS").ok_or_else(|| io::Error::other("their number is not given"))?;
    // SAFETY: the first call fails for a descriptor that is not open. Any other was inherited, so
    // nothing in this process owns it.
    let take = |fd| unsafe {
        match libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(OwnedFd::from_raw_fd(fd)),
        }
    };
    (3..).take(count as usize).map(take).collect()
}

/// Tells systemd of a change of state, such as `READY=1`, if it has asked to be told.
pub fn notify(state: &str) {
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET")
        && let Err(error) = notify_at(&socket, state)
    {
        log::warn!("cannot send {state:?} to NOTIFY_SOCKET: {error}");
    }
}

pub fn notify_at(socket: &OsStr, state: &str) -> io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => abstract_address(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    let mut message = state.to_owned();
    if state == "RELOADING=1" {
        // `Type=notify-reload` ignores one that has no time.
        message += &format!("\nMONOTONIC_USEC={}", clock(libc::CLOCK_MONOTONIC).as_micros());
    }
    let sender = UnixDatagram::unbound()?;
    sender.set_write_timeout(Some(Duration::from_secs(1)))?;
    sender.send_to_addr(message.as_bytes(), &address).map(drop)
}

/// rustix would call the vDSO, and crashes finding it under valgrind.
pub fn clock(id: libc::clockid_t) -> Duration {
    // SAFETY: all zeroes is a valid `timespec`, and the call writes nothing else.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(id, &mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// What a sandbox may do with a file, or with all in a directory. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileAccess {
    List,
    /// And execute.
    Read,
    Write,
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

/// The memory of a process, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Footprint {
    /// With its share of the pages that others use too, so that a sum counts no page twice.
    pub total: u64,
    /// The part that another copy of the program would need again: all but the pages of files,
    /// whether it is in memory or swapped out.
    pub private: u64,
}

impl std::ops::AddAssign for Footprint {
    fn add_assign(&mut self, other: Footprint) {
        (self.total, self.private) = (self.total + other.total, self.private + other.private);
    }
}
