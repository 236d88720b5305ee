//! One session: a legacy HTTP client's, the stream of an `sse` or `stdio` client, or a listener.
//! It counts its own calls, and knows which pools must hear when it changes or ends.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::memberships::Memberships;
use super::reload::{Reach, Reload};
use super::streams::Streams;
use super::viewer::Viewer;
use crate::access::{Caller, CallerId};
use crate::mcp::jsonrpc::{self, SmallBytes};
use crate::mcp::{Capabilities, Fault, Level, Method, Revision, Transport};
use crate::observe::Requester;
use crate::route::frontend::call::{Call, ReplyTo};
use crate::route::frontend::input::Client;
use crate::route::frontend::policy::Policy;
use crate::route::frontend::subscriptions::{ListSet, Subscriptions};
use crate::route::{
    Backend, CallId, Charge, ClientContext, Cx, EndpointId, Identity, Owner, PoolAddress, PoolKey,
    Profile, SessionId, Sink, ToClient, ToFrontend, ToPool,
};

/// About what a session takes by itself, and for each pool that it joins.
const SESSION_BYTES: usize = 1024;
const MEMBER_BYTES: usize = 256;

/// What keeping an identity takes. Its caller is shared.
pub fn identity_bytes(identity: &Identity) -> usize {
    let sent = identity.credentials.iter().flat_map(|sent| sent.iter());
    sent.map(|(header, value)| header.len() + value.len()).sum()
}

pub fn profile_bytes(profile: &Profile) -> usize {
    profile.params.len() + profile.meta.len()
}

/// A requester, and a hash of the `clientInfo` that it was made from.
pub type KnownRequester = Option<(Arc<Requester>, u64)>;

pub struct Session {
    id: SessionId,
    /// The id that its client knows. A listener has none.
    signed_id: Option<Arc<str>>,
    endpoint: EndpointId,
    identity: Identity,
    requester: KnownRequester,
    transport: Transport,
    /// `None` until `initialize`.
    profile: Option<Arc<Profile>>,
    /// The size of every profile that it has had, since its pools may keep the earlier ones.
    profile_bytes: usize,
    level: Option<Level>,
    streams: Streams,
    subscriptions: Subscriptions,
    calls: usize,
    /// On `sse` and `stdio`, where replies share a stream, calls and listeners by the client's id.
    calls_by_id: BTreeMap<SmallBytes, CallId>,
    listeners: BTreeMap<SmallBytes, SessionId>,
    last_used: Instant,
    pools: Memberships,
    /// What [`Session::pool_key`] last gave, since a key may take a digest of its credentials.
    last_key: Cell<Option<PoolKey>>,
    input_closed: bool,
    /// Set when it must end as soon as its calls have, with the cause.
    closing: Option<Box<Fault>>,
    charge: Charge,
}

impl Session {
    pub(super) fn new(
        id: SessionId,
        signed_id: Option<Arc<str>>,
        endpoint: EndpointId,
        identity: Identity,
        transport: Transport,
        cx: &Cx,
    ) -> Session {
        Session {
            charge: cx.shared.budget().force(identity.caller.id().for_sessions(), 0),
            id,
            signed_id,
            endpoint,
            identity,
            requester: None,
            transport,
            profile: None,
            profile_bytes: 0,
            level: None,
            streams: Streams::default(),
            subscriptions: Subscriptions::default(),
            calls: 0,
            calls_by_id: BTreeMap::new(),
            listeners: BTreeMap::new(),
            last_used: cx.now,
            pools: Memberships::default(),
            last_key: Cell::new(None),
            input_closed: false,
            closing: None,
        }
    }

    pub fn id(&self) -> SessionId {
        self.id
    }

    pub(super) fn caller(&self) -> CallerId {
        self.identity.caller.id()
    }

    /// About how much memory it takes, here and in its pools.
    pub(super) fn bytes(&self) -> usize {
        let own = SESSION_BYTES + identity_bytes(&self.identity) + self.profile_bytes;
        let pools = MEMBER_BYTES * self.pools.len().max(1);
        own + pools + self.subscriptions.bytes() + self.streams.bytes()
    }

