//! A loop's ends of its sockets and pipes: all that a router's actions can touch.
//!
//! Nothing here calls the router or removes a connection. What needs either is put on `again`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use mio::Registry;

use super::children::{Child, MAX_UNREAD};
use super::http::{Conn, Replies};
use super::io::{Buffers, Slots};
use super::{Errand, Letter, Mailbox, Shared, Source, Stdio};
use crate::config::Server;
use crate::mcp::Reason;
use crate::route::{Id, Mail, Out, Outbox, Sink, Tenant};
use crate::wire::Splice;

/// How long a spare buffer must go unused to be freed.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

pub struct Ends {
    pub me: usize,
    /// When this turn began.
    pub now: Instant,
    pub registry: Registry,
    pub shared: Arc<Shared>,
    pub conns: Slots<Conn>,
    pub children: HashMap<Id, Child>,
    pub stdio: Option<Stdio>,
    pub buffers: Buffers,
    pub replies: Replies,
    /// Sources with work left, for which no event will come.
    pub again: Vec<Source>,
    /// Children with output queued in this turn.
    pub unflushed: Vec<Id>,
    pub sweep_at: Option<Instant>,
    /// What may wait for a client before it is dropped.
    pub max_backlog: usize,
    pub refused: BTreeMap<Reason, u64>,
    /// The loops that have been sent letters in this turn.
    unrung: Vec<usize>,
    trim_at: Option<Instant>,
}

impl Ends {
    pub fn new(me: usize, registry: Registry, shared: Arc<Shared>) -> Ends {
        Ends {
            me,
            now: Instant::now(),
            registry,
            shared,
            conns: Slots::default(),
            children: HashMap::default(),
            stdio: None,
            buffers: Buffers::default(),
            replies: Replies::default(),
            again: Vec::new(),
            unflushed: Vec::new(),
            sweep_at: None,
            max_backlog: 0,
            refused: BTreeMap::new(),
            unrung: Vec::new(),
            trim_at: None,
        }
    }

    #[inline]
    pub fn mailbox(&self) -> &Mailbox<Letter> {
        &self.shared.loops[self.me]
    }

    pub fn post(&mut self, to: usize, letter: Letter) {
        self.shared.loops[to].drop_in(letter);
        if !self.unrung.contains(&to) {
            self.unrung.push(to);
        }
    }

    pub fn errand(&self, errand: Errand) {
        self.shared.main.send(errand);
    }

    /// Asks for a sweep at `at` or soon after.
    pub fn sweep_by(&mut self, at: Instant) {
        self.sweep_at = Some(self.sweep_at.map_or(at, |set| set.min(at)));
    }

    /// Whether a deadline has passed. If not, there will be a sweep when it does.
    pub fn is_due(&mut self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.sweep_by(deadline);
        }
        deadline <= self.now
    }

    /// Ends a turn.
    #[inline]
    pub fn flush(&mut self) {
        while let Some(child) = self.unflushed.pop() {
            self.flush_child(child);
        }
        self.send_replies();
        while let Some(to) = self.unrung.pop() {
            self.shared.loops[to].ring();
        }
        if self.trim_at.is_none() && self.buffers.has_surplus() {
            self.trim_at = Some(self.now + TRIM_INTERVAL);
            self.sweep_by(self.now + TRIM_INTERVAL);
        }
    }

    pub fn trim_buffers(&mut self) {
        if self.trim_at.is_some_and(|at| self.is_due(at)) {
            self.trim_at = None;
            self.buffers.trim();
        }
    }
}

impl Outbox for Ends {
    fn client(&mut self, sink: Sink, out: Out<'_>) {
        if sink == Stdio::SINK { self.write_stdout(out) } else { self.respond(sink, out) }
    }

    fn child(&mut self, child: Id, frame: &Splice<'_>) {
        self.write_frame(child, frame);
    }

    fn spawn(&mut self, child: Id, server: &Arc<Server>, tenant: &Tenant) {
        self.children.insert(child, Child::new(server.clone(), self.now));
        self.errand(Errand::Spawn(child, server.clone(), tenant.clone()));
    }

    fn is_behind(&self, child: Id) -> bool {
        self.children.get(&child).is_some_and(|child| child.output.len() > MAX_UNREAD)
    }

    fn started(&mut self, child: Id) {
        self.errand(Errand::Started(child));
    }

    fn stop(&mut self, child: Id) {
        self.stop_child(child);
    }

    fn mail(&mut self, to: usize, mail: Mail) {
        self.post(to, Letter::Mail(mail));
    }
}
