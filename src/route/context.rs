//! All that a router's parts can reach while they handle one event: the time, the plan, new ids,
//! messages to each other, and the actions that the reactor carries out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backend::Origin;
use super::backlog::Backlog;
use super::budget::Charge;
use super::client::TenantEnv;
use super::ids::{CallId, ChildId, Id, PoolAddress, PoolKey, SessionId, Sink};
use super::lists::{Kept, Save, Unsaved};
use super::messages::{Change, ListSource, Outcome, PoolCall, RouterMsg, ToFrontend, ToPool};
use super::plan::Plan;
use super::shared::SharedState;
use super::slice::Slice;
use crate::access::CallerId;
use crate::config::Server;
use crate::mcp::{Fault, jsonrpc};
use crate::observe::audit::AuditLog;
use crate::wire::Splice;

/// About what a kept message takes besides its own bytes.
const BOOKKEEPING: usize = 1024;

#[derive(Clone, Copy)]
pub struct Reply<'a> {
    pub status: u16,
    /// The id of the session that it starts.
    pub session: Option<&'a str>,
    pub body: &'a Splice<'a>,
}

pub enum ToClient<'a> {
    /// A response. It ends an HTTP exchange; on `sse` and `stdio` it is one more message.
    Reply(Reply<'a>),
    /// A notification or a question.
    Event(&'a Splice<'a>),
    /// The exchange or stream ends with no response.
    End(Option<&'a Fault>),
}

/// The actions of a router. None of them calls back into it.
pub trait Outbox {
    fn write_to_client(&mut self, sink: Sink, message: ToClient<'_>);
    /// Writes one frame, which has no newline yet, and counts against `from` until the child takes
    /// it. Returns whether the child is now behind. If so, `Routing::child_caught_up` will follow.
    fn write_to_child(&mut self, child: ChildId, frame: &Splice<'_>, from: CallerId) -> bool;
    /// Whether so much waits for the child to read it that nothing avoidable may be added.
    fn is_child_behind(&self, child: ChildId) -> bool;
    /// Whether the child has taken from its pipe all that was written to it.
    fn has_child_read(&self, child: ChildId) -> bool;
    /// Answered by `Routing::child_spawned` or `Routing::child_departed`.
    fn spawn_child(&mut self, child: ChildId, server: &Arc<Server>, env: &TenantEnv);
    /// A reload has changed the limits of a child that goes on running.
    fn update_child(&mut self, child: ChildId, server: &Arc<Server>);
    /// The child has finished its handshake, so another may be spawned.
    fn child_ready(&mut self, child: ChildId);
    /// Answered by `Routing::child_departed`.
    fn stop_child(&mut self, child: ChildId, how: Stop);
    /// Gives an envelope's request the child that will serve it.
    fn assign_child(&mut self, child: ChildId, sink: Sink);
    /// Has the main thread change the list cache.
    fn save(&mut self, save: Save);
    fn send_to_loop(&mut self, loop_id: usize, message: RouterMsg);
    /// `None` without `audit-log`.
    fn audit_log(&self) -> Option<&AuditLog> {
        None
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// Close its stdin, and signal it only if it does not exit.
    Gracefully,
    /// Kill it with its stdin still open.
    Kill,
}

/// The pools of this loop, as its frontend sees them.
pub trait LocalPools {
    fn submit_call(&mut self, key: PoolKey, call: PoolCall, cx: &mut Cx);
}

/// The frontend of this loop, as its pools see it.
pub trait LocalFrontend {
    fn deliver_reply(&mut self, call: CallId, body: &Splice, outcome: Outcome, cx: &mut Cx);
    /// Where the call's events are written, if it has a stream.
    fn stream_of(&self, call: CallId) -> Option<Sink>;
}

/// What outlasts an event: the id counter, the messages for this loop, the next deadline and
/// whether work is left.
pub struct LoopState {
    loop_id: usize,
    loops: usize,
    last_id: u64,
    /// Empty whenever the router returns.
    local: VecDeque<RouterMsg>,
    wake_at: Option<Instant>,
    pub slice: Slice,
    backlog: Backlog,
}

impl LoopState {
    /// Ids start from a number that depends on `boot`, so that an answer meant for an earlier
    /// process is unlikely to match a question of this one.
    pub fn new(loop_id: usize, loops: usize, boot: u64, now: Instant) -> LoopState {
        let last_id = (boot % (1 << 16)) * loops as u64 + loop_id as u64;
        let (local, slice, backlog) = Default::default();
        LoopState { loop_id, loops, last_id, local, wake_at: Some(now), slice, backlog }
    }

    pub fn loop_id(&self) -> usize {
        self.loop_id
    }

    pub fn next_message(&mut self) -> Option<RouterMsg> {
        self.local.pop_front()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.wake_at
    }

    /// A tick begins. Each deadline that it finds not yet due asks for the next one.
    pub fn clear_wake(&mut self) {
        self.wake_at = None;
    }
}

/// The context of one event.
pub struct Cx<'a> {
    pub out: &'a mut dyn Outbox,
    pub plan: &'a Arc<Plan>,
    pub shared: &'a SharedState,
    pub now: Instant,
    state: &'a mut LoopState,
    /// The side of this router that is not handling the event, where it can be called directly.
    pools: Option<&'a mut dyn LocalPools>,
    frontend: Option<&'a mut dyn LocalFrontend>,
}

impl<'a> Cx<'a> {
    pub fn new(
        state: &'a mut LoopState,
        plan: &'a Arc<Plan>,
        shared: &'a SharedState,
        now: Instant,
        out: &'a mut dyn Outbox,
    ) -> Cx<'a> {
        Cx { out, plan, shared, now, state, pools: None, frontend: None }
    }

    pub fn with_pools(&mut self, pools: &'a mut dyn LocalPools) -> &mut Cx<'a> {
        self.pools = Some(pools);
        self
    }

    pub fn with_frontend(&mut self, frontend: &'a mut dyn LocalFrontend) -> &mut Cx<'a> {
        self.frontend = Some(frontend);
        self
    }

    pub fn loop_id(&self) -> usize {
        self.state.loop_id
    }

    pub fn new_id<T: Id>(&mut self) -> T {
        self.state.last_id += self.state.loops as u64;
        T::from_number(self.state.last_id)
    }

    pub fn loop_of(&self, id: impl Id) -> usize {
        id.loop_id(self.state.loops)
    }

    /// Asks for a tick at `at` or soon after.
    pub fn wake(&mut self, at: Instant) {
        if self.state.wake_at.is_none_or(|wake_at| at < wake_at) {
            self.state.wake_at = Some(at);
        }
    }

    /// A deadline `wait` from now. There will be a tick when it passes.
    pub fn after(&mut self, wait: Duration) -> Instant {
        let at = self.now + wait;
        self.wake(at);
        at
    }

    /// Whether a deadline has passed. If not, there will be a tick when it does.
    pub fn is_due(&mut self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.wake(deadline);
        }
        deadline <= self.now
    }

    pub fn slice(&mut self) -> &mut Slice {
        &mut self.state.slice
    }

    pub fn backlog(&mut self) -> &mut Backlog {
        &mut self.state.backlog
    }

    /// Charges `caller` for keeping a message of `bytes` bytes, and for its entries in tables.
    pub fn charge(&self, caller: CallerId, bytes: usize) -> Result<Charge, Fault> {
        self.shared.budget().charge(caller, bytes + BOOKKEEPING)
    }

    pub fn write_to_child(&mut self, child: ChildId, frame: &[u8]) {
        self.write_for(CallerId::NOBODY, child, frame);
    }

    /// Writes a frame that counts against `caller` for as long as it waits.
    pub fn write_for(&mut self, caller: CallerId, child: ChildId, frame: &[u8]) {
        self.out.write_to_child(child, &Splice::new(frame), caller);
    }

    pub fn write_reply(&mut self, sink: Sink, body: &[u8]) {
        let reply = Reply { status: 200, session: None, body: &Splice::new(body) };
        self.out.write_to_client(sink, ToClient::Reply(reply));
    }

    pub fn write_event(&mut self, sink: Sink, body: &[u8]) {
        self.out.write_to_client(sink, ToClient::Event(&Splice::new(body)));
    }

    /// Whether `loop_id` is this loop and no message waits here, which a direct call would overtake.
    fn can_call_directly(&self, loop_id: usize) -> bool {
        loop_id == self.state.loop_id && self.state.local.is_empty()
    }

    /// Gives a call to its pool: directly if that can be, and otherwise copied into a message.
    pub fn pass_call(&mut self, pool: PoolAddress, call: PoolCall) {
        let is_direct = self.can_call_directly(pool.loop_id);
        let Some(pools) = self.pools.take_if(|_| is_direct) else {
            return self.send_to_pool(pool, ToPool::Call(call.into_owned()));
        };
        pools.submit_call(pool.key, call, self);
        self.pools = Some(pools);
    }

    /// Gives a child's reply to its frontend, in the same way.
    pub fn pass_reply(&mut self, call: CallId, body: &Splice, outcome: Outcome) {
        let is_direct = self.can_call_directly(self.loop_of(call));
        let Some(frontend) = self.frontend.take_if(|_| is_direct) else {
            return self.send_reply(call, body.to_vec(), outcome);
        };
        frontend.deliver_reply(call, body, outcome, self);
        self.frontend = Some(frontend);
    }

    /// Writes an event on its call's stream where that can be done at once, and otherwise sends it.
    pub fn pass_event(&mut self, call: CallId, session: Option<SessionId>, body: &Splice) {
        let is_direct = self.can_call_directly(self.loop_of(call));
        match self.frontend.as_ref().filter(|_| is_direct).and_then(|it| it.stream_of(call)) {
            Some(sink) => self.out.write_to_client(sink, ToClient::Event(body)),
            None => self.send_event(Some(call), session, body.to_vec()),
        }
    }

    pub fn send(&mut self, loop_id: usize, message: RouterMsg) {
        if loop_id == self.state.loop_id {
            self.state.local.push_back(message);
        } else {
            self.out.send_to_loop(loop_id, message);
        }
    }

    pub fn send_to_pool(&mut self, pool: PoolAddress, message: ToPool) {
        self.send(pool.loop_id, RouterMsg::ToPool(pool.key, message));
    }

    /// Sends a session's message, behind any of its earlier ones that wait for that pool.
    pub fn send_in_order(&mut self, session: SessionId, pool: PoolAddress, message: ToPool) {
        match self.state.backlog.waiting(session, pool) {
            0 => self.send_to_pool(pool, message),
            _ => self.state.backlog.push((session, pool), message, None),
        }
    }

    /// Sends what the session has waiting for the pool, ahead of a message that will not wait.
    pub fn catch_up(&mut self, session: Option<SessionId>, pool: PoolAddress) {
        if !self.state.backlog.is_empty()
            && let Some(session) = session
        {
            self.state.backlog.take((session, pool)).for_each(|each| self.send_to_pool(pool, each));
        }
    }

    /// Sends a slice of what sessions have waiting for their pools.
    pub fn send_backlog(&mut self) {
        while let Some((pool, message)) =
            self.state.backlog.pop(|steps| self.state.slice.take(steps))
        {
            self.send_to_pool(pool, message);
        }
    }

    /// Sends to the frontend that made `id`.
    pub fn send_to_frontend(&mut self, id: impl Id, message: ToFrontend) {
        self.send(self.loop_of(id), RouterMsg::ToFrontend(message));
    }

    pub fn send_reply(&mut self, call: CallId, body: Vec<u8>, outcome: Outcome) {
        self.send_to_frontend(call, ToFrontend::Reply(call, body, outcome));
    }

    /// Ends a call that was not written to any child, with a result or with a refusal.
    pub fn send_answer(&mut self, call: &PoolCall, answer: Result<&[u8], &Fault>) {
        let id = jsonrpc::id_of(call.request.message());
        match answer {
            Ok(result) => self.send_reply(call.id, jsonrpc::result(id, result), Outcome::OK),
            Err(fault) => self.send_reply(call.id, fault.render(Some(id)), Outcome::of(fault)),
        }
    }

    pub fn send_event(&mut self, call: Option<CallId>, session: Option<SessionId>, body: Vec<u8>) {
        let event = ToFrontend::Event(call, session, body);
        match (call, session) {
            (Some(call), _) => self.send_to_frontend(call, event),
            (_, Some(session)) => self.send_to_frontend(session, event),
            _ => {}
        }
    }

    /// Has the main thread write a change to the list cache, if the server has a place there.
    pub fn save(&mut self, kept: &Kept, change: Option<Unsaved>) {
        let Some(change) = change else { return };
        // A child from before a restart may still answer, and must not put back what that dropped.
        let is_outdated = (self.plan.named(kept.slug()))
            .is_some_and(|now| now.origin != Origin::Config && !now.kept.has_handshake_of(kept));
        if kept.is_on() && self.plan.config.list_cache.is_some() && !is_outdated {
            self.out.save(kept.to_save(change));
        }
    }

    /// Tells each frontend that may have a client for these lists.
    pub fn send_change(&mut self, source: ListSource, change: Change) {
        let only = source.session.map(|session| self.loop_of(session));
        for loop_id in only.map_or(0..self.state.loops, |only| only..only + 1) {
            self.send(loop_id, RouterMsg::ToFrontend(ToFrontend::Changed(source.clone(), change)));
        }
    }
}
