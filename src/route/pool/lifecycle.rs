//! Starts one pool's children, and acts on how each handshake and each child ends. It remembers
//! what earlier children have shown: their era, their handshake and their failures.

use std::sync::Arc;
use std::time::Instant;

use super::child::{Child, EraHint, FailureKind, StartFailure, Verdict};
use super::launcher::Launcher;
use super::restart::{Departure, RestartPolicy, is_stable};
use super::scheduler::Scheduler;
use crate::mcp::{Fault, Reason, Revision, ServerInfo};
use crate::observe::ServerReport;
use crate::route::{Backend, ChildId, Cx, Identity, ListSource, PoolKey, SessionId, faults};

pub struct Lifecycle {
    backend: Arc<Backend>,
    key: PoolKey,
    launcher: Launcher,
    /// How many children it keeps, unless it is in session mode.
    size: usize,
    restarts: RestartPolicy,
    era: EraHint,
    /// A shared child was opened in the wrong era, and is to be replaced once it has no call.
    has_orphans: bool,
    last_info: Option<Arc<ServerInfo>>,
    settled: bool,
}

impl Lifecycle {
    pub fn new(
        backend: Arc<Backend>,
        key: PoolKey,
        launcher: Launcher,
        loop_id: usize,
        now: Instant,
    ) -> Lifecycle {
        Lifecycle {
            size: backend.pool_size(loop_id),
            restarts: RestartPolicy::new(backend.spec.mode, now),
            era: EraHint::Unknown,
            has_orphans: false,
            last_info: None,
            settled: false,
            backend,
            key,
            launcher,
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn restarts(&self) -> &RestartPolicy {
        &self.restarts
    }

    pub fn tenant(&self) -> Option<&Identity> {
        self.launcher.tenant()
    }

    /// From the last child that became ready.
    pub fn last_info(&self) -> Option<&ServerInfo> {
        self.last_info.as_deref()
    }

    /// Whether the first start has succeeded or failed, or is not to be waited for.
    pub fn is_settled(&self) -> bool {
        self.settled
    }

    pub fn settle_if(&mut self, is_over: bool) {
        self.settled |= is_over;
    }

    pub fn take_spawned(&mut self) -> Option<ChildId> {
        self.launcher.take_spawned()
    }

    pub fn child_replied(&mut self) {
        self.restarts.child_replied();
    }

    pub fn unpark_once(&mut self) {
        self.restarts.unpark_once();
    }

    /// Follows a reload that has left the children running.
    pub fn revise(&mut self, backend: &Arc<Backend>, loop_id: usize) {
        (self.backend, self.size) = (backend.clone(), backend.pool_size(loop_id));
        self.launcher.revise();
    }

    fn fault(&self, reason: Reason, cause: impl std::fmt::Display) -> Fault {
        faults::of_server(&self.backend.spec, reason, cause)
    }

    /// Whether the gateway is ready only while this pool can serve.
    pub fn is_required(&self) -> bool {
        self.backend.spec.required && self.key.is_for_everybody()
    }

    /// Starts and stops children until an awake pool has as many as it wants. A retired one starts
    /// them only for calls that wait.
    pub fn adjust(&mut self, is_retired: bool, scheduler: &mut Scheduler, cx: &mut Cx) {
        let ahead = !is_retired && self.restarts.starts_ahead(self.is_required(), cx);
        if self.backend.spec.mode.shares_children() {
            if self.has_orphans {
                scheduler.stop_orphans(cx);
                self.has_orphans = scheduler.children().iter().any(Child::is_orphan);
            }
            let wanted = if ahead { self.size } else { usize::from(scheduler.queued() > 0) };
            while scheduler.children().running() < wanted && self.spawn(scheduler, cx).is_some() {}
        } else {
            scheduler.stop_orphans(cx);
            let keeps_spare = ahead && self.key.is_for_everybody();
            if keeps_spare && scheduler.children().unclaimed().is_none() {
                self.spawn(scheduler, cx);
            }
        }
    }

    /// Whether [`Lifecycle::adjust`] has no shared child left to start or to stop.
    pub fn is_complete(&self, scheduler: &Scheduler) -> bool {
        !self.has_orphans && scheduler.children().running() >= self.size.max(1)
    }

    /// Starts a child, unless it is too soon or there are too many.
    fn spawn(&mut self, scheduler: &mut Scheduler, cx: &mut Cx) -> Option<ChildId> {
        let id = self.restarts.may_start(cx).then(|| self.launcher.spawn(&self.backend, cx))??;
        let child = Child::new(
            id,
            ListSource { backend: self.backend.clone(), pool: self.key, session: None },
            cx.now,
        );
        scheduler.children_mut().add(child);
        Some(id)
    }

    /// In session mode, the session's child: the one that it has, the spare, or a new one.
    pub fn child_for(
        &mut self,
        session: SessionId,
        scheduler: &mut Scheduler,
        cx: &mut Cx,
    ) -> Option<ChildId> {
        if let Some(own) = scheduler.roster().child_of(session) {
            return Some(own);
        }
        let id = scheduler.children().unclaimed().or_else(|| self.spawn(scheduler, cx))?;
        scheduler.dedicate(session, id, self.era, cx);
        Some(id)
    }

    pub fn child_spawned(&mut self, id: ChildId, pid: u32, scheduler: &mut Scheduler, cx: &mut Cx) {
        let Some(child) = scheduler.children_mut().get_mut(id) else { return };
        child.spawned(pid, self.era, cx);
        if child.is_spare() {
            log::debug!("server {:?}: spare child {pid} started", self.backend.spec.name);
            self.settled = true;
        }
    }

    pub fn handshake_ended(
        &mut self,
        id: ChildId,
        verdict: Verdict,
        scheduler: &mut Scheduler,
        cx: &mut Cx,
    ) {
        let Some(child) = scheduler.children_mut().get_mut(id) else { return };
        match verdict {
            Verdict::Ready(info) => {
                let info = Arc::new(info);
                cx.save(&self.backend.kept, self.backend.kept.set_info(&info, cx.now));
                child.become_ready(info.clone(), cx);
                // Silence does not outweigh what another child has said.
                if !(child.may_be_modern() && matches!(self.era, EraHint::Known(_))) {
                    self.era = EraHint::Known(info.revision);
                }
                self.settled = true;
                self.last_info = Some(info);
                self.restarts.child_started();
                scheduler.child_ready(id, cx);
            }
            Verdict::Reopen(hint) => {
                self.reopen_as(hint);
                scheduler.stop_children(|child| child.id() == id, cx);
            }
            Verdict::Failed(failure) if failure.kind == FailureKind::Client => {
                let session = child.session();
                let fault = self.fault(Reason::InvalidParams, failure.message);
                scheduler.refuse_queued(session, &fault, cx);
                scheduler.stop_children(|child| child.id() == id, cx);
            }
            Verdict::Failed(failure) => {
                // A tenant's child may quote its credential, and other callers read `/status`.
                let hidden = "a user's child failed its handshake; only that user is told why";
                let cause = if self.key.is_for_everybody() { &failure.message } else { hidden };
                self.start_failed(id, &failure, cause, scheduler, cx);
            }
        }
    }

    /// A child that was opened as legacy has shown that it speaks this revision.
    pub fn proved_modern(&mut self, revision: Revision) {
        self.reopen_as(EraHint::Known(revision));
        self.has_orphans = true;
    }

    fn reopen_as(&mut self, hint: EraHint) {
        let why = match hint {
            EraHint::Known(_) => "answered server/discover late; another will be opened as modern",
            _ => "did not get past server/discover; another will be opened with initialize",
        };
        log::info!("server {:?}: a child {why}", self.backend.spec.name);
        self.era = hint;
    }

    pub fn child_departed(
        &mut self,
        id: ChildId,
        how: &Departure,
        scheduler: &mut Scheduler,
        cx: &mut Cx,
    ) {
        let (name, cause) = (&self.backend.spec.name, how.cause(&self.backend.spec));
        let Some(child) = scheduler.children_mut().get_mut(id) else { return };
        let (born, hopeless) = (child.born(), how.is_hopeless());
        let may_be_era = !hopeless && how.reason() != Reason::OutOfMemory;
        if child.is_stopping() {
            // We asked for this.
        } else if let Some(hint) = child.hint_after_exit(cx).filter(|_| may_be_era) {
            log::debug!("server {name:?}: {cause} in the handshake");
            self.reopen_as(hint);
            scheduler.stop_children(|child| child.id() == id, cx);
        } else if child.info().is_some() || (child.is_spare() && is_stable(born, cx.now)) {
            log::warn!("server {name:?}: {cause}");
            scheduler.child_crashed(id, &self.fault(how.reason(), &cause), cx);
            if hopeless {
                self.restarts.park();
            }
            self.restarts.child_crashed(born, cause, cx);
        } else {
            let kind = if hopeless { FailureKind::Hopeless } else { FailureKind::Transient };
            let message = format!("{cause}{}", how.last_words());
            self.start_failed(
                id,
                &StartFailure { message, reason: None, kind },
                &cause,
                scheduler,
                cx,
            );
        }
        if how.is_final() {
            scheduler.children_mut().remove(id);
            self.launcher.child_reaped();
        }
    }

    /// The callers that wait are told the failure's own message. `cause` is for the operator.
    fn start_failed(
        &mut self,
        id: ChildId,
        failure: &StartFailure,
        cause: &str,
        scheduler: &mut Scheduler,
        cx: &mut Cx,
    ) {
        let StartFailure { message, reason, kind } = failure;
        let session = scheduler.children().get(id).and_then(Child::session);
        scheduler.stop_children(|child| child.id() == id, cx);
        (self.settled, self.era) = (true, EraHint::Unknown);
        if !self.backend.has_child() {
            cx.save(&self.backend.kept, self.backend.kept.start_failed());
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
        let children = scheduler.children();
        let given_up = match reason {
            Some(_) => !children.has_shared_ready(),
            None => self.restarts.is_parked() && children.running() == 0,
        };
        if session.is_some() || (self.backend.spec.mode.shares_children() && given_up) {
            // A remote's 401 or 404 would tell our client to log in, or that its session has ended.
            let reason = reason.unwrap_or(Reason::Unavailable);
            let fault = self.fault(reason, format_args!("cannot start: {message}"));
            let fault = fault.status(Reason::Unavailable.status());
            scheduler.refuse_queued(session, &fault, cx);
        }
    }

    pub fn report(&self, report: &mut ServerReport) {
        if let EraHint::Known(revision) = self.era {
            report.revision.get_or_insert(revision);
        }
        self.restarts.report(report);
    }
}
