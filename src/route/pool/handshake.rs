//! Finding a child's era and shaking hands with it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Pool, Stage};
use crate::mcp::{Method, Reason, Revision, ServerInfo, handshake};
use crate::route::mail::Change;
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Field, Message, Raw};

/// How long a probe may go unanswered before `initialize` follows it.
const PROBE_SILENCE: Duration = Duration::from_secs(2);
/// How long a child that refused `initialize` has to answer the probe.
const PROBE_AFTER_REFUSAL: Duration = Duration::from_secs(10);
/// When a child that is still silent is reported.
const SLOW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Handshake {
    probe: Step,
    initialize: Step,
    /// The probe's result, held until `initialize` has been refused.
    discovered: Option<ServerInfo>,
    refusal: Option<String>,
    /// The reason of the refusal that counts, if that is one of standpipe's own errors.
    told: Option<Reason>,
    /// The child found fault with the params of `initialize`.
    bad_params: bool,
    /// When to stop waiting for the probe.
    patience: Option<Instant>,
    report_at: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Step {
    #[default]
    Unsent,
    Sent(Id),
    Answered,
}

impl Handshake {
    /// Whether the probe alone may be why the child ended.
    pub fn is_only_probing(&self) -> bool {
        self.probe != Step::Unsent
            && self.refusal.is_none()
            && self.discovered.is_none()
            && self.may_fall_back()
    }

    fn may_fall_back(&self) -> bool {
        self.patience.is_some() || self.initialize != Step::Unsent
    }
}

/// The reason in an error that a relay wrote. One with a code of the protocol's own is about our
/// handshake, and would mislead a client about its call.
fn own_reason(error: Raw) -> Option<Reason> {
    let reason = Reason::parse(&error.get("data")?.get("reason")?.unquoted()?)?;
    Some(if (-31999..0).contains(&reason.code()) { reason } else { Reason::Unavailable })
}

/// What a reply, or silence, leads to.
enum Next {
    Wait,
    Probe,
    Initialize(Option<Revision>),
    Ready(ServerInfo),
    Fail(String),
}

impl Pool {
    pub(super) fn greet(&mut self, index: usize, cx: &mut Cx) {
        let report_at = Some(cx.after(SLOW));
        self.children[index].stage =
            Stage::Greeting(Box::new(Handshake { report_at, ..Default::default() }));
        let next = match self.served.spec.child_revision.or(self.life.known) {
            Some(revision) if revision.is_modern() => Next::Probe,
            Some(_) => Next::Initialize(None),
            None if self.life.skip_probe || !self.is_shared() => Next::Initialize(None),
            None => Next::Probe,
        };
        self.advance(index, next, cx);
    }

    fn advance(&mut self, index: usize, next: Next, cx: &mut Cx) {
        let spec = &self.served.spec;
        let child = &mut self.children[index];
        let Stage::Greeting(shake) = &mut child.stage else { return };
        match next {
            Next::Wait => {}
            Next::Probe => {
                let id = cx.id();
                shake.probe = Step::Sent(id);
                let sure = spec.child_revision.or(self.life.known).is_some_and(Revision::is_modern);
                let wait =
                    if shake.refusal.is_some() { PROBE_AFTER_REFUSAL } else { PROBE_SILENCE };
                shake.patience = (!sure).then(|| cx.after(wait));
                cx.write(child.id, &handshake::discover(id));
            }
            Next::Initialize(offered) => {
                let id = cx.id();
                (shake.initialize, shake.patience) = (Step::Sent(id), None);
                let revision = spec.child_revision.or(offered);
                let own = child.owner.and_then(|owner| self.members.get(&owner)?.profile.as_ref());
                let params = match (own, revision) {
                    (Some(own), None) => own.params.clone(),
                    (Some(own), Some(revision)) => Raw(&own.params)
                        .edit(&[("protocolVersion", Some(format!("\"{revision}\"").as_bytes()))]),
                    (None, _) => handshake::initialize_params(
                        revision.unwrap_or(Revision::NEWEST_LEGACY),
                        spec.capabilities,
                    ),
                };
                cx.write(child.id, &handshake::initialize(id, &params));
            }
            Next::Ready(greeting) => self.ready(index, Arc::new(greeting), cx),
            // The params were one client's own, which says nothing of the server's health.
            Next::Fail(cause) if shake.bad_params && child.owner.is_some() => {
                let (owner, fault) = (child.owner, self.fault(Reason::InvalidParams, cause));
                self.refuse_queued(|waiting| Some(waiting.job.asker.owner) == owner, &fault, cx);
                self.stop_child(index, cx);
                self.reconcile(cx);
            }
            Next::Fail(cause) => {
                let told = shake.told;
                self.failed_start(index, cause, told, false, cx);
                self.reconcile(cx);
            }
        }
    }

    pub(super) fn greeted(&mut self, index: usize, id: Id, reply: Message, cx: &mut Cx) {
        let pinned = self.served.spec.child_revision.is_some();
        let Stage::Greeting(shake) = &mut self.children[index].stage else { return };
        let probe = shake.probe == Step::Sent(id);
        if !probe && shake.initialize != Step::Sent(id) {
            return;
        }
        let answer =
            reply.get(Field::Result).ok_or_else(|| reply.get(Field::Error).unwrap_or(Raw(b"{}")));
        let told = answer.err().and_then(own_reason);
        if let (Err(error), Some(Reason::Unauthorized)) = (answer, told) {
            self.failed_start(index, text::complaint(error), told, true, cx);
            return self.reconcile(cx);
        }
        let code = reply.get(Field::Code).and_then(Raw::as_i64);
        shake.bad_params |= !probe && code == Some(Reason::InvalidParams.code().into());
        if !probe || pinned {
            shake.told = told;
        }
        let next = if probe {
            shake.probed(answer, pinned)
        } else {
            shake.initialized(answer, pinned, cx)
        };
        self.advance(index, next, cx);
    }

    pub(super) fn tick_handshake(&mut self, index: usize, cx: &mut Cx) {
        let Stage::Greeting(shake) = &mut self.children[index].stage else { return };
        if shake.report_at.take_if(|at| cx.is_due(*at)).is_some() {
            let name = &self.served.spec.name;
            log::warn!(
                "server {name:?}: no handshake after {}s; still waiting for the child",
                SLOW.as_secs()
            );
            self.life.settled = true;
        }
        if shake.patience.take_if(|at| cx.is_due(*at)).is_some() {
            let next = shake.refusal.take().map_or(Next::Initialize(None), Next::Fail);
            self.advance(index, next, cx);
        }
    }

    fn ready(&mut self, index: usize, greeting: Arc<ServerInfo>, cx: &mut Cx) {
        let child = &mut self.children[index];
        child.stage = Stage::Ready(greeting.clone());
        let (id, owner, pid) = (child.id, child.owner, child.pid.unwrap_or(0));
        let ServerInfo { name, version, revision, .. } = &*greeting;
        log::info!("server {:?}: child {pid} ready ({name} {version}, {revision})", self.name());
        if !revision.is_modern() {
            cx.write(id, &text::notification(Method::Initialized, None));
        }
        cx.out.started(id);
        (self.life.settled, self.life.failed_starts, self.life.known) = (true, 0, Some(*revision));
        self.greeting = Some(greeting);
        self.listen(index, cx);
        self.renew_watches(index, cx);
        self.announce(owner, Change::Ready, cx);
        self.answer_greetings(index, cx);
        self.reconcile(cx);
    }
}

impl Handshake {
    fn probed(&mut self, answer: Result<Raw, Raw>, pinned: bool) -> Next {
        (self.probe, self.patience) = (Step::Answered, None);
        let mut offered = None;
        let complaint = match answer.map(ServerInfo::from_discover) {
            Ok(Ok(greeting)) if greeting.revision.is_modern() => {
                if !matches!(self.initialize, Step::Sent(_)) {
                    return Next::Ready(greeting);
                }
                self.discovered = Some(greeting);
                return Next::Wait;
            }
            Ok(Ok(greeting)) => {
                offered = Some(greeting.revision);
                format!("it speaks only {}", greeting.revision)
            }
            Ok(Err(cause)) => cause,
            Err(error) => {
                let unsupported = error.get("code").and_then(Raw::as_i64)
                    == Some(Reason::UnsupportedRevision.code().into());
                if let Some(list) =
                    error.get("data").and_then(|data| data.get("supported")).filter(|_| unsupported)
                {
                    let Some(revision) = handshake::pick(list) else {
                        return Next::Fail(format!(
                            "it speaks {}, and standpipe {}",
                            text::brief(list.0),
                            Revision::list(Revision::ALL)
                        ));
                    };
                    offered = Some(revision).filter(|revision| !revision.is_modern());
                }
                format!("server/discover was refused: {}", text::complaint(error))
            }
        };
        match self.initialize {
            Step::Unsent if pinned => Next::Fail(format!("{complaint} (child-revision)")),
            Step::Unsent => Next::Initialize(offered),
            Step::Sent(_) => Next::Wait,
            Step::Answered => Next::Fail(self.refusal.take().unwrap_or(complaint)),
        }
    }

    fn initialized(&mut self, answer: Result<Raw, Raw>, pinned: bool, cx: &mut Cx) -> Next {
        self.initialize = Step::Answered;
        let refusal = match answer {
            Ok(result) => {
                return ServerInfo::from_initialize(result).map_or_else(Next::Fail, Next::Ready);
            }
            Err(error) => format!("initialize was refused: {}", text::complaint(error)),
        };
        if let Some(greeting) = self.discovered.take() {
            return Next::Ready(greeting);
        }
        match self.probe {
            _ if pinned => Next::Fail(format!("{refusal} (child-revision)")),
            Step::Answered => Next::Fail(refusal),
            Step::Unsent => {
                self.refusal = Some(refusal);
                Next::Probe
            }
            Step::Sent(_) => {
                (self.refusal, self.patience) =
                    (Some(refusal), Some(cx.after(PROBE_AFTER_REFUSAL)));
                Next::Wait
            }
        }
    }
}
