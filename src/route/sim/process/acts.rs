//! What children do as processes: start, announce, stop reading, misbehave and end.
//! The work on a request is left to its `Tool`.

use super::stdout::Stdout;
use super::tool::Tool;
use crate::mcp::{Fault, Method, Reason};
use crate::route::sim::child::{Child, Work};
use crate::route::sim::driver;
use crate::route::sim::sabotage::Sabotage;
use crate::route::sim::setup::{pick, rotation};
use crate::route::sim::world::World;
use crate::route::{Departure, Outbox};

/// One child of a world, about to act.
pub struct Process<'a> {
    world: &'a mut World,
    child: usize,
}

/// Has some child start, exit as it was told to, catch up or reply. False if none has that to do.
/// Unless `thorough`, children leave clients' calls and their own stalls for later.
pub fn some_child_works(world: &mut World, thorough: bool) -> bool {
    for child in rotation(&mut world.rng, world.children.len()) {
        let Child { id, running, stopping, hung, ref work, .. } = world.children[child];
        let is_due = |work: &Work| work.nonce.is_none() || thorough && work.may_reply(world.now);
        match work.iter().position(is_due) {
            _ if stopping => Process::new(world, child).exit(),
            _ if !running => Process::new(world, child).start(),
            _ if hung => continue,
            _ if thorough && world.outbox.is_stalled(id) => Process::new(world, child).catch_up(),
            Some(at) => Tool::new(world, child, at).reply(),
            None => continue,
        }
        return true;
    }
    false
}

pub fn some_child_acts(world: &mut World) {
    let mut children = rotation(&mut world.rng, world.children.len());
    let busy = children.clone().find(|&child| !world.children[child].work.is_empty());
    if let Some(child) = busy.filter(|_| !world.one_in(4)).or(children.next()) {
        Process::new(world, child).act();
    }
}

pub fn some_child_changes(world: &mut World) {
    let mut children = rotation(&mut world.rng, world.children.len());
    if let Some(child) = children.find(|&child| world.children[child].running) {
        Process::new(world, child).change_tools();
    }
}

impl<'a> Process<'a> {
    pub fn new(world: &'a mut World, child: usize) -> Process<'a> {
        Process { world, child }
    }

    fn stdout(&mut self) -> Stdout<'_> {
        Stdout::new(self.world, self.child)
    }

    fn child(&mut self) -> &mut Child {
        &mut self.world.children[self.child]
    }

    fn act(&mut self) {
        let Child { id, running, stopping, hung, .. } = *self.child();
        let requests = self.child().work.len();
        if stopping && (!running || self.world.rng.bool()) {
            self.exit();
        } else if !running {
            self.start();
        } else if self.world.misbehaves() {
            self.misbehave();
        } else if hung {
        } else if self.world.outbox.is_stalled(id) && self.world.one_in(6) {
            self.catch_up();
        } else if requests == 0 || self.world.one_in(8) {
            self.announce();
        } else {
            let at = self.world.rng.usize(..requests);
            Tool::new(self.world, self.child, at).go_on();
        }
    }

    fn start(&mut self) {
        if self.world.misbehaves() {
            return self.exit();
        }
        let Child { id, loop_id, .. } = *self.child();
        self.child().running = true;
        driver::on(self.world, loop_id, |router| router.child_spawned(id, 1));
    }

    /// Empties its pipe. Returns whether it was behind.
    fn drain(&mut self) -> bool {
        let id = self.child().id;
        let was_behind = self.world.outbox.is_child_behind(id);
        let unread = self.world.outbox.resume(id);
        if self.world.sabotage == Some(Sabotage::KeepCharges) {
            std::mem::forget(unread);
        }
        was_behind
    }

    fn catch_up(&mut self) {
        let Child { id, loop_id, .. } = *self.child();
        self.world.say(format_args!("child {id} catches up"), b"");
        if self.drain() {
            self.world.ledger.note("caught up");
            driver::on(self.world, loop_id, |router| router.child_caught_up(id));
        }
    }

    fn depart(&mut self, how: Departure) {
        let Child { id, number, loop_id, .. } = *self.child();
        self.world.say(format_args!("child {id} departs"), b"");
        self.world.lists.outdate(number, None, &self.world.ledger);
        self.child().stopping = true;
        self.child().exited = matches!(how, Departure::Exited { .. } | Departure::NotStarted(_));
        driver::on(self.world, loop_id, |router| router.child_departed(id, how));
    }