    /// Charges its caller for what it takes now and `more`, if there is room.
    pub(super) fn reserve(&mut self, more: usize) -> Result<(), Fault> {
        self.charge.resize(self.bytes() + more)
    }

    /// The same, against room that is about to be made. Returns how much that must be.
    pub(super) fn reserve_ahead(&mut self, more: usize) -> Option<usize> {
        let (had, needs) = (self.charge.bytes(), self.bytes() + more);
        self.charge.try_advance(needs).then(|| needs.saturating_sub(had))
    }

    fn recharge(&mut self) {
        if self.bytes() != self.charge.bytes() {
            self.charge.force(self.bytes());
        }
    }

    pub fn unsubscribe(&mut self, uri: &[u8]) {
        self.subscriptions.unsubscribe(uri);
        self.recharge();
    }

    pub fn join(&mut self, server: EndpointId, pool: PoolAddress) {
        if self.pools.join(server, pool) {
            self.recharge();
        }
    }

    pub fn signed_id(&self) -> Option<&Arc<str>> {
        self.signed_id.as_ref()
    }

    /// Who made its last call, and the id that its client knows.
    pub fn requester(&mut self) -> (&mut KnownRequester, Option<&[u8]>) {
        (&mut self.requester, self.signed_id.as_deref().map(str::as_bytes))
    }

    pub fn endpoint(&self) -> EndpointId {
        self.endpoint
    }

    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// `None` until `initialize`.
    pub fn revision(&self) -> Option<Revision> {
        self.profile.as_ref().map(|profile| profile.revision)
    }

    pub fn streams(&self) -> &[Sink] {
        self.streams.all()
    }

    pub fn subscriptions(&mut self) -> &mut Subscriptions {
        &mut self.subscriptions
    }

    pub fn is_listener(&self) -> bool {
        self.subscriptions.listen().is_some()
    }

    pub fn is_streaming(&self) -> bool {
        !self.streams().is_empty()
    }

    pub fn calls(&self) -> usize {
        self.calls
    }

    pub fn has_calls(&self) -> bool {
        self.calls > 0
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        (!self.has_calls() && !self.is_streaming()).then_some(self.last_used)
    }

    /// Notes a request from `client`. False if the session is not that client's.
    pub(super) fn visit(&mut self, client: &Client, now: Instant) -> bool {
        let is_own = self.endpoint == client.endpoint
            && self.transport == client.transport
            && self.identity.is(client.identity);
        if is_own {
            self.last_used = now;
        }
        is_own
    }

