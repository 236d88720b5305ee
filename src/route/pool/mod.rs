//! The side of a router that faces children. A pool is the children of one server (and one
//! tenant) on this loop, with the calls that they have and those that wait for them.
//!
//! It must never write a call twice, nor pass on what a child says to anyone but its owner.

mod asking;
mod calls;
mod departure;
mod directory;
mod frames;
mod handshake;
mod health;
mod lifecycle;
mod members;
mod parked;
mod questions;
mod queue;
mod translate;
mod watches;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

pub use departure::Departure;
pub use directory::Pools;

use super::Map;
use super::mail::{Asker, Change, Ending, Job, Mail, News, Order, Profile, Token};
use super::plan::{Served, Tenant};
use super::port::{Cx, Id};
use crate::config::Mode;
use crate::mcp::{Capabilities, Fault, Level, Method, Reason, ServerInfo};
use crate::wire::OwnedMessage;

pub struct Pool {
    served: Arc<Served>,
    tenant: Tenant,
    /// How many children it keeps in shared mode.
    size: usize,
    children: Vec<Child>,
    /// Calls that no child has been chosen for.
    queue: VecDeque<Waiting>,
    /// The calls in `queue` and in the children's own.
    queued: usize,
    members: Map<Id, Member>,
    parked: Map<Id, parked::Parked>,
    /// By the desk's id for the call.
    asking: Map<Id, asking::Asking>,
    /// From the last child that became ready.
    greeting: Option<Arc<ServerInfo>>,
    life: lifecycle::Life,
    /// Children started (true) and gone (false), for the directory to note.
    roll: Vec<(Id, bool)>,
    scratch: Vec<u8>,
}

struct Child {
    id: Id,
    pid: Option<u32>,
    born: Instant,
    stage: Stage,
    /// In session mode, the one session that it serves.
    owner: Option<Id>,
    /// What it has not answered, by the id that it was given.
    calls: Map<Id, Call>,
    /// The calls that are not abandoned.
    load: usize,
    /// Calls of the sessions that stay with it.
    queue: VecDeque<Waiting>,
    members: usize,
    questions: Vec<questions::Question>,
    watches: BTreeMap<String, watches::Watch>,
    /// A modern child's `subscriptions/listen` for list changes.
    listen: Option<Id>,
    /// When to reopen the listens that it closed.
    relisten: Option<Instant>,
    /// The last level that it was told.
    level: Option<Level>,
    /// It has had a legacy task, whose progress outlives its call.
    has_tasks: bool,
}

enum Stage {
    Spawning,
    /// Running and not yet spoken to, for the next session.
    Spare,
    Greeting(Box<handshake::Handshake>),
    Ready(Arc<ServerInfo>),
    Stopping,
}

impl Child {
    fn greeting(&self) -> Option<&Arc<ServerInfo>> {
        match &self.stage {
            Stage::Ready(greeting) => Some(greeting),
            _ => None,
        }
    }

    fn is_modern(&self) -> bool {
        self.greeting().is_some_and(|greeting| greeting.revision.is_modern())
    }

    fn is_stopping(&self) -> bool {
        matches!(self.stage, Stage::Stopping)
    }
}

/// A session, or a listener, as this pool knows it.
struct Member {
    child: Option<Id>,
    profile: Option<Arc<Profile>>,
    uris: BTreeSet<String>,
    /// A modern client's listen, which watches every child.
    everywhere: bool,
    level: Option<Level>,
    streaming: bool,
    silent: bool,
    last_call: Instant,
}

struct Waiting {
    job: Job,
    request: OwnedMessage,
    deadline: Instant,
}

/// A call that has been written to a child.
struct Call {
    state: State,
    method: Method,
    asker: Asker,
    internal: bool,
    /// The client's own id and progress token.
    id: Token,
    progress: Option<Token>,
    /// When it times out or, once abandoned, is forgotten.
    deadline: Instant,
    /// What the child asked for and the client could not give.
    lacked: Capabilities,
    /// Kept only where the reply may need it: for a retry, or to undo a subscription.
    request: Option<OwnedMessage>,
    rename: Option<Arc<[u8]>>,
    rounds: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The desk's call with this id waits for the reply.
    Live(Id),
    /// Its client is away, gathering answers.
    Parked(Id),
    /// Nobody waits, but the child may still be at work on it.
    Abandoned,
}

