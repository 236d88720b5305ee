//! One event loop. It waits, and gives each event and each message to the part that it concerns.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use mio::{Events, Poll};
use smallvec::SmallVec;

use super::alarm::Alarm;
use super::http_server::{HttpServer, stats};
use super::listen::{Listener, Listeners};
use super::messages::{LoopMsg, Shared, SupervisorMsg};
use super::outbox::{Io, Stage};
use super::retirement::Retirement;
use super::share_server::ShareServer;
use super::source::Source;
use super::stdio_server::StdioServer;
use super::{envelope_server, frames};
use crate::route::{ChildId, Departure, Router};

/// How many events are read before any is served.
const BATCH: usize = 32;
/// How many events one poll gives.
const MAX_EVENTS: usize = 1024;
/// How often a loop that has a sweep to do looks up while it waits for another to catch up.
const PEER_WAIT: Duration = Duration::from_millis(1);
/// How long a stopping gateway takes calls on open connections. A proxy needs a moment to notice.
const DRAIN_GRACE: Duration = Duration::from_secs(1);
/// A response that ends this soon after keeps its connection open if its head said so: a proxy may
/// send the next call at once, and would lose it to a close. One that ends later leaves a proxy too
/// little of the grace to give the idle connection up.
const PROMISE_KEPT: Duration = Duration::from_millis(400);

pub struct Loop {
    poll: Poll,
    messages: Receiver<LoopMsg>,
    alarm: Alarm,
    router: Router,
    io: Io,
    http: HttpServer,
    listeners: Listeners,
    stdio: Option<StdioServer>,
    shares: ShareServer,
    retirement: Option<Retirement>,
    /// While it drains, when every response will begin to close its connection.
    promises_end: Option<Instant>,
    /// The generation of the plan that `io` follows.
    generation: u64,
    exiting: bool,
}

impl Loop {
    pub fn new(
        loop_id: usize,
        poll: Poll,
        messages: Receiver<LoopMsg>,
        router: Router,
        shared: Arc<Shared>,
    ) -> io::Result<Loop> {
        let io = Io::new(loop_id, poll.registry().try_clone()?, shared);
        let (alarm, http) = (Alarm::new(&io.turn)?, HttpServer::new(&router, &io));
        let (listeners, stdio, shares, generation, exiting) = Default::default();
        Ok(Loop {
            poll,
            messages,
            alarm,
            router,
            io,
            http,
            listeners,
            stdio,
            shares,
            retirement: None,
            promises_end: None,
            generation,
            exiting,
        })
    }

    pub fn listen(&mut self, listener: Arc<Listener>) -> io::Result<()> {
        self.listeners.add(listener, &self.io.turn)
    }

    /// For loop 0. `preface` is what has been read from stdin already.
    pub fn serve_stdio(&mut self, preface: Vec<u8>) -> io::Result<()> {
        self.stdio = Some(StdioServer::start(preface, &mut self.router, &mut self.io)?);
        Ok(())
    }

    pub fn run(mut self) {
        let (mut events, mut unfinished) = (Events::with_capacity(MAX_EVENTS), Vec::new());
        self.io.turn.now = Instant::now();
        self.follow_plan();
        while !self.exiting {
            self.end_turn();
            let timeout = self.poll_timeout();
            // A sweep goes by a time from before the poll, which shows all that had come by then.
            let sweep_time = self.alarm.has_rung().then(Instant::now);
            // With a valid poll, the only error is an interruption, as by SIGCONT.
            let polled = self.poll.poll(&mut events, timeout).is_ok();
            self.io.turn.now = sweep_time.unwrap_or_else(Instant::now);
            // Messages come first, so that a request sent after a reload was logged meets the new plan.
            if self.io.shared.loops[self.io.loop_id].was_woken() || sweep_time.is_some() {
                self.receive_messages();
            }
            self.handle_events(&events);
            self.alarm.ring_if_due(self.io.turn.now);
            self.io.turn.take_unfinished(&mut unfinished);
            unfinished.drain(..).for_each(|source| self.attend(source));
            if sweep_time.is_some() {
                self.sweep(polled && events.iter().count() < MAX_EVENTS);
            }
        }
        self.io.children.remove_all(&mut self.io.turn.buffers);
        self.io.flush();
    }

    fn poll_timeout(&self) -> Option<Duration> {
        if self.io.turn.has_unfinished() {
            return Some(Duration::ZERO);
        }
        let wait = if self.io.peers.holds_any_back() { PEER_WAIT } else { Duration::ZERO };
        if self.alarm.has_rung() { Some(wait) } else { self.alarm.poll_timeout() }
    }

