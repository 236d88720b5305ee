//! The JSON-RPC channel to one child: the requests that it has not answered, and their deadlines.
//! Each is written once, under an id of ours, and its reply is found only by that id.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::Server;
use crate::mcp::{Capabilities, Fault, Level, Method, Reason, ServerInfo, jsonrpc};
use crate::route::bridge::{ChildCall, translate_request};
use crate::route::{ChildId, Cx, Id, Map, Owner, PoolCall, RequestId, RoundId, SessionId, faults};
use crate::wire::{Field, Message, Splice};

/// How long a child may go on with a call that nobody waits for, and ask about it.
const ABANDONED: Duration = Duration::from_secs(30);

pub struct InFlight {
    pub call: ChildCall,
    pub waiter: Waiter,
    /// When it times out or, once abandoned, is forgotten.
    pub deadline: Instant,
}

/// Who waits for a request's reply.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiter {
    Frontend,
    /// Its modern client has gone to gather answers, and will retry.
    Parked(RoundId),
    /// It was abandoned, or is our own. The child may still be at work on it.
    Nobody,
}

pub struct Channel {
    id: ChildId,
    spec: Arc<Server>,
    /// Set from the end of the handshake until the child is stopped.
    info: Option<Arc<ServerInfo>>,
    /// In session mode, the one session that the child serves.
    session: Option<SessionId>,
    requests: Map<RequestId, InFlight>,
    /// How many of those somebody waits for. `max-in-flight` bounds this.
    load: usize,
    /// The last log level that the child was told.
    level: Option<Level>,
    /// The child has had a legacy task, whose progress outlives its call.
    has_tasks: bool,
    scratch: Vec<u8>,
}

impl Channel {
    pub fn new(id: ChildId, spec: Arc<Server>) -> Channel {
        let (info, session, requests, load, level, has_tasks, scratch) = Default::default();
        Channel { id, spec, info, session, requests, load, level, has_tasks, scratch }
    }

    pub fn revise(&mut self, spec: Arc<Server>) {
        self.spec = spec;
    }

    pub fn id(&self) -> ChildId {
        self.id
    }

    pub fn spec(&self) -> &Arc<Server> {
        &self.spec
    }

    pub fn info(&self) -> Option<&Arc<ServerInfo>> {
        self.info.as_ref()
    }

    pub fn session(&self) -> Option<SessionId> {
        self.session
    }

    pub fn load(&self) -> usize {
        self.load
    }

    pub fn level(&self) -> Option<Level> {
        self.level
    }

    pub fn is_modern(&self) -> bool {
        self.info().is_some_and(|info| info.revision.is_modern())
    }

    pub fn has_abandoned(&self) -> bool {
        self.requests.len() > self.load
    }

    pub fn fault(&self, reason: Reason, cause: impl std::fmt::Display) -> Fault {
        faults::of_server(&self.spec, reason, cause)
    }

    pub fn get(&self, id: RequestId) -> Option<&InFlight> {
        self.requests.get(&id)
    }

    /// The requests whose replies the frontend waits for.
    pub fn live(&self) -> impl Iterator<Item = (RequestId, &ChildCall)> {
        self.iter().filter(|(_, r)| r.waiter == Waiter::Frontend).map(|(id, r)| (id, &r.call))
    }

    pub fn iter(&self) -> impl Iterator<Item = (RequestId, &InFlight)> {
        self.requests.iter().map(|(&id, request)| (id, request))
    }

    pub fn dedicate(&mut self, session: SessionId) {
        self.session = Some(session);
    }

    pub fn open(&mut self, info: Arc<ServerInfo>) {
        self.info = Some(info);
    }

    /// Fails every call that the frontend waits for.
    pub fn close(&mut self, fault: &Fault, cx: &mut Cx) {
        (self.info, self.load) = (None, 0);
        for (_, request) in self.requests.drain().filter(|(_, r)| r.waiter == Waiter::Frontend) {
            request.call.fail(fault, cx);
        }
    }

    /// Writes a client's call to the child, under the id `id`.
    pub fn write_call(&mut self, id: RequestId, call: ChildCall, request: Message, cx: &mut Cx) {
        let modern = self.is_modern();
        // A task's progress outlives its call, so it keeps the client's own token.
        let is_task = self.session.is_some() && !modern && request.span(Field::Task).is_some();
        self.has_tasks |= is_task;
        let (mut digits, mut frame) = (itoa::Buffer::new(), Splice::new(request.bytes));
        let digits = digits.format(id.number()).as_bytes();
        translate_request(&mut frame, request, &call, digits, modern, is_task, &mut self.scratch);
        cx.out.write_to_child(self.id, &frame, call.client.caller);
        let deadline = cx.after(self.spec.timeout);
        self.requests.insert(id, InFlight { call, waiter: Waiter::Frontend, deadline });
        self.load += 1;
    }

