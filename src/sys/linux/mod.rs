//! The calls and flags that are particular to Linux.

mod processes;

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, SendAncillaryBuffer, SendFlags, SocketFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

pub use processes::*;

/// Accepts a connection that is non-blocking and closed on exec. A Unix socket has no address.
pub fn accept(listener: &OwnedFd) -> Result<(OwnedFd, Option<IpAddr>), Errno> {
    let (fd, peer) = net::acceptfrom_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
    Ok((fd, peer.and_then(|peer| std::net::SocketAddr::try_from(peer).ok()).map(|peer| peer.ip())))
}

/// Writes to a socket. A peer that has gone gives an error, and never SIGPIPE.
#[inline]
pub fn send(socket: &OwnedFd, slices: &[IoSlice]) -> Result<usize, Errno> {
    match slices {
        [only] => net::send(socket, only, SendFlags::NOSIGNAL),
        _ => net::sendmsg(socket, slices, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL),
    }
}

/// What a pipe holds until it is grown.
pub const PIPE_SIZE: usize = 64 * 1024;
/// Once a user's pipes hold 64 MiB, the kernel makes every new one tiny.
const MAX_GROWN_PIPES: usize = 24;
static GROWN_PIPES: AtomicUsize = AtomicUsize::new(0);

/// Keeps a grown pipe counted, until it is dropped with the pipe.
pub struct GrownPipe(());

/// Grows a pipe to 1 MiB, unless too many are grown. A refusal costs only speed.
#[cold]
pub fn grow_pipe(pipe: BorrowedFd) -> Option<GrownPipe> {
    GROWN_PIPES.fetch_update(Relaxed, Relaxed, |n| (n < MAX_GROWN_PIPES).then_some(n + 1)).ok()?;
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20);
    Some(GrownPipe(()))
}

impl Drop for GrownPipe {
    fn drop(&mut self) {
        GROWN_PIPES.fetch_sub(1, Relaxed);
    }
}

/// A descriptor that becomes readable at a set time. It is cheaper than a timeout on the poll,
/// which sets and clears a kernel timer each time that the loop sleeps.
pub struct Timer(OwnedFd);

impl Timer {
    pub fn new() -> io::Result<Timer> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        Ok(Timer(timerfd_create(TimerfdClockId::Monotonic, flags)?))
    }

    /// Replaces any earlier setting.
    pub fn set(&self, wait: Duration) {
        // Zero would turn it off.
        let wait = wait.clamp(Duration::from_nanos(1), Duration::from_secs(u32::MAX.into()));
        let it_value = Timespec { tv_sec: wait.as_secs() as _, tv_nsec: wait.subsec_nanos() as _ };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once);
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Gives the heap's free pages back to the system.
pub fn release_memory() {
    // SAFETY: it takes no pointer, and locks each arena that it visits.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Fixes glibc's thresholds. Left alone they rise to the largest buffer ever freed, and each
/// thread then keeps twice that for good. Call it before starting threads.
pub fn tune_allocator() {
    // SAFETY: it takes no pointer, and only sets parameters.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// Tells systemd of a change of state, such as `READY=1`, if it has asked to be told.
pub fn notify(state: &str) {
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET")
        && let Err(error) = notify_at(&socket, state)
    {
        log::warn!("cannot send {state:?} to NOTIFY_SOCKET: {error}");
    }
}

fn notify_at(socket: &OsStr, state: &str) -> io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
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

/// Sets the name that `ps` shows and `killall` matches.
pub fn rename_process(name: &CStr) {
    let _ = rustix::thread::set_name(name);
}

/// The path of the running program, which stays good when its file is removed.
pub const RUNNING_IMAGE: Option<&str> = Some("/proc/self/exe");

/// The path that was given to `exec`. Finding it needs no /proc.
pub fn started_from() -> io::Result<PathBuf> {
    // SAFETY: the value is zero, or points to a C string that the kernel put on the first stack.
    let path = unsafe {
        let path = libc::getauxval(libc::AT_EXECFN) as *const libc::c_char;
        (!path.is_null()).then(|| CStr::from_ptr(path))
    };
    Ok(OsStr::from_bytes(path.ok_or(io::ErrorKind::NotFound)?.to_bytes()).into())
}

/// A file that has no path and lives in memory.
pub fn memory_file(name: &CStr) -> io::Result<File> {
    Ok(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

/// rustix would call the vDSO, and crashes finding it under valgrind.
fn clock(id: libc::clockid_t) -> Duration {
    // SAFETY: all zeroes is a valid `timespec`, and the call writes nothing else.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(id, &mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_grows() {
        let (reader, writer) = io::pipe().unwrap();
        grow_pipe(writer.as_fd());
        assert_eq!(rustix::pipe::fcntl_getpipe_size(reader), Ok(1 << 20));
    }

    #[test]
    fn systemd_is_told_by_path_or_by_abstract_name() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("notify");
        let name = path.to_str().unwrap();
        let by_name = SocketAddr::from_abstract_name(name).unwrap();
        for (socket, variable) in [
            (UnixDatagram::bind(&path).unwrap(), name.to_owned()),
            (UnixDatagram::bind_addr(&by_name).unwrap(), format!("@{name}")),
        ] {
            let told = |state| {
                notify_at(variable.as_ref(), state).unwrap();
                let mut buf = [0; 100];
                let len = socket.recv(&mut buf).unwrap();
                String::from_utf8(buf[..len].to_vec()).unwrap()
            };
            assert_eq!(told("READY=1"), "READY=1");
            assert!(told("RELOADING=1").starts_with("RELOADING=1\nMONOTONIC_USEC="));
        }
    }
}