impl Pool {
    fn new(served: Arc<Served>, tenant: Tenant, size: usize, now: Instant) -> Pool {
        Pool {
            life: lifecycle::Life::new(!served.spec.lazy && tenant.is_none(), now),
            served,
            tenant,
            size,
            children: Vec::new(),
            queue: VecDeque::new(),
            queued: 0,
            members: Map::default(),
            parked: Map::default(),
            asking: Map::default(),
            greeting: None,
            roll: Vec::new(),
            scratch: Vec::new(),
        }
    }

    fn is_shared(&self) -> bool {
        self.served.spec.mode == Mode::Shared
    }

    fn index_of(&self, child: Id) -> Option<usize> {
        self.children.iter().position(|each| each.id == child)
    }

    fn has_work(&self) -> bool {
        self.queued > 0
            || !self.asking.is_empty()
            || self.children.iter().any(|child| child.load > 0)
    }

    fn fault(&self, reason: Reason, cause: impl std::fmt::Display) -> Fault {
        Fault::new(reason, format!("server {:?}: {cause}", self.served.spec.name))
    }

    fn order(&mut self, order: Order, cx: &mut Cx) {
        match order {
            Order::Call(job, request) => self.call(job, request.message(), cx),
            Order::Cancel { call } => self.cancel(call, cx),
            Order::Tell { owner, message } => self.tell(owner, message.message(), cx),
            Order::Update { owner, level, streaming } => self.update(owner, level, streaming, cx),
            Order::Watch { asker, uris } => self.watch_all(&asker, uris, cx),
            Order::Silence { owner } => self.silence(owner, cx),
            Order::Leave { owner } => self.leave(owner, cx),
        }
    }

    fn tick(&mut self, cx: &mut Cx) {
        self.expire_calls(cx);
        self.expire_parked(cx);
        self.tick_asking(cx);
        for index in 0..self.children.len() {
            self.tick_handshake(index, cx);
            self.expire_questions(index, cx);
            if self.children[index].relisten.is_some_and(|at| cx.is_due(at)) {
                self.children[index].relisten = None;
                self.listen(index, cx);
            }
        }
        self.reconcile(cx);
    }

    /// Tells the desks that may have a client for it.
    fn announce(&self, owner: Option<Id>, change: Change, cx: &mut Cx) {
        for to in owner.map_or(0..cx.post.loops, |owner| cx.loop_of(owner)..cx.loop_of(owner) + 1) {
            let news = News::Changed {
                served: self.served.clone(),
                tenant: self.tenant.clone(),
                owner,
                change,
            };
            cx.send(to, Mail::News(news));
        }
    }
}

fn reply(call: Id, body: Vec<u8>, ending: Ending, cx: &mut Cx) {
    cx.send(cx.loop_of(call), Mail::News(News::Reply { call, body, ending }));
}

/// Ends a call with `fault`, and its HTTP status.
fn refuse(call: Id, id: &[u8], fault: &Fault, cx: &mut Cx) {
    reply(
        call,
        fault.render(Some(id)),
        Ending { outcome: fault.reason, status: fault.status, resume: None },
        cx,
    );
}

fn event(call: Option<Id>, owner: Id, body: Vec<u8>, cx: &mut Cx) {
    cx.send(cx.loop_of(call.unwrap_or(owner)), Mail::News(News::Event { call, owner, body }));
}

impl Call {
    fn waiter(&self) -> Option<Id> {
        match self.state {
            State::Live(call) => Some(call),
            State::Parked(_) | State::Abandoned => None,
        }
    }

    /// A call that fails after it was accepted is a 200 that carries the error.
    fn fail(&self, fault: &Fault, cx: &mut Cx) {
        if let Some(call) = self.waiter() {
            refuse(call, &self.id, &fault.clone().status(200), cx);
        }
    }

    fn event(&self, body: Vec<u8>, cx: &mut Cx) {
        event(self.waiter(), self.asker.owner, body, cx);
    }
}
