//! The questions that one child has asked and had no answer to, with their deadlines. Only a
//! question's owner can answer it.

use std::time::{Duration, Instant};

use super::candidates::sole_caller;
use super::channel::{Channel, Waiter};
use super::frames::Warnings;
use super::question::{Question, client_gone, unknown_owner};
use super::unawaited::RECENT;
use crate::access::CallerId;
use crate::mcp::jsonrpc::{self, id_of};
use crate::mcp::{Fault, Method, Reason};
use crate::route::bridge::ParkedCalls;
use crate::route::pool::members::Members;
use crate::route::{Cx, Id, Map, Owner, QuestionId, RequestId, faults};
use crate::wire::{Field, Message, Raw};

/// How long a question waits for replies to leave it with one possible owner.
const UNCERTAIN: Duration = Duration::from_secs(5);
/// For each caller.
const MAX_QUESTIONS: usize = 1024;
/// How many bytes of requests are answered while the child does not read the answers.
const MAX_UNHEARD: usize = 256 * 1024;

#[derive(Default)]
pub struct Questions {
    open: Vec<Open>,
    /// How much the child has asked since it fell behind with its input.
    unheard: usize,
    warnings: Warnings,
}

/// A question, and when it is refused.
type Open = (Question, Instant);

/// The parts of a pool that know who can be asked.
pub struct Clients<'a> {
    pub members: &'a mut Members,
    pub parked: &'a mut ParkedCalls,
}

impl Questions {
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn of(&self, owner: Owner) -> impl Iterator<Item = &Question> {
        let all = self.open.iter().map(|(question, _)| question);
        all.filter(move |question| question.owner() == Some(owner))
    }

    pub fn take(&mut self, mut which: impl FnMut(&Question) -> bool) -> Vec<Question> {
        self.open.extract_if(.., |(each, _)| which(each)).map(|(question, _)| question).collect()
    }

    /// A request from the child.
    pub fn receive(
        &mut self,
        method: Method,
        request: Message,
        channel: &mut Channel,
        to: &mut Clients,
        cx: &mut Cx,
    ) {
        let is_behind = cx.out.is_child_behind(channel.id());
        self.unheard = if is_behind { self.unheard + request.bytes.len() } else { 0 };
        if self.unheard > MAX_UNHEARD {
            return log::debug!(
                "server {:?}: skipped a request of a deaf child",
                channel.spec().name
            );
        } else if method == Method::Ping {
            return cx.write_to_child(channel.id(), &jsonrpc::result(id_of(request), b"{}"));
        }
        let caller = self.admit(method, channel, to.members, cx.now);
        match caller.and_then(|caller| Question::new(method, request, caller, channel, cx)) {
            Ok(question) => self.place((question, cx.after(UNCERTAIN)), channel, to, cx),
            Err(fault) => channel.refuse(request, &fault, cx),
        }
    }

    /// The caller whose question it is, unless it must be refused at once.
    fn admit(
        &mut self,
        method: Method,
        channel: &Channel,
        all: &Members,
        now: Instant,
    ) -> Result<CallerId, Fault> {
        let unknown = |cause| Err(Fault::new(Reason::UnknownMethod, cause));
        if method == Method::Roots && channel.session().is_none() {
            return unknown(match channel.spec().sharing {
                Some(_) => "the client has no roots, or they are withheld (--scope user)",
                None => "a shared child is offered no roots; use --mode session",
            });
        } else if channel.is_modern() {
            return unknown("a 2026-07-28 server sends no requests; see --child-revision");
        }
        // A later reply would settle nothing between callers, since a tool may ask and then give up.
        let own = channel.session().and_then(|session| all.lane(session)).map(|lane| lane.caller);
        let caller = own.or_else(|| sole_caller(channel)).ok_or_else(|| {
            let window = humantime::format_duration(channel.spec().timeout.max(RECENT));
            let why = format!(
                "calls of several callers could have caused it, counting those cancelled or timed \
                 out in the last {window}"
            );
            let fault = unknown_owner(&why, "--mode caller", channel);
            self.log_refusal(method, &fault, channel, now);
            fault
        })?;
        if self.open.iter().filter(|(each, _)| each.caller() == caller).count() >= MAX_QUESTIONS {
            let cause = format!("{MAX_QUESTIONS} questions are unanswered");
            return Err(Fault::new(Reason::Overloaded, cause));
        }
        Ok(caller)
    }

    /// Delivers the question, refuses it, or keeps it until its owner is certain.
    fn place(
        &mut self,
        (mut question, deadline): Open,
        channel: &mut Channel,
        to: &mut Clients,
        cx: &mut Cx,
    ) {
        let recipient = match question.find_recipient(channel, to.members) {
            Ok(Some(recipient)) => recipient,
            Ok(None) => return self.open.push((question, deadline)),
            Err(fault) => return question.refuse(&fault, channel, cx),
        };
        let is_live = |&id: &_| channel.get(id).is_some_and(|r| r.waiter == Waiter::Frontend);
        let to_park = recipient.request.filter(|_| recipient.revision.is_modern()).filter(is_live);
        if to_park.is_some() && to.parked.is_full(question.caller()) {
            let fault = Fault::new(Reason::Overloaded, "too many calls are waiting for answers");
            return question.refuse(&fault, channel, cx);
        }
        question.deliver(&recipient, channel, cx);
        self.open.push((question, cx.after(channel.spec().timeout)));
        channel.extend_deadlines(Some(recipient.owner), cx);
        if let Some(id) = to_park {
            self.park(id, channel, to.parked, cx);
        }
    }

