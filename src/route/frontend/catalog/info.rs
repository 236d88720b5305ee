//! What a server said in its handshake, as its pool repeats it: its instructions and extensions,
//! which lists it has, and whether it will say when they change.

use std::sync::Arc;
use std::time::Instant;

use crate::mcp::ServerInfo;
use crate::route::CallId;
use crate::route::lists::ListKind;
use crate::wire::Raw;

#[derive(Default)]
pub struct CachedInfo {
    info: Option<Arc<ServerInfo>>,
    /// No child has become ready since it came.
    is_current: bool,
    /// The request that has had no reply, and when it was sent.
    asked: Option<(CallId, Instant)>,
    /// The last request, if it failed, and when.
    failed: Option<(CallId, Instant)>,
    bytes: usize,
}

impl CachedInfo {
    pub fn get(&self) -> Option<&Arc<ServerInfo>> {
        self.info.as_ref()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn request(&self) -> Option<CallId> {
        self.asked.map(|(request, _)| request)
    }

    pub fn asked_at(&self) -> Option<Instant> {
        self.asked.map(|(_, at)| at)
    }

    pub fn failed_at(&self) -> Option<Instant> {
        self.failed.map(|(_, at)| at)
    }

    /// Whether the pool should be asked.
    pub fn is_wanted(&self) -> bool {
        !self.is_current && self.asked.is_none()
    }

    /// Whether a request that was sent after the call `reader` came has failed.
    pub fn has_failed(&self, reader: CallId) -> bool {
        self.failed.is_some_and(|(request, _)| request > reader)
    }

    pub fn requested(&mut self, request: CallId, now: Instant) {
        self.asked = Some((request, now));
    }

    pub fn mark_stale(&mut self) {
        self.is_current = false;
    }

    /// Takes in the pool's reply. `None` if that is an error, after which the old answer stands.
    pub fn answered(&mut self, reply: Raw, now: Instant) -> Option<&Arc<ServerInfo>> {
        self.failed = self.asked.take().map(|(request, _)| (request, now));
        let info = ServerInfo::from_discover(reply.get("result")?).ok()?;
        (self.is_current, self.failed, self.bytes) = (true, None, reply.0.len());
        Some(self.info.insert(Arc::new(info)))
    }

    /// Whether the server is known not to have declared this list.
    pub fn omits(&self, kind: ListKind) -> bool {
        self.info.as_ref().is_some_and(|info| !info.has(&[kind.capability()]))
    }

    /// Whether this list may change with no notification and no `ttlMs`.
    pub fn changes_silently(&self, kind: ListKind) -> bool {
        self.info.as_ref().is_some_and(|it| !it.revision.is_modern() && !kind.is_announced_by(it))
    }
}
