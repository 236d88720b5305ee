//! One legacy session, over `http` or `sse`. Its id and revision are set once, and a session that
//! has ended is never used again: it is replaced.

use std::sync::{Arc, OnceLock};

use super::error::RemoteError;
use crate::client::http::CancelToken;
use crate::config::url::Url;
use crate::mcp::{Fault, Transport};
use crate::wire::envelope::Headers;

pub struct Session {
    endpoint: Option<Url>,
    token: CancelToken,
    failure: OnceLock<Fault>,
    id: OnceLock<Vec<u8>>,
    revision: OnceLock<String>,
}

impl Session {
    /// Only an `sse` session has an `endpoint`, the URL that its messages are posted to.
    pub fn new(endpoint: Option<Url>, token: CancelToken) -> Arc<Session> {
        let (failure, id, revision) = Default::default();
        Arc::new(Session { endpoint, token, failure, id, revision })
    }

    pub fn endpoint(&self) -> Option<&Url> {
        self.endpoint.as_ref()
    }

    pub fn transport(&self) -> Transport {
        if self.endpoint.is_some() { Transport::Sse } else { Transport::Http }
    }

    pub fn has_id(&self) -> bool {
        self.id.get().is_some()
    }

    pub fn set_id(&self, id: &[u8]) {
        let _ = self.id.set(id.to_vec());
    }

    pub fn set_revision(&self, revision: &str) {
        let _ = self.revision.set(revision.to_owned());
    }

    pub fn headers(&self) -> Headers {
        let id = self.id.get().map(|id| ("Mcp-Session-Id", id.as_slice()));
        let revision = self.revision.get().map(|text| ("MCP-Protocol-Version", text.as_bytes()));
        id.into_iter().chain(revision).collect()
    }

    /// Whether `error` says that the remote has forgotten this session.
    pub fn is_lost(&self, error: &RemoteError) -> bool {
        (self.has_id() || self.endpoint.is_some()) && error.is_unknown_session()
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
