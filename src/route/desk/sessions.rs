//! Sessions: making, finding, taking up, evicting and ending them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::listen::Listen;
use super::notices::Lists;
use super::{Client, Desk, MERGED, order};
use crate::config::Mode;
use crate::mcp::{Fault, Level, Reason, Transport};
use crate::route::mail::{Address, Mail, News, Order, Profile, Token};
use crate::route::plan::Identity;
use crate::route::port::{Cx, Id, Out, Sink};
use crate::route::session_id;

/// A legacy client's session, the stream of an `sse` or `stdio` client, or a modern listener.
pub(super) struct Session {
    /// A listener has none.
    pub id: Option<Arc<str>>,
    pub slot: usize,
    pub identity: Identity,
    pub transport: Transport,
    pub profile: Option<Arc<Profile>>,
    pub level: Option<Level>,
    pub streams: SmallVec<[Sink; 2]>,
    pub backlog: Vec<Vec<u8>>,
    /// The lists that changed while it had no stream.
    pub missed: Lists,
    pub calls: usize,
    /// Where replies share a stream: our id for each of the client's.
    pub in_flight: BTreeMap<Token, Id>,
    pub last_used: Instant,
    /// The pools that know it.
    pub pools: SmallVec<[Address; 1]>,
    /// Its subscriptions, each with its server's slot.
    pub uris: BTreeMap<String, usize>,
    pub listen: Option<Box<Listen>>,
    pub silent: bool,
    /// Why it ends once its calls have.
    pub closing: Option<Box<Fault>>,
}

impl Session {
    pub fn new(
        slot: usize,
        identity: Identity,
        transport: Transport,
        now: Instant,
    ) -> Box<Session> {
        Box::new(Session {
            id: None,
            slot,
            identity,
            transport,
            profile: None,
            level: None,
            streams: SmallVec::new(),
            backlog: Vec::new(),
            missed: Lists::NONE,
            calls: 0,
            in_flight: BTreeMap::new(),
            last_used: now,
            pools: SmallVec::new(),
            uris: BTreeMap::new(),
            listen: None,
            silent: false,
            closing: None,
        })
    }

    pub fn is_streaming(&self) -> bool {
        !self.streams.is_empty()
    }

    fn is_idle(&self) -> bool {
        self.calls == 0 && !self.is_streaming()
    }

    #[inline]
    pub fn note_pool(&mut self, address: &Address) {
        let place = |known: &Address| (known.pool.server, known.home);
        if let Err(at) = self.pools.binary_search_by_key(&place(address), place) {
            self.pools.insert(at, address.clone());
        }
    }

    pub(super) fn tell_pools(&self, owner: Id, cx: &mut Cx) {
        for address in &self.pools {
            order(
                address,
                Order::Update { owner, level: self.level, streaming: self.is_streaming() },
                cx,
            );
        }
    }
}

impl Desk {
    fn binding<'a>(&'a self, client: &'a Client) -> Vec<&'a [u8]> {
        client.identity.binding(&[b"session", self.plan.slugs[client.slot].as_bytes()])
    }

    fn idle_limit(&self, slot: usize) -> Duration {
        self.plan.at(slot).map_or(self.plan.config.session_idle, |served| served.spec.session_idle)
    }

    /// The session that the client names. One that idled out, or began in another process, is
    /// taken up from its id.
    #[inline]
    pub(super) fn find_session(&mut self, client: &Client, cx: &mut Cx) -> Result<Id, Fault> {
        let lacking = || {
            Fault::new(
                Reason::InvalidRequest,
                "the request has no Mcp-Session-Id header; send initialize first",
            )
        };
        let unknown = || {
            Fault::new(Reason::UnknownSession, "the session is not known; send initialize again")
        };
        let id = client.session.ok_or_else(lacking)?;
        let Some(&owner) = self.by_id.get(id) else {
            return self.take_up(client, id, cx)?.ok_or_else(unknown);
        };
        let is_own = |session: &&mut Box<Session>| {
            session.slot == client.slot
                && session.transport == client.transport
                && session.identity.is(client.identity)
        };
        self.sessions.get_mut(&owner).filter(is_own).ok_or_else(unknown)?.last_used = cx.now;
        Ok(owner)
    }

    fn is_resumable(&self, client: &Client) -> bool {
        client.transport == Transport::Http
            && self.plan.at(client.slot).is_none_or(|served| served.spec.mode == Mode::Shared)
    }

    fn take_up(&mut self, client: &Client, id: &[u8], cx: &mut Cx) -> Result<Option<Id>, Fault> {
        let known = session_id::open(&self.common.seal, &self.binding(client), id, cx.unix());
        let known = known.filter(|_| self.is_resumable(client) && !self.common.was_deleted(id));
        let Some((revision, abilities)) = known else { return Ok(None) };
        self.insert_session(
            client,
            String::from_utf8_lossy(id).into(),
            Some(Profile::plain(revision, abilities)),
            cx,
        )
        .map(Some)
    }

