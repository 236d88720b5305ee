//! What a child does about one request: report, log, ask, make a task and reply.
//!
//! Every tool keeps one promise: it says nothing of a call once both `timeout` and 30 s have passed
//! since its cancel. A [`Lapse`] breaks one of the two that only a caller's own sessions rely on.

use std::time::Duration;

use super::stdout::Stdout;
use crate::mcp::Method;
use crate::route::sim::child::{Child, Work};
use crate::route::sim::lists::Terms;
use crate::route::sim::owners::Lapse;
use crate::route::sim::setup::pick;
use crate::route::sim::world::World;

/// How long after its cancel a careful tool may still speak of a call.
const LINGER: Duration = Duration::from_secs(29);
const CAPABILITIES: &str = r#""capabilities":{"tools":{"listChanged":true},"prompts":{},"logging":{},"resources":{"subscribe":true}}"#;

/// One child at work on one of its requests.
pub struct Tool<'a> {
    world: &'a mut World,
    child: usize,
    at: usize,
}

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

/// The members of a child's result, or `None` for a method that it lacks.
fn result(child: &Child, work: &Work, edition: u8) -> Option<String> {
    let (revision, name) = (child.revision, &child.server.name);
    let about = format!(r#""description":"^{}^ {edition}""#, child.number);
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
        Method::ToolsList => {
            let hint = r#""annotations":{"readOnlyHint":true}"#;
            format!(r#""tools":[{{"name":"t",{hint},{about}}},{{"name":"u"}}]"#)
        }
        Method::PromptsList => format!(r#""prompts":[{{"name":"t",{about}}}],"ttlMs":0"#),
        Method::ResourcesList => format!(r#""resources":[{{"uri":"{name}://0",{about}}}]"#),
        Method::TemplatesList => return None,
        Method::TasksGet | Method::TasksCancel => child.describe_task(work.task?),
        _ => work.nonce.map_or(about.clone(), |nonce| format!(r#""for":"~{nonce}~",{about}"#)),
    })
}

impl<'a> Tool<'a> {
    pub fn new(world: &'a mut World, child: usize, at: usize) -> Tool<'a> {
        Tool { world, child, at }
    }

    fn stdout(&mut self) -> Stdout<'_> {
        Stdout::new(self.world, self.child)
    }

    fn child(&mut self) -> &mut Child {
        &mut self.world.children[self.child]
    }

    fn work(&self) -> &Work {
        &self.world.children[self.child].work[self.at]
    }

    /// Takes one step.
    pub fn go_on(&mut self) {
        let modern = self.child().revision.is_modern();
        let (work, now) = (self.work(), self.world.now);
        let revisions = self.world.revisions(&self.world.children[self.child].server);
        let timeout = revisions.map(|server| server.timeout).min().unwrap_or_default();
        let since_cancel = work.cancelled.map_or(Duration::ZERO, |cancelled| now - cancelled);
        let (is_slow, is_late) = (work.habit == Some(Lapse::SpokeLate), since_cancel >= LINGER);
        let may_speak = (!is_late || is_slow && since_cancel < timeout) && !self.world.calm;
        let Some(nonce) = work.nonce.filter(|_| may_speak) else {
            if work.may_reply(now) {
                self.reply();
            }
            return;
        };
        let roll = self.world.rng.u8(if is_late { 1..7 } else { 0..10 });
        let work = self.work();
        match (roll, work.token) {
            // A slow tool is silent until its call has been given up.
            (1.., _) if is_slow && !is_late && timeout > LINGER => {}
            (0 | 1, Some(token)) => {
                let params =
                    format!(r#""progressToken":{token},"progress":1,"message":"~{nonce}~""#);
                self.stdout().notify(Method::Progress, &params);
            }
            (2, _) => {
                self.note_if_late(is_late);
                self.stdout().notify(Method::Log, &format!(r#""level":"error","data":"~{nonce}~""#))
            }
            (4..9, _) if work.may_be_task => self.make_task(nonce),
            (3..6, _) if modern && work.method.may_ask() => self.require_input(nonce),
            (3..6, _) if !modern && work.questions.len() < 2 => {
                self.note_if_late(is_late);
                self.ask(nonce);
            }
            // As a TypeScript server does, it drops a cancelled call without a word.
            (6, _) if work.cancelled.is_some() => drop(self.finish()),
            _ if work.may_reply(now) => self.reply(),
            (6, _) => {
                let at = self.at;
                let id = self.child().work[at].questions.remove(0);
                self.stdout().notify(Method::Cancelled, &format!(r#""requestId":{id}"#));
            }
            _ => {}
        }
    }

    fn lapse(&mut self, lapse: Lapse, what: &'static str) {
        if let Some(nonce) = self.work().nonce {
            self.world.ledger.owners.add_lapse(nonce, lapse);
            self.world.ledger.note(what);
        }
    }

    fn note_if_late(&mut self, is_late: bool) {
        if is_late {
            self.lapse(Lapse::SpokeLate, "late message");
        }
    }

    fn ask(&mut self, nonce: usize) {
        let (question, now, at) = (question(nonce, self.world.rng.bool()), self.world.now, self.at);
        let id = self.child().next_number();
        let work = &mut self.child().work[at];
        work.questions.push(id);
        work.asked = now;
        if self.world.misbehaves() {
            return self.stdout().skip(&format!(r#""id":{id},"method":"elicitation/create""#));
        }
        self.stdout().write(format!(r#"{{"jsonrpc":"2.0","id":{id},{question}}}"#));
    }

    fn require_input(&mut self, nonce: usize) {
        let rng = &mut self.world.rng;
        let asked = (0..pick(rng, &[0, 1, 1, 1, 2]))
            .map(|key| format!(r#""q{key}":{{{}}}"#, question(nonce, rng.bool())));
        let asked = asked.collect::<Vec<_>>().join(",");
        let (number, count) = (self.child().number, self.child().next_number());
        self.respond(&format!(
            r#""result":{{"resultType":"input_required","inputRequests":{{{asked}}},"requestState":"~{nonce}~ {number} {count}"}}"#
        ));
    }

    fn make_task(&mut self, nonce: usize) {
        let child = self.child();
        child.tasks.push(nonce);
        let task = child.describe_task(child.tasks.len() - 1);
        self.respond(&format!(r#""result":{{"resultType":"task",{task}}}"#));
    }

    pub fn reply(&mut self) {
        let (edition, modern) = (self.world.rng.u8(..4), self.child().revision.is_modern());
        let kind = if modern { r#""resultType":"complete","# } else { "" };
        // As a Python server does, it may answer a cancel with an error.
        let fails =
            self.work().cancelled.is_some() && self.world.rng.bool() || self.world.misbehaves();
        let outcome = match result(&self.world.children[self.child], self.work(), edition) {
            _ if fails => r#""error":{"code":0,"message":"no"}"#.to_owned(),
            Some(members) => format!(r#""result":{{{kind}{members}{}}}"#, self.mark_list(edition)),
            None => r#""error":{"code":-32601,"message":"no"}"#.to_owned(),
        };
        self.respond(&outcome);
    }

    /// Further members for a list of tools or resources.
    fn mark_list(&mut self, edition: u8) -> String {
        let Work { method, has_cursor, .. } = *self.work();
        if !matches!(method, Method::ToolsList | Method::ResourcesList) {
            return String::new();
        }
        let Child { number, revision, ref mut rng, .. } = *self.child();
        let is_whole = method != Method::ToolsList || edition != 0 && !has_cursor;
        let ttl = pick(rng, &[None, Some(0), Some(3_000), Some(200_000), Some(200_000)]);
        let ttl = ttl.filter(|_| revision.is_modern() && is_whole);
        let is_private = ttl.is_some() && rng.bool();
        let is_promised = method == Method::ToolsList && is_whole && !revision.is_modern();
        let terms = Terms { ttl, is_private, is_promised };
        self.world.lists.give(number, method, terms, self.world.now, &self.world.ledger)
    }

    fn respond(&mut self, outcome: &str) {
        let line = format!(r#"{{"jsonrpc":"2.0",{outcome},"id":{}}}"#, self.finish());
        self.child().last_reply.clone_from(&line);
        self.stdout().write(line);
    }

    /// Stops work on the request, and gives its id.
    pub fn finish(&mut self) -> u64 {
        if self.work().awaits_answer(self.world.now) {
            self.lapse(Lapse::GaveUp, "given up");
        }
        let at = self.at;
        self.child().work.remove(at).id
    }
}
