//! The children of one MCP server, for one tenant, on one loop. [`Pool`] decides when they start
//! and stop, and leaves their calls to its [`Scheduler`].

use std::sync::Arc;
use std::time::Instant;

use super::activity::Activity;
use super::child::{self, Child, Effect, EraHint, FailureKind, StartFailure, Verdict};
use super::restart::{Departure, RestartPolicy, is_stable, waiting_child};
use super::scheduler::Scheduler;
use crate::mcp::{Fault, Reason, ServerInfo};
use crate::observe::ServerReport;
use crate::route::{
    Backend, ChildId, Cx, Health, Id, ListSource, Owner, PoolCall, PoolKey, SessionId, TenantEnv,
    ToPool, faults,
};

pub struct Pool {
    backend: Arc<Backend>,
    key: PoolKey,
    env: TenantEnv,
    /// How many children it keeps in shared mode.
    size: usize,
    scheduler: Scheduler,
    activity: Activity,
    restarts: RestartPolicy,
    era: EraHint,
    /// From the last child that became ready.
    last_info: Option<Arc<ServerInfo>>,
    /// The first start has succeeded, failed or taken too long to wait for.
    settled: bool,
    /// Its last call took long enough for another loop's child to be worth reaching.
    slow: bool,
    /// The children that were spawned since [`Pool::take_spawned`].
    spawned: Vec<ChildId>,
}

impl Pool {
    pub fn new(
        backend: Arc<Backend>,
        key: PoolKey,
        env: TenantEnv,
        size: usize,
        now: Instant,
    ) -> Box<Pool> {
        let awake = !backend.spec.lazy && key.is_for_everybody();
        Box::new(Pool {
            scheduler: Scheduler::new(backend.spec.clone(), !key.is_for_everybody()),
            activity: Activity::new(awake, now),
            restarts: RestartPolicy::new(backend.spec.mode, now),
            era: EraHint::Unknown,
            last_info: None,
            settled: !awake,
            slow: true,
            spawned: Vec::new(),
            backend,
            key,
            env,
            size,
        })
    }

    pub fn source(&self) -> ListSource {
        ListSource { backend: self.backend.clone(), pool: self.key, session: None }
    }

    pub fn restarts(&self) -> u64 {
        self.restarts.restarts()
    }

    pub fn is_awake(&self) -> bool {
        self.activity.is_awake()
    }

    pub fn is_shared(&self) -> bool {
        self.backend.spec.mode.shares_children()
    }

    /// Whether it has stopped its children, and will start no more.
    pub fn is_finished(&self) -> bool {
        !self.is_awake()
            && self.scheduler.children().len() == 0
            && (self.activity.is_retired() || !self.key.is_for_everybody())
    }

    /// Since when nothing has needed its children, if it is awake and that is so.
    pub fn idle_since(&self) -> Option<Instant> {
        let is_idle = self.is_awake() && !self.scheduler.is_in_use(!self.restarts.is_parked());
        is_idle.then(|| self.activity.last_used())
    }

    /// For a tenant's pool, how much of `max-children` it holds.
    pub fn claim(&self) -> usize {
        match (self.is_awake() || self.scheduler.children().len() == 0, self.is_shared()) {
            (false, _) => 0,
            (true, true) => self.size,
            (true, false) => self.scheduler.claimed_children().max(1),
        }
    }

    pub fn set_claimed_by_others(&mut self, claimed: usize) {
        self.scheduler.set_max_sessions(self.backend.spec.max_children.saturating_sub(claimed));
    }

    pub fn take_spawned(&mut self) -> Option<ChildId> {
        self.spawned.pop()
    }

    fn fault(&self, reason: Reason, cause: impl std::fmt::Display) -> Fault {
        faults::of_server(&self.backend.spec, reason, cause)
    }

    pub fn submit(&mut self, call: PoolCall, cx: &mut Cx) {
        self.activity.touch(cx.now);
        let is_healthy = || !self.restarts.last_start_failed() || self.backend.has_child();
        let describes = child::is_about_server(call.method) && self.is_shared() && is_healthy();
        self.scheduler.submit(call, self.last_info.as_deref().filter(|_| describes), cx);
        if self.scheduler.queued() > 0 {
            self.activity.wake();
        }
    }

