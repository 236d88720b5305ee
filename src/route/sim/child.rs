//! A child of either era: what it holds, and how it reads what it is written.
//! It never writes to a router. That is left to `process`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::invariant::Invariant;
use super::ledger::{Ledger, nonces, reason_of};
use super::owners::Lapse;
use super::setup::pick;
use crate::config::Server;
use crate::mcp::{Method, Revision, jsonrpc};
use crate::route::ChildId;
use crate::wire::{Field, Message, Raw};

/// How long a careful tool waits for an answer.
const PATIENCE: Duration = Duration::from_secs(6);

pub struct Child {
    pub id: ChildId,
    /// Its place in the ledger.
    pub number: usize,
    pub server: Arc<Server>,
    pub hung: bool,
    pub stopping: bool,
    /// Its router is being told that it is gone.
    pub exited: bool,
    pub loop_id: usize,
    pub rng: Rng,
    pub revision: Revision,
    pub running: bool,
    /// The requests that it has not answered, oldest first.
    pub work: Vec<Work>,
    /// The URIs that it watches, each with its `subscriptions/listen` if the child is modern.
    pub watches: Vec<(String, Option<u64>)>,
    /// Every id that it was given.
    pub given: Vec<u64>,
    pub last_reply: String,
    /// Numbers its questions and states, from 1 as every other child does.
    count: u64,
    /// The nonce of the call that made each task. The first is `task-1`, as in every other child.
    pub tasks: Vec<usize>,
}

pub struct Work {
    pub id: u64,
    pub method: Method,
    pub nonce: Option<usize>,
    pub token: Option<u64>,
    pub has_cursor: bool,
    pub cancelled: Option<Instant>,
    /// Its questions that are not answered, and when it last asked one.
    pub questions: Vec<u64>,
    pub asked: Instant,
    /// What its tool is prone to.
    pub habit: Option<Lapse>,
    /// Its client can be given a task in place of a result.
    pub may_be_task: bool,
    /// The task that it asks about.
    pub task: Option<usize>,
}

impl Work {
    pub fn awaits_answer(&self, now: Instant) -> bool {
        !self.questions.is_empty() && self.cancelled.is_none() && now <= self.asked + PATIENCE
    }

    pub fn may_reply(&self, now: Instant) -> bool {
        !self.awaits_answer(now) || self.habit == Some(Lapse::GaveUp)
    }
}

impl Child {
    pub fn new(id: ChildId, number: usize, loop_id: usize, server: Arc<Server>, rng: Rng) -> Child {
        Child {
            id,
            number,
            hung: false,
            stopping: false,
            exited: false,
            rng,
            loop_id,
            revision: Revision::parse(server.launch.program.as_encoded_bytes()).unwrap(),
            server,
            running: false,
            work: Vec::new(),
            watches: Vec::new(),
            given: Vec::new(),
            last_reply: String::new(),
            count: 0,
            tasks: Vec::new(),
        }
    }

    pub fn requests(&self) -> usize {
        self.work.len()
    }

    pub fn next_number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    pub fn describe_task(&self, task: usize) -> String {
        let (id, nonce, number) = (task + 1, self.tasks[task], self.number);
        format!(r#""taskId":"task-{id}","status":"working","statusMessage":"~{nonce}~ ^{number}^""#)
    }

    fn find_task(&self, request: Message) -> Option<usize> {
        let id = request.get(Field::TaskId)?.text()?;
        (0..self.tasks.len()).find(|task| id == format!("task-{}", task + 1))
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
        let nonce = line.get(Field::Arguments).and_then(|args| nonces(args.0).next());
        let task = self.find_task(line);
        if let Some(nonce) = nonce.filter(|_| method.is_task()) {
            ledger.asked_about_task(nonce, task.map(|task| self.tasks[task]), line.bytes);
        }
        let takes_tasks = memchr::memmem::find(line.bytes, b"/tasks").is_some();
        let habits = [None, None, Some(Lapse::GaveUp), Some(Lapse::GaveUp), Some(Lapse::SpokeLate)];
        self.work.push(Work {
            id,
            method,
            nonce,
            token: line.get(Field::ProgressToken).and_then(Raw::as_u64),
            has_cursor: param("cursor").is_some(),
            cancelled: None,
            questions: Vec::new(),
            asked: now,
            habit: pick(&mut self.rng, &habits),
            may_be_task: method == Method::ToolsCall && self.revision.is_modern() && takes_tasks,
            task,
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
        ledger.answered(work.nonce, frame.bytes);
    }
}
