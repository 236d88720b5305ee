//! A legacy child's questions. They do not say which call caused them, and we never guess: a
//! question is delivered only when one owner alone could have.

use std::time::{Duration, Instant};

use super::calls::id_of;
use super::{Call, Pool, State, event};
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision, lower};
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// How long a question waits for all but one of its candidates to be answered.
const UNCERTAIN: Duration = Duration::from_secs(5);
/// Unanswered questions, for each child.
const MAX_QUESTIONS: usize = 1024;

pub(super) struct Question {
    /// The id that the client sees.
    pub id: Id,
    pub method: Method,
    pub request: OwnedMessage,
    /// The calls that the child had not answered when it asked, each with its owner. Only the
    /// child's reply removes one.
    candidates: Vec<(Id, Id)>,
    /// Set once it is delivered, or held for a parked call's retry.
    pub owner: Option<Id>,
    /// The call on whose stream it went.
    via: Option<Id>,
    deadline: Instant,
}

impl Question {
    /// Its params, as a client of `revision` can read them.
    pub fn params_for(&self, revision: Revision) -> Option<Vec<u8>> {
        let params = self.request.message().get(Field::Params)?;
        Some(
            lower::question(self.method, params, revision, self.id)
                .unwrap_or_else(|| params.0.to_vec()),
        )
    }

    fn refuse(&self, child: Id, fault: &Fault, cx: &mut Cx) {
        cx.write(child, &fault.render(Some(id_of(self.request.message()))));
    }

    /// Tells the session that was asked that it need not answer.
    fn withdraw(&self, why: Reason, pool: &Pool, cx: &mut Cx) {
        if let Some(owner) = self.owner.filter(|owner| pool.members.contains_key(owner)) {
            event(self.via, owner, text::cancelled(self.id, why), cx);
        }
    }
}

impl Pool {
    pub(super) fn question(&mut self, index: usize, method: Method, request: Message, cx: &mut Cx) {
        let child = &mut self.children[index];
        if method == Method::Ping {
            return cx.write(child.id, &text::result(id_of(request), b"{}"));
        }
        let candidates = child.calls.iter().map(|(&wire, call)| (wire, call.asker.owner)).collect();
        let (id, deadline) = (cx.id(), cx.after(UNCERTAIN));
        let question = Question {
            id,
            method,
            request: request.to_owned_message(),
            candidates,
            owner: None,
            via: None,
            deadline,
        };
        let refusal = if child.questions.len() >= MAX_QUESTIONS {
            Fault::new(Reason::Overloaded, format!("{MAX_QUESTIONS} questions are unanswered"))
        } else if method == Method::Roots && child.owner.is_none() {
            Fault::new(
                Reason::UnknownMethod,
                "a shared child is offered no roots; use --mode session",
            )
        } else if child.is_modern() {
            Fault::new(
                Reason::UnknownMethod,
                "a 2026-07-28 server sends no requests; see --child-revision",
            )
        } else {
            return self.consider(index, question, cx);
        };
        question.refuse(child.id, &refusal, cx);
    }

