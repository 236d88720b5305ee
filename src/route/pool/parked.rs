//! A legacy child's questions for a modern client: the call is parked, the client gets
//! `input_required`, and its retry brings the answers and takes the call over.

use std::sync::Arc;
use std::time::Instant;

use super::calls::id_of;
use super::{Call, Pool, State, refuse, reply};
use crate::mcp::{Fault, Reason, ServerInfo};
use crate::route::mail::{Asker, Ending, Job, Resume, Token};
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Field, Message, OwnedMessage, quote};

/// Parked calls, for each pool.
const MAX_PARKED: usize = 256;

pub(super) struct Parked {
    child: Id,
    wire: Id,
    deadline: Instant,
    /// The child's reply, if it did not wait for the answers.
    finished: Option<(Arc<ServerInfo>, Call, OwnedMessage)>,
}

pub(super) fn spent_state() -> Fault {
    Fault::new(Reason::InvalidParams, "requestState has expired or has been used")
}

impl Pool {
    pub(super) fn can_park(&self) -> bool {
        self.parked.len() < MAX_PARKED
    }

    /// Sends a live call's client the questions that it has yet to answer, if there are any.
    pub(super) fn park(&mut self, index: usize, wire: Id, cx: &mut Cx) {
        let child = &mut self.children[index];
        let Some(call) = child.calls.get_mut(&wire) else { return };
        let Some(waiter) = call.waiter() else { return };
        let asked =
            child.questions.iter().filter(|question| question.owner == Some(call.asker.owner));
        let requests: Vec<_> = asked
            .map(|question| {
                let (method, params) =
                    (quote(question.method.as_str()), question.params_for(call.asker.revision));
                let request = text::object(&[
                    ("method", method.as_bytes()),
                    ("params", params.as_deref().unwrap_or(b"{}")),
                ]);
                (question.id.to_string(), request)
            })
            .collect();
        if requests.is_empty() {
            return;
        }
        let round = cx.id();
        call.state = State::Parked(round);
        let deadline = cx.after(self.served.spec.timeout);
        self.parked.insert(round, Parked { child: child.id, wire, deadline, finished: None });
        let requests = text::object(
            &requests.iter().map(|(key, request)| (key.as_str(), &request[..])).collect::<Vec<_>>(),
        );
        let result =
            text::object(&[("resultType", b"\"input_required\""), ("inputRequests", &requests)]);
        let ending = Ending {
            outcome: Reason::InputRequired,
            status: 200,
            resume: Some(Resume::Parked(round)),
        };
        reply(waiter, text::result(&call.id, &result), ending, cx);
    }

    pub(super) fn keep_reply(
        &mut self,
        round: Id,
        greeting: Arc<ServerInfo>,
        call: Call,
        answer: Message,
    ) {
        if let Some(index) = self.parked.get(&round).and_then(|parked| self.index_of(parked.child))
        {
            self.take_questions(index, |question| question.owner == Some(call.asker.owner));
        }
        if let Some(parked) = self.parked.get_mut(&round) {
            parked.finished = Some((greeting, call, answer.to_owned_message()));
        }
    }

    /// The retry of a parked call. Each `requestState` works once.
    pub(super) fn resume(&mut self, round: Id, job: Job, retry: Message, cx: &mut Cx) {
        let Some(parked) = self.parked.remove(&round) else {
            return refuse(job.id, id_of(retry), &spent_state(), cx);
        };
        let take_over = |call: &mut Call| {
            call.state = State::Live(job.id);
            call.asker = Asker { owner: call.asker.owner, ..job.asker.clone() };
            call.id = Token::from_slice(id_of(retry));
            call.progress = retry.get(Field::ProgressToken).map(|token| Token::from_slice(token.0));
        };
        if let Some((greeting, mut call, answer)) = parked.finished {
            take_over(&mut call);
            self.finish(parked.child, &greeting, call, answer.message(), None, cx);
            return self.reconcile(cx);
        }
        let index = self.index_of(parked.child);
        let Some((index, call)) = index
            .and_then(|index| Some((index, self.children[index].calls.get_mut(&parked.wire)?)))
        else {
            let fault = self
                .fault(Reason::ChildExited, "the child ended while the call waited for answers");
            refuse(job.id, id_of(retry), &fault.status(200), cx);
            return self.reconcile(cx);
        };
        take_over(call);
        call.deadline = cx.after(self.served.spec.timeout);
        let owner = Some(call.asker.owner);
        let answer_to = |id: Id| {
            retry
                .get(Field::InputResponses)?
                .get(&id.to_string())
                .filter(|answer| answer.is_object())
        };
        for question in self.take_questions(index, |question| {
            question.owner == owner && answer_to(question.id).is_some()
        }) {
            answer_to(question.id)
                .inspect(|&answer| self.pass_answer(index, &question, answer, cx));
        }
        self.park(index, parked.wire, cx);
    }

    pub(super) fn expire_parked(&mut self, cx: &mut Cx) {
        let expired: Vec<_> =
            self.parked.extract_if(|_, parked| cx.is_due(parked.deadline)).collect();
        for (_, parked) in expired {
            if let Some(index) = self.index_of(parked.child) {
                self.abandon(index, parked.wire, Reason::Timeout, cx);
            }
        }
    }
}
