//! Finding a child's era and shaking hands with it. We send `server/discover` as a probe, and
//! `initialize` if that is refused or goes unanswered. A late reply to the probe still counts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::channel::Channel;
use super::verdict::{EraHint, FailureKind, StartFailure, Verdict};
use crate::mcp::{Reason, Revision, ServerInfo, handshake, jsonrpc};
use crate::route::{Cx, Id, Profile, RequestId, faults};
use crate::wire::{Field, Message, Raw};

/// How long a child that has read the probe may leave it unanswered before `initialize` follows.
const PROBE_SILENCE: Duration = Duration::from_secs(2);
/// How often to look whether it has read the probe.
const READ_CHECK: Duration = Duration::from_millis(250);
/// How long a child that has answered one request has to answer the other.
const SECOND_REPLY: Duration = Duration::from_secs(10);
/// When a child that is still silent is reported.
const OVERDUE: Duration = Duration::from_secs(10);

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
    /// The probe was the first that the child read, and might have been left out.
    probed_first: bool,
    /// `initialize` has been sent again, in a revision that the child listed.
    asked_again: bool,
    /// An error with no id has been put down to the probe.
    probe_blamed: bool,
    /// When to stop waiting for a reply.
    deadline: Option<Instant>,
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
    Reopen(EraHint),
    Fail(String),
}

/// The reason in an error that a relay wrote. One with a code of the protocol's own is about our
/// handshake, and would mislead a client about its call.
fn own_reason(error: Raw) -> Option<Reason> {
    let reason = jsonrpc::own_reason(error)?;
    Some(if (-31999..0).contains(&reason.code()) { reason } else { Reason::Unavailable })
}

