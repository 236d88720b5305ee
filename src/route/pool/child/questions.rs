//! The questions that one child has asked and had no answer to, with their deadlines. Only a
//! question's owner can answer it.

use std::time::{Duration, Instant};

use super::channel::{Channel, Waiter};
use super::question::{Question, client_gone, unknown_owner};
use crate::mcp::jsonrpc::{self, id_of};
use crate::mcp::{Fault, Method, Reason};
use crate::route::bridge::ParkedCalls;
use crate::route::pool::members::Members;
use crate::route::{Cx, Owner, QuestionId, RequestId, faults};
use crate::wire::{Field, Message, Raw, quote};

/// How long a question waits for replies to leave it with one possible owner.
const UNCERTAIN: Duration = Duration::from_secs(5);
const MAX_QUESTIONS: usize = 1024;

#[derive(Default)]
pub struct Questions(Vec<Open>);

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
        self.0.len()
    }

    pub fn of(&self, owner: Owner) -> impl Iterator<Item = &Question> {
        let all = self.0.iter().map(|(question, _)| question);
        all.filter(move |question| question.owner() == Some(owner))
    }

    pub fn take(&mut self, mut which: impl FnMut(&Question) -> bool) -> Vec<Question> {
        self.0.extract_if(.., |(each, _)| which(each)).map(|(question, _)| question).collect()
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
        if method == Method::Ping {
            return cx.write_to_child(channel.id(), &jsonrpc::result(id_of(request), b"{}"));
        }
        let question = Question::new(method, request, channel, cx);
        let deadline = cx.after(UNCERTAIN);
        let unknown = |cause| Fault::new(Reason::UnknownMethod, cause);
        let refusal = if self.0.len() >= MAX_QUESTIONS {
            Fault::new(Reason::Overloaded, format!("{MAX_QUESTIONS} questions are unanswered"))
        } else if method == Method::Roots && channel.session().is_none() {
            unknown("a shared child is offered no roots; use --mode session")
        } else if channel.is_modern() {
            unknown("a 2026-07-28 server sends no requests; see --child-revision")
        } else {
            return self.place((question, deadline), channel, to, cx);
        };
        question.refuse(&refusal, channel, cx);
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
            Ok(None) => return self.0.push((question, deadline)),
            Err(fault) => return question.refuse(&fault, channel, cx),
        };
        let is_live = |&id: &_| channel.get(id).is_some_and(|r| r.waiter == Waiter::Frontend);
        let to_park = recipient.request.filter(|_| recipient.revision.is_modern()).filter(is_live);
        if to_park.is_some() && to.parked.is_full() {
            let fault = Fault::new(Reason::Overloaded, "too many calls are waiting for answers");
            return question.refuse(&fault, channel, cx);
        }
        question.deliver(&recipient, channel, cx);
        self.0.push((question, cx.after(channel.spec().timeout)));
        channel.extend_deadlines(recipient.owner, cx.now);
        if let Some(id) = to_park {
            self.park(id, channel, to.parked, cx);
        }
    }

    /// Parks a modern client's call, if it has questions to answer.
    pub fn park(&self, id: RequestId, channel: &mut Channel, calls: &mut ParkedCalls, cx: &mut Cx) {
        let Some(call) = channel.get(id).map(|request| &request.call) else { return };
        let requests = self.of(call.owner()).map(|question| {
            let method = quote(question.method().as_str());
            let params = question.params_for(call.client.revision).unwrap_or_else(|| b"{}".into());
            let request = jsonrpc::object(&[("method", method.as_bytes()), ("params", &params)]);
            (question.id().to_string(), request)
        });
        let requests: Vec<_> = requests.collect();
        let requests: Vec<_> = requests.iter().map(|(key, each)| (&key[..], &each[..])).collect();
        if !requests.is_empty() {
            let requests = jsonrpc::object(&requests);
            let deadline = cx.after(channel.spec().timeout);
            let round = calls.park(call, (channel.id(), id), &requests, deadline, cx);
            channel.park(id, round);
        }
    }

    /// The child has answered request `id`, so that caused none of the questions that still have no
    /// owner. This does not follow if the child was told to give it up: it may leave one behind.
    pub fn exclude(&mut self, id: RequestId, channel: &mut Channel, to: &mut Clients, cx: &mut Cx) {
        let finished =
            || channel.get(id).is_some_and(|r| r.waiter != Waiter::Nobody || r.call.internal);
        if self.0.is_empty() || !finished() {
            return;
        }
        // After a stall the reply can come before the tick, and be the child's own timeout.
        self.expire(channel, cx);
        let narrowed: Vec<_> = self.0.extract_if(.., |(each, _)| each.exclude(id)).collect();
        narrowed.into_iter().for_each(|each| self.place(each, channel, to, cx));
    }

    /// Writes a session's answer to the child, if `owner` was asked question `id`.
    pub fn answer(
        &mut self,
        owner: Owner,
        id: QuestionId,
        answer: Message,
        channel: &mut Channel,
        cx: &mut Cx,
    ) {
        for question in self.take(|question| question.id() == id && question.owner() == Some(owner))
        {
            if let Some(result) = answer.get(Field::Result) {
                question.answer(result, channel, cx);
            } else {
                let error = Raw(answer.bytes).edit(&[("id", Some(id_of(question.request())))]);
                cx.write_to_child(channel.id(), &error);
            }
            channel.extend_deadlines(owner, cx.now);
        }
    }

    /// Writes to the child the answers that a modern client's retry brings.
    pub fn apply_retry(&mut self, owner: Owner, retry: Message, channel: &Channel, cx: &mut Cx) {
        self.0.retain(|(question, _)| {
            let answers =
                retry.get(Field::InputResponses).filter(|_| question.owner() == Some(owner));
            let answer = answers.and_then(|answers| answers.get(&question.id().to_string()));
            let answer = answer.filter(|answer| answer.is_object());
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
        self.0.drain(..).for_each(|(each, _)| each.withdraw(Reason::ChildExited, cx));
    }

    /// The owner will not answer.
    pub fn refuse_for(&mut self, owner: Owner, channel: &Channel, cx: &mut Cx) {
        for question in self.take(|question| question.owner() == Some(owner)) {
            question.withdraw(Reason::Cancelled, cx);
            question.refuse(&client_gone(), channel, cx);
        }
    }

    pub fn expire(&mut self, channel: &Channel, cx: &mut Cx) {
        let due: Vec<_> = self.0.extract_if(.., |(_, deadline)| cx.is_due(*deadline)).collect();
        for (question, _) in due {
            let fault = match question.owner() {
                Some(_) => faults::timeout(channel.spec(), "answer from the client"),
                None => unknown_owner(
                    "calls of several clients could have caused it, counting those cancelled or \
                     timed out in the last 30s",
                ),
            };
            let (name, method) = (&channel.spec().name, question.method());
            log::warn!("server {name:?}: {method} refused: {}", fault.message);
            question.withdraw(Reason::Timeout, cx);
            question.refuse(&fault, channel, cx);
        }
    }
}
