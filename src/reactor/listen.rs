//! Listening sockets. One loop has them all, and accepts for the others.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mio::Interest;
use mio::net::{TcpListener, UnixListener, UnixStream};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net;
use rustls::ServerConnection;

use super::conn::{Conn, ConnPermit};
use super::io::Socket;
use super::messages::Shared;
use super::source::Source;
use super::turn::Turn;
use crate::config::Listen;
use crate::observe::Throttle;
use crate::sys;

/// How many connections are accepted in one turn, from each listener.
const BUDGET: usize = 64;
/// The kernel lowers it to `somaxconn`.
const BACKLOG: i32 = 65_535;
const RETRY: Duration = Duration::from_millis(100);
/// How soon the backlog is looked at again, while too many connections are open to take another, or
/// a spawn is in the way.
const RETRY_SOON: Duration = Duration::from_millis(10);
/// How long an accept waits for a spawn. The first run of a program can take far longer.
const SPAWN_WAIT: Duration = Duration::from_millis(5);
/// The same for a listener that is closing, whose backlog gets no other chance.
const LAST_SPAWN_WAIT: Duration = Duration::from_secs(1);

pub struct Listener {
    fd: OwnedFd,
    /// With the port that was chosen.
    pub address: Listen,
    /// Whether a Unix socket's file goes when this does.
    owns_file: AtomicBool,
}

impl Listener {
    pub fn bind(address: &Listen) -> io::Result<Listener> {
        let owns_file = AtomicBool::new(true);
        let listener = match address {
            Listen::Tcp(address) => {
                let socket = TcpListener::bind(*address)?;
                // On Linux, accepted sockets inherit it.
                net::sockopt::set_tcp_nodelay(&socket, true)?;
                Listener {
                    address: Listen::Tcp(socket.local_addr()?),
                    fd: socket.into(),
                    owns_file,
                }
            }
            Listen::Unix(path) => {
                if is_dead_socket(path) {
                    std::fs::remove_file(path)?;
                }
                Listener {
                    fd: UnixListener::bind(path)?.into(),
                    address: address.clone(),
                    owns_file,
                }
            }
        };
        net::listen(&listener.fd, BACKLOG)?;
        Ok(listener)
    }

    /// Takes a socket that another process has made, and leaves its file to that process.
    pub fn inherit(fd: OwnedFd) -> io::Result<Listener> {
        let is_connected = !matches!(net::getpeername(&fd), Err(Errno::NOTCONN));
        if net::sockopt::socket_type(&fd)? != net::SocketType::STREAM || is_connected {
            return Err(io::Error::other("it is no listener: use ListenStream= and Accept=no"));
        }
        rustix::io::ioctl_fionbio(&fd, true)?;
        let address = match net::getsockname(&fd)? {
            unix if unix.address_family() == net::AddressFamily::UNIX => {
                let path = net::SocketAddrUnix::try_from(unix)?;
                Listen::Unix(OsStr::from_bytes(path.path_bytes().unwrap_or(b"@")).into())
            }
            other => {
                net::sockopt::set_tcp_nodelay(&fd, true)?;
                Listen::Tcp(other.try_into()?)
            }
        };
        Ok(Listener { fd, address, owns_file: AtomicBool::new(false) })
    }

    pub fn own_file(&self, owns: bool) {
        self.owns_file.store(owns, Relaxed);
    }

    /// `None` for a connection that was lost.
    fn accept(&self, wait: Duration, shared: &Shared, now: Instant) -> Result<Option<Conn>, Errno> {
        let (fd, peer) = match sys::accept(&self.fd, wait) {
            Err(Errno::INTR | Errno::CONNABORTED) => return Ok(None),
            accepted => accepted?,
        };
        // macOS gives no address for a client that has gone, which must not pass for a local one.
        if peer.is_none() && matches!(self.address, Listen::Tcp(_)) {
            return Ok(None);
        }
        let permit = ConnPermit::take(&shared.connections);
        // A Unix socket never leaves the machine, and its clients expect no TLS.
        let tls = peer.and_then(|_| shared.access.tls());
        let Ok(tls) = tls.map(ServerConnection::new).transpose() else { return Ok(None) };
        Ok(Some(Conn::new(Socket::new(fd, tls), peer, self.address.is_local(), permit, now)))
    }
}

