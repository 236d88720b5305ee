//! Drives a loop's connections: reads each request, gives it to its transport, and tells the router
//! when a client has left.

mod arbiter;
mod descriptors;
mod exchanges;
mod heavy;
mod logins;
mod memory;
mod places;
mod shedding;
pub mod stats;
mod waiting;

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::Instant;

use arbiter::Arbiter;
use descriptors::Descriptors;
use foldhash::HashSet;
use heavy::HeavyQueue;
use logins::Logins;
use waiting::Waiting;

use super::conn::{
    Conn, ConnPermit, Entry, HttpMsg, Progress, Step, Verdict, may_be_batch, shortest_timeout,
};
use super::envelope_server;
use super::io::{Key, Socket};
use super::listen::Listeners;
use super::messages::LoopMsg;
use super::outbox::Io;
use super::source::Source;
use crate::access::CallerId;
use crate::front::http::Admission;
use crate::route::Router;

/// How many steps one connection may take in one turn, if they do not use up its allowance of work.
const MAX_STEPS: usize = 16;
/// A byte of a batch costs about as much as moving this many, since its messages can be short.
const BATCH_WORK: usize = 32;

pub struct HttpServer {
    admission: Admission,
    arbiter: Arbiter,
    descriptors: Descriptors,
    /// Connections wait unaccepted until others have closed.
    has_backlog: bool,
    heavy: HeavyQueue,
    logins: Logins,
    waiting: Waiting,
}

impl HttpServer {
    pub fn new(router: &Router, io: &Io) -> HttpServer {
        let (policy, plan) = (io.shared.access.clone(), router.plan().clone());
        HttpServer {
            descriptors: Descriptors::new(&plan.config),
            admission: Admission::new(policy, plan, io.loop_id, io.audit_log.clone()),
            arbiter: Arbiter::new(io.turn.now),
            has_backlog: false,
            heavy: HeavyQueue::default(),
            logins: Logins::default(),
            waiting: Waiting::default(),
        }
    }

    /// Accepts the connections that wait and, if these are the `last`, stops listening.
    pub fn accept(&mut self, from: &mut Listeners, last: bool, router: &mut Router, io: &mut Io) {
        let accept = if last { Listeners::close } else { Listeners::accept };
        self.descriptors.set_limits(&io.shared.connections);
        for conn in accept(from, &io.shared, &mut io.turn) {
            self.place(Box::new(conn), router, io);
        }
        if io.shared.connections.is_full() {
            self.arbiter.ask(true);
            self.has_backlog = from.has_backlog();
        }
        if self.has_backlog {
            self.arbiter.note_backlog(io.turn.now);
        }
    }

    pub fn receive(&mut self, message: HttpMsg, router: &mut Router, io: &mut Io) {
        match message {
            HttpMsg::Connection(conn) => self.adopt(conn, router, io),
            HttpMsg::Stats(request) => stats::receive(request, router, io),
            HttpMsg::Response(sink, response) => logins::respond(sink, &response, io),
            HttpMsg::Crowded { for_places } => self.arbiter.ask(for_places),
            HttpMsg::UsageRequest(survey) => self.arbiter.receive(survey, io),
            HttpMsg::Verdicts(verdicts) => {
                for (entry, verdict) in verdicts {
                    self.carry_out(&entry, verdict, router, io);
                }
                self.waiting.hasten();
            }
            HttpMsg::Shed(severity) => self.arbiter.shed(severity, router, io),
        }
    }

    pub fn end_turn(&mut self, router: &mut Router, io: &mut Io) {
        if let Some(bodies) = self.waiting.take_due(io) {
            self.retry_bodies(bodies, router, io);
        }
        if self.heavy.first().is_some() {
            // What small requests have queued must not wait for this.
            io.flush();
            self.do_heavy_work(router, io);
        }
        if self.has_backlog && !io.shared.connections.is_full() {
            self.has_backlog = false;
            io.turn.revisit(Source::Listeners);
        }
        self.arbiter.end_turn(io);
    }

    /// All heavy requests together have one allowance in a turn. Callers take turns at it.
    fn do_heavy_work(&mut self, router: &mut Router, io: &mut Io) {
        let allowance = io.turn.allowance();
        while let Some((caller, key)) = self.heavy.pop() {
            // One that is held back is revisited when the other loop has caught up.
            if !io.peers.holds_back(Source::Conn(key)) {
                io.peers.begin_reading();
                self.take_steps(key, true, router, io);
                io.peers.end_reading(Source::Conn(key));
            }
            if io.turn.is_spent(allowance) {
                self.heavy.end_turn_of(caller);
                break;
            }
        }
        if let Some((_, next)) = self.heavy.first() {
            io.turn.revisit(Source::Conn(next));
        }
    }

