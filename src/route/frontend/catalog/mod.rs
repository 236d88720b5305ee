//! The servers' lists, fetched through their pools and cached until a change notification, a
//! restart or their `ttlMs`, or until the next client lists where a server promises none of those.
//! A server that is slow or down must neither stall nor empty them.

mod cached;
mod fetch;
mod info;
mod joined;
mod keeper;
mod lists;
mod pages;
mod query;
mod store;

use std::sync::Arc;
use std::time::Duration;

use cached::{CachedList, Page};
use joined::JoinedLists;
use keeper::Keeper;
pub use query::{Found, ListId, Need, Query, Wait};
use query::{Key, is_common};
use store::Store;

use super::policy::Policy;
use crate::access::CallerId;
use crate::mcp::{Fault, Method, Revision, ServerInfo};
use crate::route::lists::{List, ListKind, Name, Part};
use crate::route::{
    Backend, CallId, Cx, EndpointId, ListSource, Map, Plan, PoolKey, SessionId, ToPool, faults,
};
use crate::wire::{Field, Raw, Splice};

/// How long a list waits for a newer copy of one that we have, and how long a call waits for a
/// list to check its headers against.
const REFRESH_WAIT: Duration = Duration::from_secs(2);
/// How long a handshake waits for a server's. Clients allow as little as 10 s for it.
const INFO_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Catalog {
    store: Store,
    joined: JoinedLists,
    keeper: Keeper,
    /// The requests that have had no reply.
    requests: Map<CallId, ListId>,
    settled: Vec<ListId>,
}

impl Catalog {
    pub fn list(&self, query: Query) -> Option<&Arc<List>> {
        self.store.get(query.key)?.by_kind[query.kind as usize].list()
    }

    /// The same for a merged client, who must then hear if it turns out to have changed.
    pub fn show(&mut self, query: Query) -> Option<Arc<List>> {
        let cached = &mut self.store.get_mut(query.key)?.by_kind[query.kind as usize];
        cached.mark_shown();
        cached.list().cloned()
    }

    pub fn joined(&mut self) -> &mut JoinedLists {
        &mut self.joined
    }

    pub fn keeper(&mut self) -> &mut Keeper {
        &mut self.keeper
    }

    pub fn is_quiet(&self) -> bool {
        self.keeper.is_quiet()
    }

    /// The lists whose waiting calls are worth trying again, since this was last asked.
    pub fn take_settled(&mut self) -> Vec<ListId> {
        std::mem::take(&mut self.settled)
    }

    /// What the server said in its last handshake with a child that this request's client may use.
    pub fn info(&self, query: Query) -> Option<Arc<ServerInfo>> {
        match is_common(query.key) {
            true => query.backend.last_lists.info().or_else(|| {
                // As its pool would repeat it, without what a shared child does not offer.
                let kept = query.backend.kept.info()?;
                let repeated = kept.discover_result(&[kept.revision]);
                ServerInfo::from_discover(Raw(&repeated)).ok().map(Arc::new)
            }),
            false => self.store.get(query.key)?.info.get().cloned(),
        }
    }

    /// Asks for that if it is out of date, and gives the wait if there should be one. A handshake
    /// starts a caller's or a session's child as a list would, but not a lazy server.
    pub fn refresh_info(
        &mut self,
        query: Query,
        wait: Duration,
        cx: &mut Cx,
    ) -> Result<Option<Wait>, Fault> {
        let Query { backend, request, key, .. } = query;
        let is_down = !backend.is_ready() && !backend.is_starting();
        let is_asleep = backend.spec.lazy && !(is_common(key) && backend.has_child());
        if is_down || is_asleep || backend.last_lists.never_starts() {
            return Ok(None);
        }
        if !self.store.open(query, cx)?.info.has_failed(request.call.id) {
            self.ask_info(key, cx);
        }
        let info = &self.store.open(query, cx)?.info;
        let until =
            info.asked_at().map(|since| since.min(request.call.started) + wait.min(INFO_WAIT));
        let until = until.filter(|&until| until > cx.now);
        if until.is_none() && info.get().is_none() && !is_common(key) {
            // Its health says nothing of children that start on demand.
            backend.last_lists.note_start(false);
        }
        Ok(until.map(|until| Wait::new((key, None), until)))
    }

