//! Sessions and their streams: making, finding, taking up, evicting and ending them.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::listen::Listen;
use super::notices::Lists;
use super::{Client, Desk, MERGED, order, stopping};
use crate::access::Seal;
use crate::config::Mode;
use crate::mcp::{Fault, Level, Reason, Transport};
use crate::route::mail::{Address, Mail, News, Order, Profile, Token};
use crate::route::plan::Identity;
use crate::route::port::{Cx, Id, Out, Sink};
use crate::route::session_id;
use crate::wire::Splice;

/// The newest stream gets the session's messages; past this many the oldest is closed.
const MAX_STREAMS: usize = 8;
/// What a session with no stream keeps for the next one.
const MAX_BACKLOG: usize = 64;
const MAX_BACKLOG_BYTES: usize = 1 << 20;
/// How many deleted ids are remembered.
const MAX_DELETED: usize = 1 << 18;

/// What the desks of all loops share. None of it is touched on the path of a call.
pub struct Common {
    pub(super) seal: Seal,
    /// Tells this process from an earlier one, and from a replica.
    pub boot: u64,
    sessions: AtomicUsize,
    /// For each loop, its sessions that have no stream and so might be evicted.
    streamless: Vec<AtomicUsize>,
    deleted: Mutex<(HashSet<u64>, VecDeque<u64>)>,
}

impl Common {
    pub fn new(seal: Seal, boot: u64, loops: usize) -> Common {
        let streamless = (0..loops).map(|_| AtomicUsize::new(0)).collect();
        Common { seal, boot, sessions: AtomicUsize::new(0), streamless, deleted: Mutex::default() }
    }

    fn remember_deleted(&self, id: &[u8]) {
        let (set, order) = &mut *self.deleted.lock();
        if set.insert(digest(id)) {
            order.push_back(digest(id));
        }
        if order.len() > MAX_DELETED {
            order.pop_front().map(|oldest| set.remove(&oldest));
        }
    }

    #[cfg(test)]
    pub(super) fn counted(&self) -> usize {
        self.streamless
            .iter()
            .fold(self.sessions.load(Relaxed), |sum, count| sum.saturating_add(count.load(Relaxed)))
    }
}

/// Only ids that we signed are digested, so nobody can choose a collision.
fn digest(id: &[u8]) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), id)
}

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
    backlog: Vec<Vec<u8>>,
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

    /// Sends a message on its stream, or keeps it for the next.
    pub fn push(&mut self, body: Vec<u8>, cx: &mut Cx) {
        if let Some(&sink) = self.streams.last() {
            return cx.out.client(sink, Out::Event(&Splice::new(&body)));
        }
        let bytes = self.backlog.iter().map(Vec::len).sum::<usize>() + body.len();
        if self.backlog.len() < MAX_BACKLOG
            && bytes <= MAX_BACKLOG_BYTES
            && !self.backlog.contains(&body)
        {
            self.backlog.push(body);
        }
    }

    /// Sends what was kept. A call's stream takes only questions, which cannot wait for a client
    /// that never opens a stream of its own.
    #[inline]
    pub fn flush_backlog(&mut self, sink: Sink, cx: &mut Cx) {
        if self.backlog.is_empty() {
            return;
        }
        let all = self.is_streaming();
        for body in
            self.backlog.extract_if(.., |body| all || crate::wire::Raw(body).get("id").is_some())
        {
            cx.out.client(sink, Out::Event(&Splice::new(&body)));
        }
    }

    fn tell_pools(&self, owner: Id, cx: &mut Cx) {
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
        let known = known.filter(|_| {
            self.is_resumable(client) && !self.common.deleted.lock().0.contains(&digest(id))
        });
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

    pub fn open_session(&mut self, client: &Client, cx: &mut Cx) -> Result<(Id, Arc<str>), Fault> {
        if self.draining {
            return Err(stopping());
        }
        let owner = self.create_session(client, None, cx)?;
        self.attach(owner, client.sink, cx);
        Ok((
            owner,
            self.sessions.get(&owner).and_then(|session| session.id.clone()).unwrap_or_default(),
        ))
    }

    pub fn open_stream(&mut self, client: &Client, cx: &mut Cx) -> Result<Id, Fault> {
        if self.draining {
            return Err(stopping());
        }
        let owner = self.find_session(client, cx)?;
        self.attach(owner, client.sink, cx);
        Ok(owner)
    }

    fn attach(&mut self, owner: Id, sink: Sink, cx: &mut Cx) {
        let Some(session) = self.sessions.get_mut(&owner) else { return };
        session.streams.push(sink);
        if session.streams.len() == 1 {
            self.common.streamless[cx.post.me].fetch_sub(1, Relaxed);
            session.tell_pools(owner, cx);
        } else if session.streams.len() > MAX_STREAMS {
            cx.out.client(session.streams.remove(0), Out::End(None));
        }
        session.flush_backlog(sink, cx);
        std::mem::take(&mut session.missed).notices().for_each(|notice| session.notify(notice, cx));
    }

    pub(super) fn stream_closed(&mut self, owner: Id, sink: Sink, cx: &mut Cx) {
        let Some(session) =
            self.sessions.get_mut(&owner).filter(|session| session.streams.contains(&sink))
        else {
            return;
        };
        if session.listen.is_some() {
            return self.forget_listener(owner, cx);
        }
        if session.transport != Transport::Http {
            self.cancel_all_of(owner, None, cx);
            return self.end_session(owner, None, cx);
        }
        session.streams.retain(|&mut open| open != sink);
        session.last_used = cx.now;
        if !session.is_streaming() {
            self.common.streamless[cx.post.me].fetch_add(1, Relaxed);
            session.tell_pools(owner, cx);
        }
    }

    /// Ends a session's streams. An `http` session outlives them, and a `stdio` one keeps its
    /// stream until standpipe stops.
    pub(super) fn end_streams(&mut self, owner: Id, why: &Fault, cx: &mut Cx) {
        let Some(session) = self.sessions.get(&owner) else { return };
        match session.transport {
            Transport::Http => {
                for sink in session.streams.clone() {
                    cx.out.client(sink, Out::End(Some(why)));
                    self.stream_closed(owner, sink, cx);
                }
            }
            Transport::Stdio if session.listen.is_none() => {}
            _ => self.end_session(owner, Some(why), cx),
        }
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
