//! One child, as its pool speaks to it. [`Child`] gives each frame and each call to the part that
//! it concerns: the handshake, the requests in flight, the questions or the watches.

mod channel;
mod frames;
mod handshake;
mod logs;
mod question;
mod questions;
mod watches;

use std::sync::Arc;
use std::time::{Duration, Instant};

use channel::{Channel, InFlight, Waiter};
use frames::Frame;
use handshake::Handshake;
pub use handshake::{EraHint, HandshakeFailure, Verdict};
use questions::Questions;
use watches::Watches;

use super::members::Members;
use crate::mcp::{Fault, Level, Method, Reason, Revision, ServerInfo};
use crate::observe::{ChildReport, ChildState};
use crate::route::bridge::{
    ChildCall, InputRounds, ParkedCalls, Retry, Untranslated, translate_reply,
};
use crate::route::context::{Cx, LocalFrontend, Stop};
use crate::route::ids::{CallId, ChildId, Id, Owner, RequestId, SessionId};
use crate::route::messages::{Change, ListSource, Outcome, PoolCall};
use crate::route::{faults, jsonrpc};
use crate::wire::{Field, Fields, Message, Raw};

/// A call that takes this long dwarfs the cost of crossing loops.
const SLOW_CALL: Duration = Duration::from_millis(5);

pub struct Child {
    channel: Channel,
    stage: Stage,
    pid: Option<u32>,
    born: Instant,
    source: ListSource,
    questions: Questions,
    watches: Watches,
    input_rounds: InputRounds,
    /// In session mode, its session has ended.
    orphaned: bool,
}

enum Stage {
    Spawning,
    /// It runs and has not been spoken to. In session mode it waits so for the next session.
    Spare,
    Handshaking(Box<Handshake>),
    Ready,
    Stopping,
}

/// What a pool must learn from a line that its child wrote.
#[derive(Default)]
pub struct Observed {
    pub handshake: Option<Box<Verdict>>,
    /// Set if the child replied to a call, to whether it was slow about it.
    pub replied: Option<bool>,
}

/// The parts of a pool that what a child writes can concern.
pub struct Clients<'a> {
    pub members: &'a mut Members,
    pub parked: &'a mut ParkedCalls,
    pub frontend: &'a mut dyn LocalFrontend,
}

/// Whether a call is answered from the child's handshake, and so is never written to it.
pub fn is_about_server(method: Method) -> bool {
    matches!(method, Method::Initialize | Method::Discover | Method::Listen)
}

/// Answers a call for which [`is_about_server`] holds. A listen gets what `server/discover` does,
/// and the frontend makes its acknowledgement from that. Only a `dedicated` child offers tasks.
pub fn describe_server(
    info: &ServerInfo,
    dedicated: bool,
    call: &PoolCall,
    request: Message,
    cx: &mut Cx,
) {
    let result = match call.method {
        Method::Initialize => info.initialize_result(call.client.revision, dedicated),
        _ => info.discover_result(&[Revision::MODERN]),
    };
    cx.send_reply(call.id, jsonrpc::result(jsonrpc::id_of(request), &result), Outcome::OK);
}

impl Child {
    pub fn new(id: ChildId, source: ListSource, now: Instant) -> Child {
        Child {
            channel: Channel::new(id, source.backend.spec.clone()),
            stage: Stage::Spawning,
            pid: None,
            born: now,
            questions: Questions::default(),
            watches: Watches::default(),
            input_rounds: InputRounds::new(source.backend.spec.clone()),
            source,
            orphaned: false,
        }
    }

    pub fn id(&self) -> ChildId {
        self.channel.id()
    }

    pub fn born(&self) -> Instant {
        self.born
    }

    /// What it said in its handshake. `None` unless it is ready.
    pub fn info(&self) -> Option<&Arc<ServerInfo>> {
        self.channel.info()
    }

    /// In session mode, the one session that it serves.
    pub fn session(&self) -> Option<SessionId> {
        self.channel.session()
    }

    /// How many calls count against its `max-in-flight`.
    pub fn load(&self) -> usize {
        self.channel.load()
    }

    /// Its load, and the calls whose clients are being asked for input.
    pub fn calls(&self) -> usize {
        self.load() + self.input_rounds.len()
    }

