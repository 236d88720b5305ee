//! One child, from its spawn until it is stopped. [`Child`] gives each of its lines to the handshake
//! in its [`Stage`], or to the [`Conversation`].

mod candidates;
mod channel;
mod conversation;
mod effect;
mod frames;
mod handshake;
mod lists;
mod local;
mod logs;
mod question;
mod questions;
mod recovery;
mod roots;
mod stage;
mod tasks;
mod unaddressed;
mod unawaited;
mod verdict;
mod watches;

use std::sync::Arc;
use std::time::Instant;

pub use conversation::Conversation;
pub use effect::Effect;
pub use frames::Skipped;
use frames::{Frame, Warnings};
use handshake::Handshake;
pub use local::{describe_server, is_about_server, may_leave_state};
pub use questions::Clients;
use recovery::Recovery;
use stage::Stage;
pub use verdict::{EraHint, FailureKind, StartFailure, Verdict};

use super::members::{Member, Members};
use super::queue::Holder;
use crate::config::Config;
use crate::mcp::{Fault, Method, Reason, ServerInfo, jsonrpc};
use crate::observe::ChildReport;
use crate::route::{
    Backend, Change, ChildId, Cx, Id, ListSource, RequestId, SessionId, Stop, faults,
};
use crate::wire::{Field, Fields, Message, OwnedMessage, ScanError, salvage_id};

pub struct Child {
    conversation: Conversation,
    stage: Stage,
    pid: Option<u32>,
    born: Instant,
    source: ListSource,
    /// It is stopped once it has no call: its session has ended, or it was opened in the wrong era.
    orphaned: bool,
    recovery: Recovery,
    warnings: Warnings,
}

impl Child {
    pub fn new(id: ChildId, source: ListSource, now: Instant) -> Child {
        let conversation = Conversation::new(id, &source.backend);
        let (stage, pid, orphaned, recovery, warnings) = Default::default();
        Child { conversation, stage, pid, born: now, source, orphaned, recovery, warnings }
    }

    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    pub fn conversation_mut(&mut self) -> &mut Conversation {
        &mut self.conversation
    }

    /// Follows a reload that has left it running. Deadlines that are set already stay.
    pub fn revise(&mut self, backend: &Arc<Backend>, cx: &mut Cx) {
        self.source.backend = backend.clone();
        self.conversation.revise(backend, cx);
        cx.out.update_child(self.id(), &backend.spec);
    }

    pub fn id(&self) -> ChildId {
        self.conversation.channel().id()
    }

    pub fn born(&self) -> Instant {
        self.born
    }

    /// What it said in its handshake. `None` unless it is ready.
    pub fn info(&self) -> Option<&Arc<ServerInfo>> {
        self.conversation.channel().info()
    }

    /// In session mode, the one session that it serves.
    pub fn session(&self) -> Option<SessionId> {
        self.conversation.channel().session()
    }

    /// How many calls count against its `max-in-flight`.
    pub fn load(&self) -> usize {
        self.conversation.channel().load()
    }

    pub fn has_room(&self, who: Holder, config: &Config) -> bool {
        self.conversation.channel().has_room(who, config)
    }

    pub fn is_spare(&self) -> bool {
        self.stage.is_spare()
    }

    pub fn is_stopping(&self) -> bool {
        self.stage.is_stopping()
    }

    pub fn is_orphan(&self) -> bool {
        self.orphaned && !self.is_stopping()
    }

    pub fn handshake(&self) -> Option<&Handshake> {
        self.stage.handshake()
    }

    /// How to open the next child, if our handshake may be why this one ended.
    pub fn hint_after_exit(&self, cx: &Cx) -> Option<EraHint> {
        self.handshake()?.hint_after_exit(self.conversation.channel(), cx)
    }

    /// Whether it was taken for legacy only for its silence.
    pub fn may_be_modern(&self) -> bool {
        self.stage.has_late_probe()
    }

    pub fn spawned(&mut self, pid: u32, era: EraHint, cx: &mut Cx) {
        self.pid = Some(pid);
        if self.stage.spawned(era, self.conversation.channel(), cx) {
            self.born = cx.now;
        }
    }

