//! One legacy session, over `http` or `sse`. A session that has ended is never used again: it is
//! replaced.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};

use super::error::RemoteError;
use super::loss::Loss;
use crate::client::http::CancelToken;
use crate::config::url::Url;
use crate::mcp::{Fault, Transport};
use crate::wire::envelope::Headers;

pub struct Session {
    endpoint: Option<Url>,
    token: CancelToken,
    failure: OnceLock<Fault>,
    id: RwLock<Option<Vec<u8>>>,
    revision: OnceLock<String>,
    streamless: CancelToken,
    /// When the last check for its loss began.
    checked: Mutex<Option<Instant>>,
}

impl Session {
    /// Only an `sse` session has an `endpoint`, the URL that its messages are posted to.
    pub fn new(endpoint: Option<Url>, token: CancelToken) -> Arc<Session> {
        let (failure, id, revision, checked) = Default::default();
        let streamless = CancelToken::new();
        Arc::new(Session { endpoint, token, failure, id, revision, streamless, checked })
    }

    pub fn endpoint(&self) -> Option<&Url> {
        self.endpoint.as_ref()
    }

    pub fn transport(&self) -> Transport {
        if self.endpoint.is_some() { Transport::Sse } else { Transport::Http }
    }

    pub fn has_id(&self) -> bool {
        self.id.read().is_some()
    }

    /// Takes the id that a response gives. Some servers give a new one in the middle of a session.
    pub fn learn_id(&self, response: &Headers) {
        let given = response.get("mcp-session-id").filter(|id| !id.is_empty());
        if given.is_some() && self.id.read().as_deref() != given {
            *self.id.write() = given.map(Vec::from);
        }
    }

    pub fn set_revision(&self, revision: &str) {
        let _ = self.revision.set(revision.to_owned());
    }

    pub fn headers(&self) -> Headers {
        let id = self.id.read();
        let id = id.as_deref().map(|id| ("Mcp-Session-Id", id));
        let revision = self.revision.get().map(|text| ("MCP-Protocol-Version", text.as_bytes()));
        id.into_iter().chain(revision).collect()
    }

    /// Whether the remote has anything of it to forget.
    pub fn can_be_lost(&self) -> bool {
        self.has_id() || self.endpoint.is_some()
    }

    /// Whether `error` says that the remote has forgotten this session.
    pub fn is_lost(&self, error: &RemoteError) -> bool {
        self.can_be_lost() && matches!(error.loss(), Loss::Certain { .. })
    }

    /// Runs `check`, unless one that began later than this call has run meanwhile. Calls that fail
    /// together so share a check.
    pub fn check_once(&self, check: impl FnOnce()) {
        let asked = Instant::now();
        let mut checked = self.checked.lock();
        if checked.is_none_or(|began| began < asked) && !self.has_ended() {
            *checked = Some(Instant::now());
            check();
        }
    }

    /// Cancelled once it is known that the session has no stream of its own.
    pub fn streamless(&self) -> &CancelToken {
        &self.streamless
    }

    /// Cancelled when the session is lost or closed.
    pub fn token(&self) -> &CancelToken {
        &self.token
    }

    pub fn has_ended(&self) -> bool {
        self.token.is_cancelled()
    }

    pub fn end(&self) {
        self.token.cancel();
    }

    /// Ends an `sse` session whose stream failed. The calls that wait in it fail with `cause`.
    pub fn fail(&self, cause: Fault) {
        let _ = self.failure.set(cause);
        self.token.cancel();
    }

    pub fn failure(&self) -> Option<Fault> {
        self.failure.get().cloned()
    }
}
