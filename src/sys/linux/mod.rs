//! The calls and flags that are particular to Linux.

mod sandbox;
mod tags;
mod timer;

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, SendAncillaryBuffer, SendFlags, SocketFlags};

pub use crate::sys::procfs::{
    confinement, footprint, peer_process, peer_user, processes, resident, ticks,
};
pub use sandbox::{check_sandbox, enter_sandbox};
pub use tags::*;
pub use timer::Timer;

/// Accepts a connection that is non-blocking and closed on exec. A Unix socket has no address.
/// A TCP socket sends without delay, as its listener does. It need not wait for a spawn.
pub fn accept(listener: &OwnedFd, _wait: Duration) -> Result<(OwnedFd, Option<IpAddr>), Errno> {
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

/// Whether watching a socket for input alone shows that both of its ways are shut.
pub const READERS_SEE_CLOSE: bool = true;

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

/// How many bytes wait in a pipe, given either end.
pub fn unread_in_pipe(pipe: BorrowedFd) -> u64 {
    rustix::io::ioctl_fionread(pipe).unwrap_or(0)
}

/// The most descriptors that the kernel gives a process, where its limit may say more.
pub fn descriptor_cap() -> Option<u64> {
    None
}

/// Starts a process that gets no descriptor but those that `command` names. Any thread may call it.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    command.spawn()
}

/// Makes this process the parent of its descendants' orphans. `false` if the system cannot.
pub fn adopt_orphans() -> io::Result<bool> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(true)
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

/// The address of a Unix socket that has a name and no path.
pub fn abstract_address(name: &[u8]) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}

/// Sets the name that `ps` shows and `killall` matches.
pub fn rename_process(name: &CStr) {
    let _ = rustix::thread::set_name(name);
}

/// The path of the running program, which stays good when its file is removed.
pub const RUNNING_IMAGE: Option<&str> = Some("/proc/self/exe");

/// The path of this program's file, with no symbolic link in it.
pub fn find_executable() -> io::Result<PathBuf> {
    std::env::current_exe().or_else(|_| started_from()?.canonicalize())
}

/// The path that was given to `exec`. Finding it needs no /proc.
fn started_from() -> io::Result<PathBuf> {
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

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixDatagram;

    use super::*;
    use crate::sys::common::notify_at;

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
