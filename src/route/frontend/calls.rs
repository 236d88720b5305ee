//! The calls that clients of this loop wait for. Each one that is accepted ends exactly once, in
//! [`Calls::end`], where its reply is filtered, written and recorded.

use std::sync::Arc;

use super::batches::Batches;
use super::call::{Call, ReplyTo};
use super::call_index::CallIndex;
use super::catalog::Wait;
use super::held::Held;
use super::observers::Observers;
use super::policy;
use super::sessions::Sessions;
use crate::access::CallerId;
use crate::mcp::{Fault, Method, Reason, Transport};
use crate::observe::{Report, Tail};
use crate::route::{
    Boxed, CallId, Cx, Map, Outcome, Plan, Reply, SessionId, Sink, Spares, ToClient, ToPool,
};
use crate::wire::{Raw, Splice};

#[derive(Default)]
pub struct Calls {
    all: Map<CallId, Boxed<Call>>,
    spares: Spares<Call>,
    index: CallIndex,
    /// Those that wait for a list. The others are in a pool.
    held: Held,
    batches: Batches,
    observers: Observers,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn batches(&mut self) -> &mut Batches {
        &mut self.batches
    }

    pub fn spares(&mut self) -> &mut Spares<Call> {
        &mut self.spares
    }

    /// Keeps a call that is being sent to a pool.
    pub fn insert(&mut self, call: Boxed<Call>) {
        self.index.insert(&call);
        self.all.insert(call.id, call);
    }

    /// Keeps a call that waits for a list. If too many do, whoever holds most gives way.
    pub fn hold(&mut self, call: Boxed<Call>, wait: Wait, sessions: &mut Sessions, cx: &mut Cx) {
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
    pub fn take(&mut self, id: CallId) -> Option<Boxed<Call>> {
        let call = self.all.remove(&id)?;
        self.index.remove(&call);
        if call.pool.is_none() {
            self.held.remove(id);
        }
        Some(call)
    }

    /// Takes out a call that has had no reply, and has its pool give it up.
    fn withdraw(&mut self, id: CallId, cx: &mut Cx) -> Option<Boxed<Call>> {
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
        self.end_filtered(call, filtered.as_ref().or(reply), outcome, sessions, cx);
    }

    /// The same for a reply that holds nothing that its caller may not see.
    #[inline(always)]
    pub fn end_filtered(
        &mut self,
        call: &Call,
        reply: Option<&Splice>,
        outcome: Outcome,
        sessions: &mut Sessions,
        cx: &mut Cx,
    ) {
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
        self.observers.call_ended(call, reply, outcome, cx);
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

    pub fn observers(&mut self) -> &mut Observers {
        &mut self.observers
    }

    pub fn audit_starts(&mut self, cx: &mut Cx) {
        self.observers.audit_starts(&self.all, cx);
    }

    pub fn add_tail(&mut self, tail: Arc<Tail>, cx: &Cx) {
        self.observers.add_tail(tail, &self.all, cx);
    }

    pub fn report(&self, plan: &Plan) -> Report {
        self.observers.report(plan)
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

    pub fn stream_of(&self, id: CallId) -> Option<Sink> {
        let reply_to = match self.all.get(&id).filter(|call| call.streams)?.reply_to {
            ReplyTo::Batch(batch) => self.batches.reply_to(batch),
            reply_to => reply_to,
        };
        match reply_to {
            ReplyTo::Exchange(sink) | ReplyTo::Stream(sink) => Some(sink),
            ReplyTo::Batch(_) | ReplyTo::Nobody => None,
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
        if let Some(sink) = call.and_then(|id| self.stream_of(id)) {
            return cx.write_event(sink, &body);
        }
        let session = session.and_then(|id| sessions.get(id));
        let Some(session) = session.filter(|session| !session.is_listener()) else { return };
        let method = Raw(&body).get("method");
        let is = |wanted: Method| method.is_some_and(|name| name.is(wanted.as_str()));
        // Progress for a call that has ended would only confuse its client.
        let late = is(Method::Progress) && call.is_some_and(|id| !self.all.contains_key(&id));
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
