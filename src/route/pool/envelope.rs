//! The children of one envelope server. Each serves one request, and some are started ahead. They
//! restart, idle and retire by the same rules as an MCP server's children.
//!
//! They are always stopped by a kill, since a closed stdin would read as a whole request.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::activity::Activity;
use super::envelope_queue::EnvelopeQueue;
use super::places::caller_may_take;
use super::restart::{Departure, RestartPolicy, waiting_child};
use crate::access::CallerId;
use crate::config::Mode;
use crate::mcp::{Fault, Reason};
use crate::observe::{ChildReport, ChildState, ServerReport};
use crate::route::{Backend, ChildId, Cx, Health, Sink, Stop, Tally, TenantEnv, has_tenants};

/// A delegate has no handshake, so one that has lived this long counts as started.
const STARTED: Duration = Duration::from_secs(1);

/// How an envelope's request ended.
pub struct EnvelopeOutcome {
    pub sink: Sink,
    /// The child that it was assigned, if it got one.
    pub child: Option<ChildId>,
    /// The child wrote the head of a response.
    pub responded: bool,
    /// What went wrong, if the server is to blame.
    pub failure: Option<String>,
}

pub struct EnvelopePool {
    backend: Arc<Backend>,
    /// All of its children, until each has been reaped and its output read.
    children: BTreeMap<ChildId, EnvelopeChild>,
    /// Those that wait for a request, oldest first.
    spares: VecDeque<ChildId>,
    queue: EnvelopeQueue,
    /// How many children each caller's requests have.
    serving: Tally<CallerId>,
    activity: Activity,
    restarts: RestartPolicy,
    /// A spare has failed to start, and no child has started or responded since.
    failing: bool,
    stopped: bool,
}

struct EnvelopeChild {
    pid: Option<u32>,
    born: Instant,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Spare,
    Serving(CallerId),
    Killed,
}

