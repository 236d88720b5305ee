//! The calls that clients of this loop wait for. Each one that is accepted ends exactly once, in
//! [`Calls::end`], where its reply is filtered, written and recorded.

use std::sync::Arc;

use super::batches::Batches;
use super::call::{Call, ReplyTo};
use super::call_index::CallIndex;
use super::catalog::Wait;
use super::held::Held;
use super::policy;
use super::sessions::Sessions;
use super::tails::Tails;
use crate::access::CallerId;
use crate::mcp::jsonrpc::excerpt;
use crate::mcp::{Fault, Method, Reason, Transport};
use crate::observe::{self, Counters, Phase, Record, Tail};
use crate::route::{
    CallId, Cx, EndpointId, Map, Outcome, Plan, Reply, SessionId, ToClient, ToPool,
};
use crate::wire::{Raw, Splice};

#[derive(Default)]
pub struct Calls {
    all: Map<CallId, Call>,
    index: CallIndex,
    /// Those that wait for a list. The others are in a pool.
    held: Held,
    batches: Batches,
    counters: Map<EndpointId, Counters>,
    tails: Tails,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn batches(&mut self) -> &mut Batches {
        &mut self.batches
    }

    /// Keeps a call that is being sent to a pool.
    pub fn insert(&mut self, call: Call) {
        self.index.insert(&call);
        self.all.insert(call.id, call);
    }

    /// Keeps a call that waits for a list. If too many do, whoever holds most gives way.
    pub fn hold(&mut self, call: Call, wait: Wait, sessions: &mut Sessions, cx: &mut Cx) {
        let caller = call.identity.caller.id();
        self.held.insert(call.id, caller, wait, cx);
        self.insert(call);
        if let Some((id, fault)) = self.held.excess(caller) {
            self.fail(id, &fault, sessions, cx);
        }
    }

    pub fn held(&self) -> &Held {
        &self.held
    }

    /// Takes out a call that the caller must then end, or put back.
    pub fn take(&mut self, id: CallId) -> Option<Call> {
        let call = self.all.remove(&id)?;
        self.index.remove(&call);
        if call.pool.is_none() {
            self.held.remove(id);
        }
        Some(call)
    }

    /// Takes out a call that has had no reply, and has its pool give it up.
    fn withdraw(&mut self, id: CallId, cx: &mut Cx) -> Option<Call> {
        let call = self.take(id)?;
        if let Some(pool) = call.pool {
            cx.catch_up(call.session, pool);
            cx.send_to_pool(pool, ToPool::Cancel(id));
        }
        Some(call)
    }

    pub fn fail(&mut self, id: CallId, fault: &Fault, sessions: &mut Sessions, cx: &mut Cx) {
        if let Some(call) = self.withdraw(id, cx) {
            self.refuse(&call, fault, sessions, cx);
        }
    }

    /// Drops one of the caller's held calls, or else what one of its batches has gathered. False if
    /// none of those holds `least` bytes.
    pub fn shed(
        &mut self,
        caller: CallerId,
        least: usize,
        sessions: &mut Sessions,
        cx: &mut Cx,
    ) -> bool {
        let fault = cx.shared.budget().fault();
        let is_large = |id: &CallId| self.all.get(id).is_some_and(|call| call.bytes >= least);
        let held = self.held.newest_first(caller).find(is_large);
        held.inspect(|&id| self.fail(id, &fault, sessions, cx)).is_some()
            || self.batches.shed(caller, least, &fault)
    }

