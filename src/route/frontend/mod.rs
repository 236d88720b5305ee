//! The side of a router that faces clients. [`Frontend`] moves each call between its tables:
//! [`Sessions`], [`Calls`] and the [`Catalog`]. It never touches a child, only a pool's address.

mod audit;
mod batches;
mod begin;
mod call;
mod call_index;
mod calls;
mod catalog;
mod complete;
mod dispatch;
mod endings;
mod facts;
mod forward;
mod groups;
mod held;
mod input;
mod introduction;
mod listen;
mod lookup;
mod merged;
mod negotiate;
mod observers;
mod owners;
mod placeholders;
mod policy;
mod sessions;
mod shape;
mod signed;
mod spans;
mod subscriptions;
mod tails;
mod target;
mod tool_counts;
mod views;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use audit::Refusal;
use call::{Call, ParamSource, ReplyTo, Request};
use calls::Calls;
use catalog::Catalog;
use complete::{complete_call, repeat_list, with_result};
use endings::Endings;
use forward::forward;
use input::Incoming;
pub use input::{Accepted, Client, Handle, McpHeaders};
use policy::Grant;
use sessions::{Audience, Session, Sessions, signed_id};
pub use signed::parked_in;
use target::{Decision, Target};

use crate::mcp::{Fault, Method, Reason, Revision, Transport, jsonrpc};
use crate::observe::{Record, Report, Tail};
use crate::route::{
    Boxed, CallId, Change, ClientContext, Cx, EndpointId, LocalFrontend, Outcome, Plan, PoolCall,
    Severity, Sink, ToFrontend, ToPool, faults,
};
use crate::wire::{CowMessage, Field, Message, OwnedMessage, Splice};

#[derive(Default)]
pub struct Frontend {
    sessions: Sessions,
    calls: Calls,
    catalog: Catalog,
    endings: Endings,
    /// Set while shedding has had to stop for the end of a slice.
    shedding: Option<Severity>,
}

impl Frontend {
    pub fn sessions(&mut self) -> &mut Sessions {
        &mut self.sessions
    }

    fn parts(&mut self) -> (&mut Sessions, &mut Calls, &mut Catalog) {
        (&mut self.sessions, &mut self.calls, &mut self.catalog)
    }

    /// A client's request, notification, answer or batch.
    pub fn accept(
        &mut self,
        client: &Client,
        message: Message,
        cx: &mut Cx,
    ) -> Result<Accepted, Fault> {
        if message.fields.batch {
            return self.accept_batch(client, message, cx);
        }
        let mended = placeholders::remove(message, client.endpoint, cx.plan);
        let message = mended.as_ref().map_or(message, OwnedMessage::message);
        match (shape::check(message)?, message.span(Field::Id)) {
            (Some(method), Some(_)) => {
                let id = self.accept_call(Incoming { client, message, method, batch: None }, cx)?;
                let handle = if method == Method::Listen { Handle::Listen } else { Handle::Call };
                Ok(Accepted::Pending(handle(id)))
            }
            (method, _) => {
                forward(client, message, method, &mut self.sessions, &mut self.calls, cx)?;
                Ok(Accepted::Done)
            }
        }
    }

    fn accept_batch(
        &mut self,
        client: &Client,
        batch: Message,
        cx: &mut Cx,
    ) -> Result<Accepted, Fault> {
        let parts = batches::split(batch, client.endpoint, cx.plan)?;
        let as_call = |(method, part): &(Option<Method>, OwnedMessage)| {
            method.filter(|_| part.message().span(Field::Id).is_some())
        };
        let requests = parts.iter().filter(|part| as_call(part).is_some());
        let reserve = batches::reserve_for(requests.clone().map(|(_, part)| part.message()));
        let charge = cx.shared.budget().charge(client.identity.caller.id(), reserve)?;
        let session = self.sessions.find(client, cx)?;
        let session = self.sessions.get(session).filter(|session| {
            session.revision().is_some_and(|revision| revision <= Revision::V2025_03_26)
        });
        let cause = "a batch needs a session of 2025-03-26 or before; send one message at a time";
        let session = session.ok_or_else(|| faults::invalid(cause))?;
        let reply_to = match client.transport {
            Transport::Http => ReplyTo::Exchange(client.sink),
            _ => session.shared_stream(),
        };
        let (id, calls, room) =
            (cx.new_id(), requests.count(), cx.plan.max_message(client.endpoint));
        if calls > 0 {
            self.calls.batches().open(id, reply_to, calls, room, charge);
        }
        for part in &parts {
            let message = part.1.message();
            let Some(method) = as_call(part) else {
                // A notification or an answer has no reply that could carry an error.
                let _ = forward(client, message, part.0, &mut self.sessions, &mut self.calls, cx);
                continue;
            };
            let incoming = Incoming { client, message, method, batch: Some(id) };
            match self.accept_call(incoming, cx) {
                Ok(call) => self.calls.batches().call_began(id, call),
                Err(fault) => {
                    if let Some(log) = cx.out.audit_log() {
                        Refusal::new(client, fault.reason).write(
                            Some(message),
                            log,
                            cx.plan,
                            cx.now,
                        );
                    }
                    self.calls.batches().call_refused(id, message, &fault, cx);
                }
            }
        }
        Ok(if calls > 0 { Accepted::Pending(Handle::Batch(id)) } else { Accepted::Done })
    }

