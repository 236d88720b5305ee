//! The side of a router that faces clients. [`Frontend`] owns [`Sessions`], [`Calls`] and the
//! [`Catalog`], and gives each event to them. It never touches a child, only a pool's address.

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
mod intake;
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

use std::sync::Arc;

pub use audit::Refusal;
use calls::Calls;
use catalog::Catalog;
use complete::{complete_call, repeat_list};
use endings::Endings;
pub use input::{Accepted, Client, Handle, McpHeaders};
use intake::Intake;
use sessions::{Audience, Session, Sessions, signed_id};
pub use signed::parked_in;

use crate::mcp::{Fault, Reason, Transport};
use crate::observe::{Record, Report, Tail};
use crate::route::{
    CallId, Change, Cx, EndpointId, LocalFrontend, Outcome, Plan, Severity, Sink, ToFrontend,
    faults,
};
use crate::wire::{Message, Splice};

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

    #[inline]
    fn intake(&mut self) -> Intake<'_> {
        Intake::new(self.parts())
    }

    /// A client's request, notification, answer or batch.
    pub fn accept(
        &mut self,
        client: &Client,
        message: Message,
        cx: &mut Cx,
    ) -> Result<Accepted, Fault> {
        self.intake().accept(client, message, cx)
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
                self.intake().retry_ready(cx);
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
                self.intake().retry_ready(cx);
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
        self.intake().retry_ready(cx);
    }

    /// Goes over from `old` to the plan in `cx`.
    pub fn adopt_plan(&mut self, old: &Plan, cx: &mut Cx) {
        self.catalog.adopt_plan(old, cx);
        self.sessions.adopt_plan(old, cx);
        self.calls.observers().adopt_plan(cx.plan);
        self.intake().retry_all(cx);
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
        self.intake().retry_ready(cx);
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
            self.intake().retry_ready(cx);
        }
    }
}
