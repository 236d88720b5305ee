//! An accepted call at the desk: sending it on, holding it and ending it.

use super::steer::{Step, Target};
use super::{Call, Desk, Kept, ParamHeaders, To, order};
use crate::mcp::{Fault, Method, Reason, Revision, Transport};
use crate::observe::{self, Record};
use crate::route::mail::{Address, Asker, Ending, Job, Order, PoolKey};
use crate::route::pool::Pools;
use crate::route::port::{Cx, Id, Out};
use crate::route::text;
use crate::wire::{Message, OwnedMessage, Raw, Splice};

/// Calls that wait for a list, on one loop.
const MAX_HELD: usize = 4096;

pub(super) type Params<'a> = Option<&'a dyn Fn() -> ParamHeaders>;

impl Desk {
    /// Counts the call in its session.
    #[inline]
    pub(super) fn enter(&mut self, id: Id, call: &Call, cx: &mut Cx) {
        let Some(session) = call.session.and_then(|owner| self.sessions.get_mut(&owner)) else {
            return;
        };
        session.calls += 1;
        if session.transport != Transport::Http {
            session.in_flight.insert(call.id.clone(), id);
        } else if let (To::Exchange(sink), true) = (call.to, call.streams) {
            session.flush_backlog(sink, cx);
        }
    }

    /// Sends the call to its pool, answers it, or holds it until a list has come.
    #[inline]
    #[allow(clippy::too_many_arguments)]
    pub(super) fn start(
        &mut self,
        id: Id,
        mut call: Call,
        asker: Asker,
        request: Message,
        params: Params,
        pools: Option<&mut Pools>,
        cx: &mut Cx,
    ) {
        let step = self.steer(id, &mut call, &asker, request, params, cx);
        if matches!(step, Ok(Step::Wait)) || call.method == Method::Listen {
            let params = params.map(|params| params());
            call.kept = Some(Box::new(Kept {
                request: request.to_owned_message(),
                asker: asker.clone(),
                params,
            }));
        }
        match step {
            Ok(Step::Send(target)) => self.send(id, call, asker, request, target, pools, cx),
            Ok(Step::Answer(result)) => {
                let body = text::result(&call.id, &result);
                self.conclude(id, call, &Splice::new(&body), Ending::OK, cx);
            }
            Ok(Step::Wait) if self.held.len() < MAX_HELD => {
                self.held.push(id);
                self.calls.insert(id, call);
            }
            Ok(Step::Wait) => {
                let fault = Fault::new(
                    Reason::Overloaded,
                    format!("{MAX_HELD} calls are waiting for a server's list"),
                );
                self.refuse(id, call, &fault, cx);
            }
            Err(fault) => self.refuse(id, call, &fault, cx),
        }
    }

    #[inline]
    #[allow(clippy::too_many_arguments)]
    fn send(
        &mut self,
        id: Id,
        mut call: Call,
        asker: Asker,
        request: Message,
        target: Target,
        pools: Option<&mut Pools>,
        cx: &mut Cx,
    ) {
        let Target { server, slot, home, tenant, rename, resume, rewritten } = target;
        let address = Address { home, pool: PoolKey { server, tenant } };
        if let Some(session) = self.sessions.get_mut(&asker.owner).filter(|_| asker.in_session) {
            session.note_pool(&address);
        } else if asker.in_session {
            // It ended while the call was held, and its pools would never hear that it left.
            return self.refuse(
                id,
                call,
                &Fault::new(Reason::UnknownSession, "the session has ended"),
                cx,
            );
        }
        let job = Job { id, method: call.method, asker, rename, resume, internal: false };
        (call.counted, call.pool) = (slot, Some(address.clone()));
        self.calls.insert(id, call);
        match pools.filter(|_| cx.is_at_hand(home)) {
            Some(pools) => pools.call(
                &address.pool,
                job,
                rewritten.as_ref().map_or(request, OwnedMessage::message),
                cx,
            ),
            None => order(
                &address,
                Order::Call(job, rewritten.unwrap_or_else(|| request.to_owned_message())),
                cx,
            ),
        }
    }

    /// Tries the held calls again.
    pub(super) fn release_held(&mut self, cx: &mut Cx) {
        for id in std::mem::take(&mut self.held) {
            let Some(mut call) = self.calls.remove(&id) else { continue };
            let Some(kept) = call.kept.take() else { continue };
            let Kept { request, asker, params } = *kept;
            let params = params.map(|params| move || params.clone());
            self.start(
                id,
                call,
                asker,
                request.message(),
                params.as_ref().map(|params| params as _),
                None,
                cx,
            );
        }
    }

    /// A pool's reply.
    #[inline]
    pub fn reply(&mut self, id: Id, body: &Splice, ending: Ending, cx: &mut Cx) {
        match self.calls.remove(&id) {
            Some(call) => self.conclude(id, call, body, ending, cx),
            None => self.fetched(id, body, cx),
        }
    }

    pub(super) fn refuse(&mut self, id: Id, call: Call, fault: &Fault, cx: &mut Cx) {
        let body = fault.render(Some(&call.id));
        // To a legacy client a 404 means that its session has ended.
        let legacy_error = !call.revision.is_modern()
            && matches!(fault.reason, Reason::UnknownMethod | Reason::InvalidParams);
        let ending = Ending {
            outcome: fault.reason,
            status: if legacy_error { 200 } else { fault.status },
            resume: None,
        };
        self.conclude(id, call, &Splice::new(&body), ending, cx);
    }

