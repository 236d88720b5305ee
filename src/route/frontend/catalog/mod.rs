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
mod read_only;
mod reader;
mod rendered;
mod requests;
mod store;

use std::sync::Arc;
use std::time::{Duration, Instant};

use cached::{CachedList, Page};
pub use joined::join;
use keeper::Keeper;
pub use query::{Found, ListId, Need, Query, Wait};
use query::{Key, is_common};
use reader::{REFRESH_WAIT, Reader};
use rendered::Rendered;
pub use rendered::Source;
use requests::Requests;
use store::Store;

use super::policy::Policy;
use super::views::Views;
use crate::access::{CallerId, View};
use crate::mcp::{Fault, Method, Revision, ServerInfo};
use crate::route::lists::{List, ListKind, Name, SharedResult};
use crate::route::{Backend, CallId, Cx, EndpointId, ListSource, Plan, PoolKey, SessionId, ToPool};
use crate::wire::{Raw, Splice};

#[derive(Default)]
pub struct Catalog {
    store: Store,
    rendered: Rendered,
    keeper: Keeper,
    views: Views,
    requests: Requests,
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

    pub fn rendered(&mut self) -> &mut Rendered {
        &mut self.rendered
    }

    pub fn keeper(&mut self) -> &mut Keeper {
        &mut self.keeper
    }

    pub fn views(&mut self) -> &mut Views {
        &mut self.views
    }

