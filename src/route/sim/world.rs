//! The routers, the messages between them and the clock: what the reactor is to the real ones.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::child::Child;
use super::client::User;
use super::ledger::{ChildScope, Invariant, Ledger};
use super::sabotage::Sabotage;
use super::setup;
use crate::access::{CallerId, Signer};
use crate::config::{Mode, Server};
use crate::route::{
    ChildId, Outbox, Plan, Router, RouterMsg, Routing, SharedState, Sink, Stop, TenantEnv, ToClient,
};
use crate::wire::{OwnedMessage, Splice};

#[derive(Clone)]
pub enum Sent {
    /// With the id of the session that it starts.
    Reply(Vec<u8>, Option<String>),
    Event(Vec<u8>),
    End,
}

pub enum Action {
    Client(usize, Sent),
    Write(ChildId, Vec<u8>),
    Spawn(ChildId, Arc<Server>, TenantEnv),
    Stop(ChildId),
    Assign(ChildId, Sink),
    Message(usize, RouterMsg),
}

impl Outbox for Vec<Action> {
    fn write_to_client(&mut self, sink: Sink, out: ToClient<'_>) {
        let sent = match out {
            ToClient::Reply(it) => Sent::Reply(it.body.to_vec(), it.session.map(Into::into)),
            ToClient::Event(body) => Sent::Event(body.to_vec()),
            ToClient::End(_) => Sent::End,
        };
        self.push(Action::Client(sink.0 as usize, sent));
    }

    fn write_to_child(&mut self, child: ChildId, frame: &Splice<'_>, _: CallerId) -> bool {
        self.push(Action::Write(child, frame.to_vec()));
        false
    }

    fn spawn_child(&mut self, child: ChildId, server: &Arc<Server>, tenant: &TenantEnv) {
        self.push(Action::Spawn(child, server.clone(), tenant.clone()));
    }

    fn is_child_behind(&self, _: ChildId) -> bool {
        false
    }

    fn update_child(&mut self, _: ChildId, _: &Arc<Server>) {}

    fn child_ready(&mut self, _: ChildId) {}

    fn assign_child(&mut self, child: ChildId, sink: Sink) {
        self.push(Action::Assign(child, sink));
    }

    fn stop_child(&mut self, child: ChildId, _: Stop) {
        self.push(Action::Stop(child));
    }

    fn send_to_loop(&mut self, to: usize, message: RouterMsg) {
        self.push(Action::Message(to, message));
    }
}

