//! What the daemon's loop and its main thread say to each other about a client.

use std::os::fd::OwnedFd;
use std::time::Duration;

use crate::config::{Server, ShareRequest};
use crate::reactor::io::Key;
use crate::route::EndpointId;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ClientId(pub(in crate::reactor) Key);

/// To the loop.
pub enum ShareMsg {
    /// Answered, in the end, by [`DaemonMsg::Left`].
    Arrived(Box<Arrival>),
    /// The plan that has this server has been sent already.
    Placed(ClientId, EndpointId),
}

pub struct Arrival {
    pub request: ShareRequest,
    /// What the client had set up with an earlier daemon, as requests.
    pub replay: Vec<String>,
    /// To the `share` process. All three are non-blocking.
    pub socket: OwnedFd,
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
}

/// To the main thread.
pub enum DaemonMsg {
    /// Answered by [`ShareMsg::Placed`].
    Wants(ClientId, Box<Wanted>),
    /// The client has no call left at any server but its last.
    Moved(ClientId),
    Left(ClientId),
}

pub struct Wanted {
    pub server: Server,
    /// These two are as in the client's request.
    pub directory_id: (u64, u64),
    pub idle: Duration,
}
