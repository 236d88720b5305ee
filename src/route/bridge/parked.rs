//! A legacy child's questions, for a modern client. The call is parked, and the client gets
//! `input_required`. Its retry brings the answers and takes the call over.

use std::sync::Arc;
use std::time::Instant;

use super::call::ChildCall;
use crate::mcp::{Fault, Reason, ServerInfo, jsonrpc};
use crate::route::{ChildId, Cx, Map, Outcome, RequestId, Resume, RoundId};
use crate::wire::OwnedMessage;

const MAX_PARKED: usize = 256;

/// One pool's parked calls. They belong to the pool, since a retry may come after the child's end.
#[derive(Default)]
pub struct ParkedCalls(Map<RoundId, Parked>);

pub struct Parked {
    pub child: ChildId,
    pub request: RequestId,
    pub reply: Option<EarlyReply>,
    deadline: Instant,
}

/// The reply of a child that did not wait for the answers, with what is needed to translate it.
type EarlyReply = (ChildCall, OwnedMessage, Arc<ServerInfo>);

pub fn spent_state() -> Fault {
    Fault::new(Reason::InvalidParams, "requestState has expired or has been used")
}

impl ParkedCalls {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= MAX_PARKED
    }

    /// Replies `input_required` to the call, with `questions` as its `inputRequests`.
    pub fn park(
        &mut self,
        call: &ChildCall,
        (child, request): (ChildId, RequestId),
        questions: &[u8],
        deadline: Instant,
        cx: &mut Cx,
    ) -> RoundId {
        let round = cx.new_id();
        self.0.insert(round, Parked { child, request, reply: None, deadline });
        let result =
            jsonrpc::object(&[("resultType", b"\"input_required\""), ("inputRequests", questions)]);
        let resume = Some(Resume::Parked(round));
        let outcome = Outcome { reason: Reason::InputRequired, status: 200, resume };
        cx.send_reply(call.id, jsonrpc::result(&call.client_id, &result), outcome);
        round
    }

    /// Keeps the child's reply for the retry.
    pub fn keep_reply(&mut self, round: RoundId, reply: EarlyReply) {
        self.0.entry(round).and_modify(|parked| parked.reply = Some(reply));
    }

    /// Each round can be taken once, so each `requestState` works once.
    pub fn take(&mut self, round: RoundId) -> Option<Parked> {
        self.0.remove(&round)
    }

    pub fn take_expired(&mut self, cx: &mut Cx) -> Vec<Parked> {
        self.0.extract_if(|_, parked| cx.is_due(parked.deadline)).map(|(_, each)| each).collect()
    }
}