    /// Ends a call: with a reply, or with none if it was cancelled.
    pub fn end(
        &mut self,
        call: &Call,
        reply: Option<&Splice>,
        outcome: Outcome,
        sessions: &mut Sessions,
        cx: &mut Cx,
    ) {
        let filtered = policy::filter_for(call, cx.plan);
        let filtered = filtered.and_then(|of| policy::filter_tools(of, &reply?.to_vec()));
        let filtered = filtered.as_deref().map(Splice::new);
        let reply = filtered.as_ref().or(reply);
        let mut new_session = None;
        if let Some(session) = call.session.and_then(|id| sessions.get(id)) {
            session.call_ended(call, cx.now);
            if call.method == Method::Initialize && outcome.reason == Reason::Ok {
                new_session = session.signed_id().map(|id| &**id);
            }
        }
        match (call.reply_to, reply) {
            (ReplyTo::Exchange(sink) | ReplyTo::Stream(sink), Some(body)) => {
                let reply = Reply { status: outcome.status, session: new_session, body };
                cx.out.write_to_client(sink, ToClient::Reply(reply));
            }
            (ReplyTo::Exchange(sink), None) => cx.out.write_to_client(sink, ToClient::End(None)),
            (ReplyTo::Batch(batch), reply) => {
                self.batches.call_ended(batch, &call.client_id, reply, cx)
            }
            (ReplyTo::Stream(_) | ReplyTo::Nobody, _) => {}
        }
        self.record(call, reply, outcome.reason, cx);
        let Some(session) = call.session else { return };
        if call.method == Method::Initialize {
            sessions.get(session).into_iter().for_each(|session| session.handshake_ended(cx));
        }
        if matches!(call.reply_to, ReplyTo::Stream(_) | ReplyTo::Batch(_)) {
            sessions.end_if_closing(session, cx);
        }
        if reply.is_some() && !outcome.succeeded() {
            undo(call, session, sessions, cx);
        }
    }

    /// Counts a call that has ended, and shows it to the access log and to `tail`.
    fn record(&mut self, call: &Call, reply: Option<&Splice>, outcome: Reason, cx: &Cx) {
        let duration = cx.now.saturating_duration_since(call.started);
        self.counters.entry(call.server).or_default().record(call.method, outcome, duration);
        if cx.plan.config.access_log {
            let tool = (call.method == Method::ToolsCall).then(|| excerpt(&call.name));
            observe::access_log(&call.record(tool.as_deref(), reply, outcome, cx));
        }
        if self.tails.any() {
            self.tails.show(Phase::End, call, call.server, reply, outcome, cx);
        }
    }

    /// The same for an envelope's request.
    pub fn record_envelope(&mut self, server: EndpointId, record: &Record, cx: &Cx) {
        let Record { method, outcome, duration, .. } = *record;
        self.counters.entry(server).or_default().record(method, outcome, duration);
        if cx.plan.config.access_log {
            observe::access_log(record);
        }
        if self.tails.any() {
            self.tails.push((Phase::End, None), server, record, None, cx);
        }
    }

    pub fn tails(&mut self) -> &mut Tails {
        &mut self.tails
    }

    pub fn add_tail(&mut self, tail: Arc<Tail>, cx: &Cx) {
        self.tails.add(tail, self.all.values(), cx);
    }

    pub fn counters(&self, server: EndpointId) -> Counters {
        self.counters.get(&server).cloned().unwrap_or_default()
    }

    /// Drops the counts of the endpoints that `plan` has forgotten.
    pub fn adopt_plan(&mut self, plan: &Plan) {
        let mut old = std::mem::take(&mut self.counters);
        self.counters = plan.endpoints().filter_map(|known| old.remove_entry(&known)).collect();
    }

    /// Ends a call with an error of ours.
    pub fn refuse(&mut self, call: &Call, fault: &Fault, sessions: &mut Sessions, cx: &mut Cx) {
        let mut outcome = Outcome::of(fault);
        // A legacy client takes a 404 to mean that its session has ended.
        if !call.revision.is_modern()
            && matches!(fault.reason, Reason::UnknownMethod | Reason::InvalidParams)
        {
            outcome.status = 200;
        }
        let body = fault.render(Some(&call.client_id));
        self.end(call, Some(&Splice::new(&body)), outcome, sessions, cx);
    }

    pub fn cancel(&mut self, id: CallId, sessions: &mut Sessions, cx: &mut Cx) {
        if let Some(call) = self.withdraw(id, cx) {
            let cancelled = Outcome { reason: Reason::Cancelled, ..Outcome::OK };
            self.end(&call, None, cancelled, sessions, cx);
        }
    }

    /// `notifications/cancelled`. Where two calls of the session have that id, it cancels neither.
    pub fn cancel_by_client_id(
        &mut self,
        from: SessionId,
        client_id: Raw,
        sessions: &mut Sessions,
        cx: &mut Cx,
    ) {
        let Some(session) = sessions.get(from) else { return };
        let listener = session.listeners().get(client_id.0);
        if let Some((&listener, &sink)) = listener.zip(session.streams().last()) {
            return sessions.close_stream(listener, sink, cx);
        }
        let id = match session.transport() {
            Transport::Http if session.has_calls() => self.index.only(from, client_id, &self.all),
            _ => session.call_with_id(client_id.0),
        };
        let call = id.and_then(|id| self.all.get(&id));
        if let Some(call) = call.filter(|call| call.method != Method::Initialize) {
            self.cancel(call.id, sessions, cx);
        }
    }