    fn accept_call(&mut self, incoming: Incoming, cx: &mut Cx) -> Result<CallId, Fault> {
        if cx.plan.config.audit_log.is_some()
            && let Some(log) = cx.out.audit_log()
        {
            log.check(cx.now)?;
        }
        let Frontend { sessions, calls, .. } = self;
        let (mut call, mut context) = begin::begin_call(incoming, calls.spares(), sessions, cx)?;
        if let Err(fault) = calls.observers().call_began(&mut call, incoming, sessions, cx) {
            context = Err(fault);
        }
        let (Incoming { client, message, .. }, id) = (incoming, call.id);
        let params = client.headers.filter(|_| call.revision.is_modern()).map(|all| all.params);
        match context {
            Ok(context) => self.dispatch_call(call, context, message, params, cx),
            Err(fault) => self.calls.refuse(&call, &fault, &mut self.sessions, cx),
        }
        Ok(id)
    }

    /// Sends the call to its pool, answers it, refuses it, or holds it until a list has come.
    fn dispatch_call(
        &mut self,
        mut call: Boxed<Call>,
        client: ClientContext,
        message: Message,
        params: ParamSource,
        cx: &mut Cx,
    ) {
        let request = Request { call: &call, client: &client, message, params };
        let Frontend { sessions, catalog, .. } = self;
        let mut decision = dispatch::route(&request, sessions, catalog, cx);
        self.calls.observers().call_routed(&call, &decision, message, cx);
        let is_kept = decision.as_ref().is_ok_and(|decision| {
            matches!(decision, Decision::Wait(_)) || call.method == Method::Listen
        });
        if !is_kept {
            call.saved = None;
        } else if call.saved.is_none() {
            match request.save(cx) {
                Ok(saved) => call.saved = Some(saved),
                Err(fault) => decision = Err(fault),
            }
        }
        match decision {
            Ok(Decision::Send(to)) => self.send_to_pool(call, client, message, to, cx),
            Ok(Decision::Answer(result)) => self.answer(call, &result, cx),
            Ok(Decision::Wait(wait)) => self.calls.hold(call, wait, sessions, cx),
            Err(fault) => self.calls.refuse(&call, &fault, sessions, cx),
        }
    }

    fn answer(&mut self, mut call: Boxed<Call>, result: &[u8], cx: &mut Cx) {
        let frame = jsonrpc::result(&call.client_id, b"");
        complete_call(&mut call, &with_result(&frame, result), Outcome::OK, self.parts(), cx);
        self.calls.spares().recycle(call);
    }

    fn send_to_pool(
        &mut self,
        mut call: Boxed<Call>,
        mut client: ClientContext,
        message: Message,
        (target, grant): (Target, Grant),
        cx: &mut Cx,
    ) {
        let session = client.owner.session();
        let pool = target.address(&grant, session.is_some(), cx);
        let Target { server, rename, rewritten, pin, needs_task: as_task, .. } = target;
        if let Some(session) = session.and_then(|id| self.sessions.get(id)) {
            if let Some(fault) = session.pools().take_loss(server, call.method) {
                return self.calls.refuse(&call, &fault, &mut self.sessions, cx);
            }
            session.join(server, pool);
        }
        let (id, method, resume) = (call.id, call.method, pin.map(|pin| pin.resume));
        client.address_to(pool.key, &call.identity);
        (call.server, call.pool) = (server, Some(pool));
        call.filter = grant.filters_reply.then(|| grant.backend.spec.clone());
        let request = rewritten.map_or(CowMessage::Borrowed(message), CowMessage::Owned);
        call.rename = rename.clone();
        let passed = PoolCall {
            id,
            request,
            method,
            client,
            rename,
            resume,
            as_task,
            span: call.span.clone(),
            internal: false,
            needs_child: false,
            permit: Some(grant.permit(&call, cx.plan)),
        };
        cx.catch_up(session, pool);
        cx.pass_call(pool, passed);
        if call.detached {
            cx.send_to_pool(pool, ToPool::Detach(id));
        }
        // Even an answer that the pool has at once comes as a message, after this event.
        self.calls.insert(call);
    }

