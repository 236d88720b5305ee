//! Drives a loop's connections: reads each request, gives it to its transport, and tells the router
//! when a client has left.

use super::conn::{Conn, HttpMsg, Progress, StatsRequest, Step};
use super::envelope_server;
use super::io::{Key, PADDING};
use super::listen::Listeners;
use super::messages::LoopMsg;
use super::outbox::{Io, Stage};
use super::source::Source;
use crate::front::http::{Admission, Request};
use crate::front::{self, Handled};
use crate::mcp::{Fault, Reason};
use crate::route::{Outbox, Router, ToClient};

/// How many steps one connection may take in one turn.
const BUDGET: usize = 16;

pub struct HttpServer {
    admission: Admission,
}

impl HttpServer {
    pub fn new(router: &Router, io: &Io) -> HttpServer {
        let (policy, plan) = (io.shared.access.clone(), router.plan().clone());
        HttpServer { admission: Admission::new(policy, plan, io.loop_id) }
    }

    /// Accepts the connections that wait and, if these are the `last`, stops listening.
    pub fn accept(&mut self, from: &mut Listeners, last: bool, router: &mut Router, io: &mut Io) {
        let accept = if last { Listeners::close } else { Listeners::accept };
        let most = router.plan().config.max_connections;
        for conn in accept(from, &io.shared, most, &mut io.turn) {
            self.place(Box::new(conn), router, io);
        }
    }

    pub fn receive(&mut self, message: HttpMsg, router: &mut Router, io: &mut Io) {
        match message {
            HttpMsg::Connection(conn) => self.adopt(conn, router, io),
            HttpMsg::Stats(request) => add_stats(request, router, io),
        }
    }

    pub fn end_turn(&mut self, _router: &mut Router, _io: &mut Io) {}

    /// Gives a connection that has just been accepted to a loop.
    fn place(&mut self, mut conn: Box<Conn>, router: &mut Router, io: &mut Io) {
        let tls = conn.socket().raw().is_tls();
        match self.admission.loop_for_connection(tls) {
            here if here == io.loop_id => self.adopt(conn, router, io),
            other => io.tell_loop(other, LoopMsg::Http(HttpMsg::Connection(conn))),
        }
    }

    fn adopt(&mut self, conn: Box<Conn>, router: &mut Router, io: &mut Io) {
        let key = io.conns.insert(conn, &io.turn);
        io.turn.sweep_by(io.turn.now + Conn::shortest_timeout(&router.plan().config));
        self.advance(key, router, io);
    }

    /// Does all that a connection can do now, within its budget.
    pub fn advance(&mut self, key: Key, router: &mut Router, io: &mut Io) {
        for _ in 0..BUDGET {
            let Some(conn) = io.conns.get(key) else { return };
            if !act_on(conn.advance(&mut self.admission, &mut io.turn), key, router, io) {
                return;
            }
        }
        io.turn.revisit(Source::Conn(key));
    }

    /// Acts on the deadlines that have passed.
    pub fn sweep(&mut self, router: &mut Router, io: &mut Io) {
        let plan = router.plan().clone();
        for key in io.conns.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            io.turn.sweep_by(io.turn.now + Conn::shortest_timeout(&plan.config));
            let Some(conn) = io.conns.get(key) else { continue };
            if act_on(conn.check_deadline(&plan.config, &mut io.turn), key, router, io) {
                io.turn.revisit(Source::Conn(key));
            }
        }
    }

    /// From now on, every response closes its connection.
    pub fn drain(&mut self, io: &mut Io) {
        self.admission.drain();
        io.conns.iter().for_each(|(_, conn)| conn.close_after_response());
    }

    /// Goes over to the router's plan, and ends the streams whose tokens the reload has revoked.
    pub fn follow_plan(&mut self, router: &mut Router, io: &mut Io) {
        self.admission.adopt_plan(router.plan().clone());
        let revoked = io.conns.iter().filter_map(|(_, conn)| {
            let open = conn.exchange()?;
            let is_revoked = !self.admission.still_admits(open.opener()?);
            is_revoked.then_some((open.handle()?, open.sink()))
        });
        let cause = "the token that opened this stream is no longer valid";
        for (handle, sink) in revoked.collect::<Vec<_>>() {
            io.write_to_client(sink, ToClient::End(Some(&Fault::new(Reason::Unauthorized, cause))));
            io.route(router).client_left(handle, sink);
        }
    }
}

