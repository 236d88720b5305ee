//! One schedule: a storm of random events, and then a calm in which everything must come to rest.

use std::sync::Arc;
use std::time::Duration;

use super::Seen;
use super::ledger::{Breach, Invariant};
use super::setup::{LONGEST_IDLE, LONGEST_TIMEOUT, pick};
use super::world::World;
use crate::config::Mode;
use crate::mcp::Method;
use crate::route::{Backend, EndpointId, Router};

/// More events than this, with no client acting, are a loop that never ends.
const MAX_EVENTS: usize = 5000;

impl World {
    pub fn play(mut self) -> Result<Seen, Breach> {
        self.storm();
        self.calm = true;
        self.fault_odds = None;
        if !self.one_in(8) {
            self.finish_calls();
            self.children.iter_mut().for_each(|child| child.hung = false);
            self.hear_updates();
            self.empty();
            self.recover();
            self.empty();
        }
        self.stop();
        self.ledger.breach.map_or(Ok(self.ledger.seen), Err)
    }

    fn storm(&mut self) {
        let crowd = self.rng.usize(1..=6);
        let reloads = pick(&mut self.rng, &[0, 1, 1, 4]);
        for _ in 0..pick(&mut self.rng, &[40, 120, 120, 400]) {
            match self.rng.u32(..100) {
                _ if self.ledger.breach.is_some() => return,
                0..38 => self.some_user_acts(crowd),
                38..64 => self.some_child_acts(),
                64..76 => drop(self.deliver()),
                76..82 => while self.deliver() {},
                82..87 => while self.tick() {},
                87..92 => self.settle(false),
                92..95 => {
                    let most = pick(&mut self.rng, &[10, 10, 300, 300, 3_000, 8_000, 40_000]);
                    self.now += Duration::from_millis(self.rng.u64(..most));
                }
                95 => self.now = self.now.max(self.next_wake().unwrap_or(self.now)),
                roll if roll - 96 < reloads => self.reload(),
                _ => self.some_child_acts(),
            }
        }
    }

    /// Runs until only time or a client can make anything happen. Children leave the calls of
    /// clients for later, unless `thorough`.
    fn settle(&mut self, thorough: bool) {
        for _ in 0..MAX_EVENTS {
            if !(self.deliver() || self.tick() || self.some_child_works(thorough)) {
                return;
            }
        }
        self.ledger.check(false, Invariant::Recovers, "the routers never rest", b"");
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end && self.ledger.breach.is_none() {
            self.settle(true);
            self.now = self.next_wake().map_or(end, |at| at.min(end));
        }
        self.settle(true);
    }

    /// Lets time pass, from one tick that is asked for to the next, until nothing is `unmet`.
    fn wait(&mut self, most: Duration, invariant: Invariant, unmet: fn(&World) -> Option<String>) {
        let end = self.now + most;
        while self.ledger.breach.is_none() {
            self.settle(true);
            let Some(what) = unmet(self) else { return };
            match self.next_wake().filter(|&at| at <= end) {
                Some(at) => self.now = at,
                None => self.ledger.check(false, invariant, "in the end", what.as_bytes()),
            }
        }
    }

    fn unanswered(&self) -> Option<String> {
        let mut calls = self.ledger.calls.iter();
        let nonce = calls.position(|c| c.open && !c.cancelled && c.method != Method::Listen)?;
        Some(format!("call {nonce} has no response"))
    }

    /// Hung children stay hung and clients answer nothing, and yet every call ends.
    fn finish_calls(&mut self) {
        self.say(format_args!("calm"), b"");
        self.settle(true);
        self.tick_early();
        self.wait(LONGEST_TIMEOUT * 8, Invariant::EndsOnce, World::unanswered);
    }

    /// A call that times out at a tick which no router asked for would have ended late, or never.
    fn tick_early(&mut self) {
        let timeouts = |world: &World| world.ledger.seen.get("timeout").copied();
        let before = timeouts(self);
        self.now = self.next_wake().unwrap_or(self.now + LONGEST_IDLE) - Duration::from_nanos(1);
        for loop_id in 0..self.routers.len() {
            self.on(loop_id, |router| router.tick());
        }
        while self.deliver() {}
        let on_time = timeouts(self) == before;
        self.ledger.check(on_time, Invariant::EndsOnce, "a deadline had no tick", b"");
    }

