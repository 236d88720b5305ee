//! The connections of `share` processes, until each has sent its request and its descriptors. They
//! are taken on the thread that spawns, so that no child can inherit one.

use std::io::{self, ErrorKind, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::reactor::Arrival;
use crate::sys;
use crate::wire::link::{FIRST_GREETING, GREETING_VARIABLE};

const REQUEST_WAIT: Duration = Duration::from_secs(10);
/// More than any system's arguments and environment come to, as JSON.
const MAX_REQUEST: usize = 64 << 20;
/// How soon a failed accept is tried again.
const RETRY: Duration = Duration::from_millis(100);

pub struct Arrivals {
    listener: Option<UnixListener>,
    is_watched: bool,
    retry_at: Option<Instant>,
    pending: Vec<Pending>,
}

struct Pending {
    socket: UnixStream,
    request: Vec<u8>,
    descriptors: Vec<OwnedFd>,
    deadline: Instant,
}

/// The main thread looks at all that it has whenever it wakes, so any token will do.
fn watch(fd: impl AsFd, poll: &Registry) -> io::Result<()> {
    poll.register(&mut SourceFd(&fd.as_fd().as_raw_fd()), Token(0), Interest::READABLE)
}

impl Arrivals {
    pub fn new(listener: UnixListener) -> Arrivals {
        Arrivals {
            listener: Some(listener),
            is_watched: false,
            retry_at: None,
            pending: Vec::new(),
        }
    }

    pub fn take(&mut self, poll: &Registry, now: Instant) -> Vec<Arrival> {
        self.retry_at = self.accept_all(poll, now).err().map(|_| now + RETRY);
        let mut arrived = Vec::new();
        for mut pending in std::mem::take(&mut self.pending) {
            match pending.read() {
                Ok(true) => {
                    let _ = poll.deregister(&mut SourceFd(&pending.socket.as_raw_fd()));
                    arrived.extend(pending.finish());
                }
                Ok(false) if now < pending.deadline => self.pending.push(pending),
                _ => {}
            }
        }
        arrived
    }

    fn accept_all(&mut self, poll: &Registry, now: Instant) -> io::Result<()> {
        let Some(listener) = &self.listener else { return Ok(()) };
        if !self.is_watched {
            self.is_watched = watch(listener, poll).map(|()| true)?;
        }
        loop {
            match listener.accept() {
                Ok((socket, _)) => self.pending.extend(Pending::greet(socket, poll, now).ok()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.pending.iter().map(|pending| pending.deadline).chain(self.retry_at).min()
    }

    /// Stops listening. Clients that were still connecting will look for another daemon.
    pub fn close(&mut self) {
        (self.listener, self.retry_at) = (None, None);
        self.pending.clear();
    }
}

impl Pending {
    /// Even root is refused, since its servers would run as this user.
    fn greet(mut socket: UnixStream, poll: &Registry, now: Instant) -> io::Result<Pending> {
        let user = sys::peer_user(socket.as_fd())?;
        if user != rustix::process::geteuid().as_raw() {
            log::warn!("refused a connection from user {user}");
            return Err(ErrorKind::PermissionDenied.into());
        }
        socket.set_nonblocking(true)?;
        let greeting = std::env::var_os(GREETING_VARIABLE);
        socket.write_all(greeting.as_ref().map_or(FIRST_GREETING, |it| it.as_encoded_bytes()))?;
        watch(&socket, poll)?;
        let (request, descriptors) = Default::default();
        Ok(Pending { socket, request, descriptors, deadline: now + REQUEST_WAIT })
    }

    /// Returns whether the request is whole.
    fn read(&mut self) -> io::Result<bool> {
        let mut bytes = [0; 16 * 1024];
        while !self.request.ends_with(b"\n") {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
            let mut attached = RecvAncillaryBuffer::new(&mut space);
            let into = &mut [IoSliceMut::new(&mut bytes)];
            let count = match recvmsg(&self.socket, into, &mut attached, RecvFlags::empty()) {
                Err(Errno::AGAIN) => return Ok(false),
                received => received?.bytes,
            };
            for message in attached.drain() {
                if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                    self.descriptors.extend(descriptors);
                }
            }
            self.descriptors.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::CLOEXEC))?;
            self.request.extend_from_slice(&bytes[..count]);
            if count == 0 || self.request.len() > MAX_REQUEST || self.descriptors.len() > 2 {
                return Err(ErrorKind::InvalidData.into());
            }
        }
        Ok(true)
    }

    fn finish(self) -> Option<Arrival> {
        // serde's error could quote a variable.
        let parsed = serde_json::from_slice(&self.request).ok();
        let whole = parsed.zip(<[OwnedFd; 2]>::try_from(self.descriptors).ok());
        let Some(((request, replay), [stdin, stdout])) = whole else {
            log::warn!(
                "refused a client whose request or descriptors did not come whole (ulimit -n)"
            );
            return None;
        };
        Some(Arrival { request, replay, socket: self.socket.into(), stdin, stdout })
    }
}
