//! What is under way with a child that has shaken hands. [`Conversation`] gives each message and
//! each call to the part that it concerns: the requests in flight, the questions or the watches.

use std::sync::Arc;
use std::time::Duration;

use super::channel::{Channel, InFlight, Waiter};
use super::frames::Warnings;
use super::lists::RepeatedLists;
use super::question::client_gone;
use super::questions::{Clients, Questions};
use super::roots::{self, Roots};
use super::tasks::{self, TaskRuns};
use super::unaddressed::Unaddressed;
use super::watches::Watches;
use super::{frames, local, logs};
use crate::access::CallerId;
use crate::mcp::{Fault, Level, Method, Reason, ServerInfo, jsonrpc};
use crate::route::bridge::{
    ChildCall, InputRounds, ParkedCalls, Retry, Untranslated, forward_reply,
};
use crate::route::pool::members::{Member, Members};
use crate::route::{
    Backend, CallId, ChildId, Cx, Id, Owner, PoolCall, RequestId, SessionId, ToFrontend, faults,
};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// A call that takes this long dwarfs the cost of crossing loops.
const SLOW_CALL: Duration = Duration::from_millis(5);

pub struct Conversation {
    channel: Channel,
    questions: Questions,
    roots: Roots,
    watches: Watches,
    lists: RepeatedLists,
    input_rounds: InputRounds,
    tasks: TaskRuns,
    unaddressed: Unaddressed,
    /// In session mode, it has had a call that may have left something in the child.
    has_state: bool,
    warnings: Warnings,
}

impl Conversation {
    pub(super) fn new(id: ChildId, backend: &Arc<Backend>) -> Conversation {
        let (channel, input_rounds) =
            (Channel::new(id, backend.clone()), InputRounds::new(backend.spec.clone()));
        let (questions, roots, watches, lists, tasks, unaddressed, has_state, warnings) =
            Default::default();
        Conversation {
            channel,
            questions,
            roots,
            watches,
            lists,
            input_rounds,
            tasks,
            unaddressed,
            has_state,
            warnings,
        }
    }

    pub(super) fn channel(&self) -> &Channel {
        &self.channel
    }

    pub(super) fn dedicate(&mut self, session: SessionId) {
        self.channel.dedicate(session);
    }

    pub(super) fn revise(&mut self, backend: &Arc<Backend>, cx: &mut Cx) {
        let has_new_roots = self.channel.spec().roots() != backend.spec.roots();
        self.channel.revise(backend.clone());
        self.input_rounds.revise(backend.spec.clone());
        self.lists = RepeatedLists::default();
        if has_new_roots {
            self.roots.changed(&self.channel, cx);
        }
    }

    pub(super) fn open(&mut self, info: Arc<ServerInfo>, cx: &mut Cx) {
        if crate::mcp::tasks::are_offered(&info) {
            self.channel.backend().note_legacy_tasks();
        }
        self.channel.open(info);
        if !self.channel.is_modern() {
            // That is `notifications/initialized`.
            self.unaddressed.wrote_own_notice(&self.channel);
        }
        if roots::shared_by(&self.channel).is_some() {
            self.roots.settle(cx);
        }
        self.watches.open_listens(&self.channel, cx);
    }

    /// Fails its calls with `fault`, and withdraws its questions.
    pub(super) fn close(&mut self, fault: &Fault, cx: &mut Cx) {
        self.questions.withdraw_all(cx);
        self.input_rounds.fail(None, fault, cx);
        self.channel.close(fault, cx);
        (self.roots, self.watches, self.lists, self.tasks, self.unaddressed) = Default::default();
    }

    /// The session that will miss the child's state, the first time that this is asked.
    pub fn take_state(&mut self) -> Option<SessionId> {
        self.channel.session().filter(|_| std::mem::take(&mut self.has_state))
    }

    pub(super) fn on_request(
        &mut self,
        method: Method,
        request: Message,
        to: &mut Clients,
        cx: &mut Cx,
    ) {
        self.lists.child_asked(method);
        match method == Method::Roots && roots::shared_by(&self.channel).is_some() {
            true => self.roots.on_request(request, &self.channel, cx),
            false => self.questions.receive(method, request, &mut self.channel, to, cx),
        }
    }

