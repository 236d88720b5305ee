//! The entry to all routing on one loop.

use std::sync::Arc;
use std::time::Instant;

use super::context::LoopState;
use super::frontend::{Accepted, Client, Frontend, Handle};
use super::pool::{Departure, EnvelopeOutcome, Pools, Skipped};
use super::{
    Backend, CallId, ChildId, Cx, EndpointId, Id, Identity, Outbox, Plan, RouterMsg, SessionId,
    Severity, SharedState, Sink,
};
use crate::mcp::Fault;
use crate::observe::{Record, Report, Tail};
use crate::wire::Message;

pub struct Router {
    plan: Arc<Plan>,
    shared: Arc<SharedState>,
    state: LoopState,
    frontend: Frontend,
    pools: Pools,
    /// The newest generation of the plan that each loop is known to route by.
    generations: Vec<u64>,
}

impl Router {
    /// The first tick starts the children.
    pub fn new(loop_id: usize, plan: Arc<Plan>, shared: Arc<SharedState>, now: Instant) -> Router {
        let (loops, mut pools) = (plan.config.threads, Pools::default());
        pools.add_plan(plan.clone(), loop_id, now);
        let state = LoopState::new(loop_id, loops, shared.boot(), now);
        let generations = vec![plan.generation; loops];
        Router { plan, shared, state, frontend: Frontend::default(), pools, generations }
    }

    /// Readies the router for an event that happens at `now`, and whose actions go to `out`.
    pub fn at<'a>(&'a mut self, now: Instant, out: &'a mut dyn Outbox) -> Routing<'a> {
        Routing { router: self, now, out }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// When [`Routing::tick`] is next due.
    pub fn wake_at(&self) -> Option<Instant> {
        self.state.wake_at()
    }

    /// Whether [`Routing::resume`] is due, which it then is at once.
    pub fn has_work_left(&self) -> bool {
        self.state.slice.has_work_left()
    }

    /// Whether no client of this loop waits for a reply, and none of their messages waits here.
    pub fn is_quiet(&self) -> bool {
        self.frontend.is_quiet() && !self.has_work_left()
    }

    /// The servers at which a call waits for its client's retry.
    pub fn servers_with_parked_calls(&self) -> impl Iterator<Item = EndpointId> {
        self.pools.servers_with_parked_calls()
    }

    #[cfg(test)]
    pub(super) fn set_slice(&mut self, steps: usize) {
        self.state.slice = super::slice::Slice::of(steps);
    }

    pub fn report(&self, now: Instant) -> Report {
        let mut report = self.frontend.report(&self.plan);
        self.pools.report(&mut report, now);
        report
    }

    /// Adds each server's clients to a report. It takes a pass over all sessions.
    pub fn count_clients(&mut self, report: &mut Report) {
        for endpoint in self.frontend.sessions().endpoints() {
            if let Some(row) = report.servers.get_mut(self.plan.slug(endpoint)) {
                row.clients += 1;
            }
        }
    }

    /// The tables that are not empty, with their sizes. Children and cached lists are not counted.
    #[cfg(test)]
    pub(super) fn leftovers(&self) -> Vec<(&'static str, usize)> {
        let counts = [("shared session counts", self.shared.sessions())];
        let tables = self.frontend.tables().into_iter().chain(self.pools.tables()).chain(counts);
        tables.filter(|&(_, size)| size > 0).collect()
    }
}

/// Each method is one event. When it returns, the messages that the event left for this loop have
/// been handled too.
pub struct Routing<'a> {
    router: &'a mut Router,
    now: Instant,
    out: &'a mut dyn Outbox,
}