    /// Does what a few methods need done when they end, and ends the call.
    #[inline]
    fn conclude(&mut self, id: Id, call: Call, body: &Splice, mut ending: Ending, cx: &mut Cx) {
        if call.method == Method::ToolsCall && ending.resume.is_none() {
            return self.end(id, &call, Some((body, ending.status)), ending.outcome, cx);
        }
        let succeeded = matches!(ending.outcome, Reason::Ok | Reason::InputRequired);
        if !call.revision.is_modern() && ending.outcome == Reason::UnknownMethod {
            ending.status = 200;
        }
        let changed = match call.method {
            Method::Listen if succeeded => return self.acknowledge(id, call, &body.to_vec(), cx),
            Method::Discover if succeeded => {
                let served = Revision::list(&self.revisions(call.slot, call.transport));
                Some(text::edit(
                    &body.to_vec(),
                    "result",
                    &[("supportedVersions", Some(served.as_bytes()))],
                ))
            }
            _ if succeeded
                && call.revision.is_modern()
                && (ending.resume.is_some() || call.method.is_task()) =>
            {
                self.seal(&call, &body.to_vec(), ending, cx)
            }
            _ => None,
        };
        let changed = changed.as_deref().map(Splice::new);
        self.end(
            id,
            &call,
            Some((changed.as_ref().unwrap_or(body), ending.status)),
            ending.outcome,
            cx,
        );
        match (call.method, call.session) {
            (Method::Initialize, Some(owner))
                if !succeeded && call.transport == Transport::Http =>
            {
                self.end_session(owner, None, cx)
            }
            (Method::Subscribe, Some(owner)) if !succeeded => self.forget_uri(owner, &call),
            // The client has seen a newer list than the one that its headers are checked against.
            (Method::ToolsList, _) if call.revision.is_modern() => {
                call.pool.iter().for_each(|pool| self.catalog.doubt(&pool.pool))
            }
            _ => {}
        }
    }

    /// The one place where a call ends: with a response, or with none if it was cancelled.
    #[inline]
    pub(super) fn end(
        &mut self,
        id: Id,
        call: &Call,
        response: Option<(&Splice, u16)>,
        outcome: Reason,
        cx: &mut Cx,
    ) {
        let mut new_session = None;
        if let Some(session) = call.session.and_then(|owner| self.sessions.get_mut(&owner)) {
            session.calls -= 1;
            session.last_used = cx.now;
            if session.in_flight.get(&call.id) == Some(&id) {
                session.in_flight.remove(&call.id);
            }
            if call.method == Method::Initialize && outcome == Reason::Ok {
                new_session = session.id.clone();
            }
        }
        match (call.to, response) {
            (To::Exchange(sink) | To::Stream(sink), Some((body, status))) => {
                cx.out.client(sink, Out::Reply { status, session: new_session.as_deref(), body });
            }
            (To::Exchange(sink), None) => cx.out.client(sink, Out::End(None)),
            (To::Batch(batch), response) => self.gather(batch, response.map(|(body, _)| body), cx),
            (To::Stream(_) | To::Nobody, _) => {}
        }
        self.record(call, response.map_or(0, |(body, _)| body.len()), outcome, cx);
        if let Some(owner) =
            call.session.filter(|_| matches!(call.to, To::Stream(_) | To::Batch(_)))
        {
            self.close_if_finished(owner, cx);
        }
    }

    #[inline]
    fn record(&mut self, call: &Call, bytes_out: usize, outcome: Reason, cx: &mut Cx) {
        let duration = cx.now.saturating_duration_since(call.started);
        self.counters[call.counted].record(call.method, outcome, duration);
        if self.plan.config.access_log {
            let tool = (call.method == Method::ToolsCall).then(|| text::brief(&call.name));
            observe::access_log(&Record {
                server: &self.plan.slugs[call.counted],
                method: call.method,
                tool: tool.as_deref(),
                caller: call.identity.caller.name(),
                transport: call.transport,
                duration,
                bytes_in: call.bytes,
                bytes_out,
                outcome,
            });
        }
    }

    /// Progress, a log message or a question: on its call's stream, or else its session's.
    pub(super) fn event(&mut self, call: Option<Id>, owner: Id, body: Vec<u8>, cx: &mut Cx) {
        let to = call.and_then(|id| self.calls.get(&id)).filter(|call| call.streams).map(|call| {
            match call.to {
                To::Batch(batch) => self.batches.get(&batch).map_or(To::Nobody, |batch| batch.to),
                to => to,
            }
        });
        if let Some(To::Exchange(sink) | To::Stream(sink)) = to {
            cx.out.client(sink, Out::Event(&Splice::new(&body)));
        } else if let Some(session) =
            self.sessions.get_mut(&owner).filter(|session| session.listen.is_none())
        {
            // Progress for a call that has ended would only confuse its client.
            let is = |method: Method| {
                Raw(&body).get("method").is_some_and(|name| name.is(method.as_str()))
            };
            let late = is(Method::Progress) && call.is_some_and(|id| !self.calls.contains_key(&id));
            if !late && (session.is_streaming() || !(is(Method::Progress) || is(Method::Log))) {
                session.push(body, cx);
            }
        }
    }
}