    pub fn has_room(&self) -> bool {
        self.info().is_some() && self.load() < self.channel.spec().max_in_flight
    }

    pub fn has_watches(&self) -> bool {
        self.watches.len() > 0
    }

    pub fn is_spare(&self) -> bool {
        matches!(self.stage, Stage::Spare)
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.stage, Stage::Stopping)
    }

    pub fn is_orphan(&self) -> bool {
        self.orphaned && !self.is_stopping()
    }

    pub fn handshake(&self) -> Option<&Handshake> {
        if let Stage::Handshaking(handshake) = &self.stage { Some(handshake) } else { None }
    }

    fn fault(&self, reason: Reason, cause: impl std::fmt::Display) -> Fault {
        faults::of_server(self.channel.spec(), reason, cause)
    }

    pub fn spawned(&mut self, pid: u32, now: Instant) {
        self.pid = Some(pid);
        if matches!(self.stage, Stage::Spawning) {
            (self.stage, self.born) = (Stage::Spare, now);
        }
    }

    /// In session mode, makes it this session's child for good.
    pub fn dedicate(&mut self, session: SessionId) {
        self.channel.dedicate(session);
        self.source.session = Some(session);
    }

    pub fn begin_handshake(&mut self, hint: EraHint, members: &Members, cx: &mut Cx) {
        let profile = self.session().and_then(|session| members.get(session)?.profile.clone());
        self.stage = Stage::Handshaking(Handshake::begin(hint, profile, &self.channel, cx));
    }

    pub fn become_ready(&mut self, info: Arc<ServerInfo>, cx: &mut Cx) {
        let (server, pid) = (&self.channel.spec().name, self.pid.unwrap_or(0));
        let ServerInfo { name, version, revision, .. } = &*info;
        log::info!("server {server:?}: child {pid} ready ({name} {version}, {revision})");
        if !revision.is_modern() {
            cx.write_to_child(self.id(), &jsonrpc::notification(Method::Initialized, None));
        }
        cx.out.child_ready(self.id());
        self.stage = Stage::Ready;
        self.channel.open(info);
        self.watches.open_listens(&self.channel, cx);
        cx.send_change(self.source.clone(), Change::ChildReady);
    }

    /// Fails its calls with `fault`, withdraws its questions and stops the process.
    pub fn stop(&mut self, fault: &Fault, members: &Members, cx: &mut Cx) {
        self.questions.withdraw_all(members, cx);
        self.input_rounds.fail(None, fault, cx);
        self.channel.close(fault, cx);
        (self.stage, self.watches) = (Stage::Stopping, Watches::default());
        cx.out.stop_child(self.id(), Stop::Gracefully);
    }

    /// Writes a call to this child, which must be ready, unless the answer is known without it.
    #[inline]
    pub fn start_call(
        &mut self,
        call: PoolCall,
        request: Message,
        members: &mut Members,
        cx: &mut Cx,
    ) {
        if call.method != Method::ToolsCall && self.answer_locally(&call, request, members, cx) {
            return;
        }
        // Abandoned calls take no room, so `max-in-flight` does not bound what they leave unread.
        if self.channel.has_abandoned() && cx.out.is_child_behind(self.id()) {
            let fault = self.fault(Reason::Overloaded, "the child is not reading its input");
            return cx.send_refusal(call.id, request, &fault);
        }
        let (modern_child, modern_client) = (self.channel.is_modern(), call.client.is_modern());
        // To a modern client we are the server, and a legacy child would ignore the member.
        let is_bad =
            |all: Raw| !all.is_object() || all.members().any(|(_, each)| !each.is_object());
        if modern_client && !modern_child && request.get(Field::InputResponses).is_some_and(is_bad)
        {
            let cause = "inputResponses must be an object whose values are results";
            return cx.send_refusal(call.id, request, &Fault::new(Reason::InvalidParams, cause));
        }
        if let Some(level) = call.client.level {
            self.channel.set_log_level(level, cx);
        }
        let keep_request = match modern_child && !modern_client {
            true => call.method.may_ask(),
            false => call.method == Method::Subscribe,
        };
        let id = call.id.first_request();
        self.channel.write_call(id, ChildCall::new(call, request, keep_request), request, cx);
    }

    /// Returns whether the call was answered without the child.
    fn answer_locally(
        &mut self,
        call: &PoolCall,
        request: Message,
        members: &mut Members,
        cx: &mut Cx,
    ) -> bool {
        let Some(info) = self.channel.info() else { return false };
        let lacks = |capability| call.internal && !info.has(&[capability]);
        let answer = match (call.method, call.client.owner) {
            (method, _) if is_about_server(method) => {
                describe_server(info, self.session().is_some(), call, request, cx);
                return true;
            }
            (method @ (Method::Subscribe | Method::Unsubscribe), Owner::Session(session)) => {
                self.watches.on_request(session, (method, request), &mut self.channel, members, cx)
            }
            (Method::ToolsList, _) if lacks("tools") => Some(Ok(())),
            (Method::PromptsList, _) if lacks("prompts") => Some(Ok(())),
            (Method::ResourcesList | Method::TemplatesList, _) if lacks("resources") => {
                Some(Ok(()))
            }
            (method, _)
                if method.is_task() && info.revision.is_modern() != call.client.is_modern() =>
            {
                Some(Err(
                    self.fault(Reason::UnknownMethod, "tasks do not cross between protocol eras")
                ))
            }
            _ => None,
        };
        let empty = || jsonrpc::result(jsonrpc::id_of(request), b"{}");
        match answer {
            Some(Ok(())) => cx.send_reply(call.id, empty(), Outcome::OK),
            Some(Err(fault)) => cx.send_refusal(call.id, request, &fault),
            None => return false,
        }
        true
    }

    /// Handles one line of its stdout.
    #[inline]
    pub fn read_line(
        &mut self,
        line: &mut [u8],
        to: &mut Clients,
        seen: &mut Observed,
        cx: &mut Cx,
    ) {
        let Child { channel, questions, .. } = self;
        match frames::classify(line, &mut Fields::default()) {
            Frame::Reply(Some(id), reply) => self.on_reply(id, reply, to, seen, cx),
            Frame::Reply(None, reply) => frames::log_stray_reply(channel.spec(), reply),
            Frame::Request(method, request) => {
                questions.receive((method, request), channel, to.members, to.parked, cx);
            }
            Frame::Notification(method, message) => self.on_notification(method, message, to, cx),
            Frame::Batch(all) => {
                all.elements().for_each(|each| self.read_line(&mut each.0.to_vec(), to, seen, cx));
            }
            Frame::BadReply(id, error, _) if channel.get(id).is_some() => {
                questions.rule_out(id, channel, to.members, to.parked, cx);
                let fault =
                    self.fault(Reason::BadReply, format_args!("the reply is not valid: {error}"));
                log::warn!("{}", fault.message);
                self.fail_request(id, &fault, cx);
            }
            Frame::BadReply(.., line) | Frame::Noise(line) => {
                frames::log_noise(channel.spec(), line)
            }
        }
    }

    #[inline]
    fn on_reply(
        &mut self,
        id: RequestId,
        reply: Message,
        to: &mut Clients,
        seen: &mut Observed,
        cx: &mut Cx,
    ) {
        let Child { channel, questions, watches, .. } = self;
        if let Stage::Handshaking(handshake) = &mut self.stage {
            let verdict = || handshake.on_reply(id, reply, channel, cx).map(Box::new);
            return seen.handshake = seen.handshake.take().or_else(verdict);
        }
        questions.rule_out(id, channel, to.members, to.parked, cx);
        let (request, Some(info)) = (channel.take(id), channel.info()) else { return };
        match request {
            Some(InFlight { call, waiter: Waiter::Frontend, deadline }) => {
                let (id, spec) = (channel.id(), channel.spec());
                seen.replied = Some(cx.now + spec.timeout > deadline + SLOW_CALL);
                if let (Method::Subscribe, Some(request), Owner::Session(session)) =
                    (call.method, &call.request, call.owner())
                    && reply.get(Field::Error).is_some_and(|error| !error.is_null())
                {
                    watches.on_refusal(session, request.message(), to.members);
                }
                let sent = translate_reply(&call, reply, id, info, spec, Some(to.frontend), cx);
                if let Err(Untranslated(result)) = sent {
                    let can_answer = to.members.can_answer(call.owner());
                    self.input_rounds.begin(call, result, can_answer, cx);
                }
            }
            Some(InFlight { call, waiter: Waiter::Parked(round), .. }) => {
                questions.forget(call.owner());
                to.parked.keep_reply(round, (call, reply.to_owned_message(), info.clone()));
            }
            Some(_) => {}
            None if watches.listen_ended(id, reply.span(Field::Error).is_none(), cx) => {}
            None => frames::log_stray_reply(channel.spec(), reply),
        }
    }

    fn on_notification(&mut self, method: Method, message: Message, to: &Clients, cx: &mut Cx) {
        match (method, message.get(Field::RequestId)) {
            (Method::Progress, _) => self.channel.forward_progress(message, cx),
            (Method::ToolsChanged | Method::PromptsChanged | Method::ResourcesChanged, _) => {
                cx.send_change(self.source.clone(), Change::List(method));
            }
            (Method::ResourceUpdated, _) => self.watches.forward_update(message, &self.channel, cx),
            // A modern child sends no requests, so it can cancel only one of our listens.
            (Method::Cancelled, Some(id)) if self.channel.is_modern() => {
                id.as_u64().map(|id| self.watches.listen_ended(Id::from_number(id), true, cx));
            }
            (Method::Cancelled, Some(id)) => self.questions.cancel(id, to.members, cx),
            (Method::Cancelled | Method::Acknowledged, _) => {}
            _ => logs::forward(method, message, &self.channel, to.members, cx),
        }
    }

    /// Ends one request whose reply cannot be used.
    pub fn fail_request(&mut self, id: RequestId, fault: &Fault, cx: &mut Cx) {
        if let Some(InFlight { call, waiter: Waiter::Frontend, .. }) = self.channel.take(id) {
            call.fail(fault, cx);
        }
    }

    /// Gives up a call that the frontend has ended. False if it is not here under its first id.
    pub fn cancel(&mut self, call: CallId, members: &Members, cx: &mut Cx) -> bool {
        let id = call.first_request();
        let is_live =
            |request: &InFlight| request.waiter == Waiter::Frontend && request.call.id == call;
        let found = self.channel.get(id).is_some_and(is_live);
        if found {
            self.abandon(id, Reason::Cancelled, members, cx);
        }
        found || self.input_rounds.cancel(call, cx)
    }

    /// Gives up a retry, which the child knows by another id than the frontend's. This searches.
    pub fn cancel_retry(&mut self, call: CallId, members: &Members, cx: &mut Cx) {
        let found =
            self.channel.iter().find(|(_, r)| r.waiter == Waiter::Frontend && r.call.id == call);
        if let Some((id, _)) = found {
            self.abandon(id, Reason::Cancelled, members, cx);
        }
    }

    /// Tells the child to stop work on a request. If that was its owner's last on a shared child,
    /// the owner's questions are refused too.
    pub fn abandon(&mut self, id: RequestId, why: Reason, members: &Members, cx: &mut Cx) {
        let Some(owner) = self.channel.abandon(id, why, cx) else { return };
        let is_live = |each: &InFlight| each.waiter != Waiter::Nobody && each.call.owner() == owner;
        if self.session().is_none()
            && self.questions.of(owner).next().is_some()
            && !self.channel.iter().any(|(_, each)| is_live(each))
        {
            self.questions.refuse_for(owner, &self.channel, members, cx);
        }
    }

    /// Gives a parked request to its client's retry. False if the request is gone.
    pub fn unpark(
        &mut self,
        id: RequestId,
        (retry, message): (PoolCall, Message),
        parked: &mut ParkedCalls,
        cx: &mut Cx,
    ) -> bool {
        let Some(owner) = self.channel.unpark(id, retry, message, cx) else { return false };
        self.questions.answer_from_retry(owner, message, &self.channel, cx);
        self.questions.park(id, &mut self.channel, parked, cx);
        true
    }

    /// A session's answer, which counts only if this child's question was put to that session.
    pub fn take_answer(&mut self, owner: Owner, answer: Message, cx: &mut Cx) {
        let Some(id) = answer.get(Field::Id).and_then(Raw::as_u64).map(Id::from_number) else {
            return;
        };
        self.questions.answer(owner, id, answer, &mut self.channel, cx);
        self.input_rounds.answer(owner, id, answer, cx).into_iter().for_each(|r| self.retry(r, cx));
    }

    fn retry(&mut self, Retry(call, request): Retry, cx: &mut Cx) {
        self.channel.write_call(cx.new_id(), call, request.message(), cx);
    }

    /// Passes on a session's notification, if it can concern no other session.
    pub fn take_notification(
        &mut self,
        owner: Owner,
        method: Method,
        message: Message,
        cx: &mut Cx,
    ) {
        let passes = match (method, message.get(Field::Token)) {
            (Method::Progress, token @ Some(_)) => self
                .questions
                .of(owner)
                .any(|asked| asked.request().get(Field::ProgressToken) == token),
            (Method::RootsChanged, _) => self.session().is_some() && !self.channel.is_modern(),
            (method, _) => method == Method::Other,
        };
        if passes && self.info().is_some() && !cx.out.is_child_behind(self.id()) {
            cx.write_to_child(self.id(), message.bytes);
        }
    }

    pub fn set_log_level(&mut self, level: Level, cx: &mut Cx) {
        self.channel.set_log_level(level, cx);
    }

    /// If it is ready, has it watch all that the session subscribes to.
    pub fn watch_for(&mut self, session: SessionId, members: &Members, cx: &mut Cx) {
        let member = members.get(session).filter(|_| self.info().is_some());
        for uri in member.into_iter().flat_map(|member| &member.uris) {
            self.watches.add(session, uri, &mut self.channel, cx);
        }
    }

    /// The session will answer no more, so what it was asked is refused.
    pub fn input_closed(&mut self, session: SessionId, members: &Members, cx: &mut Cx) {
        self.questions.refuse_for(Owner::Session(session), &self.channel, members, cx);
        if self.input_rounds.len() > 0 {
            let fault = self.fault(Reason::Unavailable, "the client left its questions unanswered");
            self.input_rounds.fail(Some(Owner::Session(session)), &fault, cx);
        }
    }

    /// A session that subscribed to `uris` has ended. Its calls are left to finish.
    pub fn session_left<'a>(
        &mut self,
        session: SessionId,
        uris: impl Iterator<Item = &'a String>,
        cx: &mut Cx,
    ) {
        self.orphaned |= self.session() == Some(session);
        uris.for_each(|uri| self.watches.session_left(session, uri, &mut self.channel, cx));
    }

    /// Acts on every deadline that has passed. Returns the handshake's end, if one was that.
    pub fn tick(&mut self, members: &Members, cx: &mut Cx) -> Option<Verdict> {
        for id in self.channel.expire(cx) {
            let Some(InFlight { call, .. }) = self.channel.get(id) else { continue };
            let asked = self.questions.of(call.owner()).next().is_some();
            let awaited = if asked { "answer from the client" } else { "reply" };
            let fault = faults::timeout(self.channel.spec(), awaited);
            log::warn!("{}", fault.message);
            call.fail(&fault, cx);
            self.abandon(id, Reason::Timeout, members, cx);
        }
        self.input_rounds.expire(cx).into_iter().for_each(|retry| self.retry(retry, cx));
        self.questions.expire(&self.channel, members, cx);
        self.watches.tick(&self.channel, cx);
        let Stage::Handshaking(handshake) = &mut self.stage else { return None };
        handshake.tick(&self.channel, cx)
    }

    pub fn report(&self, now: Instant) -> ChildReport {
        let state = match self.stage {
            Stage::Spawning | Stage::Handshaking(_) => ChildState::Starting,
            Stage::Spare | Stage::Ready => ChildState::Ready,
            Stage::Stopping => ChildState::Stopping,
        };
        let uptime = now.saturating_duration_since(self.born);
        ChildReport { pid: self.pid, state, in_flight: self.load(), uptime }
    }

    #[cfg(test)]
    pub fn tables(&self) -> [(&'static str, usize); 3] {
        let calls = ("child calls", self.channel.iter().count() + self.calls());
        [calls, ("questions", self.questions.len()), ("watches", self.watches.len())]
    }
}
