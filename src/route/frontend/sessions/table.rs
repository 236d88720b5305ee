//! The sessions and listeners of one loop, with the indexes that spare a pass over them all. It
//! keeps the census of all loops up to date.

use std::sync::Arc;
use std::time::Instant;

use super::session::Session;
use crate::access::CallerId;
use crate::mcp::Transport;
use crate::route::frontend::groups::Groups;
use crate::route::{Backend, Credentials, Cx, EndpointId, Map, PoolKey, SessionId};

/// How many sessions that have calls one search for an idle one passes over.
const MAX_PASSED: usize = 256;

/// In the order in which a caller loses them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Streamless,
    Streaming,
    /// It does not count against `max-sessions`.
    Listener,
}

/// A session's place among its caller's. A call does not move it, so `used` may be too early. That
/// is mended when the session comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    standing: Standing,
    used: Instant,
    id: SessionId,
}

impl Place {
    fn of(session: &Session, now: Instant) -> Place {
        let standing = match session.is_streaming() {
            _ if session.is_listener() => Standing::Listener,
            true => Standing::Streaming,
            false => Standing::Streamless,
        };
        Place { standing, used: session.idle_since().unwrap_or(now), id: session.id() }
    }

    /// For one that the census counts, whether it has a stream.
    fn counted(self) -> Option<bool> {
        (self.standing != Standing::Listener).then_some(self.standing == Standing::Streaming)
    }
}

/// Sessions that agree in these are served by the same pools.
type Readers = (EndpointId, CallerId, Credentials);

fn readers_of(session: &Session) -> Readers {
    (session.endpoint(), session.caller(), session.identity().credentials.clone())
}

#[derive(Default)]
pub struct Table {
    all: Map<SessionId, Box<(Session, Place)>>,
    /// Listeners are not here.
    by_signed_id: Map<Arc<[u8]>, SessionId>,
    by_caller: Groups<CallerId, Place>,
    readers: Groups<Readers, SessionId>,
}

impl Table {
    pub fn get(&mut self, id: SessionId) -> Option<&mut Session> {
        self.all.get_mut(&id).map(|entry| &mut entry.0)
    }

    pub fn named(&self, signed_id: &[u8]) -> Option<SessionId> {
        self.by_signed_id.get(signed_id).copied()
    }

    /// How many count against `max-sessions`.
    pub fn count(&self) -> usize {
        self.by_signed_id.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Session> {
        self.all.values().map(|entry| &entry.0)
    }

    pub fn ids(&self) -> Vec<SessionId> {
        self.all.keys().copied().collect()
    }

    pub fn insert(&mut self, session: Session, cx: &Cx) {
        let (place, caller) = (Place::of(&session, cx.now), session.caller());
        if let Some(signed_id) = session.signed_id() {
            self.by_signed_id.insert(signed_id.clone().into(), place.id);
        }
        place
            .counted()
            .inspect(|&streaming| cx.shared.census().add(caller, streaming, cx.loop_id()));
        self.by_caller.add(caller, place);
        self.readers.add(readers_of(&session), place.id);
        self.all.insert(place.id, Box::new((session, place)));
    }

    pub fn remove(&mut self, id: SessionId, cx: &Cx) -> Option<Session> {
        let (session, place) = *self.all.remove(&id)?;
        if let Some(signed_id) = session.signed_id() {
            self.by_signed_id.remove(signed_id.as_bytes());
        }
        if let Some(streaming) = place.counted() {
            cx.shared.census().remove(session.caller(), streaming, cx.loop_id());
        }
        self.by_caller.remove(&session.caller(), place);
        self.readers.remove(&readers_of(&session), id);
        Some(session)
    }

    /// Moves a session to where it now belongs. This must follow any change to its streams.
    pub fn update(&mut self, id: SessionId, cx: &Cx) {
        let Some((session, place)) = self.all.get_mut(&id).map(|entry| &mut **entry) else {
            return;
        };
        let (caller, new) = (session.caller(), Place::of(session, cx.now));
        let old = std::mem::replace(place, new);
        self.by_caller.remove(&caller, old);
        self.by_caller.add(caller, new);
        if let Some((was, is)) = old.counted().zip(new.counted()).filter(|(was, is)| was != is) {
            let mut census = cx.shared.census();
            census.remove(caller, was, cx.loop_id());
            census.add(caller, is, cx.loop_id());
        }
    }

    /// The caller's session that has been idle longest.
    pub fn idlest(&mut self, caller: CallerId, cx: &Cx) -> Option<SessionId> {
        let mut passed = Vec::new();
        let idlest = loop {
            let first = self.by_caller.get(&caller).next();
            let Some(first) = first.filter(|first| first.standing == Standing::Streamless) else {
                break None;
            };
            match self.get(first.id).and_then(|session| session.idle_since()) {
                Some(since) if since <= first.used => break Some(first.id),
                Some(_) => self.update(first.id, cx),
                None if passed.len() == MAX_PASSED => break None,
                None => {
                    self.by_caller.remove(&caller, first);
                    passed.push(first.id);
                }
            }
        };
        passed.into_iter().for_each(|id| self.update(id, cx));
        idlest
    }

    /// The caller's sessions, in the order in which it loses them, and then its listeners. One that
    /// is standpipe's stdin and stdout is never lost.
    pub fn evictable(&self, caller: CallerId) -> impl Iterator<Item = &Session> {
        let own = self.by_caller.get(&caller).filter_map(|place| self.all.get(&place.id));
        let own = own.map(|entry| &entry.0);
        own.filter(|session| session.transport() != Transport::Stdio || session.is_listener())
    }

    /// The sessions on `endpoint` whose calls to this server would go to `pool`.
    pub fn served_by(
        &self,
        pool: PoolKey,
        backend: &Backend,
        endpoint: EndpointId,
    ) -> Vec<SessionId> {
        let is_served =
            |id| self.all.get(id).is_some_and(|entry| entry.0.pool_key(backend) == pool);
        let groups = self.readers.starting_at((endpoint, CallerId::NOBODY, None));
        let groups = groups.take_while(|(readers, _)| readers.0 == endpoint).map(|(_, ids)| ids);
        groups.filter(|ids| ids.first().is_some_and(is_served)).flatten().copied().collect()
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.all.len() + self.count() + self.by_caller.len() + self.readers.len()
    }
}
