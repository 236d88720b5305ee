//! The servers' lists, fetched through their pools and cached until a change notice, a restart
//! or their `ttlMs`. A server that is slow or down must neither stall nor empty them.

mod fetch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ParamHeaders;
use crate::config::Mode;
use crate::mcp::{Fault, Method};
use crate::route::Map;
use crate::route::lists::{Entry, Kind, List};
use crate::route::mail::{Address, Asker, PoolKey};
use crate::route::plan::{Identity, Plan, Served};
use crate::route::port::{Cx, Id};
use crate::wire::Raw;

/// A list that failed, or that a call did not find its name in, is not fetched again sooner.
const REFETCH: Duration = Duration::from_secs(1);
/// How long a list waits for a newer copy of one that it has, and a call for a list to check its
/// headers against.
const REFRESH_WAIT: Duration = Duration::from_secs(2);

/// The call that needs a list.
pub(super) struct Reader<'a> {
    pub call: Id,
    pub since: Instant,
    pub identity: &'a Identity,
    pub asker: &'a Asker,
}

pub(super) enum Found<T> {
    Here(T),
    Missing,
    Wait,
    /// The server has never given its list.
    Failed(String),
}

impl<T> Found<T> {
    #[inline]
    pub fn map<U>(self, with: impl FnOnce(T) -> U) -> Found<U> {
        match self {
            Found::Here(value) => Found::Here(with(value)),
            Found::Missing => Found::Missing,
            Found::Wait => Found::Wait,
            Found::Failed(cause) => Found::Failed(cause),
        }
    }
}

/// Whose lists: a pool's, or in session mode one session's.
type Key = (PoolKey, Option<Id>);

struct Shelf {
    served: Arc<Served>,
    /// In session mode, the session whose child is asked.
    asker: Option<Asker>,
    slots: [Slot; 4],
}

#[derive(Default)]
struct Slot {
    list: Option<Arc<List>>,
    /// The first id and the end of the last fetch, and why it failed if it did. Ids order events
    /// where the clock cannot.
    last: Option<(Id, Instant)>,
    failure: Option<String>,
    expires: Option<Instant>,
    stale: bool,
    /// A merged client has been given this, so a difference must be announced.
    shown: bool,
    fetch: Option<Box<Fetch>>,
}

struct Fetch {
    first: Id,
    started: Instant,
    /// The array of each page so far.
    pages: Vec<Vec<u8>>,
    ttl: Option<u64>,
    /// The list changed while this was under way.
    overtaken: bool,
}

#[derive(Default)]
pub(super) struct Catalog {
    shelves: Map<Key, Box<Shelf>>,
    /// The page requests that are out.
    requests: Map<Id, (Key, Kind)>,
}

#[inline]
fn key_of(served: &Served, reader: &Reader) -> Key {
    let pool =
        PoolKey { server: served.id, tenant: served.tenant(reader.identity).unwrap_or(None) };
    (pool, (served.spec.mode == Mode::Session).then_some(reader.asker.owner))
}

/// Whether every client sees the same lists, on whichever loop it is.
fn is_common(key: &Key) -> bool {
    key.0.tenant.is_none() && key.1.is_none()
}

impl Slot {
    /// Takes the list that another loop fetched last.
    fn borrow(&mut self, served: &Served, kind: Kind, now: Instant) {
        let Some(last) = served.last_lists.0.lock()[kind as usize].clone() else { return };
        if !self.list.as_ref().is_some_and(|own| Arc::ptr_eq(own, &last.list)) {
            (self.list, self.expires, self.stale) = (Some(last.list), last.expires, last.stale);
            self.last.get_or_insert((0, now));
        }
    }

    /// Whether the reader should have a newer list than this. `rest` is how long a list is left
    /// alone, whatever its `ttlMs`.
    fn is_outdated(&self, reader: &Reader, rest: Duration, now: Instant) -> bool {
        let Some((first, at)) = self.last else { return true };
        first < reader.call
            && match self.failure {
                Some(_) => now >= at + REFETCH,
                None => {
                    self.stale || self.expires.is_some_and(|expires| now >= expires.max(at + rest))
                }
            }
    }
}

