//! A modern child's `input_required`, for a legacy client. Each question goes out as a request on
//! the call's stream, and the call is written again with the answers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::ChildCall;
use crate::access::CallerId;
use crate::config::Server;
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision, jsonrpc, lower};
use crate::route::faults::missing_capability;
use crate::route::{CallId, Charge, Cx, Id, Map, Owner, QuestionId, Tally, faults};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// How often one call may come back for input.
const MAX_ROUNDS: u8 = 64;
/// How many questions one round may have, and how many calls of one caller may be between rounds.
const MAX_QUESTIONS: usize = 1024;
const MAX_WAITING: usize = 1024;
/// About what an open question takes in our tables.
const QUESTION_SIZE: usize = 128;
/// The pause before retrying a call that asked for nothing.
const PAUSE: Duration = Duration::from_millis(250);

/// One child's calls that are between two rounds. The child is not working on them.
pub struct InputRounds {
    spec: Arc<Server>,
    rounds: Map<CallId, Round>,
    by_question: Map<QuestionId, CallId>,
    by_owner: BTreeSet<(Owner, CallId)>,
    callers: Tally<CallerId>,
}

struct Round {
    call: ChildCall,
    state: Option<Vec<u8>>,
    /// Our id, the child's key and the method of each question that is not answered.
    open: Vec<(QuestionId, String, Method)>,
    answers: Vec<(String, Vec<u8>)>,
    /// When it is retried if nothing is open, or else times out.
    deadline: Instant,
    /// For the state, the questions and the answers.
    charge: Charge,
}

/// A call that must be written to the same child again, as this request.
pub struct Retry(pub ChildCall, pub OwnedMessage);

impl Round {
    fn withdraw_questions(&self, cx: &mut Cx) {
        for (id, ..) in &self.open {
            self.call.send_event(jsonrpc::cancelled(id, Reason::Cancelled), cx);
        }
    }

    fn fail(self, fault: &Fault, cx: &mut Cx) {
        self.withdraw_questions(cx);
        self.call.fail(fault, cx);
    }

    fn retry(self, cx: &mut Cx) -> Option<Retry> {
        let Round { call, state, answers, .. } = self;
        let answers: Vec<_> = answers.iter().map(|(key, each)| (key.as_str(), &each[..])).collect();
        let answers = (!answers.is_empty()).then(|| jsonrpc::object(&answers));
        let changes = [("inputResponses", answers.as_deref()), ("requestState", state.as_deref())];
        let request = jsonrpc::rewrite(call.request.as_ref()?.message(), "params", &changes);
        let request = request.inspect_err(|fault| call.fail(fault, cx)).ok()?;
        Some(Retry(call, request))
    }
}

impl InputRounds {
    pub fn new(spec: Arc<Server>) -> InputRounds {
        let (rounds, by_question, by_owner, callers) = Default::default();
        InputRounds { spec, rounds, by_question, by_owner, callers }
    }

    pub fn revise(&mut self, spec: Arc<Server>) {
        self.spec = spec;
    }

    pub fn len(&self) -> usize {
        self.rounds.len()
    }

    /// Puts the questions in `result` to the call's client, or fails the call if it cannot answer.
    pub fn begin(&mut self, mut call: ChildCall, result: Raw, can_answer: bool, cx: &mut Cx) {
        call.rounds += 1;
        let admitted = self.read_questions(&call, result, can_answer).and_then(|questions| {
            let bytes = result.0.len() + questions.len() * QUESTION_SIZE;
            Ok((questions, cx.charge(call.client.caller, bytes)?))
        });
        let (questions, charge) = match admitted {
            Ok(admitted) => admitted,
            Err(fault) => return call.fail(&fault, cx),
        };
        let mut open = Vec::new();
        for (key, method, params) in questions {
            let id: QuestionId = cx.new_id();
            let lowered = lower::question(method, params, call.client.revision, id.number());
            let params = lowered.as_deref().unwrap_or(params.0);
            call.send_event(jsonrpc::request(id, method, params), cx);
            open.push((id, key, method));
            self.by_question.insert(id, call.id);
        }
        let deadline = cx.after(if open.is_empty() { PAUSE } else { self.spec.timeout });
        let state = result.get("requestState").map(|state| state.0.to_vec());
        self.by_owner.insert((call.owner(), call.id));
        self.callers.add(call.client.caller);
        let round = Round { call, state, open, answers: Vec::new(), deadline, charge };
        self.rounds.insert(round.call.id, round);
    }

    fn remove(&mut self, call: CallId) -> Option<Round> {
        let round = self.rounds.remove(&call)?;
        self.by_owner.remove(&(round.call.owner(), call));
        self.callers.remove(round.call.client.caller);
        for (question, ..) in &round.open {
            self.by_question.remove(question);
        }
        Some(round)
    }