    /// Fetches the list if it is out of date. `None` unless the request should wait for that.
    pub fn refresh(
        &mut self,
        query: Query,
        need: Need,
        wait: Duration,
        cx: &mut Cx,
    ) -> Result<Option<Wait>, Fault> {
        let (Query { backend, request, kind, key }, lists) = (query, self.store.open(query, cx)?);
        let must_poll = lists.must_poll(kind);
        let cached = &mut lists.by_kind[kind as usize];
        if is_common(key)
            && !backend.has_child()
            && let Some(last) = backend.last_lists.get(kind)
        {
            cached.adopt(last, cx.now);
            if backend.kept.is_old(Part::List(kind), cx.now) {
                // The pool answers at once, and has it renewed.
                cached.mark_stale();
            }
        }
        if !cached.is_outdated(request.call.id, need, must_poll, cx.now) {
            return Ok(None);
        }
        lists.update_client(request.client);
        self.fetch(key, kind, cx);
        let lists = self.store.open(query, cx)?;
        let cached = &lists.by_kind[kind as usize];
        let wait = if cached.list().is_some() { wait.min(REFRESH_WAIT) } else { wait };
        let started = cached.fetch_started().unwrap_or(cx.now);
        // What a handshake has waited for a server to start, the list after it does not wait again.
        let since = lists.info.asked_at().unwrap_or(started).min(started).min(request.call.started);
        let mut until = since + wait.min(backend.spec.timeout);
        if lists.seems_to_lack(kind) {
            // Some servers say nothing to a method that they do not know.
            until = until.min(started + REFRESH_WAIT);
        }
        Ok((cached.failure().is_none() && until > cx.now).then(|| query.wait(until)))
    }

    /// Looks a name up, and for a tool checks the call's `Mcp-Param-*` headers against its arguments.
    /// A hit does not wait for a newer list; a miss does.
    pub fn lookup(&mut self, query: Query, name: Name, cx: &mut Cx) -> Result<Found, Fault> {
        let Query { backend, request, kind, key } = query;
        let cached = &self.store.open(query, cx)?.by_kind[kind as usize];
        let hit = cached.list().is_some_and(|list| list.get(name).is_some());
        if !hit || cached.is_stale() {
            // On the server's own route a call can go without the list. So it waits only briefly,
            // unless it would have to wait for a child to start anyway.
            let optional = matches!(name, Name::Own(_))
                && (cached.failure().is_some() || backend.has_child() || !key.0.is_for_everybody());
            let deadline = request.call.started + backend.spec.timeout;
            let is_outdated = cached.is_outdated(request.call.id, Need::Known, false, cx.now);
            if !hit
                && !optional
                && deadline <= cx.now
                && (is_outdated || cached.failure().is_some())
            {
                let awaited = format!("complete reply to {}", kind.method());
                return Ok(Found::Late(faults::timeout(&backend.spec, &awaited)));
            }
            if is_outdated {
                self.store.open(query, cx)?.update_client(request.client);
                self.fetch(key, kind, cx);
                let cached = &self.store.open(query, cx)?.by_kind[kind as usize];
                let started = cached.fetch_started().unwrap_or(cx.now);
                let until = if optional { deadline.min(started + REFRESH_WAIT) } else { deadline };
                if !hit && until > cx.now {
                    return Ok(Found::Wait(query.wait(until)));
                }
            }
        }
        let cached = &self.store.open(query, cx)?.by_kind[kind as usize];
        let Some(list) = cached.list() else {
            return Ok(cached.failure().cloned().map_or(Found::Missing, Found::Failed));
        };
        let Some(entry) = list.get(name) else { return Ok(Found::Missing) };
        if let Some(headers) = request.params.filter(|_| kind == ListKind::Tools)
            && !entry.params.is_empty()
            && let Err(fault) =
                entry.params.check(request.message.get(Field::Arguments), &headers())
        {
            // The client may know a newer schema than ours.
            return self
                .refresh(query, Need::Current, REFRESH_WAIT, cx)?
                .map(Found::Wait)
                .ok_or(fault);
        }
        Ok(Found::Here { own: entry.own.clone(), needs_task: entry.needs_task })
    }

    fn fetch(&mut self, key: Key, kind: ListKind, cx: &mut Cx) {
        if self.store.get_mut(key).is_some_and(|lists| lists.by_kind[kind as usize].begin_fetch(cx))
        {
            // The pool answers this first, so a list is read in the light of its server's promises.
            self.ask_info(key, cx);
            self.request((key, Some(kind)), None, cx);
        }
    }