    pub(super) fn create_session(
        &mut self,
        client: &Client,
        profile: Option<&Arc<Profile>>,
        cx: &mut Cx,
    ) -> Result<Id, Fault> {
        let known = profile
            .filter(|_| self.is_resumable(client))
            .map(|profile| (profile.revision, profile.abilities));
        let id = session_id::mint(
            &self.common.seal,
            &self.binding(client),
            cx.post.me,
            known,
            cx.unix(),
        );
        self.insert_session(client, id.into(), profile.cloned(), cx)
    }

    fn insert_session(
        &mut self,
        client: &Client,
        id: Arc<str>,
        profile: Option<Arc<Profile>>,
        cx: &mut Cx,
    ) -> Result<Id, Fault> {
        let most = self.plan.config.max_sessions;
        if self.common.sessions.load(Relaxed) >= most && !self.evict(cx) {
            let mut others =
                self.common.streamless.iter().enumerate().filter(|&(at, _)| at != cx.post.me);
            let Some((roomy, _)) = others.find(|(_, streamless)| streamless.load(Relaxed) > 0)
            else {
                return Err(Fault::new(
                    Reason::Overloaded,
                    format!("all {most} sessions are in use (max-sessions)"),
                ));
            };
            cx.send(roomy, Mail::News(News::Crowded));
        }
        let owner = cx.id();
        let mut session =
            Session::new(client.slot, client.identity.clone(), client.transport, cx.now);
        self.by_id.insert(id.clone().into(), owner);
        (session.id, session.profile) = (Some(id), profile);
        self.sessions.insert(owner, session);
        self.common.sessions.fetch_add(1, Relaxed);
        self.common.streamless[cx.post.me].fetch_add(1, Relaxed);
        cx.after(self.idle_limit(client.slot));
        Ok(owner)
    }

    /// Ends the sessions that have been idle longest: a 64th of them, so that the search is
    /// not repeated for each new one. False if none is idle.
    pub(super) fn evict(&mut self, cx: &mut Cx) -> bool {
        let idle = self.sessions.iter().filter(|(_, session)| session.is_idle());
        let mut idle: Vec<_> = idle.map(|(&owner, session)| (session.last_used, owner)).collect();
        idle.sort_unstable();
        idle.truncate(idle.len().div_ceil(64));
        idle.iter().for_each(|&(_, owner)| self.end_session(owner, None, cx));
        !idle.is_empty()
    }

    pub fn delete_session(&mut self, client: &Client, cx: &mut Cx) -> Result<(), Fault> {
        let owner = self.find_session(client, cx)?;
        if let Some(id) = client.session.filter(|_| self.is_resumable(client)) {
            self.common.remember_deleted(id);
        }
        self.cancel_all_of(
            owner,
            Some(&Fault::new(Reason::UnknownSession, "the session was deleted").status(200)),
            cx,
        );
        self.end_session(owner, None, cx);
        Ok(())
    }

    pub fn silenced(&mut self, owner: Id, cx: &mut Cx) {
        if let Some(session) = self.sessions.get_mut(&owner) {
            session.silent = true;
            session.pools.iter().for_each(|address| order(address, Order::Silence { owner }, cx));
        }
    }

    pub(super) fn set_level(&mut self, owner: Id, level: Level, cx: &mut Cx) {
        if let Some(session) = self.sessions.get_mut(&owner) {
            session.level = Some(level);
            session.tell_pools(owner, cx);
        }
    }

    /// Ends a session that was waiting only for its calls.
    pub(super) fn close_if_finished(&mut self, owner: Id, cx: &mut Cx) {
        let session = self.sessions.get_mut(&owner).filter(|session| session.calls == 0);
        if let Some(why) = session.and_then(|session| session.closing.take()) {
            self.end_session(owner, Some(&why), cx);
        }
    }

    /// Ends a session and its streams. Calls that it has over HTTP are left to finish.
    pub(super) fn end_session(&mut self, owner: Id, why: Option<&Fault>, cx: &mut Cx) {
        let Some(session) = self.sessions.remove(&owner) else { return };
        for &listener in session.in_flight.values() {
            self.end_session(listener, why, cx);
        }
        match &session.listen {
            Some(listen) => self.close_listen(listen, &session, cx),
            None => session.streams.iter().for_each(|&sink| cx.out.client(sink, Out::End(why))),
        }
        if let Some(id) = &session.id {
            self.by_id.remove(id.as_bytes());
            self.common.sessions.fetch_sub(1, Relaxed);
            self.common.streamless[cx.post.me]
                .fetch_sub(usize::from(!session.is_streaming()), Relaxed);
        }
        let listed = if session.slot == MERGED {
            self.catalog.forget_session(owner, cx.post.me)
        } else {
            Vec::new()
        };
        for address in session.pools.iter().chain(&listed) {
            order(address, Order::Leave { owner }, cx);
        }
    }

    pub(super) fn expire_sessions(&mut self, cx: &mut Cx) {
        let mut expired = Vec::new();
        for (&owner, session) in &self.sessions {
            let since = if session.is_idle() { session.last_used } else { cx.now };
            let limit = self.idle_limit(session.slot);
            if since + limit > cx.now {
                // A little late, so that one pass over all sessions ends many.
                cx.wake((since + limit).max(cx.now + limit / 64));
            } else if session.is_idle() {
                expired.push(owner);
            }
        }
        expired.into_iter().for_each(|owner| self.end_session(owner, None, cx));
    }
}