/// Returns whether the connection has more to do now.
fn act_on(progress: Progress, key: Key, router: &mut Router, io: &mut Io) -> bool {
    let step = match progress {
        Progress::Step(step) => step,
        Progress::Serve(ref request, len) => return serve(key, request, len, router, io),
        Progress::Refuse(response) => return io.conns.respond(key, &response, &mut io.turn),
        Progress::TimedOut(response) => {
            io.conns.respond(key, &response, &mut io.turn);
            Step::Close
        }
        Progress::MoveTo(loop_id) => {
            if let Some(mut conn) = io.conns.remove(key) {
                io.turn.unwatch(conn.socket().raw());
                io.tell_loop(loop_id, LoopMsg::Http(HttpMsg::Connection(conn)));
            }
            Step::Wait
        }
        Progress::BeginEnvelope(request) => envelope_server::begin(key, request, router, io),
        Progress::PumpEnvelope => envelope_server::pump(key, router, io),
    };
    if let Step::Close = step {
        close(key, router, io);
    }
    matches!(step, Step::Again)
}

/// Gives the next `len` bytes of input, where they lie, to the request's transport.
fn serve(key: Key, request: &Request, len: usize, router: &mut Router, io: &mut Io) -> bool {
    let Some((sink, conn)) = io.conns.open_exchange(key, io.turn.now) else { return false };
    let (mut input, start) = conn.socket().take_input();
    let end = start + len;
    io.turn.buffers.offer(&input, end);
    let handled = front::serve(&mut io.gateway(router), sink, request, &mut input[start..end]);
    let used = if io.turn.buffers.end_offer(&mut input, end) { PADDING } else { end };
    let Some(conn) = io.conns.get(key) else { return false };
    let socket = conn.socket();
    socket.restore_input(input, used, &mut io.turn.buffers);
    let has_more = socket.has_hung_up() || socket.is_broken() || conn.exchange().is_none();
    match handled {
        Handled::Respond(response) => return io.conns.respond(key, &response, &mut io.turn),
        Handled::Pending => {}
        Handled::Stats(page) => {
            let (origin, report) = (io.loop_id, Default::default());
            pass_stats_on(Box::new(StatsRequest { origin, sink, page, report }), io);
        }
    }
    has_more
}

fn close(key: Key, router: &mut Router, io: &mut Io) {
    let Some(mut conn) = io.conns.remove(key) else { return };
    conn.socket().release(&mut io.turn.buffers);
    let waiting = conn.exchange().and_then(|open| Some((open.handle()?, open.sink())));
    if let Some((handle, sink)) = waiting {
        io.route(router).client_left(handle, sink);
    }
    envelope_server::end(key, Err(Fault::new(Reason::Cancelled, "")), router, io);
}

fn pass_stats_on(request: Box<StatsRequest>, io: &mut Io) {
    io.tell_loop((io.loop_id + 1) % io.shared.loops.len(), LoopMsg::Http(HttpMsg::Stats(request)));
}

/// Adds this loop's counts to the request, and passes it on or answers it.
fn add_stats(mut request: Box<StatsRequest>, router: &Router, io: &mut Io) {
    let mut report = router.report(io.turn.now);
    io.conns.report(&mut report);
    report.uptime = io.turn.now.saturating_duration_since(io.shared.started);
    report.draining = io.stage != Stage::Serving;
    request.report.merge(report);
    if request.origin != io.loop_id {
        pass_stats_on(request, io);
    } else if let Some((key, _)) = io.conns.find(request.sink) {
        io.conns.respond(key, &request.page.render(router.plan(), request.report), &mut io.turn);
        io.turn.revisit(Source::Conn(key));
    }
}
