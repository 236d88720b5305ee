//! How a router reaches the world: the actions that it asks for, and the time that it is told.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::mail::Mail;
use super::plan::Tenant;
use crate::config::Server;
use crate::mcp::Fault;
use crate::wire::Splice;

/// Names a call, session, child or question. No two are equal, on any loop, and the remainder by
/// the number of loops is the loop that made it.
pub type Id = u64;

/// Where a client's messages go: one HTTP exchange, or one stream. Opaque here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sink(pub u64);

/// What a client is sent.
pub enum Out<'a> {
    /// A response. It ends an HTTP exchange; on `sse` and `stdio` it is one more message.
    Reply { status: u16, session: Option<&'a str>, body: &'a Splice<'a> },
    /// A notification or a question.
    Event(&'a Splice<'a>),
    /// The exchange or stream ends with no response.
    End(Option<&'a Fault>),
}

/// The actions of a router. None of them calls back into it.
pub trait Outbox {
    fn client(&mut self, sink: Sink, out: Out<'_>);
    /// Writes one frame, which has no newline yet.
    fn child(&mut self, child: Id, frame: &Splice<'_>);
    /// Whether so much waits for the child to read it that nothing avoidable may be added.
    fn is_behind(&self, child: Id) -> bool;
    /// Answered by `spawned` or `exited`.
    fn spawn(&mut self, child: Id, server: &Arc<Server>, tenant: &Tenant);
    /// The child has finished starting, so that another may start.
    fn started(&mut self, child: Id);
    /// Answered by `exited`.
    fn stop(&mut self, child: Id);
    /// Mail between two loops arrives in order.
    fn mail(&mut self, to: usize, mail: Mail);
}

/// What the desk and the pools of one loop have in common.
pub struct Post {
    pub me: usize,
    pub loops: usize,
    pub last_id: Id,
    /// Mail for this loop. It is empty whenever the router returns.
    pub local: VecDeque<Mail>,
    pub wake: Option<Instant>,
    /// One moment, on the monotonic clock and in Unix seconds.
    pub epoch: (Instant, u64),
}

/// The context of one event.
pub struct Cx<'a> {
    pub out: &'a mut dyn Outbox,
    pub post: &'a mut Post,
    pub now: Instant,
}

impl Cx<'_> {
    pub fn id(&mut self) -> Id {
        self.post.last_id += self.post.loops as u64;
        self.post.last_id
    }

    pub fn loop_of(&self, id: Id) -> usize {
        (id % self.post.loops as u64) as usize
    }

    pub fn send(&mut self, to: usize, mail: Mail) {
        if to == self.post.me {
            self.post.local.push_back(mail);
        } else {
            self.out.mail(to, mail);
        }
    }

    /// Whether `to` can be called at once, without overtaking mail.
    pub fn is_at_hand(&self, to: usize) -> bool {
        to == self.post.me && self.post.local.is_empty()
    }

    /// Asks for a tick at `at` or soon after.
    pub fn wake(&mut self, at: Instant) {
        if self.post.wake.is_none_or(|wake| at < wake) {
            self.post.wake = Some(at);
        }
    }

    /// A deadline, with a tick to match.
    pub fn after(&mut self, wait: Duration) -> Instant {
        let at = self.now + wait;
        self.wake(at);
        at
    }

    /// Whether a deadline has passed. If not, there will be a tick when it does.
    pub fn is_due(&mut self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.wake(deadline);
        }
        deadline <= self.now
    }

    pub fn unix(&self) -> u64 {
        self.post.epoch.1 + self.now.saturating_duration_since(self.post.epoch.0).as_secs()
    }

    pub fn write(&mut self, child: Id, frame: &[u8]) {
        self.out.child(child, &Splice::new(frame));
    }
}
