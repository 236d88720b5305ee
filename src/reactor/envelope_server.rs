//! Drives a loop's envelope requests, and tells the router when each begins and ends.

use std::sync::Arc;

use super::conn::Step;
use super::envelope::{EnvelopeRequest, Flow};
use super::io::Key;
use super::messages::SupervisorMsg;
use super::outbox::Io;
use super::source::Source;
use crate::front::http::{Request, Unread, refusal};
use crate::mcp::{Fault, Reason};
use crate::observe::audit::{Entry, Event};
use crate::route::{self, Backend, ChildId, Departure, EnvelopeOutcome, Plan, Router, Sink};

pub fn begin(key: Key, request: Request, router: &mut Router, io: &mut Io) -> Step {
    let (plan, now) = (router.plan().clone(), io.turn.now);
    let backend = match admit(&request, &plan, io) {
        Ok(backend) => backend,
        Err(fault) => return refuse(key, &request, fault, &plan, io),
    };
    let identity = request.identity.clone();
    io.turn.sweep_by(now + backend.spec.timeout.min(plan.config.body_timeout));
    let mut request = EnvelopeRequest::new(request, backend.clone(), now);
    if plan.config.observes_calls() {
        request.observe(io.route(router).new_call_id());
    }
    io.envelopes.add_request(key, request);
    match io.route(router).begin_envelope(backend, &identity, Sink(key)) {
        Some(Ok(())) => {
            if let Some((log, (request, _))) = io.audit_log.as_ref().zip(io.envelopes.request(key))
            {
                log.write(&Entry::new(Event::Start, &request.record(None, now)), now);
            }
        }
        Some(Err(fault)) => end(key, Err(fault), router, io),
        None => {
            if let Some(request) = io.envelopes.remove_request(key) {
                return refuse(key, request.request(), removed(), &plan, io);
            }
        }
    }
    Step::Again
}

fn admit<'a>(request: &Request, plan: &'a Plan, io: &Io) -> Result<&'a Arc<Backend>, Fault> {
    if !io.takes_calls() {
        return Err(route::draining());
    }
    io.audit_log.iter().try_for_each(|log| log.check(io.turn.now))?;
    plan.backend(request.endpoint).filter(|found| found.spec.envelope).ok_or_else(removed)
}

fn removed() -> Fault {
    Fault::new(Reason::Unavailable, "the server was removed by a reload")
}

fn refuse(key: Key, request: &Request, fault: Fault, plan: &Plan, io: &mut Io) -> Step {
    let response = refusal(fault, None);
    if let Some(log) = &io.audit_log {
        Unread::from_request(request, plan).write(&response, log, io.turn.now);
    }
    if let Some(conn) = io.conns.get(key) {
        conn.close_after_response();
    }
    io.conns.respond(key, &response, &mut io.turn);
    Step::Again
}

pub fn pump(key: Key, router: &mut Router, io: &mut Io) -> Step {
    let Some((request, exit)) = io.envelopes.request(key) else { return Step::Close };
    let Some(conn) = io.conns.get(key) else { return Step::Close };
    if conn.socket().has_hung_up() {
        return Step::Close;
    }
    let Some(child) = request.child().and_then(|id| io.children.get(id)) else { return Step::Wait };
    let flow = request.pump(conn, child, exit, &mut io.turn);
    conn.set_envelope_bytes(request.held(child));
    match flow {
        Flow::Going(step) => step,
        Flow::Ended(result) => {
            end(key, result, router, io);
            Step::Again
        }
    }
}

/// The one place where an envelope's request ends. It does nothing if the connection has none.
pub fn end(key: Key, result: Result<(), Fault>, router: &mut Router, io: &mut Io) {
    let Some(request) = io.envelopes.remove_request(key) else { return };
    let (backend, child, fault) = (request.backend(), request.child(), result.as_ref().err());
    let failure =
        fault.filter(|fault| matches!(fault.status, 502 | 504)).map(|f| f.message.clone());
    failure.iter().for_each(|cause| log::warn!("server {:?}: {cause}", backend.spec.name));
    let outcome =
        EnvelopeOutcome { sink: Sink(key), child, responded: request.has_response(), failure };
    let record = request.record(fault, io.turn.now);
    io.route(router).end_envelope(backend, outcome, &record);
    if let Some(child) = child {
        release_if_done(child, router, io);
    }
    if let Some(conn) = io.conns.get(key) {
        request.finish(result, conn, &mut io.turn);
        io.turn.revisit(Source::Conn(key));
    }
}

/// Fails the child's request, if it has one, and has the child killed.
pub fn condemn(child: ChildId, how: &Departure, router: &mut Router, io: &mut Io) {
    if let Some((key, pipes)) = io.envelopes.client_of(child).zip(io.children.get(child)) {
        let fault = Fault::new(how.reason(), how.cause(pipes.server()));
        end(key, Err(fault), router, io);
    }
    io.tell_supervisor(SupervisorMsg::Kill(child));
}

/// Tells the router of a child's exit, once its output is not needed.
pub fn release_if_done(child: ChildId, router: &mut Router, io: &mut Io) {
    if let Some(how) = io.envelopes.take_exit(child) {
        io.children.remove(child, &mut io.turn.buffers);
        io.route(router).child_departed(child, how);
    }
}

/// Ends the requests whose deadlines have passed.
pub fn sweep(router: &mut Router, io: &mut Io) {
    let body_timeout = router.plan().config.body_timeout;
    let expired = io.envelopes.requests().filter_map(|(key, request)| {
        let child = request.child().and_then(|id| io.children.get(id));
        let client = io.conns.get(key)?.socket();
        Some((key, request.check_deadline(client, child.as_deref(), body_timeout, &mut io.turn)?))
    });
    for (key, fault) in expired.collect::<Vec<_>>() {
        end(key, Err(fault), router, io);
    }
}

pub fn stop(router: &mut Router, io: &mut Io) {
    for key in io.envelopes.requests().map(|(key, _)| key).collect::<Vec<_>>() {
        end(key, Err(route::draining()), router, io);
    }
}
