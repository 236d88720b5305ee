//! When a pool's children are started and stopped.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Child, Pool, Stage};
use crate::mcp::{Fault, Reason, Revision};
use crate::route::Map;
use crate::route::port::{Cx, Id};

/// After this many failed starts in a row, a server is retried only on demand.
pub(super) const MAX_FAILED_STARTS: u32 = 5;
/// How often a required server is tried even then.
const REVISIT: Duration = Duration::from_secs(30);

/// A pool's history, which decides its next start.
pub(super) struct Life {
    /// False before a lazy server's first use, and after `idle`.
    pub awake: bool,
    pub last_used: Instant,
    /// A reload replaced the server.
    retired: bool,
    /// The first start has succeeded, failed or taken too long to wait for.
    pub settled: bool,
    /// Departures since a child last did well.
    pub streak: u32,
    pub failed_starts: u32,
    pub retry_at: Instant,
    /// The revision that last worked.
    pub known: Option<Revision>,
    /// The last child exited at the probe.
    pub skip_probe: bool,
    /// Its last call took long enough for another loop's child to be worth reaching.
    pub slow: bool,
    pub taken_by_others: usize,
    pub restarts: u64,
    pub last_error: Option<String>,
}

impl Life {
    pub fn new(awake: bool, now: Instant) -> Life {
        Life {
            awake,
            last_used: now,
            retired: false,
            settled: !awake,
            streak: 0,
            failed_starts: 0,
            retry_at: now,
            known: None,
            skip_probe: false,
            slow: true,
            taken_by_others: 0,
            restarts: 0,
            last_error: None,
        }
    }

    pub fn is_retired(&self) -> bool {
        self.retired
    }

    pub fn is_dormant(&self) -> bool {
        self.failed_starts >= MAX_FAILED_STARTS
    }
}