    /// Delivers the question, refuses it, or keeps it until its owner is certain.
    fn consider(&mut self, index: usize, mut question: Question, cx: &mut Cx) {
        let child = &self.children[index];
        let id = child.id;
        let first = question.candidates.first().map(|&(_, owner)| owner);
        if child.owner.is_none()
            && question.candidates.iter().any(|&(_, owner)| Some(owner) != first)
        {
            return self.children[index].questions.push(question);
        }
        let is_live =
            |wire: &Id| child.calls.get(wire).is_some_and(|call| call.state != State::Abandoned);
        let wire = question.candidates.iter().map(|&(wire, _)| wire).filter(is_live).max();
        let call = wire.and_then(|wire| child.calls.get(&wire));
        let own = child
            .owner
            .filter(|&owner| self.can_answer(owner))
            .and_then(|owner| Some((owner, self.members.get(&owner)?.profile.as_ref()?)));
        let (owner, revision, abilities) = match (own, call) {
            (Some((owner, profile)), _) => (owner, profile.revision, profile.abilities),
            (None, Some(call)) if !call.asker.in_session || self.can_answer(call.asker.owner) => {
                (call.asker.owner, call.asker.revision, call.asker.abilities)
            }
            (_, call) if call.is_some() || child.owner.is_some() => {
                return question.refuse(id, &client_gone(), cx);
            }
            _ => {
                return question.refuse(
                    id,
                    &uncertain("no call that could have caused it is still waiting"),
                    cx,
                );
            }
        };
        let needed = Capabilities::needed_for(
            question.method,
            question.request.message().get(Field::Params),
        );
        let can_carry = !revision.is_modern()
            || (needed.is_some() && call.is_some_and(|call| call.method.may_ask()));
        let lacked = needed.filter(|&needed| !abilities.contains(needed));
        if lacked.is_some()
            || !can_carry
            || (own.is_none() && call.is_some_and(|call| call.internal))
        {
            if let Some((call, lacked)) =
                wire.and_then(|wire| self.children[index].calls.get_mut(&wire)).zip(lacked)
            {
                call.lacked = call.lacked.with(lacked);
            }
            let name = question
                .request
                .message()
                .get(Field::Method)
                .map_or(String::new(), |name| text::brief(name.0));
            return question.refuse(
                id,
                &Fault::new(Reason::UnknownMethod, format!("the client cannot answer {name}")),
                cx,
            );
        }
        if revision.is_modern()
            && call.is_some_and(|call| call.waiter().is_some())
            && !self.can_park()
        {
            return question.refuse(
                id,
                &Fault::new(Reason::Overloaded, "too many calls are waiting for answers"),
                cx,
            );
        }
        question.via = call.filter(|call| !call.internal).and_then(|call| call.waiter());
        (question.owner, question.deadline) = (Some(owner), cx.after(self.served.spec.timeout));
        question.candidates = Vec::new();
        if !revision.is_modern() {
            let (id, params) = (question.id.to_string(), question.params_for(revision));
            let body = Raw(question.request.message().bytes)
                .edit(&[("id", Some(id.as_bytes())), ("params", params.as_deref())]);
            event(question.via, owner, body, cx);
        }
        self.children[index].questions.push(question);
        self.give_time(index, owner, cx);
        if let Some(wire) = wire.filter(|_| revision.is_modern()) {
            self.park(index, wire, cx);
        }
    }

    /// A child that asks, or has just been answered, is not silent.
    fn give_time(&mut self, index: usize, owner: Id, cx: &mut Cx) {
        let calls = self.children[index].calls.values_mut();
        for call in calls.filter(|call| call.asker.owner == owner && call.waiter().is_some()) {
            call.deadline = cx.now + self.served.spec.timeout;
        }
    }

    pub(super) fn take_questions(
        &mut self,
        index: usize,
        which: impl FnMut(&mut Question) -> bool,
    ) -> Vec<Question> {
        self.children[index].questions.extract_if(.., which).collect()
    }

    /// The child has answered `wire`, so that call caused none of the questions that still wait.
    /// That does not follow if it was told to give the call up: it may leave a question behind.
    pub(super) fn rule_out(&mut self, index: usize, wire: Id, cx: &mut Cx) {
        let finished = |call: &Call| call.state != State::Abandoned || call.internal;
        if !self.children[index].calls.get(&wire).is_some_and(finished) {
            return;
        }
        // After a stall the reply can come before the tick, and be the child's own timeout.
        self.expire_questions(index, cx);
        let narrowed = self.take_questions(index, |question| {
            let at = question.candidates.iter().position(|&(candidate, _)| candidate == wire);
            at.map(|at| question.candidates.swap_remove(at)).is_some()
        });
        narrowed.into_iter().for_each(|question| self.consider(index, question, cx));
    }

