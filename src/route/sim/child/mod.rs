//! Children of either era: what one holds, and how it reads what it is written.

mod acts;

use std::sync::Arc;
use std::time::Instant;

use super::ledger::{Invariant, Ledger, nonces, reason_of};
use crate::config::Server;
use crate::mcp::{Method, Revision, jsonrpc};
use crate::route::ChildId;
use crate::wire::{Field, Message, Raw};

pub struct Child {
    pub id: ChildId,
    /// Its place in the ledger.
    pub number: usize,
    pub server: Arc<Server>,
    pub hung: bool,
    pub stopping: bool,
    loop_id: usize,
    revision: Revision,
    running: bool,
    /// The requests that it has not answered, oldest first.
    work: Vec<Work>,
    /// The URIs that it watches, each with its `subscriptions/listen` if the child is modern.
    watches: Vec<(String, Option<u64>)>,
    /// Every id that it was given.
    given: Vec<u64>,
    last_reply: String,
    /// Numbers its questions and states, from 1 as every other child does.
    count: u64,
}

struct Work {
    id: u64,
    method: Method,
    nonce: Option<usize>,
    token: Option<u64>,
    has_cursor: bool,
    cancelled: Option<Instant>,
    /// Its questions that are not answered, and when it last asked one.
    questions: Vec<u64>,
    asked: Instant,
}

impl Child {
    pub fn new(id: ChildId, number: usize, loop_id: usize, server: Arc<Server>) -> Child {
        Child {
            id,
            number,
            hung: false,
            stopping: false,
            loop_id,
            revision: Revision::parse(server.launch.program.as_encoded_bytes()).unwrap(),
            server,
            running: false,
            work: Vec::new(),
            watches: Vec::new(),
            given: Vec::new(),
            last_reply: String::new(),
            count: 0,
        }
    }

    pub fn read(&mut self, frame: Message, now: Instant, ledger: &mut Ledger) {
        ledger.check(self.running, Invariant::WellFormed, "written before the spawn", frame.bytes);
        let number = |field| frame.get(field).and_then(Raw::as_u64);
        match (jsonrpc::method_of(frame), number(Field::Id)) {
            (Some(method), Some(id)) => self.serve(id, method, frame, now, ledger),
            (Some(Method::Cancelled), None) => {
                let id = number(Field::RequestId);
                let own = id.is_some_and(|id| self.given.contains(&id));
                ledger.check(own, Invariant::OwnerOnly, "another child's cancel", frame.bytes);
                self.watches.retain(|&(_, listen)| listen != id);
                for work in self.work.iter_mut().filter(|work| Some(work.id) == id) {
                    work.cancelled.get_or_insert(now);
                }
            }
            (None, Some(id)) => self.answer(id, frame, ledger),
            _ => {}
        }
    }

    fn serve(&mut self, id: u64, method: Method, line: Message, now: Instant, ledger: &mut Ledger) {
        ledger.written(self.number, line);
        ledger.check(!self.given.contains(&id), Invariant::WrittenOnce, "a used id", line.bytes);
        self.given.push(id);
        let in_era = line.span(Field::ProtocolVersion).is_some() == self.revision.is_modern()
            || matches!(method, Method::Discover | Method::Initialize);
        ledger.check(in_era, Invariant::WellFormed, "the other era's request", line.bytes);
        let param = |key| line.get(Field::Params)?.get(key);
        let uri = line.get(Field::Uri).and_then(Raw::text).unwrap_or_default();
        match method {
            Method::Subscribe => self.watches.push((uri.into_owned(), None)),
            Method::Unsubscribe => self.watches.retain(|(watched, _)| *watched != uri),
            Method::Listen => {
                let uris = param("notifications").and_then(|all| all.get("resourceSubscriptions"));
                let uris = uris.into_iter().flat_map(Raw::elements).filter_map(Raw::text);
                return self.watches.extend(uris.map(|uri| (uri.into_owned(), Some(id))));
            }
            _ => {}
        }
        self.work.push(Work {
            id,
            method,
            nonce: line.get(Field::Arguments).and_then(|args| nonces(args.0).next()),
            token: line.get(Field::ProgressToken).and_then(Raw::as_u64),
            has_cursor: param("cursor").is_some(),
            cancelled: None,
            questions: Vec::new(),
            asked: now,
        });
    }

    fn answer(&mut self, id: u64, frame: Message, ledger: &mut Ledger) {
        let Some(work) = self.work.iter_mut().find(|work| work.questions.contains(&id)) else {
            return;
        };
        work.questions.retain(|&open| open != id);
        if frame.span(Field::Result).is_none() {
            return ledger.note(reason_of(Raw(frame.bytes)));
        }
        let own = nonces(frame.bytes).next() == work.nonce;
        ledger.check(own, Invariant::OwnerOnly, "an answer from the wrong client", frame.bytes);
        ledger.note("answer");
    }
}