impl Catalog {
    #[inline]
    fn slot(&mut self, key: &Key, served: &Arc<Served>, reader: &Reader, kind: Kind) -> &mut Slot {
        let asker = || key.1.map(|_| reader.asker.clone());
        let shelf = || {
            Box::new(Shelf { served: served.clone(), asker: asker(), slots: Default::default() })
        };
        &mut self.shelves.entry(key.clone()).or_insert_with(shelf).slots[kind as usize]
    }

    pub fn list(&self, served: &Served, reader: &Reader, kind: Kind) -> Option<&List> {
        self.shelves.get(&key_of(served, reader))?.slots[kind as usize].list.as_deref()
    }

    pub fn mark_shown(&mut self, served: &Arc<Served>, reader: &Reader, kind: Kind) {
        self.slot(&key_of(served, reader), served, reader, kind).shown = true;
    }

    /// Fetches the list if it is out of date. False while that is worth waiting for.
    pub fn freshen(
        &mut self,
        served: &Arc<Served>,
        reader: &Reader,
        kind: Kind,
        wait: Duration,
        cx: &mut Cx,
    ) -> bool {
        let key = key_of(served, reader);
        let slot = self.slot(&key, served, reader, kind);
        if is_common(&key) && !served.has_child() {
            slot.borrow(served, kind, cx.now);
        }
        if !slot.is_outdated(reader, Duration::ZERO, cx.now) {
            return true;
        }
        self.fetch(&key, kind, cx);
        let slot = self.slot(&key, served, reader, kind);
        let wait = if slot.list.is_some() { wait.min(REFRESH_WAIT) } else { wait };
        let since =
            slot.fetch.as_ref().map_or(reader.since, |fetch| fetch.started.min(reader.since));
        slot.failure.is_some() || cx.is_due(since + wait)
    }

    /// Looks a name up. A hit does not wait for a newer list; a miss does.
    #[inline]
    pub fn find(
        &mut self,
        served: &Arc<Served>,
        reader: &Reader,
        kind: Kind,
        name: &[u8],
        merged: bool,
        cx: &mut Cx,
    ) -> Found<&Entry> {
        let key = key_of(served, reader);
        let slot = self.slot(&key, served, reader, kind);
        let hit = slot.list.as_ref().is_some_and(|list| list.get(name, merged).is_some());
        if (!hit || slot.stale) && slot.is_outdated(reader, REFETCH, cx.now) {
            // On its own route a call can go without the list, so it waits only briefly for a
            // child that is there and does not give it.
            let optional =
                !merged && (slot.failure.is_some() || served.has_child() || key.0.tenant.is_some());
            self.fetch(&key, kind, cx);
            let fetch = &self.slot(&key, served, reader, kind).fetch;
            if !hit
                && !fetch
                    .as_ref()
                    .is_none_or(|fetch| optional && cx.is_due(fetch.started + REFRESH_WAIT))
            {
                return Found::Wait;
            }
        }
        let slot = self.slot(&key, served, reader, kind);
        match (&slot.list, &slot.failure) {
            (None, Some(cause)) => Found::Failed(cause.clone()),
            (list, _) => list
                .as_ref()
                .and_then(|list| list.get(name, merged))
                .map_or(Found::Missing, Found::Here),
        }
    }

    /// Looks a tool up, for the child's own name for it, and checks the call's `Mcp-Param-*`
    /// headers against its arguments.
    #[inline]
    pub fn checked_tool(
        &mut self,
        served: &Arc<Served>,
        reader: &Reader,
        name: &[u8],
        merged: bool,
        check: Option<(Option<Raw>, &dyn Fn() -> ParamHeaders)>,
        cx: &mut Cx,
    ) -> Result<Found<Arc<[u8]>>, Fault> {
        let found = self.find(served, reader, Kind::Tools, name, merged, cx);
        if let (Found::Here(tool), Some((arguments, headers))) = (&found, check)
            && !tool.params.is_empty()
            && let Err(fault) = tool.params.check(arguments, &headers())
        {
            // The client may know a newer schema than ours.
            let settled = self.freshen(served, reader, Kind::Tools, REFRESH_WAIT, cx);
            return if settled { Err(fault) } else { Ok(Found::Wait) };
        }
        Ok(found.map(|tool| tool.own.clone()))
    }

