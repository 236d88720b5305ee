//! The last part of a schedule: one envelope server, whose requests come and go while its children
//! start, fail and are reloaded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::invariant::{Breach, Invariant};
use super::ledger::Ledger;
use super::outbox::{Action, Recorder};
use super::sabotage::Sabotage;
use super::setup;
use crate::access::Signer;
use crate::config::{Config, Mode, Server};
use crate::observe::Record;
use crate::route::{
    Backend, ChildId, Departure, EnvelopeOutcome, Plan, Router, Routing, SharedState, Sink,
    TenantEnv,
};

struct Sim {
    rng: Rng,
    now: Instant,
    router: Router,
    outbox: Recorder,
    children: BTreeMap<ChildId, Child>,
    /// Each open request's server and variables, and its child once it has one.
    requests: BTreeMap<Sink, (Arc<Backend>, TenantEnv, Option<ChildId>)>,
    ledger: Ledger,
    sabotage: Option<Sabotage>,
}

struct Child {
    server: Arc<Server>,
    env: TenantEnv,
    used: bool,
    killed: bool,
}

fn config(rng: &mut Rng) -> Config {
    let server = Arc::unwrap_or_clone(setup::server("e", rng));
    let server = Server { envelope: true, mode: Mode::Shared, ..server };
    Config { threads: 1, ..Config::new(vec![Arc::new(server)]) }
}

pub fn play(seed: u64, sabotage: Option<Sabotage>) -> Result<(), Breach> {
    let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
    let config = config(&mut rng);
    let shared = Arc::new(SharedState::new(Signer::new(b"secret"), seed, (now, 0), &config));
    let outbox = Recorder::new(shared.budget());
    let router = Router::new(0, Arc::new(Plan::new(config, None)), shared, now);
    let (children, requests, ledger) = Default::default();
    let mut sim = Sim { rng, now, router, outbox, children, requests, ledger, sabotage };
    (0..60).for_each(|step| sim.act(Sink(step)));

    // With no more faults, every request gets a child, and then the server is ready again.
    while let Some(sink) = sim.settle() {
        sim.end(sink);
    }
    sim.ledger.check(sim.requests.is_empty(), Invariant::EndsOnce, "a request has no child", b"");
    let is_ready = sim.router.plan().backends[0].is_ready();
    sim.ledger.check(is_ready, Invariant::Recovers, "the envelope is not ready", b"");
    sim.on(|router| router.stop());
    sim.settle();
    let is_empty = sim.children.is_empty() && sim.router.leftovers().is_empty();
    sim.ledger.check(is_empty, Invariant::NothingLeft, "an envelope's child or pool", b"");
    sim.ledger.breach.map_or(Ok(()), Err)
}

impl Sim {
    fn act(&mut self, new: Sink) {
        let child = self.rng.choice(self.children.keys()).copied();
        let request = self.rng.choice(self.requests.keys()).copied();
        match (self.rng.u32(..16), child, request) {
            (0..5, ..) => self.begin(new),
            (5..8, _, Some(sink)) => self.end(sink),
            (8..10, Some(id), _) => self.on(|router| router.child_spawned(id, 1)),
            // The reactor holds back the exit of a child that has a request.
            (10..13, Some(id), _) if self.children[&id].killed || !self.children[&id].used => {
                self.exit(id)
            }
            (13, ..) => {
                let (old, mut config) = (self.router.plan(), config(&mut self.rng));
                if self.rng.bool() {
                    config.servers[0] = setup::revised(&old.config.servers[0], &mut self.rng);
                }
                let plan = Arc::new(Plan::new(config, Some(old)));
                self.on(|router| router.reload(plan));
            }
            _ => {
                self.now += Duration::from_millis(setup::pick(&mut self.rng, &[1, 300, 12_000]));
                self.on(|router| router.tick());
            }
        }
    }

    fn begin(&mut self, sink: Sink) {
        let caller = setup::pick(&mut self.rng, &setup::CALLERS);
        let identity = setup::identity(caller, Some(setup::pick(&mut self.rng, &["k1", "k2"])));
        let backend = self.router.plan().backends[0].clone();
        let env = backend.tenant_env(&identity.credentials);
        self.requests.insert(sink, (backend.clone(), env, None));
        if self.on(|router| router.begin_envelope(&backend, &identity, sink)) != Some(Ok(())) {
            self.end(sink);
        }
    }

    fn end(&mut self, sink: Sink) {
        let Some((backend, _, child)) = self.requests.remove(&sink) else { return };
        let outcome = EnvelopeOutcome { sink, child, responded: self.rng.bool(), failure: None };
        self.on(|router| router.end_envelope(&backend, outcome, &Record::BLANK));
    }

    fn exit(&mut self, id: ChildId) {
        self.children.remove(&id);
        let how = Departure::Exited { code: Some(1), how: "1".into(), stderr: String::new() };
        self.on(|router| router.child_departed(id, how));
    }

    /// Lets children start and exit as told, and time pass, until a request has a child or the
    /// router asks for no more ticks. Returns that request.
    fn settle(&mut self) -> Option<Sink> {
        loop {
            let children: Vec<_> = self.children.iter().map(|(&id, c)| (id, c.killed)).collect();
            for (id, killed) in children {
                match killed {
                    true => self.exit(id),
                    false => self.on(|router| router.child_spawned(id, 1)),
                }
            }
            if let Some((&sink, _)) = self.requests.iter().find(|(_, request)| request.2.is_some())
            {
                return Some(sink);
            }
            self.now = self.now.max(self.router.wake_at()?);
            self.on(|router| router.tick());
        }
    }

    fn on<T>(&mut self, event: impl FnOnce(&mut Routing) -> T) -> T {
        let value = event(&mut self.router.at(self.now, &mut self.outbox));
        for action in self.outbox.take_actions() {
            let instead = Sabotage::apply(self.sabotage, action, &self.ledger);
            instead.into_iter().for_each(|action| self.carry_out(action));
        }
        value
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Spawn(id, server, env) => {
                let others = self.children.values().filter(|c| setup::is_same(&c.server, &server));
                let within = others.count() < server.max_children;
                self.ledger.check(within, Invariant::WithinLimits, "one delegate too many", b"");
                self.children.insert(id, Child { server, env, used: false, killed: false });
            }
            Action::Assign(id, sink) => {
                let child = self.children.get_mut(&id).expect("a child that runs");
                let (backend, env, own) = self.requests.get_mut(&sink).expect("an open request");
                let is_fresh = !child.killed && !std::mem::replace(&mut child.used, true);
                let once = is_fresh && own.replace(id).is_none();
                self.ledger.check(once, Invariant::WrittenOnce, "a second assignment", b"");
                let fits = child.env == *env && setup::is_same(&child.server, &backend.spec);
                self.ledger.check(fits, Invariant::OwnerOnly, "another's delegate", b"");
            }
            Action::Stop(id) => {
                self.children.get_mut(&id).expect("a child that runs").killed = true
            }
            Action::Update(..) => {}
            _ => unreachable!("the router writes nothing for an envelope"),
        }
    }
}
