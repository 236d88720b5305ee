//! One session of the `stdio` transport. A call waits until its server has a place for it.
//! Answers and notifications go ahead, since the calls in flight may not end without them.

use std::sync::Arc;

use super::input::{CallKey, Input, Line};
use super::look_ahead::Permit;
use super::started::Started;
use super::waiting::Waiting;
use crate::access::Caller;
use crate::front::gateway::Gateway;
use crate::front::message::{audit_refusal, request_id};
use crate::mcp::{Fault, Reason, Transport};
use crate::route::{
    self, Client, EndpointId, Handle, Identity, Refusal, SessionId, Sink, ToClient,
};
use crate::wire::{OwnedMessage, Raw, Splice};

/// The sink of all that goes to stdout.
pub const STDOUT: Sink = Sink(u64::MAX);

pub struct Session {
    endpoint: EndpointId,
    sink: Sink,
    identity: Identity,
    id: SessionId,
    signed_id: Arc<str>,
    waiting: Waiting,
    started: Started,
    is_input_closed: bool,
}

fn client<'a>(
    (endpoint, sink): (EndpointId, Sink),
    identity: &'a Identity,
    id: Option<&'a str>,
) -> Client<'a> {
    let (transport, session) = (Transport::Stdio, id.map(str::as_bytes));
    let (address, headers, head) = (None, None, None);
    Client { endpoint, transport, identity, address, session, sink, streams: true, headers, head }
}

impl Session {
    /// The requests in flight may have `max_started` bytes in all.
    pub fn open(
        endpoint: EndpointId,
        sink: Sink,
        max_started: usize,
        gateway: &mut Gateway,
    ) -> Result<Session, Fault> {
        let identity = Identity { caller: Caller::anonymous(), credentials: None };
        let client = client((endpoint, sink), &identity, None);
        let (id, signed_id) = gateway.route().open_session(&client)?;
        let (waiting, started) = (Waiting::default(), Started::new(max_started));
        let is_input_closed = false;
        Ok(Session { endpoint, sink, identity, id, signed_id, waiting, started, is_input_closed })
    }

    pub fn endpoint(&self) -> EndpointId {
        self.endpoint
    }

    /// Whether no call of its waits or is in flight.
    pub fn is_idle(&self) -> bool {
        !self.has_waiting() && self.started.is_empty()
    }

    /// Sends its next calls to another server. See [`route::Routing::move_session`].
    pub fn move_to(&mut self, server: EndpointId, has_listed: bool, gateway: &mut Gateway) {
        if std::mem::replace(&mut self.endpoint, server) != server {
            gateway.route().move_session(self.id, server, has_listed);
        }
    }

    pub fn leave_former_servers(&self, gateway: &mut Gateway) {
        gateway.route().leave_former_pools(self.id);
    }

    /// The client has gone, so its calls are cancelled.
    pub fn end(self, gateway: &mut Gateway) {
        gateway.route().client_left(Handle::Stream(self.id), self.sink);
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting.bytes()
    }

    /// A line of stdin. Unless `may_reply`, one that would add to the output waits.
    pub fn receive(&mut self, line: Line, permit: Permit, may_reply: bool, gateway: &mut Gateway) {
        let plan = gateway.router.plan();
        let input = Input::new(line, permit, self.endpoint, plan);
        let ready = match input.cancels.first() {
            Some(&call) if input.is_one_way() && !self.started.contains(call) => {
                self.waiting.follow_batch(call, input)
            }
            _ if input.is_one_way() => Some(input),
            _ if may_reply && !self.has_waiting() && self.started.has_room(&input, plan) => {
                Some(input)
            }
            _ => return self.waiting.push(input),
        };
        ready.into_iter().for_each(|input| self.submit(&input, gateway));
    }

    /// Deals with the next waiting line whose turn has come, and returns its length.
    pub fn start_next(&mut self, gateway: &mut Gateway) -> Option<usize> {
        let has_room = |input: &Input| self.started.has_room(input, gateway.router.plan());
        // A gateway that is stopping may not last until a call's turn comes.
        let input = self.waiting.pop(|input| gateway.draining || has_room(input))?;
        match &input.line {
            Ok(line) if gateway.draining && !has_room(&input) => {
                let error = route::draining().render(request_id(line.message()));
                write_event(self.sink, &error, gateway);
                self.audit_refusal(&input, Reason::Draining, gateway);
            }
            _ => self.submit(&input, gateway),
        }
        Some(input.bytes())
    }

    fn submit(&mut self, input: &Input, gateway: &mut Gateway) {
        let message = match &input.line {
            Ok(line) => line.message(),
            Err(error) => {
                self.audit_refusal(input, reason_in(error), gateway);
                return write_event(self.sink, error, gateway);
            }
        };
        let added = self.started.add(input, gateway.router.plan());
        let client = client((self.endpoint, self.sink), &self.identity, Some(&self.signed_id));
        match gateway.submit(&client, message) {
            Ok(_) => input.cancels.iter().for_each(|&call| self.cancel(call, gateway)),
            Err(fault) if input.is_one_way() => self.audit_refusal(input, fault.reason, gateway),
            Err(fault) => {
                self.audit_refusal(input, fault.reason, gateway);
                added.into_iter().for_each(|call| _ = self.started.end(call, false));
                write_event(self.sink, &fault.render(request_id(message)), gateway);
            }
        }
    }

    fn cancel(&mut self, call: CallKey, gateway: &Gateway) {
        if !self.started.end(call, false)
            && let Some(input) = self.waiting.cancel(call)
        {
            self.audit_refusal(&input, Reason::Cancelled, gateway);
        }
    }

    fn audit_refusal(&self, input: &Input, outcome: Reason, gateway: &Gateway) {
        let Some(log) = gateway.io.audit_log() else { return };
        let client = client((self.endpoint, self.sink), &self.identity, Some(&self.signed_id));
        let message = input.line.as_ref().ok().map(OwnedMessage::message);
        audit_refusal(
            Refusal::new(&client, outcome),
            message,
            log,
            gateway.router.plan(),
            gateway.now,
        );
    }

    /// This call's reply has been written.
    pub fn call_ended(&mut self, call: CallKey) {
        self.started.end(call, true);
    }

    /// No answer can come any more, though calls may still wait.
    pub fn input_closed(&mut self, gateway: &mut Gateway) {
        if !std::mem::replace(&mut self.is_input_closed, true) {
            gateway.route().input_closed(self.id);
        }
    }
}

/// The reason of an error that we have rendered.
fn reason_in(error: &[u8]) -> Reason {
    let word = ["error", "data", "reason"].iter().try_fold(Raw(error), |json, key| json.get(key));
    word.and_then(|word| Reason::parse(&word.unquoted()?)).unwrap_or(Reason::InvalidRequest)
}

/// Writes a line that ends no call. Even an error's id may be that of another, which is in flight.
pub fn write_event(sink: Sink, line: &[u8], gateway: &mut Gateway) {
    gateway.io.write_to_client(sink, ToClient::Event(&Splice::new(line)));
}