    fn read_questions<'a>(
        &self,
        call: &ChildCall,
        result: Raw<'a>,
        can_answer: bool,
    ) -> Result<Vec<(String, Method, Raw<'a>)>, Fault> {
        let bad_reply = |cause: &str| faults::of_server(&self.spec, Reason::BadReply, cause);
        if call.request.is_none() {
            return Err(bad_reply(&format!("{} may not ask for input", call.method)));
        } else if call.rounds > MAX_ROUNDS {
            return Err(bad_reply(&format!("it asked for input more than {MAX_ROUNDS} times")));
        } else if !can_answer {
            let cause = "it asked for input after the session ended";
            return Err(faults::of_server(&self.spec, Reason::Unavailable, cause));
        } else if self.callers.get(call.client.caller) >= MAX_WAITING {
            let cause = format_args!("{MAX_WAITING} of the caller's calls are waiting for answers");
            return Err(faults::of_server(&self.spec, Reason::Overloaded, cause));
        }
        let requests = result.get("inputRequests").into_iter().flat_map(Raw::members);
        let requests: Vec<_> = requests.take(MAX_QUESTIONS + 1).collect();
        if requests.len() > MAX_QUESTIONS {
            return Err(bad_reply(&format!(
                "it asked more than {MAX_QUESTIONS} questions at once"
            )));
        }
        let questions = requests.into_iter().map(|(key, request)| {
            let method = request.get("method").and_then(|name| Method::parse(&name.unquoted()?));
            let (method, params) = (method.unwrap_or(Method::Other), request.get("params"));
            let needed = Capabilities::needed_for(method, params)
                .ok_or_else(|| bad_reply("it asked for input of an unknown kind"))?;
            if !call.client.capabilities.contains(needed) {
                return Err(missing_capability(needed).code(Reason::InvalidRequest.code()));
            }
            Ok((key.text().unwrap_or_default().into_owned(), method, params.unwrap_or(Raw(b"{}"))))
        });
        questions.collect()
    }

    /// Takes in an answer, if `owner` was asked question `id`. The last answer makes a retry.
    pub fn answer(
        &mut self,
        owner: Owner,
        id: QuestionId,
        answer: Message,
        cx: &mut Cx,
    ) -> Option<Retry> {
        let call = *self.by_question.get(&id)?;
        let round = self.rounds.get_mut(&call).filter(|round| round.call.owner() == owner)?;
        let (_, key, method) = round.open.remove(round.open.iter().position(|open| open.0 == id)?);
        self.by_question.remove(&id);
        let Some(result) = answer.get(Field::Result) else {
            // The modern protocol has no way to give a server an error for its question.
            let cause = answer.get(Field::Error).map(jsonrpc::error_message).unwrap_or_default();
            let cause = format_args!("the client refused {method}: {cause}");
            let fault = faults::of_server(&self.spec, Reason::InvalidRequest, cause);
            self.remove(call)?.fail(&fault, cx);
            return None;
        };
        if let Err(fault) = round.charge.resize(round.charge.bytes() + result.0.len()) {
            self.remove(call)?.fail(&fault, cx);
            return None;
        }
        let raised = lower::answer(method, result, Revision::MODERN);
        round.answers.push((key, raised.unwrap_or_else(|| result.0.to_vec())));
        if round.open.is_empty() { self.remove(call)?.retry(cx) } else { None }
    }

    /// Forgets a call that the frontend has ended. False if it is not here.
    pub fn cancel(&mut self, call: CallId, cx: &mut Cx) -> bool {
        self.remove(call).inspect(|round| round.withdraw_questions(cx)).is_some()
    }

    /// False if the call is not here.
    pub fn detach(&mut self, call: CallId) -> bool {
        self.rounds.get_mut(&call).map(|round| round.call.detached = true).is_some()
    }

    /// Fails the calls of `owner`, or with `None` all of them.
    pub fn fail(&mut self, owner: Option<Owner>, fault: &Fault, cx: &mut Cx) {
        let [first, last] = [0, u64::MAX].map(CallId::from_number);
        let failed = match owner {
            Some(owner) => self.by_owner.range((owner, first)..=(owner, last)),
            None => self.by_owner.range(..),
        };
        for call in failed.map(|&(_, call)| call).collect::<Vec<_>>() {
            self.remove(call).into_iter().for_each(|round| round.fail(fault, cx));
        }
    }

    /// Fails the calls whose clients have not answered in time, and returns those whose pause is over.
    pub fn expire(&mut self, cx: &mut Cx) -> Vec<Retry> {
        let due = self.rounds.values().filter(|round| cx.is_due(round.deadline));
        let (due, mut retries): (Vec<_>, _) =
            (due.map(|round| round.call.id).collect(), Vec::new());
        for round in due.into_iter().filter_map(|call| self.remove(call)).collect::<Vec<_>>() {
            match round.open[..] {
                [] => retries.extend(round.retry(cx)),
                _ => round.fail(&faults::timeout(&self.spec, "answer from the client"), cx),
            }
        }
        retries
    }
}
