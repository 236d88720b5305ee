//! Bringing a world to rest, and what must hold whenever it is.
//! No client acts and no time passes meanwhile.

use super::invariant::Invariant;
use super::ledger::Ledger;
use super::process::some_child_works;
use super::world::World;
use super::{driver, setup};
use crate::mcp::Method;

/// More events than this, with no client acting, are a loop that never ends.
const MAX_EVENTS: usize = 5000;
/// For each client, what the routers cannot refuse to keep: its cached lists and places in pools.
const UNREFUSED: usize = 3 << 10;

/// Runs until only time or a client can make anything happen. Children leave the calls of clients
/// for later, unless `thorough`.
pub fn settle(world: &mut World, thorough: bool) {
    for _ in 0..MAX_EVENTS {
        if !(driver::deliver(world)
            || driver::tick(world)
            || driver::shed(world)
            || some_child_works(world, thorough))
        {
            check_budget(world);
            return check_settings(world);
        }
    }
    world.ledger.check(false, Invariant::Recovers, "the routers never rest", b"");
}

/// The calls that wait and the `initialize` of each session on a stream are also measured as their
/// clients sent them, which shows bytes that were kept and never charged.
fn check_budget(world: &mut World) {
    let limit = world.plan.config.buffer_limit();
    let charged = world.budget.used() - world.outbox.unread();
    let Ledger { calls, pipes, .. } = &world.ledger;
    let profiles = calls.iter().filter(|call| {
        call.method == Method::Initialize && call.succeeded && pipes[call.pipe].is_open()
    });
    let kept: usize = world.ledger.unwritten().chain(profiles).map(|call| call.bytes).sum();
    let held = kept.max(charged.saturating_sub(UNREFUSED * world.users.len()));
    // What calls in flight keep cannot be shed when a reload lowers the limit.
    if charged.max(kept) <= limit {
        world.ceiling = limit;
    } else if held > world.ceiling {
        let what = format!("{charged} bytes are charged and {kept} kept, of {limit}");
        world.ledger.check(false, Invariant::WithinBudget, &what, b"");
    }
}

/// The reactor reads a child by the `max-message` that it was last told.
fn check_settings(world: &mut World) {
    let is_stale = world.children.iter().filter(|child| !child.stopping).any(|child| {
        let mut servers = world.plan.config.servers.iter();
        let current = servers.find(|server| setup::is_same(server, &child.server));
        current.is_some_and(|server| server.max_message != child.server.max_message)
    });
    world.ledger.check(!is_stale, Invariant::Revises, "a child is read by old settings", b"");
}
