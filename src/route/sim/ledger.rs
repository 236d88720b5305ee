//! What was sent and what came of it, kept apart from the router and checked as it happens.
//!
//! A request carries its nonce as `~N~`, and so does all that a child says about it. What a child
//! says also carries the child's number as `^N^`, and what a client says of itself carries its own
//! as `%N%`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::invariant::{Breach, Invariant};
use super::owners::{Crossing, Owners};
use crate::mcp::{Method, Reason, jsonrpc};
use crate::route::Handle;
use crate::wire::{Field, Message, Raw};

pub const PADDING: u8 = b'#';

/// How often each kind of thing happened.
pub type Seen = BTreeMap<&'static str, u64>;

/// A request. Its index is its nonce.
pub struct Call {
    pub client: usize,
    pub pipe: usize,
    pub id: String,
    pub method: Method,
    pub name: String,
    /// The request of which this is a retry, or else itself.
    pub root: usize,
    /// The call that made the task which it asks about.
    pub task: Option<usize>,
    pub sent: Instant,
    pub bytes: usize,
    pub modern: bool,
    pub batched: bool,
    /// Its client waits for it.
    pub open: bool,
    /// It may end with no response.
    pub cancelled: bool,
    pub succeeded: bool,
    /// A child has been given it.
    pub written: bool,
    /// The plan keeps its caller from its server or its tool.
    pub barred: bool,
}

/// An exchange or a stream. Its index is its sink.
pub struct Pipe {
    pub client: usize,
    pub loop_id: usize,
    pub handle: Option<Handle>,
    pub is_stream: bool,
    pub left: bool,
    pub ended: bool,
}

impl Pipe {
    pub fn is_open(&self) -> bool {
        !self.left && !self.ended
    }
}

#[derive(Default)]
pub struct Ledger {
    pub calls: Vec<Call>,
    pub pipes: Vec<Pipe>,
    pub owners: Owners,
    /// Each client with each URI that it has ever asked to watch.
    pub watched: BTreeSet<(usize, String)>,
    /// The same for each update that was delivered.
    pub updated: BTreeSet<(usize, String)>,
    /// Each nonce that a child was given, with the `requestState` that made it a new round.
    written: BTreeSet<(usize, Vec<u8>)>,
    pub seen: Seen,
    pub breach: Option<Breach>,
}

pub fn marks(bytes: &[u8], mark: u8) -> impl Iterator<Item = usize> {
    let mut at = memchr::memchr_iter(mark, bytes);
    std::iter::from_fn(move || Raw(&bytes[at.next()? + 1..at.next()?]).as_u64().map(|n| n as usize))
}

pub fn nonces(bytes: &[u8]) -> impl Iterator<Item = usize> {
    marks(bytes, b'~')
}