    pub(super) fn viewer(&self) -> Viewer<'_> {
        Viewer {
            endpoint: self.endpoint,
            identity: &self.identity,
            is_listener: self.is_listener(),
        }
    }

    pub(super) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The pool of this server's that its calls would go to.
    pub(super) fn pool_key(&self, backend: &Backend) -> PoolKey {
        let known = self.last_key.get().filter(|key| key.server == backend.id);
        let key = known.unwrap_or_else(|| backend.pool_key(&self.identity));
        self.last_key.set(Some(key));
        key
    }

    pub fn set_profile(&mut self, profile: Option<Arc<Profile>>) {
        self.profile_bytes += profile.as_deref().map_or(0, profile_bytes);
        self.profile = profile;
    }

    /// What pools are told of it. `can_ask` is whether a question has some way to the client.
    pub fn context(&self, can_ask: bool) -> ClientContext {
        let answering = self.profile.as_ref().filter(|_| can_ask && !self.input_closed);
        ClientContext {
            owner: Owner::Session(self.id),
            caller: self.caller(),
            revision: self.revision().unwrap_or(Revision::NEWEST_LEGACY),
            capabilities: answering.map_or(Capabilities::NONE, |profile| profile.capabilities),
            level: self.level,
            streaming: self.is_streaming(),
            profile: self.profile.clone(),
            tenant: None,
        }
    }

    /// Where replies go on `sse` and `stdio`.
    pub fn shared_stream(&self) -> ReplyTo {
        self.streams().last().map_or(ReplyTo::Nobody, |&sink| ReplyTo::Stream(sink))
    }

    pub fn call_began(&mut self, call: &Call, cx: &mut Cx) {
        self.calls += 1;
        if self.transport != Transport::Http {
            self.calls_by_id.insert(call.client_id.clone(), call.id);
            // One server may speak while the handshake waits for another, and a client that has not
            // had its reply is not yet listening.
            if call.method == Method::Initialize && self.endpoint.is_merged() {
                self.streams.pause();
            }
        } else if let (ReplyTo::Exchange(sink), true) = (call.reply_to, call.streams) {
            self.streams.flush_backlog(sink, &mut self.charge, cx);
        }
    }

    pub fn call_ended(&mut self, call: &Call, now: Instant) {
        self.calls -= 1;
        self.last_used = now;
        if self.transport != Transport::Http {
            self.calls_by_id.remove(&call.client_id);
        }
    }

    /// The reply to `initialize` has been sent, so other messages may follow.
    pub fn handshake_ended(&mut self, cx: &mut Cx) {
        self.streams.resume(&mut self.charge, cx);
    }

    pub fn call_with_id(&self, client_id: &[u8]) -> Option<CallId> {
        self.calls_by_id.get(client_id).copied()
    }

    /// The listeners that share its stream, by the client's id.
    pub fn listeners(&self) -> &BTreeMap<SmallBytes, SessionId> {
        &self.listeners
    }

    pub(super) fn listeners_mut(&mut self) -> &mut BTreeMap<SmallBytes, SessionId> {
        &mut self.listeners
    }

    pub fn pools(&mut self) -> &mut Memberships {
        &mut self.pools
    }

    fn update_pools(&self, cx: &mut Cx) {
        let (session, level, streaming) = (self.id, self.level, self.is_streaming());
        self.pools.send(self.id, || ToPool::Update(session, level, streaming), cx);
    }

    pub fn set_level(&mut self, level: Level, cx: &mut Cx) {
        self.level = Some(level);
        self.update_pools(cx);
    }

    pub fn close_input(&mut self, cx: &mut Cx) {
        self.input_closed = true;
        self.pools.send(self.id, || ToPool::InputClosed(self.id), cx);
    }

    /// Opens a stream, and sends on it what the session missed while it had none.
    pub(super) fn add_stream(&mut self, sink: Sink, cx: &mut Cx) {
        self.streams.add(sink, cx);
        if self.streams().len() == 1 {
            self.update_pools(cx);
        }
        self.streams.flush_backlog(sink, &mut self.charge, cx);
        self.subscriptions.take_missed().for_each(|notice| self.send_list_changed(notice, cx));
    }

    pub(super) fn remove_stream(&mut self, sink: Sink, cx: &mut Cx) {
        self.streams.remove(sink);
        self.last_used = cx.now;
        if self.transport == Transport::Http && !self.is_streaming() {
            self.update_pools(cx);
        }
    }

    /// Sends a message on its stream, or keeps it for the next one.
    pub fn send(&mut self, body: &[u8], cx: &mut Cx) {
        self.streams.send(body, &mut self.charge, cx);
    }

    pub(super) fn send_list_changed(&mut self, notice: Method, cx: &mut Cx) {
        match self.subscriptions.listen().map(|listen| listen.list_changed(notice)) {
            Some(Some(body)) => self.send(&body, cx),
            Some(None) => {}
            None if self.profile.is_none() => {}
            None if self.is_streaming() => self.send(&jsonrpc::notification(notice, None), cx),
            None => self.subscriptions.note_missed(notice),
        }
    }

    /// Leaves the pools that a reload has closed to it, and joins those that have its resources now.
    pub(super) fn adopt_plan(&mut self, reload: &Reload, cx: &mut Cx) {
        let (plan, mut pools) = (cx.plan, std::mem::take(&mut self.pools));
        let stays = |server, pool: PoolAddress| match self.viewer().seen(server, plan) {
            Some(backend) if backend.id == pool.key.server => true,
            // In the daemon, that is the server from which the session has moved.
            None if plan.backend(server).is_some() => plan.config.daemon && self.has_calls(),
            // The pool of a server that was replaced or removed may still ask about a call that it
            // is finishing, or tell the session that its child is lost.
            _ => self.has_calls() || reload.was_serving(server, pool.key),
        };
        pools.leave_unless(self.id, stays, cx);
        self.pools = pools;
        self.recharge();
        self.send_watches(|session, server| reload.is_new_to(server, session.viewer()), cx);
    }

    /// Goes over to a token of its caller's that has other groups. Gives the lists that this changes.
    pub(super) fn regroup(&mut self, caller: &Arc<Caller>, cx: &mut Cx) -> ListSet {
        let old = Reach::of(self.viewer(), cx.plan);
        self.identity.caller = caller.clone();
        let new = Reach::of(self.viewer(), cx.plan);
        self.pools.leave_unless(self.id, |server, _| new.has(server) || !old.has(server), cx);
        self.recharge();
        self.send_watches(|_, server| !old.has(server), cx);
        new.changed_since(&old)
    }

    /// Sends its next calls, and its subscriptions, to another server.
    pub(super) fn move_to(&mut self, server: EndpointId, cx: &mut Cx) {
        self.endpoint = server;
        self.subscriptions.move_to(server);
        self.send_watches(|_, _| true, cx);
    }

    /// Leaves the pools of the servers from which it has moved.
    pub(super) fn leave_former_pools(&mut self, cx: &mut Cx) {
        let own = self.endpoint;
        self.pools.leave_unless(self.id, |server, _| server == own, cx);
        self.recharge();
    }

    /// Tells the pools of the servers that `which` picks what the session subscribes to.
    pub(super) fn send_watches(
        &mut self,
        which: impl Fn(&Session, EndpointId) -> bool,
        cx: &mut Cx,
    ) {
        let (plan, revision) = (cx.plan, self.revision().unwrap_or(Revision::MODERN));
        for (server, uris) in self.subscriptions.grouped(|server| which(self, server)) {
            let policy = Policy::new(plan, &self.identity, revision);
            let Some(backend) = plan.backend(server).filter(|backend| policy.sees(backend)) else {
                continue;
            };
            let key = backend.pool_key(&self.identity);
            let own_loop = backend.loop_for_session(cx.loop_id());
            // A modern client's calls go to any child, so its listener watches them all.
            let loops = backend.shards.iter().map(|shard| shard.loop_id);
            for loop_id in loops.filter(|&each| revision.is_modern() || each == own_loop) {
                let (pool, uris) = (PoolAddress { loop_id, key }, uris.clone());
                let mut client = ClientContext { revision, ..self.context(false) };
                client.address_to(key, &self.identity);
                self.join(server, pool);
                cx.catch_up(Some(self.id), pool);
                cx.send_to_pool(pool, ToPool::Watch(self.id, client, uris));
            }
        }
    }

    /// Its server has gone or is closed to it, and its stream must stay for the replies.
    pub(super) fn close_after_calls(&mut self, why: Fault, cx: &mut Cx) {
        let is_removed = cx.plan.backend(self.endpoint).is_none();
        self.pools.leave_unless(self.id, |_, _| is_removed, cx);
        self.closing = Some(Box::new(why));
    }

    /// Why it must end now, if it was waiting only for its calls.
    pub(super) fn take_closing(&mut self) -> Option<Box<Fault>> {
        self.closing.take_if(|_| self.calls == 0)
    }

    /// Ends its streams, and tells its pools that it has left.
    pub(super) fn end(&self, why: Option<&Fault>, cx: &mut Cx) {
        for &sink in self.streams() {
            let Some(listen) = self.subscriptions.listen() else {
                match why.filter(|_| self.transport != Transport::Http && self.has_calls()) {
                    Some(why) => {
                        let why = Box::new(why.clone());
                        cx.send_to_frontend(self.id, ToFrontend::EndStream(self.id, sink, why));
                    }
                    None => cx.out.write_to_client(sink, ToClient::End(why)),
                }
                continue;
            };
            if self.transport == Transport::Stdio {
                cx.write_event(sink, &listen.cancellation());
            }
            cx.write_reply(sink, &listen.last_reply());
        }
        self.pools.send(self.id, || ToPool::Leave(self.id), cx);
    }
}