    pub fn receive(&mut self, message: ToPool, cx: &mut Cx) {
        match message {
            ToPool::Call(call) => self.submit(call, cx),
            ToPool::Cancel(call) => self.scheduler.cancel(call, cx),
            ToPool::Detach(_) => {}
            ToPool::Forward(id, message) => self.scheduler.forward(id, message.message(), cx),
            ToPool::Update(id, level, streaming) => self.scheduler.update(id, level, streaming, cx),
            ToPool::Watch(session, client, uris) => {
                self.activity.wake();
                self.activity.touch(cx.now);
                if self.scheduler.watch(session, &client, uris, cx) && !self.is_shared() {
                    self.child_for(session, cx);
                }
            }
            ToPool::InputClosed(session) => self.scheduler.input_closed(session, cx),
            ToPool::Leave(session) => self.scheduler.leave(session, cx),
        }
    }

    pub fn read_line(&mut self, child: ChildId, line: &mut [u8], cx: &mut Cx) {
        match self.scheduler.read_line(child, line, cx) {
            Effect::Nothing => {}
            Effect::HandshakeEnded(verdict) => self.handshake_ended(child, *verdict, cx),
            Effect::Replied { slow } => {
                self.slow = slow;
                self.restarts.child_replied();
                self.activity.touch(cx.now);
            }
        }
    }

    pub fn child(&mut self, id: ChildId) -> Option<&mut Child> {
        self.scheduler.children_mut().get_mut(id).filter(|child| !child.is_stopping())
    }

    pub fn tick(&mut self, cx: &mut Cx) {
        self.scheduler.expire(cx);
        let mut verdicts = Vec::new();
        for child in self.scheduler.children_mut().iter_mut() {
            verdicts.extend(child.tick(cx).map(|verdict| (child.id(), verdict)));
            self.settled |= child.handshake().is_some_and(|handshake| handshake.is_overdue());
        }
        verdicts.into_iter().for_each(|(child, verdict)| self.handshake_ended(child, verdict, cx));
    }

    /// Starts the queued calls that can start, starts and stops children until there are as many as
    /// are wanted, and publishes the pool's health. `Pools` runs this after every event.
    pub fn reconcile(&mut self, cx: &mut Cx) {
        let spec = &*self.backend.spec;
        let session_idle = (!self.key.is_for_everybody()).then_some(spec.session_idle);
        let in_use = || self.scheduler.is_in_use(!self.restarts.is_parked());
        self.settled |= self.activity.sleep_if_idle(spec, session_idle, in_use, cx);
        if self.is_awake() && self.scheduler.queued() > 0 {
            self.start_queued(cx);
        }
        if self.activity.is_retired() && !self.scheduler.has_calls() {
            self.activity.sleep();
        }
        if self.is_awake() {
            self.start_and_stop_children(cx);
        } else if self.key.is_for_everybody() {
            self.scheduler.stop_children(|_| true, cx);
        } else {
            // The tenant has given up its share of `max-children`, and its sessions must join again.
            self.scheduler.stop(&self.fault(Reason::ChildExited, "the child was stopped"), cx);
        }
        if let (Some(shard), true) = (self.backend.shard(cx.loop_id()), self.key.is_for_everybody())
        {
            shard.publish(self.health());
        }
    }

    fn start_queued(&mut self, cx: &mut Cx) {
        if !self.is_shared() {
            for waiting in self.scheduler.queue().take_unbound() {
                let child = waiting.owner().session().and_then(|id| self.child_for(id, cx));
                self.scheduler.queue().push(child, waiting);
            }
        }
        self.scheduler.start_queued(cx);
    }

