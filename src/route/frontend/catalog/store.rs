//! The cached lists by whose they are. Those of a tenant or a session count against the caller who
//! first needed them.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::time::Instant;

use super::cached::CachedList;
use super::info::CachedInfo;
use super::query::{Key, Query, is_common};
use crate::access::CallerId;
use crate::mcp::Fault;
use crate::route::frontend::groups::Groups;
use crate::route::frontend::sessions::identity_bytes;
use crate::route::lists::ListKind;
use crate::route::{
    Charge, ClientContext, Cx, Identity, ListSource, Map, PoolAddress, PoolKey, SessionId,
};

/// How many failed fetches of tenants are remembered.
const MAX_FAILURES: usize = 1024;

/// The four lists of one source.
pub struct Lists {
    pub source: ListSource,
    /// The client that first needed them. In session mode they are fetched as that client.
    pub client: ClientContext,
    pub identity: Identity,
    pub by_kind: [CachedList; 4],
    pub info: CachedInfo,
    charge: Option<Charge>,
}

impl Lists {
    /// Every page comes from one shard, whose child made the cursor.
    pub fn pool(&self, cx: &Cx) -> PoolAddress {
        let loop_id = self.source.backend.loop_for_session(cx.loop_id());
        PoolAddress { loop_id, key: self.source.pool }
    }

    pub fn is_fetching(&self) -> bool {
        self.info.request().is_some()
            || self.by_kind.iter().any(|list| list.fetch_started().is_some())
    }

    /// When a request last failed, unless it has succeeded since.
    pub fn failed_at(&self) -> Option<Instant> {
        self.by_kind.iter().filter_map(CachedList::failed_at).chain(self.info.failed_at()).max()
    }

    /// Whether only asking shows that this list has changed. It is not worth waking a server to ask,
    /// nor asking again for what a server neither declared nor had.
    pub fn must_poll(&self, kind: ListKind) -> bool {
        let is_awake =
            !is_common((self.source.pool, self.source.session)) || self.source.backend.has_child();
        self.info.changes_silently(kind) && is_awake && !self.seems_to_lack(kind)
    }

    /// Whether the server has not declared this list, and has given no item of it.
    pub fn seems_to_lack(&self, kind: ListKind) -> bool {
        self.info.omits(kind)
            && self.by_kind[kind as usize].list().is_none_or(|list| list.is_empty())
    }

    /// Brings the charge up to date, after a list has changed.
    pub fn recharge(&mut self) {
        if let Some(charge) = &mut self.charge {
            let lists: usize = self.by_kind.iter().map(CachedList::bytes).sum();
            charge.force(empty_bytes(&self.identity) + lists + self.info.bytes());
        }
    }
}

fn empty_bytes(identity: &Identity) -> usize {
    2 * size_of::<Lists>() + identity_bytes(identity)
}

#[derive(Default)]
pub struct Store {
    all: Map<Key, Box<Lists>>,
    by_session: Groups<SessionId, Key>,
    /// Tenants' lists that are no session's.
    by_caller: Groups<CallerId, Key>,
    /// A tenant whose fetch failed may have no pool, whose removal would otherwise drop its lists.
    /// Oldest first.
    failures: VecDeque<(PoolKey, Instant)>,
}

impl Store {
    pub fn get(&self, key: Key) -> Option<&Lists> {
        self.all.get(&key).map(|lists| &**lists)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut Lists> {
        self.all.get_mut(&key).map(|lists| &mut **lists)
    }

    /// The lists that `query` names one of, which start empty. Fails if a new tenant's caller has no room.
    pub fn open(&mut self, query: Query, cx: &Cx) -> Result<&mut Lists, Fault> {
        let Query { backend, request, key, .. } = query;
        let vacant = match self.all.entry(key) {
            Entry::Occupied(lists) => return Ok(lists.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let (mut client, identity) = (request.client.clone(), request.call.identity.clone());
        let (caller, bytes) = (identity.caller.id(), empty_bytes(&identity));
        let charge = match key.1 {
            Some(session) => {
                self.by_session.add(session, key);
                // Past its share, the caller's idle sessions make room.
                Some(cx.shared.budget().force(caller.for_sessions(), bytes))
            }
            None if is_common(key) => None,
            None => {
                let charge = cx.shared.budget().charge(caller, bytes)?;
                self.by_caller.add(caller, key);
                Some(charge)
            }
        };
        client.address_to(key.0, &identity);
        let source = ListSource { backend: backend.clone(), pool: key.0, session: key.1 };
        let (by_kind, info) = Default::default();
        Ok(vacant.insert(Box::new(Lists { source, client, identity, by_kind, info, charge })))
    }

    pub fn remove(&mut self, key: Key) {
        let Some(lists) = self.all.remove(&key) else { return };
        match key.1 {
            Some(session) => self.by_session.remove(&session, key),
            None => self.by_caller.remove(&lists.identity.caller.id(), key),
        }
    }

    pub fn keys(&self) -> Vec<Key> {
        self.all.keys().copied().collect()
    }

    pub fn of_session(&self, session: SessionId) -> Vec<Key> {
        self.by_session.get(&session).collect()
    }

    /// One of the tenants whose lists count against this caller, for `least` bytes or more.
    pub fn tenant_of(&self, caller: CallerId, least: usize) -> Option<Key> {
        let bytes = |key| Some(self.get(key)?.charge.as_ref()?.bytes());
        self.by_caller.get(&caller).find(|&key| bytes(key) >= Some(least))
    }

    /// A fetch has just failed.
    pub fn note_failure(&mut self, key: Key, cx: &mut Cx) {
        if key.1.is_none() && !is_common(key) {
            self.failures.push_back((key.0, cx.now));
            self.expire(cx);
        }
    }

    /// Drops the lists of tenants whose last fetch failed `session-idle` ago, or sooner if many have.
    pub fn expire(&mut self, cx: &mut Cx) {
        while let Some(&(pool, at)) = self.failures.front() {
            let failed = self.get((pool, None)).filter(|lists| {
                lists.failed_at().is_some_and(|last| last <= at) && !lists.is_fetching()
            });
            if let Some(lists) = failed {
                let idle = lists.source.backend.spec.session_idle;
                if self.failures.len() <= MAX_FAILURES && !cx.is_due(at + idle) {
                    return;
                }
                self.remove((pool, None));
            }
            self.failures.pop_front();
        }
    }

    /// How many are a tenant's or a session's, with their index entries.
    #[cfg(test)]
    pub fn private(&self) -> usize {
        let indexed = self.by_session.len() + self.by_caller.len();
        self.all.keys().filter(|&&key| !is_common(key)).count() + indexed
    }
}