    fn ask_info(&mut self, key: Key, cx: &mut Cx) {
        if self.store.get(key).is_some_and(|lists| lists.info.is_wanted()) {
            self.request((key, None), None, cx);
        }
    }

    fn request(&mut self, (key, kind): ListId, cursor: Option<Raw>, cx: &mut Cx) {
        let sent = self.store.get_mut(key).and_then(|lists| lists.request(kind, cursor, cx));
        self.requests.extend(sent.map(|id| (id, (key, kind))));
    }

    /// Takes in a reply, if it is to one of our requests. Where that ends a fetch, returns the
    /// source and, if merged clients must hear that the list has changed, the notification.
    pub fn add_page(
        &mut self,
        id: CallId,
        reply: &Splice,
        cx: &mut Cx,
    ) -> Option<(ListSource, Option<Method>)> {
        if self.keeper.awaits(id) {
            self.keeper.add_page(id, reply, cx);
            return None;
        }
        let (key, kind) = self.requests.remove(&id)?;
        let lists = self.store.get_mut(key)?;
        let (source, reply) = (lists.source.clone(), reply.to_vec());
        let mut notice = None;
        if let Some(kind) = kind {
            match lists.add_page(kind, Raw(&reply), cx.now)? {
                Page::Next { cursor } => {
                    self.request((key, Some(kind)), Some(cursor), cx);
                    return None;
                }
                Page::Failed => {}
                Page::Last { announce, .. } => {
                    notice = announce.then(|| kind.notice());
                    if !source.backend.last_lists.is_harmful(kind) {
                        self.keeper.listed(lists.pool(cx), kind, cx);
                    }
                }
            }
        } else {
            lists.add_info(Raw(&reply), cx.now);
            // It decides how long the lists are waited for.
            self.settled.extend(ListKind::ALL.map(|kind| (key, Some(kind))));
        }
        if lists.failed_at().is_some() {
            // Even if the failure is an earlier one, this request kept it from expiring.
            self.store.note_failure(key, cx);
        }
        self.settled.push((key, kind));
        Some((source, notice))
    }

    /// A child has sent this `list_changed` notification.
    pub fn list_changed(&mut self, source: &ListSource, notice: Method, cx: &mut Cx) {
        let key = (source.pool, source.session);
        let backend = cx.plan.backend(source.backend.endpoint);
        let backend = backend.filter(|backend| backend.id == key.0.server && is_common(key));
        for kind in ListKind::ALL.into_iter().filter(|kind| kind.notice() == notice) {
            backend.inspect(|backend| backend.last_lists.mark_stale(kind));
            if let Some(lists) = self.store.get_mut(key) {
                lists.by_kind[kind as usize].changed();
            }
            self.keeper.list_changed(source.pool, kind, cx);
        }
    }

    pub fn mark_tools_stale(&mut self, pool: PoolKey) {
        if let Some(lists) = self.store.get_mut((pool, None)) {
            lists.by_kind[ListKind::Tools as usize].mark_stale();
        }
    }

    /// A new child is ready. Lists that clients hold are fetched again, to see if they changed.
    pub fn child_ready(&mut self, source: &ListSource, cx: &mut Cx) {
        let key = (source.pool, source.session);
        let restarted = cx.now.checked_sub(REFRESH_WAIT / 2).unwrap_or(cx.now);
        self.store.get_mut(key).into_iter().for_each(|lists| lists.info.mark_stale());
        for kind in ListKind::ALL {
            let lists = self.store.get_mut(key);
            if lists.is_some_and(|lists| lists.by_kind[kind as usize].child_ready(restarted)) {
                self.fetch(key, kind, cx);
            }
            self.settled.push((key, Some(kind)));
        }
        self.keeper.child_ready(source.pool, cx);
    }

    /// A list that a pool may have answered with has proved to be out of date.
    pub fn renewed(&mut self, source: &ListSource, kind: ListKind, cx: &mut Cx) {
        let key = (source.pool, None);
        cx.plan.with_id(key.0.server).inspect(|backend| backend.last_lists.mark_stale(kind));
        let lists = self.store.get_mut(key);
        if lists.is_some_and(|lists| lists.by_kind[kind as usize].child_ready(cx.now)) {
            self.fetch(key, kind, cx);
        }
    }

