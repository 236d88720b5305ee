//! Gives the routers their events and carries out what they ask for, as the reactor does for the
//! real ones. It never makes a client or a child act.

use std::sync::Arc;

use super::child::Child;
use super::invariant::Invariant;
use super::outbox::Action;
use super::sabotage::Sabotage;
use super::world::World;
use super::{inbox, rules, setup};
use crate::config::{Config, Server};
use crate::route::{ChildId, Router, Routing, Severity, TenantEnv};

/// Gives one router an event, and carries out what it asks for.
pub fn on<T>(world: &mut World, loop_id: usize, event: impl FnOnce(&mut Routing) -> T) -> T {
    if world.sabotage == Some(Sabotage::LiftBudget) {
        world.budget.set_limit(1 << 30);
    }
    let value = event(&mut world.routers[loop_id].at(world.now, &mut world.outbox));
    for action in world.outbox.take_actions() {
        let instead = Sabotage::apply(world.sabotage, action, &world.ledger);
        instead.into_iter().for_each(|action| carry_out(world, loop_id, action));
    }
    value
}

fn carry_out(world: &mut World, loop_id: usize, action: Action) {
    match action {
        Action::Client(pipe, sent) => inbox::receive(world, pipe, sent),
        Action::Write(id, frame) => {
            world.say(format_args!("child {id} <-"), &frame);
            let index = world.children.iter().position(|child| child.id == id);
            world.ledger.check(index.is_some(), Invariant::WellFormed, "no such child", &frame);
            if let Some((index, frame)) = index.zip(world.scan(frame)) {
                let server = world.children[index].server.clone();
                rules::check_call(world, loop_id, &server.name, frame.message());
                world.children[index].read(frame.message(), world.now, &mut world.ledger);
            }
        }
        Action::Spawn(id, server, tenant) => spawn(world, id, loop_id, server, tenant),
        Action::Update(id, server) => {
            world.ledger.note("revised child");
            for child in world.children.iter_mut().filter(|child| child.id == id) {
                let fits = setup::is_same(&child.server, &server);
                world.ledger.check(fits, Invariant::Revises, "another server's settings", b"");
                child.server = server.clone();
            }
        }
        Action::Assign(..) => unreachable!("these servers are not envelopes"),
        Action::Stop(id) => {
            world.say(format_args!("child {id} is told to stop"), b"");
            world.children.iter_mut().filter(|c| c.id == id).for_each(|c| c.stopping = true);
        }
        Action::Message(to, message) => {
            world.queues[loop_id * world.routers.len() + to].push_back(message)
        }
    }
}

fn spawn(world: &mut World, id: ChildId, loop_id: usize, server: Arc<Server>, tenant: TenantEnv) {
    let fits = tenant.is_some() != server.env_from_header.is_empty();
    world.ledger.check(fits, Invariant::OwnerOnly, "a child of no tenant", b"");
    let number = world.ledger.owners.add_child(server.mode, tenant);
    world.say(format_args!("child {id} is ^{number}^ of {}", server.name), b"");
    let others = world.children.iter().filter(|child| setup::is_same(&child.server, &server));
    // Each loop counts the processes of a shared pool for itself, and learns of a new `pool` late.
    let on_demand = setup::starts_on_demand(&server);
    let live = others.clone().filter(|c| !c.exited && (on_demand || c.loop_id == loop_id));
    let pool = world.revisions(&server).map(|server| server.pool).max();
    let within = live.count() < server.max_children
        && (on_demand || Some(others.filter(|child| !child.stopping).count()) < pool);
    world.ledger.check(within, Invariant::WithinLimits, "one child too many", b"");
    world.children.push(Child::new(id, number, loop_id, server, world.rng.fork()));
}

/// Delivers a message, or resumes a router that has work left. False if there is neither.
pub fn deliver(world: &mut World) -> bool {
    world.one_in(2) && resume(world) || deliver_message(world) || resume(world)
}

fn resume(world: &mut World) -> bool {
    let mut loops = setup::rotation(&mut world.rng, world.routers.len());
    let Some(loop_id) = loops.find(|&at| world.routers[at].has_work_left()) else {
        return false;
    };
    world.say(format_args!("resume {loop_id}"), b"");
    world.ledger.note("slice");
    on(world, loop_id, |router| router.resume());
    true
}

/// Delivers the oldest message of some queue.
fn deliver_message(world: &mut World) -> bool {
    let mut queues = setup::rotation(&mut world.rng, world.queues.len());
    let oldest = queues.find_map(|at| Some((at, world.queues[at].pop_front()?)));
    let Some((queue, message)) = oldest else { return false };
    let (from, to) = (queue / world.routers.len(), queue % world.routers.len());
    world.say(format_args!("message {from} -> {to}"), b"");
    on(world, to, |router| router.receive(message));
    true
}

/// Ticks a router that has asked for it. False if none has.
pub fn tick(world: &mut World) -> bool {
    let is_due = |router: &Router| router.wake_at().is_some_and(|at| at <= world.now);
    let Some(loop_id) = world.routers.iter().position(is_due) else { return false };
    world.say(format_args!("tick {loop_id}"), b"");
    on(world, loop_id, |router| router.tick());
    true
}

/// Has a router shed that has not yet heard the budget's last alarm: gently, and hard only when
/// all have done that. False if all have done both.
pub fn shed(world: &mut World) -> bool {
    let (alarms, held) = (world.budget.alarms(), world.budget.used());
    let loops: Vec<_> = setup::rotation(&mut world.rng, world.routers.len()).collect();
    let rounds = [Severity::Gentle, Severity::Hard].into_iter();
    let mut turns = rounds.flat_map(|severity| loops.iter().map(move |&at| (at, severity)));
    let next = turns.find(|&(at, severity)| world.alarms[at][severity as usize] != alarms);
    let Some((loop_id, severity)) = next else { return false };
    world.alarms[loop_id][severity as usize] = alarms;
    world.say(format_args!("shed {loop_id}"), b"");
    on(world, loop_id, |router| router.shed(severity));
    if world.budget.used() < held {
        world.ledger.note("shed");
    }
    true
}

pub fn reload(world: &mut World, config: Config) {
    world.replace_plan(config);
    let plan = world.plan.clone();
    on(world, 0, |router| router.reload(plan));
}