impl Pool {
    /// Starts and stops children until there are as many as are wanted, and hands out the calls
    /// that wait.
    pub(super) fn reconcile(&mut self, cx: &mut Cx) {
        let spec = &self.served.spec;
        let idle = spec.idle.or(self.tenant.as_ref().map(|_| spec.session_idle));
        let setting = if spec.idle.is_some() { "idle" } else { "session-idle" };
        if let Some(idle) = idle.filter(|_| self.life.awake) {
            if self.idle_since().is_none() {
                self.life.last_used = cx.now;
            }
            if cx.is_due(self.life.last_used + idle) {
                log::info!(
                    "server {:?}: stopping after {} unused ({setting})",
                    self.name(),
                    humantime::format_duration(idle)
                );
                (self.life.awake, self.life.settled) = (false, true);
            }
        }
        if self.life.awake {
            self.place_queued(cx);
        }
        if self.life.retired && !self.has_work() && self.parked.is_empty() {
            self.life.awake = false;
        }
        if !self.life.awake {
            if self.tenant.is_some() {
                // Its share of `max-children` is given up, and must be claimed anew.
                self.members.clear();
            }
            return (0..self.children.len()).for_each(|index| self.stop_child(index, cx));
        }
        // No call will come to wake a required server: load balancers avoid us while it is down.
        let required = self.served.spec.required && self.tenant.is_none();
        let unasked = !self.life.retired
            && (!self.life.is_dormant() || required && cx.is_due(self.life.retry_at + REVISIT));
        if self.is_shared() {
            let wanted = if unasked { self.size } else { usize::from(self.queued > 0) };
            while self.running() < wanted && self.spawn(cx).is_some() {}
        } else {
            self.stop_orphans(cx);
            let has_spare =
                self.children.iter().any(|child| child.owner.is_none() && !child.is_stopping());
            if unasked && !has_spare && self.tenant.is_none() {
                self.spawn(cx);
            }
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.served.spec.name
    }

    pub(super) fn running(&self) -> usize {
        self.children.iter().filter(|child| !child.is_stopping()).count()
    }

    /// Starts a child, unless it is too soon or there are too many.
    pub(super) fn spawn(&mut self, cx: &mut Cx) -> Option<usize> {
        if !cx.is_due(self.life.retry_at)
            || (!self.is_shared() && self.children.len() >= self.served.spec.max_children)
        {
            return None;
        }
        let id = cx.id();
        self.children.push(Child {
            id,
            pid: None,
            born: cx.now,
            stage: Stage::Spawning,
            owner: None,
            calls: Map::default(),
            load: 0,
            queue: VecDeque::new(),
            members: 0,
            questions: Vec::new(),
            watches: Default::default(),
            listen: None,
            relisten: None,
            level: None,
            has_tasks: false,
        });
        self.roll.push((id, true));
        cx.out.spawn(id, &self.served.spec, &self.tenant);
        Some(self.children.len() - 1)
    }

    pub fn spawned(&mut self, child: Id, pid: u32, cx: &mut Cx) {
        let Some(index) = self.index_of(child) else { return };
        self.children[index].pid = Some(pid);
        if matches!(self.children[index].stage, Stage::Spawning) {
            self.children[index].born = cx.now;
            if self.is_shared() || self.children[index].owner.is_some() {
                return self.greet(index, cx);
            }
            log::debug!("server {:?}: spare child {pid} started", self.name());
            self.children[index].stage = Stage::Spare;
            self.life.settled = true;
        }
    }

    pub(super) fn stop_child(&mut self, index: usize, cx: &mut Cx) {
        let fault = self.fault(Reason::ChildExited, "the child was stopped");
        self.end_child(index, &fault, cx);
    }

    /// Fails the child's calls with `fault`, and stops it. Calls that were only waiting for it go
    /// back to the pool.
    pub(super) fn end_child(&mut self, index: usize, fault: &Fault, cx: &mut Cx) {
        if self.children[index].is_stopping() {
            return;
        }
        self.withdraw_questions(index, cx);
        self.fail_asking_of(self.children[index].id, fault, cx);
        let child = &mut self.children[index];
        child.stage = Stage::Stopping;
        (child.load, child.members, child.relisten) = (0, 0, None);
        child.watches.clear();
        for (_, call) in child.calls.drain() {
            call.fail(fault, cx);
        }
        while let Some(waiting) = child.queue.pop_back() {
            self.queue.push_front(waiting);
        }
        for member in self.members.values_mut().filter(|member| member.child == Some(child.id)) {
            member.child = None;
        }
        cx.out.stop(child.id);
    }

    /// A reload gives a parked server one more try.
    pub(super) fn reconsider(&mut self, cx: &mut Cx) {
        if self.life.is_dormant() {
            self.life.failed_starts = MAX_FAILED_STARTS - 1;
        }
        self.reconcile(cx);
    }

    pub(super) fn retire(&mut self, cx: &mut Cx) {
        self.life.retired = true;
        self.reconcile(cx);
    }

    /// Puts an idle tenant's pool to sleep, which ends it.
    pub(super) fn evict(&mut self, cx: &mut Cx) {
        self.life.awake = false;
        self.reconcile(cx);
    }

    pub(super) fn shut(&mut self, cx: &mut Cx) {
        let fault = Fault::new(Reason::Draining, "standpipe is stopping");
        (0..self.children.len()).for_each(|index| self.end_child(index, &fault, cx));
        self.refuse_queued(|_| true, &fault, cx);
        self.parked.clear();
        self.members.clear();
        (self.life.awake, self.life.retired) = (false, true);
    }

    pub(super) fn is_finished(&self) -> bool {
        !self.life.awake && self.children.is_empty() && (self.life.retired || self.tenant.is_some())
    }

    /// Since when nothing has needed its children, if that is so.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        // Subscribers hold no watch while their child is being replaced.
        let is_adrift = || {
            self.is_shared()
                && !self.life.is_dormant()
                && self.least_busy().is_none()
                && self.members.values().any(|member| !member.uris.is_empty())
        };
        let in_use = self.has_work()
            || is_adrift()
            || !self.parked.is_empty()
            || self.children.iter().any(|child| !child.watches.is_empty())
            || (!self.is_shared() && self.members.values().any(|member| member.streaming));
        (self.life.awake && !in_use).then_some(self.life.last_used)
    }

    /// In session mode, the children that are spoken for. One that is finishing the calls of a
    /// session that has ended counts only among tenants: elsewhere the next session waits for it.
    pub(super) fn seats(&self) -> usize {
        let is_orphan =
            |child: &&Child| self.tenant.is_some() && child.members == 0 && !child.is_stopping();
        self.members.len() + self.children.iter().filter(is_orphan).count()
    }

    /// Its share of `max-children`, for a tenant's pool.
    pub(super) fn claim(&self) -> usize {
        match (self.life.awake || self.children.is_empty(), self.is_shared()) {
            (false, _) => 0,
            (true, true) => self.size,
            (true, false) => self.seats().max(1),
        }
    }
}