    fn start_and_stop_children(&mut self, cx: &mut Cx) {
        let required = self.backend.spec.required && self.key.is_for_everybody();
        let ahead = !self.activity.is_retired() && self.restarts.starts_ahead(required, cx);
        if self.is_shared() {
            let wanted = if ahead { self.size } else { usize::from(self.scheduler.queued() > 0) };
            while self.scheduler.children().running() < wanted && self.spawn(cx).is_some() {}
        } else {
            self.scheduler.stop_orphans(cx);
            let keeps_spare = ahead && self.key.is_for_everybody();
            if keeps_spare && self.scheduler.children().unclaimed().is_none() {
                self.spawn(cx);
            }
        }
    }

    /// Starts a child, unless it is too soon or there are too many.
    fn spawn(&mut self, cx: &mut Cx) -> Option<ChildId> {
        let is_full = self.scheduler.children().len() >= self.backend.spec.max_children;
        if !self.restarts.may_start(cx) || (is_full && !self.is_shared()) {
            return None;
        }
        let (id, source) = (cx.new_id(), self.source());
        self.scheduler.children_mut().add(Child::new(id, source, cx.now));
        self.spawned.push(id);
        cx.out.spawn_child(id, &self.backend.spec, &self.env);
        Some(id)
    }

    /// In session mode, the session's child: the one that it has, the spare, or a new one.
    fn child_for(&mut self, session: SessionId, cx: &mut Cx) -> Option<ChildId> {
        if let Some(own) = self.scheduler.child_of(session) {
            return Some(own);
        }
        let id = self.scheduler.children().unclaimed().or_else(|| self.spawn(cx))?;
        self.scheduler.dedicate(session, id, self.era, cx);
        Some(id)
    }

    pub fn child_spawned(&mut self, id: ChildId, pid: u32, cx: &mut Cx) {
        let Some(child) = self.scheduler.children_mut().get_mut(id) else { return };
        child.spawned(pid, self.era, cx);
        if child.is_spare() {
            log::debug!("server {:?}: spare child {pid} started", self.backend.spec.name);
            self.settled = true;
        }
    }

    fn handshake_ended(&mut self, id: ChildId, verdict: Verdict, cx: &mut Cx) {
        let Some(child) = self.scheduler.children_mut().get_mut(id) else { return };
        match verdict.map(Arc::new) {
            Ok(info) => {
                child.become_ready(info.clone(), cx);
                (self.settled, self.era) = (true, EraHint::Known(info.revision));
                self.last_info = Some(info);
                self.restarts.child_started();
                self.scheduler.child_ready(id, cx);
            }
            Err(failure) if failure.kind == FailureKind::Client => {
                let owner = child.session().map(Owner::Session);
                let fault = self.fault(Reason::InvalidParams, failure.message);
                self.scheduler.queue().refuse(owner, &fault, cx);
                self.scheduler.stop_children(|child| child.id() == id, cx);
            }
            Err(failure) => {
                // A tenant's child may quote its credential, and other callers read `/status`.
                let hidden = "a user's child failed its handshake; only that user is told why";
                let cause = if self.key.is_for_everybody() { &failure.message } else { hidden };
                self.start_failed(id, &failure, cause, cx);
            }
        }
    }

    pub fn child_departed(&mut self, id: ChildId, how: &Departure, cx: &mut Cx) {
        if self.idle_since().is_none() {
            self.activity.touch(cx.now);
        }
        let (name, cause) = (&self.backend.spec.name, how.cause(&self.backend.spec));
        let too_large = self.fault(Reason::TooLarge, &cause);
        let Some(child) = self.scheduler.children_mut().get_mut(id) else { return };
        if let Departure::TooLarge(Some(request)) = *how {
            child.fail_request(Id::from_number(request), &too_large, cx);
        }
        let (born, hopeless) = (child.born(), how.is_hopeless());
        if child.is_stopping() {
            // We asked for this.
        } else if child.handshake().is_some_and(|begun| begun.is_only_probing()) && !hopeless {
            log::debug!("server {name:?}: {cause} at server/discover; trying initialize");
            self.era = EraHint::SkipProbe;
            self.scheduler.stop_children(|child| child.id() == id, cx);
        } else if child.info().is_some() || (child.is_spare() && is_stable(born, cx.now)) {
            log::warn!("server {name:?}: {cause}");
            self.scheduler.child_crashed(id, &self.fault(Reason::ChildExited, &cause), cx);
            if hopeless {
                self.restarts.park();
            }
            self.restarts.child_crashed(born, cause, cx);
        } else {
            let kind = if hopeless { FailureKind::Hopeless } else { FailureKind::Transient };
            let failure = StartFailure { message: cause, reason: None, kind };
            self.start_failed(id, &failure, &failure.message, cx);
        }
        if how.is_final() {
            self.scheduler.children_mut().remove(id);
        }
    }

