//! The children of one MCP server, for one tenant, on one loop. [`Pool`] decides whether there
//! should be any. It leaves their starts to its [`Lifecycle`], and their calls to its [`Scheduler`].

use std::sync::Arc;
use std::time::Instant;

use super::activity::Activity;
use super::child::{self, Child, Conversation, Effect, Skipped};
use super::claims::{Claim, Usage};
use super::launcher::Launcher;
use super::lifecycle::Lifecycle;
use super::restart::{Departure, waiting_child};
use super::scheduler::Scheduler;
use super::stand_in;
use crate::access::CallerId;
use crate::config::Server;
use crate::mcp::{Fault, Reason};
use crate::observe::ServerReport;
use crate::route::lists::{ListKind, Part};
use crate::route::{
    Backend, ChildId, Cx, Health, ListSource, PoolCall, PoolKey, SessionId, ToPool, faults, permit,
};
use crate::wire::Message;

pub struct Pool {
    backend: Arc<Backend>,
    key: PoolKey,
    lifecycle: Lifecycle,
    scheduler: Scheduler,
    activity: Activity,
    /// Its last call took long enough for another loop's child to be worth reaching.
    slow: bool,
    /// A client has done more with it than shake hands on the merged endpoint.
    is_used: bool,
    /// As of the last event, it is everybody's and has no ready child but one that renews its
    /// lists. Otherwise a call need not be looked at.
    may_stand_in: bool,
    /// As of the last event, it has all the shared children that it wants, a ready one among them,
    /// and no reason to stop any. A call that is written or answered cannot change that.
    is_steady: bool,
}

impl Pool {
    pub fn new(
        backend: Arc<Backend>,
        key: PoolKey,
        launcher: Launcher,
        loop_id: usize,
        now: Instant,
    ) -> Box<Pool> {
        let awake = backend.origin.starts_at_once(&backend.spec) && key.is_for_everybody();
        let mut lifecycle = Lifecycle::new(backend.clone(), key, launcher, loop_id, now);
        lifecycle.settle_if(!awake);
        Box::new(Pool {
            lifecycle,
            scheduler: Scheduler::new(&backend),
            activity: Activity::new(awake, now),
            slow: true,
            is_used: false,
            may_stand_in: key.is_for_everybody(),
            is_steady: false,
            backend,
            key,
        })
    }

    pub fn backend(&self) -> &Arc<Backend> {
        &self.backend
    }

    pub fn source(&self) -> ListSource {
        ListSource { backend: self.backend.clone(), pool: self.key, session: None }
    }

    pub fn restarts(&self) -> u64 {
        self.lifecycle.restarts().restarts()
    }

    fn is_awake(&self) -> bool {
        self.activity.is_awake()
    }

    fn is_shared(&self) -> bool {
        self.backend.spec.mode.shares_children()
    }

    /// Whether it has stopped its children, and will start no more.
    pub fn is_finished(&self) -> bool {
        !self.is_awake()
            && self.scheduler.children().len() == 0
            && (self.activity.is_retired() || !self.key.is_for_everybody())
    }

    fn is_in_use(&self) -> bool {
        self.scheduler.is_in_use(!self.lifecycle.restarts().is_parked())
    }

    pub fn last_used(&self) -> Instant {
        self.activity.last_used()
    }

    /// Whether a call of this session's, or of none, needs no more of `max-children` than it has.
    pub fn has_place_for(&self, session: Option<SessionId>) -> bool {
        match self.is_shared() {
            true => self.key.is_for_everybody() || self.is_awake(),
            false => session.is_some_and(|id| self.scheduler.roster().members().get(id).is_some()),
        }
    }

    /// Adds its claims to children under `max-children`.
    pub fn add_claims(&self, to: &mut Vec<Claim>) {
        if !self.is_shared() {
            to.extend(self.scheduler.claims(self.key));
        } else if let Some(tenant) = self.lifecycle.tenant().filter(|_| self.is_awake()) {
            let usage = match self.is_in_use() {
                true if self.scheduler.has_calls() => Usage::Calling,
                true => Usage::Listening,
                false if self.is_used => Usage::Idle,
                false => Usage::Unused,
            };
            let (pool, caller, last_used) = (self.key, tenant.caller.id(), self.last_used());
            to.push(Claim { pool, session: None, caller, usage, last_used });
        }
    }

    pub fn take_spawned(&mut self) -> Option<ChildId> {
        self.lifecycle.take_spawned()
    }