    pub(super) fn list_changed(&mut self, notice: Method) {
        self.lists.changed(notice);
    }

    /// A line that may announce a change cannot be read as it stands.
    pub(super) fn forget_lists(&mut self) {
        self.lists = RepeatedLists::default();
    }

    /// Whether it is taking in its roots, which a call must not overtake.
    pub fn is_settling(&self) -> bool {
        self.roots.is_settling()
    }

    /// Its load, and the calls whose clients are being asked for input.
    pub fn calls(&self) -> usize {
        self.channel.load() + self.input_rounds.len()
    }

    /// What the child has written is being left unread, so its calls are not silent.
    pub fn held_back(&mut self, cx: &mut Cx) {
        self.channel.extend_deadlines(None, cx);
    }

    pub fn caught_up(&mut self) {
        self.channel.caught_up();
    }

    /// Whether a client would hear of its end, by a call that fails. A list does not count,
    /// since a client fetches one by itself.
    pub fn is_awaited(&self) -> bool {
        let mut calls = self.channel.live().map(|(_, request)| &request.call);
        self.input_rounds.len() > 0
            || calls.any(|call| local::may_leave_state(call.method) && !call.detached)
    }

    pub fn has_watches(&self) -> bool {
        self.watches.len() > 0
    }

    /// Writes a call to this child, which must be ready, unless the answer is known without it.
    pub fn start_call(&mut self, mut call: PoolCall, members: &mut Members, cx: &mut Cx) {
        let Conversation { channel, watches, lists, tasks, .. } = self;
        if call.method.is_list()
            && let Some(result) = lists.answer(&call, channel, cx.now)
        {
            return cx.send_to_frontend(call.id, ToFrontend::Repeated(call.id, result));
        } else if let Some(answer) = local::answer(&call, channel, watches, members, cx) {
            return cx.send_answer(&call, answer.as_deref());
        } else if let Err(fault) = local::check(&call, channel) {
            return cx.send_answer(&call, Err(&fault));
        } else if call.as_task
            && let Err(fault) = tasks.prepare(&mut call, channel)
        {
            return cx.send_answer(&call, Err(&fault));
        }
        if let Some(level) = call.client.level {
            channel.set_log_level(level, cx);
        }
        let keep_request = match channel.is_modern() && !call.client.is_modern() {
            true => call.method.may_ask(),
            false => call.method == Method::Subscribe,
        };
        let (mut call, request) =
            (channel.spares().boxed(|| ChildCall::new(&mut call)), &call.request);
        if keep_request && let Err(fault) = call.keep(request.message(), cx) {
            return call.refuse(&fault, cx);
        }
        self.has_state |= channel.session().is_some() && local::may_leave_state(call.method);
        channel.write_call(call.id.first_request(), call, request.message(), cx);
    }

    /// A reply with no id of ours. It ends a call only if it is an error that no other can own.
    #[cold]
    pub(super) fn on_unaddressed(&mut self, reply: Message, to: &mut Clients, cx: &mut Cx) {
        let is_error = reply.get(Field::Error).is_some_and(Raw::is_object);
        if !is_error || reply.get(Field::Id).is_some_and(|id| !id.is_null()) {
            return frames::log_stray_reply(self.channel.spec(), reply);
        }
        // A modern child's listens are unanswered requests, and name what clients subscribe to.
        let has_others = self.channel.is_modern() && self.has_watches();
        if let Some((id, error)) = self.unaddressed.on_error(reply, has_others, &self.channel, cx) {
            self.on_reply(id, error.message(), to, cx);
        }
    }