    /// The callers that wait are told the failure's own message. `cause` is for the operator.
    fn start_failed(&mut self, id: ChildId, failure: &StartFailure, cause: &str, cx: &mut Cx) {
        let StartFailure { message, reason, kind } = failure;
        let session = self.scheduler.children().get(id).and_then(Child::session);
        self.scheduler.stop_children(|child| child.id() == id, cx);
        (self.settled, self.era) = (true, EraHint::Unknown);
        let was_parked = self.restarts.is_parked();
        if *kind == FailureKind::Hopeless {
            self.restarts.park();
        }
        self.restarts.start_failed(cause.to_owned(), cx);
        let name = &self.backend.spec.name;
        if self.restarts.is_parked() && !was_parked {
            log::error!("server {name:?}: cannot start: {cause}; parked until a call or a reload");
        } else {
            log::warn!("server {name:?}: cannot start: {cause}");
        }
        // A relay has tried the remote for us, so the calls that wait hear its reason at once.
        let children = self.scheduler.children();
        let given_up = match reason {
            Some(_) => !children.has_shared_ready(),
            None => self.restarts.is_parked() && children.running() == 0,
        };
        if session.is_some() || (self.is_shared() && given_up) {
            // A remote's 401 or 404 would tell our client to log in, or that its session has ended.
            let reason = reason.unwrap_or(Reason::Unavailable);
            let fault = self.fault(reason, format_args!("cannot start: {message}"));
            let fault = fault.status(Reason::Unavailable.status());
            self.scheduler.queue().refuse(session.map(Owner::Session), &fault, cx);
        }
    }

    /// A reload gives a parked server one more try. `kept` is the server, if its children go on.
    pub fn reloaded(&mut self, kept: Option<&Arc<Backend>>, cx: &mut Cx) {
        self.restarts.unpark_once();
        let Some(backend) = kept.filter(|kept| !Arc::ptr_eq(kept, &self.backend)) else { return };
        self.backend = backend.clone();
        self.scheduler.revise(backend, cx);
        if self.key.is_for_everybody() {
            self.size = backend.pool_size(cx.loop_id());
            self.activity.wake_unless_on_demand(&backend.spec);
        }
    }

    /// No new call can come for it, so it ends once those that it has are done.
    pub fn retire(&mut self) {
        self.activity.retire();
    }

    /// Ends an idle tenant's pool, to make room for another's.
    pub fn evict(&mut self) {
        self.activity.sleep();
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
            None if !self.settled => Health::Starting,
            None if starts_on_demand && !self.restarts.last_start_failed() => Health::Asleep,
            None => Health::Down,
        }
    }

    pub fn report(&self, report: &mut ServerReport, now: Instant) {
        let children = self.scheduler.children();
        report.children.extend(children.iter().map(|child| child.report(now)));
        if self.is_awake() && !self.activity.is_retired() && self.is_shared() {
            report.children.extend((children.running()..self.size).map(|_| waiting_child()));
        }
        report.in_flight += children.iter().map(Child::calls).sum::<usize>();
        report.queued += self.scheduler.queued();
        report.parked |= self.restarts.is_parked() && children.running() == 0;
        if let EraHint::Known(revision) = self.era {
            report.revision.get_or_insert(revision);
        }
        self.restarts.report(report);
    }

    #[cfg(test)]
    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }
}