    /// The child says that these lists have changed. Its notice tells the clients.
    pub fn outdate(&mut self, served: &Served, key: &Key, notice: Method) {
        for kind in Kind::ALL.into_iter().filter(|kind| is_common(key) && kind.notice() == notice) {
            served.last_lists.0.lock()[kind as usize].iter_mut().for_each(|last| last.stale = true);
        }
        let slots = self
            .shelves
            .get_mut(key)
            .into_iter()
            .flat_map(|shelf| Kind::ALL.into_iter().zip(&mut shelf.slots));
        for (_, slot) in slots.filter(|(kind, _)| kind.notice() == notice) {
            (slot.stale, slot.shown) = (true, false);
            slot.fetch.iter_mut().for_each(|fetch| fetch.overtaken = true);
        }
    }

    pub fn doubt(&mut self, pool: &PoolKey) {
        if let Some(shelf) = self.shelves.get_mut(&(pool.clone(), None)) {
            shelf.slots[Kind::Tools as usize].stale = true;
        }
    }

    /// A new child is ready. Lists that clients hold are fetched again, to see whether they changed.
    pub fn renew(&mut self, key: &Key, cx: &mut Cx) {
        for kind in Kind::ALL {
            let Some(slot) = self.shelves.get_mut(key).map(|shelf| &mut shelf.slots[kind as usize])
            else {
                return;
            };
            match &mut slot.fetch {
                Some(fetch) => {
                    fetch.started =
                        fetch.started.max(cx.now.checked_sub(REFRESH_WAIT / 2).unwrap_or(cx.now))
                }
                None => {
                    (slot.stale, slot.failure) = (true, None);
                    if slot.shown {
                        self.fetch(key, kind, cx);
                    }
                }
            }
        }
    }

    /// Drops the lists of a pool, unless one is being fetched, which will make the pool anew.
    pub fn forget_pool(&mut self, pool: &PoolKey) {
        self.shelves.retain(|key, shelf| {
            key.0 != *pool || shelf.slots.iter().any(|slot| slot.fetch.is_some())
        });
    }

    /// Drops the lists of tenants for whom a fetch failed `session-idle` ago. They may have no pool,
    /// whose end would do that.
    pub fn expire(&mut self, cx: &mut Cx) {
        self.shelves.retain(|key, shelf| {
            let idle = shelf.served.spec.session_idle;
            let failed = shelf.slots.iter().filter(|slot| slot.failure.is_some());
            let failed = failed.filter_map(|slot| slot.last).map(|(_, at)| at).max();
            key.0.tenant.is_none()
                || key.1.is_some()
                || shelf.slots.iter().any(|slot| slot.fetch.is_some())
                || failed.is_none_or(|at| !cx.is_due(at + idle))
        });
    }

    /// Drops a session's lists, and gives the pools that they came from.
    pub fn forget_session(&mut self, owner: Id, me: usize) -> Vec<Address> {
        let own = self.shelves.extract_if(|key, _| key.1 == Some(owner));
        own.map(|(key, shelf)| Address { home: shelf.served.home_of_session(me), pool: key.0 })
            .collect()
    }

    pub fn keep_only(&mut self, plan: &Plan) {
        self.shelves.retain(|key, shelf| {
            key.1.is_some() || plan.at(shelf.served.slot).is_some_and(|now| now.id == key.0.server)
        });
    }

    #[cfg(test)]
    pub fn unfinished(&self) -> usize {
        self.requests.len()
            + self.shelves.keys().filter(|key| key.1.is_some() || key.0.tenant.is_some()).count()
    }
}