    /// If that was the reply to a client's call, returns whether the call was slow.
    #[inline(always)]
    pub(super) fn on_reply(
        &mut self,
        id: RequestId,
        reply: Message,
        to: &mut Clients,
        cx: &mut Cx,
    ) -> Option<bool> {
        let Conversation { channel, questions, watches, tasks, .. } = self;
        let id = if tasks.is_used() { tasks.on_reply(id, reply, channel, cx)? } else { id };
        let is_unfinished = reply.get(Field::Error).is_some_and(may_still_run);
        let Some(InFlight { call, waiter, deadline, sequence }) = channel.take(id) else {
            return self.on_unawaited_reply(id, reply, is_unfinished, to, cx);
        };
        if is_unfinished {
            channel.note_abandoned(id, sequence, &call, cx);
        } else {
            // With one call fewer, a question that several could have caused may now have one owner.
            questions.exclude((sequence, Some(call.owner())), channel, to, cx);
        }
        if call.method.is_task() || reply.get(Field::ResultType).is_some_and(|it| it.is("task")) {
            channel.note_task(call.client.caller, cx);
        }
        let (info, spec) = (channel.info()?, channel.spec());
        if let Waiter::Parked(round) = waiter {
            // The child has stopped waiting for answers, and a modern client holds no question.
            questions.take(|question| question.owner() == Some(call.owner()));
            to.parked.keep_reply(round, call.into_inner(), reply, info, cx);
            return None;
        }
        if call.method == Method::Subscribe {
            watches.on_reply(&call, reply, to.members);
        }
        let is_list = call.method == Method::ToolsList;
        let plain = is_list.then(|| tasks::plain_list(&call, reply, channel)).flatten();
        let reply = plain.as_ref().map_or(reply, OwnedMessage::message);
        if call.method.is_list() {
            self.lists.on_reply(id, &call, reply, info, cx);
        }
        if let Err(Untranslated(result)) = forward_reply(&call, reply, channel.id(), info, spec, cx)
        {
            let can_answer = to.members.can_answer(call.owner());
            self.input_rounds.begin(call.into_inner(), result, can_answer, cx);
        } else {
            channel.spares().recycle(call);
        }
        Some(cx.now + channel.spec().timeout > deadline + SLOW_CALL)
    }

    /// A reply to an abandoned call, to a request of our own, or to nothing.
    #[cold]
    #[inline(never)]
    fn on_unawaited_reply(
        &mut self,
        id: RequestId,
        reply: Message,
        is_unfinished: bool,
        to: &mut Clients,
        cx: &mut Cx,
    ) -> Option<bool> {
        let Conversation { channel, questions, watches, .. } = self;
        match (!is_unfinished).then(|| channel.unawaited_mut().answered(id)).flatten() {
            Some(Some(sequence)) => questions.exclude((sequence, None), channel, to, cx),
            Some(None) => {}
            None if watches.listen_ended(id, reply.span(Field::Error).is_none(), cx) => {}
            None => match self.unaddressed.on_reply(id, channel) {
                Some((id, error)) => return self.on_reply(id, error.message(), to, cx),
                None => frames::log_stray_reply(channel.spec(), reply),
            },
        }
        None
    }

    pub(super) fn on_notification(
        &mut self,
        method: Method,
        message: Message,
        to: &Clients,
        cx: &mut Cx,
    ) {
        match (method, message.get(Field::RequestId)) {
            (Method::Progress, _) => self.channel.forward_progress(message, cx),
            (Method::ResourceUpdated, _) => self.watches.forward_update(message, &self.channel, cx),
            // A modern child sends no requests, so it can cancel only one of our listens.
            (Method::Cancelled, Some(id)) if self.channel.is_modern() => {
                Id::from_echo(id).map(|id| self.watches.listen_ended(id, true, cx));
            }
            (Method::Cancelled, Some(id)) => {
                self.roots.cancel(id);
                self.questions.cancel(id, cx);
            }
            (Method::Cancelled | Method::Acknowledged, _) => {}
            _ if self.tasks.on_status(message, &mut self.channel, cx) => {}
            _ => logs::forward(method, message, &self.channel, to.members, cx),
        }
    }

    /// Ends one request whose reply cannot be used.
    pub(super) fn fail_request(&mut self, id: RequestId, fault: &Fault, cx: &mut Cx) {
        let id = self.tasks.end(id);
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
        self.tasks.cancel(id, why, &mut self.channel, cx);
        let Some(owner) = self.channel.abandon(id, why, cx) else { return };
        self.unaddressed.wrote_own_notice(&self.channel);
        if self.channel.session().is_none()
            && self.questions.of(owner).next().is_some()
            && !self.channel.iter().any(|(_, each)| each.call.owner() == owner)
        {
            self.questions.refuse_for(owner, &self.channel, cx);
        }
    }

    /// Whether it still has this request.
    pub fn has_request(&self, id: RequestId) -> bool {
        self.channel.get(self.tasks.call_of(id)).is_some()
    }