    /// Dispatches again the held calls whose list has come or whose wait has run out.
    fn retry_held(&mut self, cx: &mut Cx) {
        let ready = self.calls.held().ready(&self.catalog.take_settled(), cx);
        self.retry(ready, cx);
    }

    fn retry(&mut self, held: BTreeSet<CallId>, cx: &mut Cx) {
        for id in held {
            let Some(call) = self.calls.take(id) else { continue };
            let Some(saved) = &call.saved else { continue };
            if saved.client.owner.session().is_some_and(|id| self.sessions.get(id).is_none()) {
                // A pool that it joined now would never hear that the session has left.
                let fault = faults::session_ended();
                self.calls.refuse(&call, &fault, &mut self.sessions, cx);
                continue;
            }
            let (client, message) = (saved.client.clone(), saved.message.clone());
            let params = saved.params.clone().map(|params| move || params.clone());
            let params = params.as_ref().map(|params| params as _);
            self.dispatch_call(call, client, message.message(), params, cx);
        }
    }

    pub fn receive(&mut self, message: ToFrontend, cx: &mut Cx) {
        let Frontend { sessions, catalog, calls, endings, .. } = self;
        match message {
            ToFrontend::Reply(call, body, outcome) => {
                self.deliver_reply(call, &Splice::new(&body), outcome, cx);
            }
            ToFrontend::Repeated(id, result) => {
                if let Some(call) = calls.take(id) {
                    repeat_list(&call, result, (sessions, calls, catalog), cx);
                    calls.spares().recycle(call);
                }
            }
            ToFrontend::Event(call, session, body) => {
                calls.deliver_event(call, session, body, sessions, cx);
            }
            ToFrontend::ResourceUpdated(id, update) => sessions.send_update(id, update, cx),
            ToFrontend::Changed(source, Change::List(notice)) => {
                catalog.list_changed(&source, notice, cx);
                sessions.notify(&source, notice, Audience::MergedAndDirect, cx);
            }
            ToFrontend::Changed(source, Change::ChildReady) => {
                catalog.child_ready(&source, cx);
                self.retry_held(cx);
            }
            ToFrontend::Changed(source, Change::Renewed(kind, notice)) => {
                catalog.renewed(&source, kind, cx);
                notice.inspect(|&notice| sessions.notify(&source, notice, Audience::Direct, cx));
            }
            ToFrontend::Changed(source, Change::ChildGone) => catalog.child_gone(&source),
            ToFrontend::Changed(source, Change::PoolRemoved) => catalog.pool_removed(source.pool),
            // A merged session goes on, and so must standpipe's own stdin and stdout.
            ToFrontend::Evicted(id) => {
                let ends = |own: &mut Session| {
                    !own.endpoint().is_merged() && own.transport() != Transport::Stdio
                };
                if sessions.get(id).is_some_and(ends) {
                    let cause = "the session's child was needed (max-children)";
                    sessions.end(id, Some(&Fault::new(Reason::Overloaded, cause)), cx);
                }
            }
            ToFrontend::ChildLost(id, server, fault) => {
                if let Some(session) = cx.plan.backend(server).and(sessions.get(id)) {
                    session.pools().child_lost(server, fault);
                }
                catalog.child_lost(id, server, cx.plan);
            }
            ToFrontend::Joined(id, server, pool) => {
                sessions.get(id).into_iter().for_each(|session| session.join(server, pool));
            }
            ToFrontend::SessionEnded(id) => {
                catalog.session_ended(id, cx);
                self.retry_held(cx);
            }
            ToFrontend::EndStream(id, sink, why) => {
                endings.begin(id, (Some(*why), Some(sink)), calls, sessions, cx);
            }
            ToFrontend::FreeBytes(caller, bytes) => sessions.room().free_bytes(caller, bytes, cx),
            ToFrontend::EvictSession(eviction) => {
                cx.shared.census().eviction_received();
                sessions.room().carry_out(eviction, cx);
            }
        }
    }

    pub fn client_left(&mut self, handle: Handle, sink: Sink, cx: &mut Cx) {
        let Frontend { sessions, calls, endings, .. } = self;
        match handle {
            Handle::Call(call) => calls.client_left(call, sessions, cx),
            Handle::Listen(call) => {
                calls.client_left(call, sessions, cx);
                sessions.close_stream(call.listener(), sink, cx);
            }
            Handle::Batch(batch) => calls.batches().client_left(batch),
            Handle::Stream(id) => {
                // On `sse` and `stdio`, the stream was the only way for a reply to reach the client.
                if sessions.get(id).is_some_and(|session| session.transport() != Transport::Http) {
                    endings.begin(id, (None, None), calls, sessions, cx);
                }
                sessions.close_stream(id, sink, cx);
            }
        }
        self.detach(handle, cx);
    }