    /// Offers memory to each caller's waiting bodies until one is refused.
    fn retry_bodies(&mut self, bodies: Vec<(Key, CallerId)>, router: &mut Router, io: &mut Io) {
        let mut refused = HashSet::default();
        for (key, caller) in bodies {
            if refused.contains(&caller) {
                self.waiting.add(key);
                continue;
            }
            self.advance(key, router, io);
            refused.extend(self.waiting.has(key).then_some(caller));
        }
        if !refused.is_empty() {
            self.arbiter.ask(false);
        }
    }

    /// A connection that has gone on to something else since the survey is spared.
    fn carry_out(&mut self, entry: &Entry, verdict: Verdict, router: &mut Router, io: &mut Io) {
        let Entry { key, standing: then, .. } = entry;
        let is_silent = then.activity.is_silent();
        if is_silent && io.conns.get(*key).is_some_and(|conn| conn.socket().look_for_input()) {
            self.advance(*key, router, io);
        }
        let Some(conn) = io.conns.get(*key) else { return };
        let now = conn.standing();
        let mut progress = match verdict {
            _ if (now.caller, now.activity) != (then.caller, then.activity) => return,
            Verdict::Evict if is_silent && now.since != then.since => return,
            Verdict::Evict if is_silent && now.is_shaking_hands && !then.is_shaking_hands => return,
            Verdict::Shed if now.held < then.held / 2 => return,
            Verdict::Shed => conn.give_way(io.turn.budget.fault()),
            Verdict::Evict | Verdict::Refuse => {
                conn.permit().give_up_place();
                conn.give_way(self.descriptors.fault())
            }
            Verdict::Admit => {
                conn.permit().grant_place();
                Progress::Step(Step::Again)
            }
        };
        conn.put_off_closing(&mut progress);
        self.act_on(progress, *key, router, io);
        self.advance(*key, router, io);
    }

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
        io.turn.sweep_by(io.turn.now + shortest_timeout(&router.plan().config));
        self.advance(key, router, io);
    }

    /// Does all that a connection can do now, within its share of the turn. Heavy work is queued.
    pub fn advance(&mut self, key: Key, router: &mut Router, io: &mut Io) {
        self.take_steps(key, false, router, io);
    }

    fn take_steps(&mut self, key: Key, has_turn: bool, router: &mut Router, io: &mut Io) {
        let allowance = io.turn.allowance();
        for step in 1.. {
            let Some(conn) = io.conns.get(key) else { return };
            let mut request = None;
            let mut progress =
                conn.advance(has_turn, &mut request, &mut self.admission, &mut io.turn);
            if !has_turn {
                conn.put_off_closing(&mut progress);
            } else if let Progress::Serve(request, len) = &progress
                && may_be_batch(&conn.socket().unread()[request.head.len..*len])
            {
                io.turn.spend(BATCH_WORK * len);
            }
            if !self.act_on(progress, key, router, io) {
                break;
            } else if step == MAX_STEPS || io.turn.is_spent(allowance) {
                io.turn.revisit(Source::Conn(key));
                break;
            }
        }
        io.conns.settle(key, &mut io.turn);
    }

    /// Acts on the deadlines that have passed.
    pub fn sweep(&mut self, router: &mut Router, io: &mut Io) {
        self.logins.sweep(io);
        if self.admission.has_new_revocations() {
            self.end_revoked_streams(router, io);
        }
        let plan = router.plan().clone();
        for key in io.conns.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            io.turn.sweep_by(io.turn.now + shortest_timeout(&plan.config));
            if io.conns.get(key).is_some_and(|conn| conn.is_owed_a_read(&plan.config, io.turn.now))
            {
                self.advance(key, router, io);
            }
            exchanges::end_if_expired(key, router, io);
            let Some(conn) = io.conns.get(key) else { continue };
            let progress = conn.check_deadline(&plan.config, &mut io.turn);
            if self.act_on(progress, key, router, io) {
                io.turn.revisit(Source::Conn(key));
            }
        }
        if io.loop_id == 0 {
            // New children may have taken descriptors that were the connections'.
            self.descriptors.set_limits(&io.shared.connections);
            if io.shared.connections.overflow() > 0 {
                self.arbiter.ask(true);
            }
        }
    }

    /// From now on, every response closes its connection, unless its head has promised otherwise.
    pub fn drain(&mut self, io: &mut Io) {
        self.retire(io);
        let envelopes = io.conns.iter().filter(|(_, conn)| conn.has_envelope());
        envelopes.for_each(|(_, conn)| conn.close_after_response());
    }

    /// The same, whatever a head has promised.
    pub fn close_after_responses(&mut self, io: &mut Io) {
        self.admission.drain();
        io.conns.iter().for_each(|(_, conn)| conn.close_after_response());
    }

    /// From now on, every response that has not begun says that it closes its connection.
    pub fn retire(&mut self, io: &mut Io) {
        self.admission.drain();
        io.conns.iter().for_each(|(_, conn)| conn.announce_closing());
    }

    pub fn close_idle_since(&mut self, then: Instant, router: &mut Router, io: &mut Io) {
        let idle =
            io.conns.iter().filter_map(|(key, conn)| conn.is_idle_since(then).then_some(key));
        idle.collect::<Vec<_>>().into_iter().for_each(|key| exchanges::close(key, router, io));
    }

    /// Takes a sibling's connection.
    pub fn adopt_forwarded(
        &mut self,
        fd: OwnedFd,
        peer: Option<IpAddr>,
        router: &mut Router,
        io: &mut Io,
    ) {
        self.descriptors.set_limits(&io.shared.connections);
        let permit = ConnPermit::take(&io.shared.connections);
        let conn = Conn::forwarded(Socket::new(fd, None), peer, permit, io.turn.now);
        self.adopt(Box::new(conn), router, io);
    }

    /// Goes over to the router's plan, and ends the streams whose tokens the reload has revoked.
    pub fn follow_plan(&mut self, router: &mut Router, io: &mut Io) {
        self.admission.adopt_plan(router.plan().clone());
        self.descriptors = Descriptors::new(&router.plan().config);
        self.follow_tokens(router, io);
    }

    pub fn follow_tokens(&mut self, router: &mut Router, io: &mut Io) {
        self.admission.follow_tokens();
        self.end_revoked_streams(router, io);
    }

    fn end_revoked_streams(&mut self, router: &mut Router, io: &mut Io) {
        let revoked = io.conns.iter().filter_map(|(_, conn)| {
            let open = conn.exchange()?;
            let is_revoked = !self.admission.still_admits(open.opener()?);
            is_revoked.then_some((open.handle()?, open.sink()))
        });
        let cause = "the token that opened this stream is no longer valid";
        for (handle, sink) in revoked.collect::<Vec<_>>() {
            exchanges::end_stream(handle, sink, cause, router, io);
        }
    }

    /// Returns whether the connection has more to do now.
    fn act_on(&mut self, progress: Progress, key: Key, router: &mut Router, io: &mut Io) -> bool {
        let step = match progress {
            Progress::Step(step) => step,
            Progress::Serve(request, len) => {
                return exchanges::serve(
                    &self.admission,
                    &mut self.logins,
                    key,
                    request,
                    len,
                    router,
                    io,
                );
            }
            Progress::NotAdmitted(response) => {
                return io.conns.respond(key, &response, &mut io.turn);
            }
            Progress::Refuse(response) => return exchanges::refuse(key, &response, router, io),
            Progress::TimedOut(response) => {
                exchanges::refuse(key, &response, router, io);
                Step::Close
            }
            Progress::MoveTo(loop_id) => {
                if let Some(mut conn) = io.conns.remove(key) {
                    io.turn.unwatch(conn.socket().raw());
                    io.tell_loop(loop_id, LoopMsg::Http(HttpMsg::Connection(conn)));
                }
                Step::Wait
            }
            Progress::HalfClosed(handle) => {
                io.route(router).client_half_closed(handle);
                Step::Wait
            }
            Progress::WaitForPlace => {
                self.arbiter.ask(true);
                Step::Wait
            }
            Progress::WaitForRoom => {
                self.waiting.add(key);
                Step::Wait
            }
            Progress::WaitForTurn(caller) => {
                self.heavy.add(caller, key);
                Step::Wait
            }
            Progress::BeginEnvelope(request) => envelope_server::begin(key, *request, router, io),
            Progress::PumpEnvelope => envelope_server::pump(key, router, io),
        };
        if let Step::Close = step {
            exchanges::close(key, router, io);
        }
        matches!(step, Step::Again)
    }
}
