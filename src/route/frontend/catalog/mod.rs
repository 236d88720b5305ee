//! The servers' lists, fetched through their pools and cached until a change notification, a
//! restart or their `ttlMs`. A server that is slow or down must neither stall nor empty them.

mod cached;

use std::sync::Arc;
use std::time::Duration;

use cached::{CachedList, Page, REFETCH};

use super::call::Request;
use super::policy::{Policy, filter_tools};
use crate::config::Mode;
use crate::mcp::{Fault, Method, Revision};
use crate::route::lists::{List, ListKind, Name};
use crate::route::{
    Backend, CallId, ClientContext, Cx, EndpointId, Identity, ListSource, Map, Plan, PoolAddress,
    PoolCall, PoolKey, Profile, SessionId, ToPool,
};
use crate::wire::{Field, Raw, Splice};

/// How long a list waits for a newer copy of one that we have, and how long a call waits for a
/// list to check its headers against.
const REFRESH_WAIT: Duration = Duration::from_secs(2);

pub enum Found {
    /// With the server's own name for it, as a JSON string.
    Here(Arc<[u8]>),
    Missing,
    Wait,
    /// The server has never given its list, for this cause.
    Failed(String),
}

/// Whose lists: a pool's, or in session mode one session's.
type Key = (PoolKey, Option<SessionId>);

/// One list of one server, as a request needs it.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    backend: &'a Arc<Backend>,
    request: &'a Request<'a>,
    kind: ListKind,
    key: Key,
}

impl<'a> Query<'a> {
    pub fn new(backend: &'a Arc<Backend>, request: &'a Request, kind: ListKind) -> Query<'a> {
        let session = request.client.owner.session().filter(|_| backend.spec.mode == Mode::Session);
        let key = (backend.pool_key(&request.call.identity), session);
        Query { backend, request, kind, key }
    }
}

/// Whether every client sees the same lists, on whichever loop it is.
fn is_common((pool, session): Key) -> bool {
    pool.is_for_everybody() && session.is_none()
}

/// Whether a list that was made under one server's settings holds under the other's.
fn lists_alike(old: &Backend, new: &Backend) -> bool {
    old.id == new.id && old.spec.tools == new.spec.tools && old.spec.prefix == new.spec.prefix
}

struct Lists {
    source: ListSource,
    /// The client that first needed them. In session mode they are fetched as that client.
    client: ClientContext,
    identity: Identity,
    by_kind: [CachedList; 4],
}

impl Lists {
    /// Every page comes from one shard, whose child made the cursor.
    fn pool(&self, cx: &Cx) -> PoolAddress {
        let loop_id = self.source.backend.loop_for_session(cx.loop_id());
        PoolAddress { loop_id, key: self.source.pool }
    }

    fn is_fetching(&self) -> bool {
        self.by_kind.iter().any(|list| list.fetch_started().is_some())
    }
}

#[derive(Default)]
pub struct Catalog {
    all: Map<Key, Box<Lists>>,
    /// The requests for pages that have had no reply.
    requests: Map<CallId, (Key, ListKind)>,
}

impl Catalog {
    fn cached(&mut self, Query { backend, request, kind, key }: Query) -> &mut CachedList {
        let lists = self.all.entry(key).or_insert_with(|| {
            let source = ListSource { backend: backend.clone(), pool: key.0, session: key.1 };
            let mut client = request.client.clone();
            client.address_to(key.0, &request.call.identity);
            Box::new(Lists {
                source,
                client,
                identity: request.call.identity.clone(),
                by_kind: Default::default(),
            })
        });
        &mut lists.by_kind[kind as usize]
    }

    pub fn list(&self, query: Query) -> Option<&List> {
        self.all.get(&query.key)?.by_kind[query.kind as usize].list()
    }

    pub fn mark_shown(&mut self, query: Query) {
        self.cached(query).mark_shown();
    }

    /// Fetches the list if it is out of date. False while the request should wait for that.
    pub fn refresh(&mut self, query: Query, wait: Duration, cx: &mut Cx) -> bool {
        let (Query { backend, request, kind, key }, cached) = (query, self.cached(query));
        if is_common(key)
            && !backend.has_child()
            && let Some(last) = backend.last_lists.get(kind)
        {
            cached.adopt(last, cx.now);
        }
        if !cached.is_outdated(request.call.id, Duration::ZERO, cx.now) {
            return true;
        }
        self.fetch(key, kind, cx);
        let cached = self.cached(query);
        let wait = if cached.list().is_some() { wait.min(REFRESH_WAIT) } else { wait };
        let since = cached.fetch_started().unwrap_or(cx.now).min(request.call.started);
        cached.failure().is_some() || cx.is_due(since + wait)
    }