impl Routing<'_> {
    fn step<T>(
        &mut self,
        event: impl for<'a> FnOnce(&'a mut Frontend, &'a mut Pools, &mut Cx<'a>) -> T,
    ) -> T {
        let Router { plan, shared, state, frontend, pools, .. } = self.router;
        event(frontend, pools, &mut Cx::new(state, plan, shared, self.now, self.out))
    }

    fn run<T>(
        &mut self,
        event: impl for<'a> FnOnce(&'a mut Frontend, &'a mut Pools, &mut Cx<'a>) -> T,
    ) -> T {
        self.router.state.slice.renew();
        let value = self.step(event);
        while let Some(message) = self.router.state.next_message() {
            self.deliver(message);
        }
        value
    }

    fn deliver(&mut self, message: RouterMsg) {
        match message {
            RouterMsg::ToPool(key, it) => self.step(|_, pools, cx| pools.receive(key, it, cx)),
            RouterMsg::ToFrontend(it) => self.step(|frontend, _, cx| frontend.receive(it, cx)),
            RouterMsg::Plan { from, plan } => self.receive_plan(from, plan),
        }
    }

    fn receive_plan(&mut self, from: usize, plan: Arc<Plan>) {
        let Router { generations, plan: current, .. } = self.router;
        generations[from] = generations[from].max(plan.generation);
        let oldest = generations.iter().copied().min().unwrap_or(0);
        let old = (plan.generation > current.generation).then(|| std::mem::replace(current, plan));
        self.step(|frontend, pools, cx| {
            if let Some(old) = old {
                cx.shared.budget().set_limit(cx.plan.config.buffer_limit());
                for loop_id in 0..old.config.threads {
                    cx.send(loop_id, RouterMsg::Plan { from: cx.loop_id(), plan: cx.plan.clone() });
                }
                pools.adopt_plan(cx);
                frontend.adopt_plan(&old, cx);
            }
            pools.retire_before(oldest, cx);
        });
    }

    /// A message from another loop's router.
    pub fn receive(&mut self, message: RouterMsg) {
        self.run(|_, _, cx| cx.send(cx.loop_id(), message));
    }

    /// Goes over to a new plan, and has every other loop do so.
    pub fn reload(&mut self, plan: Arc<Plan>) {
        self.receive(RouterMsg::Plan { from: self.router.state.loop_id(), plan });
    }

    /// Shows this loop's calls to a `standpipe tail`, until that is closed.
    pub fn add_tail(&mut self, tail: Arc<Tail>) {
        self.run(|frontend, _, cx| frontend.add_tail(tail, cx));
    }

    /// A client's message or batch. An `Err` refuses it, and nothing has gone to the sink.
    pub fn client_message(&mut self, client: &Client, message: Message) -> Result<Accepted, Fault> {
        self.run(|frontend, pools, cx| frontend.accept(client, message, cx.with_pools(pools)))
    }

    /// Makes `client.sink` a stream of its `http` session.
    pub fn open_stream(&mut self, client: &Client) -> Result<SessionId, Fault> {
        self.run(|frontend, _, cx| frontend.sessions().open_stream(client, cx))
    }

    /// Starts an `sse` or `stdio` session, all of whose messages go to `client.sink`. Also returns
    /// the signed id by which the client names it.
    pub fn open_session(&mut self, client: &Client) -> Result<(SessionId, Arc<str>), Fault> {
        self.run(|frontend, _, cx| frontend.sessions().open_on_stream(client, cx))
    }

    pub fn delete_session(&mut self, client: &Client) -> Result<(), Fault> {
        self.run(|frontend, _, cx| frontend.delete_session(client, cx))
    }

    /// The client behind a pending exchange or a stream has left.
    pub fn client_left(&mut self, handle: Handle, sink: Sink) {
        self.run(|frontend, _, cx| frontend.client_left(handle, sink, cx));
    }

    /// The client behind a pending exchange has stopped sending, and we cannot learn whether it still
    /// reads. So progress no longer keeps its calls from timing out.
    pub fn client_half_closed(&mut self, handle: Handle) {
        self.run(|frontend, _, cx| frontend.detach(handle, cx));
    }

    /// The client of this `stdio` session will send no more, so it can answer no question.
    pub fn input_closed(&mut self, session: SessionId) {
        self.run(|frontend, _, cx| frontend.sessions().get(session).map(|own| own.close_input(cx)));
    }

    /// Sends a session's next calls to another server. If it `has_listed`, it is told that the
    /// lists have changed. [`Routing::leave_former_pools`] must follow once its calls have ended.
    pub fn move_session(&mut self, session: SessionId, to: EndpointId, has_listed: bool) {
        self.run(|frontend, _, cx| frontend.sessions().move_to(session, to, has_listed, cx));
    }

    pub fn leave_former_pools(&mut self, session: SessionId) {
        self.run(|frontend, _, cx| frontend.sessions().leave_former_pools(session, cx));
    }

    /// Asks for a child to serve an envelope's request. `Outbox::assign_child` gives it, now or
    /// later. `None` if the server's children are not on this loop. Otherwise, even after an `Err`,
    /// [`Routing::end_envelope`] must follow.
    pub fn begin_envelope(
        &mut self,
        backend: &Backend,
        identity: &Identity,
        sink: Sink,
    ) -> Option<Result<(), Fault>> {
        let env = backend.tenant_env(&identity.credentials);
        self.run(|_, pools, cx| {
            pools.with_envelope(backend.id, cx, |pool, cx| {
                pool.submit(sink, identity.caller.id(), env, cx)
            })
        })
    }

    /// An id for an envelope's request, which no call has.
    pub fn new_call_id(&mut self) -> u64 {
        self.step(|_, _, cx| cx.new_id::<CallId>().number())
    }

    /// Records an envelope's request as a call, and stops its child.
    pub fn end_envelope(&mut self, backend: &Backend, outcome: EnvelopeOutcome, record: &Record) {
        self.run(|frontend, pools, cx| {
            frontend.record(backend.endpoint, record, cx);
            pools.with_envelope(backend.id, cx, |pool, cx| pool.finish(outcome, cx));
        });
    }

    pub fn child_spawned(&mut self, child: ChildId, pid: u32) {
        self.run(|_, pools, cx| pools.child_spawned(child, pid, cx));
    }

    /// One line of a child's stdout, which is scanned in place.
    pub fn child_frame(&mut self, child: ChildId, line: &mut [u8]) {
        self.run(|frontend, pools, cx| pools.read_line(child, line, cx.with_frontend(frontend)));
    }

    /// A line of a child's stdout was not kept. `outline` is its top level, if that could be read.
    pub fn child_frame_skipped(&mut self, child: ChildId, outline: Option<Message>, why: Skipped) {
        self.run(|_, pools, cx| {
            pools.with_child(child, cx, |pool, cx| pool.skip_line(child, outline, why, cx));
        });
    }

    /// A child that [`Outbox::write_to_child`] said was behind is so no longer.
    pub fn child_caught_up(&mut self, child: ChildId) {
        self.run(|_, pools, cx| pools.with_conversation(child, cx, |it, _| it.caught_up()));
    }

    /// We are leaving a child's stdout unread, so its calls must not time out.
    pub fn child_held_back(&mut self, child: ChildId) {
        self.run(|_, pools, cx| pools.with_conversation(child, cx, |it, cx| it.held_back(cx)));
    }

    /// Drops the sessions and queued calls of whoever must give way under `max-buffered`.
    pub fn shed(&mut self, severity: Severity) {
        self.run(|frontend, _, cx| frontend.shed(severity, cx));
        self.run(|_, pools, cx| pools.shed(severity, cx));
    }

    /// A child can serve no longer. Unless it has exited or never started, the router stops it and
    /// is told again when it has exited.
    pub fn child_departed(&mut self, child: ChildId, how: Departure) {
        self.run(|_, pools, cx| pools.child_departed(child, how, cx));
    }

    /// Acts on every deadline that has passed.
    pub fn tick(&mut self) {
        self.router.state.clear_wake();
        self.run(|frontend, pools, cx| {
            pools.tick(cx);
            frontend.tick(cx);
        });
    }

    /// Does one more slice of each kind of work that earlier events have left.
    pub fn resume(&mut self) {
        self.router.state.slice.resume();
        self.run(|_, _, cx| cx.send_backlog());
        self.run(|frontend, _, cx| frontend.resume_endings(cx));
        self.run(|frontend, _, cx| frontend.resume_shedding(cx));
        self.run(|frontend, _, cx| frontend.sessions().resume_changes(cx));
        self.run(|frontend, _, cx| frontend.sessions().resume_updates(cx));
        self.run(|frontend, _, cx| frontend.sessions().resume_expiry(cx));
    }

    fn finish_work(&mut self) {
        while self.router.has_work_left() {
            self.resume();
        }
    }

    /// Ends the streams that no call needs, so that their clients go elsewhere.
    pub fn drain(&mut self) {
        self.run(|frontend, _, cx| frontend.drain(cx));
    }

    /// The same, but new streams are still opened.
    pub fn end_idle_streams(&mut self) {
        self.run(|frontend, _, cx| frontend.sessions().end_idle_streams(cx));
    }

    /// Fails what is left, ends every session and stops every child, for good.
    pub fn stop(&mut self) {
        self.finish_work();
        self.run(|frontend, pools, cx| {
            frontend.stop(cx);
            pools.stop(cx);
        });
        self.finish_work();
    }
}
