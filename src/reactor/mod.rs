//! The event loops. Each owns some sockets and pipes, and one router.
//!
//! ```text
//!  main thread ─ Letter ─► loop 0 ◄─ Letter ─► loop 1      a turn: poll, letters, events, timers,
//!       ▲                    │                   │         unfinished work; then write each
//!       └────── Errand ──────┴───────────────────┘         child's pipe and wake each peer, once
//! ```
//!
//! A loop blocks only in `poll`. Events are edge-triggered, so a source that uses up its budget
//! goes on a list for the next turn.

mod alarm;
mod children;
mod ends;
mod envelope;
mod http;
mod io;
mod listen;
mod post;
mod source;
mod stdio;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use alarm::Alarm;
use crossbeam_channel::Receiver;
use ends::Ends;
use envelope::Envelopes;
pub use listen::Listener;

use mio::{Events, Poll};
pub use post::{Errand, Letter, Mailbox};
use smallvec::SmallVec;
use source::Source;
pub use stdio::Stdio;

use crate::access::{AccessPolicy, Authorizer};
use crate::route::Router;

/// Events that are taken together.
const BATCH: usize = 32;
/// Letters that are opened in one turn.
const LETTER_BUDGET: usize = 1024;
/// How long a stopping gateway takes calls on open connections. A proxy needs a moment to notice.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

/// What every thread can reach.
pub struct Shared {
    pub loops: Vec<Mailbox<Letter>>,
    pub main: Mailbox<Errand>,
    pub guard: Arc<AccessPolicy>,
    started: Instant,
    /// Those within `max-connections`, and those that are open only to be refused.
    connections: [AtomicUsize; 2],
}

