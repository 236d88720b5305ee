//! The second part of a schedule: callers compete for one kind of room, and nothing else is short.
//! The world rests after each step, so that what each caller holds can be counted from outside.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::client::Clients;
use super::invariant::{Breach, Invariant};
use super::ledger::Seen;
use super::process::Tool;
use super::rest;
use super::sabotage::Sabotage;
use super::setup::{self, CALLERS, pick};
use super::world::World;
use crate::config::{Config, Mode, Server};
use crate::mcp::{Method, Revision, Transport};

const STEPS: usize = 20;
/// Each caller's own values for `env-from-header`.
const KEYS: [[&str; 4]; 3] =
    [["a1", "a2", "a3", "a4"], ["b1", "b2", "b3", "b4"], ["c1", "c2", "c3", "c4"]];
/// Each call is this large where bytes are short, so that counting calls counts bytes.
const CALL_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Room {
    Queue,
    Bytes,
    /// Children in session mode.
    Children,
    /// Children under `env-from-header`.
    Tenants,
    Sessions,
}

/// A call, child or session, by its number in the ledger, with the index of its caller.
type Held = (usize, usize);

struct Crowd {
    world: World,
    room: Room,
}

fn config(room: Room, rng: &mut Rng) -> Config {
    let mut server = Server::new("a", setup::launch(Revision::NEWEST_LEGACY, rng));
    let most = rng.usize(2..=5);
    match room {
        Room::Queue => (server.max_in_flight, server.max_queue) = (1, most),
        Room::Bytes => server.max_in_flight = 1,
        Room::Children => (server.mode, server.max_children) = (Mode::Session, most),
        Room::Tenants => {
            server.max_children = most;
            setup::divide_by_key(&mut server);
        }
        Room::Sessions => {}
    }
    let mut config = setup::gateway(vec![Arc::new(server)], rng);
    match room {
        Room::Bytes => config.max_buffered = Some((most + 3) * CALL_BYTES),
        Room::Sessions => config.max_sessions = most,
        _ => {}
    }
    config
}

pub fn play(seed: u64, sabotage: Option<Sabotage>, trace: bool) -> Result<Seen, Breach> {
    use Room::*;
    let mut rng = Rng::with_seed(!seed);
    let room = pick(&mut rng, &[Queue, Bytes, Children, Tenants, Sessions]);
    let world = World::new(config(room, &mut rng), rng, sabotage, trace);
    let mut crowd = Crowd { world, room };
    rest::settle(&mut crowd.world, true);
    let greedy = crowd.world.rng.usize(..CALLERS.len());
    for step in 0..STEPS {
        let anybody = crowd.world.rng.usize(..CALLERS.len());
        let caller = if step < 4 || crowd.world.one_in(3) { greedy } else { anybody };
        crowd.take_room(caller);
        crowd.work();
    }
    let ledger = crowd.world.ledger;
    ledger.breach.map_or(Ok(ledger.seen), Err)
}

impl Crowd {
    fn held(&self) -> Vec<Held> {
        let World { ledger, children, .. } = &self.world;
        let index = |caller| CALLERS.iter().position(|&name| name == caller);
        let of_client = |client| Some((client, index(ledger.owners.caller(client))?));
        match self.room {
            // Each of these clients makes one call, or has one stream.
            Room::Queue | Room::Bytes => {
                ledger.unwritten().filter_map(|call| of_client(call.client)).collect()
            }
            Room::Sessions => {
                let streams = ledger.pipes.iter().filter(|pipe| pipe.is_open());
                streams.filter_map(|pipe| of_client(pipe.client)).collect()
            }
            Room::Children | Room::Tenants => {
                let owner = |number| Some((number, index(ledger.owners.first_caller_of(number)?)?));
                children.iter().filter_map(|child| owner(child.number)).collect()
            }
        }
    }

    /// A new client of this caller asks for one more. Returns whether it was refused.
    fn ask(&mut self, caller: usize) -> bool {
        let World { plan, rng, ledger, .. } = &mut self.world;
        let who = (CALLERS[caller], Some(pick(rng, &KEYS[caller])));
        let (endpoint, first, is_busy) =
            (plan.backends[0].endpoint, ledger.calls.len(), rng.bool());
        let (transport, revision) = match self.room {
            Room::Sessions => (Transport::Sse, Revision::NEWEST_LEGACY),
            Room::Children => (Transport::Http, Revision::NEWEST_LEGACY),
            _ => (Transport::Http, Revision::MODERN),
        };
        // A tool call may first wait for the list of tools, where it takes bytes but no queue's room.
        let (method, padding) = match self.room {
            Room::Bytes => (pick(rng, &[Method::ToolsCall, Method::PromptsGet]), CALL_BYTES),
            _ => (Method::PromptsGet, 0),
        };
        let user = Clients::new(&mut self.world).add_user(who, endpoint, transport, revision);
        if self.room == Room::Sessions {
            rest::settle(&mut self.world, false);
            return !self.held().contains(&(user, caller));
        }
        Clients::new(&mut self.world).padded_call(user, method, padding);
        rest::settle(&mut self.world, false);
        let call = &self.world.ledger.calls[first];
        let is_refused = !call.open && !call.succeeded;
        if self.room == Room::Children && call.succeeded && is_busy {
            Clients::new(&mut self.world).plain_call(user);
            rest::settle(&mut self.world, false);
        }
        is_refused
    }

    /// Whoever is refused or evicted would, but for that, have held as much as anybody.
    fn take_room(&mut self, caller: usize) {
        let before = self.held();
        let is_refused = self.ask(caller);
        let after = self.held();
        let count = |caller| after.iter().filter(|held| held.1 == caller).count();
        let counts: Vec<_> = (0..CALLERS.len()).map(count).collect();
        let mut losers: Vec<_> =
            before.iter().filter(|held| !after.contains(held)).map(|held| held.1).collect();
        if losers.iter().any(|&loser| loser != caller) {
            self.world.ledger.note(match self.room {
                Room::Queue => "gave way in a queue",
                Room::Bytes => "gave up bytes",
                Room::Children | Room::Tenants => "gave up a child",
                Room::Sessions => "gave up a session",
            });
        }
        // Bytes may be held on any loop, so they are shed only after the refusal that asks for it.
        if is_refused && (self.room != Room::Bytes || losers.is_empty()) {
            losers.push(caller);
        }
        for loser in losers {
            let is_fair = counts.iter().all(|&other| other <= counts[loser] + 1);
            let (room, loser, caller) = (self.room, CALLERS[loser], CALLERS[caller]);
            let what = format!("{room:?}: {loser} lost when {caller} asked, leaving {counts:?}");
            self.world.ledger.check(is_fair, Invariant::FairShares, &what, b"");
        }
    }

    /// A little time passes, and a child may finish a call.
    fn work(&mut self) {
        self.world.now += Duration::from_millis(self.world.rng.u64(..500));
        let mut children = setup::rotation(&mut self.world.rng, self.world.children.len());
        let busy = children.find(|&child| self.world.children[child].requests() > 0);
        if let Some(child) = busy.filter(|_| self.world.one_in(3)) {
            Tool::new(&mut self.world, child, 0).reply();
        }
        rest::settle(&mut self.world, false);
    }
}