    /// Parks a modern client's call, if it has questions to answer.
    pub fn park(&self, id: RequestId, channel: &mut Channel, calls: &mut ParkedCalls, cx: &mut Cx) {
        let Some(call) = channel.get(id).map(|request| &request.call) else { return };
        let requests = self.of(call.owner()).map(|question| {
            let params = question.params_for(call.client.revision).unwrap_or_else(|| b"{}".into());
            (question.id().to_string(), (question.method(), params))
        });
        let requests: Vec<_> = requests.collect();
        if !requests.is_empty() {
            let deadline = cx.after(channel.spec().timeout);
            let round = calls.park(call, (channel.id(), id), &requests, deadline, cx);
            channel.park(id, round);
        }
    }

    /// The child has finished a request, which so caused none of the questions that one caller's
    /// sessions still contend for. This does not follow if the child was told to give it up.
    /// `owner` is `None` for a request of our own.
    pub fn exclude(
        &mut self,
        (sequence, owner): (u64, Option<Owner>),
        channel: &mut Channel,
        to: &mut Clients,
        cx: &mut Cx,
    ) {
        if self.open.is_empty() {
            return;
        }
        // After a stall the reply can come before the tick, and be the child's own timeout.
        self.expire(channel, cx);
        let settled = self.open.extract_if(.., |(each, _)| each.exclude(sequence, owner));
        for each in settled.collect::<Vec<_>>() {
            self.place(each, channel, to, cx);
        }
    }

    /// Writes a session's answer to the child, if `owner` was asked question `id`. False if not.
    pub fn answer(
        &mut self,
        owner: Owner,
        id: QuestionId,
        answer: Message,
        channel: &mut Channel,
        cx: &mut Cx,
    ) -> bool {
        let asked = self.take(|question| question.id() == id && question.owner() == Some(owner));
        for question in &asked {
            if let Some(result) = answer.get(Field::Result) {
                question.answer(result, channel, cx);
            } else {
                let error = Raw(answer.bytes).edit(&[("id", Some(id_of(question.request())))]);
                question.write_answer(&error, channel, cx);
            }
            channel.extend_deadlines(Some(owner), cx);
        }
        !asked.is_empty()
    }

    /// Writes to the child the answers that a modern client's retry brings.
    pub fn apply_retry(&mut self, owner: Owner, retry: Message, channel: &Channel, cx: &mut Cx) {
        let answers = retry.get(Field::InputResponses).into_iter().flat_map(Raw::members);
        let mut asked: Map<_, _> = self.of(owner).map(|question| (question.id(), None)).collect();
        for (key, answer) in answers.filter(|(_, answer)| answer.is_object()) {
            let id = key.text().and_then(|key| key.parse().ok()).map(Id::from_number);
            if let Some(found) = id.and_then(|id| asked.get_mut(&id)) {
                found.get_or_insert(answer);
            }
        }
        self.open.retain(|(question, _)| {
            let answer = asked.get(&question.id()).copied().flatten();
            answer.inspect(|&answer| question.answer(answer, channel, cx)).is_none()
        });
    }

    /// The child has cancelled its request `id`.
    pub fn cancel(&mut self, id: Raw, cx: &mut Cx) {
        let cancelled = self.take(|question| id_of(question.request()) == id.0);
        cancelled.iter().for_each(|question| question.withdraw(Reason::Cancelled, cx));
    }

    /// The child is gone.
    pub fn withdraw_all(&mut self, cx: &mut Cx) {
        self.open.drain(..).for_each(|(each, _)| each.withdraw(Reason::ChildExited, cx));
    }

    /// The owner will not answer.
    pub fn refuse_for(&mut self, owner: Owner, channel: &Channel, cx: &mut Cx) {
        for question in self.take(|question| question.owner() == Some(owner)) {
            question.withdraw(Reason::Cancelled, cx);
            question.refuse(&client_gone(), channel, cx);
        }
    }

    fn log_refusal(&mut self, method: Method, fault: &Fault, channel: &Channel, now: Instant) {
        let (name, cause) = (&channel.spec().name, &fault.message);
        self.warnings.warn(now, format_args!("server {name:?}: {method} refused: {cause}"));
    }

    pub fn expire(&mut self, channel: &Channel, cx: &mut Cx) {
        let due: Vec<_> = self.open.extract_if(.., |(_, deadline)| cx.is_due(*deadline)).collect();
        for (question, _) in due {
            let fault = match question.owner() {
                Some(_) => faults::timeout(channel.spec(), "answer from the client"),
                None => unknown_owner(
                    "calls of several clients could have caused it, counting those cancelled or \
                     timed out in the last 30s",
                    "--mode session, or --mode caller and a token for each client",
                    channel,
                ),
            };
            self.log_refusal(question.method(), &fault, channel, cx.now);
            question.withdraw(Reason::Timeout, cx);
            question.refuse(&fault, channel, cx);
        }
    }
}
