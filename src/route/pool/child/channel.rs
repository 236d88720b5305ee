//! The JSON-RPC channel to one child: the requests that it has not answered, and their deadlines.
//! Each is written once, under an id of ours, and its reply is found only by that id.

use std::sync::Arc;
use std::time::Instant;

use super::unawaited::{Kind, Unawaited};
use crate::access::CallerId;
use crate::config::{Config, Server};
use crate::mcp::{Capabilities, Fault, Level, Method, Reason, ServerInfo, jsonrpc};
use crate::route::bridge::{ChildCall, translate_request};
use crate::route::pool::places::Places;
use crate::route::pool::queue::{Holder, Lane};
use crate::route::{
    Backend, Boxed, CallId, ChildId, Cx, Id, Map, Owner, RequestId, RoundId, SessionId, Spares,
    faults,
};
use crate::wire::{Field, Message, Raw, Splice};

pub struct InFlight {
    pub call: Boxed<ChildCall>,
    pub waiter: Waiter,
    /// When it times out.
    pub deadline: Instant,
    /// Its place among all the requests that the child was sent.
    pub sequence: u64,
}

/// Who waits for a request's reply.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiter {
    Frontend,
    /// Its modern client has gone to gather answers, and will retry.
    Parked(RoundId),
}

pub struct Channel {
    id: ChildId,
    backend: Arc<Backend>,
    /// Set from the end of the handshake until the child is stopped.
    info: Option<Arc<ServerInfo>>,
    /// In session mode, the one session that the child serves.
    session: Option<SessionId>,
    requests: Map<RequestId, InFlight>,
    spares: Spares<ChildCall>,
    places: Places,
    unawaited: Unawaited,
    /// How many requests it has been sent.
    sent: u64,
    /// So much waits for the child to read it that it gets no more calls.
    behind: bool,
    /// The last log level that the child was told.
    level: Option<Level>,
    /// The child has had a legacy task, whose progress outlives its call.
    has_tasks: bool,
    has_had_notice: bool,
    scratch: Vec<u8>,
}

impl Channel {
    pub fn new(id: ChildId, backend: Arc<Backend>) -> Channel {
        Channel {
            id,
            info: None,
            session: None,
            requests: Map::default(),
            spares: Spares::default(),
            places: Places::new(&backend.spec),
            unawaited: Unawaited::default(),
            sent: 0,
            behind: false,
            level: None,
            has_tasks: false,
            has_had_notice: false,
            scratch: Vec::new(),
            backend,
        }
    }

    pub fn revise(&mut self, backend: Arc<Backend>) {
        self.places.resize(backend.spec.max_in_flight, || lanes(&self.requests));
        self.backend = backend;
    }

