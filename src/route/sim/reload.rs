//! Reloads. Most come in the midst of other events. One that changes only who may call what is
//! made in a world at rest, where nothing else could stop a child.

use std::sync::Arc;

use super::child::Child;
use super::invariant::Invariant;
use super::setup::{self, CALLERS};
use super::world::World;
use super::{driver, rest};
use crate::config::Server;

pub fn some_reload(world: &mut World) {
    if world.plan.config.servers.is_empty() || !world.one_in(4) {
        let config = setup::edited(&world.plan.config, &mut world.rng);
        return driver::reload(world, config);
    }
    rest::settle(world, false);
    let mut config = world.plan.config.clone();
    let at = world.rng.usize(..config.servers.len());
    let old = config.servers[at].clone();
    setup::draw_access(Arc::make_mut(&mut config.servers[at]), &mut world.rng);
    let (new, on_demand) = (&config.servers[at], setup::starts_on_demand(&old));
    // A caller who is shut out may have been all that kept a child in use.
    let shuts_out = CALLERS.iter().any(|caller| admits(&old, caller) && !admits(new, caller));
    let is_own = |child: &&Child| setup::is_same(&child.server, &old);
    let running = world.children.iter().filter(is_own).filter(|child| !child.stopping);
    let kept: Vec<_> = running.map(|child| child.id).collect();
    driver::reload(world, config);
    while driver::deliver(world) || driver::tick(world) {}
    // A subscription that is let in, or a held call that is tried again, may evict an idle child.
    let is_full = world.children.iter().filter(is_own).count() + old.pool > old.max_children;
    if on_demand && (shuts_out || is_full) || shuts_out && old.idle.is_some() {
        return;
    }
    for id in kept {
        let runs = world.children.iter().any(|child| child.id == id && !child.stopping);
        let which = id.to_string();
        world.ledger.check(runs, Invariant::Revises, "a reload stopped child", which.as_bytes());
        world.ledger.note("kept child");
    }
}

fn admits(server: &Server, caller: &str) -> bool {
    server.allow_callers.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == caller))
}
