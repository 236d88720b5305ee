//! A seeded simulation of whole routers on a virtual clock. One seed is one schedule: a
//! configuration, and the order in which clients, children, messages, time and reloads act.
//!
//! `SIM_SCHEDULES` sets how many are run. `SIM_SEED` sets the first, and by itself runs only that
//! one and prints each of its events, with the time and the bytes that are charged.

mod child;
mod client;
mod crowd;
mod driver;
mod envelope;
mod inbox;
mod invariant;
mod ledger;
mod listing;
mod lists;
mod outbox;
mod owners;
mod process;
mod reload;
mod rest;
mod rules;
mod sabotage;
mod schedule;
mod setup;
mod user;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;

use parking_lot::Mutex;

use invariant::{Breach, Invariant};
use ledger::Seen;
use owners::Lapse;
use sabotage::Sabotage;

const QUICK: u64 = 400;
/// A run stops after this many schedules have failed.
const MAX_BREACHES: usize = 10;

/// A run in which one of these never happened has proved too little.
const EXPECTED: &[&str] = &[
    "result",
    "batch",
    "progress",
    "log",
    "update",
    "list change",
    "list repeated on a promise",
    "list repeated in its lifetime",
    "list repeated to another caller",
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
    "given up",
    "late message",
    "task",
    "task request",
    "stolen task",
    "revised child",
    "kept child",
    "call under rules",
    "denied call",
    "skipped frame",
    "too_large",
    "caught up",
    "shed",
    "slice",
    "gave way in a queue",
    "gave up a child",
    "gave up a session",
    "gave up bytes",
];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect(name))
}

fn add(seen: &mut Seen, more: Seen) {
    more.into_iter().for_each(|(what, n)| *seen.entry(what).or_default() += n);
}

fn run(seed: u64, sabotage: Option<Sabotage>, trace: bool) -> Result<Seen, Breach> {
    let played = catch_unwind(|| {
        let mut seen = schedule::play(seed, sabotage, trace)?;
        add(&mut seen, crowd::play(seed, sabotage, trace)?);
        add(&mut seen, listing::play(seed, sabotage, trace)?);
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
                Ok(seen) => add(&mut tally.seen, seen),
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

/// In these, a child sends an error with no id about a call that it has left unanswered for minutes.
#[test]
fn a_very_late_error_with_no_id_ends_no_other_call() {
    for seed in [5818, 12174, 12837, 14804, 16552] {
        assert_eq!(run(seed, None, false).err(), None, "seed {seed}");
    }
}

#[test]
fn a_listen_whose_session_ends_before_it_is_acknowledged_gets_an_error() {
    assert_eq!(run(70426, None, false).err(), None);
}

#[test]
fn a_timeout_that_a_reload_has_shortened_fires_on_time_after_progress() {
    assert_eq!(run(285478, None, false).err(), None);
}

/// The rule that serves among one caller's sessions is not enough among callers.
#[test]
fn tools_that_give_up_or_speak_late_cross_callers_who_are_taken_for_one() {
    for lapse in [Lapse::GaveUp, Lapse::SpokeLate] {
        let play = |seed| schedule::play(seed, Some(Sabotage::MergeCallers), false).err();
        let is_harm = |Breach(_, what): Breach| what.starts_with(lapse.harm());
        assert!((0..QUICK).filter_map(play).any(is_harm), "{lapse:?} went unseen");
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