/// The text of a message, with its padding cut short.
pub fn show(bytes: &[u8]) -> String {
    let runs = bytes.chunk_by(|one, next| one == next && *one == PADDING);
    let bytes: Vec<_> = runs.flat_map(|run| run.iter().take(3)).copied().collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Tokens collide on purpose.
pub fn progress_token(root: usize) -> u64 {
    root as u64 % 3
}

impl Ledger {
    pub fn note(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    pub fn check(&mut self, holds: bool, invariant: Invariant, what: &str, bytes: &[u8]) {
        if !holds && self.breach.is_none() {
            self.breach = Some(Breach(invariant, format!("{what}: {}", show(bytes))));
        }
    }

    fn judge(&mut self, verdict: Result<(), Crossing>, bytes: &[u8]) {
        if let Err((invariant, what)) = verdict {
            self.check(false, invariant, what, bytes);
        }
    }

    /// Something that call `nonce` caused has reached `client`.
    fn reached(&mut self, nonce: usize, client: usize, bytes: &[u8]) {
        self.judge(self.owners.reach(nonce, self.calls[nonce].client, client), bytes);
    }

    fn met(&mut self, child: usize, client: usize, bytes: &[u8]) {
        let verdict = self.owners.meet(child, client);
        self.judge(verdict, bytes);
    }

    pub fn reloaded(&mut self) {
        self.note("reload");
        self.calls.iter_mut().for_each(|call| call.barred = false);
    }

    /// A child was written this request.
    pub fn written(&mut self, child: usize, request: Message) {
        let bytes = request.bytes;
        marks(bytes, b'%').for_each(|client| self.met(child, client, bytes));
        let Some(arguments) = request.get(Field::Arguments) else { return };
        let Some(nonce) = nonces(arguments.0).next() else { return };
        let round = request.get(Field::RequestState).map_or(Vec::new(), |state| state.0.to_vec());
        let Call { client, root, barred, .. } = self.calls[nonce];
        let first = self.written.insert((nonce, round));
        self.calls[nonce].written = true;
        self.check(first, Invariant::WrittenOnce, "written again", bytes);
        self.check(!barred, Invariant::Revises, "a child got a call that is not allowed", bytes);
        self.met(child, client, bytes);
        nonces(bytes).for_each(|other| self.reached(other, client, bytes));
        let own = nonces(bytes).all(|other| self.calls[other].root == root);
        self.check(own, Invariant::OwnerOnly, "a child got another's call", bytes);
    }

    /// A child was asked about a task by call `nonce`. Its task of that id was made by call `found`.
    pub fn asked_about_task(&mut self, nonce: usize, found: Option<usize>, bytes: &[u8]) {
        let Call { client, task, .. } = self.calls[nonce];
        found.into_iter().for_each(|maker| self.reached(maker, client, bytes));
        self.check(found == task, Invariant::OwnerOnly, "the child did not make this task", bytes);
        self.note("task request");
    }

    /// A child got this answer to a question that it had asked for call `asked_for`.
    pub fn answered(&mut self, asked_for: Option<usize>, bytes: &[u8]) {
        let about = nonces(bytes).next();
        if let Some((about, asked_for)) = about.zip(asked_for) {
            self.reached(about, self.calls[asked_for].client, bytes);
        }
        self.check(about == asked_for, Invariant::OwnerOnly, "the wrong client's answer", bytes);
        self.note("answer");
    }

    /// What holds for all that a client is sent.
    pub fn delivered(&mut self, pipe: usize, bytes: &[u8]) {
        let Pipe { client, ended, .. } = self.pipes[pipe];
        nonces(bytes).for_each(|nonce| self.reached(nonce, client, bytes));
        marks(bytes, b'^').for_each(|child| self.met(child, client, bytes));
        self.check(!ended, Invariant::EndsOnce, "sent after the end", bytes);
    }

    /// The calls that wait in a router for a child to take them. A batch's are left out, since
    /// its client cannot tell which of them have ended.
    pub fn unwritten(&self) -> impl Iterator<Item = &Call> {
        let is_new = |(nonce, call): &(usize, &Call)| call.root == *nonce && call.method.may_ask();
        let new = self.calls.iter().enumerate().filter(is_new).map(|(_, call)| call);
        new.filter(|call| call.open && !call.cancelled && !call.written && !call.batched)
    }

    fn waiting(&self, pipe: usize) -> impl Iterator<Item = (usize, &Call)> {
        self.calls.iter().enumerate().filter(move |(_, call)| call.open && call.pipe == pipe)
    }

    /// Ends the call that `reply` answers, and gives its nonce.
    pub fn replied(&mut self, pipe: usize, reply: Raw) -> Option<usize> {
        let id = reply.get("id").map(|id| id.0);
        let found = self.waiting(pipe).find(|(_, call)| Some(call.id.as_bytes()) == id);
        let found = found.map(|(nonce, call)| (nonce, call.root));
        let expected = found.is_some() || self.pipes[pipe].left;
        self.check(expected, Invariant::EndsOnce, "a reply to no call", reply.0);
        let (nonce, root) = found?;
        let result = reply.get("result");
        let mut about = nonces(reply.0).peekable();
        let own =
            (about.peek().is_some() || result.is_none() || !self.calls[nonce].method.may_ask())
                && about.all(|other| self.calls[other].root == root);
        let asks = result.and_then(|result| result.get("requestState")).is_some();
        self.check(own || asks, Invariant::OwnerOnly, "another call's reply", reply.0);
        (self.calls[nonce].open, self.calls[nonce].succeeded) = (false, result.is_some());
        self.note(result.map_or_else(|| reason_of(reply), |_| "result"));
        Some(nonce)
    }

    /// The router has said its last on this pipe.
    pub fn ended(&mut self, pipe: usize) {
        let lost = self.waiting(pipe).find(|(_, call)| !call.cancelled).map(|(nonce, _)| nonce);
        let which = format!("{lost:?} on sink {pipe}");
        self.check(lost.is_none(), Invariant::EndsOnce, "no response", which.as_bytes());
        self.pipes[pipe].ended = true;
        self.give_up(pipe);
    }

    pub fn give_up(&mut self, pipe: usize) {
        self.calls.iter_mut().filter(|call| call.pipe == pipe).for_each(|call| call.open = false);
    }

    /// Whether this subscription took hold, and its client has had a stream for it ever since.
    pub fn is_subscribed(&self, call: &Call) -> bool {
        let mut same = self.calls.iter().filter(|c| c.client == call.client && c.name == call.name);
        let mut streams = self.pipes[..=call.pipe].iter().filter(|pipe| pipe.is_stream);
        match call.method {
            Method::Listen => call.succeeded && call.open,
            Method::Subscribe => {
                same.all(|c| c.method.may_ask() || c.method == call.method && c.succeeded)
                    && streams.any(|pipe| pipe.client == call.client && pipe.is_open())
            }
            _ => false,
        }
    }

    /// A notification or a question.
    pub fn event(&mut self, pipe: usize, event: Message) {
        let Pipe { client, left, .. } = self.pipes[pipe];
        let nonce = nonces(event.bytes).next();
        let root = nonce.map(|nonce| self.calls[nonce].root);
        let has_lapsed = nonce.is_some_and(|nonce| self.owners.has_lapsed(nonce));
        let is_waiting =
            |which: &dyn Fn(&Call) -> bool| left || self.waiting(pipe).any(|(_, call)| which(call));
        // A modern client owns nothing but its requests.
        let mut own = root
            .filter(|_| !has_lapsed)
            .is_none_or(|root| !self.calls[root].modern || is_waiting(&|call| call.root == root))
            && event.get(Field::SubscriptionId).is_none_or(|tag| {
                is_waiting(&|call| call.method == Method::Listen && call.id.as_bytes() == tag.0)
            });
        let kind = match jsonrpc::method_of(event) {
            Some(Method::Progress) => {
                own &= event.get(Field::Token).and_then(Raw::as_u64) == root.map(progress_token);
                "progress"
            }
            Some(Method::ResourceUpdated) => {
                let uri = event.get(Field::Uri).and_then(Raw::text).unwrap_or_default();
                let watch = (client, uri.into_owned());
                own &= self.watched.contains(&watch);
                self.updated.insert(watch);
                "update"
            }
            Some(Method::Log) => "log",
            Some(Method::Acknowledged) => {
                let tag = event.get(Field::SubscriptionId).map(|tag| tag.0);
                let listen = self.waiting(pipe).find(|(_, call)| Some(call.id.as_bytes()) == tag);
                if let Some((nonce, _)) = listen {
                    self.calls[nonce].succeeded = true;
                }
                "listen"
            }
            Some(Method::Cancelled) => "withdrawal",
            _ if event.span(Field::Id).is_some() => "question",
            _ => "list change",
        };
        self.check(own, Invariant::OwnerOnly, "an event that is not the client's", event.bytes);
        self.note(kind);
    }
}

/// The word for an error response.
pub fn reason_of(response: Raw) -> &'static str {
    let word = || response.get("error")?.get("data")?.get("reason")?.unquoted();
    word().and_then(|word| Reason::parse(&word)).unwrap_or(Reason::Error).as_str()
}