/// The revisions that an error lists.
fn supported(error: Raw) -> Option<Raw> {
    error.get("data")?.get("supported")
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
            // The daemon opens a child in its clients' era, as they would.
            EraHint::Unknown => match &spec.sharing {
                Some(sharing) => (false, sharing.revision.is_modern()),
                None => (false, spec.mode.shares_children()),
            },
        };
        let overdue_at = Some(cx.after(OVERDUE));
        let probed_first = probes && !expects_modern;
        let mut begun =
            Handshake { profile, expects_modern, probed_first, overdue_at, ..Default::default() };
        begun.advance(if probes { Next::Probe } else { Next::Initialize(None) }, channel, cx);
        Box::new(begun)
    }

    /// How to open the next child, if what we sent may be why this one ended.
    pub fn hint_after_exit(&self, channel: &Channel, cx: &Cx) -> Option<EraHint> {
        if let Some(info) = &self.discovered {
            return Some(EraHint::Known(info.revision));
        }
        let has_probed = match self.initialize {
            Progress::Unsent => self.probed_first && cx.out.has_child_read(channel.id()),
            _ => self.probe != Progress::Unsent && self.refusal.is_none(),
        };
        has_probed.then_some(EraHint::SkipProbe)
    }

    pub fn awaits(&self, id: RequestId) -> bool {
        [self.probe, self.initialize].contains(&Progress::Sent(id))
    }

    pub fn unanswered_probe(&self) -> Option<RequestId> {
        if let Progress::Sent(id) = self.probe { Some(id) } else { None }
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
        if !self.awaits(id) {
            return None;
        }
        let code = reply.get(Field::Code).and_then(Raw::as_i64);
        let error = || reply.get(Field::Error).unwrap_or(Raw(b"{}"));
        let reply = reply.get(Field::Result).ok_or_else(error);
        let reason = reply.err().and_then(own_reason);
        if let (Err(error), Some(Reason::Unauthorized)) = (reply, reason) {
            let message = jsonrpc::error_message(error);
            let kind = FailureKind::Hopeless;
            return Some(Verdict::Failed(StartFailure { message, reason, kind }));
        }
        self.bad_params |= !is_probe && code == Some(Reason::InvalidParams.code().into());
        if !is_probe || pinned {
            self.reason = reason;
        }
        let next = match is_probe {
            true => self.on_probe_reply(reply, pinned, cx),
            false => self.on_initialize_reply(reply, channel, cx),
        };
        self.advance(next, channel, cx)
    }

    /// A reply that cannot be read counts as a refusal.
    pub fn on_bad_reply(
        &mut self,
        id: RequestId,
        cause: String,
        channel: &Channel,
        cx: &mut Cx,
    ) -> Option<Verdict> {
        let next = match self.probe == Progress::Sent(id) {
            true => {
                self.on_probe_reply(Err(Raw(b"{}")), channel.spec().child_revision.is_some(), cx)
            }
            false => Next::Fail(cause),
        };
        self.advance(next, channel, cx)
    }

    /// An error with no id may answer nothing at all, so it only shortens the wait for a reply.
    pub fn on_unaddressed(&mut self, error: Raw, channel: &Channel, cx: &mut Cx) {
        if self.probed_first && self.unanswered_probe().is_some() && !self.probe_blamed {
            self.probe_blamed = true;
            if self.initialize == Progress::Unsent {
                self.advance(Next::Initialize(None), channel, cx);
            }
        } else if self.refusal.is_none() {
            let message = jsonrpc::error_message(error);
            self.refusal = Some(format!("the handshake got an error with no id: {message}"));
            self.deadline = Some(cx.after(SECOND_REPLY));
        }
    }

    pub fn tick(&mut self, channel: &Channel, cx: &mut Cx) -> Option<Verdict> {
        if self.overdue_at.take_if(|at| cx.is_due(*at)).is_some() {
            let (name, waited) = (&channel.spec().name, OVERDUE.as_secs());
            log::warn!(
                "server {name:?}: no handshake after {waited}s; still waiting for the child"
            );
        }
        let is_probing = self.probed_first && self.initialize == Progress::Unsent;
        if is_probing && !cx.out.has_child_read(channel.id()) {
            self.deadline = Some(cx.now + PROBE_SILENCE);
            cx.after(READ_CHECK);
        }
        self.deadline.take_if(|at| cx.is_due(*at))?;
        let next = match &self.discovered {
            Some(info) => Next::Reopen(EraHint::Known(info.revision)),
            None => self.refusal.take().map_or(Next::Initialize(None), Next::Fail),
        };
        self.advance(next, channel, cx)
    }

    fn advance(&mut self, next: Next, channel: &Channel, cx: &mut Cx) -> Option<Verdict> {
        match next {
            Next::Wait => {}
            Next::Probe => {
                let id = cx.new_id();
                let wait = if self.refusal.is_some() { SECOND_REPLY } else { PROBE_SILENCE };
                self.probe = Progress::Sent(id);
                self.deadline = (!self.expects_modern).then(|| cx.after(wait));
                cx.write_to_child(channel.id(), &handshake::discover(id.number()));
                cx.after(READ_CHECK);
            }
            Next::Initialize(offered) => {
                let (id, spec) = (cx.new_id(), channel.spec());
                (self.initialize, self.deadline) = (Progress::Sent(id), None);
                let own = self.profile.as_ref().map(|profile| &profile.params);
                let own = own.or(spec.sharing.as_ref().map(|sharing| &sharing.initialize));
                let params = match (own, spec.child_revision.or(offered)) {
                    (Some(own), None) => own.clone(),
                    (Some(own), Some(revision)) => Raw(own)
                        .edit(&[("protocolVersion", Some(format!("\"{revision}\"").as_bytes()))]),
                    (None, revision) => {
                        let revision = revision.unwrap_or(Revision::NEWEST_LEGACY);
                        handshake::initialize_params(revision, spec.capabilities)
                    }
                };
                cx.write_to_child(channel.id(), &handshake::initialize(id.number(), &params));
            }
            Next::Ready(info) => return Some(Verdict::Ready(info)),
            Next::Reopen(hint) => return Some(Verdict::Reopen(hint)),
            Next::Fail(message) => {
                let is_clients = self.bad_params && channel.session().is_some();
                let kind = if is_clients { FailureKind::Client } else { FailureKind::Transient };
                return Some(Verdict::Failed(StartFailure { message, reason: self.reason, kind }));
            }
        }
        None
    }

    fn on_probe_reply(&mut self, reply: Result<Raw, Raw>, pinned: bool, cx: &mut Cx) -> Next {
        (self.probe, self.deadline) = (Progress::Answered, None);
        let mut offered = None;
        let refusal = match reply.map(ServerInfo::from_discover) {
            Ok(Ok(info)) if info.revision.is_modern() => {
                if !matches!(self.initialize, Progress::Sent(_)) {
                    return Next::Ready(info);
                }
                (self.discovered, self.deadline) = (Some(info), Some(cx.after(SECOND_REPLY)));
                return Next::Wait;
            }
            Ok(Ok(info)) => {
                offered = Some(info.revision);
                format!("it speaks only {}", info.revision)
            }
            Ok(Err(cause)) => cause,
            Err(error) => {
                if faults::has_code(error, Reason::UnsupportedRevision)
                    && let Some(list) = supported(error)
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

    fn on_initialize_reply(
        &mut self,
        reply: Result<Raw, Raw>,
        channel: &Channel,
        cx: &mut Cx,
    ) -> Next {
        self.initialize = Progress::Answered;
        let error = match (reply, self.discovered.take()) {
            (Ok(_), Some(info)) => return Next::Reopen(EraHint::Known(info.revision)),
            (Err(_), Some(info)) => return Next::Ready(info),
            (Ok(result), None) => {
                if result.get("protocolVersion").is_some_and(|it| it.is(Revision::DRAFT)) {
                    let (draft, taken) = (Revision::DRAFT, Revision::V2024_11_05);
                    let cause = format_args!("it speaks {draft}, which is taken for {taken}");
                    channel.backend().warn_once(draft, cause);
                }
                return ServerInfo::from_initialize(result).map_or_else(Next::Fail, Next::Ready);
            }
            (Err(error), None) => error,
        };
        let refusal = format!("initialize was refused: {}", jsonrpc::error_message(error));
        let listed = supported(error).and_then(handshake::pick).filter(|it| !it.is_modern());
        match self.probe {
            _ if channel.spec().child_revision.is_some() => {
                Next::Fail(format!("{refusal} (child-revision)"))
            }
            _ if listed.is_some() && !self.asked_again => {
                self.asked_again = true;
                Next::Initialize(listed)
            }
            // A relay's own error is not the doing of the probe.
            Progress::Answered if self.probed_first && self.reason.is_none() => {
                Next::Reopen(EraHint::SkipProbe)
            }
            Progress::Answered => Next::Fail(refusal),
            Progress::Unsent => {
                self.refusal = Some(refusal);
                Next::Probe
            }
            Progress::Sent(_) => {
                self.refusal = Some(refusal);
                self.deadline = Some(cx.after(SECOND_REPLY));
                Next::Wait
            }
        }
    }
}
