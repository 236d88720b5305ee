//! One child, as its pool speaks to it. [`Child`] gives each frame and each call to the part that
//! it concerns: the handshake, the requests in flight, the questions or the watches.

mod candidates;
mod channel;
mod frames;
mod handshake;
mod local;
mod logs;
mod places;
mod question;
mod questions;
mod unawaited;
mod watches;

use std::sync::Arc;
use std::time::{Duration, Instant};

use channel::{Channel, InFlight, Waiter};
use frames::Frame;
pub use frames::Skipped;
use handshake::Handshake;
pub use handshake::{EraHint, FailureKind, StartFailure, Verdict};
pub use local::{describe_server, is_about_server};
pub use questions::Clients;
use questions::Questions;
use watches::Watches;

use super::members::{Member, Members};
use super::queue::Holder;
use crate::access::CallerId;
use crate::config::Config;
use crate::mcp::{Fault, Level, Method, Reason, ServerInfo, jsonrpc};
use crate::observe::{ChildReport, ChildState};
use crate::route::bridge::{
    ChildCall, InputRounds, ParkedCalls, Retry, Untranslated, forward_reply,
};
use crate::route::lists::ListKind;
use crate::route::{
    Backend, CallId, Change, ChildId, Cx, Id, ListSource, Outcome, Owner, PoolCall, Profile,
    RequestId, SessionId, Stop, faults,
};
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
    /// In session mode, the `initialize` of its session.
    profile: Option<Arc<Profile>>,
    /// In session mode, its session has ended.
    orphaned: bool,
    /// In session mode, it has had a call that may have left something in it.
    has_state: bool,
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
pub enum Effect {
    #[default]
    Nothing,
    HandshakeEnded(Box<Verdict>),
    /// It replied to a client's call.
    Replied {
        slow: bool,
    },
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
            profile: None,
            orphaned: false,
            has_state: false,
        }
    }

    /// Follows a reload that has left it running. Deadlines that are set already stay.
    pub fn revise(&mut self, backend: &Arc<Backend>, cx: &mut Cx) {
        self.source.backend = backend.clone();
        self.channel.revise(backend.spec.clone());
        self.input_rounds.revise(backend.spec.clone());
        cx.out.update_child(self.id(), &backend.spec);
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

    pub fn has_room(&self, who: Holder, config: &Config) -> bool {
        self.channel.has_room(who, config)
    }

    pub fn caught_up(&mut self) {
        self.channel.caught_up();
    }

    /// Whether a client would hear of its end, by a call that fails.
    pub fn is_awaited(&self) -> bool {
        let mut calls = self.channel.live().map(|(_, request)| &request.call);
        self.input_rounds.len() > 0 || calls.any(|call| !call.internal && !call.detached)
    }

    /// The session that will miss this child's state, the first time that this is asked.
    pub fn take_state(&mut self) -> Option<SessionId> {
        self.session().filter(|_| std::mem::take(&mut self.has_state) && !self.orphaned)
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

    pub fn spawned(&mut self, pid: u32, era: EraHint, cx: &mut Cx) {
        self.pid = Some(pid);
        if matches!(self.stage, Stage::Spawning) {
            (self.stage, self.born) = (Stage::Spare, cx.now);
            self.begin_handshake(era, cx);
        }
    }

    /// In session mode, makes it this session's child for good.
    pub fn dedicate(&mut self, session: SessionId, members: &Members, era: EraHint, cx: &mut Cx) {
        self.channel.dedicate(session);
        self.source.session = Some(session);
        self.profile = members.get(session).and_then(|member| member.profile.clone());
        self.begin_handshake(era, cx);
    }

    /// Begins once the child runs and, in session mode, has a session.
    fn begin_handshake(&mut self, era: EraHint, cx: &mut Cx) {
        if self.is_spare()
            && (self.channel.spec().mode.shares_children() || self.session().is_some())
        {
            let handshake = Handshake::begin(era, self.profile.take(), &self.channel, cx);
            self.stage = Stage::Handshaking(handshake);
        }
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
    pub fn stop(&mut self, fault: &Fault, cx: &mut Cx) {
        self.questions.withdraw_all(cx);
        self.input_rounds.fail(None, fault, cx);
        self.channel.close(fault, cx);
        (self.stage, self.watches) = (Stage::Stopping, Watches::default());
        cx.out.stop_child(self.id(), Stop::Gracefully);
    }

    /// Writes a call to this child, which must be ready, unless the answer is known without it.
    pub fn start_call(&mut self, call: PoolCall, members: &mut Members, cx: &mut Cx) {
        let Child { channel, watches, .. } = self;
        if let Some(answer) = local::answer(&call, channel, watches, members, cx) {
            return cx.send_answer(&call, answer.as_deref());
        } else if let Err(fault) = local::check(&call, channel) {
            return cx.send_answer(&call, Err(&fault));
        }
        if let Some(level) = call.client.level {
            channel.set_log_level(level, cx);
        }
        let keep_request = match channel.is_modern() && !call.client.is_modern() {
            true => call.method.may_ask(),
            false => call.method == Method::Subscribe,
        };
        let (mut call, request) = ChildCall::new(call);
        if keep_request && let Err(fault) = call.keep(request.message(), cx) {
            return cx.send_reply(
                call.id,
                fault.render(Some(&call.client_id)),
                Outcome::of(&fault),
            );
        }
        self.has_state |= channel.session().is_some() && ListKind::listed_by(call.method).is_none();
        channel.write_call(call.id.first_request(), call, request.message(), cx);
    }

    /// Handles one line of its stdout.
    pub fn read_line(&mut self, line: &mut [u8], to: &mut Clients, cx: &mut Cx) -> Effect {
        let Child { channel, questions, .. } = self;
        match frames::classify(line, &mut Fields::default()) {
            Frame::Reply(Some(id), reply) => return self.on_reply(id, reply, to, cx),
            Frame::Reply(None, reply) => frames::log_stray_reply(channel.spec(), reply),
            Frame::Request(method, request) => questions.receive(method, request, channel, to, cx),
            Frame::Notification(method, message) => self.on_notification(method, message, to, cx),
            Frame::Batch(all) => {
                let each = all.elements().map(|each| self.read_line(&mut each.0.to_vec(), to, cx));
                let last = each.max_by_key(|effect| !matches!(effect, Effect::Nothing));
                return last.unwrap_or_default();
            }
            Frame::BadReply(id, error, _) if channel.get(id).is_some() => {
                let fault =
                    channel.fault(Reason::BadReply, format!("the reply is not valid: {error}"));
                log::warn!("{}", fault.message);
                self.fail_request(id, &fault, cx);
            }
            Frame::BadReply(.., line) | Frame::Noise(line) => {
                frames::log_noise(channel.spec(), line)
            }
        }
        Effect::Nothing
    }

    /// A line of its stdout was not kept. The call that it answers fails, and so does a question.
    pub fn line_skipped(&mut self, outline: Option<Message>, why: Skipped, cx: &mut Cx) {
        let fault = why.fault(self.channel.spec(), cx);
        log::warn!("{}", fault.message);
        match outline.map(frames::of_message) {
            Some(Frame::Reply(Some(id), _)) => self.fail_request(id, &fault, cx),
            Some(Frame::Request(_, request)) => self.channel.refuse(request, &fault, cx),
            _ => {}
        }
    }

    fn on_reply(&mut self, id: RequestId, reply: Message, to: &mut Clients, cx: &mut Cx) -> Effect {
        let Child { channel, questions, watches, .. } = self;
        if let Stage::Handshaking(handshake) = &mut self.stage {
            let verdict = handshake.on_reply(id, reply, channel, cx);
            return verdict.map(Box::new).map_or(Effect::Nothing, Effect::HandshakeEnded);
        }
        let Some(InFlight { call, waiter, deadline, sequence }) = channel.take(id) else {
            match channel.unawaited_mut().answered(id) {
                Some(Some(sequence)) => questions.exclude((sequence, None), channel, to, cx),
                Some(None) => {}
                None if watches.listen_ended(id, reply.span(Field::Error).is_none(), cx) => {}
                None => frames::log_stray_reply(channel.spec(), reply),
            }
            return Effect::Nothing;
        };
        // With one call fewer, a question that several could have caused may now have one owner.
        questions.exclude((sequence, Some(call.owner())), channel, to, cx);
        if reply.get(Field::ResultType).is_some_and(|kind| kind.is("task")) {
            channel.unawaited_mut().add_task(call.client.caller, cx);
        }
        let (Some(info), spec) = (channel.info(), channel.spec()) else { return Effect::Nothing };
        if let Waiter::Parked(round) = waiter {
            // The child has stopped waiting for answers, and a modern client holds no question.
            questions.take(|question| question.owner() == Some(call.owner()));
            to.parked.keep_reply(round, call, reply, info, cx);
            return Effect::Nothing;
        }
        if call.method == Method::Subscribe {
            watches.on_reply(&call, reply, to.members);
        }
        if let Err(Untranslated(result)) = forward_reply(&call, reply, channel.id(), info, spec, cx)
        {
            let can_answer = to.members.can_answer(call.owner());
            self.input_rounds.begin(call, result, can_answer, cx);
        }
        Effect::Replied { slow: cx.now + spec.timeout > deadline + SLOW_CALL }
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
            (Method::Cancelled, Some(id)) => self.questions.cancel(id, cx),
            (Method::Cancelled | Method::Acknowledged, _) => {}
            _ => logs::forward(method, message, &self.channel, to.members, cx),
        }
    }

    /// Ends one request whose reply cannot be used.
    pub fn fail_request(&mut self, id: RequestId, fault: &Fault, cx: &mut Cx) {
        match self.channel.take(id) {
            Some(InFlight { call, waiter: Waiter::Frontend, .. }) => call.fail(fault, cx),
            Some(_) => {}
            None => drop(self.channel.unawaited_mut().answered(id)),
        }
    }

    /// Gives up a call that the frontend has ended. False if [`Channel::find`] does not find it.
    pub fn cancel(&mut self, call: CallId, search: bool, cx: &mut Cx) -> bool {
        let found = self.channel.find(call, search);
        found.inspect(|&id| self.abandon(id, Reason::Cancelled, cx));
        found.is_some() || self.input_rounds.cancel(call, cx)
    }

    /// Nobody will read the call's reply. False if [`Channel::find`] does not find it.
    pub fn detach(&mut self, call: CallId, search: bool) -> bool {
        let found = self.channel.find(call, search).inspect(|&id| self.channel.detach(id));
        found.is_some() || self.input_rounds.detach(call)
    }

    /// Tells the child to stop work on a request. If that was its owner's last on a shared child,
    /// the owner's questions are refused too.
    pub fn abandon(&mut self, id: RequestId, why: Reason, cx: &mut Cx) {
        let Some(owner) = self.channel.abandon(id, why, cx) else { return };
        if self.session().is_none()
            && self.questions.of(owner).next().is_some()
            && !self.channel.iter().any(|(_, each)| each.call.owner() == owner)
        {
            self.questions.refuse_for(owner, &self.channel, cx);
        }
    }

    /// Whether it still has this request.
    pub fn has_request(&self, id: RequestId) -> bool {
        self.channel.get(id).is_some()
    }

    /// Gives a parked request to its client's retry, and parks it again if questions are left.
    pub fn unpark(&mut self, id: RequestId, retry: PoolCall, calls: &mut ParkedCalls, cx: &mut Cx) {
        let Some(call) = self.channel.unpark(id, cx) else { return };
        let (owner, retry) = (call.owner(), call.take_over(retry));
        self.questions.apply_retry(owner, retry.message(), &self.channel, cx);
        self.questions.park(id, &mut self.channel, calls, cx);
    }

    /// A session's answer, which counts only if this child's question was put to that session.
    pub fn forward_answer(&mut self, owner: Owner, answer: Message, cx: &mut Cx) {
        let Some(id) = answer.get(Field::Id).and_then(Raw::as_u64).map(Id::from_number) else {
            return;
        };
        self.questions.answer(owner, id, answer, &mut self.channel, cx);
        if let Some(retry) = self.input_rounds.answer(owner, id, answer, cx) {
            self.retry(retry, cx);
        }
    }

    fn retry(&mut self, Retry(call, request): Retry, cx: &mut Cx) {
        self.channel.write_call(cx.new_id(), call, request.message(), cx);
    }

    /// Passes on a session's notification, if it can concern no other session.
    pub fn forward_notice(
        &mut self,
        (caller, owner): (CallerId, Owner),
        method: Method,
        message: Message,
        cx: &mut Cx,
    ) {
        let token = message.get(Field::Token);
        let has_token =
            |request: Message| token.is_some() && request.get(Field::ProgressToken) == token;
        let passes = match method {
            Method::Progress => self.questions.of(owner).any(|asked| has_token(asked.request())),
            Method::RootsChanged => self.session().is_some() && !self.channel.is_modern(),
            method => method == Method::Other,
        };
        if passes && self.info().is_some() && !cx.out.is_child_behind(self.id()) {
            cx.write_for(caller, self.id(), message.bytes);
        }
    }

    pub fn set_log_level(&mut self, level: Level, cx: &mut Cx) {
        self.channel.set_log_level(level, cx);
    }

    /// If it is ready, has it watch all that the session subscribes to.
    pub fn watch_for(&mut self, session: SessionId, members: &Members, cx: &mut Cx) {
        let Some(member) = members.get(session).filter(|_| self.info().is_some()) else { return };
        for uri in &member.uris {
            self.watches.add((member.caller(), session), uri, &mut self.channel, cx);
        }
    }

    /// The session will answer no more, so what it was asked is refused.
    pub fn input_closed(&mut self, session: SessionId, cx: &mut Cx) {
        self.questions.refuse_for(Owner::Session(session), &self.channel, cx);
        if self.input_rounds.len() > 0 {
            let cause = "the client left its questions unanswered";
            let fault = self.channel.fault(Reason::Unavailable, cause);
            self.input_rounds.fail(Some(Owner::Session(session)), &fault, cx);
        }
    }

    /// A session has ended. Its calls are left to finish.
    pub fn session_left(&mut self, session: SessionId, member: &Member, cx: &mut Cx) {
        self.orphaned |= self.session() == Some(session);
        for uri in &member.uris {
            self.watches.session_left((member.caller(), session), uri, &mut self.channel, cx);
        }
        // Nobody is left to be told that these are withdrawn.
        for question in self.questions.take(|asked| asked.owner() == Some(Owner::Session(session)))
        {
            question.refuse(&question::client_gone(), &self.channel, cx);
        }
        self.input_closed(session, cx);
    }

    /// Acts on every deadline that has passed. Returns the handshake's end, if one was that.
    pub fn tick(&mut self, cx: &mut Cx) -> Option<Verdict> {
        for id in self.channel.expire(cx) {
            let Some(InFlight { call, .. }) = self.channel.get(id) else { continue };
            let asked = self.questions.of(call.owner()).next().is_some();
            let awaited = if asked { "answer from the client" } else { "reply" };
            let fault = faults::timeout(self.channel.spec(), awaited);
            log::warn!("{}", fault.message);
            call.fail(&fault, cx);
            self.abandon(id, Reason::Timeout, cx);
        }
        self.input_rounds.expire(cx).into_iter().for_each(|retry| self.retry(retry, cx));
        self.questions.expire(&self.channel, cx);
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
        let calls = ("child calls", self.channel.unawaited().len() + self.calls());
        [calls, ("questions", self.questions.len()), ("watches", self.watches.len())]
    }
}
