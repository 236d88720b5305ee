//! The cached lists by whose they are. Those of a tenant or a session count against the caller who
//! first needed them.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use super::lists::{Lists, empty_bytes};
use super::query::{Key, Query, is_common};
use crate::access::CallerId;
use crate::mcp::Fault;
use crate::route::frontend::groups::Groups;
use crate::route::{Cx, Map, PoolKey, SessionId};

/// How many failed fetches of tenants are remembered.
const MAX_FAILURES: usize = 1024;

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
        let (key, identity) = (query.key, &query.request.call.identity);
        let vacant = match self.all.entry(key) {
            Entry::Occupied(lists) => {
                let lists = lists.into_mut();
                // A reload judges a session's lists by the groups of its latest token.
                if key.1.is_some() && !Arc::ptr_eq(&lists.identity.caller, &identity.caller) {
                    lists.identity.caller = identity.caller.clone();
                }
                return Ok(lists);
            }
            Entry::Vacant(vacant) => vacant,
        };
        let (caller, bytes) = (identity.caller.id(), empty_bytes(identity));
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
        Ok(vacant.insert(Box::new(Lists::new(query, charge))))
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
        let bytes = |key| self.get(key)?.charged();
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