    /// A session's answer or notification.
    pub(super) fn tell(&mut self, owner: Id, message: Message, cx: &mut Cx) {
        let Some(method) = text::method_of(message) else { return self.answer(owner, message, cx) };
        let Some(child) = self.child_of(owner).map(|index| &self.children[index]) else { return };
        let token = |question: &Question| {
            question.request.message().get(Field::ProgressToken).map(|token| token.0.to_vec())
        };
        let passes = match method {
            _ if child.greeting().is_none() => false,
            Method::Progress => {
                let sent = message.get(Field::Token).map(|token| token.0.to_vec());
                child.questions.iter().any(|question| {
                    question.owner == Some(owner) && sent.is_some() && token(question) == sent
                })
            }
            Method::RootsChanged => child.owner.is_some() && !child.is_modern(),
            Method::Other => true,
            _ => false,
        };
        if passes && !cx.out.is_behind(child.id) {
            cx.write(child.id, message.bytes);
        }
    }

    fn answer(&mut self, owner: Id, answer: Message, cx: &mut Cx) {
        let Some(id) = answer.get(Field::Id).and_then(Raw::as_u64) else { return };
        for index in 0..self.children.len() {
            if let Some(question) =
                self.take_questions(index, |q| q.id == id && q.owner == Some(owner)).pop()
            {
                match (answer.get(Field::Result), answer.get(Field::Error)) {
                    (Some(result), _) => self.pass_answer(index, &question, result, cx),
                    (None, _) => {
                        let own_id = id_of(question.request.message());
                        cx.write(
                            self.children[index].id,
                            &Raw(answer.bytes).edit(&[("id", Some(own_id))]),
                        );
                    }
                }
                return self.give_time(index, owner, cx);
            }
        }
        self.gather(owner, id, answer, cx);
    }

    pub(super) fn pass_answer(&self, index: usize, question: &Question, result: Raw, cx: &mut Cx) {
        let child = &self.children[index];
        let lowered = child
            .greeting()
            .and_then(|greeting| lower::answer(question.method, result, greeting.revision));
        cx.write(
            child.id,
            &text::result(
                id_of(question.request.message()),
                lowered.as_deref().unwrap_or(result.0),
            ),
        );
    }

    pub(super) fn question_cancelled(&mut self, index: usize, id: Raw, cx: &mut Cx) {
        for question in
            self.take_questions(index, |question| id_of(question.request.message()) == id.0)
        {
            question.withdraw(Reason::Cancelled, self, cx);
        }
    }

    /// The child is gone.
    pub(super) fn withdraw_questions(&mut self, index: usize, cx: &mut Cx) {
        for question in self.take_questions(index, |_| true) {
            question.withdraw(Reason::ChildExited, self, cx);
        }
    }

    /// The owner will not answer.
    pub(super) fn refuse_questions_of(&mut self, index: usize, owner: Id, cx: &mut Cx) {
        for question in self.take_questions(index, |question| question.owner == Some(owner)) {
            question.withdraw(Reason::Cancelled, self, cx);
            question.refuse(self.children[index].id, &client_gone(), cx);
        }
    }

    pub(super) fn expire_questions(&mut self, index: usize, cx: &mut Cx) {
        for question in self.take_questions(index, |question| cx.is_due(question.deadline)) {
            let fault = match question.owner {
                Some(_) => self.timeout_fault("answer from the client"),
                None => uncertain(
                    "calls of several clients could have caused it, counting those cancelled or \
                     timed out in the last 30s",
                ),
            };
            log::warn!("server {:?}: {} refused: {}", self.name(), question.method, fault.message);
            question.withdraw(Reason::Timeout, self, cx);
            question.refuse(self.children[index].id, &fault, cx);
        }
    }
}

fn client_gone() -> Fault {
    Fault::new(Reason::Unavailable, "the client has gone")
}

fn uncertain(why: &str) -> Fault {
    let advice = "run standpipe with --max-in-flight 1 or --mode session";
    Fault::new(Reason::UnknownOwner, format!("this request has no certain owner: {why}; {advice}"))
}
