//! What children do: start, reply, report, ask, misbehave and end.
//!
//! They keep the two promises that the ownership of a legacy question rests on. A child says
//! nothing of a call long after its cancel, and does not reply to a live call while a question
//! that it has just asked for that call is open.

use std::time::Duration;

use super::{Child, Work};
use crate::mcp::{Fault, Method, Reason};
use crate::route::Departure;
use crate::route::sim::setup::{pick, rotation};
use crate::route::sim::world::World;

const LINGER: Duration = Duration::from_secs(29);
const PATIENCE: Duration = Duration::from_secs(6);
const CAPABILITIES: &str = r#""capabilities":{"tools":{"listChanged":true},"prompts":{},"logging":{},"resources":{"subscribe":true}}"#;

fn question(nonce: usize, sampling: bool) -> String {
    match sampling {
        true => format!(
            r#""method":"sampling/createMessage","params":{{"messages":[],"maxTokens":1,"systemPrompt":"~{nonce}~"}}"#
        ),
        false => format!(
            r#""method":"elicitation/create","params":{{"message":"~{nonce}~","requestedSchema":{{}}}}"#
        ),
    }
}

impl Child {
    /// The members of its result for `work[at]`, or `None` for a method that it lacks.
    fn result(&self, at: usize, edition: u8) -> Option<String> {
        let (work, revision, name) = (&self.work[at], self.revision, &self.server.name);
        let about = format!(r#""description":"^{}^ {edition}""#, self.number);
        Some(match work.method {
            Method::Initialize | Method::Discover
                if revision.is_modern() != (work.method == Method::Discover) =>
            {
                return None;
            }
            Method::Initialize => format!(r#""protocolVersion":"{revision}",{CAPABILITIES}"#),
            Method::Discover => format!(r#""supportedVersions":["{revision}"],{CAPABILITIES}"#),
            Method::ToolsList if edition == 0 && !work.has_cursor => {
                r#""tools":[],"nextCursor":"2""#.to_owned()
            }
            Method::ToolsList => format!(r#""tools":[{{"name":"t",{about}}}]"#),
            Method::PromptsList => format!(r#""prompts":[{{"name":"t",{about}}}],"ttlMs":0"#),
            Method::ResourcesList => format!(r#""resources":[{{"uri":"{name}://0",{about}}}]"#),
            Method::TemplatesList => return None,
            _ => work.nonce.map_or(about.clone(), |nonce| format!(r#""for":"~{nonce}~",{about}"#)),
        })
    }
}

impl World {
    fn misbehaves(&mut self) -> bool {
        self.fault_odds.is_some_and(|odds| self.one_in(odds))
    }

    fn write(&mut self, child: usize, line: String) {
        let Child { id, loop_id, .. } = self.children[child];
        self.say(format_args!("child {id} ->"), line.as_bytes());
        self.on(loop_id, |router| router.child_frame(id, &mut line.into_bytes()));
    }

    fn notify(&mut self, child: usize, method: Method, params: &str) {
        let line = format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{{{params}}}}}"#);
        self.write(child, line);
    }

    fn depart(&mut self, child: usize, how: Departure) {
        let Child { id, loop_id, .. } = self.children[child];
        self.say(format_args!("child {id} departs"), b"");
        self.on(loop_id, |router| router.child_departed(id, how));
        // What is written to it meanwhile goes nowhere.
        self.children[child].stopping = true;
    }

    fn exit(&mut self, child: usize) {
        let codes = [None, Some(1), Some(1), Some(77)];
        let how = match self.children[child].running {
            true => Departure::Exited { code: pick(&mut self.rng, &codes), how: "1".into() },
            false => Departure::NotStarted("no such file".into()),
        };
        self.depart(child, how);
        self.children.remove(child);
    }

    /// Has some child start, exit as it was told to, or reply. False if none has that to do.
    pub fn some_child_works(&mut self, for_clients: bool) -> bool {
        for child in rotation(&mut self.rng, self.children.len()) {
            let Child { running, stopping, hung, work, .. } = &self.children[child];
            let is_due = |work: &Work| work.nonce.is_none() || for_clients && self.may_reply(work);
            match work.iter().position(is_due) {
                _ if *stopping => self.exit(child),
                _ if !running => self.start(child),
                Some(at) if !hung => self.reply(child, at),
                _ => continue,
            }
            return true;
        }
        false
    }

    fn may_reply(&self, work: &Work) -> bool {
        work.questions.is_empty() || work.cancelled.is_some() || self.now > work.asked + PATIENCE
    }

    fn start(&mut self, child: usize) {
        if self.misbehaves() {
            return self.exit(child);
        }
        let Child { id, loop_id, .. } = self.children[child];
        self.children[child].running = true;
        self.on(loop_id, |router| router.child_spawned(id, 1));
    }

    pub fn some_child_acts(&mut self) {
        let mut children = rotation(&mut self.rng, self.children.len());
        let busy = children.clone().find(|&child| !self.children[child].work.is_empty());
        let Some(child) = busy.filter(|_| !self.one_in(4)).or(children.next()) else { return };
        let Child { running, stopping, hung, .. } = self.children[child];
        if stopping && (!running || self.rng.bool()) {
            self.exit(child);
        } else if !running {
            self.start(child);
        } else if self.misbehaves() {
            self.misbehave(child);
        } else if hung {
        } else if self.children[child].work.is_empty() || self.one_in(8) {
            self.announce(child);
        } else {
            self.go_on(child);
        }
    }

    /// Says something that no call caused.
    fn announce(&mut self, child: usize) {
        let Child { number, watches, .. } = &self.children[child];
        let watch = self.rng.choice(watches).filter(|_| self.rng.u8(..4) > 0);
        let tag = format!(r#""data":"^{number}^""#);
        match (watch.cloned(), self.rng.u8(..8)) {
            (Some((_, Some(listen))), 0) => {
                self.children[child].watches.retain(|watch| watch.1 != Some(listen));
                self.write(child, format!(r#"{{"jsonrpc":"2.0","id":{listen},"result":{{}}}}"#));
            }
            (Some((uri, listen)), _) => self.update(child, &uri, listen),
            (None, 0) => self.notify(child, Method::ToolsChanged, ""),
            (None, 1) => self.notify(child, Method::Log, &format!(r#""level":"error",{tag}"#)),
            (None, _) => {}
        }
    }

    fn update(&mut self, child: usize, uri: &str, listen: Option<u64>) {
        let meta = listen.map_or(String::new(), |id| {
            format!(r#","_meta":{{"io.modelcontextprotocol/subscriptionId":{id}}}"#)
        });
        let params = format!(r#""uri":"{uri}","data":"^{}^"{meta}"#, self.children[child].number);
        self.notify(child, Method::ResourceUpdated, &params);
    }

    /// Every resource that any child watches changes.
    pub fn update_all(&mut self) {
        for child in 0..self.children.len() {
            for (uri, listen) in self.children[child].watches.clone() {
                self.update(child, &uri, listen);
            }
        }
    }

    /// Takes one step with one of its requests.
    fn go_on(&mut self, child: usize) {
        let at = self.rng.usize(..self.children[child].work.len());
        let modern = self.children[child].revision.is_modern();
        let work = &self.children[child].work[at];
        let lingers = work.cancelled.is_none_or(|cancelled| self.now < cancelled + LINGER);
        let Some(nonce) = work.nonce.filter(|_| lingers && !self.calm) else {
            if self.may_reply(work) {
                self.reply(child, at);
            }
            return;
        };
        match (self.rng.u8(..10), work.token) {
            (0 | 1, Some(token)) => {
                let params =
                    format!(r#""progressToken":{token},"progress":1,"message":"~{nonce}~""#);
                self.notify(child, Method::Progress, &params);
            }
            (2, _) => {
                self.notify(child, Method::Log, &format!(r#""level":"error","data":"~{nonce}~""#))
            }
            (3..6, _) if modern => self.require_input(child, at, nonce),
            (3..6, _) if work.questions.len() < 2 => {
                let sender = &mut self.children[child];
                sender.count += 1;
                let (id, question) = (sender.count, question(nonce, self.rng.bool()));
                sender.work[at].questions.push(id);
                sender.work[at].asked = self.now;
                self.write(child, format!(r#"{{"jsonrpc":"2.0","id":{id},{question}}}"#));
            }
            // As a TypeScript server does, it drops a cancelled call without a word.
            (6, _) if work.cancelled.is_some() => drop(self.children[child].work.remove(at)),
            _ if self.may_reply(work) => self.reply(child, at),
            (6, _) => {
                let id = self.children[child].work[at].questions.remove(0);
                self.notify(child, Method::Cancelled, &format!(r#""requestId":{id}"#));
            }
            _ => {}
        }
    }

    fn require_input(&mut self, child: usize, at: usize, nonce: usize) {
        let asked = (0..pick(&mut self.rng, &[0, 1, 1, 1, 2]))
            .map(|key| format!(r#""q{key}":{{{}}}"#, question(nonce, self.rng.bool())));
        let asked = asked.collect::<Vec<_>>().join(",");
        let sender = &mut self.children[child];
        sender.count += 1;
        let state = format!("~{nonce}~ {} {}", sender.number, sender.count);
        let result = format!(
            r#""result":{{"resultType":"input_required","inputRequests":{{{asked}}},"requestState":"{state}"}}"#
        );
        self.respond(child, at, &result);
    }

    fn reply(&mut self, child: usize, at: usize) {
        let edition = self.rng.u8(..4);
        let Child { work, revision, .. } = &self.children[child];
        let kind = if revision.is_modern() { r#""resultType":"complete","# } else { "" };
        // As a Python server does, it may answer a cancel with an error.
        let gives_up = work[at].cancelled.is_some() && self.rng.bool();
        let outcome = match self.children[child].result(at, edition) {
            _ if gives_up || self.misbehaves() => r#""error":{"code":0,"message":"no"}"#.to_owned(),
            Some(members) => format!(r#""result":{{{kind}{members}}}"#),
            None => r#""error":{"code":-32601,"message":"no"}"#.to_owned(),
        };
        self.respond(child, at, &outcome);
    }

    fn respond(&mut self, child: usize, at: usize, outcome: &str) {
        let id = self.children[child].work.remove(at).id;
        let line = format!(r#"{{"jsonrpc":"2.0",{outcome},"id":{id}}}"#);
        self.children[child].last_reply.clone_from(&line);
        self.write(child, line);
    }

    fn misbehave(&mut self, child: usize) {
        let mut work = self.children[child].work.iter();
        let oldest = work.position(|work| self.may_reply(work));
        let id = oldest.map(|at| self.children[child].work[at].id);
        match (self.rng.u8(..12), oldest.zip(id)) {
            (0..3, _) => self.exit(child),
            (3, _) => self.depart(child, Departure::Closed),
            (4, _) => self.depart(child, Departure::TooLarge(id)),
            (5 | 6, _) => self.children[child].hung ^= true,
            (7, _) => self.write(child, self.children[child].last_reply.clone()),
            (8, Some((at, id))) if self.children[child].work[at].nonce.is_some() => {
                self.children[child].work.remove(at);
                self.write(child, format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"n":NaN}}}}"#));
            }
            (9, Some((at, id))) => {
                self.children[child].work.remove(at);
                let reason = pick(&mut self.rng, &[Reason::RateLimited, Reason::Unauthorized]);
                let error = Fault::new(reason, "no").render(Some(id.to_string().as_bytes()));
                self.write(child, String::from_utf8(error).unwrap());
            }
            _ => {
                // The id of a call that another child has, or of none.
                let others = self.children.iter().enumerate().filter(|&(other, _)| other != child);
                let id = others.filter_map(|(_, other)| other.given.last()).max().unwrap_or(&0);
                let progress = format!(r#""progressToken":{id},"progress":1"#);
                self.write(child, format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#));
                self.notify(child, Method::Progress, &progress);
            }
        }
    }
}