    /// Reads a batch of requests before it serves any. A system call pushes our code out of the
    /// processor's caches, so this is cheaper than alternating the two.
    fn handle_events(&mut self, events: &Events) {
        let (mut events, mut batch) = (events.iter().peekable(), SmallVec::<[_; BATCH]>::new());
        while events.peek().is_some() {
            let Io { conns, children, links, turn, .. } = &mut self.io;
            for event in events.by_ref().take(BATCH) {
                let source = Source::of(event.token());
                match source {
                    Source::Conn(key) => {
                        if let Some(conn) = conns.get(key) {
                            conn.on_event(event, turn);
                        }
                    }
                    Source::Stdin(child) | Source::Stdout(child) => {
                        if let Some(pipes) = children.get(child) {
                            pipes.on_event(source, event, &mut turn.buffers);
                        }
                    }
                    Source::ShareStdin(key)
                    | Source::ShareStdout(key)
                    | Source::ShareSocket(key) => {
                        links.get(key).into_iter().for_each(|link| link.on_event(source, event));
                    }
                    // They were received as the turn began.
                    Source::Messages => continue,
                    _ => {}
                }
                batch.push(source);
            }
            batch.drain(..).for_each(|source| self.attend(source));
        }
    }

    /// Does the work that a source has ready, unless it must wait for another loop.
    fn attend(&mut self, source: Source) {
        if !matches!(source, Source::Conn(_) | Source::Stdout(_)) {
            self.dispatch(source);
        } else if !self.io.peers.holds_back(source) {
            self.io.peers.begin_reading();
            self.dispatch(source);
            self.io.peers.end_reading(source);
        }
    }

    fn dispatch(&mut self, source: Source) {
        let Loop { router, io, http, shares, .. } = self;
        match source {
            Source::Conn(key) => http.advance(key, router, io),
            Source::Stdin(child) | Source::Stdout(child) if io.envelopes.has_child(child) => {
                match io.envelopes.client_of(child) {
                    Some(key) => http.advance(key, router, io),
                    None => envelope_server::release_if_done(child, router, io),
                }
            }
            Source::Stdin(child) => {
                if io.children.flush(child, &mut io.turn) {
                    io.route(router).child_caught_up(child);
                }
            }
            Source::Stdout(child) => frames::read_frames(child, router, io),
            Source::Stderr(child) => {
                let pipes = io.children.get(child);
                if pipes.is_some_and(|pipes| pipes.read_stderr(&mut io.turn)) {
                    io.turn.revisit(source);
                }
                shares.pass_stderr(child, router, io);
            }
            Source::ShareStdin(key) | Source::ShareStdout(key) | Source::ShareSocket(key) => {
                shares.advance(key, router, io)
            }
            Source::Listeners => self.accept(false),
            Source::Messages => self.receive_messages(),
            Source::Router => io.route(router).resume(),
            Source::Alarm => self.alarm.ring(),
        }
    }

    fn end_turn(&mut self) {
        if let Some(stdio) = &mut self.stdio {
            stdio.end_turn(&mut self.router, &mut self.io);
        }
        if let (Some(retirement), Stage::Retiring) = (&mut self.retirement, self.io.stage) {
            retirement.advance(&mut self.http, &self.shares, &mut self.router, &mut self.io);
        }
        self.http.end_turn(&mut self.router, &mut self.io);
        self.io.children.shed(&mut self.io.turn);
        self.io.flush();
        if self.router.has_work_left() {
            self.io.turn.revisit(Source::Router);
        }
        if let Stage::Draining(until) = self.io.stage {
            self.check_drained(until);
        }
        self.alarm.set(self.router.wake_at(), self.io.turn.end(), self.io.turn.now);
    }

    /// Accepts the connections that wait and, if these are the `last`, stops listening.
    fn accept(&mut self, last: bool) {
        let Loop { router, io, http, listeners, .. } = self;
        http.accept(listeners, last, router, io);
    }

    fn receive_messages(&mut self) {
        let allowance = self.io.turn.allowance();
        while !self.io.turn.is_spent(allowance) {
            let Ok(message) = self.messages.try_recv() else { return };
            self.io.turn.spend(0);
            self.receive(message);
            if self.router.plan().generation != self.generation {
                self.follow_plan();
            }
        }
        self.io.turn.revisit(Source::Messages);
    }

