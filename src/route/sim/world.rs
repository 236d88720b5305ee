//! The routers, the messages between them and the clock: what the reactor is to the real ones.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::child::Child;
use super::client::{Front, User};
use super::ledger::{Invariant, Ledger, show};
use super::lists::Lists;
use super::outbox::{Action, Recorder};
use super::sabotage::Sabotage;
use super::{rules, setup};
use crate::access::Signer;
use crate::config::{Config, Server};
use crate::route::{
    Budget, ChildId, Plan, Router, RouterMsg, Routing, Severity, SharedState, TenantEnv,
};
use crate::wire::OwnedMessage;

pub struct World {
    pub rng: Rng,
    start: Instant,
    pub now: Instant,
    pub plan: Arc<Plan>,
    /// The servers of every plan that there has been, as they were before any sabotage.
    history: Vec<Vec<Arc<Server>>>,
    pub routers: Vec<Router>,
    pub outbox: Recorder,
    pub budget: Arc<Budget>,
    /// The highest `max-buffered` since the routers were last seen to be within the current one.
    pub ceiling: usize,
    /// For each loop, the budget's alarms when it last shed with each severity.
    alarms: Vec<[u64; 2]>,
    /// The messages under way, for each pair of loops.
    queues: Vec<VecDeque<RouterMsg>>,
    /// Those that have not been reaped.
    pub children: Vec<Child>,
    pub users: Vec<User>,
    pub ledger: Ledger,
    pub lists: Lists,
    /// Children misbehave once in this many chances, or never.
    pub fault_odds: Option<u32>,
    /// Children do nothing but reply, and clients send only small requests.
    pub calm: bool,
    pub sabotage: Option<Sabotage>,
    trace: bool,
}

impl World {
    pub fn new(config: Config, mut rng: Rng, sabotage: Option<Sabotage>, trace: bool) -> World {
        let (loops, now, history) = (config.threads, Instant::now(), vec![config.servers.clone()]);
        let plan = Arc::new(Plan::new(Sabotage::configure(sabotage, config, 1), None));
        let (signer, boot) = (Signer::new(b"secret"), rng.u64(..));
        let shared = Arc::new(SharedState::new(signer, boot, (now, 1 << 30), &plan.config));
        // A world has so few clients that only tiny slices leave work for later.
        let steps = setup::pick(&mut rng, &[1, 1, 2, 32]);
        let router = |loop_id| {
            let mut router = Router::new(loop_id, plan.clone(), shared.clone(), now);
            router.set_slice(steps);
            router
        };
        let world = World {
            rng,
            start: now,
            now,
            routers: (0..loops).map(router).collect(),
            ceiling: plan.config.buffer_limit(),
            plan,
            history,
            outbox: Recorder::new(shared.budget()),
            budget: shared.budget().clone(),
            alarms: vec![[0; 2]; loops],
            queues: (0..loops * loops).map(|_| VecDeque::new()).collect(),
            children: Vec::new(),
            users: Vec::new(),
            ledger: Ledger::default(),
            lists: Lists::default(),
            fault_odds: None,
            calm: true,
            sabotage,
            trace,
        };
        world.say_plan();
        world
    }

    pub fn say(&self, what: std::fmt::Arguments, bytes: &[u8]) {
        if self.trace && self.ledger.breach.is_none() {
            let at = (self.now - self.start).as_secs_f64();
            println!("{at:9.3} {:6}B {what} {}", self.budget.used(), show(bytes));
        }
    }

