//! The state of one schedule: the routers, the messages between them, the clock, the children and
//! the clients. It never gives a router an event. That is left to `driver`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::child::Child;
use super::invariant::Invariant;
use super::ledger::{Ledger, show};
use super::lists::Lists;
use super::outbox::Recorder;
use super::sabotage::Sabotage;
use super::setup;
use super::user::User;
use crate::access::Signer;
use crate::config::{Config, Server};
use crate::route::{Budget, Plan, Router, RouterMsg, SharedState};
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
    pub alarms: Vec<[u64; 2]>,
    /// The messages under way, for each pair of loops.
    pub queues: Vec<VecDeque<RouterMsg>>,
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

    /// Whether a child takes this chance to misbehave.
    pub fn misbehaves(&mut self) -> bool {
        self.fault_odds.is_some_and(|odds| self.one_in(odds))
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

    pub fn scan(&mut self, bytes: Vec<u8>) -> Option<OwnedMessage> {
        let message = OwnedMessage::scan(bytes.clone()).ok();
        self.ledger.check(message.is_some(), Invariant::WellFormed, "not JSON", &bytes);
        message
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.routers.iter().filter_map(Router::wake_at).min()
    }

    /// Makes the next plan, which no router has yet.
    pub fn replace_plan(&mut self, config: Config) {
        self.ceiling = self.ceiling.max(config.buffer_limit());
        self.history.push(config.servers.clone());
        let config = Sabotage::configure(self.sabotage, config, self.plan.generation + 1);
        self.plan = Arc::new(Plan::new(config, Some(&self.plan)));
        self.say_plan();
        self.ledger.reloaded();
    }
}