    /// Looks a name up, and for a tool checks the call's `Mcp-Param-*` headers against its arguments.
    /// A hit does not wait for a newer list; a miss does.
    pub fn lookup(&mut self, query: Query, name: Name, cx: &mut Cx) -> Result<Found, Fault> {
        let (Query { backend, request, kind, key }, cached) = (query, self.cached(query));
        let hit = cached.list().is_some_and(|list| list.get(name).is_some());
        if (!hit || cached.is_stale()) && cached.is_outdated(request.call.id, REFETCH, cx.now) {
            // On the server's own route a call can go without the list. So it waits only briefly,
            // unless it would have to wait for a child to start anyway.
            let optional = matches!(name, Name::Own(_))
                && (cached.failure().is_some() || backend.has_child() || !key.0.is_for_everybody());
            self.fetch(key, kind, cx);
            let started = self.cached(query).fetch_started();
            if !hit && started.is_some_and(|at| !(optional && cx.is_due(at + REFRESH_WAIT))) {
                return Ok(Found::Wait);
            }
        }
        let cached = self.cached(query);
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
            let is_current = self.refresh(query, REFRESH_WAIT, cx);
            return if is_current { Err(fault) } else { Ok(Found::Wait) };
        }
        Ok(Found::Here(entry.own.clone()))
    }

    fn fetch(&mut self, key: Key, kind: ListKind, cx: &mut Cx) {
        if self.all.get_mut(&key).is_some_and(|lists| lists.by_kind[kind as usize].begin_fetch(cx))
        {
            self.request_page(key, kind, None, cx);
        }
    }

    fn request_page(&mut self, key: Key, kind: ListKind, cursor: Option<Raw>, cx: &mut Cx) {
        let Some(lists) = self.all.get(&key) else { return };
        let params = Raw(b"{}").edit(&[("cursor", cursor.map(|cursor| cursor.0))]);
        let call = PoolCall::internal(cx.new_id(), kind.method(), &params);
        let Some(mut call) = call else { return };
        if key.1.is_some() {
            call.client = lists.client.clone();
        } else {
            // Some servers choose their tools by the capabilities declared to them.
            let declared = lists.source.backend.spec.capabilities;
            call.client.profile = Some(Profile::plain(Revision::NEWEST_LEGACY, declared));
            lists.client.tenant.iter().for_each(|tenant| call.client.address_to(key.0, tenant));
        }
        self.requests.insert(call.id, (key, kind));
        cx.send_to_pool(lists.pool(cx), ToPool::Call(call));
    }

    /// Takes in a reply, if it is to the request for a page. Where that ends a fetch, returns the
    /// source and, if merged clients must hear that the list has changed, the notification.
    pub fn add_page(
        &mut self,
        id: CallId,
        reply: &Splice,
        cx: &mut Cx,
    ) -> Option<(ListSource, Option<Method>)> {
        let (key, kind) = self.requests.remove(&id)?;
        let lists = self.all.get_mut(&key)?;
        let (source, reply) = (lists.source.clone(), reply.to_vec());
        let spec = &source.backend.spec;
        let filtered = (kind == ListKind::Tools).then(|| filter_tools(spec, &reply)).flatten();
        let reply = filtered.unwrap_or(reply);
        match lists.by_kind[kind as usize].add_page(kind, spec, Raw(&reply), cx.now)? {
            Page::Next { cursor } => {
                self.request_page(key, kind, Some(cursor), cx);
                None
            }
            Page::Failed => {
                cx.after(spec.session_idle);
                Some((source, None))
            }
            Page::Last { list, announce } => {
                if is_common(key) {
                    source.backend.last_lists.set(kind, list);
                }
                Some((source, announce.then(|| kind.notice())))
            }
        }
    }

    /// A child has sent this `list_changed` notification.
    pub fn list_changed(&mut self, source: &ListSource, notice: Method, plan: &Plan) {
        let key = (source.pool, source.session);
        for kind in ListKind::ALL.into_iter().filter(|kind| kind.notice() == notice) {
            if let Some(backend) = plan.backend(source.backend.endpoint)
                && backend.id == source.pool.server
                && is_common(key)
            {
                backend.last_lists.mark_stale(kind);
            }
            self.all.entry(key).and_modify(|lists| lists.by_kind[kind as usize].changed());
        }
    }

    pub fn mark_tools_stale(&mut self, pool: PoolKey) {
        if let Some(lists) = self.all.get_mut(&(pool, None)) {
            lists.by_kind[ListKind::Tools as usize].mark_stale();
        }
    }

    /// A new child is ready. Lists that clients hold are fetched again, to see if they changed.
    pub fn child_ready(&mut self, source: &ListSource, cx: &mut Cx) {
        let key = (source.pool, source.session);
        let restarted = cx.now.checked_sub(REFRESH_WAIT / 2).unwrap_or(cx.now);
        for kind in ListKind::ALL {
            let lists = self.all.get_mut(&key);
            if lists.is_some_and(|lists| lists.by_kind[kind as usize].child_ready(restarted)) {
                self.fetch(key, kind, cx);
            }
        }
    }

    /// Drops the lists of a pool, unless one is being fetched, which will open the pool again.
    pub fn pool_removed(&mut self, pool: PoolKey) {
        self.all.retain(|key, lists| key.0 != pool || lists.is_fetching());
    }

    /// Drops a session's lists, and tells the pools that they came from that it has left.
    pub fn session_ended(&mut self, session: SessionId, cx: &mut Cx) {
        for (_, lists) in self.all.extract_if(|key, _| key.1 == Some(session)) {
            cx.send_to_pool(lists.pool(cx), ToPool::Leave(session));
        }
    }

    /// Drops the lists of tenants for whom a fetch failed `session-idle` ago. Such a tenant may
    /// have no pool, whose removal would otherwise drop them.
    pub fn expire(&mut self, cx: &mut Cx) {
        self.all.retain(|key, lists| {
            let idle = lists.source.backend.spec.session_idle;
            let failed_at = lists.by_kind.iter().filter_map(CachedList::failed_at).max();
            key.0.is_for_everybody()
                || key.1.is_some()
                || lists.is_fetching()
                || failed_at.is_none_or(|at| !cx.is_due(at + idle))
        });
    }

    /// Drops the lists that came from a session's child at this server.
    pub fn child_lost(&mut self, session: SessionId, server: EndpointId) {
        for (key, lists) in &mut self.all {
            if key.1 == Some(session) && lists.source.backend.endpoint == server {
                lists.by_kind.iter_mut().for_each(CachedList::forget);
            }
        }
    }

    /// Drops the lists that a reload has replaced, filtered anew, renamed or closed to their session.
    pub fn adopt_plan(&mut self, old: &Plan, cx: &mut Cx) {
        let plan = cx.plan;
        for new in &plan.backends {
            let old = old.backend(new.endpoint).filter(|old| !Arc::ptr_eq(old, new));
            old.filter(|old| lists_alike(old, new))
                .inspect(|old| new.last_lists.inherit(&old.last_lists));
        }
        let mut dropped = Map::default();
        self.all.retain(|&key, lists| {
            let new =
                plan.backend(lists.source.backend.endpoint).filter(|new| new.id == key.0.server);
            let policy = Policy::new(plan, &lists.identity, Revision::NEWEST_LEGACY);
            let closed = key.1.filter(|_| new.is_some_and(|new| !policy.sees(new)));
            closed.inspect(|&session| cx.send_to_pool(lists.pool(cx), ToPool::Leave(session)));
            let new = new.filter(|_| closed.is_none());
            let is_valid = new.is_some_and(|new| lists_alike(&lists.source.backend, new));
            if !is_valid {
                dropped.insert(key, lists.pool(cx));
                lists.by_kind = Default::default();
            }
            new.inspect(|&new| lists.source.backend = new.clone());
            is_valid || (new.is_some() && key.1.is_some())
        });
        for (id, (key, _)) in self.requests.extract_if(|_, (key, _)| dropped.contains_key(key)) {
            cx.send_to_pool(dropped[&key], ToPool::Cancel(id));
        }
    }

    #[cfg(test)]
    pub fn unfinished(&self) -> usize {
        self.requests.len() + self.all.keys().filter(|&&key| !is_common(key)).count()
    }
}
