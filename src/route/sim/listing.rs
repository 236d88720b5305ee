//! The third part of a schedule: clients do little but list, and children often change their tools.
//! It only causes the events. `Lists` judges the replies.

use std::time::Duration;

use fastrand::Rng;

use super::client::Clients;
use super::invariant::Breach;
use super::ledger::Seen;
use super::process::{some_child_acts, some_child_changes};
use super::sabotage::Sabotage;
use super::setup::{self, CALLERS, pick};
use super::world::World;
use super::{driver, reload, rest};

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
            31..38 => drop(driver::deliver(&mut world)),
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
