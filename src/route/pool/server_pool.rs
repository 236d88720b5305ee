//! The children of one MCP server, for one tenant, on one loop. [`Pool`] decides when they start
//! and stop, and leaves their calls to its [`Scheduler`].

use std::sync::Arc;
use std::time::Instant;

use super::activity::Activity;
use super::child::{
    self, Child, Conversation, Effect, EraHint, FailureKind, Skipped, StartFailure, Verdict,
};
use super::claims::{Claim, Usage};
use super::launcher::Launcher;
use super::restart::{Departure, RestartPolicy, is_stable, waiting_child};
use super::scheduler::Scheduler;
use super::stand_in;
use crate::access::CallerId;
use crate::config::Server;
use crate::mcp::{Fault, Reason, ServerInfo};
use crate::observe::ServerReport;
use crate::route::lists::{ListKind, Part};
use crate::route::{
    Backend, ChildId, Cx, Health, ListSource, PoolCall, PoolKey, SessionId, ToPool, faults,
};
use crate::wire::Message;

pub struct Pool {
    backend: Arc<Backend>,
    key: PoolKey,
    launcher: Launcher,
    /// How many children it keeps, unless it is in session mode.
    size: usize,
    scheduler: Scheduler,
    activity: Activity,
    restarts: RestartPolicy,
    era: EraHint,
    /// A shared child was opened in the wrong era, and is to be replaced once it has no call.
    has_orphans: bool,
    /// From the last child that became ready.
    last_info: Option<Arc<ServerInfo>>,
    /// The first start has succeeded, failed or taken too long to wait for.
    settled: bool,
    /// Its last call took long enough for another loop's child to be worth reaching.
    slow: bool,
    /// A client has done more with it than shake hands on the merged endpoint.
    is_used: bool,
    /// As of the last event, it is everybody's and has no ready child but one that renews its
    /// lists. Otherwise a call need not be looked at.
    may_stand_in: bool,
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
        Box::new(Pool {
            size: backend.pool_size(loop_id),
            scheduler: Scheduler::new(&backend),
            activity: Activity::new(awake, now),
            restarts: RestartPolicy::new(backend.spec.mode, now),
            era: EraHint::Unknown,
            has_orphans: false,
            last_info: None,
            settled: !awake,
            slow: true,
            is_used: false,
            may_stand_in: key.is_for_everybody(),
            backend,
            key,
            launcher,
        })
    }

    pub fn backend(&self) -> &Arc<Backend> {
        &self.backend
    }

    pub fn source(&self) -> ListSource {
        ListSource { backend: self.backend.clone(), pool: self.key, session: None }
    }

    pub fn restarts(&self) -> u64 {
        self.restarts.restarts()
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
        self.scheduler.is_in_use(!self.restarts.is_parked())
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
        } else if let Some(tenant) = self.launcher.tenant().filter(|_| self.is_awake()) {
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
        self.launcher.take_spawned()
    }

    fn fault(&self, reason: Reason, cause: impl std::fmt::Display) -> Fault {
        faults::of_server(&self.backend.spec, reason, cause)
    }

    pub fn submit(&mut self, call: PoolCall, cx: &mut Cx) {
        let call = if self.may_stand_in { self.stand_in(call, cx) } else { Some(call) };
        let Some(call) = call else { return };
        self.activity.touch(cx.now);
        self.is_used |= call.is_use();
        if self.backend.spec.sharing.is_some() && child::may_leave_state(call.method) {
            self.backend.kept.note_state();
        }
        let is_healthy = || !self.restarts.last_start_failed() || self.backend.has_child();
        let describes = child::is_about_server(call.method) && self.is_shared() && is_healthy();
        self.scheduler.submit(call, self.last_info.as_deref().filter(|_| describes), cx);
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
                self.child_for(session, cx);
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
            Effect::HandshakeEnded(verdict) => self.handshake_ended(child, *verdict, cx),
            Effect::ProvedModern(revision) => {
                self.reopen_as(EraHint::Known(revision));
                self.has_orphans = true;
            }
            Effect::Replied { slow } => {
                self.slow = slow;
                self.restarts.child_replied();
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
            self.settled |= child.handshake().is_some_and(|handshake| handshake.is_overdue());
        }
        verdicts.into_iter().for_each(|(child, verdict)| self.handshake_ended(child, verdict, cx));
    }

    /// Starts the queued calls that can start, starts and stops children until there are as many as
    /// are wanted, and publishes the pool's health. `Pools` runs this after every event.
    pub fn reconcile(&mut self, cx: &mut Cx) {
        let spec = &*self.backend.spec;
        let session_idle = (!self.key.is_for_everybody()).then_some(spec.session_idle);
        let (will_restart, is_renewing) =
            (|| !self.restarts.is_parked(), self.activity.is_renewing());
        let in_use = || {
            self.scheduler.is_in_use(will_restart())
                || is_renewing && will_restart() && !self.scheduler.children().has_shared_ready()
        };
        self.settled |= self.activity.sleep_if_idle(spec, session_idle, in_use, cx);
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
            self.start_and_stop_children(cx);
        } else if self.key.is_for_everybody() {
            self.scheduler.stop_children(|_| true, cx);
        } else {
            // The tenant has given up its share of `max-children`, and its sessions must join again.
            self.scheduler.stop(&self.fault(Reason::ChildExited, "the child was stopped"), cx);
        }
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
            sessions.into_iter().all(|session| self.child_for(session, cx).is_some());
        }
        self.scheduler.start_queued(cx);
    }

    fn start_and_stop_children(&mut self, cx: &mut Cx) {
        let required = self.backend.spec.required && self.key.is_for_everybody();
        let ahead = !self.activity.is_retired() && self.restarts.starts_ahead(required, cx);
        if self.is_shared() {
            if self.has_orphans {
                self.scheduler.stop_orphans(cx);
                self.has_orphans = self.scheduler.children().iter().any(Child::is_orphan);
            }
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
        let id = self.restarts.may_start(cx).then(|| self.launcher.spawn(&self.backend, cx))??;
        let child = Child::new(id, self.source(), cx.now);
        self.scheduler.children_mut().add(child);
        Some(id)
    }

    /// In session mode, the session's child: the one that it has, the spare, or a new one.
    fn child_for(&mut self, session: SessionId, cx: &mut Cx) -> Option<ChildId> {
        if let Some(own) = self.scheduler.roster().child_of(session) {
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
        match verdict {
            Verdict::Ready(info) => {
                let info = Arc::new(info);
                self.backend.kept.set_info(&info, cx);
                child.become_ready(info.clone(), cx);
                // Silence does not outweigh what another child has said.
                if !(child.may_be_modern() && matches!(self.era, EraHint::Known(_))) {
                    self.era = EraHint::Known(info.revision);
                }
                self.settled = true;
                self.last_info = Some(info);
                self.restarts.child_started();
                self.scheduler.child_ready(id, cx);
            }
            Verdict::Reopen(hint) => {
                self.reopen_as(hint);
                self.scheduler.stop_children(|child| child.id() == id, cx);
            }
            Verdict::Failed(failure) if failure.kind == FailureKind::Client => {
                let session = child.session();
                let fault = self.fault(Reason::InvalidParams, failure.message);
                self.scheduler.refuse_queued(session, &fault, cx);
                self.scheduler.stop_children(|child| child.id() == id, cx);
            }
            Verdict::Failed(failure) => {
                // A tenant's child may quote its credential, and other callers read `/status`.
                let hidden = "a user's child failed its handshake; only that user is told why";
                let cause = if self.key.is_for_everybody() { &failure.message } else { hidden };
                self.start_failed(id, &failure, cause, cx);
            }
        }
    }

    fn reopen_as(&mut self, hint: EraHint) {
        let why = match hint {
            EraHint::Known(_) => "answered server/discover late; another will be opened as modern",
            _ => "did not get past server/discover; another will be opened with initialize",
        };
        log::info!("server {:?}: a child {why}", self.backend.spec.name);
        self.era = hint;
    }

    pub fn child_departed(&mut self, id: ChildId, how: &Departure, cx: &mut Cx) {
        self.read_held(Some(id), cx);
        if !self.is_awake() || self.is_in_use() {
            self.activity.touch(cx.now);
        }
        let (name, cause) = (&self.backend.spec.name, how.cause(&self.backend.spec));
        let Some(child) = self.scheduler.children_mut().get_mut(id) else { return };
        let (born, hopeless) = (child.born(), how.is_hopeless());
        if child.is_stopping() {
            // We asked for this.
        } else if let Some(hint) = child.hint_after_exit(cx).filter(|_| !hopeless) {
            log::debug!("server {name:?}: {cause} in the handshake");
            self.reopen_as(hint);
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
            let message = format!("{cause}{}", how.last_words());
            self.start_failed(id, &StartFailure { message, reason: None, kind }, &cause, cx);
        }
        if how.is_final() {
            self.scheduler.children_mut().remove(id);
            self.launcher.child_reaped();
        }
    }

    /// The callers that wait are told the failure's own message. `cause` is for the operator.
    fn start_failed(&mut self, id: ChildId, failure: &StartFailure, cause: &str, cx: &mut Cx) {
        let StartFailure { message, reason, kind } = failure;
        let session = self.scheduler.children().get(id).and_then(Child::session);
        self.scheduler.stop_children(|child| child.id() == id, cx);
        (self.settled, self.era) = (true, EraHint::Unknown);
        if !self.backend.has_child() {
            self.backend.kept.start_failed(cx);
        }
        let was_parked = self.restarts.is_parked();
        // The client of `share` hears at once, as it would if it had started the server itself.
        if *kind == FailureKind::Hopeless || self.backend.spec.sharing.is_some() {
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
            self.scheduler.refuse_queued(session, &fault, cx);
        }
    }

    /// A reload gives a parked server one more try. `kept` is the server, if its children go on.
    pub fn reloaded(&mut self, kept: Option<&Arc<Backend>>, cx: &mut Cx) {
        self.restarts.unpark_once();
        let Some(backend) = kept else { return self.scheduler.announce_replacement(cx) };
        if Arc::ptr_eq(backend, &self.backend) {
            return;
        }
        self.backend = backend.clone();
        self.scheduler.revise(backend, cx);
        self.launcher.revise();
        self.size = backend.pool_size(cx.loop_id());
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
        let whose = match (claim.session, self.launcher.tenant()) {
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
        report.in_flight +=
            children.iter().map(|child| child.conversation().calls()).sum::<usize>();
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
