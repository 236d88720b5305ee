//! The `standpipe tail`s that follow this loop's calls. While there is none, nothing here runs.

use std::sync::Arc;

use super::call::Call;
use super::policy::Grant;
use super::target::{Decision, Target};
use crate::mcp::Fault;
use crate::observe::{Phase, Record, Tail};
use crate::route::{Cx, EndpointId, Id, Outcome};
use crate::wire::{Message, Splice};

#[derive(Default)]
pub struct Tails(Vec<Arc<Tail>>);

impl Tails {
    #[inline]
    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }

    /// Shows a new reader the calls that are `running`, and from now on every call.
    pub fn add<'a>(&mut self, tail: Arc<Tail>, running: impl Iterator<Item = &'a Call>, cx: &Cx) {
        let (mut new, mut running) = (Tails(vec![tail]), running.collect::<Vec<_>>());
        running.sort_unstable_by_key(|call| call.started);
        for call in running {
            new.show(Phase::Running, call, call.server, None, Outcome::OK, cx);
        }
        self.0.retain(|tail| !tail.is_closed());
        self.0.append(&mut new.0);
    }

    /// Shows a call's start, which comes when its server is known.
    #[cold]
    pub fn routed(
        &mut self,
        call: &Call,
        to: &Result<Decision<(Target, Grant)>, Fault>,
        request: Message,
        cx: &Cx,
    ) {
        let (phase, server) = match to {
            Ok(Decision::Wait(_)) if call.saved.is_some() => return,
            Ok(Decision::Wait(_)) => (Phase::Waiting, call.server),
            Ok(Decision::Send((target, _))) => (Phase::Start, target.server),
            _ => (Phase::Start, call.server),
        };
        self.show(phase, call, server, Some(&Splice::new(request.bytes)), Outcome::OK, cx);
    }

    /// `body` is the request or, at the end, the reply.
    #[cold]
    pub fn show(
        &mut self,
        phase: Phase,
        call: &Call,
        server: EndpointId,
        body: Option<&Splice>,
        outcome: Outcome,
        cx: &Cx,
    ) {
        let record = Record { server: cx.plan.slug(server), ..call.record(body, outcome, cx) };
        self.push((phase, Some(call.id.number())), server, &record, body, cx);
    }

    #[cold]
    pub fn push(
        &mut self,
        event: (Phase, Option<u64>),
        server: EndpointId,
        record: &Record,
        body: Option<&Splice>,
        cx: &Cx,
    ) {
        self.0.retain(|tail| !tail.is_closed());
        let server = cx.plan.backend(server).map(|backend| &*backend.spec);
        self.0.iter().for_each(|tail| tail.push(event, server, record, body));
    }
}
