//! A modern child's `input_required` for a legacy client: each question goes out as a request on
//! the call's stream, and the call is retried with the answers.

use std::time::{Duration, Instant};

use super::translate::missing_capability;
use super::{Call, Pool};
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision, lower};
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Field, Message, Raw};

/// How often one call may come back for input.
const MAX_ROUNDS: u8 = 64;
/// The pause before retrying a call that asked for nothing.
const PAUSE: Duration = Duration::from_millis(250);

/// A call between two rounds. Its child is ready, and does not have it.
pub(super) struct Asking {
    pub call: Call,
    child: Id,
    state: Option<Vec<u8>>,
    /// Our id, the child's key and the method of each question that is not answered.
    open: Vec<(Id, String, Method)>,
    answers: Vec<(String, Vec<u8>)>,
    /// When it is retried if nothing is open, or else times out.
    deadline: Instant,
}

impl Asking {
    pub fn withdraw(&self, cx: &mut Cx) {
        self.open
            .iter()
            .for_each(|(id, ..)| self.call.event(text::cancelled(id, Reason::Cancelled), cx));
    }

    fn fail(self, fault: &Fault, cx: &mut Cx) {
        self.withdraw(cx);
        self.call.fail(fault, cx);
    }
}

impl Pool {
    pub(super) fn ask(&mut self, child: Id, mut call: Call, result: Raw, cx: &mut Cx) {
        let Some(waiter) = call.waiter() else { return };
        call.rounds += 1;
        let questions = match self.read_questions(&call, result) {
            Ok(questions) => questions,
            Err(fault) => return call.fail(&fault, cx),
        };
        let mut open = Vec::new();
        for (key, method, params) in questions {
            let id = cx.id();
            let lowered = lower::question(method, params, call.asker.revision, id);
            call.event(text::request(id, method, lowered.as_deref().unwrap_or(params.0)), cx);
            open.push((id, key, method));
        }
        let deadline = cx.after(if open.is_empty() { PAUSE } else { self.served.spec.timeout });
        let state = result.get("requestState").map(|state| state.0.to_vec());
        self.asking
            .insert(waiter, Asking { call, child, state, open, answers: Vec::new(), deadline });
    }

    /// The questions of an `input_required` result, if the client can answer them all.
    fn read_questions<'a>(
        &self,
        call: &Call,
        result: Raw<'a>,
    ) -> Result<Vec<(String, Method, Raw<'a>)>, Fault> {
        if call.request.is_none() {
            return Err(
                self.fault(Reason::BadReply, format_args!("{} may not ask for input", call.method))
            );
        }
        if call.rounds > MAX_ROUNDS {
            return Err(self.fault(
                Reason::BadReply,
                format_args!("it asked for input more than {MAX_ROUNDS} times"),
            ));
        }
        if !self.can_answer(call.asker.owner) {
            return Err(
                self.fault(Reason::Unavailable, "it asked for input after the session ended")
            );
        }
        let requests = result.get("inputRequests").into_iter().flat_map(Raw::members);
        let questions = requests.map(|(key, request)| {
            let method = request
                .get("method")
                .and_then(|name| Method::parse(&name.unquoted()?))
                .unwrap_or(Method::Other);
            let params = request.get("params");
            match Capabilities::needed_for(method, params) {
                None => Err(self.fault(Reason::BadReply, "it asked for input of an unknown kind")),
                Some(needed) if !call.asker.abilities.contains(needed) => {
                    Err(missing_capability(needed).code(Reason::InvalidRequest.code()))
                }
                Some(_) => Ok((
                    key.text().unwrap_or_default().into_owned(),
                    method,
                    params.unwrap_or(Raw(b"{}")),
                )),
            }
        });
        questions.collect()
    }

    /// A session's answer to question `id`, if it was asked that.
    pub(super) fn gather(&mut self, owner: Id, id: Id, answer: Message, cx: &mut Cx) {
        let mut own = self.asking.iter_mut().filter(|(_, asking)| asking.call.asker.owner == owner);
        let found = own.find_map(|(&waiter, asking)| {
            Some((waiter, asking.open.iter().position(|open| open.0 == id)?, asking))
        });
        let Some((waiter, at, asking)) = found else { return };
        let (_, key, method) = asking.open.remove(at);
        if let Some(result) = answer.get(Field::Result) {
            asking.answers.push((
                key,
                lower::answer(method, result, Revision::MODERN)
                    .unwrap_or_else(|| result.0.to_vec()),
            ));
            if asking.open.is_empty() {
                self.retry(waiter, cx);
            }
        } else if let Some(asking) = self.asking.remove(&waiter) {
            // The modern protocol has no way to give a server an error for its question.
            let cause = answer.get(Field::Error).map(text::complaint).unwrap_or_default();
            asking.fail(
                &self.fault(
                    Reason::InvalidRequest,
                    format_args!("the client refused {method}: {cause}"),
                ),
                cx,
            );
        }
        self.reconcile(cx);
    }

    fn retry(&mut self, waiter: Id, cx: &mut Cx) {
        let Some(Asking { call, child, state, answers, .. }) = self.asking.remove(&waiter) else {
            return;
        };
        let Some(index) = self.index_of(child) else { return };
        let answers: Vec<_> =
            answers.iter().map(|(key, answer)| (key.as_str(), &answer[..])).collect();
        let answers = (!answers.is_empty()).then(|| text::object(&answers));
        let changes = [("inputResponses", answers.as_deref()), ("requestState", state.as_deref())];
        match call
            .request
            .as_ref()
            .map(|request| text::rewrite(request.message(), "params", &changes))
        {
            Some(Ok(retry)) => self.send(index, cx.id(), call, retry.message(), cx),
            Some(Err(fault)) => call.fail(&fault, cx),
            None => {}
        }
    }

    pub(super) fn stop_asking(&mut self, owner: Id, cx: &mut Cx) {
        let left: Vec<_> =
            self.asking.extract_if(|_, asking| asking.call.asker.owner == owner).collect();
        for (_, asking) in left {
            asking.fail(
                &self.fault(Reason::Unavailable, "the client left its questions unanswered"),
                cx,
            );
        }
    }

    /// The child that could take up these calls is gone.
    pub(super) fn fail_asking_of(&mut self, child: Id, fault: &Fault, cx: &mut Cx) {
        let lost = self.asking.extract_if(|_, asking| asking.child == child);
        lost.for_each(|(_, asking)| asking.fail(fault, cx));
    }

    pub(super) fn tick_asking(&mut self, cx: &mut Cx) {
        let due = self.asking.iter().filter(|(_, asking)| cx.is_due(asking.deadline));
        for (waiter, paused) in
            due.map(|(&waiter, asking)| (waiter, asking.open.is_empty())).collect::<Vec<_>>()
        {
            if paused {
                self.retry(waiter, cx);
            } else if let Some(asking) = self.asking.remove(&waiter) {
                asking.fail(&self.timeout_fault("answer from the client"), cx);
            }
        }
    }
}
