//! When a pool's children are started and stopped, and what their departure does.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use super::{Child, Pool, Stage};
use crate::mcp::{Fault, Reason, Revision};
use crate::observe::{ChildReport, ChildState, ServerReport};
use crate::route::Map;
use crate::route::plan::Health;
use crate::route::port::{Cx, Id};

/// After this many failed starts in a row, a server is retried only on demand.
const MAX_FAILED_STARTS: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The least time between two starts on demand.
const DEMAND_BACKOFF: Duration = Duration::from_secs(1);
/// A child that lived this long was not part of a crash loop.
const STABLE: Duration = Duration::from_secs(10);
/// EX_NOPERM: starting it again will not help.
const EXIT_UNAUTHORIZED: i32 = 77;

pub enum Departure {
    /// It could not be spawned.
    NotStarted(String),
    /// The process has been reaped, and its output read.
    Exited { code: Option<i32>, how: String },
    /// It closed a pipe and lives on.
    Closed,
    /// It wrote a frame past `max-message`, in reply to this id if that could be read.
    TooLarge(Option<Id>),
}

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
    retry_at: Instant,
    /// The revision that last worked.
    pub known: Option<Revision>,
    /// The last child exited at the probe.
    pub skip_probe: bool,
    /// Its last call took long enough for another loop's child to be worth reaching.
    pub slow: bool,
    pub taken_by_others: usize,
    pub restarts: u64,
    last_error: Option<String>,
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

    fn is_dormant(&self) -> bool {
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
            return (0..self.children.len()).for_each(|index| self.stop_child(index, cx));
        }
        let unasked = !self.life.is_dormant() && !self.life.retired;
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

    fn running(&self) -> usize {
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
    fn end_child(&mut self, index: usize, fault: &Fault, cx: &mut Cx) {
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

    pub fn departed(&mut self, child: Id, how: Departure, cx: &mut Cx) {
        let Some(index) = self.index_of(child) else { return };
        let reaped = matches!(how, Departure::Exited { .. } | Departure::NotStarted(_));
        if self.idle_since().is_none() {
            self.life.last_used = cx.now;
        }
        if !self.children[index].is_stopping() {
            self.lose(index, how, cx);
        }
        if reaped {
            self.children.remove(index);
            self.roll.push((child, false));
        }
        self.reconcile(cx);
    }

    /// A child that was not asked to stop is of no more use.
    fn lose(&mut self, index: usize, how: Departure, cx: &mut Cx) {
        let hopeless = matches!(how, Departure::Exited { code: Some(EXIT_UNAUTHORIZED), .. });
        let cause = match how {
            Departure::NotStarted(cause) => cause,
            Departure::Exited { how, .. } => format!("the child ended ({how})"),
            Departure::Closed => "the child closed its stdin or stdout".to_owned(),
            Departure::TooLarge(wire) => {
                let cause = format!(
                    "the child wrote a frame of more than {} bytes (max-message)",
                    self.served.spec.max_message
                );
                if let Some(call) = wire.and_then(|wire| self.take_call(index, wire)) {
                    call.fail(&self.fault(Reason::TooLarge, &cause), cx);
                }
                cause
            }
        };
        let child = &self.children[index];
        let stable = cx.now >= child.born + STABLE;
        match &child.stage {
            Stage::Greeting(handshake) if handshake.is_only_probing() && !hopeless => {
                log::debug!(
                    "server {:?}: {cause} at server/discover; trying initialize",
                    self.name()
                );
                (self.life.skip_probe, self.life.known) = (true, None);
                self.stop_child(index, cx);
            }
            Stage::Ready(_) | Stage::Spare if stable || child.greeting().is_some() => {
                log::warn!("server {:?}: {cause}", self.name());
                self.life.streak *= u32::from(!stable);
                self.life.failed_starts =
                    if hopeless { MAX_FAILED_STARTS } else { self.life.failed_starts };
                self.end_child(index, &self.fault(Reason::ChildExited, &cause), cx);
                self.least_busy().inspect(|&sibling| self.renew_watches(sibling, cx));
                self.back_off(cause, cx);
            }
            _ => self.failed_start(index, cause, None, hopeless, cx),
        }
    }

    /// `told` is the reason, where the child is a relay that gave one. It has tried the remote for
    /// us, so the calls that wait hear of it at once.
    pub(super) fn failed_start(
        &mut self,
        index: usize,
        cause: String,
        told: Option<Reason>,
        hopeless: bool,
        cx: &mut Cx,
    ) {
        let owner = self.children[index].owner;
        self.stop_child(index, cx);
        let was_dormant = self.life.is_dormant();
        self.life.failed_starts =
            if hopeless { MAX_FAILED_STARTS } else { self.life.failed_starts.saturating_add(1) };
        (self.life.settled, self.life.skip_probe, self.life.known) = (true, false, None);
        if self.life.is_dormant() && !was_dormant {
            log::error!(
                "server {:?}: cannot start: {cause}; parked until a call or a reload",
                self.name()
            );
        } else {
            log::warn!("server {:?}: cannot start: {cause}", self.name());
        }
        // A remote's 401 or 404 would tell our own client to log in, or that its session has ended.
        let fault = self
            .fault(told.unwrap_or(Reason::Unavailable), format_args!("cannot start: {cause}"))
            .status(Reason::Unavailable.status());
        let given_up = match told {
            Some(_) => self.least_busy().is_none(),
            None => self.life.is_dormant() && self.running() == 0,
        };
        if let Some(owner) = owner {
            self.refuse_queued(|waiting| waiting.job.asker.owner == owner, &fault, cx);
        } else if self.is_shared() && given_up {
            self.refuse_queued(|_| true, &fault, cx);
        }
        self.back_off(cause, cx);
    }

    fn back_off(&mut self, cause: String, cx: &mut Cx) {
        let wait = match self.life.streak {
            _ if self.life.is_dormant() || (self.life.streak > 3 && !self.is_shared()) => {
                DEMAND_BACKOFF
            }
            0 => Duration::ZERO,
            streak => (FIRST_BACKOFF * (1 << (streak - 1).min(16))).min(MAX_BACKOFF),
        };
        let jitter = foldhash::fast::FixedState::default().hash_one(cx.id()) % 256;
        self.life.retry_at = cx.now + wait.mul_f64(0.75 + jitter as f64 / 512.0);
        self.life.streak = self.life.streak.saturating_add(1);
        self.life.restarts += 1;
        self.life.last_error = Some(cause);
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

    /// Its share of `max-children`, for a tenant's pool.
    pub(super) fn claim(&self) -> usize {
        match (self.life.awake || self.children.is_empty(), self.is_shared()) {
            (false, _) => 0,
            (true, true) => self.size,
            (true, false) => self.members.len().max(1),
        }
    }

    #[inline]
    pub(super) fn publish(&self, me: usize) {
        let Some(shard) = self.served.shard(me).filter(|_| self.tenant.is_none()) else { return };
        let ready = || {
            self.children
                .iter()
                .filter(|child| matches!(child.stage, Stage::Ready(_) | Stage::Spare))
        };
        shard.publish(match ready().map(|child| child.load).min() {
            // With one shard nobody chooses, so nothing is written as calls come and go.
            Some(_) if self.served.shards.len() == 1 => Health::Busy,
            Some(0) => Health::Vacant,
            Some(_) if self.life.slow || self.queued > 0 => Health::Slow,
            Some(_) => Health::Busy,
            None if !self.life.settled => Health::Starting,
            None if self.life.failed_starts == 0 && (!self.life.awake || !self.is_shared()) => {
                Health::Asleep
            }
            None => Health::Down,
        });
    }

    pub(super) fn report(&self, report: &mut ServerReport, now: Instant) {
        report.children.extend(self.children.iter().map(|child| ChildReport {
            pid: child.pid,
            state: match child.stage {
                Stage::Spawning | Stage::Greeting(_) => ChildState::Starting,
                Stage::Spare | Stage::Ready(_) => ChildState::Ready,
                Stage::Stopping => ChildState::Stopping,
            },
            in_flight: child.load,
            uptime: now.saturating_duration_since(child.born),
        }));
        if self.life.awake && !self.life.retired && self.is_shared() {
            let waiting = || ChildReport {
                pid: None,
                state: ChildState::Waiting,
                in_flight: 0,
                uptime: Duration::ZERO,
            };
            report.children.extend((self.running()..self.size).map(|_| waiting()));
        }
        report.in_flight +=
            self.children.iter().map(|child| child.load).sum::<usize>() + self.asking.len();
        report.queued += self.queued;
        report.restarts += self.life.restarts;
        report.parked |= self.life.is_dormant() && self.running() == 0;
        report.revision = report.revision.or(self.life.known);
        report.last_error = self.life.last_error.clone().or(report.last_error.take());
    }
}
