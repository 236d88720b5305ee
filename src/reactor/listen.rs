//! Listening sockets. One loop accepts, and hands each connection to a loop that has children.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mio::Interest;
use mio::net::{TcpListener, UnixListener, UnixStream};
use rustix::io::Errno;
use rustix::net::{self, SocketFlags};
use rustls::ServerConnection;

use super::http::{Conn, Seat};
use super::io::{Socket, watch};
use super::{Letter, Loop, Source};
use crate::config::Listen;
use crate::front;

/// Connections accepted in one turn, from each listener.
const BUDGET: usize = 64;
/// The kernel lowers it to `somaxconn`.
const BACKLOG: i32 = 65_535;
const RETRY: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Listener {
    fd: OwnedFd,
    /// With the port that was chosen.
    pub address: Listen,
}

impl Listener {
    pub fn bind(address: &Listen) -> io::Result<Listener> {
        let listener = match address {
            Listen::Tcp(address) => {
                let socket = TcpListener::bind(*address)?;
                // Accepted sockets inherit it.
                net::sockopt::set_tcp_nodelay(&socket, true)?;
                Listener { address: Listen::Tcp(socket.local_addr()?), fd: socket.into() }
            }
            Listen::Unix(path) => {
                if is_dead_socket(path) {
                    std::fs::remove_file(path)?;
                }
                Listener {
                    fd: UnixListener::bind(path)?.into(),
                    address: Listen::Unix(PathBuf::from(path)),
                }
            }
        };
        net::listen(&listener.fd, BACKLOG)?;
        Ok(listener)
    }

    fn is_loopback(&self) -> bool {
        !matches!(self.address, Listen::Tcp(address) if !address.ip().to_canonical().is_loopback())
    }
}

fn is_dead_socket(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Listen::Unix(path) = &self.address {
            let _ = std::fs::remove_file(path);
        }
    }
}

#[derive(Default)]
pub struct Listeners {
    all: Vec<Listener>,
    /// No event will come for the connections that are already waiting.
    retry_at: Option<Instant>,
    complained: Option<Instant>,
}

impl Loop {
    pub fn listen(&mut self, listener: Listener) -> io::Result<()> {
        watch(&self.ends.registry, &listener.fd, Source::Listeners.token(), Interest::READABLE)?;
        self.listeners.all.push(listener);
        Ok(())
    }

    pub(super) fn accept(&mut self) {
        for index in 0..self.listeners.all.len() {
            if (0..BUDGET).all(|_| self.accept_one(index)) {
                self.ends.again.push(Source::Listeners);
            }
        }
    }

    pub(super) fn retry_accept(&mut self) {
        if self.listeners.retry_at.take_if(|at| self.ends.is_due(*at)).is_some() {
            self.accept();
        }
    }

    /// The clients in the backlog believe that they are connected, so they are served.
    pub(super) fn close_listeners(&mut self) {
        for index in 0..self.listeners.all.len() {
            let _ = (0..BACKLOG).all(|_| self.accept_one(index));
        }
        self.listeners.all.clear();
    }

    /// Tells whether there may be more.
    fn accept_one(&mut self, index: usize) -> bool {
        let listener = &self.listeners.all[index];
        let (fd, peer) = match net::acceptfrom_with(
            &listener.fd,
            SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
        ) {
            Ok(accepted) => accepted,
            Err(Errno::AGAIN) => return false,
            Err(Errno::INTR | Errno::CONNABORTED) => return true,
            Err(errno) => {
                self.cannot_accept(errno);
                return false;
            }
        };
        let plan = self.router.plan();
        let Some(seat) = Seat::take(&self.ends.shared, plan.config.max_connections) else {
            return true;
        };
        let peer = peer.and_then(|peer| SocketAddr::try_from(peer).ok()).map(|peer| peer.ip());
        // A Unix socket never leaves the machine, and its clients expect no TLS.
        let tls = peer.and_then(|_| self.ends.shared.guard.tls());
        let Ok(tls) = tls.map(ServerConnection::new).transpose() else { return true };
        let home = if tls.is_some() {
            // A handshake is work that any loop can share.
            self.turn = self.turn.wrapping_add(1);
            self.turn % plan.config.threads
        } else {
            front::any_home(plan, &mut self.turn)
        };
        let conn =
            Conn::new(Socket::new(fd, tls), peer, listener.is_loopback(), seat, self.ends.now);
        if home == self.ends.me {
            self.adopt(conn);
        } else {
            self.ends.post(home, Letter::Connection(conn));
        }
        true
    }

    fn cannot_accept(&mut self, errno: Errno) {
        let now = self.ends.now;
        if self.listeners.complained.is_none_or(|at| now > at + COMPLAINT_INTERVAL) {
            self.listeners.complained = Some(now);
            let advice = if matches!(errno, Errno::MFILE | Errno::NFILE) {
                "out of file descriptors (ulimit -n): "
            } else {
                ""
            };
            log::warn!("new connections must wait: {advice}{errno}");
        }
        self.listeners.retry_at = Some(now + RETRY);
        self.ends.sweep_by(now + RETRY);
    }
}