    /// The calls of a session, which has `count` of them if that is known.
    pub fn of_session(&mut self, session: SessionId, count: Option<usize>) -> Vec<CallId> {
        match count {
            Some(0) => Vec::new(),
            // With so large a part of the table, a pass over it costs far less than the index.
            Some(count) if count >= self.all.capacity() / 16 => {
                let own = self.all.values().filter(|call| call.session == Some(session));
                own.map(|call| call.id).collect()
            }
            _ => self.index.of_session(session, &self.all),
        }
    }

    /// The stream that the call shares has gone, so nothing more is written for it.
    pub fn mute(&mut self, id: CallId) {
        match self.all.get_mut(&id).map(|call| &mut call.reply_to) {
            Some(&mut ReplyTo::Batch(batch)) => self.batches.client_left(batch),
            Some(reply_to) => *reply_to = ReplyTo::Nobody,
            None => {}
        }
    }

    /// Closing its exchange cancels a modern call. A legacy call runs on, except `initialize`,
    /// whose session the client can never learn of.
    pub fn client_left(&mut self, id: CallId, sessions: &mut Sessions, cx: &mut Cx) {
        let Some(call) = self.all.get_mut(&id) else { return };
        call.reply_to = ReplyTo::Nobody;
        let unborn = call.session.filter(|_| call.method == Method::Initialize);
        if call.revision.is_modern() || unborn.is_some() {
            self.cancel(id, sessions, cx);
            unborn.inspect(|&session| sessions.end(session, None, cx));
        }
    }

    /// Tells the call's pool, now or when it has one, that the reply may never be read.
    pub fn detach(&mut self, id: CallId, cx: &mut Cx) {
        let Some(call) = self.all.get_mut(&id) else { return };
        call.detached = true;
        call.pool.inspect(|&pool| cx.send_to_pool(pool, ToPool::Detach(id)));
    }

    pub fn refuse_all(&mut self, fault: &Fault, sessions: &mut Sessions, cx: &mut Cx) {
        (self.held, self.index) = Default::default();
        for call in std::mem::take(&mut self.all).into_values() {
            self.refuse(&call, fault, sessions, cx);
        }
    }

    /// Writes progress, a log message or a question on its call's stream, or else its session's.
    pub fn deliver_event(
        &self,
        call: Option<CallId>,
        session: Option<SessionId>,
        body: Vec<u8>,
        sessions: &mut Sessions,
        cx: &mut Cx,
    ) {
        let waiting = call.and_then(|id| self.all.get(&id));
        let stream = waiting.filter(|call| call.streams).map(|call| match call.reply_to {
            ReplyTo::Batch(batch) => self.batches.reply_to(batch),
            reply_to => reply_to,
        });
        if let Some(ReplyTo::Exchange(sink) | ReplyTo::Stream(sink)) = stream {
            return cx.write_event(sink, &body);
        }
        let session = session.and_then(|id| sessions.get(id));
        let Some(session) = session.filter(|session| !session.is_listener()) else { return };
        let method = Raw(&body).get("method");
        let is = |wanted: Method| method.is_some_and(|name| name.is(wanted.as_str()));
        // Progress for a call that has ended would only confuse its client.
        let late = is(Method::Progress) && call.is_some() && waiting.is_none();
        if !late && (session.is_streaming() || !(is(Method::Progress) || is(Method::Log))) {
            session.send(&body, cx);
        }
    }

    #[cfg(test)]
    pub fn tables(&self) -> [(&'static str, usize); 3] {
        [("calls", self.all.len()), ("held", self.held.len()), ("batches", self.batches.len())]
    }
}

/// Takes back what a call that failed had set up in its session.
fn undo(call: &Call, id: SessionId, sessions: &mut Sessions, cx: &mut Cx) {
    match (call.method, sessions.get(id)) {
        (Method::Initialize, _) if call.transport == Transport::Http => sessions.end(id, None, cx),
        (Method::Subscribe, Some(session)) => session.unsubscribe(&call.name),
        _ => {}
    }
}
