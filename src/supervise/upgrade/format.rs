//! What an old process and its successor say to each other, on the socket that is the successor's
//! stdin. The two are different builds, so this is a stored format.
//!
//! The old one sends descriptors, each with one byte, and then a newline with none. From there on
//! each message is a line of JSON: the [`Offer`], the successor's [`Verdict`], and the [`Release`].

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::Listen;

/// It changes only when an older peer would misread a message. Unknown keys are ignored.
pub const FORMAT: u32 = 1;

/// No `Debug`: it holds the secret.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub format: u32,
    /// What each of the descriptors is, in order.
    pub descriptors: Vec<Role>,
    pub secret: Vec<u8>,
    /// The number by which the successor's signed values are known to be its own.
    pub boot: u64,
    /// The slugs of the servers that work now, and so must start for the successor.
    pub working: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Listener(Origin),
    /// The control socket.
    Control(Origin),
    /// The daemon's socket for `share`.
    Arrivals,
    /// Where the successor receives from its siblings.
    Inbox,
    /// The way to the inbox of the process with this `boot`, which may be the successor.
    Sibling(u64),
}

/// Why a listener exists.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// As the setting has it, so perhaps with port 0.
    Tcp(SocketAddr),
    Unix(Vec<u8>),
    /// A service manager made it, and owns its file.
    Activated,
}

impl Origin {
    pub fn of(address: &Listen) -> Origin {
        match address {
            Listen::Tcp(address) => Origin::Tcp(*address),
            Listen::Unix(path) => Origin::Unix(path.as_os_str().as_bytes().to_vec()),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ready,
    /// The successor exits, for this cause.
    Failed(String),
}

/// The old process has stopped accepting, and the sockets are the successor's.
#[derive(Serialize, Deserialize)]
pub struct Release {
    /// A reload was asked for since the successor was started, perhaps after it had read its files.
    pub reload: bool,
    /// The sessions that were deleted: each one's caller, and the digest of its id.
    pub deleted: Vec<([u64; 2], u64)>,
    /// How many clients of the daemon are still to come over.
    pub clients: usize,
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// Nothing follows a message until it has been answered, so nothing is read past its end.
pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(socket).read_until(b'\n', &mut line)?;
    // serde's own message could quote the secret.
    serde_json::from_slice(&line).map_err(|_| io::ErrorKind::InvalidData.into())
}

/// `bytes` must be so few that they are sent whole or not at all.
pub fn send_descriptor(socket: &UnixStream, bytes: &[u8], fd: impl AsFd) -> io::Result<()> {
    let (fds, mut space) =
        ([fd.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&fds));
    retry_on_intr(|| sendmsg(socket, &[IoSlice::new(bytes)], &mut attached, SendFlags::empty()))?;
    Ok(())
}

/// Fills `bytes`, and gives what came with them. Only the thread that spawns may call it, or a child
/// could inherit the descriptor.
pub fn receive_descriptor(socket: &UnixStream, bytes: &mut [u8]) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut attached, wanted) = (RecvAncillaryBuffer::new(&mut space), bytes.len());
    let into = &mut [IoSliceMut::new(bytes)];
    if retry_on_intr(|| recvmsg(socket, into, &mut attached, RecvFlags::empty()))?.bytes < wanted {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let fd = attached.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    fd.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::CLOEXEC))?;
    Ok(fd)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_messages_of_format_1_are_read_and_written_as_they_were() {
        fn again<T: Serialize + DeserializeOwned>(sample: &str) {
            let read: T = serde_json::from_str(sample).unwrap();
            assert_eq!(serde_json::to_string(&read).unwrap(), sample);
        }
        again::<Offer>(concat!(
            r#"{"format":1,"descriptors":[{"listener":{"tcp":"127.0.0.1:0"}},"#,
            r#"{"listener":"activated"},{"control":{"unix":[47,99]}},"arrivals","inbox","#,
            r#"{"sibling":7}],"secret":[1,2],"boot":7,"working":["git"]}"#,
        ));
        again::<Verdict>(r#""ready""#);
        again::<Verdict>(r#"{"failed":"why"}"#);
        again::<Release>(r#"{"reload":true,"deleted":[[[0,1],9]],"clients":2}"#);
    }
}