    /// Empties these lists, and gives up the fetches that are under way.
    fn clear(&mut self, key: Key, cx: &mut Cx) {
        let Some(lists) = self.store.get_mut(key) else { return };
        let pages = std::mem::take(&mut lists.by_kind).map(|list| list.request());
        let pages = ListKind::ALL.map(Some).into_iter().zip(pages);
        for (kind, request) in pages.chain([(None, std::mem::take(&mut lists.info).request())]) {
            if let Some(request) = request {
                self.requests.remove(&request);
                self.settled.push((key, kind));
                cx.send_to_pool(lists.pool(cx), ToPool::Cancel(request));
            }
        }
        lists.recharge();
    }

    fn discard(&mut self, key: Key, cx: &mut Cx) {
        self.clear(key, cx);
        self.store.remove(key);
    }

    /// The same, and if they are a session's, tells the pool that they came from that it has left.
    fn leave(&mut self, key: Key, cx: &mut Cx) {
        let pool = self.store.get(key).map(|lists| lists.pool(cx));
        self.discard(key, cx);
        pool.zip(key.1).inspect(|&(pool, id)| cx.send_in_order(id, pool, ToPool::Leave(id)));
    }

    /// Drops the lists of a pool, unless one is being fetched, which will open the pool again. A
    /// session's own go when it ends.
    pub fn pool_removed(&mut self, pool: PoolKey) {
        if self.store.get((pool, None)).is_some_and(|lists| !lists.is_fetching()) {
            self.store.remove((pool, None));
        }
    }

    pub fn session_ended(&mut self, session: SessionId, cx: &mut Cx) {
        self.store.of_session(session).into_iter().for_each(|key| self.leave(key, cx));
    }

    /// Drops the lists that came from a session's child at this server.
    pub fn child_lost(&mut self, session: SessionId, server: EndpointId, plan: &Plan) {
        let Some(backend) = plan.backend(server) else { return };
        let own = self.store.of_session(session).into_iter().find(|key| key.0.server == backend.id);
        if let Some(lists) = own.and_then(|key| self.store.get_mut(key)) {
            lists.by_kind.iter_mut().for_each(CachedList::forget);
            lists.recharge();
        }
    }

    /// Drops the lists of one of this caller's tenants. False if none holds `least` bytes.
    pub fn shed(&mut self, caller: CallerId, least: usize, cx: &mut Cx) -> bool {
        self.store.tenant_of(caller, least).inspect(|&key| self.discard(key, cx)).is_some()
    }

    pub fn expire(&mut self, cx: &mut Cx) {
        self.store.expire(cx);
        self.joined.expire(cx);
        self.keeper.expire(cx);
    }

    /// Drops the lists that a reload has replaced, filtered anew, renamed or closed to their session.
    pub fn adopt_plan(&mut self, old: &Plan, cx: &mut Cx) {
        let plan = cx.plan;
        self.keeper.adopt_plan(old, cx);
        for new in &plan.backends {
            let old = old.backend(new.endpoint);
            if let Some(old) = old.filter(|old| !Arc::ptr_eq(old, new) && lists_alike(old, new)) {
                new.last_lists.inherit(&old.last_lists);
            }
        }
        for key in self.store.keys() {
            let Some(lists) = self.store.get_mut(key) else { continue };
            let new = plan.backend(lists.source.backend.endpoint);
            let Some(new) = new.filter(|new| new.id == key.0.server) else {
                self.discard(key, cx);
                continue;
            };
            let old = std::mem::replace(&mut lists.source.backend, new.clone());
            let policy = Policy::new(plan, &lists.identity, Revision::NEWEST_LEGACY);
            match (key.1, lists_alike(&old, new)) {
                (Some(_), _) if !policy.sees(new) => self.leave(key, cx),
                (_, true) => {}
                // The entry stays, so that the pool hears when the session ends.
                (Some(_), false) => self.clear(key, cx),
                (None, false) => self.discard(key, cx),
            }
        }
    }

    #[cfg(test)]
    pub fn unfinished(&self) -> usize {
        self.requests.len() + self.keeper.unfinished() + self.store.private()
    }
}

/// Whether a list that was made under one server's settings holds under the other's.
fn lists_alike(old: &Backend, new: &Backend) -> bool {
    old.id == new.id
        && old.kept.has_lists_of(&new.kept)
        && old.spec.tools == new.spec.tools
        && old.spec.prefix == new.spec.prefix
}
