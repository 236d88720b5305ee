//! What desks and pools say to each other, on one loop or across two.

use std::sync::Arc;

use smallvec::SmallVec;

use super::plan::{Plan, Served, Tenant};
use super::port::Id;
use crate::mcp::{Capabilities, Level, Method, Reason, Revision, handshake};
use crate::wire::{OwnedMessage, Raw};

/// A JSON-RPC id or progress token, as its sender spelled it. A quoted UUID fits inline.
pub type Token = SmallVec<[u8; 40]>;

/// Which pool of a loop.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PoolKey {
    pub server: u32,
    pub tenant: Tenant,
}

#[derive(Clone, PartialEq)]
pub struct Address {
    pub home: usize,
    pub pool: PoolKey,
}

/// What a legacy client said in `initialize`.
pub struct Profile {
    pub revision: Revision,
    pub abilities: Capabilities,
    /// For a child of its own.
    pub params: Vec<u8>,
    /// The same as members of `_meta`, for a modern child.
    pub meta: Vec<u8>,
}

impl Profile {
    pub fn new(revision: Revision, params: Raw) -> Arc<Profile> {
        let abilities =
            params.get("capabilities").map_or(Capabilities::NONE, Capabilities::from_json);
        Arc::new(Profile {
            revision,
            abilities,
            params: params.0.to_vec(),
            meta: handshake::modern_meta(params),
        })
    }

    /// For a client of which only this much is known.
    pub fn plain(revision: Revision, abilities: Capabilities) -> Arc<Profile> {
        Profile::new(revision, Raw(&handshake::initialize_params(revision, abilities)))
    }
}

/// What a pool knows of the client behind a call.
#[derive(Clone)]
pub struct Asker {
    /// A session, or the call itself.
    pub owner: Id,
    pub in_session: bool,
    pub revision: Revision,
    pub abilities: Capabilities,
    pub level: Option<Level>,
    /// Its session has an open stream.
    pub streaming: bool,
    /// `None` for a modern client.
    pub profile: Option<Arc<Profile>>,
}

/// Where a modern client's next request must go.
#[derive(Clone, Copy)]
pub enum Resume {
    /// The modern child that made the state or the task.
    Child(Id),
    /// A legacy child's call that waits for answers.
    Parked(Id),
}

pub struct Job {
    pub id: Id,
    pub method: Method,
    pub asker: Asker,
    /// The child's own name for a merged tool or prompt, quoted.
    pub rename: Option<Arc<[u8]>>,
    pub resume: Option<Resume>,
    /// The desk's own request for a list, whose reply is not translated.
    pub internal: bool,
}

/// From a desk to a pool.
pub enum Order {
    Call(Job, OwnedMessage),
    Cancel {
        call: Id,
    },
    /// A session's answer or notification.
    Tell {
        owner: Id,
        message: OwnedMessage,
    },
    Update {
        owner: Id,
        level: Option<Level>,
        streaming: bool,
    },
    Watch {
        asker: Asker,
        uris: Vec<String>,
    },
    /// The session can answer no more questions.
    Silence {
        owner: Id,
    },
    Leave {
        owner: Id,
    },
}

#[derive(Clone, Copy)]
pub struct Ending {
    pub outcome: Reason,
    pub status: u16,
    /// Set where the result holds a state or a task that the desk must seal.
    pub resume: Option<Resume>,
}

impl Ending {
    pub const OK: Ending = Ending { outcome: Reason::Ok, status: 200, resume: None };
}

/// From a pool to a desk.
pub enum News {
    Reply {
        call: Id,
        body: Vec<u8>,
        ending: Ending,
    },
    /// For the stream of `call`, or failing that for `owner`'s session.
    Event {
        call: Option<Id>,
        owner: Id,
        body: Vec<u8>,
    },
    Updated {
        owner: Id,
        notice: OwnedMessage,
    },
    /// `owner` is set for a child that serves only that session.
    Changed {
        served: Arc<Served>,
        tenant: Tenant,
        owner: Option<Id>,
        change: Change,
    },
    /// The session's child was taken to make room.
    Evicted {
        owner: Id,
    },
    /// Another loop needs room under `max-sessions`.
    Crowded,
}

#[derive(Clone, Copy)]
pub enum Change {
    List(Method),
    /// A new child is ready, and its lists may differ.
    Ready,
    /// The pool is no more.
    Gone,
}

pub enum Mail {
    Order(PoolKey, Order),
    News(News),
    /// Loop `from` routes by this plan from now on. Mail keeps its order, so a loop has a plan
    /// before any call made under it, and knows when the last call under the old one has come.
    Plan {
        from: usize,
        plan: Arc<Plan>,
    },
}
