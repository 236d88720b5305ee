//! How a request names one server's list, and what the catalog answers.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use crate::config::Mode;
use crate::mcp::Fault;
use crate::route::frontend::call::Request;
use crate::route::lists::ListKind;
use crate::route::{Backend, PoolKey, SessionId};

/// Whose lists: a pool's, or in session mode one session's.
pub type Key = (PoolKey, Option<SessionId>);

/// One of those lists or, with `None`, what their server said in its handshake.
pub type ListId = (Key, Option<ListKind>);

/// Whether every client sees the same lists, on whichever loop it is.
pub fn is_common((pool, session): Key) -> bool {
    pool.is_for_everybody() && session.is_none()
}

/// One list of one server, as a request needs it.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub backend: &'a Arc<Backend>,
    pub request: &'a Request<'a>,
    pub kind: ListKind,
    pub(super) key: Key,
}

impl<'a> Query<'a> {
    pub fn new(backend: &'a Arc<Backend>, request: &'a Request, kind: ListKind) -> Query<'a> {
        let session = request.client.owner.session().filter(|_| backend.spec.mode == Mode::Session);
        let key = (backend.pool_key(&request.call.identity), session);
        Query { backend, request, kind, key }
    }

    pub(super) fn wait(self, until: Instant) -> Wait {
        Wait::new((self.key, Some(self.kind)), until)
    }
}

/// How new a list must be. One that its server has said is stale is never new enough.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// Within its `ttlMs`, if it has one, or fetched a moment ago.
    Known,
    /// The same, where a list that changes silently has a `ttlMs` of 0.
    Recent,
    /// The same, and no moment is allowed.
    Current,
}

/// A call is worth trying again when the fetch of any of these lists has ended, or at this time.
pub struct Wait {
    pub lists: SmallVec<[ListId; 1]>,
    pub until: Instant,
}

impl Wait {
    pub(super) fn new(list: ListId, until: Instant) -> Wait {
        Wait { lists: SmallVec::from_buf([list]), until }
    }

    /// The wait of a call that either of two lists may serve.
    pub fn or(mut self, other: Wait) -> Wait {
        self.lists.extend(other.lists);
        Wait { lists: self.lists, until: self.until.min(other.until) }
    }
}

pub enum Found {
    Here {
        /// The server's own name for it, as a JSON string.
        own: Arc<[u8]>,
        needs_task: bool,
    },
    Missing,
    /// The tool is there, and is not for this caller.
    Denied,
    Wait(Wait),
    /// The server has not given the list that is needed, for this cause.
    Failed(String),
    /// The call has waited for the list as long as the server's `timeout`.
    Late(Fault),
}
