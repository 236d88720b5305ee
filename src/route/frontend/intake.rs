//! The way in for a client's message. Each call leaves here answered, refused, held until a list
//! has come, or sent to a pool.

use std::collections::BTreeSet;

use super::audit::Refusal;
use super::call::{Call, ParamSource, ReplyTo, Request};
use super::calls::Calls;
use super::catalog::Catalog;
use super::complete::{complete_call, with_result};
use super::forward::forward;
use super::input::{Accepted, Client, Handle, Incoming};
use super::policy::Grant;
use super::sessions::Sessions;
use super::target::{Decision, Target};
use super::{batches, begin, dispatch, placeholders, shape};
use crate::mcp::{Fault, Method, Revision, Transport, jsonrpc};
use crate::route::{Boxed, CallId, ClientContext, Cx, Outcome, PoolCall, ToPool, faults};
use crate::wire::{CowMessage, Field, Message, OwnedMessage};

/// The frontend's tables, borrowed for one event.
pub struct Intake<'a> {
    sessions: &'a mut Sessions,
    calls: &'a mut Calls,
    catalog: &'a mut Catalog,
}

impl<'a> Intake<'a> {
    #[inline]
    pub fn new(
        (sessions, calls, catalog): (&'a mut Sessions, &'a mut Calls, &'a mut Catalog),
    ) -> Intake<'a> {
        Intake { sessions, calls, catalog }
    }

    #[inline]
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
                forward(client, message, method, self.sessions, self.calls, cx)?;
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
                let _ = forward(client, message, part.0, self.sessions, self.calls, cx);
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
        let Intake { sessions, calls, .. } = self;
        let (mut call, mut context) = begin::begin_call(incoming, calls.spares(), sessions, cx)?;
        if let Err(fault) = calls.observers().call_began(&mut call, incoming, sessions, cx) {
            context = Err(fault);
        }
        let (Incoming { client, message, .. }, id) = (incoming, call.id);
        let params = client.headers.filter(|_| call.revision.is_modern()).map(|all| all.params);
        match context {
            Ok(context) => self.dispatch_call(call, context, message, params, cx),
            Err(fault) => self.calls.refuse(&call, &fault, self.sessions, cx),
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
        let Intake { sessions, catalog, .. } = self;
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
        let tables = (&mut *self.sessions, &mut *self.calls, &mut *self.catalog);
        complete_call(&mut call, &with_result(&frame, result), Outcome::OK, tables, cx);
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
        let Target { server, rename, rewritten, pin, needs_task: as_task, task_tool } = target;
        if let Some(session) = session.and_then(|id| self.sessions.get(id)) {
            if let Some(fault) = session.pools().take_loss(server, call.method) {
                return self.calls.refuse(&call, &fault, self.sessions, cx);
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
            permit: Some(grant.permit(&call, task_tool, cx.plan)),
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
    pub fn retry_ready(&mut self, cx: &mut Cx) {
        let ready = self.calls.held().ready(&self.catalog.take_settled(), cx);
        self.retry(ready, cx);
    }

    /// Dispatches every held call again.
    pub fn retry_all(&mut self, cx: &mut Cx) {
        let all = self.calls.held().all();
        self.retry(all, cx);
    }

    fn retry(&mut self, held: BTreeSet<CallId>, cx: &mut Cx) {
        for id in held {
            let Some(call) = self.calls.take(id) else { continue };
            let Some(saved) = &call.saved else { continue };
            if saved.client.owner.session().is_some_and(|id| self.sessions.get(id).is_none()) {
                // A pool that it joined now would never hear that the session has left.
                let fault = faults::session_ended();
                self.calls.refuse(&call, &fault, self.sessions, cx);
                continue;
            }
            let (client, message) = (saved.client.clone(), saved.message.clone());
            let params = saved.params.clone().map(|params| move || params.clone());
            let params = params.as_ref().map(|params| params as _);
            self.dispatch_call(call, client, message.message(), params, cx);
        }
    }
}
