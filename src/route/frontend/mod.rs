//! The side of a router that faces clients. [`Frontend`] moves each call between its tables:
//! [`Sessions`], [`Calls`] and the [`Catalog`]. It never touches a child, only a pool's address.

mod batches;
mod begin;
mod call;
mod calls;
mod catalog;
mod dispatch;
mod input;
mod listen;
mod merged;
mod negotiate;
mod policy;
mod sessions;
mod shape;
mod signed;
mod subscriptions;
mod target;

use call::{Call, ParamSource, ReplyTo, Request, SavedRequest};
use calls::Calls;
use catalog::Catalog;
use input::Incoming;
pub use input::{Accepted, Client, Handle, McpHeaders};
use policy::Grant;
use sessions::{Audience, Sessions, signed_id};
use target::{Decision, Target};

use crate::mcp::{Fault, Method, Reason, Revision, Transport, jsonrpc};
use crate::observe::{Record, Report, ServerReport};
use crate::route::{
    CallId, Change, ClientContext, Cx, EndpointId, LocalFrontend, Outcome, Plan, PoolCall, Sink,
    ToFrontend, ToPool, faults,
};
use crate::wire::{CowMessage, Field, Message, OwnedMessage, Splice};

#[derive(Default)]
pub struct Frontend {
    sessions: Sessions,
    calls: Calls,
    catalog: Catalog,
}

impl Frontend {
    pub fn sessions(&mut self) -> &mut Sessions {
        &mut self.sessions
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
        match (shape::check(message)?, message.span(Field::Id)) {
            (Some(method), Some(_)) => {
                let id = self.accept_call(Incoming { client, message, method, batch: None }, cx)?;
                let handle = if method == Method::Listen { Handle::Listen } else { Handle::Call };
                Ok(Accepted::Pending(handle(id)))
            }
            (method, _) => self.forward(client, message, method, cx).map(|()| Accepted::Done),
        }
    }

    fn accept_batch(
        &mut self,
        client: &Client,
        batch: Message,
        cx: &mut Cx,
    ) -> Result<Accepted, Fault> {
        let parts = batches::split(batch)?;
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
        let as_call = |(method, part): &(Option<Method>, OwnedMessage)| {
            method.filter(|_| part.message().span(Field::Id).is_some())
        };
        let (id, calls) = (cx.new_id(), parts.iter().filter_map(as_call).count());
        if calls > 0 {
            self.calls.batches().open(id, reply_to, calls, cx.plan.max_message(client.endpoint));
        }
        for part in &parts {
            let message = part.1.message();
            let Some(method) = as_call(part) else {
                // A notification or an answer has no reply that could carry an error.
                let _ = self.forward(client, message, part.0, cx);
                continue;
            };
            let incoming = Incoming { client, message, method, batch: Some(id) };
            match self.accept_call(incoming, cx) {
                Ok(call) => self.calls.batches().call_began(id, call),
                Err(fault) => {
                    let refusal = fault.render(Some(jsonrpc::id_of(message)));
                    self.calls.batches().call_ended(id, Some(&Splice::new(&refusal)), cx);
                }
            }
        }
        Ok(if calls > 0 { Accepted::Pending(Handle::Batch(id)) } else { Accepted::Done })
    }

    /// A session's notification, or with no `method` its answer to a question. Only the pools that
    /// it has called can have use for either.
    fn forward(
        &mut self,
        client: &Client,
        message: Message,
        method: Option<Method>,
        cx: &mut Cx,
    ) -> Result<(), Fault> {
        if client.transport == Transport::Http && shape::is_modern(client, message, method) {
            return Ok(());
        }
        let id = self.sessions.find(client, cx)?;
        match (method, message.get(Field::RequestId), self.sessions.get(id)) {
            (Some(Method::Cancelled), Some(call), _) => {
                self.calls.cancel_by_client_id(id, call, &mut self.sessions, cx);
            }
            (Some(Method::Cancelled | Method::Initialized), ..) | (.., None) => {}
            // A request without an id would slip past the policy.
            (Some(_), ..) if !shape::is_notification(message) => {}
            (.., Some(session)) => {
                let message = message.to_owned_message();
                session.pools().send(|| ToPool::Forward(id, message.clone()), cx);
            }
        }
        Ok(())
    }

