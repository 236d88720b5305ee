//! A seeded simulation of whole routers on a virtual clock. One seed is one schedule: a
//! configuration, and the order in which clients, children, messages, time and reloads act.
//!
//! `SIM_SCHEDULES` sets how many are run. `SIM_SEED` sets the first, and by itself runs only that
//! one and prints each of its events.

mod child;
mod client;
mod envelope;
mod ledger;
mod sabotage;
mod schedule;
mod setup;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;

use parking_lot::Mutex;

use ledger::{Breach, Invariant, Seen};
use sabotage::Sabotage;
use world::World;

const QUICK: u64 = 400;
/// A run stops after this many schedules have failed.
const MAX_BREACHES: usize = 10;

/// A run in which one of these never happened has proved too little.
const EXPECTED: [&str; 18] = [
    "result",
    "batch",
    "progress",
    "log",
    "update",
    "list change",
    "listen",
    "subscriber",
    "question",
    "answer",
    "input_required",
    "retry",
    "child_exited",
    "timeout",
    "overloaded",
    "unavailable",
    "draining",
    "unknown_owner",
];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect(name))
}

fn run(seed: u64, sabotage: Option<Sabotage>, trace: bool) -> Result<Seen, Breach> {
    let played = catch_unwind(|| {
        let seen = World::new(seed, sabotage, trace).play()?;
        envelope::play(seed, sabotage).map(|()| seen)
    });
    played.unwrap_or_else(|_| Err(Breach(Invariant::NoPanic, "see the panic above".into())))
}

#[derive(Default)]
struct Tally {
    seen: Seen,
    breaches: BTreeMap<u64, Breach>,
}

/// Runs the seeds on all cores.
fn run_all(seeds: Range<u64>, trace: bool) -> Tally {
    let (seeds, tally) = (Mutex::new(seeds), Mutex::new(Tally::default()));
    let next = || seeds.lock().next().filter(|_| tally.lock().breaches.len() < MAX_BREACHES);
    let work = || {
        for seed in std::iter::from_fn(next) {
            let (outcome, mut tally) = (run(seed, None, trace), tally.lock());
            match outcome {
                Ok(seen) => {
                    seen.iter().for_each(|(what, n)| *tally.seen.entry(what).or_default() += n)
                }
                Err(breach) => drop(tally.breaches.insert(seed, breach)),
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    tally.into_inner()
}

#[test]
fn every_schedule_keeps_the_invariants() {
    let first = setting("SIM_SEED");
    let count = setting("SIM_SCHEDULES").unwrap_or(if first.is_some() { 1 } else { QUICK });
    let first = first.unwrap_or(0);
    let Tally { seen, breaches } = run_all(first..first + count, count == 1);
    for (seed, Breach(invariant, what)) in &breaches {
        println!("{invariant:?} does not hold: {what}");
        println!("  repeat it with: SIM_SEED={seed} cargo test --lib every_schedule");
    }
    assert!(breaches.is_empty(), "seeds {:?} fail", breaches.keys());
    println!("{seen:?}");
    for what in EXPECTED.iter().filter(|_| count >= QUICK) {
        assert!(seen.contains_key(what), "no {what} in {count} schedules");
    }
}

/// Cases that a quick run is too short to meet. A change to how schedules are drawn loses them.
#[test]
fn rare_schedules_keep_the_invariants() {
    for (seed, case) in [
        (62552, "a tenant's lists outlive its pool"),
        (137870, "a tenant's session needs a child at max-children"),
        (159814, "a tenant's child is replaced at max-children"),
        (180588, "a parked call is retried after a reload took env-from-header away"),
    ] {
        assert_eq!(run(seed, None, false).err(), None, "{case}");
    }
}

#[test]
fn a_seed_repeats_its_schedule() {
    for seed in 0..10 {
        assert_eq!(run(seed, None, false), run(seed, None, false));
    }
}

#[test]
fn each_sabotage_breaks_its_invariant() {
    for (sabotage, invariant) in Sabotage::ALL {
        let mut breaches = (0..QUICK).filter_map(|seed| run(seed, Some(sabotage), false).err());
        assert!(breaches.any(|breach| breach.0 == invariant), "{sabotage:?} went unseen");
    }
}