    /// A subscription to a shared server outlives crashes and reloads, unless the server is parked.
    fn hear_updates(&mut self) {
        self.ledger.updated.clear();
        if self.unheard().is_none() {
            return;
        }
        self.ledger.note("subscriber");
        self.pass(LONGEST_TIMEOUT);
        self.update_all();
        self.wait(Duration::ZERO, Invariant::Recovers, World::unheard);
    }

    fn unheard(&self) -> Option<String> {
        let is_owed = |backend: &Arc<Backend>| {
            let is_parked = |router: &Router| {
                let servers = router.report(self.now).servers;
                servers.get(&backend.spec.slug).is_some_and(|server| server.parked)
            };
            backend.spec.mode == Mode::Shared
                && backend.spec.env_from_header.is_empty()
                && !self.routers.iter().any(is_parked)
        };
        let nonce = self.ledger.calls.iter().position(|call| {
            self.ledger.is_subscribed(call)
                && !self.ledger.updated.contains(&(call.client, call.name.clone()))
                && self.plan.backend(self.users[call.client].endpoint).is_some_and(is_owed)
        })?;
        Some(format!("the subscription of call {nonce} is lost"))
    }

    fn leftovers(&self) -> Option<String> {
        let tables: Vec<_> = self.routers.iter().flat_map(|router| router.leftovers()).collect();
        (!tables.is_empty()).then(|| format!("{tables:?}"))
    }

    /// The clients leave. Most of them, like real ones, do not delete their sessions.
    fn empty(&mut self) {
        (0..self.users.len()).for_each(|user| self.leave(user));
        self.wait(LONGEST_IDLE * 3, Invariant::NothingLeft, |world| {
            let idle = world.children.iter().find(|child| {
                let scope = &world.ledger.scopes[child.number];
                let current = world.plan.named(&child.server.slug);
                current.is_none_or(|backend| backend.spec != child.server)
                    || scope.client.is_some()
                    || scope.tenant.is_some()
            });
            world.leftovers().or(idle.map(|child| format!("child {} still runs", child.id)))
        });
    }

    /// With the old clients gone, a new one is served on each endpoint.
    fn recover(&mut self) {
        self.pass(LONGEST_TIMEOUT);
        let down = self.plan.backends.iter().any(|backend| {
            backend.spec.required && backend.spec.idle.is_none() && !backend.is_ready()
        });
        self.ledger.check(!down, Invariant::Recovers, "a required server is down", b"");
        // With no queue, a merged call may find no room beside the fetch of a list that it caused.
        let shortest_queue = self.plan.backends.iter().map(|backend| backend.spec.max_queue).min();
        let merged = (shortest_queue > Some(0)).then_some(EndpointId::MERGED);
        let endpoints = self.plan.backends.iter().map(|backend| backend.endpoint).chain(merged);
        for endpoint in endpoints.collect::<Vec<_>>() {
            let (user, first) = (self.newcomer(endpoint), self.ledger.calls.len());
            for _ in 0..2 {
                self.plain_call(user);
                self.wait(LONGEST_TIMEOUT, Invariant::EndsOnce, World::unanswered);
            }
            let succeeded = self.ledger.calls[first..].iter().all(|call| call.succeeded);
            self.ledger.check(succeeded, Invariant::Recovers, "a new client was refused", b"");
            self.leave(user);
        }
    }

    /// The loops drain and stop one by one, with messages still under way.
    fn stop(&mut self) {
        self.say(format_args!("stopping"), b"");
        for stop in [false, true] {
            for loop_id in 0..self.routers.len() {
                self.on(loop_id, |router| if stop { router.stop() } else { router.drain() });
                self.deliver();
                self.some_child_acts();
            }
        }
        self.wait(Duration::ZERO, Invariant::EndsOnce, |world| {
            let pipe = world.ledger.pipes.iter().position(|pipe| pipe.is_open())?;
            Some(format!("sink {pipe} is open"))
        });
        self.wait(Duration::ZERO, Invariant::NothingLeft, |world| {
            let child = world.children.first().map(|child| format!("child {} runs", child.id));
            world.leftovers().or(child)
        });
    }
}
