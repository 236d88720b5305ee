//! Finding a child's era and shaking hands with it. We send `server/discover` as a probe, and
//! `initialize` if that is refused or goes unanswered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::channel::Channel;
use crate::mcp::{Reason, Revision, ServerInfo, handshake, jsonrpc};
use crate::route::{Cx, Id, Profile, RequestId};
use crate::wire::{Field, Message, Raw};

/// How long a probe may go unanswered before `initialize` follows it.
const PROBE_SILENCE: Duration = Duration::from_secs(2);
/// How long a child that refused `initialize` has to answer the probe.
const PROBE_AFTER_REFUSAL: Duration = Duration::from_secs(10);
/// When a child that is still silent is reported.
const OVERDUE: Duration = Duration::from_secs(10);

/// What a pool has learnt from its earlier children.
#[derive(Clone, Copy, Default)]
pub enum EraHint {
    #[default]
    Unknown,
    /// The revision that last worked.
    Known(Revision),
    /// The last child exited at the probe.
    SkipProbe,
}

pub struct StartFailure {
    /// It may quote the child.
    pub message: String,
    /// Set where the child is a relay that gave one of standpipe's own errors.
    pub reason: Option<Reason>,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FailureKind {
    Transient,
    /// Starting the child again will not help.
    Hopeless,
    /// The child found fault with a client's own `initialize`, which says nothing of its health.
    Client,
}

/// How a handshake ended.
pub type Verdict = Result<ServerInfo, StartFailure>;

#[derive(Default)]
pub struct Handshake {
    /// In session mode, the client whose `initialize` the child is given.
    profile: Option<Arc<Profile>>,
    expects_modern: bool,
    probe: Progress,
    initialize: Progress,
    /// The probe's result, held until `initialize` has been refused.
    discovered: Option<ServerInfo>,
    /// Why `initialize` was refused, while the probe may still succeed.
    refusal: Option<String>,
    /// The reason in the refusal that counts, if that is one of standpipe's own errors.
    reason: Option<Reason>,
    /// The child found fault with the params of `initialize`.
    bad_params: bool,
    /// When to stop waiting for the probe's reply.
    probe_deadline: Option<Instant>,
    /// `None` once it has been reported as overdue.
    overdue_at: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Progress {
    #[default]
    Unsent,
    Sent(RequestId),
    Answered,
}

/// What a reply, or silence, leads to.
enum Next {
    Wait,
    Probe,
    /// With the revision that the child offered, if it did.
    Initialize(Option<Revision>),
    Ready(ServerInfo),
    Fail(String),
}

/// The reason in an error that a relay wrote. One with a code of the protocol's own is about our
/// handshake, and would mislead a client about its call.
fn own_reason(error: Raw) -> Option<Reason> {
    let reason = jsonrpc::own_reason(error)?;
    Some(if (-31999..0).contains(&reason.code()) { reason } else { Reason::Unavailable })
}

impl Handshake {
    /// Writes the first request.
    pub fn begin(
        hint: EraHint,
        profile: Option<Arc<Profile>>,
        channel: &Channel,
        cx: &mut Cx,
    ) -> Box<Handshake> {
        let spec = channel.spec();
        let (expects_modern, probes) = match spec.child_revision.map_or(hint, EraHint::Known) {
            EraHint::Known(revision) => (revision.is_modern(), revision.is_modern()),
            EraHint::SkipProbe => (false, false),
            EraHint::Unknown => (false, spec.mode.shares_children()),
        };
        let overdue_at = Some(cx.after(OVERDUE));
        let mut begun = Handshake { profile, expects_modern, overdue_at, ..Default::default() };
        begun.advance(if probes { Next::Probe } else { Next::Initialize(None) }, channel, cx);
        Box::new(begun)
    }

    /// Whether the probe alone may be why the child ended.
    pub fn is_only_probing(&self) -> bool {
        let may_fall_back = self.probe_deadline.is_some() || self.initialize != Progress::Unsent;
        self.probe != Progress::Unsent
            && self.refusal.is_none()
            && self.discovered.is_none()
            && may_fall_back
    }

    pub fn is_overdue(&self) -> bool {
        self.overdue_at.is_none()
    }

    pub fn on_reply(
        &mut self,
        id: RequestId,
        reply: Message,
        channel: &Channel,
        cx: &mut Cx,
    ) -> Option<Verdict> {
        let pinned = channel.spec().child_revision.is_some();
        let is_probe = self.probe == Progress::Sent(id);
        if !is_probe && self.initialize != Progress::Sent(id) {
            return None;
        }
        let code = reply.get(Field::Code).and_then(Raw::as_i64);
        let error = || reply.get(Field::Error).unwrap_or(Raw(b"{}"));
        let reply = reply.get(Field::Result).ok_or_else(error);
        let reason = reply.err().and_then(own_reason);
        if let (Err(error), Some(Reason::Unauthorized)) = (reply, reason) {
            let message = jsonrpc::error_message(error);
            return Some(Err(StartFailure { message, reason, kind: FailureKind::Hopeless }));
        }
        self.bad_params |= !is_probe && code == Some(Reason::InvalidParams.code().into());
        if !is_probe || pinned {
            self.reason = reason;
        }
        let next = match is_probe {
            true => self.on_probe_reply(reply, pinned),
            false => self.on_initialize_reply(reply, pinned, cx),
        };
        self.advance(next, channel, cx)
    }