    pub fn id(&self) -> ChildId {
        self.id
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    pub fn spec(&self) -> &Arc<Server> {
        &self.backend.spec
    }

    pub fn info(&self) -> Option<&Arc<ServerInfo>> {
        self.info.as_ref()
    }

    pub fn session(&self) -> Option<SessionId> {
        self.session
    }

    pub fn load(&self) -> usize {
        self.places.taken()
    }

    pub fn has_room(&self, who: Holder, config: &Config) -> bool {
        self.info.is_some() && !self.behind && self.places.admits(who, config)
    }

    pub fn caught_up(&mut self) {
        self.behind = false;
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn unawaited(&self) -> &Unawaited {
        &self.unawaited
    }

    pub fn unawaited_mut(&mut self) -> &mut Unawaited {
        &mut self.unawaited
    }

    pub fn level(&self) -> Option<Level> {
        self.level
    }

    /// Whether it has been sent a client's notification.
    pub fn has_had_notice(&self) -> bool {
        self.has_had_notice
    }

    pub fn is_modern(&self) -> bool {
        self.info().is_some_and(|info| info.revision.is_modern())
    }

    pub fn fault(&self, reason: Reason, cause: impl std::fmt::Display) -> Fault {
        faults::of_server(&self.backend.spec, reason, cause)
    }

    pub fn get(&self, id: RequestId) -> Option<&InFlight> {
        self.requests.get(&id)
    }

    /// The requests whose replies the frontend waits for.
    pub fn live(&self) -> impl Iterator<Item = (RequestId, &InFlight)> {
        self.iter().filter(|(_, request)| request.waiter == Waiter::Frontend)
    }

    /// The request for a call that the frontend waits for. A retry has another id than its call, and
    /// is found only with `search`.
    pub fn find(&self, call: CallId, search: bool) -> Option<RequestId> {
        let is_it = |found: &InFlight| found.waiter == Waiter::Frontend && found.call.id == call;
        match search {
            true => self.iter().find(|(_, request)| is_it(request)).map(|(id, _)| id),
            false => Some(call.first_request()).filter(|&id| self.get(id).is_some_and(is_it)),
        }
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
        (self.info, self.places) = (None, Places::new(&self.backend.spec));
        self.unawaited = Unawaited::default();
        for (_, request) in self.requests.drain().filter(|(_, r)| r.waiter == Waiter::Frontend) {
            request.call.fail(fault, cx);
        }
    }

    pub fn spares(&mut self) -> &mut Spares<ChildCall> {
        &mut self.spares
    }

    /// Writes a client's call to the child, under the id `id`.
    pub fn write_call(
        &mut self,
        id: RequestId,
        call: Boxed<ChildCall>,
        request: Message,
        cx: &mut Cx,
    ) {
        let modern = self.is_modern();
        // A task's progress outlives its call, so it keeps the client's own token.
        let is_task = self.session.is_some()
            && !modern
            && request.span(Field::Task).is_some()
            && !call.as_task;
        self.has_tasks |= is_task;
        let (mut digits, mut frame) = (itoa::Buffer::new(), Splice::new(request.bytes));
        let digits = digits.format(id.number()).as_bytes();
        translate_request(&mut frame, request, &call, digits, modern, is_task, &mut self.scratch);
        self.behind = cx.out.write_to_child(self.id, &frame, call.client.caller);
        self.sent += 1;
        let (lane, deadline) = (Lane::of(&call.client), cx.after(self.backend.spec.timeout));
        let request = InFlight { call, waiter: Waiter::Frontend, deadline, sequence: self.sent };
        self.requests.insert(id, request);
        self.places.take(lane, || lanes(&self.requests));
    }

    /// Writes a request of our own, made for `caller`. Nobody waits for it.
    pub fn write_own(&mut self, method: Method, params: &[u8], caller: CallerId, cx: &mut Cx) {
        let id = cx.new_id();
        cx.write_for(caller, self.id, &jsonrpc::request(id, method, params));
        self.sent += 1;
        let kind = if method == Method::SetLevel { Kind::LogLevel } else { Kind::ForClient };
        self.unawaited.add(id, self.sent, caller, kind, cx);
    }

    pub fn write_notice(&mut self, notice: Message, caller: CallerId, cx: &mut Cx) {
        cx.write_for(caller, self.id, notice.bytes);
        self.has_had_notice = true;
    }

    /// An id or a token of ours that the child has sent back, perhaps written in another way.
    #[inline]
    pub fn read_echo(&self, value: Raw) -> Option<RequestId> {
        value.as_u64().map(Id::from_number).or_else(|| self.read_respelt(value))
    }

    #[cold]
    fn read_respelt(&self, value: Raw) -> Option<RequestId> {
        let id = Id::from_echo(value)?;
        let cause = "it sends ids or tokens back as strings or floats, which are matched by value";
        self.backend.warn_once("respelt", format_args!("{cause}"));
        Some(id)
    }

    /// The call has ended for its client, and the child may still be at work on it.
    pub fn note_abandoned(&mut self, id: RequestId, sequence: u64, call: &ChildCall, cx: &mut Cx) {
        if !call.is_for_nobody() {
            self.unawaited.add(id, sequence, call.client.caller, Kind::Abandoned(call.owner()), cx);
        }
    }

    pub fn note_task(&mut self, caller: CallerId, cx: &mut Cx) {
        if self.session.is_none() {
            self.unawaited.add_task(caller, cx);
        }
    }

    /// Answers a request from the child with an error of ours.
    pub fn refuse(&self, request: Message, fault: &Fault, cx: &mut Cx) {
        cx.write_to_child(self.id, &fault.render(Some(jsonrpc::id_of(request))));
    }

    /// Has a legacy child log at `wanted`. A shared child is told once to log everything, and we
    /// apply each client's level.
    pub fn set_log_level(&mut self, wanted: Level, cx: &mut Cx) {
        let level = if self.session.is_some() { wanted } else { Level::Debug };
        let logs = |info: &Arc<ServerInfo>| !info.revision.is_modern() && info.has(&["logging"]);
        if self.level != Some(level) && self.info().is_some_and(logs) {
            self.level = Some(level);
            let params = format!(r#"{{"level":"{level}"}}"#);
            self.write_own(Method::SetLevel, params.as_bytes(), CallerId::NOBODY, cx);
        }
    }

    #[inline]
    pub fn take(&mut self, id: RequestId) -> Option<InFlight> {
        let request = self.requests.remove(&id)?;
        self.places.release(Lane::of(&request.call.client));
        Some(request)
    }

    /// Tells the child to stop work on a request, and returns its owner.
    pub fn abandon(&mut self, id: RequestId, why: Reason, cx: &mut Cx) -> Option<Owner> {
        let InFlight { call, sequence, .. } = self.take(id)?;
        self.note_abandoned(id, sequence, &call, cx);
        cx.write_for(call.client.caller, self.id, &jsonrpc::cancelled(id, why));
        Some(call.owner())
    }

    pub fn detach(&mut self, id: RequestId) {
        self.requests.entry(id).and_modify(|request| request.call.detached = true);
    }

    pub fn park(&mut self, id: RequestId, round: RoundId) {
        self.requests.entry(id).and_modify(|request| request.waiter = Waiter::Parked(round));
    }

    /// Has the frontend wait for a parked request again, and returns its call for a retry to take over.
    pub fn unpark(&mut self, id: RequestId, cx: &mut Cx) -> Option<&mut ChildCall> {
        let request = self.requests.get_mut(&id)?;
        (request.waiter, request.deadline) =
            (Waiter::Frontend, cx.after(self.backend.spec.timeout));
        Some(&mut *request.call)
    }

    pub fn note_lacked(&mut self, id: RequestId, lacked: Capabilities) {
        self.requests.entry(id).and_modify(|r| r.call.lacked = r.call.lacked.with(lacked));
    }

    /// Restarts the timeouts of `owner`'s calls, or with `None` of all. A child that asks, or has
    /// just been answered, is not silent.
    pub fn extend_deadlines(&mut self, owner: Option<Owner>, cx: &mut Cx) {
        let live = self.requests.values_mut().filter(|each| each.waiter == Waiter::Frontend);
        for request in live
            .filter(|each| owner.is_none_or(|it| it == each.call.owner()) && !each.call.detached)
        {
            request.deadline = cx.after(self.backend.spec.timeout);
        }
    }

    /// Restarts one call's timeout, unless its client has left.
    pub fn extend_deadline(&mut self, id: RequestId, cx: &mut Cx) {
        if let Some(request) = self.requests.get_mut(&id).filter(|each| !each.call.detached) {
            request.deadline = cx.after(self.backend.spec.timeout);
        }
    }

    /// Returns the requests that have timed out.
    pub fn expire(&mut self, cx: &mut Cx) -> Vec<RequestId> {
        self.unawaited.expire(self.backend.spec.timeout, cx);
        self.live().filter(|(_, request)| cx.is_due(request.deadline)).map(|(id, _)| id).collect()
    }

    /// Passes on a progress notification under the client's own token. It restarts the timeout,
    /// unless the client has left.
    pub fn forward_progress(&mut self, message: Message, cx: &mut Cx) {
        let Some(ours) = message.get(Field::Token) else { return };
        // A task's token is the client's own, and may look like a respelling of ours.
        let id =
            if self.has_tasks { ours.as_u64().map(Id::from_number) } else { self.read_echo(ours) };
        match id.and_then(|id| self.requests.get_mut(&id)) {
            Some(InFlight { call, waiter: Waiter::Frontend, deadline, .. }) => {
                let Some(token) = &call.progress_token else { return };
                let mut event = Splice::new(message.bytes);
                message.span(Field::Token).inspect(|&span| event.replace(span, token));
                cx.pass_event(call.id, call.owner().session(), &event);
                if !call.detached {
                    *deadline = cx.after(self.backend.spec.timeout);
                }
            }
            None if self.has_tasks => cx.send_event(None, self.session, message.bytes.to_vec()),
            _ => {}
        }
    }
}

fn lanes(requests: &Map<RequestId, InFlight>) -> impl Iterator<Item = Lane> {
    requests.values().map(|request| Lane::of(&request.call.client))
}
