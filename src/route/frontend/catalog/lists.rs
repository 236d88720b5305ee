//! All that is cached of one pool's or one session's server, and the requests that fetch it.

use std::sync::Arc;
use std::time::Instant;

use super::cached::{CachedList, Page};
use super::info::CachedInfo;
use super::query::{Key, Query, is_common};
use crate::config::Server;
use crate::mcp::{Method, Revision};
use crate::route::frontend::sessions::identity_bytes;
use crate::route::lists::ListKind;
use crate::route::{
    CallId, Charge, ClientContext, Cx, Identity, ListSource, PoolAddress, PoolCall, Profile,
    ToFrontend, ToPool,
};
use crate::wire::Raw;

/// The four lists of one source.
pub struct Lists {
    pub source: ListSource,
    /// The client that last needed them. In session mode they are fetched as that client.
    client: ClientContext,
    pub identity: Identity,
    pub by_kind: [CachedList; 4],
    pub info: CachedInfo,
    charge: Option<Charge>,
}

impl Lists {
    pub fn new(query: Query, charge: Option<Charge>) -> Lists {
        let Query { backend, request, key: (pool, session), .. } = query;
        let (client, identity) = (request.client.clone(), request.call.identity.clone());
        let source = ListSource { backend: backend.clone(), pool, session };
        let (by_kind, info) = Default::default();
        Lists { source, client, identity, by_kind, info, charge }
    }

    /// A fetch may start a child, which must know the session's streams and log level as they are now.
    pub fn update_client(&mut self, client: &ClientContext) {
        self.client = client.clone();
    }

    pub fn key(&self) -> Key {
        (self.source.pool, self.source.session)
    }

    fn is_common(&self) -> bool {
        is_common(self.key())
    }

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
        let is_awake = !self.is_common() || self.source.backend.has_child();
        self.info.changes_silently(kind) && is_awake && !self.seems_to_lack(kind)
    }

    /// Whether the server has not declared this list, and has given no item of it.
    pub fn seems_to_lack(&self, kind: ListKind) -> bool {
        self.info.omits(kind)
            && self.by_kind[kind as usize].list().is_none_or(|list| list.is_empty())
    }

    /// Asks the pool for a page of a list or, with no `kind`, for what the server said of itself.
    pub fn request(
        &mut self,
        kind: Option<ListKind>,
        cursor: Option<Raw>,
        cx: &mut Cx,
    ) -> Option<CallId> {
        let (id, pool) = (cx.new_id(), self.pool(cx));
        let params = Raw(b"{}").edit(&[("cursor", cursor.map(|cursor| cursor.0))]);
        let method = kind.map_or(Method::Discover, ListKind::method);
        let mut call = PoolCall::internal(id, method, &params)?;
        let ListSource { backend, session, .. } = &self.source;
        if let Some(session) = *session {
            call.client = self.client.clone();
            // This starts the session's child, which may ask for roots before any call is made.
            cx.send_to_frontend(session, ToFrontend::Joined(session, backend.endpoint, pool));
        } else {
            call.client.profile = Some(own_profile(&backend.spec));
        }
        call.client.address_to(pool.key, &self.identity);
        match kind {
            Some(kind) => {
                call.needs_child = self.by_kind[kind as usize].fetch_needs_child();
                self.by_kind[kind as usize].page_requested(id);
            }
            None => self.info.requested(id, cx.now),
        }
        cx.catch_up(*session, pool);
        cx.send_to_pool(pool, ToPool::Call(call));
        Some(id)
    }

    pub fn add_page<'a>(
        &mut self,
        kind: ListKind,
        reply: Raw<'a>,
        now: Instant,
    ) -> Option<Page<'a>> {
        let (backend, is_lacking) = (&self.source.backend, self.seems_to_lack(kind));
        let page = self.by_kind[kind as usize].add_page(kind, backend, reply, is_lacking, now)?;
        if let Page::Last { list, .. } = &page {
            if self.info.omits(kind) && !list.list.is_empty() {
                let what = kind.capability();
                let cause = format_args!("it has {what} and does not declare them");
                backend.warn_once(("undeclared", what), cause);
            }
            if self.is_common() {
                backend.last_lists.set(kind, list.clone());
            }
        }
        self.recharge();
        Some(page)
    }

    pub fn add_info(&mut self, reply: Raw, now: Instant) {
        let (is_common, known) = (self.is_common(), &self.source.backend.last_lists);
        match self.info.answered(reply, now) {
            Some(info) if is_common => known.set_info(info.clone()),
            Some(_) => known.note_start(true),
            None => {}
        }
        self.recharge();
    }

    /// What they count against their caller, if they are a tenant's or a session's.
    pub fn charged(&self) -> Option<usize> {
        self.charge.as_ref().map(Charge::bytes)
    }

    /// Brings the charge up to date, after a list has changed.
    pub fn recharge(&mut self) {
        if let Some(charge) = &mut self.charge {
            let lists: usize = self.by_kind.iter().map(CachedList::bytes).sum();
            charge.force(empty_bytes(&self.identity) + lists + self.info.bytes());
        }
    }
}

/// The client that standpipe is in its own requests. Some servers choose their tools by the
/// capabilities declared to them.
pub fn own_profile(server: &Server) -> Arc<Profile> {
    match &server.sharing {
        Some(sharing) => Profile::new(Revision::NEWEST_LEGACY, Raw(&sharing.initialize)),
        None => Profile::plain(Revision::NEWEST_LEGACY, server.capabilities),
    }
}

pub fn empty_bytes(identity: &Identity) -> usize {
    2 * size_of::<Lists>() + identity_bytes(identity)
}
