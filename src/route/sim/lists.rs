//! The lists that children give, and whether one that is given again from memory was still good.
//! Each carries its number as `@N@`. The verdict uses nothing of the router's.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::child::{some_child_acts, some_child_changes};
use super::client::Clients;
use super::ledger::{Breach, Invariant, Seen, marks};
use super::sabotage::Sabotage;
use super::setup::{self, CALLERS, pick};
use super::world::World;
use super::{reload, rest};
use crate::mcp::Method;
use crate::wire::Raw;

const MAX_AGE: Duration = Duration::from_secs(60);

/// What a child says of a list's lifetime.
#[derive(Clone, Copy)]
pub struct Terms {
    pub ttl: Option<u64>,
    pub is_private: bool,
    /// It is whole, and its child is legacy and has declared that it announces its changes.
    pub is_promised: bool,
}

struct Given {
    child: usize,
    method: Method,
    terms: Terms,
    at: Instant,
    /// The first nonce that was sent after it. A call from this one on can only get it from memory.
    next_call: usize,
    /// The same for the change or the child's end that outdated it.
    outdated_from: Option<usize>,
    first_caller: Option<&'static str>,
}

#[derive(Default)]
pub struct Lists(Vec<Given>);

/// A child is about to give a list. Returns the members that mark it and state its terms.
pub fn give(world: &mut World, child: usize, method: Method, terms: Terms) -> String {
    let (at, next_call, all) = (world.now, world.ledger.calls.len(), &mut world.lists.0);
    let mark = format!(r#","given":"@{}@""#, all.len());
    all.push(Given {
        child,
        method,
        terms,
        at,
        next_call,
        outdated_from: None,
        first_caller: None,
    });
    let scope = if terms.is_private { "private" } else { "public" };
    let hints = terms.ttl.map(|ttl| format!(r#","ttlMs":{ttl},"cacheScope":"{scope}""#));
    mark + &hints.unwrap_or_default()
}

/// The child has announced that this list has changed or, with `None`, has ended.
pub fn outdate(world: &mut World, child: usize, method: Option<Method>) {
    let is_it = |it: &&mut Given| it.child == child && method.is_none_or(|of| of == it.method);
    for given in world.lists.0.iter_mut().filter(is_it) {
        given.outdated_from.get_or_insert(world.ledger.calls.len());
    }
}

/// Call `nonce` has had this reply.
pub fn check_reply(world: &mut World, nonce: usize, reply: Raw) {
    let Some(number) = marks(reply.0, b'@').next() else { return };
    let call = &world.ledger.calls[nonce];
    let name = world.plan.slug(world.users[call.client].endpoint);
    // What is kept for a server that does not run may be out of date.
    if world.servers_named(name).any(|server| server.lazy || server.idle.is_some()) {
        return;
    }
    let (given, caller) = (&mut world.lists.0[number], world.ledger.owners.caller(call.client));
    let is_first_caller = *given.first_caller.get_or_insert(caller) == caller;
    let (terms, age) = (given.terms, call.sent.saturating_duration_since(given.at));
    let (is_asked_for, is_repeated) = (given.method == call.method, nonce >= given.next_call);
    let is_outdated = given.outdated_from.is_some_and(|first| nonce >= first);
    let promised = if terms.is_promised { MAX_AGE } else { Duration::ZERO };
    let lifetime = terms.ttl.map_or(promised, Duration::from_millis);
    let left = reply.get("result").and_then(|result| result.get("ttlMs")?.as_u64());
    let used_until = age + Duration::from_millis(left.unwrap_or(0));

    let mut check = |holds, invariant, what| world.ledger.check(holds, invariant, what, reply.0);
    check(is_asked_for, Invariant::OwnerOnly, "another kind of list");
    check(is_first_caller || !terms.is_private, Invariant::CallerOnly, "another caller's list");
    if is_repeated {
        check(!is_outdated, Invariant::Fresh, "an outdated list");
        check(age < lifetime.min(MAX_AGE), Invariant::Fresh, "a list past its lifetime");
        check(used_until <= lifetime, Invariant::Fresh, "a list with too long a ttlMs");
        world.ledger.note(match terms.ttl {
            _ if !is_first_caller => "list repeated to another caller",
            Some(_) => "list repeated in its lifetime",
            None => "list repeated on a promise",
        });
    }
}

/// A schedule in which clients do little but list, and children often change their tools.
pub fn play(seed: u64, sabotage: Option<Sabotage>, trace: bool) -> Result<Seen, Breach> {
    let mut rng = Rng::with_seed(!seed);
    let config = setup::gateway(vec![setup::server(setup::NAMES[0], &mut rng)], &mut rng);
    let mut world = World::new(config, rng, sabotage, trace);
    world.fault_odds = pick(&mut world.rng, &[None, Some(8)]);
    for _ in 0..100 {
        match world.rng.u32(..50) {
            _ if world.ledger.breach.is_some() => break,
            0..20 => Clients::new(&mut world).some_user_lists(3, &CALLERS),
            20..28 => some_child_acts(&mut world),
            28..31 => some_child_changes(&mut world),
            31..38 => drop(world.deliver()),
            38..46 => rest::settle(&mut world, false),
            46..49 => {
                let most = pick(&mut world.rng, &[10, 2_000, 2_000, 80_000]);
                world.now += Duration::from_millis(world.rng.u64(..most));
            }
            _ => reload::some_reload(&mut world),
        }
    }
    world.ledger.breach.map_or(Ok(world.ledger.seen), Err)
}