    fn accept_call(&mut self, incoming: Incoming, cx: &mut Cx) -> Result<CallId, Fault> {
        let (call, context) = begin::begin_call(incoming, &mut self.sessions, cx)?;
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
        mut call: Call,
        client: ClientContext,
        message: Message,
        params: ParamSource,
        cx: &mut Cx,
    ) {
        let request = Request { call: &call, client: &client, message, params };
        let Frontend { sessions, catalog, .. } = self;
        let decision = dispatch::route(&request, sessions, catalog, cx);
        if matches!(decision, Ok(Decision::Wait)) || call.method == Method::Listen {
            call.saved = Some(request.save());
        }
        match decision {
            Ok(Decision::Send(to)) => self.send_to_pool(call, client, message, to, cx),
            Ok(Decision::Answer(result)) => {
                let body = jsonrpc::result(&call.client_id, &result);
                self.complete_call(&mut call, &Splice::new(&body), Outcome::OK, cx);
            }
            Ok(Decision::Wait) => self.calls.hold(call, sessions, cx),
            Err(fault) => self.calls.refuse(&call, &fault, sessions, cx),
        }
    }

    fn send_to_pool(
        &mut self,
        mut call: Call,
        mut client: ClientContext,
        message: Message,
        (target, grant): (Target, Grant),
        cx: &mut Cx,
    ) {
        let session = client.owner.session();
        let pool = target.address(&grant, session.is_some(), cx);
        let Target { server, rename, rewritten, pin } = target;
        match session.map(|id| self.sessions.get(id)) {
            Some(Some(session)) => match session.pools().take_loss(server) {
                Some(fault) => return self.calls.refuse(&call, &fault, &mut self.sessions, cx),
                None => session.pools().join(server, pool),
            },
            // It ended while the call was held, and the pool would never hear that it has left.
            Some(None) => {
                let fault = Fault::new(Reason::UnknownSession, "the session has ended");
                return self.calls.refuse(&call, &fault, &mut self.sessions, cx);
            }
            None => {}
        }
        let (id, method, resume) = (call.id, call.method, pin.map(|pin| pin.resume));
        client.address_to(pool.key, &call.identity);
        (call.server, call.pool) = (server, Some(pool));
        call.filter = grant.filters_reply.then(|| grant.backend.spec.clone());
        let request = rewritten.map_or(CowMessage::Borrowed(message), CowMessage::Owned);
        let passed = PoolCall { id, request, method, client, rename, resume, internal: false };
        cx.pass_call(pool, passed);
        if call.detached {
            cx.send_to_pool(pool, ToPool::Detach(id));
        }
        // Even an answer that the pool has at once comes as a message, after this event.
        self.calls.insert(call);
    }

    /// Dispatches the held calls again, since a list may have come or a wait run out.
    fn retry_held(&mut self, cx: &mut Cx) {
        for id in self.calls.release_held() {
            let Some(mut call) = self.calls.take(id) else { continue };
            let Some(saved) = call.saved.take() else { continue };
            let SavedRequest { client, message, params } = *saved;
            let params = params.map(|params| move || params.clone());
            let params = params.as_ref().map(|params| params as _);
            self.dispatch_call(call, client, message.message(), params, cx);
        }
    }

    /// Makes the changes that a few methods need in their replies, and ends the call.
    fn complete_call(&mut self, call: &mut Call, body: &Splice, mut outcome: Outcome, cx: &mut Cx) {
        let Frontend { sessions, catalog, calls } = self;
        let modern = call.revision.is_modern();
        if !modern && outcome.reason == Reason::UnknownMethod {
            // A legacy client takes a 404 to mean that its session has ended.
            outcome.status = 200;
        }
        if let (Method::ToolsList, Some(pool), true) = (call.method, call.pool, modern) {
            // The client now has a newer list than the one that its headers are checked against.
            catalog.mark_tools_stale(pool.key);
        }
        let changed = match call.method {
            _ if !modern || !outcome.succeeded() => None,
            Method::Listen => {
                return match listen::start(call, &body.to_vec(), sessions, catalog, cx) {
                    Ok(()) => {
                        // Its exchange stays open, and now belongs to the listener.
                        call.reply_to = ReplyTo::Nobody;
                        calls.end(call, None, Outcome::OK, sessions, cx)
                    }
                    Err(fault) => calls.refuse(call, &fault, sessions, cx),
                };
            }
            Method::Discover => {
                let served = negotiate::revisions(cx.plan, call.endpoint, call.transport);
                let served = Revision::list(&served);
                let changes = [("supportedVersions", Some(served.as_bytes())), policy::PRIVATE];
                Some(jsonrpc::edit(&body.to_vec(), "result", &changes))
            }
            method if outcome.resume.is_some() || method.is_task() => {
                signed::wrap_reply(call, &body.to_vec(), outcome, cx)
            }
            method if method.is_cacheable() && policy::depends_on_caller(call, cx.plan) => {
                policy::make_private(&body.to_vec())
            }
            _ => None,
        };
        let changed = changed.as_deref().map(Splice::new);
        calls.end(call, Some(changed.as_ref().unwrap_or(body)), outcome, sessions, cx);
    }