    /// Gives a parked request to its client's retry, and parks it again if questions are left.
    pub fn unpark(&mut self, id: RequestId, retry: PoolCall, calls: &mut ParkedCalls, cx: &mut Cx) {
        let Some(call) = self.channel.unpark(id, cx) else { return };
        let (owner, retry) = (call.owner(), call.take_over(retry));
        self.unaddressed.wrote_for_client(&self.channel);
        self.questions.apply_retry(owner, retry.message(), &self.channel, cx);
        self.questions.park(id, &mut self.channel, calls, cx);
    }

    /// A session's answer, which counts only if this child's question was put to that session.
    pub fn forward_answer(&mut self, owner: Owner, answer: Message, cx: &mut Cx) {
        let Some(id) = answer.get(Field::Id).and_then(Id::from_echo) else { return };
        if self.questions.answer(owner, id, answer, &mut self.channel, cx) {
            self.unaddressed.wrote_for_client(&self.channel);
        }
        if let Some(retry) = self.input_rounds.answer(owner, id, answer, cx) {
            self.retry(retry, cx);
        }
    }

    fn retry(&mut self, Retry(call, request): Retry, cx: &mut Cx) {
        let call = self.channel.spares().boxed(|| call);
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
            Method::RootsChanged => self.channel.session().is_some() && !self.channel.is_modern(),
            method => method == Method::Other,
        };
        if passes && self.channel.info().is_some() && !cx.out.is_child_behind(self.channel.id()) {
            self.channel.write_notice(message, caller, cx);
            self.unaddressed.wrote_for_client(&self.channel);
        }
    }

    pub fn set_log_level(&mut self, level: Level, cx: &mut Cx) {
        self.channel.set_log_level(level, cx);
    }

    /// If it is ready, has it watch all that the session subscribes to.
    pub fn watch_for(&mut self, session: SessionId, members: &Members, cx: &mut Cx) {
        let Some(member) = members.get(session).filter(|_| self.channel.info().is_some()) else {
            return;
        };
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

    pub(super) fn session_left(&mut self, session: SessionId, member: &Member, cx: &mut Cx) {
        self.has_state &= self.channel.session() != Some(session);
        for uri in &member.uris {
            self.watches.session_left((member.caller(), session), uri, &mut self.channel, cx);
        }
        // Nobody is left to be told that these are withdrawn.
        for question in self.questions.take(|asked| asked.owner() == Some(Owner::Session(session)))
        {
            question.refuse(&client_gone(), &self.channel, cx);
        }
        self.input_closed(session, cx);
    }

    #[cfg(test)]
    pub fn tables(&self) -> [(&'static str, usize); 3] {
        let calls =
            ("child calls", self.channel.unawaited().len() + self.tasks.len() + self.calls());
        [calls, ("questions", self.questions.len()), ("watches", self.watches.len())]
    }

    /// Acts on every deadline that has passed.
    pub(super) fn tick(&mut self, cx: &mut Cx) {
        for id in self.channel.expire(cx) {
            let Some(InFlight { call, .. }) = self.channel.get(id) else { continue };
            let asked = self.questions.of(call.owner()).next().is_some();
            let awaited = if asked { "answer from the client" } else { "reply" };
            let fault = faults::timeout(self.channel.spec(), awaited);
            self.warnings.warn(cx.now, format_args!("{}", fault.message));
            call.fail(&fault, cx);
            self.abandon(id, Reason::Timeout, cx);
        }
        self.input_rounds.expire(cx).into_iter().for_each(|retry| self.retry(retry, cx));
        self.questions.expire(&self.channel, cx);
        self.lists.expire(cx);
        self.roots.tick(&self.channel, cx);
        self.watches.tick(&self.channel, cx);
    }
}

/// Whether the error is one that a relay, or another standpipe, gives in place of a reply that it
/// could not get. The remote server may then still be at work on the call.
fn may_still_run(error: Raw) -> bool {
    let status = || error.get("data")?.get("status")?.as_u64();
    jsonrpc::own_reason(error).is_some_and(|reason| {
        reason.is_child_failure()
            || matches!(reason, Reason::BadReply | Reason::TooLarge)
            || status() >= Some(500)
    })
}