impl EnvelopePool {
    pub fn new(backend: Arc<Backend>, now: Instant) -> EnvelopePool {
        let (activity, restarts) =
            (Activity::new(!backend.spec.lazy, now), RestartPolicy::new(Mode::Shared, now));
        let (children, spares, queue, serving, failing, stopped) = Default::default();
        EnvelopePool {
            backend,
            children,
            spares,
            queue,
            serving,
            activity,
            restarts,
            failing,
            stopped,
        }
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// Follows a reload that has left its children running.
    pub fn revise(&mut self, backend: &Arc<Backend>) {
        self.backend = backend.clone();
        self.activity.wake_unless_on_demand(&backend.spec);
    }

    pub fn restarts(&self) -> u64 {
        self.restarts.restarts()
    }

    pub fn has_child(&self, child: ChildId) -> bool {
        self.children.contains_key(&child)
    }

    pub fn is_finished(&self) -> bool {
        self.activity.is_retired() && self.children.is_empty() && self.queue.len() == 0
    }

    /// How many children are spares or could be started.
    fn free_children(&self) -> usize {
        self.spares.len() + self.backend.spec.max_children.saturating_sub(self.children.len())
    }

    pub fn submit(
        &mut self,
        sink: Sink,
        caller: CallerId,
        env: TenantEnv,
        cx: &Cx,
    ) -> Result<(), Fault> {
        let (children, queued, config) = (self.children.len(), self.queue.len(), &cx.plan.config);
        let free = self.backend.spec.max_queue.saturating_sub(queued);
        if !caller_may_take(self.serving.get(caller), self.free_children(), config)
            && !caller_may_take(self.queue.held_by(caller), free, config)
        {
            let cause = format!(
                "all {children} children are in use (max-children), and {queued} requests wait \
                 (max-queue)"
            );
            return Err(Fault::new(Reason::Overloaded, cause));
        }
        self.activity.wake();
        self.activity.touch(cx.now);
        self.queue.push(sink, caller, env);
        Ok(())
    }

    pub fn finish(&mut self, outcome: EnvelopeOutcome, cx: &mut Cx) {
        match outcome.failure {
            Some(cause) => self.restarts.note_error(cause),
            None => self.restarts.child_replied(),
        }
        self.failing &= !outcome.responded;
        match outcome.child {
            Some(child) => self.kill(child, cx),
            None => self.queue.remove(outcome.sink),
        }
    }

    pub fn child_spawned(&mut self, child: ChildId, pid: u32) {
        self.children.entry(child).and_modify(|each| each.pid = Some(pid));
    }

    /// The reactor holds this back while the child's output may still be some request's response.
    pub fn child_departed(&mut self, child: ChildId, how: &Departure, cx: &mut Cx) {
        let Some(EnvelopeChild { pid, born, role }) = self.children.remove(&child) else { return };
        if let Role::Serving(caller) = role {
            self.serving.remove(caller);
        } else if role == Role::Spare {
            let cause = how.cause(&self.backend.spec);
            log::warn!("server {:?}: before any request, {cause}", self.backend.spec.name);
            self.spares.retain(|&spare| spare != child);
            self.failing = pid.is_none() || cx.now < born + STARTED;
            // With no handshake there is no telling a failed start from a crash, so it never parks.
            self.restarts.child_crashed(born, cause, cx);
        }
    }

    pub fn retire(&mut self) {
        self.activity.retire();
    }

    /// Starts no more children. The reactor ends the requests that are left.
    pub fn stop(&mut self) {
        self.stopped = true;
        self.retire();
    }

    /// Gives children to the requests that wait, keeps as many spares as are wanted, and publishes
    /// the pool's health. `Pools` runs this after every event.
    pub fn reconcile(&mut self, cx: &mut Cx) {
        while !self.stopped
            && let free @ 1.. = self.free_children()
            && let Some((sink, caller, env)) =
                self.queue.pop(|who| caller_may_take(self.serving.get(who), free, &cx.plan.config))
        {
            let child = self.spares.pop_front().unwrap_or_else(|| self.spawn(&env, cx));
            self.children.entry(child).and_modify(|each| each.role = Role::Serving(caller));
            self.serving.add(caller);
            cx.out.assign_child(child, sink);
        }
        let spec = self.backend.spec.clone();
        let in_use = || self.serving.ranked().len() > 0;
        self.activity.sleep_if_idle(&spec, None, in_use, cx);
        // A tenant's child cannot start before its variables are known.
        let starts_ahead = self.activity.is_awake() && !has_tenants(&spec);
        let wanted = if starts_ahead && !self.activity.is_retired() { spec.pool } else { 0 };
        while self.spares.len() < wanted
            && self.children.len() < spec.max_children
            && self.restarts.may_start(cx)
        {
            let child = self.spawn(&None, cx);
            self.spares.push_back(child);
        }
        for child in self.spares.split_off(wanted.min(self.spares.len())) {
            self.kill(child, cx);
        }
        let mut spares = self.spares.iter().filter_map(|child| self.children.get(child));
        let has_started =
            |spare: &EnvelopeChild| cx.is_due(spare.born + STARTED) && spare.pid.is_some();
        self.failing = self.failing && wanted > 0 && !spares.any(has_started);
        self.backend.shards[0].publish(if self.failing { Health::Down } else { Health::Asleep });
    }

    fn spawn(&mut self, env: &TenantEnv, cx: &mut Cx) -> ChildId {
        let child = cx.new_id();
        self.children.insert(child, EnvelopeChild { pid: None, born: cx.now, role: Role::Spare });
        cx.out.spawn_child(child, &self.backend.spec, env);
        child
    }

    fn kill(&mut self, child: ChildId, cx: &mut Cx) {
        let was =
            self.children.get_mut(&child).map(|it| std::mem::replace(&mut it.role, Role::Killed));
        if let Some(Role::Serving(caller)) = was {
            self.serving.remove(caller);
        }
        cx.out.stop_child(child, Stop::Kill);
    }

    pub fn report(&self, report: &mut ServerReport, now: Instant) {
        for &EnvelopeChild { pid, born, role } in self.children.values() {
            let state = match pid {
                _ if role == Role::Killed => ChildState::Stopping,
                Some(_) => ChildState::Ready,
                None => ChildState::Starting,
            };
            let in_flight = usize::from(matches!(role, Role::Serving(_)));
            report.children.push(ChildReport { pid, state, in_flight, uptime: now - born });
            report.in_flight += in_flight;
        }
        if self.children.is_empty() && self.restarts.is_backing_off(now) {
            report.children.push(waiting_child());
        }
        report.queued += self.queue.len();
        self.restarts.report(report);
    }
}
