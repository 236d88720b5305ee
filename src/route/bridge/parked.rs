//! A legacy child's questions, for a modern client. The call is parked, and the client gets
//! `input_required`. Its retry brings the answers and takes the call over.

use std::sync::Arc;
use std::time::Instant;

use super::call::{ChildCall, InputRequest};
use crate::access::CallerId;
use crate::mcp::{Fault, Reason, ServerInfo};
use crate::route::{Charge, ChildId, Cx, Map, RequestId, Resume, RoundId, Tally};
use crate::wire::{Message, OwnedMessage};

/// For each caller.
const MAX_PARKED: usize = 256;

/// One pool's parked calls. They belong to the pool, since a retry may come after the child's end.
#[derive(Default)]
pub struct ParkedCalls {
    all: Map<RoundId, Parked>,
    callers: Tally<CallerId>,
}

pub struct Parked {
    pub child: ChildId,
    pub request: RequestId,
    /// An `Err` if there was no room to keep it.
    pub reply: Option<Result<EarlyReply, Fault>>,
    caller: CallerId,
    deadline: Instant,
}

/// The reply of a child that did not wait for the answers, with what is needed to translate it.
type EarlyReply = (ChildCall, OwnedMessage, Arc<ServerInfo>, Charge);

pub fn spent_state() -> Fault {
    Fault::new(Reason::InvalidParams, "requestState has expired or has been used")
}

impl ParkedCalls {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_full(&self, caller: CallerId) -> bool {
        self.callers.get(caller) >= MAX_PARKED
    }

    /// Replies `input_required` to the call, with `questions` as its `inputRequests`.
    pub fn park(
        &mut self,
        call: &ChildCall,
        (child, request): (ChildId, RequestId),
        questions: &[InputRequest],
        deadline: Instant,
        cx: &mut Cx,
    ) -> RoundId {
        let (round, caller) = (cx.new_id(), call.client.caller);
        self.callers.add(caller);
        self.all.insert(round, Parked { child, request, reply: None, caller, deadline });
        call.ask_for_input(questions, Some(Resume::Parked(round)), cx);
        round
    }

    /// Keeps the child's reply for the retry.
    pub fn keep_reply(
        &mut self,
        round: RoundId,
        call: ChildCall,
        reply: Message,
        info: &Arc<ServerInfo>,
        cx: &Cx,
    ) {
        let charge = cx.charge(call.client.caller, reply.bytes.len());
        let reply = charge.map(|charge| (call, reply.to_owned_message(), info.clone(), charge));
        self.all.entry(round).and_modify(|parked| parked.reply = Some(reply));
    }

    /// Each round can be taken once, so each `requestState` works once.
    pub fn take(&mut self, round: RoundId) -> Option<Parked> {
        self.all.remove(&round).inspect(|parked| self.callers.remove(parked.caller))
    }

    pub fn take_expired(&mut self, cx: &mut Cx) -> Vec<Parked> {
        let due = self.all.extract_if(|_, parked| cx.is_due(parked.deadline)).map(|(_, each)| each);
        due.inspect(|parked| self.callers.remove(parked.caller)).collect()
    }
}