    fn say_plan(&self) {
        let Config { threads, max_sessions, max_buffered, servers, .. } = &self.plan.config;
        let limits = format!("{max_sessions} sessions, {max_buffered:?} bytes");
        self.say(format_args!("plan for {threads} loops, {limits}"), b"");
        for server in servers {
            let Server { name, mode, pool, max_in_flight, max_queue, max_children, .. } = &**server;
            let Server { launch, timeout, lazy, idle, env_from_header: env, .. } = &**server;
            let limits = (pool, max_in_flight, max_queue, max_children, timeout, lazy, idle);
            let (command, access) =
                ((&launch.program, &launch.args), (&server.allow_callers, &server.tools.deny));
            let access = (access, server.read_only, &server.rules, &server.groups);
            self.say(
                format_args!("  {name}: {command:?} {mode:?} {limits:?} {access:?} {env:?}"),
                b"",
            );
        }
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        setup::one_in(&mut self.rng, n)
    }

    /// All the settings that this server has had.
    pub fn revisions<'a>(&'a self, server: &'a Server) -> impl Iterator<Item = &'a Arc<Server>> {
        self.history.iter().flatten().filter(|other| setup::is_same(other, server))
    }

    /// The settings of every server that has had this name.
    pub fn servers_named(&self, name: &str) -> impl Iterator<Item = &Arc<Server>> {
        self.history.iter().flatten().filter(move |server| server.name == name)
    }

    /// The settings of the server with this name, in the plan that a loop has now.
    pub fn settings_on(&self, loop_id: usize, name: &str) -> Option<&Server> {
        let servers = &self.history[self.routers[loop_id].plan().generation as usize - 1];
        servers.iter().find(|server| server.name == name).map(|server| &**server)
    }

    /// Gives one router an event, and carries out what it asks for.
    pub fn on<T>(&mut self, loop_id: usize, event: impl FnOnce(&mut Routing) -> T) -> T {
        if self.sabotage == Some(Sabotage::LiftBudget) {
            self.budget.set_limit(1 << 30);
        }
        let value = event(&mut self.routers[loop_id].at(self.now, &mut self.outbox));
        for action in self.outbox.take_actions() {
            let instead = Sabotage::apply(self.sabotage, action, &self.ledger);
            instead.into_iter().for_each(|action| self.carry_out(loop_id, action));
        }
        value
    }

    fn carry_out(&mut self, loop_id: usize, action: Action) {
        match action {
            Action::Client(pipe, sent) => Front::new(self).receive(pipe, sent),
            Action::Write(id, frame) => {
                self.say(format_args!("child {id} <-"), &frame);
                let index = self.children.iter().position(|child| child.id == id);
                self.ledger.check(index.is_some(), Invariant::WellFormed, "no such child", &frame);
                if let Some((index, frame)) = index.zip(self.scan(frame)) {
                    let server = self.children[index].server.clone();
                    rules::check_call(self, loop_id, &server.name, frame.message());
                    self.children[index].read(frame.message(), self.now, &mut self.ledger);
                }
            }
            Action::Spawn(id, server, tenant) => self.spawn(id, loop_id, server, tenant),
            Action::Update(id, server) => {
                self.ledger.note("revised child");
                for child in self.children.iter_mut().filter(|child| child.id == id) {
                    let fits = setup::is_same(&child.server, &server);
                    self.ledger.check(fits, Invariant::Revises, "another server's settings", b"");
                    child.server = server.clone();
                }
            }
            Action::Assign(..) => unreachable!("these servers are not envelopes"),
            Action::Stop(id) => {
                self.say(format_args!("child {id} is told to stop"), b"");
                self.children.iter_mut().filter(|c| c.id == id).for_each(|c| c.stopping = true);
            }
            Action::Message(to, message) => {
                self.queues[loop_id * self.routers.len() + to].push_back(message)
            }
        }
    }

