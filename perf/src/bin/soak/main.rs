//! `soak ADDRESS TOKENS SEED ROUTES`: the clients of the soak, one for each of the TOKENS, which have
//! commas between them. ROUTES is a JSON array of `Route`s.
//!
//! Each client is a thread that visits one route after another. Every line of stdin says how often
//! an upgrade has begun or ended, and is answered with the tally so far. At end of input the clients
//! finish their calls, and the tally is printed once more.

mod verdict;
mod visit;

use std::collections::BTreeMap;
use std::error::Error;
use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use serde::Deserialize;

#[derive(Deserialize)]
struct Route {
    server: String,
    /// Its share of the visits.
    weight: usize,
    /// Whether it serves only sessions, and only at its own address.
    session_mode: bool,
    /// The failures that the faults done to this server explain. Any other is a defect.
    excused: Vec<String>,
}

#[derive(Default)]
struct Tally {
    correct: AtomicU64,
    /// Everything else that happened, by kind and then by detail.
    others: Mutex<BTreeMap<&'static str, BTreeMap<String, u64>>>,
    stopping: AtomicBool,
    /// It is odd during an upgrade.
    epoch: AtomicU64,
}

impl Tally {
    /// Counts an event, and says how many like it there have been.
    fn count(&self, kind: &'static str, detail: &str) -> u64 {
        let mut others = self.others.lock().expect("no panic");
        let count = others.entry(kind).or_default().entry(detail.to_owned()).or_default();
        *count += 1;
        *count
    }

    fn print(&self) {
        let (correct, others) = (self.correct.load(Relaxed), &self.others);
        println!("{}", serde_json::json!({ "correct": correct, "others": others }));
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, address, tokens, seed, routes] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: soak ADDRESS TOKENS SEED ROUTES".into());
    };
    let address = address.parse()?;
    let mut random = fastrand::Rng::with_seed(seed.parse()?);
    let routes: Vec<Route> = serde_json::from_str(routes)?;
    let weighted: Vec<&Route> =
        routes.iter().flat_map(|route| std::iter::repeat_n(route, route.weight)).collect();
    let (tally, weighted) = (&Tally::default(), &weighted);
    thread::scope(|scope| {
        for (number, token) in tokens.split(',').enumerate() {
            let mut client = visit::Client::new(number, address, token, random.fork(), tally);
            scope.spawn(move || {
                while !tally.stopping.load(Relaxed) {
                    client.visit(weighted);
                }
            });
        }
        for epoch in io::stdin().lines().map_while(|line| line.ok()?.parse().ok()) {
            tally.epoch.store(epoch, Relaxed);
            tally.print();
        }
        tally.stopping.store(true, Relaxed);
    });
    tally.print();
    Ok(())
}