    /// The caller's view of the server, unless the cached list has a tool by this name that is denied
    /// to them by its name.
    pub fn view_for(&mut self, query: Query, name: Name) -> Option<View> {
        let (backend, caller) = (query.backend, &query.request.call.identity.caller);
        let lists = self.store.get(query.key);
        match lists.and_then(|lists| lists.by_kind[query.kind as usize].list()?.get(name)) {
            Some(entry) => self.views.permitting(backend, caller, entry.name.as_bytes()),
            None => Some(self.views.of(backend, caller)),
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.keeper.is_quiet()
    }

    /// The lists whose waiting calls are worth trying again, since this was last asked.
    pub fn take_settled(&mut self) -> Vec<ListId> {
        self.requests.take_settled()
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

    /// Asks for the handshake if it is out of date, and gives the wait if there should be one. A handshake
    /// starts a caller's or a session's child as a list would, but not a lazy server.
    pub fn refresh_info(
        &mut self,
        query: Query,
        wait: Duration,
        cx: &mut Cx,
    ) -> Result<Option<Wait>, Fault> {
        let Query { backend, key, .. } = query;
        let is_down = !backend.is_ready() && !backend.is_starting();
        let is_asleep = backend.spec.lazy && !(is_common(key) && backend.has_child());
        if is_down || is_asleep || backend.last_lists.never_starts() {
            return Ok(None);
        }
        Ok(self.reader(query, cx)?.refresh_info(wait, cx))
    }

    /// Fetches the list if it is out of date. `None` unless the request should wait for that.
    pub fn refresh(
        &mut self,
        query: Query,
        need: Need,
        wait: Duration,
        cx: &mut Cx,
    ) -> Result<Option<Wait>, Fault> {
        Ok(self.reader(query, cx)?.refresh(need, wait, cx))
    }

    /// Looks a name up, and for a tool checks the call's `Mcp-Param-*` headers against its arguments.
    /// A hit does not wait for a newer list; a miss does.
    pub fn lookup(&mut self, query: Query, name: Name, cx: &mut Cx) -> Result<Found, Fault> {
        self.reader(query, cx)?.lookup(name, cx)
    }

    /// The same for a caller who has only read-only tools. Even a hit waits for a newer list.
    pub fn lookup_read_only(
        &mut self,
        query: Query,
        name: Name,
        cx: &mut Cx,
    ) -> Result<Found, Fault> {
        self.reader(query, cx)?.lookup_read_only(name, cx)
    }

    fn reader<'a>(&'a mut self, query: Query<'a>, cx: &Cx) -> Result<Reader<'a>, Fault> {
        Ok(Reader::new(query, self.store.open(query, cx)?, &mut self.requests))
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
        let (key, kind) = self.requests.answered(id)?;
        let lists = self.store.get_mut(key)?;
        let (source, reply) = (lists.source.clone(), reply.to_vec());
        let mut notice = None;
        if let Some(kind) = kind {
            match lists.add_page(kind, Raw(&reply), cx.now)? {
                Page::Next { cursor } => {
                    self.requests.ask_next_page(lists, kind, cursor, cx);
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
            ListKind::ALL.into_iter().for_each(|kind| self.requests.settle((key, Some(kind))));
        }
        if lists.failed_at().is_some() {
            // Even if the failure is an earlier one, this request kept it from expiring.
            self.store.note_failure(key, cx);
        }
        self.requests.settle((key, kind));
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

    /// `session` matters only where it has a child of its own.
    pub fn mark_tools_stale(&mut self, pool: PoolKey, session: Option<SessionId>) {
        for key in [(pool, None), (pool, session)] {
            let Some(lists) = self.store.get_mut(key) else { continue };
            lists.by_kind[ListKind::Tools as usize].mark_stale();
        }
    }

    /// A client has been given the pool's tools from memory, which may be newer than ours.
    pub fn tools_repeated(&mut self, pool: PoolKey, result: &SharedResult) {
        if let Some(lists) = self.store.get_mut((pool, None)) {
            lists.by_kind[ListKind::Tools as usize].note_repeated(result);
        }
    }

    /// A new child is ready. Lists that clients hold are fetched again, to see if they changed.
    pub fn child_ready(&mut self, source: &ListSource, cx: &mut Cx) {
        let key = (source.pool, source.session);
        let restarted = cx.now.checked_sub(REFRESH_WAIT / 2).unwrap_or(cx.now);
        self.store.get_mut(key).into_iter().for_each(|lists| lists.info.mark_stale());
        for kind in ListKind::ALL {
            self.refetch_if_shown(key, kind, restarted, cx);
            self.requests.settle((key, Some(kind)));
        }
        self.keeper.child_ready(source.pool, cx);
    }

    pub fn child_gone(&mut self, source: &ListSource) {
        if let Some(lists) = self.store.get_mut((source.pool, source.session)) {
            lists.by_kind.iter_mut().for_each(CachedList::child_gone);
        }
    }

    /// A list that a pool may have answered with has proved to be out of date.
    pub fn renewed(&mut self, source: &ListSource, kind: ListKind, cx: &mut Cx) {
        let key = (source.pool, None);
        cx.plan.with_id(key.0.server).inspect(|backend| backend.last_lists.mark_stale(kind));
        self.refetch_if_shown(key, kind, cx.now, cx);
    }

    /// Marks a list as an earlier child's, and fetches it at once if merged clients hold it.
    fn refetch_if_shown(&mut self, key: Key, kind: ListKind, restarted: Instant, cx: &mut Cx) {
        if let Some(lists) = self.store.get_mut(key)
            && lists.by_kind[kind as usize].child_ready(restarted)
        {
            self.requests.fetch(lists, kind, cx);
        }
    }

    fn discard(&mut self, key: Key, cx: &mut Cx) {
        self.store.get_mut(key).into_iter().for_each(|lists| self.requests.clear(lists, cx));
        self.store.remove(key);
    }

    /// Discards these lists and, if they are a session's, tells the pool that they came from that it has left.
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
        self.rendered.expire(cx);
        self.keeper.expire(cx);
    }

    /// Drops the lists that a reload has replaced, filtered anew, renamed or closed to their session.
    pub fn adopt_plan(&mut self, old: &Plan, cx: &mut Cx) {
        let plan = cx.plan;
        (self.views, self.rendered) = Default::default();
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
                (Some(_), false) => self.requests.clear(lists, cx),
                (None, false) => self.discard(key, cx),
            }
        }
    }

    #[cfg(test)]
    pub fn unfinished(&self) -> usize {
        self.requests.unfinished() + self.keeper.unfinished() + self.store.private()
    }
}

/// Whether a list that was made under one server's settings holds under the other's.
fn lists_alike(old: &Backend, new: &Backend) -> bool {
    old.id == new.id
        && old.kept.has_lists_of(&new.kept)
        && old.spec.tools == new.spec.tools
        && old.spec.prefix == new.spec.prefix
}
