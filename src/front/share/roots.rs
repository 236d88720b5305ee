//! Asking a client for its roots. A legacy client is sent a request. A modern one can be asked only
//! in the result of a call, and brings its answer with the retry.

use std::time::{Duration, Instant};

use crate::config::in_order;
use crate::mcp::{Fault, Method, Reason, jsonrpc};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// How long a legacy client's requests wait for its answer.
const ANSWER_WAIT: Duration = Duration::from_secs(5);
/// It marks our own requests, and the retries that answer them.
const MARK: &str = "\"standpipe-roots";

#[derive(Default)]
pub struct Roots {
    /// The client has roots, and has not been asked since they last changed.
    is_due: bool,
    /// How many requests it has been sent. Only the answer to the last one counts.
    asked: u64,
    deadline: Option<Instant>,
    /// As [`Sharing::roots`](crate::config::Sharing::roots) has it.
    answer: Option<String>,
}

impl Roots {
    /// The client has introduced itself, perhaps not for the first time.
    pub fn reset(&mut self, has_roots: bool) {
        *self = Roots { is_due: has_roots, asked: self.asked + 1, ..Roots::default() };
    }

    pub fn answer(&self) -> Option<&String> {
        self.answer.as_ref()
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    pub fn set_due(&mut self, is_due: bool) {
        self.is_due = is_due;
    }

    /// Until when the client's requests wait for its answer.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn stop_waiting(&mut self) {
        self.deadline = None;
    }

    /// The request for a legacy client.
    pub fn request(&mut self, now: Instant) -> Vec<u8> {
        (self.is_due, self.asked, self.deadline) = (false, self.asked + 1, Some(now + ANSWER_WAIT));
        jsonrpc::request(self.last_id(), Method::Roots, b"{}")
    }

    fn last_id(&self) -> String {
        format!("{MARK}-{}\"", self.asked)
    }

    /// `None` unless the message answers a request of ours, and otherwise whether the roots differ.
    pub fn take_answer(&mut self, message: Message) -> Option<bool> {
        let id = message.get(Field::Id).filter(|_| message.span(Field::Method).is_none())?;
        if id.0 != self.last_id().as_bytes() {
            return id.0.starts_with(MARK.as_bytes()).then_some(false);
        }
        self.deadline = None;
        Some(self.note(message.get(Field::Result), message.get(Field::Error)))
    }

    /// The reply that asks a modern client, in place of the result of its call.
    pub fn input_required(call: Message) -> Vec<u8> {
        let question = format!(r#"{{"roots":{{"method":"{}","params":{{}}}}}}"#, Method::Roots);
        let result = jsonrpc::object(&[
            ("resultType", br#""input_required""#),
            ("inputRequests", question.as_bytes()),
            ("requestState", format!("{MARK}\"").as_bytes()),
        ]);
        jsonrpc::result(jsonrpc::id_of(call), &result)
    }

    /// `None` unless this is the retry of such a call. Otherwise the call as it first came, and
    /// whether the roots differ.
    pub fn take_retry(&mut self, retry: Message) -> Option<(OwnedMessage, bool)> {
        retry.get(Field::RequestState).filter(|state| state.0.starts_with(MARK.as_bytes()))?;
        let first = [("requestState", None), ("inputResponses", None)];
        let first = jsonrpc::rewrite(retry, "params", &first).ok()?;
        self.is_due = false;
        Some((
            first,
            self.note(retry.get(Field::InputResponses).and_then(|it| it.get("roots")), None),
        ))
    }

    /// A refusal is an answer too, which the child gets as it would have from the client.
    fn note(&mut self, result: Option<Raw>, error: Option<Raw>) -> bool {
        let object = |value: Option<Raw>| value.filter(|it| it.is_object()).map(|it| it.0.to_vec());
        let answer = match (object(result), object(error)) {
            (Some(result), _) => jsonrpc::object(&[("result", &result)]),
            (None, Some(error)) => jsonrpc::object(&[("error", &error)]),
            (None, None) => Fault::new(Reason::BadReply, "the client gave no roots").render(None),
        };
        let answer = Some(in_order(Raw(&answer)));
        answer != std::mem::replace(&mut self.answer, answer.clone())
    }
}
