//! The first part of a schedule: a storm of random events, and then a calm in which everything must
//! come to rest.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::child::Child;
use super::client::Clients;
use super::invariant::{Breach, Invariant};
use super::ledger::Seen;
use super::process::{Process, some_child_acts};
use super::sabotage::Sabotage;
use super::setup::{self, CALLERS, LONGEST_IDLE, LONGEST_TIMEOUT, pick};
use super::world::World;
use super::{driver, reload, rest};
use crate::config::Mode;
use crate::mcp::Method;
use crate::route::{Backend, EndpointId, Router};

/// Long enough for a call that was cancelled before it to be forgotten by its own caller.
const LULL: Duration = Duration::from_secs(31);

struct Schedule {
    world: World,
}

pub fn play(seed: u64, sabotage: Option<Sabotage>, trace: bool) -> Result<Seen, Breach> {
    let mut rng = Rng::with_seed(seed);
    let is_quiet = setup::one_in(&mut rng, 5);
    let config = if is_quiet { setup::one_shared_child(&mut rng) } else { setup::config(&mut rng) };
    let mut schedule = Schedule { world: World::new(config, rng, sabotage, trace) };
    schedule.world.calm = false;
    match is_quiet {
        true => schedule.overlap(),
        false => schedule.storm(),
    }
    (schedule.world.calm, schedule.world.fault_odds) = (true, None);
    if !schedule.world.one_in(8) {
        schedule.finish_calls();
        schedule.world.children.iter_mut().for_each(|child| child.hung = false);
        schedule.hear_updates();
        schedule.empty();
        schedule.recover();
        schedule.empty();
    }
    schedule.stop();
    let ledger = schedule.world.ledger;
    ledger.breach.map_or(Ok(ledger.seen), Err)
}

fn lull(world: &mut World) {
    while driver::deliver(world) {}
    world.now += LULL;
    while driver::tick(world) {}
}