impl Shared {
    pub fn new(
        loops: Vec<Mailbox<Letter>>,
        main: Mailbox<Errand>,
        guard: Arc<AccessPolicy>,
    ) -> Arc<Shared> {
        Arc::new(Shared {
            loops,
            main,
            guard,
            started: Instant::now(),
            connections: Default::default(),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Serving,
    /// New calls are taken until then.
    Draining(Instant),
    Quiet,
    Stopped,
    Exited,
}

pub struct Loop {
    poll: Poll,
    letters: Receiver<Letter>,
    alarm: Alarm,
    router: Router,
    gate: Authorizer,
    ends: Ends,
    envelopes: Envelopes,
    listeners: listen::Listeners,
    stage: Stage,
    /// The generation of the plan that `ends` and `envelopes` follow.
    generation: u64,
    /// Counts this loop's choices of another.
    turn: usize,
}

impl Loop {
    pub fn new(
        me: usize,
        poll: Poll,
        letters: Receiver<Letter>,
        router: Router,
        shared: Arc<Shared>,
    ) -> std::io::Result<Loop> {
        Ok(Loop {
            alarm: Alarm::new(poll.registry())?,
            gate: Authorizer::new(shared.guard.clone()),
            ends: Ends::new(me, poll.registry().try_clone()?, shared),
            envelopes: Envelopes::default(),
            listeners: listen::Listeners::default(),
            stage: Stage::Serving,
            generation: 0,
            turn: 0,
            poll,
            letters,
            router,
        })
    }

    pub fn run(mut self) {
        let (mut events, mut again) = (Events::with_capacity(1024), Vec::new());
        self.follow_plan();
        while self.stage != Stage::Exited {
            self.end_turn();
            let wait = (!self.ends.again.is_empty()).then_some(Duration::ZERO);
            // With a valid poll, the only error is an interruption.
            let _ = self.poll.poll(&mut events, wait);
            self.ends.now = Instant::now();
            // First, so that a request sent after a reload was logged meets the new plan.
            if self.ends.mailbox().has_rung() {
                self.open_letters();
            }
            self.events(&events);
            std::mem::swap(&mut again, &mut self.ends.again);
            again.sort_unstable();
            again.dedup();
            again.drain(..).for_each(|source| self.attend(source));
        }
        self.ends.flush();
    }

    /// Reads a batch of requests before it serves any. A system call pushes our code out of the
    /// processor's caches, so that costs much less than taking turns.
    #[inline]
    fn events(&mut self, events: &Events) {
        let (mut events, mut batch) = (events.iter().peekable(), SmallVec::<[_; BATCH]>::new());
        while events.peek().is_some() {
            for event in events.by_ref().take(BATCH) {
                let source = Source::of(event.token());
                match source {
                    Source::Conn(key) => self.ends.conn_event(key, event),
                    Source::Stdin(child) | Source::Stdout(child) => {
                        self.ends.pipe_event(child, source, event)
                    }
                    // They were opened as the turn began.
                    Source::Letters => continue,
                    _ => {}
                }
                batch.push(source);
            }
            batch.drain(..).for_each(|source| self.attend(source));
        }
    }

    #[inline]
    fn attend(&mut self, source: Source) {
        match source {
            Source::Conn(key) => self.advance(key),
            Source::Stdin(child) | Source::Stdout(child) if Envelopes::owns(child) => {
                self.delegate_stirred(child)
            }
            Source::Stdin(child) => self.ends.flush_child(child),
            Source::Stdout(child) => self.read_frames(child),
            Source::Stderr(child) => self.ends.read_stderr(child),
            Source::Listeners => self.accept(),
            Source::Letters => self.open_letters(),
            Source::Alarm => self.ring_alarm(),
        }
    }

    #[inline]
    fn end_turn(&mut self) {
        self.ends.flush();
        if let Stage::Draining(_) = self.stage {
            self.check_quiet();
        }
        self.alarm.set(self.router.wake_at(), self.ends.sweep_at, self.ends.now);
    }

    fn open_letters(&mut self) {
        for _ in 0..LETTER_BUDGET {
            let Ok(letter) = self.letters.try_recv() else { return };
            self.open(letter);
            if self.router.plan().generation != self.generation {
                self.follow_plan();
            }
        }
        self.ends.again.push(Source::Letters);
    }

    fn open(&mut self, letter: Letter) {
        let now = self.ends.now;
        match letter {
            Letter::Mail(mail) => self.router.mail(mail, now, &mut self.ends),
            Letter::Connection(conn) => self.adopt(conn),
            Letter::Survey(survey) => self.survey(survey),
            Letter::Line(line) => self.line(line),
            Letter::Spawned { child, pid, pipes } => self.spawned(child, pid, pipes),
            Letter::Departed(child, how) if Envelopes::owns(child) => {
                self.delegate_departed(child, how)
            }
            Letter::Departed(child, how) => self.departed(child, how),
            Letter::Reload(plan) => self.router.reload(plan, now, &mut self.ends),
            Letter::Drain => {
                self.close_listeners();
                self.stage = Stage::Draining(now + DRAIN_GRACE);
                self.router.drain(now, &mut self.ends);
                self.ends.close_after_responses();
            }
            Letter::Stop => {
                self.close_listeners();
                self.stage = Stage::Stopped;
                self.router.stop(now, &mut self.ends);
                self.stop_envelopes();
                self.ends.stdio = None;
                self.ends.errand(Errand::Stopped);
            }
            Letter::Exit => self.stage = Stage::Exited,
        }
    }

    fn follow_plan(&mut self) {
        let config = &self.router.plan().config;
        self.generation = self.router.plan().generation;
        self.ends.max_backlog = config.max_message.max(1 << 20);
        self.ends.sweep_by(self.ends.now);
        self.end_revoked_streams();
        self.stock_envelopes();
    }

    fn takes_calls(&self) -> bool {
        self.stage == Stage::Serving
            || matches!(self.stage, Stage::Draining(until) if self.ends.now < until)
    }

    fn check_quiet(&mut self) {
        if let Stage::Draining(until) = self.stage
            && until > self.ends.now
            && self.ends.shared.has_connections()
        {
            // A connection on another loop may yet bring a call here.
            return self.ends.sweep_by(until.min(self.ends.now + Duration::from_millis(50)));
        }
        if self.router.is_quiet() && !self.ends.conns.iter().any(|(_, conn)| conn.is_busy()) {
            self.stage = Stage::Quiet;
            self.ends.errand(Errand::Quiet);
        }
    }

    fn ring_alarm(&mut self) {
        let now = self.ends.now;
        if self.router.wake_at().is_some_and(|at| at <= now) {
            self.router.tick(now, &mut self.ends);
        }
        if self.ends.sweep_at.take_if(|at| *at <= now).is_some() {
            self.retry_accept();
            self.sweep_children();
            self.sweep_envelopes();
            self.sweep_connections();
            self.ends.trim_buffers();
        }
        self.alarm.rest(now);
    }
}