    fn fault(&self, reason: Reason, cause: impl std::fmt::Display) -> Fault {
        faults::of_server(&self.backend.spec, reason, cause)
    }

    pub fn submit(&mut self, call: PoolCall, cx: &mut Cx) {
        if let Some(fault) = permit::refusal(&call, self.backend.endpoint, cx.plan) {
            return cx.send_answer(&call, Err(&fault));
        }
        if !self.may_stand_in {
            self.schedule(call, cx);
        } else if let Some(call) = self.stand_in(call, cx) {
            self.schedule(call, cx);
        }
    }

    fn schedule(&mut self, call: PoolCall, cx: &mut Cx) {
        self.activity.touch(cx.now);
        self.is_used |= call.is_use();
        if self.backend.spec.sharing.is_some() && child::may_leave_state(call.method) {
            self.backend.kept.note_state();
        }
        let is_healthy =
            || !self.lifecycle.restarts().last_start_failed() || self.backend.has_child();
        let describes = child::is_about_server(call.method) && self.is_shared() && is_healthy();
        self.scheduler.submit(call, self.lifecycle.last_info().filter(|_| describes), cx);
        if self.scheduler.queued() > 0 {
            self.activity.wake();
        }
    }

    /// Answers a handshake or a list from what is kept of the server, and starts a child if that is
    /// old. Gives back any other call.
    #[cold]
    fn stand_in<'a>(&mut self, call: PoolCall<'a>, cx: &mut Cx) -> Option<PoolCall<'a>> {
        let (kept, kind) = (&self.backend.kept, ListKind::listed_by(call.method));
        if child::may_leave_state(call.method) {
            self.activity.stay_awake();
        }
        if self.backend.has_child() || !kept.is_on() {
            return Some(call);
        } else if child::is_about_server(call.method) {
            let Some(info) = kept.info() else { return Some(call) };
            self.scheduler.submit(call, Some(&info), cx);
        } else if let Some(call) = stand_in::answer(call, &self.backend, cx) {
            kept.note_call();
            return Some(call);
        }
        if kept.is_old(kind.map_or(Part::Handshake, Part::List), cx.now) {
            self.activity.wake_to_renew(cx.now);
        }
        None
    }

    pub fn receive(&mut self, message: ToPool, cx: &mut Cx) {
        let subscriber =
            if let ToPool::Watch(session, ..) = message { Some(session) } else { None };
        self.scheduler.receive(message, cx);
        if let Some(session) = subscriber {
            self.activity.stay_awake();
            self.activity.wake();
            self.activity.touch(cx.now);
            if !self.is_shared() {
                self.lifecycle.child_for(session, &mut self.scheduler, cx);
            }
        }
    }

    pub fn read_line(&mut self, child: ChildId, line: &mut [u8], cx: &mut Cx) {
        let effect = self.scheduler.read_line(child, line, cx);
        self.apply(child, effect, cx);
    }

    /// Reads the held replies that have waited long enough, and all those of a child that has ended.
    fn read_held(&mut self, ended: Option<ChildId>, cx: &mut Cx) {
        let mut released = Vec::new();
        for child in self.scheduler.children_mut().iter_mut() {
            let (id, replies) = (child.id(), child.release_replies(ended == Some(child.id()), cx));
            released.extend(replies.iter().map(|reply| (id, reply.message().bytes.to_vec())));
        }
        released.into_iter().for_each(|(id, mut line)| self.read_line(id, &mut line, cx));
    }

    pub fn skip_line(&mut self, id: ChildId, outline: Option<Message>, why: Skipped, cx: &mut Cx) {
        let Some(child) = self.scheduler.children_mut().running_mut(id) else { return };
        let effect = child.skip_line(outline, why, cx);
        self.apply(id, effect, cx);
    }

    pub fn conversation(&mut self, id: ChildId) -> Option<&mut Conversation> {
        self.scheduler.children_mut().get_mut(id).map(Child::conversation_mut)
    }

    fn apply(&mut self, child: ChildId, effect: Effect, cx: &mut Cx) {
        match effect {
            Effect::Nothing => {}
            Effect::HandshakeEnded(verdict) => {
                self.is_steady = false;
                self.lifecycle.handshake_ended(child, *verdict, &mut self.scheduler, cx)
            }
            Effect::ProvedModern(revision) => {
                self.is_steady = false;
                self.lifecycle.proved_modern(revision)
            }
            Effect::Replied { slow } => {
                self.slow = slow;
                self.lifecycle.child_replied();
                self.activity.touch(cx.now);
            }
        }
    }

    pub fn tick(&mut self, cx: &mut Cx) {
        self.scheduler.expire(cx);
        self.read_held(None, cx);
        let mut verdicts = Vec::new();
        for child in self.scheduler.children_mut().iter_mut() {
            verdicts.extend(child.tick(cx).map(|verdict| (child.id(), verdict)));
            self.lifecycle.settle_if(child.handshake().is_some_and(|it| it.is_overdue()));
        }
        for (child, verdict) in verdicts {
            self.lifecycle.handshake_ended(child, verdict, &mut self.scheduler, cx);
        }
    }

    pub fn is_steady(&self) -> bool {
        self.is_steady
    }

    /// Stands in for [`Pool::reconcile`] after a call or a line of a child's, if the pool is steady
    /// and no call waits. Returns whether it could.
    #[inline]
    pub fn stays_steady(&mut self, cx: &mut Cx) -> bool {
        let stays = self.is_steady && self.scheduler.queued() == 0;
        if stays && self.backend.shards.len() > 1 {
            self.publish_health(cx);
        }
        debug_assert!(!stays || self.reconciles_to_same(cx), "a steady pool had work to do");
        stays
    }

    /// Runs [`Pool::reconcile`], and returns whether that left the pool as it was. So in a debug
    /// build, a reason to start or stop children that `is_steady` does not know of is a panic.
    fn reconciles_to_same(&mut self, cx: &mut Cx) -> bool {
        let state = |pool: &Pool| {
            let children = pool.scheduler.children();
            (children.len(), children.running(), pool.is_awake(), pool.is_steady, pool.health())
        };
        let before = state(self);
        self.reconcile(cx);
        state(self) == before
    }

    /// Starts the queued calls that can start, starts and stops children until there are as many as
    /// are wanted, and publishes the pool's health. `Pools` runs this after an event.
    pub fn reconcile(&mut self, cx: &mut Cx) {
        let spec = &*self.backend.spec;
        let session_idle = (!self.key.is_for_everybody()).then_some(spec.session_idle);
        let (will_restart, is_renewing) =
            (|| !self.lifecycle.restarts().is_parked(), self.activity.is_renewing());
        // Asleep, it would keep the gateway unready, and no call would come to wake it.
        let is_owed_a_start = self.lifecycle.is_required()
            && self.lifecycle.restarts().last_start_failed()
            && !self.activity.is_retired();
        if is_owed_a_start {
            self.activity.wake();
        }
        let in_use = || {
            self.scheduler.is_in_use(will_restart())
                || is_owed_a_start
                || is_renewing && will_restart() && !self.scheduler.children().has_shared_ready()
        };
        let fell_asleep = self.activity.sleep_if_idle(spec, session_idle, in_use, cx);
        self.lifecycle.settle_if(fell_asleep);
        if self.is_awake() && self.scheduler.queued() > 0 {
            self.start_queued(cx);
        }
        // In session mode a tenant's claims are its sessions', so without one it has none.
        let is_deserted = || {
            !self.key.is_for_everybody()
                && !self.is_shared()
                && self.scheduler.roster().members().len() == 0
        };
        if (self.activity.is_retired() || is_deserted()) && !self.scheduler.has_calls() {
            self.activity.sleep();
        }
        if self.is_awake() {
            self.lifecycle.adjust(self.activity.is_retired(), &mut self.scheduler, cx);
        } else if self.key.is_for_everybody() {
            self.scheduler.stop_children(|_| true, cx);
        } else {
            // The tenant has given up its share of `max-children`, and its sessions must join again.
            self.scheduler.stop(&self.fault(Reason::ChildExited, "the child was stopped"), cx);
        }
        self.publish_health(cx);
        self.is_steady = self.key.is_for_everybody()
            && self.is_shared()
            && self.is_awake()
            && !(self.may_stand_in || self.activity.is_retired())
            && self.backend.spec.idle.is_none()
            && self.lifecycle.is_complete(&self.scheduler);
    }

    fn publish_health(&mut self, cx: &Cx) {
        if let (Some(shard), true) = (self.backend.shard(cx.loop_id()), self.key.is_for_everybody())
        {
            let health = self.health();
            self.may_stand_in = matches!(health, Health::Starting | Health::Down | Health::Asleep)
                || self.activity.is_renewing();
            shard.publish(health);
        }
    }

    fn start_queued(&mut self, cx: &mut Cx) {
        if !self.is_shared() {
            let sessions = self.scheduler.queue().unbound_sessions();
            sessions.into_iter().all(|session| {
                self.lifecycle.child_for(session, &mut self.scheduler, cx).is_some()
            });
        }
        self.scheduler.start_queued(cx);
    }

    pub fn child_spawned(&mut self, id: ChildId, pid: u32, cx: &mut Cx) {
        self.lifecycle.child_spawned(id, pid, &mut self.scheduler, cx);
    }

    pub fn child_departed(&mut self, id: ChildId, how: &Departure, cx: &mut Cx) {
        self.read_held(Some(id), cx);
        if !self.is_awake() || self.is_in_use() {
            self.activity.touch(cx.now);
        }
        self.lifecycle.child_departed(id, how, &mut self.scheduler, cx);
    }

    /// A reload gives a parked server one more try. `kept` is the server, if its children go on.
    pub fn reloaded(&mut self, kept: Option<&Arc<Backend>>, cx: &mut Cx) {
        self.scheduler.refuse_denied(cx);
        self.lifecycle.unpark_once();
        let Some(backend) = kept else { return self.scheduler.announce_replacement(cx) };
        if Arc::ptr_eq(backend, &self.backend) {
            return;
        }
        self.backend = backend.clone();
        self.scheduler.revise(backend, cx);
        self.lifecycle.revise(backend, cx.loop_id());
        if self.key.is_for_everybody() {
            self.activity.wake_unless_on_demand(&backend.spec);
        }
    }

    /// No new call can come for it, so it ends once those that it has are done.
    pub fn retire(&mut self) {
        self.activity.retire();
    }

    /// Gives up one of its claims, to make room for another under `max-children`.
    pub fn evict(&mut self, claim: &Claim, cx: &mut Cx) {
        let Server { name, max_children: most, .. } = &*self.backend.spec;
        let state = if claim.usage <= Usage::Idle { "an idle" } else { "a busy" };
        let whose = match (claim.session, self.lifecycle.tenant()) {
            (None, Some(tenant)) => format!("pool of caller {:?}", tenant.caller.name()),
            _ => "session".to_owned(),
        };
        log::warn!(
            "server {name:?}: evicted {state} {whose}: all {most} children are in use (max-children)"
        );
        let fault = self
            .fault(Reason::Overloaded, "the child was needed for another client (max-children)");
        self.scheduler.evict(claim.session, &fault, cx);
        if claim.session.is_none() {
            self.activity.sleep();
        }
    }

    pub fn shed(&mut self, debtor: CallerId, least: usize, cx: &mut Cx) {
        self.scheduler.shed(debtor, least, cx);
    }

    /// Fails every call and stops every child, for good.
    pub fn stop(&mut self, cx: &mut Cx) {
        self.scheduler.stop(&faults::draining(), cx);
        self.activity.sleep();
        self.activity.retire();
    }

    fn health(&self) -> Health {
        let ready = self.scheduler.children().iter().filter(|c| c.info().is_some() || c.is_spare());
        let starts_on_demand = !self.is_awake() || !self.is_shared();
        match ready.map(Child::load).min() {
            // Load is published only to choose among shards. With one, that would be wasted work.
            Some(_) if self.backend.shards.len() == 1 => Health::Busy,
            Some(0) => Health::Vacant,
            Some(load) if load >= self.backend.spec.max_in_flight => Health::Slow,
            Some(_) if self.slow || self.scheduler.queued() > 0 => Health::Slow,
            Some(_) => Health::Busy,
            None if !self.lifecycle.is_settled() => Health::Starting,
            None if starts_on_demand && !self.lifecycle.restarts().last_start_failed() => {
                Health::Asleep
            }
            None => Health::Down,
        }
    }

    pub fn report(&self, report: &mut ServerReport, now: Instant) {
        let children = self.scheduler.children();
        report.children.extend(children.iter().map(|child| child.report(now)));
        if self.is_awake() && !self.activity.is_retired() && self.is_shared() {
            let missing = children.running()..self.lifecycle.size();
            report.children.extend(missing.map(|_| waiting_child()));
        }
        report.in_flight +=
            children.iter().map(|child| child.conversation().calls()).sum::<usize>();
        report.queued += self.scheduler.queued();
        report.parked |= self.lifecycle.restarts().is_parked() && children.running() == 0;
        self.lifecycle.report(report);
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }
}