impl Schedule {
    fn clients(&mut self) -> Clients<'_> {
        Clients::new(&mut self.world)
    }

    fn storm(&mut self) {
        let world = &mut self.world;
        let crowd = world.rng.usize(1..=6);
        let callers = &CALLERS[..pick(&mut world.rng, &[1, 2, 2, 3])];
        let has_lulls = world.one_in(3);
        let reloads = pick(&mut world.rng, &[0, 1, 1, 4]);
        world.fault_odds = pick(&mut world.rng, &[None, Some(60), Some(60), Some(15), Some(4)]);
        for _ in 0..pick(&mut world.rng, &[40, 120, 120, 400]) {
            match world.rng.u32(..100) {
                _ if world.ledger.breach.is_some() => return,
                0..38 => Clients::new(world).some_user_acts(crowd, callers),
                38..64 => some_child_acts(world),
                64..76 => drop(driver::deliver(world)),
                76..82 => while driver::deliver(world) {},
                82..87 => while driver::tick(world) || driver::shed(world) {},
                87..92 => rest::settle(world, false),
                92 | 93 if has_lulls => lull(world),
                92..95 => {
                    let most = pick(&mut world.rng, &[10, 10, 300, 300, 3_000, 8_000, 40_000]);
                    world.now += Duration::from_millis(world.rng.u64(..most));
                }
                95 => world.now = world.now.max(world.next_wake().unwrap_or(world.now)),
                roll if roll - 96 < reloads => reload::some_reload(world),
                _ => some_child_acts(world),
            }
        }
    }

    /// In a storm a child has so many calls that its questions are seldom anybody's. Here it has few
    /// at a time, so that a reply or a lull often leaves one, which may not be the one that asked.
    fn overlap(&mut self) {
        let world = &mut self.world;
        for _ in 0..120 {
            let requests: usize = world.children.iter().map(Child::requests).sum();
            match world.rng.u32(..20) {
                0 => lull(world),
                1 | 2 => Clients::new(world).some_user_gives_up(),
                3..12 if requests < 3 => Clients::new(world).some_user_acts(3, &CALLERS),
                _ => some_child_acts(world),
            }
            rest::settle(world, false);
        }
    }

    fn settle(&mut self) {
        rest::settle(&mut self.world, true);
    }

    fn pass(&mut self, time: Duration) {
        let end = self.world.now + time;
        while self.world.now < end && self.world.ledger.breach.is_none() {
            self.settle();
            self.world.now = self.world.next_wake().map_or(end, |at| at.min(end));
        }
        self.settle();
    }

    /// Lets time pass, from one tick that is asked for to the next, until nothing is `unmet`.
    fn wait(
        &mut self,
        most: Duration,
        invariant: Invariant,
        unmet: fn(&Schedule) -> Option<String>,
    ) {
        let end = self.world.now + most;
        while self.world.ledger.breach.is_none() {
            self.settle();
            let Some(what) = unmet(self) else { return };
            match self.world.next_wake().filter(|&at| at <= end) {
                Some(at) => self.world.now = at,
                None => self.world.ledger.check(false, invariant, "in the end", what.as_bytes()),
            }
        }
    }

    fn unanswered(&self) -> Option<String> {
        let mut calls = self.world.ledger.calls.iter();
        let nonce = calls.position(|c| c.open && !c.cancelled && c.method != Method::Listen)?;
        Some(format!("call {nonce} has no response"))
    }

    /// Hung children stay hung and clients answer nothing, and yet every call ends.
    fn finish_calls(&mut self) {
        self.world.say(format_args!("calm"), b"");
        self.settle();
        self.tick_early();
        self.wait(LONGEST_TIMEOUT * 8, Invariant::EndsOnce, Schedule::unanswered);
    }

    /// A call that times out at a tick which no router asked for would have ended late, or never.
    fn tick_early(&mut self) {
        let timeouts = |world: &World| world.ledger.seen.get("timeout").copied();
        let before = timeouts(&self.world);
        self.world.now = self.world.next_wake().unwrap_or(self.world.now + LONGEST_IDLE)
            - Duration::from_nanos(1);
        for loop_id in 0..self.world.routers.len() {
            driver::on(&mut self.world, loop_id, |router| router.tick());
        }
        while driver::deliver(&mut self.world) {}
        let on_time = timeouts(&self.world) == before;
        self.world.ledger.check(on_time, Invariant::EndsOnce, "a deadline had no tick", b"");
    }

    /// A subscription to a shared server outlives crashes and reloads, unless the server is parked.
    fn hear_updates(&mut self) {
        self.world.ledger.updated.clear();
        if self.unheard().is_none() {
            return;
        }
        self.world.ledger.note("subscriber");
        self.pass(LONGEST_TIMEOUT);
        for child in 0..self.world.children.len() {
            Process::new(&mut self.world, child).update_all();
        }
        self.wait(Duration::ZERO, Invariant::Recovers, Schedule::unheard);
    }

    fn unheard(&self) -> Option<String> {
        let is_owed = |backend: &Arc<Backend>| {
            let is_parked = |router: &Router| {
                let servers = router.report(self.world.now).servers;
                servers.get(&backend.spec.slug).is_some_and(|server| server.parked)
            };
            backend.spec.mode == Mode::Shared
                && backend.spec.env_from_header.is_empty()
                && !self.world.routers.iter().any(is_parked)
        };
        let nonce = self.world.ledger.calls.iter().position(|call| {
            self.world.ledger.is_subscribed(call)
                && !self.world.ledger.updated.contains(&(call.client, call.name.clone()))
                && self
                    .world
                    .plan
                    .backend(self.world.users[call.client].endpoint)
                    .is_some_and(is_owed)
        })?;
        Some(format!("the subscription of call {nonce} is lost"))
    }

    fn leftovers(&self) -> Option<String> {
        let tables: Vec<_> =
            self.world.routers.iter().flat_map(|router| router.leftovers()).collect();
        let held = self.world.budget.used();
        (!tables.is_empty() || held > 0).then(|| format!("{tables:?}, {held} bytes"))
    }

    /// The clients leave. Most of them, like real ones, do not delete their sessions.
    fn empty(&mut self) {
        (0..self.world.users.len()).for_each(|user| self.clients().leave(user));
        self.wait(LONGEST_IDLE * 3, Invariant::NothingLeft, |schedule| {
            let World { children, ledger, plan, .. } = &schedule.world;
            let idle = children.iter().find(|child| {
                let current = plan.named(&child.server.slug);
                current.is_none_or(|backend| !setup::is_same(&backend.spec, &child.server))
                    || ledger.owners.is_private(child.number)
            });
            schedule.leftovers().or(idle.map(|child| format!("child {} still runs", child.id)))
        });
    }

    /// With the old clients gone, a new one is served on each endpoint.
    fn recover(&mut self) {
        self.pass(LONGEST_TIMEOUT);
        let down = self
            .world
            .plan
            .backends
            .iter()
            .any(|backend| backend.spec.required && !backend.is_ready());
        self.world.ledger.check(!down, Invariant::Recovers, "a required server is down", b"");
        // With no queue, a call may find no room beside the fetch of a list that it caused: a merged
        // call, or one whose tool must be read-only.
        let shortest_queue =
            self.world.plan.backends.iter().map(|backend| backend.spec.max_queue).min();
        // The sessions of the newcomers before it, and every server's list, may not fit together.
        let is_tight =
            self.world.plan.config.buffer_limit() <= 16 << 10 && self.world.plan.backends.len() > 1;
        let merged = (shortest_queue > Some(0) && !is_tight).then_some(EndpointId::MERGED);
        let has_room = |it: &&Arc<Backend>| it.spec.max_queue > 0 || !it.spec.has_rules();
        let servers = self.world.plan.backends.iter().filter(has_room);
        let endpoints = servers.map(|backend| backend.endpoint).chain(merged);
        for endpoint in endpoints.collect::<Vec<_>>() {
            let (user, first) = (self.clients().newcomer(endpoint), self.world.ledger.calls.len());
            for _ in 0..2 {
                self.clients().plain_call(user);
                self.wait(LONGEST_TIMEOUT, Invariant::EndsOnce, Schedule::unanswered);
            }
            let succeeded = self.world.ledger.calls[first..].iter().all(|call| call.succeeded);
            self.world.ledger.check(
                succeeded,
                Invariant::Recovers,
                "a new client was refused",
                b"",
            );
            self.clients().leave(user);
        }
    }

    /// The loops drain and stop one by one, with messages still under way.
    fn stop(&mut self) {
        self.world.say(format_args!("stopping"), b"");
        for stop in [false, true] {
            for loop_id in 0..self.world.routers.len() {
                driver::on(&mut self.world, loop_id, |router| {
                    if stop { router.stop() } else { router.drain() }
                });
                driver::deliver(&mut self.world);
                some_child_acts(&mut self.world);
            }
        }
        self.wait(Duration::ZERO, Invariant::EndsOnce, |Schedule { world }| {
            let pipe = world.ledger.pipes.iter().position(|pipe| pipe.is_open())?;
            Some(format!("sink {pipe} is open"))
        });
        self.wait(Duration::ZERO, Invariant::NothingLeft, |schedule| {
            let child =
                schedule.world.children.first().map(|child| format!("child {} runs", child.id));
            schedule.leftovers().or(child)
        });
    }
}