    pub fn tick(&mut self, channel: &Channel, cx: &mut Cx) -> Option<Verdict> {
        if self.overdue_at.take_if(|at| cx.is_due(*at)).is_some() {
            let (name, waited) = (&channel.spec().name, OVERDUE.as_secs());
            log::warn!(
                "server {name:?}: no handshake after {waited}s; still waiting for the child"
            );
        }
        self.probe_deadline.take_if(|at| cx.is_due(*at))?;
        let next = self.refusal.take().map_or(Next::Initialize(None), Next::Fail);
        self.advance(next, channel, cx)
    }

    fn advance(&mut self, next: Next, channel: &Channel, cx: &mut Cx) -> Option<Verdict> {
        match next {
            Next::Wait => {}
            Next::Probe => {
                let id = cx.new_id();
                let wait = if self.refusal.is_some() { PROBE_AFTER_REFUSAL } else { PROBE_SILENCE };
                self.probe = Progress::Sent(id);
                self.probe_deadline = (!self.expects_modern).then(|| cx.after(wait));
                cx.write_to_child(channel.id(), &handshake::discover(id.number()));
            }
            Next::Initialize(offered) => {
                let (id, spec) = (cx.new_id(), channel.spec());
                (self.initialize, self.probe_deadline) = (Progress::Sent(id), None);
                let params = match (&self.profile, spec.child_revision.or(offered)) {
                    (Some(own), None) => own.params.clone(),
                    (Some(own), Some(revision)) => Raw(&own.params)
                        .edit(&[("protocolVersion", Some(format!("\"{revision}\"").as_bytes()))]),
                    (None, revision) => {
                        let revision = revision.unwrap_or(Revision::NEWEST_LEGACY);
                        handshake::initialize_params(revision, spec.capabilities)
                    }
                };
                cx.write_to_child(channel.id(), &handshake::initialize(id.number(), &params));
            }
            Next::Ready(info) => return Some(Ok(info)),
            Next::Fail(message) => {
                let is_clients = self.bad_params && channel.session().is_some();
                let kind = if is_clients { FailureKind::Client } else { FailureKind::Transient };
                return Some(Err(StartFailure { message, reason: self.reason, kind }));
            }
        }
        None
    }

    fn on_probe_reply(&mut self, reply: Result<Raw, Raw>, pinned: bool) -> Next {
        (self.probe, self.probe_deadline) = (Progress::Answered, None);
        let mut offered = None;
        let refusal = match reply.map(ServerInfo::from_discover) {
            Ok(Ok(info)) if info.revision.is_modern() => {
                if !matches!(self.initialize, Progress::Sent(_)) {
                    return Next::Ready(info);
                }
                self.discovered = Some(info);
                return Next::Wait;
            }
            Ok(Ok(info)) => {
                offered = Some(info.revision);
                format!("it speaks only {}", info.revision)
            }
            Ok(Err(cause)) => cause,
            Err(error) => {
                let code = error.get("code").and_then(Raw::as_i64);
                if code == Some(Reason::UnsupportedRevision.code().into())
                    && let Some(list) = error.get("data").and_then(|data| data.get("supported"))
                {
                    let Some(revision) = handshake::pick(list) else {
                        let (its, ours) = (jsonrpc::excerpt(list.0), Revision::list(Revision::ALL));
                        return Next::Fail(format!("it speaks {its}, and standpipe {ours}"));
                    };
                    offered = Some(revision).filter(|revision| !revision.is_modern());
                }
                format!("server/discover was refused: {}", jsonrpc::error_message(error))
            }
        };
        match self.initialize {
            Progress::Unsent if pinned => Next::Fail(format!("{refusal} (child-revision)")),
            Progress::Unsent => Next::Initialize(offered),
            Progress::Sent(_) => Next::Wait,
            Progress::Answered => Next::Fail(self.refusal.take().unwrap_or(refusal)),
        }
    }

    fn on_initialize_reply(&mut self, reply: Result<Raw, Raw>, pinned: bool, cx: &mut Cx) -> Next {
        self.initialize = Progress::Answered;
        let refusal = match reply {
            Ok(result) => {
                return ServerInfo::from_initialize(result).map_or_else(Next::Fail, Next::Ready);
            }
            Err(error) => format!("initialize was refused: {}", jsonrpc::error_message(error)),
        };
        if let Some(info) = self.discovered.take() {
            return Next::Ready(info);
        }
        match self.probe {
            _ if pinned => Next::Fail(format!("{refusal} (child-revision)")),
            Progress::Answered => Next::Fail(refusal),
            Progress::Unsent => {
                self.refusal = Some(refusal);
                Next::Probe
            }
            Progress::Sent(_) => {
                self.refusal = Some(refusal);
                self.probe_deadline = Some(cx.after(PROBE_AFTER_REFUSAL));
                Next::Wait
            }
        }
    }
}
