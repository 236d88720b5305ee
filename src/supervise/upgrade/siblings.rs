//! The other processes of this gateway: old ones that are finishing their calls, and the newest.
//!
//! A client's answer, cancellation or retry may reach any of them, and the call may be in any other.
//! So each has an inbox, a socket to which all the others can write. A [`Record`] there brings a
//! connection with one request, which is checked and served like any client's, or a new sibling.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::format::{Role, receive_descriptor, send_descriptor};
use super::forward::Forwarder;
use crate::reactor::{Forward, LoopMsg, Shared};

/// Each keeps its children until its last call has ended.
const MAX_SIBLINGS: usize = 16;

/// A kind, and a number. It comes with one descriptor.
type Record = [u8; 17];
/// The number is the client's address, as IPv6, or zero.
const CONNECTION: u8 = b'c';
/// The number is the sibling's `boot`.
const SIBLING: u8 = b's';

pub struct Siblings {
    boot: u64,
    shared: Arc<Shared>,
    /// The end that is read, and the one that others are given. `None` while there are no others.
    inbox: Option<(UnixStream, UnixStream)>,
    others: Vec<Sibling>,
    forwarder: Forwarder,
}

struct Sibling {
    boot: u64,
    inbox: UnixStream,
    /// False for a successor that has not been released.
    is_serving: bool,
}

fn pair() -> io::Result<(UnixStream, UnixStream)> {
    let (a, b) = UnixStream::pair()?;
    a.set_nonblocking(true).and_then(|()| b.set_nonblocking(true)).map(|()| (a, b))
}

/// The main thread looks at all that it has whenever it wakes, so any token will do.
fn watch(socket: &UnixStream, poll: &Registry) -> io::Result<()> {
    poll.register(&mut SourceFd(&socket.as_raw_fd()), Token(0), Interest::READABLE)
}

/// Other processes have the same socket, so closing ours would not end its events.
fn unwatch(socket: &UnixStream, poll: &Registry) {
    let _ = poll.deregister(&mut SourceFd(&socket.as_raw_fd()));
}

impl Sibling {
    fn send(&self, kind: u8, number: u128, fd: impl AsFd) -> io::Result<()> {
        send_descriptor(&self.inbox, &[&[kind][..], &number.to_be_bytes()].concat(), fd)
    }

    /// Nothing is ever written towards us, so the only input is the end.
    fn is_alive(&self) -> bool {
        (&self.inbox).read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

impl Siblings {
    pub fn new(boot: u64, shared: Arc<Shared>) -> Siblings {
        Siblings { boot, shared, inbox: None, others: Vec::new(), forwarder: Forwarder::default() }
    }

    /// Takes the inboxes that a successor has been offered.
    pub fn inherit(&mut self, offered: Vec<(Role, OwnedFd)>, poll: &Registry) -> io::Result<()> {
        let (mut reader, mut writer) = (None, None);
        for (role, fd) in offered {
            match role {
                Role::Inbox => reader = Some(UnixStream::from(fd)),
                Role::Sibling(boot) if boot == self.boot => writer = Some(fd.into()),
                Role::Sibling(boot) => self.add(boot, fd.into(), true, poll)?,
                _ => {}
            }
        }
        self.inbox = reader.zip(writer);
        self.inbox.iter().try_for_each(|(reader, _)| watch(reader, poll))
    }

    /// Makes an inbox for a successor, and gives all that it must be offered.
    pub fn offer(&mut self, boot: u64, poll: &Registry) -> io::Result<Vec<(Role, OwnedFd)>> {
        if self.others.len() >= MAX_SIBLINGS {
            let cause = format!("{MAX_SIBLINGS} old processes are still finishing their calls");
            return Err(io::Error::other(cause));
        }
        let own = match &self.inbox {
            Some((_, writer)) => writer,
            None => {
                let (reader, writer) = pair()?;
                watch(&reader, poll)?;
                &self.inbox.insert((reader, writer)).1
            }
        };
        let (reader, writer) = pair()?;
        let others = self.others.iter().filter(|it| it.is_serving).map(|it| (it.boot, &it.inbox));
        let mut offered = vec![(Role::Inbox, reader.into())];
        for (boot, inbox) in others.chain([(self.boot, own), (boot, &writer)]) {
            offered.push((Role::Sibling(boot), inbox.try_clone()?.into()));
        }
        self.add(boot, writer, false, poll).map(|()| offered)
    }

    /// The successor is about to accept. The other old processes are told of it.
    pub fn welcome(&mut self, boot: u64) {
        self.others.iter_mut().for_each(|it| it.is_serving |= it.boot == boot);
        let (new, old): (Vec<_>, Vec<_>) = self.others.iter().partition(|it| it.boot == boot);
        for (new, old) in new.iter().cycle().zip(old) {
            let _ = old.send(SIBLING, boot.into(), &new.inbox);
        }
        self.publish();
    }

    fn add(
        &mut self,
        boot: u64,
        inbox: UnixStream,
        is_serving: bool,
        poll: &Registry,
    ) -> io::Result<()> {
        watch(&inbox, poll)?;
        self.others.push(Sibling { boot, inbox, is_serving });
        self.publish();
        Ok(())
    }

    fn publish(&self) {
        let serving = self.others.iter().filter(|it| it.is_serving);
        *self.shared.siblings.write() = serving.map(|it| it.boot).collect();
    }

    /// Takes what has come, and forgets those that have exited.
    pub fn tend(&mut self, poll: &Registry) {
        let mut record: Record = [0; 17];
        while let Some((inbox, _)) = &self.inbox
            && let Ok(fd) = receive_descriptor(inbox, &mut record)
        {
            let [kind, number @ ..] = record;
            match (kind, u128::from_be_bytes(number), fd) {
                (CONNECTION, address, Some(fd)) => {
                    let peer = (address != 0).then(|| Ipv6Addr::from_bits(address).to_canonical());
                    self.shared.loops[0].send(LoopMsg::Forwarded(fd, peer));
                }
                (SIBLING, boot, Some(fd)) => drop(self.add(boot as u64, fd.into(), true, poll)),
                _ => {}
            }
        }
        let gone = self.others.extract_if(.., |it| !it.is_alive());
        if gone.inspect(|it| unwatch(&it.inbox, poll)).count() > 0 {
            self.publish();
        }
        self.inbox.take_if(|_| self.others.is_empty()).inspect(|(reader, _)| unwatch(reader, poll));
    }

    pub fn forward(&mut self, forward: Forward) {
        let address = forward.request.peer.map_or(0, |address| match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
            IpAddr::V6(address) => address.to_bits(),
        });
        let connect = |to: &Sibling| {
            let (ours, theirs) = UnixStream::pair()?;
            theirs.set_nonblocking(true)?;
            to.send(CONNECTION, address, theirs).map(|()| ours)
        };
        let only = forward.request.only;
        let wanted = |it: &&Sibling| it.is_serving && only.is_none_or(|boot| boot == it.boot);
        let connections = self.others.iter().filter(wanted).map(connect);
        self.forwarder.send(forward, connections, &self.shared);
    }
}