    /// Writes a request of our own. Nobody waits for it, but the child may ask or log about it, so
    /// it counts as another owner's call until it is answered.
    pub fn write_own(&mut self, method: Method, params: &[u8], cx: &mut Cx) {
        let Some(call) = PoolCall::internal(cx.new_id(), method, params) else { return };
        let ((call, request), deadline) = (ChildCall::new(call, false), cx.after(ABANDONED));
        cx.write_to_child(self.id, request.message().bytes);
        self.requests
            .insert(call.id.first_request(), InFlight { call, waiter: Waiter::Nobody, deadline });
    }

    /// Has a legacy child log at `wanted`. A shared child is told once to log everything, and we
    /// apply each client's level.
    pub fn set_log_level(&mut self, wanted: Level, cx: &mut Cx) {
        let level = if self.session.is_some() { wanted } else { Level::Debug };
        let logs = |info: &Arc<ServerInfo>| !info.revision.is_modern() && info.has(&["logging"]);
        if self.level != Some(level) && self.info().is_some_and(logs) {
            self.level = Some(level);
            self.write_own(Method::SetLevel, format!(r#"{{"level":"{level}"}}"#).as_bytes(), cx);
        }
    }

    pub fn take(&mut self, id: RequestId) -> Option<InFlight> {
        let request = self.requests.remove(&id)?;
        self.load -= usize::from(request.waiter != Waiter::Nobody);
        Some(request)
    }

    /// Tells the child to stop work on a request, and returns its owner. The request stays here,
    /// since a question or a log message may still come of it.
    pub fn abandon(&mut self, id: RequestId, why: Reason, cx: &mut Cx) -> Option<Owner> {
        let request = self.requests.get_mut(&id).filter(|each| each.waiter != Waiter::Nobody)?;
        (request.waiter, request.deadline) = (Waiter::Nobody, cx.after(ABANDONED));
        request.call.request = None;
        self.load -= 1;
        cx.write_to_child(self.id, &jsonrpc::cancelled(id, why));
        Some(request.call.owner())
    }

    pub fn park(&mut self, id: RequestId, round: RoundId) {
        self.requests.entry(id).and_modify(|request| request.waiter = Waiter::Parked(round));
    }

    /// Has the frontend wait for a parked request again, and returns its call for a retry to take over.
    pub fn unpark(&mut self, id: RequestId, cx: &mut Cx) -> Option<&mut ChildCall> {
        let request = self.requests.get_mut(&id)?;
        (request.waiter, request.deadline) = (Waiter::Frontend, cx.after(self.spec.timeout));
        Some(&mut request.call)
    }

    pub fn note_lacked(&mut self, id: RequestId, lacked: Capabilities) {
        self.requests.entry(id).and_modify(|r| r.call.lacked = r.call.lacked.with(lacked));
    }

    /// Restarts the timeouts of `owner`'s calls. A child that asks, or has just been answered, is
    /// not silent.
    pub fn extend_deadlines(&mut self, owner: Owner, now: Instant) {
        let live = self.requests.values_mut().filter(|each| each.waiter == Waiter::Frontend);
        for request in live.filter(|each| each.call.owner() == owner) {
            request.deadline = now + self.spec.timeout;
        }
    }

    /// Forgets the abandoned requests whose time is up, and returns the others that have timed out.
    pub fn expire(&mut self, cx: &mut Cx) -> Vec<RequestId> {
        self.requests.retain(|_, each| each.waiter != Waiter::Nobody || !cx.is_due(each.deadline));
        let live = self.iter().filter(|(_, request)| request.waiter == Waiter::Frontend);
        live.filter(|(_, request)| cx.is_due(request.deadline)).map(|(id, _)| id).collect()
    }

    /// Passes on a progress notification under the client's own token, and restarts the timeout.
    pub fn forward_progress(&mut self, message: Message, cx: &mut Cx) {
        let Some(ours) = message.get(Field::Token) else { return };
        match ours.as_u64().and_then(|id| self.requests.get_mut(&Id::from_number(id))) {
            Some(InFlight { call, waiter: Waiter::Frontend, deadline }) => {
                let Some(token) = &call.progress_token else { return };
                call.send_event(message.with(Field::Token, token), cx);
                *deadline = cx.now + self.spec.timeout;
            }
            None if self.has_tasks => cx.send_event(None, self.session, message.bytes.to_vec()),
            _ => {}
        }
    }
}
