//! The side of a router that faces clients: their sessions and streams, the calls that they wait
//! for, and the merged catalog.
//!
//! Every call that it accepts ends exactly once, in [`Desk::end`].

mod admit;
mod batch;
mod calls;
mod cancel;
mod catalog;
mod common;
mod listen;
mod merged;
mod negotiate;
mod notices;
mod sealed;
mod sessions;
mod steer;
mod streams;

use std::sync::Arc;
use std::time::Instant;

pub use common::Common;

use super::Map;
use super::mail::{Address, Asker, Mail, News, Order, Token};
use super::plan::{Identity, Plan};
use super::port::{Cx, Id, Sink};
use crate::config::Mode;
use crate::mcp::{Fault, Method, Reason, Revision, Transport};
use crate::observe::{Counters, Report, ServerReport};
use crate::wire::{OwnedMessage, Splice};

/// The slot of the merged endpoint.
const MERGED: usize = 0;

/// Where a message came from, as its front saw it.
pub struct Client<'a> {
    /// The endpoint: a server's slot in the plan, or 0 for the merged one.
    pub slot: usize,
    /// `Http` for both eras of `/mcp`.
    pub transport: Transport,
    pub identity: &'a Identity,
    pub session: Option<&'a [u8]>,
    pub sink: Sink,
    /// Whether the sink can carry more than a reply.
    pub streams: bool,
    /// `None` where the transport has no headers.
    pub mirror: Option<Mirror<'a>>,
}

/// The `Mcp-Param-*` headers, by lower-case name.
type ParamHeaders = Vec<(String, Vec<u8>)>;

/// The headers that mirror a request's body.
#[derive(Clone, Copy)]
pub struct Mirror<'a> {
    pub version: Option<&'a [u8]>,
    pub method: Option<&'a [u8]>,
    pub name: Option<&'a [u8]>,
    /// Called only for the few tools that have such headers.
    pub params: &'a dyn Fn() -> ParamHeaders,
}

#[derive(Debug, PartialEq)]
pub enum Accepted {
    /// There will be no response.
    Done,
    /// The response goes to the sink, or has gone. The id is for `Router::gone`.
    Pending(Id),
}

pub struct Desk {
    plan: Arc<Plan>,
    common: Arc<Common>,
    sessions: Map<Id, Box<sessions::Session>>,
    by_id: Map<Arc<[u8]>, Id>,
    calls: Map<Id, Call>,
    /// The calls that wait for a list, in order.
    held: Vec<Id>,
    batches: Map<Id, batch::Batch>,
    catalog: catalog::Catalog,
    /// By slot.
    counters: Vec<Counters>,
    draining: bool,
}

/// A request that a client waits on.
struct Call {
    to: To,
    /// The endpoint that it came to, and the server that it is counted under.
    slot: usize,
    counted: usize,
    session: Option<Id>,
    id: Token,
    method: Method,
    /// The tool, prompt, resource or task that it names, decoded.
    name: Token,
    revision: Revision,
    transport: Transport,
    identity: Identity,
    streams: bool,
    started: Instant,
    bytes: usize,
    pool: Option<Address>,
    /// Kept while it waits for a list, and for a listen.
    kept: Option<Box<Kept>>,
}

struct Kept {
    request: OwnedMessage,
    asker: Asker,
    params: Option<ParamHeaders>,
}

#[derive(Clone, Copy)]
enum To {
    /// An HTTP exchange of its own.
    Exchange(Sink),
    /// The stream that all of its session's messages share.
    Stream(Sink),
    Batch(Id),
    /// Its legacy client has left, which does not cancel it.
    Nobody,
}

fn order(address: &Address, order: Order, cx: &mut Cx) {
    cx.send(address.home, Mail::Order(address.pool.clone(), order));
}

impl Desk {
    pub fn new(plan: Arc<Plan>, common: Arc<Common>) -> Desk {
        Desk {
            counters: vec![Counters::default(); plan.slugs.len()],
            plan,
            common,
            sessions: Map::default(),
            by_id: Map::default(),
            calls: Map::default(),
            held: Vec::new(),
            batches: Map::default(),
            catalog: catalog::Catalog::default(),
            draining: false,
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn news(&mut self, news: News, cx: &mut Cx) {
        match news {
            News::Reply { call, body, ending } => self.reply(call, &Splice::new(&body), ending, cx),
            News::Event { call, owner, body } => self.event(call, owner, body, cx),
            News::Updated { owner, notice } => self.updated(owner, notice.message(), cx),
            News::Changed { served, tenant, owner, change } => {
                self.changed(&served, &tenant, owner, change, cx)
            }
            News::Evicted { owner } => {
                if self.sessions.get(&owner).is_some_and(|session| session.slot != MERGED) {
                    let fault = Fault::new(
                        Reason::Overloaded,
                        "the idle session's child was needed (max-children)",
                    );
                    self.end_session(owner, Some(&fault), cx);
                }
            }
            News::Crowded => drop(self.evict(cx)),
        }
    }

    pub fn tick(&mut self, cx: &mut Cx) {
        self.expire_sessions(cx);
        self.catalog.expire(cx);
        self.release_held(cx);
    }

    pub fn drain(&mut self, cx: &mut Cx) {
        self.draining = true;
        let quiet = self
            .sessions
            .iter()
            .filter(|(_, session)| session.calls == 0 && session.is_streaming());
        for owner in quiet.map(|(&owner, _)| owner).collect::<Vec<_>>() {
            self.end_streams(owner, &stopping(), cx);
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn stop(&mut self, cx: &mut Cx) {
        self.draining = true;
        for id in self.calls.keys().copied().collect::<Vec<_>>() {
            if let Some(call) = self.calls.remove(&id) {
                self.refuse(id, call, &stopping().status(200), cx);
            }
        }
        self.held.clear();
        self.catalog = catalog::Catalog::default();
        for owner in self.sessions.keys().copied().collect::<Vec<_>>() {
            self.end_session(owner, Some(&stopping()), cx);
        }
    }

    pub fn report(&self, report: &mut Report) {
        report.sessions = self.by_id.len();
        if self.plan.config.merged {
            report.servers.insert(
                String::new(),
                ServerReport { calls: self.counters[MERGED].clone(), ..Default::default() },
            );
        }
        for served in &self.plan.servers {
            let spec = &served.spec;
            let mode = match spec.mode {
                _ if spec.envelope => "envelope",
                Mode::Shared => "shared",
                Mode::Session => "session",
            };
            let calls = self.counters[served.slot].clone();
            report.servers.insert(
                spec.slug.clone(),
                ServerReport { name: spec.name.clone(), mode, calls, ..Default::default() },
            );
        }
    }

    #[cfg(test)]
    pub fn tables(&self) -> Vec<(&'static str, usize)> {
        vec![
            ("sessions", self.sessions.len() + self.by_id.len()),
            ("session counts", self.common.counted()),
            ("calls", self.calls.len()),
            ("held", self.held.len()),
            ("batches", self.batches.len()),
            ("fetches", self.catalog.unfinished()),
        ]
    }
}

fn reloaded_away() -> Fault {
    Fault::new(Reason::Unavailable, "a reload removed the server, or closed it to this caller")
}

fn stopping() -> Fault {
    Fault::new(Reason::Draining, "standpipe is stopping")
}