pub fn is_dead_socket(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let (Listen::Unix(path), true) = (&self.address, self.owns_file.load(Relaxed)) {
            let _ = std::fs::remove_file(path);
        }
    }
}

#[derive(Default)]
pub struct Listeners {
    all: Vec<Arc<Listener>>,
    /// Until it is set, the connections are left to the process that this one replaces.
    has_begun: bool,
    /// When to try again after a failure. No event will come for the connections that wait.
    retry_at: Option<Instant>,
    warnings: Throttle,
}

impl Listeners {
    pub fn add(&mut self, listener: Arc<Listener>, turn: &Turn) -> io::Result<()> {
        turn.watch(&listener.fd, Source::Listeners, Interest::READABLE)?;
        self.all.push(listener);
        Ok(())
    }

    pub fn begin(&mut self) {
        self.has_begun = true;
    }

    pub fn is_retry_due(&mut self, turn: &mut Turn) -> bool {
        self.retry_at.take_if(|at| turn.is_due(*at)).is_some()
    }

    /// Whether any connection waits to be accepted.
    pub fn has_backlog(&self) -> bool {
        let fds = self.all.iter().map(|listener| PollFd::new(&listener.fd, PollFlags::IN));
        poll(&mut fds.collect::<Vec<_>>(), Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// The connections that wait, up to one turn's budget.
    pub fn accept(&mut self, shared: &Shared, turn: &mut Turn) -> Vec<Conn> {
        self.take(BUDGET, SPAWN_WAIT, shared, turn)
    }

    /// Stops listening. The clients in the backlog believe that they are connected, so they are
    /// accepted first.
    pub fn close(&mut self, shared: &Shared, turn: &mut Turn) -> Vec<Conn> {
        let last = self.take(BACKLOG as usize, LAST_SPAWN_WAIT, shared, turn);
        self.release(turn);
        last
    }

    /// Stops accepting, and leaves the backlog to the other process that has these sockets.
    pub fn release(&mut self, turn: &Turn) {
        self.all.drain(..).for_each(|listener| turn.unwatch(&listener.fd));
    }

    fn take(
        &mut self,
        budget: usize,
        wait: Duration,
        shared: &Shared,
        turn: &mut Turn,
    ) -> Vec<Conn> {
        let (mut conns, mut failure) = (Vec::new(), None);
        for listener in self.all.iter().filter(|_| self.has_begun) {
            let accept = |_| listener.accept(wait, shared, turn.now).map(|conn| conns.extend(conn));
            match (0..budget).take_while(|_| !shared.connections.is_full()).try_for_each(accept) {
                Ok(()) if shared.connections.is_full() => {
                    self.retry_at = Some(turn.now + RETRY_SOON)
                }
                Err(Errno::BUSY) => self.retry_at = Some(turn.now + RETRY_SOON),
                Ok(()) => turn.revisit(Source::Listeners),
                Err(Errno::AGAIN) => {}
                Err(errno) => failure = Some(errno),
            }
        }
        failure.into_iter().for_each(|errno| self.retry_later(errno, turn));
        self.retry_at.into_iter().for_each(|at| turn.sweep_by(at));
        conns
    }

    fn retry_later(&mut self, errno: Errno, turn: &mut Turn) {
        let advice = match errno {
            Errno::MFILE | Errno::NFILE => "out of file descriptors (ulimit -n): ",
            _ => "",
        };
        self.warnings.warn(turn.now, format_args!("new connections must wait: {advice}{errno}"));
        self.retry_at = Some(turn.now + RETRY);
    }
}