    /// In session mode, makes it this session's child for good.
    pub fn dedicate(&mut self, session: SessionId, members: &Members, era: EraHint, cx: &mut Cx) {
        self.conversation.dedicate(session);
        self.source.session = Some(session);
        let profile = members.get(session).and_then(|member| member.profile.clone());
        self.stage.dedicate(profile, era, self.conversation.channel(), cx);
    }

    pub fn become_ready(&mut self, info: Arc<ServerInfo>, cx: &mut Cx) {
        let (server, pid) = (&self.conversation.channel().spec().name, self.pid.unwrap_or(0));
        let ServerInfo { name, version, revision, .. } = &*info;
        log::info!("server {server:?}: child {pid} ready ({name} {version}, {revision})");
        if !info.flaws.is_empty() {
            let flaws = info.flaws.join("; ");
            let cause = format_args!("its handshake has flaws: {flaws}");
            self.source.backend.warn_once("handshake flaws", cause);
        }
        if !revision.is_modern() {
            cx.write_to_child(self.id(), &jsonrpc::notification(Method::Initialized, None));
        }
        cx.out.child_ready(self.id());
        self.stage.become_ready();
        self.conversation.open(info, cx);
        cx.send_change(self.source.clone(), Change::ChildReady);
    }

    /// Fails its calls with `fault`, withdraws its questions and stops the process.
    pub fn stop(&mut self, fault: &Fault, cx: &mut Cx) {
        if self.info().is_some() {
            cx.send_change(self.source.clone(), Change::ChildGone);
        }
        self.conversation.close(fault, cx);
        self.stage.stop();
        cx.out.stop_child(self.id(), Stop::Gracefully);
    }

    /// Handles one line of its stdout.
    pub fn read_line(&mut self, line: &mut [u8], to: &mut Clients, cx: &mut Cx) -> Effect {
        match frames::classify(line, &mut Fields::default()) {
            Ok(frame) => self.read_frame(frame, to, cx),
            Err(line) => self.recover(line, to, cx),
        }
    }

    #[inline(always)]
    fn read_frame(&mut self, frame: Frame, to: &mut Clients, cx: &mut Cx) -> Effect {
        let Child { conversation, source, warnings, .. } = self;
        match frame {
            Frame::Reply(reply) => return self.on_reply(reply, to, cx),
            Frame::Request(method, request) => conversation.on_request(method, request, to, cx),
            Frame::Notification(
                list @ (Method::ToolsChanged | Method::PromptsChanged | Method::ResourcesChanged),
                _,
            ) => {
                conversation.list_changed(list);
                cx.send_change(source.clone(), Change::List(list));
            }
            Frame::Notification(method, it) => conversation.on_notification(method, it, to, cx),
            Frame::Batch(all) => {
                let each = all.elements().map(|each| self.read_line(&mut each.0.to_vec(), to, cx));
                return Effect::chief(each);
            }
            Frame::Noise(line) => frames::log_noise(&source.backend.spec, line, warnings, cx.now),
        }
        Effect::Nothing
    }

    #[inline(always)]
    fn on_reply(&mut self, reply: Message, to: &mut Clients, cx: &mut Cx) -> Effect {
        let Some(id) = self.id_of(reply) else {
            if let Some((it, error)) = self.stage.handshake_mut().zip(reply.get(Field::Error)) {
                it.on_unaddressed(error, self.conversation.channel(), cx);
            }
            self.conversation.on_unaddressed(reply, to, cx);
            return Effect::Nothing;
        };
        self.recovery.on_reply(id);
        if let Some(effect) = self.stage.on_reply(id, reply, self.conversation.channel(), cx) {
            self.orphaned |= matches!(effect, Effect::ProvedModern(_));
            return effect;
        }
        let slow = self.conversation.on_reply(id, reply, to, cx);
        slow.map_or(Effect::Nothing, |slow| Effect::Replied { slow })
    }

    #[inline]
    fn id_of(&self, reply: Message) -> Option<RequestId> {
        self.conversation.channel().read_echo(reply.get(Field::Id)?)
    }

