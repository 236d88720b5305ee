//! The entry to all routing on one loop. Each method is one event. When it returns, every message
//! that the event left for this loop has been handled too.

use std::sync::Arc;
use std::time::Instant;

use super::backend::Backend;
use super::client::Identity;
use super::context::{Cx, LoopState, Outbox};
use super::frontend::{Accepted, Client, Frontend, Handle, SharedState};
use super::ids::{ChildId, SessionId, Sink};
use super::messages::RouterMsg;
use super::plan::Plan;
use super::pool::{Departure, EnvelopeOutcome, Pools};
use crate::mcp::Fault;
use crate::observe::{Record, Report};
use crate::wire::Message;

pub struct Router {
    plan: Arc<Plan>,
    frontend: Frontend,
    pools: Pools,
    state: LoopState,
    /// The newest generation of the plan that each loop is known to route by.
    generations: Vec<u64>,
}

impl Router {
    /// `epoch` is one moment, on the monotonic clock and in Unix seconds. The first tick starts
    /// the children.
    pub fn new(
        loop_id: usize,
        plan: Arc<Plan>,
        shared: Arc<SharedState>,
        epoch: (Instant, u64),
    ) -> Router {
        let loops = plan.config.threads;
        let mut pools = Pools::default();
        pools.add_plan(plan.clone(), loop_id, epoch.0);
        Router {
            generations: vec![plan.generation; loops],
            state: LoopState::new(loop_id, loops, shared.boot(), epoch),
            frontend: Frontend::new(shared),
            pools,
            plan,
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Runs one event, and then the messages that it left for this loop.
    #[inline]
    fn run<T>(
        &mut self,
        now: Instant,
        out: &mut dyn Outbox,
        event: impl FnOnce(&mut Frontend, &mut Pools, &mut Cx) -> T,
    ) -> T {
        let cx = &mut Cx::new(&mut self.state, &self.plan, now, out);
        let value = event(&mut self.frontend, &mut self.pools, cx);
        if let Some(message) = self.state.next_message() {
            self.receive(message, now, out);
        }
        value
    }

    /// A message from this loop's router or another's.
    pub fn receive(&mut self, first: RouterMsg, now: Instant, out: &mut dyn Outbox) {
        let mut next = Some(first);
        while let Some(message) = next {
            let cx = &mut Cx::new(&mut self.state, &self.plan, now, out);
            match message {
                RouterMsg::ToPool(key, message) => self.pools.receive(key, message, cx),
                RouterMsg::ToFrontend(message) => self.frontend.receive(message, cx),
                RouterMsg::Plan { from, plan } => self.receive_plan(from, plan, now, out),
            }
            next = self.state.next_message();
        }
    }

    fn receive_plan(&mut self, from: usize, plan: Arc<Plan>, now: Instant, out: &mut dyn Outbox) {
        self.generations[from] = self.generations[from].max(plan.generation);
        let is_new = plan.generation > self.plan.generation;
        let old = is_new.then(|| std::mem::replace(&mut self.plan, plan));
        let cx = &mut Cx::new(&mut self.state, &self.plan, now, out);
        if let Some(old) = old {
            for loop_id in 0..self.generations.len() {
                cx.send(loop_id, RouterMsg::Plan { from: cx.loop_id(), plan: cx.plan.clone() });
            }
            self.pools.adopt_plan(cx);
            self.frontend.adopt_plan(&old, cx);
        }
        self.pools.retire_before(self.generations.iter().copied().min().unwrap_or(0), cx);
    }

    /// Goes over to a new plan, and has every other loop do so.
    pub fn reload(&mut self, plan: Arc<Plan>, now: Instant, out: &mut dyn Outbox) {
        self.receive(RouterMsg::Plan { from: self.state.loop_id(), plan }, now, out);
    }

    /// A client's message or batch. An `Err` refuses it, and nothing has gone to the sink.
    pub fn client_message(
        &mut self,
        client: &Client,
        message: Message,
        now: Instant,
        out: &mut dyn Outbox,
    ) -> Result<Accepted, Fault> {
        self.run(now, out, |frontend, pools, cx| frontend.accept(client, message, pools, cx))
    }

    /// Makes `client.sink` a stream of its `http` session.
    pub fn open_stream(
        &mut self,
        client: &Client,
        now: Instant,
        out: &mut dyn Outbox,
    ) -> Result<SessionId, Fault> {
        self.run(now, out, |frontend, _, cx| frontend.sessions().open_stream(client, cx))
    }

    /// Starts an `sse` or `stdio` session, all of whose messages go to `client.sink`. Also returns
    /// the signed id by which the client names it.
    pub fn open_session(
        &mut self,
        client: &Client,
        now: Instant,
        out: &mut dyn Outbox,
    ) -> Result<(SessionId, Arc<str>), Fault> {
        self.run(now, out, |frontend, _, cx| frontend.sessions().open_on_stream(client, cx))
    }

    pub fn delete_session(
        &mut self,
        client: &Client,
        now: Instant,
        out: &mut dyn Outbox,
    ) -> Result<(), Fault> {
        self.run(now, out, |frontend, _, cx| frontend.delete_session(client, cx))
    }

    /// The client behind a pending exchange or a stream has left.
    pub fn client_left(&mut self, handle: Handle, sink: Sink, now: Instant, out: &mut dyn Outbox) {
        self.run(now, out, |frontend, _, cx| frontend.client_left(handle, sink, cx));
    }

    /// The client of this `stdio` session will send no more, so it can answer no question.
    pub fn input_closed(&mut self, session: SessionId, now: Instant, out: &mut dyn Outbox) {
        self.run(now, out, |frontend, _, cx| frontend.sessions().close_input(session, cx));
    }

    /// Asks for a child to serve an envelope's request. `Outbox::assign_child` gives it, now or
    /// later. `None` if the server's children are not on this loop. Otherwise, even after an `Err`,
    /// [`Router::end_envelope`] must follow.
    pub fn begin_envelope(
        &mut self,
        backend: &Backend,
        identity: &Identity,
        sink: Sink,
        now: Instant,
        out: &mut dyn Outbox,
    ) -> Option<Result<(), Fault>> {
        let env = backend.tenant_env(&identity.credentials);
        self.run(now, out, |_, pools, cx| {
            pools.with_envelope(backend.id, cx, |pool, _| pool.submit(sink, env, now))
        })
    }

    /// Records an envelope's request as a call, and stops its child.
    pub fn end_envelope(
        &mut self,
        backend: &Backend,
        outcome: EnvelopeOutcome,
        record: &Record,
        now: Instant,
        out: &mut dyn Outbox,
    ) {
        self.run(now, out, |frontend, pools, cx| {
            frontend.record(backend.endpoint, record, cx);
            pools.with_envelope(backend.id, cx, |pool, cx| pool.finish(outcome, cx));
        });
    }

    pub fn child_spawned(&mut self, child: ChildId, pid: u32, now: Instant, out: &mut dyn Outbox) {
        self.run(now, out, |_, pools, cx| pools.child_spawned(child, pid, cx));
    }

    /// One line of a child's stdout, which is scanned in place.
    pub fn child_frame(
        &mut self,
        child: ChildId,
        line: &mut [u8],
        now: Instant,
        out: &mut dyn Outbox,
    ) {
        self.run(now, out, |frontend, pools, cx| pools.child_frame(child, line, frontend, cx));
    }

    /// A child can serve no longer. Unless it has exited or never started, the router stops it and
    /// is told again when it has exited.
    pub fn child_departed(
        &mut self,
        child: ChildId,
        how: Departure,
        now: Instant,
        out: &mut dyn Outbox,
    ) {
        self.run(now, out, |_, pools, cx| pools.child_departed(child, how, cx));
    }

    /// When [`Router::tick`] is next due.
    pub fn wake_at(&self) -> Option<Instant> {
        self.state.wake_at()
    }

    pub fn tick(&mut self, now: Instant, out: &mut dyn Outbox) {
        self.state.clear_wake();
        self.run(now, out, |frontend, pools, cx| {
            pools.tick(cx);
            frontend.tick(cx);
        });
    }

    /// Ends the streams that no call needs, so that their clients go elsewhere.
    pub fn drain(&mut self, now: Instant, out: &mut dyn Outbox) {
        self.run(now, out, |frontend, _, cx| frontend.sessions().drain(cx));
    }

    /// Whether no client of this loop waits for a reply.
    pub fn is_quiet(&self) -> bool {
        self.frontend.is_quiet()
    }

    /// Fails what is left, ends every session and stops every child, for good.
    pub fn stop(&mut self, now: Instant, out: &mut dyn Outbox) {
        self.run(now, out, |frontend, pools, cx| {
            frontend.stop(cx);
            pools.stop(cx);
        });
    }

    pub fn report(&self, now: Instant) -> Report {
        let mut report = self.frontend.report(&self.plan);
        self.pools.report(&mut report, now);
        report
    }

    /// The tables that are not empty, with their sizes. Children and cached lists are not counted.
    #[cfg(test)]
    pub(super) fn leftovers(&self) -> Vec<(&'static str, usize)> {
        let tables = self.frontend.tables().into_iter().chain(self.pools.tables());
        tables.filter(|&(_, size)| size > 0).collect()
    }
}