pub struct World {
    pub rng: Rng,
    start: Instant,
    pub now: Instant,
    pub plan: Arc<Plan>,
    pub routers: Vec<Router>,
    /// The messages under way, for each pair of loops.
    queues: Vec<VecDeque<RouterMsg>>,
    /// Those that have not been reaped.
    pub children: Vec<Child>,
    pub users: Vec<User>,
    pub ledger: Ledger,
    /// Children misbehave once in this many chances, or never.
    pub fault_odds: Option<u32>,
    /// Children do nothing but reply.
    pub calm: bool,
    sabotage: Option<Sabotage>,
    trace: bool,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>, trace: bool) -> World {
        let mut rng = Rng::with_seed(seed);
        let plan = Arc::new(Plan::new(setup::config(&mut rng), None));
        let (loops, now) = (plan.config.threads, Instant::now());
        let shared =
            Arc::new(SharedState::new(Signer::new(b"secret"), seed, (now, 1 << 30), &plan.config));
        let router = |loop_id| Router::new(loop_id, plan.clone(), shared.clone(), now);
        let world = World {
            fault_odds: setup::pick(&mut rng, &[None, Some(60), Some(60), Some(15), Some(4)]),
            rng,
            start: now,
            now,
            routers: (0..loops).map(router).collect(),
            plan,
            queues: (0..loops * loops).map(|_| VecDeque::new()).collect(),
            children: Vec::new(),
            users: Vec::new(),
            ledger: Ledger::default(),
            calm: false,
            sabotage,
            trace,
        };
        world.say_plan();
        world
    }

    pub fn say(&self, what: std::fmt::Arguments, bytes: &[u8]) {
        if self.trace && self.ledger.breach.is_none() {
            let at = (self.now - self.start).as_secs_f64();
            println!("{at:9.3} {what} {}", String::from_utf8_lossy(bytes));
        }
    }

    fn say_plan(&self) {
        self.say(format_args!("plan for {} loops", self.routers.len()), b"");
        for backend in &self.plan.backends {
            let Server { name, mode, pool, max_in_flight, max_children, timeout, .. } =
                &*backend.spec;
            let Server { launch, lazy, idle, env_from_header: env, .. } = &*backend.spec;
            let limits = (pool, max_in_flight, max_children, timeout, lazy, idle);
            let program = &launch.program;
            self.say(format_args!("  {name}: {program:?} {mode:?} {limits:?} {env:?}"), b"");
        }
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        setup::one_in(&mut self.rng, n)
    }

    /// Gives one router an event, and carries out what it asks for.
    pub fn on<T>(&mut self, loop_id: usize, event: impl FnOnce(&mut Routing) -> T) -> T {
        let mut actions = Vec::new();
        let value = event(&mut self.routers[loop_id].at(self.now, &mut actions));
        for action in actions {
            let instead = Sabotage::apply(self.sabotage, action, &self.ledger);
            instead.into_iter().for_each(|action| self.carry_out(loop_id, action));
        }
        value
    }

    fn carry_out(&mut self, loop_id: usize, action: Action) {
        match action {
            Action::Client(pipe, sent) => self.receive(pipe, sent),
            Action::Write(id, frame) => {
                self.say(format_args!("child {id} <-"), &frame);
                let index = self.children.iter().position(|child| child.id == id);
                self.ledger.check(index.is_some(), Invariant::WellFormed, "no such child", &frame);
                if let Some((index, frame)) = index.zip(self.scan(frame)) {
                    self.children[index].read(frame.message(), self.now, &mut self.ledger);
                }
            }
            Action::Spawn(id, server, tenant) => {
                let number = self.ledger.scopes.len();
                self.say(format_args!("child {id} is ^{number}^ of {}", server.name), b"");
                let fits = tenant.is_some() != server.env_from_header.is_empty();
                self.ledger.check(fits, Invariant::OwnerOnly, "a child of no tenant", b"");
                let exclusive = server.mode == Mode::Session;
                let on_demand = exclusive || tenant.is_some();
                let most = if on_demand { server.max_children } else { server.pool };
                let others = self.children.iter().filter(|c| Arc::ptr_eq(&c.server, &server));
                let within = others.filter(|child| !child.stopping).count() < most;
                self.ledger.check(within, Invariant::WithinLimits, "one child too many", b"");
                self.ledger.scopes.push(ChildScope { tenant, exclusive, client: None });
                self.children.push(Child::new(id, number, loop_id, server));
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

    pub fn scan(&mut self, bytes: Vec<u8>) -> Option<OwnedMessage> {
        let message = OwnedMessage::scan(bytes.clone()).ok();
        self.ledger.check(message.is_some(), Invariant::WellFormed, "not JSON", &bytes);
        message
    }

    /// Delivers the oldest message of some queue. False if there is none.
    pub fn deliver(&mut self) -> bool {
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

    pub fn next_wake(&self) -> Option<Instant> {
        self.routers.iter().filter_map(Router::wake_at).min()
    }

    pub fn reload(&mut self) {
        let config = setup::edited(&self.plan.config, &mut self.rng);
        self.plan = Arc::new(Plan::new(config, Some(&self.plan)));
        self.say_plan();
        self.ledger.note("reload");
        let plan = self.plan.clone();
        self.on(0, |router| router.reload(plan));
    }
}