    #[cold]
    fn recover(&mut self, line: &[u8], to: &mut Clients, cx: &mut Cx) -> Effect {
        let Child { conversation, stage, recovery, .. } = self;
        if memchr::memmem::find(line, b"list_changed").is_some() {
            conversation.forget_lists();
        }
        let awaited = |id| is_awaited(id, stage, conversation);
        match recovery.read(line, conversation.channel(), awaited, cx) {
            Ok(all) => Effect::chief(
                all.iter().map(|each| self.read_frame(frames::of_message(each.message()), to, cx)),
            ),
            Err(error) => self.reject(line, error, cx),
        }
    }

    /// Skips a line that holds no message, and fails the request that it was certainly to answer.
    fn reject(&mut self, line: &[u8], error: ScanError, cx: &mut Cx) -> Effect {
        let (spec, id) = (&self.source.backend.spec, salvage_id(line).map(Id::from_number));
        let Some(id) = id.filter(|&id| is_awaited(id, &self.stage, &self.conversation)) else {
            frames::log_noise(spec, line, &mut self.warnings, cx.now);
            return Effect::Nothing;
        };
        let cause = format!("the reply is not valid: {error}");
        let fault = faults::of_server(spec, Reason::BadReply, &cause);
        self.warnings.warn(cx.now, format_args!("{}", fault.message));
        if let Some(handshake) = self.stage.handshake_mut() {
            let verdict = handshake.on_bad_reply(id, cause, self.conversation.channel(), cx);
            return Effect::of(verdict);
        }
        self.conversation.fail_request(id, &fault, cx);
        Effect::Nothing
    }

    /// The replies that were held back, and are now to be read as lines.
    pub fn release_replies(&mut self, has_ended: bool, cx: &mut Cx) -> Vec<OwnedMessage> {
        self.recovery.release(has_ended, cx)
    }

    /// A line of its stdout was not kept. What it answers fails, and so does a question.
    pub fn skip_line(&mut self, outline: Option<Message>, why: Skipped, cx: &mut Cx) -> Effect {
        self.conversation.forget_lists();
        let (reason, cause) = why.explain(self.conversation.channel().spec(), cx);
        let fault = self.conversation.channel().fault(reason, &cause);
        self.warnings.warn(cx.now, format_args!("{}", fault.message));
        match outline.map(frames::of_message) {
            // A handshake has no deadline, and would wait for ever.
            Some(Frame::Reply(..)) | None if self.handshake().is_some() => {
                let (message, kind) = (cause, FailureKind::Transient);
                let failure = StartFailure { message, reason: None, kind };
                return Effect::of(Some(Verdict::Failed(failure)));
            }
            Some(Frame::Reply(reply)) => {
                if let Some(id) = self.id_of(reply) {
                    self.conversation.fail_request(id, &fault, cx);
                }
            }
            Some(Frame::Request(_, request)) => {
                self.conversation.channel().refuse(request, &fault, cx)
            }
            _ => {}
        }
        Effect::Nothing
    }

    /// A session has ended. Its calls are left to finish.
    pub fn session_left(&mut self, session: SessionId, member: &Member, cx: &mut Cx) {
        self.orphaned |= self.session() == Some(session);
        self.conversation.session_left(session, member, cx);
    }

    /// Acts on every deadline that has passed. Returns the handshake's end, if one was that.
    pub fn tick(&mut self, cx: &mut Cx) -> Option<Verdict> {
        self.conversation.tick(cx);
        self.stage.handshake_mut()?.tick(self.conversation.channel(), cx)
    }

    pub fn report(&self, now: Instant) -> ChildReport {
        let uptime = now.saturating_duration_since(self.born);
        ChildReport { pid: self.pid, state: self.stage.state(), in_flight: self.load(), uptime }
    }
}

/// Whether the handshake or a client waits for the reply to this request.
fn is_awaited(id: RequestId, stage: &Stage, conversation: &Conversation) -> bool {
    stage.handshake().map_or_else(|| conversation.has_request(id), |it| it.awaits(id))
}