    fn receive(&mut self, message: LoopMsg) {
        let Loop { router, io, http, .. } = self;
        let now = io.turn.now;
        match message {
            LoopMsg::Router(message, charge) => {
                drop(charge);
                io.route(router).receive(message);
            }
            LoopMsg::Confirm(receipt) => io.tell_loop(receipt.from, LoopMsg::Confirmed(receipt)),
            LoopMsg::Confirmed(receipt) => io.peers.confirm(receipt, &mut io.turn),
            LoopMsg::NewTokens => http.follow_tokens(router, io),
            LoopMsg::Http(message) => http.receive(message, router, io),
            LoopMsg::Stdio(message) => {
                if let Some(stdio) = &mut self.stdio {
                    stdio.receive(message, router, io);
                }
            }
            LoopMsg::Share(message) => self.shares.receive(message, router, io),
            LoopMsg::Spawned(child, pid, fds) => {
                let Some(pipes) = io.children.get(child) else { return };
                if let Err(error) = pipes.attach(child, fds, &io.turn) {
                    let name = &pipes.server().name;
                    log::error!("server {name:?}: cannot watch the pipes of child {pid}: {error}");
                    io.tell_supervisor(SupervisorMsg::Kill(child));
                }
                io.route(router).child_spawned(child, pid);
            }
            LoopMsg::Condemned(child, how) => envelope_server::condemn(child, &how, router, io),
            LoopMsg::Departed(child, how) => self.child_departed(child, how),
            LoopMsg::Reload(plan) => io.route(router).reload(plan),
            LoopMsg::Report(to) => {
                let mut report = stats::of_loop(router, io);
                router.count_clients(&mut report);
                report.shares.extend(io.links.iter_mut().filter_map(|(_, link)| link.process()));
                let _ = to.send(report);
            }
            LoopMsg::Tail(tail) => io.route(router).add_tail(tail),
            LoopMsg::Accept => {
                self.listeners.begin();
                self.accept(false);
            }
            LoopMsg::Forwarded(fd, peer) => http.adopt_forwarded(fd, peer, router, io),
            LoopMsg::Retire if io.stage == Stage::Serving => {
                self.listeners.release(&io.turn);
                self.retirement = Some(Retirement::begin(http, router, io));
            }
            LoopMsg::Retire => {}
            LoopMsg::Drain if io.stage == Stage::Retired => {}
            LoopMsg::Drain => {
                self.accept(true);
                self.io.stage = Stage::Draining(now + DRAIN_GRACE);
                self.promises_end = Some(now + PROMISE_KEPT);
                self.io.route(&mut self.router).drain();
                self.http.drain(&mut self.io);
                self.shares.revisit_all(&mut self.io);
            }
            LoopMsg::Stop => {
                self.accept(true);
                self.io.stage = Stage::Drained;
                self.http.close_after_responses(&mut self.io);
                self.io.route(&mut self.router).stop();
                envelope_server::stop(&mut self.router, &mut self.io);
                self.shares.stop(&mut self.router, &mut self.io);
                self.io.stdout.close();
                self.io.tell_supervisor(SupervisorMsg::Stopped);
            }
            LoopMsg::Exit => self.exiting = true,
        }
    }

    fn child_departed(&mut self, child: ChildId, how: Departure) {
        let io = &mut self.io;
        let Some(pipes) = io.children.get(child) else { return };
        pipes.note_exit();
        if io.envelopes.has_child(child) {
            io.envelopes.child_exited(child, how, pipes.has_unread_stdout());
        } else {
            pipes.keep_exit(how);
        }
        self.attend(Source::Stdout(child));
    }

    /// The router has gone over to a new plan, which may change limits, deadlines and tokens.
    fn follow_plan(&mut self) {
        self.generation = self.router.plan().generation;
        self.io.turn.buffers.fit_to(self.router.plan().config.buffer_limit());
        self.io.conns.configure(&self.router.plan().config);
        self.io.turn.sweep_by(self.io.turn.now);
        self.http.follow_plan(&mut self.router, &mut self.io);
    }

    /// Tells the supervisor once no client waits for anything. New calls are taken until `until`.
    fn check_drained(&mut self, until: Instant) {
        let io = &mut self.io;
        if self.promises_end.take_if(|at| *at <= io.turn.now).is_some() {
            self.http.close_after_responses(io);
        }
        if until > io.turn.now && io.shared.connections.any() {
            // A connection on another loop may yet bring a call here.
            io.turn.sweep_by(until.min(io.turn.now + Duration::from_millis(50)));
        } else if self.router.is_quiet()
            && self.shares.is_empty()
            && !io.conns.iter().any(|(_, conn)| conn.is_busy())
        {
            io.stage = Stage::Drained;
            io.tell_supervisor(SupervisorMsg::Quiet);
        }
    }

    /// Acts on every deadline that has passed, unless what came before it is still to be read.
    fn sweep(&mut self, has_all_events: bool) {
        let (now, started) = (self.io.turn.now, Instant::now());
        let has_more = self.io.turn.has_unfinished() || self.io.peers.holds_any_back();
        if !self.alarm.may_sweep(has_all_events && !has_more, started) {
            return;
        }
        if self.router.wake_at().is_some_and(|at| at <= now) {
            self.io.route(&mut self.router).tick();
        }
        if self.io.turn.begin_sweep() {
            if self.listeners.is_retry_due(&mut self.io.turn) {
                self.accept(false);
            }
            for (child, how) in self.io.children.sweep(&mut self.io.turn) {
                self.io.route(&mut self.router).child_departed(child, how);
            }
            envelope_server::sweep(&mut self.router, &mut self.io);
            self.shares.sweep(&mut self.io);
            self.http.sweep(&mut self.router, &mut self.io);
        }
        self.alarm.rest(started);
    }
}
