//! The names of things in a router, as distinct types, so that one cannot be looked up in the
//! table of another.

use std::collections::HashMap;
use std::fmt;

use crate::config::{Mode, Server};
use crate::wire::Raw;

/// For keys that no peer chooses. The fixed seed makes a simulation repeat exactly.
pub type Map<K, V> = HashMap<K, V, foldhash::fast::FixedState>;

/// A number from a loop's one counter. No two are equal on any loop, a later one is greater, and
/// the remainder by the number of loops is the loop that made it.
pub trait Id: Copy {
    fn from_number(number: u64) -> Self;
    fn number(self) -> u64;

    /// The id that a peer has sent back, perhaps as a string or a float.
    #[inline]
    fn from_echo(value: Raw) -> Option<Self> {
        value.as_whole_number().map(Self::from_number)
    }

    fn loop_id(self, loops: usize) -> usize {
        (self.number() % loops as u64) as usize
    }
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u64);

        impl Id for $name {
            fn from_number(number: u64) -> $name {
                $name(number)
            }

            fn number(self) -> u64 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )+};
}

ids! {
    /// A request that a frontend has accepted, or has made for a page of a list.
    CallId,
    BatchId,
    /// A session or a listener. Clients never see this, only a signed session id.
    SessionId,
    ChildId,
    /// The JSON-RPC id that a child sees.
    RequestId,
    /// The JSON-RPC id under which a client sees a child's question.
    QuestionId,
    /// One wait of a parked call for its client's answers.
    RoundId,
}

impl CallId {
    /// The id under which the call is first written to a child. A retry gets a new one.
    pub fn first_request(self) -> RequestId {
        RequestId(self.0)
    }

    /// The listener that a `subscriptions/listen` call becomes once it is acknowledged.
    pub fn listener(self) -> SessionId {
        SessionId(self.0)
    }
}

/// Who may be sent the questions and log messages that a call causes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Session(SessionId),
    /// A modern client has no session, so each of its calls is an owner by itself.
    Call(CallId),
}

impl Owner {
    pub fn session(self) -> Option<SessionId> {
        match self {
            Owner::Session(session) => Some(session),
            Owner::Call(_) => None,
        }
    }
}

/// Where a client's messages go: one HTTP exchange, one stream, or an envelope's connection. Only
/// the reactor reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sink(pub u64);

/// A server's own routes, or the merged endpoint. It stays the same across reloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointId(pub(super) usize);

impl EndpointId {
    pub const MERGED: EndpointId = EndpointId(0);

    pub fn is_merged(self) -> bool {
        self == EndpointId::MERGED
    }
}

/// One configuration of a server. A reload that must restart its children gives it a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(pub(super) u32);

/// Whether the server's clients are divided among pools, which are opened as they come.
pub fn has_tenants(server: &Server) -> bool {
    server.mode == Mode::Caller || !server.env_from_header.is_empty()
}

/// Whose children a pool holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tenant {
    Everybody,
    /// One caller in caller mode, and those who send the same values for `env-from-header`. This is
    /// a digest of whichever apply.
    Own([u8; 16]),
}

/// One pool of a loop. It holds no secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolKey {
    pub server: ServerId,
    pub tenant: Tenant,
}

impl PoolKey {
    pub fn is_for_everybody(self) -> bool {
        matches!(self.tenant, Tenant::Everybody)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolAddress {
    pub loop_id: usize,
    pub key: PoolKey,
}
