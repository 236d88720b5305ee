//! All that watches this loop's calls: the counters behind the metrics, the access log, the audit
//! log, spans and `tail`. It writes nothing to a client or a child.

use std::sync::Arc;

use super::audit::{self, Starts};
use super::call::Call;
use super::facts::Requesters;
use super::input::Incoming;
use super::policy::Grant;
use super::sessions::Sessions;
use super::spans::Spans;
use super::tails::Tails;
use super::target::{Decision, Target};
use super::tool_counts;
use crate::mcp::{Fault, Method};
use crate::observe::audit::{Entry, Event};
use crate::observe::{self, Counters, Phase, Record, Report, ServerReport, Tail};
use crate::route::{Boxed, CallId, Cx, EndpointId, Map, Outcome, Plan};
use crate::wire::{Message, Splice};

#[derive(Default)]
pub struct Observers {
    counters: Map<EndpointId, Counters>,
    requesters: Requesters,
    tails: Tails,
    spans: Spans,
    starts: Starts,
}

impl Observers {
    /// Gives a new call what its last record will need. Fails if its caller has no room for that.
    #[inline(always)]
    pub fn call_began(
        &mut self,
        call: &mut Call,
        incoming: Incoming,
        sessions: &mut Sessions,
        cx: &mut Cx,
    ) -> Result<(), Fault> {
        let Incoming { client, message, method, .. } = incoming;
        if cx.plan.config.observes_calls() {
            let session = call.session.and_then(|id| sessions.get(id));
            call.requester = Some(self.requesters.of(client, message, method, session));
            call.span = self.spans.begin(client, message, cx);
        }
        if cx.plan.config.audit_log.is_some() {
            self.starts.push(call.id, cx);
            if cx.plan.config.audit_bodies {
                return audit::keep_arguments(call, message, cx);
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn call_routed(
        &mut self,
        call: &Call,
        to: &Result<Decision<(Target, Grant)>, Fault>,
        request: Message,
        cx: &Cx,
    ) {
        if self.tails.any() {
            self.tails.routed(call, to, request, cx);
        }
    }

    /// Counts a call that has ended, and shows it to the logs and to `tail`.
    pub fn call_ended(&mut self, call: &Call, reply: Option<&Splice>, outcome: Outcome, cx: &Cx) {
        let duration = cx.now.saturating_duration_since(call.started);
        let counters = self.counters.entry(call.server).or_default();
        counters.record(call.method, outcome.reason, duration);
        if call.method == Method::ToolsCall {
            tool_counts::record(counters, call, outcome, cx.plan);
        }
        if cx.plan.config.access_log || call.requester.is_some() {
            let record = call.record(reply, outcome, cx);
            audit::call_ended(call, &record, reply, cx);
            if cx.plan.config.access_log {
                observe::access_log(&record);
            }
            self.spans.end(call, &record, reply);
        }
        if self.tails.any() {
            self.tails.show(Phase::End, call, call.server, reply, outcome, cx);
        }
    }

    /// The same for an envelope's request.
    pub fn envelope_ended(&mut self, server: EndpointId, record: &Record, cx: &Cx) {
        let Record { method, outcome, duration, .. } = *record;
        self.counters.entry(server).or_default().record(method, outcome, duration);
        if cx.plan.config.access_log {
            observe::access_log(record);
        }
        if let Some(log) = cx.out.audit_log() {
            log.write(&Entry::new(Event::Call, record), cx.now);
        }
        if self.tails.any() {
            self.tails.push((Phase::End, None), server, record, None, cx);
        }
    }

    pub fn audit_starts(&mut self, running: &Map<CallId, Boxed<Call>>, cx: &mut Cx) {
        self.starts.tick(running, cx);
    }

    pub fn add_tail(&mut self, tail: Arc<Tail>, running: &Map<CallId, Boxed<Call>>, cx: &Cx) {
        self.tails.add(tail, running.values().map(|call| &**call), cx);
    }

    /// A report with a row for each server, which has the counts of its calls.
    pub fn report(&self, plan: &Plan) -> Report {
        let mut report = Report::default();
        if plan.config.merged {
            let calls = self.counters(EndpointId::MERGED);
            report.servers.insert(String::new(), ServerReport { calls, ..Default::default() });
        }
        for backend in &plan.backends {
            let spec = &backend.spec;
            let mode = if spec.envelope { "envelope" } else { spec.mode.as_str() };
            let (name, calls) = (spec.name.clone(), self.counters(backend.endpoint));
            let (sharing, watch) = (spec.sharing.clone(), spec.watch.clone());
            let row = ServerReport { name, mode, calls, sharing, watch, ..Default::default() };
            report.servers.insert(spec.slug.clone(), row);
        }
        report
    }

    fn counters(&self, server: EndpointId) -> Counters {
        self.counters.get(&server).cloned().unwrap_or_default()
    }

    /// Drops the counts of the endpoints that `plan` has forgotten.
    pub fn adopt_plan(&mut self, plan: &Plan) {
        let mut old = std::mem::take(&mut self.counters);
        self.counters = plan.endpoints().filter_map(|known| old.remove_entry(&known)).collect();
    }
}
