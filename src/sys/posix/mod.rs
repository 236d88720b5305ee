//! The calls for macOS. They are POSIX wherever that serves, so that they run on Linux too. `native`
//! has the few things that POSIX has no call for.

#[cfg(any(target_os = "macos", test))]
mod arguments;
#[cfg_attr(target_os = "macos", path = "on_macos.rs")]
#[cfg_attr(target_os = "linux", path = "on_linux.rs")]
mod native;
mod tags;
mod timer;

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rustix::io::{Errno, FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::net;

pub use native::{
    confinement, descriptor_cap, footprint, peer_process, peer_user, processes, resident, ticks,
    unread_in_pipe,
};
pub use tags::*;
pub use timer::Timer;

/// A new descriptor is marked close-on-exec by a second call, and a process that is spawned between
/// the two keeps it. So spawns, with the pipes that they make, take turns with accepts.
static INHERITABLE: Mutex<()> = Mutex::new(());

/// Starts a process that gets no descriptor but those that `command` names. Any thread may call it.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    let turn = INHERITABLE.lock();
    let child = command.spawn();
    // A run of spawns must not shut the listeners out.
    MutexGuard::unlock_fair(turn);
    child
}

/// Accepts a connection that is non-blocking and closed on exec. A Unix socket has no address.
/// A TCP socket sends without delay. `BUSY` means that a spawn was in the way for all of `wait`,
/// and no event will say when it has ended.
pub fn accept(listener: &OwnedFd, wait: Duration) -> Result<(OwnedFd, Option<IpAddr>), Errno> {
    let turn = INHERITABLE.try_lock_for(wait).ok_or(Errno::BUSY)?;
    let (fd, peer) = net::acceptfrom(listener)?;
    fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
    drop(turn);
    ioctl_fionbio(&fd, true)?;
    let peer = peer.and_then(|peer| std::net::SocketAddr::try_from(peer).ok());
    if peer.is_some() {
        // It fails only for a client that has gone, which the first read shows.
        let _ = net::sockopt::set_tcp_nodelay(&fd, true);
    }
    Ok((fd, peer.map(|peer| peer.ip())))
}

/// Writes to a socket. A peer that has gone gives an error. On macOS there is no SIGPIPE either,
/// because the socket inherits `SO_NOSIGPIPE` from mio's listener.
#[inline]
pub fn send(socket: &OwnedFd, slices: &[IoSlice]) -> Result<usize, Errno> {
    rustix::io::writev(socket, slices)
}

/// The most that a pipe holds. On macOS it grows to this by itself.
pub const PIPE_SIZE: usize = 64 * 1024;

/// kqueue tells only the filter for writing that both ways of a socket are shut.
pub const READERS_SEE_CLOSE: bool = false;

pub enum GrownPipe {}

pub fn grow_pipe(_pipe: BorrowedFd) -> Option<GrownPipe> {
    None
}

/// An orphan always goes to the system's first process.
pub fn adopt_orphans() -> io::Result<bool> {
    Ok(false)
}

/// POSIX has no call for it.
pub fn release_memory() {}

/// POSIX has no call for it.
pub fn tune_allocator() {}

/// A process keeps the name of its file.
pub fn rename_process(_name: &CStr) {}

pub fn abstract_address(_name: &[u8]) -> io::Result<SocketAddr> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "a socket needs a path on this system"))
}

pub fn check_sandbox() -> io::Result<()> {
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "the sandbox needs Landlock, which only Linux has",
    ))
}

pub fn enter_sandbox(_grants: &[(PathBuf, super::FileAccess)], _network: bool) -> io::Result<()> {
    check_sandbox()
}

/// No path leads to the running program once its file is removed.
pub const RUNNING_IMAGE: Option<&str> = None;

/// The path of this program's file, with no symbolic link in it.
pub fn find_executable() -> io::Result<PathBuf> {
    std::env::current_exe()?.canonicalize()
}

/// A file that has no path. It is made in the temporary directory, because shared memory cannot be
/// read or written on macOS, only mapped.
pub fn memory_file(name: &CStr) -> io::Result<File> {
    let number = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    let directory = std::env::temp_dir();
    let path = directory.join(format!("standpipe-{}-{number:x}", name.to_string_lossy()));
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
    let file = file.map_err(|error| {
        let message = format!("cannot make a file in {directory:?} (TMPDIR): {error}");
        io::Error::new(error.kind(), message)
    })?;
    fs::remove_file(path)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn no_connection_is_accepted_during_a_spawn_and_none_is_lost() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let listener = OwnedFd::from(listener);
        let spawning = INHERITABLE.lock();
        let patient = listener.try_clone().unwrap();
        let patient = std::thread::spawn(move || crate::sys::tests::accept_next(&patient));
        assert_eq!(accept(&listener, Duration::from_millis(50)).err(), Some(Errno::BUSY));
        drop(spawning);
        assert!(patient.join().unwrap().1.is_some());
    }
}
