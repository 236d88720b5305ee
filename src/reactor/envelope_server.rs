//! Drives a loop's envelope requests, and tells the router when each begins and ends.

use super::conn::Step;
use super::envelope::{EnvelopeRequest, Flow};
use super::io::Key;
use super::outbox::Io;
use super::source::Source;
use crate::front::http::{Request, refusal};
use crate::mcp::{Fault, Reason};
use crate::route::{self, ChildId, EnvelopeOutcome, Router, Sink};

pub fn begin(key: Key, request: Request, router: &mut Router, io: &mut Io) -> Step {
    let (plan, now) = (router.plan().clone(), io.turn.now);
    let backend =
        plan.backend(request.endpoint).filter(|found| found.spec.envelope && io.takes_calls());
    let begun = backend.and_then(|backend| {
        let identity = request.identity.clone();
        io.turn.sweep_by(now + backend.spec.timeout.min(plan.config.body_timeout));
        io.envelopes.add_request(key, EnvelopeRequest::new(request, backend.clone(), now));
        io.route(router).begin_envelope(backend, &identity, Sink(key))
    });
    match begun {
        Some(Ok(())) => {}
        Some(Err(fault)) => end(key, Err(fault), router, io),
        None => {
            let fault = match io.takes_calls() {
                true => Fault::new(Reason::Unavailable, "the server was removed by a reload"),
                false => route::draining(),
            };
            io.envelopes.remove_request(key);
            if let Some(conn) = io.conns.get(key) {
                conn.close_after_response();
            }
            io.conns.respond(key, &refusal(fault, None), &mut io.turn);
        }
    }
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