    pub fn receive(&mut self, message: ToFrontend, cx: &mut Cx) {
        let Frontend { sessions, catalog, calls } = self;
        match message {
            ToFrontend::Reply(call, body, outcome) => {
                self.deliver_reply(call, &Splice::new(&body), outcome, cx);
            }
            ToFrontend::Event(call, session, body) => {
                calls.deliver_event(call, session, body, sessions, cx);
            }
            ToFrontend::ResourceUpdated(id, update) => {
                if let Some(session) = sessions.get(id) {
                    let update = session.subscriptions().retag(update.message());
                    session.send(update, cx);
                }
            }
            ToFrontend::Changed(source, Change::List(notice)) => {
                catalog.list_changed(&source, notice, cx.plan);
                sessions.notify(&source, notice, Audience::MergedAndDirect, cx);
            }
            ToFrontend::Changed(source, Change::ChildReady) => {
                catalog.child_ready(&source, cx);
                self.retry_held(cx);
            }
            ToFrontend::Changed(source, Change::PoolRemoved) => catalog.pool_removed(source.pool),
            // A merged session goes on, and gets a new child at its next call.
            ToFrontend::Evicted(id) => {
                if sessions.get(id).is_some_and(|session| !session.endpoint().is_merged()) {
                    let cause = "the idle session's child was needed (max-children)";
                    sessions.end(id, Some(&Fault::new(Reason::Overloaded, cause)), cx);
                }
            }
            ToFrontend::ChildLost(id, server, fault) => {
                if let Some(session) = cx.plan.backend(server).and(sessions.get(id)) {
                    session.pools().child_lost(server, fault);
                }
                catalog.child_lost(id, server);
            }
            ToFrontend::SessionEnded(id) => catalog.session_ended(id, cx),
            ToFrontend::EvictIdleSessions => drop(sessions.evict_idle(cx)),
        }
    }

    pub fn client_left(&mut self, handle: Handle, sink: Sink, cx: &mut Cx) {
        let Frontend { sessions, calls, .. } = self;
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
                    calls.cancel_session(id, None, sessions, cx);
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
        self.calls.cancel_session(id, Some(&fault), &mut self.sessions, cx);
        self.sessions.end(id, None, cx);
        Ok(())
    }

    /// Records a call that did not pass through the frontend: an envelope's request.
    pub fn record(&mut self, server: EndpointId, record: &Record, cx: &Cx) {
        self.calls.record(server, record, cx);
    }

    pub fn tick(&mut self, cx: &mut Cx) {
        self.sessions.expire(cx);
        self.catalog.expire(cx);
        self.retry_held(cx);
    }

    /// Goes over from `old` to the plan in `cx`. The tick that follows retries the held calls.
    pub fn adopt_plan(&mut self, old: &Plan, cx: &mut Cx) {
        self.catalog.adopt_plan(old, cx);
        self.sessions.adopt_plan(old, cx);
        self.calls.adopt_plan(cx.plan);
        cx.wake(cx.now);
    }

    /// Drops what is held for the budget's debtor, for as long as there is one.
    pub fn shed(&mut self, _cx: &mut Cx) {}

    pub fn is_quiet(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn stop(&mut self, cx: &mut Cx) {
        self.calls.refuse_all(&faults::draining().status(200), &mut self.sessions, cx);
        self.catalog = Catalog::default();
        self.sessions.stop(cx);
    }

    /// A report with a row for each server, to which the pools add their children.
    pub fn report(&self, plan: &Plan) -> Report {
        let mut report = Report { sessions: self.sessions.count(), ..Report::default() };
        if plan.config.merged {
            let calls = self.calls.counters(EndpointId::MERGED);
            report.servers.insert(String::new(), ServerReport { calls, ..Default::default() });
        }
        for backend in &plan.backends {
            let spec = &backend.spec;
            let mode = if spec.envelope { "envelope" } else { spec.mode.as_str() };
            let (name, calls) = (spec.name.clone(), self.calls.counters(backend.endpoint));
            let row = ServerReport { name, mode, calls, ..Default::default() };
            report.servers.insert(spec.slug.clone(), row);
        }
        report
    }

    #[cfg(test)]
    pub fn tables(&self) -> Vec<(&'static str, usize)> {
        let fetches = [("fetches", self.catalog.unfinished())];
        [&self.sessions.tables()[..], &self.calls.tables(), &fetches].concat()
    }
}

impl LocalFrontend for Frontend {
    fn deliver_reply(&mut self, id: CallId, body: &Splice, outcome: Outcome, cx: &mut Cx) {
        if let Some(call) = &mut self.calls.take(id) {
            self.complete_call(call, body, outcome, cx);
        } else if let Some((source, notice)) = self.catalog.add_page(id, body, cx) {
            notice.inspect(|&notice| self.sessions.notify(&source, notice, Audience::Merged, cx));
            self.retry_held(cx);
        }
    }
}
