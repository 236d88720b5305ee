//! A seeded simulation of whole routers on a virtual clock. One seed is one schedule: a
//! configuration, and the order in which clients, children, mail, time and reloads act.
//!
//! `SIM_SCHEDULES` sets how many are run. `SIM_SEED` runs one and prints each of its events.

mod child;
mod client;
mod ledger;
mod sabotage;
mod schedule;
mod setup;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ledger::{Breach, Invariant};
use sabotage::Sabotage;
use world::World;

const QUICK: u64 = 400;

/// How often each kind of thing happened.
type Seen = BTreeMap<&'static str, u64>;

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
    let played = catch_unwind(|| World::new(seed, sabotage, trace).play());
    played.unwrap_or_else(|_| Err(Breach(Invariant::NoPanic, "see the panic above".into())))
}

/// Runs the seeds that `next` hands out. After a breach it hands out no more.
fn run_share(next: &AtomicU64, end: u64, trace: bool) -> Result<Seen, String> {
    let mut all = Seen::new();
    for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&n| n < end) {
        let seen = run(seed, None, trace).map_err(|Breach(invariant, what)| {
            next.store(end, Relaxed);
            let again = format!("SIM_SEED={seed} cargo test --lib every_schedule");
            format!("{invariant:?} does not hold: {what}\nRepeat it with: {again}")
        })?;
        seen.into_iter().for_each(|(what, count)| *all.entry(what).or_default() += count);
    }
    Ok(all)
}

#[test]
fn every_schedule_keeps_the_invariants() {
    if let Some(seed) = setting("SIM_SEED") {
        run_share(&AtomicU64::new(seed), seed + 1, true).unwrap_or_else(|why| panic!("{why}"));
        return;
    }
    let (next, end) = (AtomicU64::new(0), setting("SIM_SCHEDULES").unwrap_or(QUICK));
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let mut all = Seen::new();
    std::thread::scope(|scope| {
        let shares: Vec<_> =
            (0..threads).map(|_| scope.spawn(|| run_share(&next, end, false))).collect();
        for share in shares {
            let seen = share.join().unwrap().unwrap_or_else(|why| panic!("{why}"));
            seen.into_iter().for_each(|(what, count)| *all.entry(what).or_default() += count);
        }
    });
    println!("{end} schedules: {all:#?}");
    for what in EXPECTED {
        assert!(all.contains_key(what), "no {what} in {end} schedules");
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
        let breach = (0..QUICK).find_map(|seed| run(seed, Some(sabotage), false).err());
        assert_eq!(breach.as_ref().map(|breach| breach.0), Some(invariant), "{breach:?}");
    }
}