    /// The client of a call or a batch may have left. Replies are still sent to it, but progress no
    /// longer keeps its calls from timing out.
    pub fn detach(&mut self, handle: Handle, cx: &mut Cx) {
        match handle {
            Handle::Call(call) => self.calls.detach(call, cx),
            Handle::Batch(batch) => {
                let calls = self.calls.batches().take_calls(batch);
                calls.into_iter().for_each(|call| self.calls.detach(call, cx));
            }
            Handle::Listen(_) | Handle::Stream(_) => {}
        }
    }

    pub fn delete_session(&mut self, client: &Client, cx: &mut Cx) -> Result<(), Fault> {
        let id = self.sessions.find(client, cx)?;
        signed_id::revoke(client, cx);
        let fault = Fault::new(Reason::UnknownSession, "the session was deleted").status(200);
        self.endings.begin(id, (Some(fault), None), &mut self.calls, &mut self.sessions, cx);
        self.sessions.end(id, None, cx);
        Ok(())
    }

    pub fn resume_endings(&mut self, cx: &mut Cx) {
        self.endings.resume(&mut self.calls, &mut self.sessions, cx);
    }

    /// Records a call that did not pass through the frontend: an envelope's request.
    pub fn record(&mut self, server: EndpointId, record: &Record, cx: &Cx) {
        self.calls.observers().envelope_ended(server, record, cx);
    }

    pub fn add_tail(&mut self, tail: Arc<Tail>, cx: &Cx) {
        self.calls.add_tail(tail, cx);
    }

    pub fn tick(&mut self, cx: &mut Cx) {
        self.calls.audit_starts(cx);
        self.sessions.tick(cx);
        self.catalog.expire(cx);
        self.retry_held(cx);
    }

    /// Goes over from `old` to the plan in `cx`.
    pub fn adopt_plan(&mut self, old: &Plan, cx: &mut Cx) {
        self.catalog.adopt_plan(old, cx);
        self.sessions.adopt_plan(old, cx);
        self.calls.observers().adopt_plan(cx.plan);
        self.retry(self.calls.held().all(), cx);
    }

    /// Drops what is held for the budget's debtor, for as long as there is one.
    pub fn shed(&mut self, severity: Severity, cx: &mut Cx) {
        let least = severity.least_bytes();
        let Frontend { sessions, calls, catalog, shedding, .. } = self;
        while let Some(debtor) = cx.shared.budget().debtor() {
            if !cx.slice().take(1) {
                *shedding = Some(severity);
                break;
            }
            // Sessions have an account of their own, so they end only where they take the room.
            let owner = debtor.for_sessions();
            let ended = match sessions.room().shed(owner, false, cx) {
                None if severity == Severity::Hard => sessions.room().shed(owner, true, cx),
                idle => idle,
            };
            match ended {
                Some(id) => catalog.session_ended(id, cx),
                None if calls.shed(debtor, least, sessions, cx) => {}
                None if catalog.shed(debtor, least, cx) => {}
                None => break,
            }
        }
        self.retry_held(cx);
    }

    pub fn resume_shedding(&mut self, cx: &mut Cx) {
        self.shedding.take().into_iter().for_each(|severity| self.shed(severity, cx));
    }

    pub fn is_quiet(&self) -> bool {
        self.calls.is_empty() && self.catalog.is_quiet()
    }

    pub fn drain(&mut self, cx: &mut Cx) {
        self.sessions.drain(cx);
        self.catalog.keeper().drain(cx);
    }

    pub fn stop(&mut self, cx: &mut Cx) {
        self.calls.refuse_all(&faults::draining().status(200), &mut self.sessions, cx);
        self.catalog = Catalog::default();
        self.sessions.stop(cx);
    }

    /// A report with a row for each server, to which the pools add their children.
    pub fn report(&self, plan: &Plan) -> Report {
        Report { sessions: self.sessions.count(), ..self.calls.report(plan) }
    }

    #[cfg(test)]
    pub fn tables(&self) -> Vec<(&'static str, usize)> {
        let own = [("fetches", self.catalog.unfinished()), ("endings", self.endings.len())];
        [&self.sessions.tables()[..], &self.calls.tables(), &own].concat()
    }
}

impl LocalFrontend for Frontend {
    fn stream_of(&self, call: CallId) -> Option<Sink> {
        self.calls.stream_of(call)
    }

    fn deliver_reply(&mut self, id: CallId, body: &Splice, outcome: Outcome, cx: &mut Cx) {
        if let Some(mut call) = self.calls.take(id) {
            complete_call(&mut call, body, outcome, self.parts(), cx);
            self.calls.spares().recycle(call);
        } else if let Some((source, notice)) = self.catalog.add_page(id, body, cx) {
            notice.inspect(|&notice| self.sessions.notify(&source, notice, Audience::Merged, cx));
            self.retry_held(cx);
        }
    }
}
