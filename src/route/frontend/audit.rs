//! Gives the audit log this loop's calls: each ending, the start of each that runs for long, and
//! the requests that never became calls. Nothing here runs without `audit-log`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::call::{Arguments, Call};
use super::input::Client;
use super::{begin, facts, shape};
use crate::mcp::{Fault, Method, Reason, Transport, jsonrpc};
use crate::observe::audit::{AuditLog, Entry, Event, MAX_BODY};
use crate::observe::{ClientName, Record, Requester};
use crate::route::{Boxed, CallId, Cx, Map, Outcome, Plan};
use crate::wire::{Field, Message, Splice};

/// A call that ends sooner gets no `start` line.
const LONG: Duration = Duration::from_millis(100);
/// The least time between the ticks that are asked for here.
const PAUSE: Duration = Duration::from_millis(50);

/// Refuses the call if its caller has no room for them. They are kept even so, for its last line.
pub fn keep_arguments(call: &mut Call, request: Message, cx: &Cx) -> Result<(), Fault> {
    let Some(json) = request.get(Field::Arguments) else { return Ok(()) };
    // One byte more than is written shows that they were cut.
    let json = json.0[..json.0.len().min(MAX_BODY + 1)].to_vec();
    let charge = cx.shared.budget().charge(call.identity.caller.id(), json.len());
    let verdict = charge.as_ref().map(drop).map_err(Fault::clone);
    call.arguments = Some(Box::new(Arguments { json, _charge: charge.ok() }));
    verdict
}

/// The calls that began lately, oldest first. Most have ended.
#[derive(Default)]
pub struct Starts(VecDeque<CallId>);

impl Starts {
    pub fn push(&mut self, call: CallId, cx: &mut Cx) {
        if self.0.is_empty() {
            cx.after(LONG);
        }
        self.0.push_back(call);
    }

    /// Writes a `start` line for each of the `running` calls that has become long.
    pub fn tick(&mut self, running: &Map<CallId, Boxed<Call>>, cx: &mut Cx) {
        while let Some(id) = self.0.front() {
            if let Some((call, log)) = running.get(id).zip(cx.out.audit_log()) {
                if cx.now < call.started + LONG {
                    return cx.wake((call.started + LONG).max(cx.now + PAUSE));
                }
                log.write(&entry(Event::Start, call, &call.record(None, Outcome::OK, cx)), cx.now);
            }
            self.0.pop_front();
        }
    }
}

fn entry<'a>(event: Event, call: &'a Call, record: &'a Record) -> Entry<'a> {
    let arguments = call.arguments.as_ref().map(|arguments| &arguments.json[..]);
    Entry { arguments, ..Entry::new(event, record) }
}

pub fn call_ended(call: &Call, record: &Record, reply: Option<&Splice>, cx: &Cx) {
    if let Some(log) = cx.out.audit_log() {
        let reply = reply.filter(|_| cx.plan.config.audit_bodies);
        log.write(&Entry { reply, ..entry(Event::Call, call, record) }, cx.now);
    }
}

/// A request from a known client that did not become a call.
#[derive(Clone, Copy)]
pub struct Refusal<'a> {
    pub client: &'a Client<'a>,
    pub outcome: Reason,
    pub route: Option<&'static str>,
    pub status: Option<u16>,
    /// Its length, for where it has no message.
    pub bytes: usize,
}

impl<'a> Refusal<'a> {
    pub fn new(client: &'a Client<'a>, outcome: Reason) -> Refusal<'a> {
        Refusal { client, outcome, route: None, status: None, bytes: 0 }
    }

    /// `message` is what it sent, if that could be read. It is not a batch.
    #[cold]
    pub fn write(self, message: Option<Message>, log: &AuditLog, plan: &Plan, now: Instant) {
        let Refusal { client, outcome, route, status, bytes } = self;
        let method = message.and_then(jsonrpc::method_of);
        let request = message.zip(method);
        let name = request.map(|(request, method)| begin::name_in(request, method));
        let info = request.and_then(|(request, method)| facts::client_info(request, method));
        let (caller, said) = (client.identity.caller.name(), info.map(ClientName::from_json));
        let requester =
            Requester::new(Some(caller), client.address, said.unwrap_or_default(), client.session);
        let is_stateless = client.transport == Transport::Http
            && message.is_some_and(|message| shape::is_modern(client, message, method));
        let (method, name) = (method.unwrap_or(Method::Other), name.as_deref().unwrap_or_default());
        let record = Record {
            server: plan.slug_for(client.endpoint, method, name),
            method,
            name,
            requester: Some(&requester),
            transport: if is_stateless { Transport::HttpStateless } else { client.transport },
            bytes_in: message.map_or(bytes, |message| message.bytes.len()),
            outcome,
            ..Record::BLANK
        };
        let arguments = message.filter(|_| plan.config.audit_bodies);
        let arguments = arguments.and_then(|message| Some(message.get(Field::Arguments)?.0));
        log.write(&Entry { route, status, arguments, ..Entry::new(Event::Refusal, &record) }, now);
    }
}