    fn exit(&mut self) {
        let code = pick(&mut self.world.rng, &[None, Some(1), Some(1), Some(77)]);
        let how = match self.child().running {
            true => Departure::Exited { code, how: "1".into(), stderr: String::new() },
            false => Departure::NotStarted("no such file".into()),
        };
        // What is written to it meanwhile goes nowhere.
        self.drain();
        self.depart(how);
        self.world.children.remove(self.child);
    }

    /// Says something that no call caused.
    fn announce(&mut self) {
        let (rng, Child { number, watches, .. }) =
            (&mut self.world.rng, &self.world.children[self.child]);
        let watch = rng.choice(watches).filter(|_| rng.u8(..4) > 0);
        let tag = format!(r#""data":"^{number}^""#);
        match (watch.cloned(), rng.u8(..8)) {
            (Some((_, Some(listen))), 0) => {
                self.child().watches.retain(|watch| watch.1 != Some(listen));
                self.stdout().write(format!(r#"{{"jsonrpc":"2.0","id":{listen},"result":{{}}}}"#));
            }
            (Some((uri, listen)), _) => self.update(&uri, listen),
            (None, 0) => self.change_tools(),
            (None, 1) => self.stdout().notify(Method::Log, &format!(r#""level":"error",{tag}"#)),
            (None, _) => {}
        }
    }

    /// Its notification may be in a line that cannot be used.
    fn change_tools(&mut self) {
        let (number, method) = (self.child().number, Method::ToolsChanged);
        self.world.lists.outdate(number, Some(Method::ToolsList), &self.world.ledger);
        match (self.world.misbehaves(), self.world.rng.bool()) {
            _ if self.world.sabotage == Some(Sabotage::LoseChanges) => {}
            (true, true) => self.stdout().skip(&format!(r#""method":"{method}""#)),
            (true, false) => {
                self.stdout().write(format!(r#"{{"jsonrpc":"2.0","method":"{method}""#))
            }
            (false, _) => self.stdout().notify(method, ""),
        }
    }

    fn update(&mut self, uri: &str, listen: Option<u64>) {
        let meta = listen.map_or(String::new(), |id| {
            format!(r#","_meta":{{"io.modelcontextprotocol/subscriptionId":{id}}}"#)
        });
        let params = format!(r#""uri":"{uri}","data":"^{}^"{meta}"#, self.child().number);
        self.stdout().notify(Method::ResourceUpdated, &params);
    }

    /// Every resource that it watches changes.
    pub fn update_all(&mut self) {
        for (uri, listen) in self.child().watches.clone() {
            self.update(&uri, listen);
        }
    }

    fn finish(&mut self, at: usize) -> u64 {
        Tool::new(self.world, self.child, at).finish()
    }

    fn misbehave(&mut self) {
        let (now, own) = (self.world.now, self.child().id);
        let oldest = self.child().work.iter().position(|work| work.may_reply(now));
        match (self.world.rng.u8(..19), oldest) {
            (0..3, _) => self.exit(),
            (3, _) => self.depart(Departure::Closed),
            (4, _) => self.depart(Departure::EndlessLine),
            (5 | 6, _) => self.child().hung ^= true,
            (7, _) => {
                let line = self.child().last_reply.clone();
                self.stdout().write(line);
            }
            (8, Some(at)) if self.child().work[at].nonce.is_some() => {
                let id = self.finish(at);
                self.stdout()
                    .write(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"n":nan}}}}"#));
            }
            (9, Some(at)) => {
                let id = self.finish(at).to_string();
                let reason =
                    pick(&mut self.world.rng, &[Reason::RateLimited, Reason::Unauthorized]);
                let error = Fault::new(reason, "no").render(Some(id.as_bytes()));
                self.stdout().write(String::from_utf8(error).unwrap());
            }
            (10, Some(at)) => {
                let id = self.finish(at);
                self.stdout().skip(&format!(r#""id":{id},"result":{{}}"#));
            }
            (16.., Some(at)) if self.child().work[at].nonce.is_some() => {
                let nonce = self.child().work[at].nonce.unwrap_or_default();
                self.finish(at);
                let error = format!(r#"{{"code":-32603,"message":"~{nonce}~"}}"#);
                self.stdout().write(format!(r#"{{"jsonrpc":"2.0","id":null,"error":{error}}}"#));
            }
            (11..14, _) => {
                self.world.say(format_args!("child {own} stalls"), b"");
                self.world.outbox.stall(own);
            }
            _ => {
                // The id of a call that another child has, or of none.
                let others = self.world.children.iter().filter(|other| other.id != own);
                let id = others.filter_map(|other| other.given.last().copied()).max().unwrap_or(0);
                self.stdout().write(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#));
                self.stdout()
                    .notify(Method::Progress, &format!(r#""progressToken":{id},"progress":1"#));
            }
        }
    }
}