    fn spawn(&mut self, id: ChildId, loop_id: usize, server: Arc<Server>, tenant: TenantEnv) {
        let fits = tenant.is_some() != server.env_from_header.is_empty();
        self.ledger.check(fits, Invariant::OwnerOnly, "a child of no tenant", b"");
        let number = self.ledger.owners.add_child(server.mode, tenant);
        self.say(format_args!("child {id} is ^{number}^ of {}", server.name), b"");
        let others = self.children.iter().filter(|child| setup::is_same(&child.server, &server));
        // Each loop counts the processes of a shared pool for itself, and learns of a new `pool` late.
        let on_demand = setup::starts_on_demand(&server);
        let live = others.clone().filter(|c| !c.exited && (on_demand || c.loop_id == loop_id));
        let pool = self.revisions(&server).map(|server| server.pool).max();
        let within = live.count() < server.max_children
            && (on_demand || Some(others.filter(|child| !child.stopping).count()) < pool);
        self.ledger.check(within, Invariant::WithinLimits, "one child too many", b"");
        self.children.push(Child::new(id, number, loop_id, server, self.rng.fork()));
    }

    pub fn scan(&mut self, bytes: Vec<u8>) -> Option<OwnedMessage> {
        let message = OwnedMessage::scan(bytes.clone()).ok();
        self.ledger.check(message.is_some(), Invariant::WellFormed, "not JSON", &bytes);
        message
    }

    /// Delivers a message, or resumes a router that has work left. False if there is neither.
    pub fn deliver(&mut self) -> bool {
        self.one_in(2) && self.resume() || self.deliver_message() || self.resume()
    }

    fn resume(&mut self) -> bool {
        let mut loops = setup::rotation(&mut self.rng, self.routers.len());
        let Some(loop_id) = loops.find(|&at| self.routers[at].has_work_left()) else {
            return false;
        };
        self.say(format_args!("resume {loop_id}"), b"");
        self.ledger.note("slice");
        self.on(loop_id, |router| router.resume());
        true
    }

    /// Delivers the oldest message of some queue.
    fn deliver_message(&mut self) -> bool {
        let mut queues = setup::rotation(&mut self.rng, self.queues.len());
        let oldest = queues.find_map(|at| Some((at, self.queues[at].pop_front()?)));
        let Some((queue, message)) = oldest else { return false };
        let (from, to) = (queue / self.routers.len(), queue % self.routers.len());
        self.say(format_args!("message {from} -> {to}"), b"");
        self.on(to, |router| router.receive(message));
        true
    }

    /// Ticks a router that has asked for it. False if none has.
    pub fn tick(&mut self) -> bool {
        let is_due = |router: &Router| router.wake_at().is_some_and(|at| at <= self.now);
        let Some(loop_id) = self.routers.iter().position(is_due) else { return false };
        self.say(format_args!("tick {loop_id}"), b"");
        self.on(loop_id, |router| router.tick());
        true
    }

    /// Has a router shed that has not yet heard the budget's last alarm: gently, and hard only when
    /// all have done that. False if all have done both.
    pub fn shed(&mut self) -> bool {
        let (alarms, held) = (self.budget.alarms(), self.budget.used());
        let loops: Vec<_> = setup::rotation(&mut self.rng, self.routers.len()).collect();
        let rounds = [Severity::Gentle, Severity::Hard].into_iter();
        let mut turns = rounds.flat_map(|severity| loops.iter().map(move |&at| (at, severity)));
        let next = turns.find(|&(at, severity)| self.alarms[at][severity as usize] != alarms);
        let Some((loop_id, severity)) = next else { return false };
        self.alarms[loop_id][severity as usize] = alarms;
        self.say(format_args!("shed {loop_id}"), b"");
        self.on(loop_id, |router| router.shed(severity));
        if self.budget.used() < held {
            self.ledger.note("shed");
        }
        true
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.routers.iter().filter_map(Router::wake_at).min()
    }

    pub fn reload(&mut self, config: Config) {
        self.ceiling = self.ceiling.max(config.buffer_limit());
        self.history.push(config.servers.clone());
        let config = Sabotage::configure(self.sabotage, config, self.plan.generation + 1);
        self.plan = Arc::new(Plan::new(config, Some(&self.plan)));
        self.say_plan();
        self.ledger.reloaded();
        let plan = self.plan.clone();
        self.on(0, |router| router.reload(plan));
    }
}
