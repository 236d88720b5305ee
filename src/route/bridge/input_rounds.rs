//! A modern child's `input_required`, for a legacy client. Each question goes out as a request on
//! the call's stream, and the call is written again with the answers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::ChildCall;
use super::reply::missing_capability;
use crate::config::Server;
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision, jsonrpc, lower};
use crate::route::{CallId, Cx, Id, Map, Owner, QuestionId, faults};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// How often one call may come back for input.
const MAX_ROUNDS: u8 = 64;
/// The pause before retrying a call that asked for nothing.
const PAUSE: Duration = Duration::from_millis(250);

/// One child's calls that are between two rounds. The child is not working on them.
pub struct InputRounds {
    spec: Arc<Server>,
    rounds: Map<CallId, Round>,
}

struct Round {
    call: ChildCall,
    state: Option<Vec<u8>>,
    /// Our id, the child's key and the method of each question that is not answered.
    open: Vec<(QuestionId, String, Method)>,
    answers: Vec<(String, Vec<u8>)>,
    /// When it is retried if nothing is open, or else times out.
    deadline: Instant,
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
        InputRounds { spec, rounds: Map::default() }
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
        let questions = match self.read_questions(&call, result, can_answer) {
            Ok(questions) => questions,
            Err(fault) => return call.fail(&fault, cx),
        };
        let mut open = Vec::new();
        for (key, method, params) in questions {
            let id: QuestionId = cx.new_id();
            let lowered = lower::question(method, params, call.client.revision, id.number());
            let params = lowered.as_deref().unwrap_or(params.0);
            call.send_event(jsonrpc::request(id, method, params), cx);
            open.push((id, key, method));
        }
        let deadline = cx.after(if open.is_empty() { PAUSE } else { self.spec.timeout });
        let state = result.get("requestState").map(|state| state.0.to_vec());
        self.rounds.insert(call.id, Round { call, state, open, answers: Vec::new(), deadline });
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
        }
        let requests = result.get("inputRequests").into_iter().flat_map(Raw::members);
        let questions = requests.map(|(key, request)| {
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
        let mut own = self.rounds.values_mut().filter(|round| round.call.owner() == owner);
        let (at, round) =
            own.find_map(|round| Some((round.open.iter().position(|open| open.0 == id)?, round)))?;
        let (call, (_, key, method)) = (round.call.id, round.open.remove(at));
        let Some(result) = answer.get(Field::Result) else {
            // The modern protocol has no way to give a server an error for its question.
            let cause = answer.get(Field::Error).map(jsonrpc::error_message).unwrap_or_default();
            let cause = format_args!("the client refused {method}: {cause}");
            let fault = faults::of_server(&self.spec, Reason::InvalidRequest, cause);
            self.rounds.remove(&call)?.fail(&fault, cx);
            return None;
        };
        let raised = lower::answer(method, result, Revision::MODERN);
        round.answers.push((key, raised.unwrap_or_else(|| result.0.to_vec())));
        if round.open.is_empty() { self.rounds.remove(&call)?.retry(cx) } else { None }
    }

    /// Forgets a call that the frontend has ended. False if it is not here.
    pub fn cancel(&mut self, call: CallId, cx: &mut Cx) -> bool {
        self.rounds.remove(&call).inspect(|round| round.withdraw_questions(cx)).is_some()
    }

    /// Fails the calls of `owner`, or with `None` all of them.
    pub fn fail(&mut self, owner: Option<Owner>, fault: &Fault, cx: &mut Cx) {
        let failed = self.rounds.extract_if(|_, each| owner.is_none_or(|o| o == each.call.owner()));
        failed.for_each(|(_, round)| round.fail(fault, cx));
    }

    /// Fails the calls whose clients have not answered in time, and returns those whose pause is over.
    pub fn expire(&mut self, cx: &mut Cx) -> Vec<Retry> {
        let due: Vec<_> = self.rounds.extract_if(|_, round| cx.is_due(round.deadline)).collect();
        let mut retries = Vec::new();
        for (_, round) in due {
            match round.open[..] {
                [] => retries.extend(round.retry(cx)),
                _ => round.fail(&faults::timeout(&self.spec, "answer from the client"), cx),
            }
        }
        retries
    }
}
