//! The counts of one server's calls on one loop. Only that loop writes them, so they are plain
//! integers with no lock.

use std::time::Duration;

use super::tool_counts::ToolCounts;
use crate::mcp::{Method, Reason};

/// The upper bounds of the duration histogram, in microseconds.
pub(super) const BOUNDS: [u64; 14] = [
    250,
    1_000,
    5_000,
    10_000,
    25_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    10_000_000,
    30_000_000,
    60_000_000,
    300_000_000,
];

/// Holds only the methods and outcomes that have occurred, which are few.
#[derive(Clone, Default)]
pub struct Counters {
    pub(super) methods: Vec<MethodCounts>,
    pub tools: ToolCounts,
}

#[derive(Clone)]
pub(super) struct MethodCounts {
    pub method: Method,
    pub outcomes: Vec<(Reason, u64)>,
    /// The calls in each duration bucket, not cumulative. The last is for calls past every bound.
    pub buckets: [u64; BOUNDS.len() + 1],
    /// The sum of the durations.
    pub micros: u64,
}

impl Counters {
    pub fn record(&mut self, method: Method, outcome: Reason, duration: Duration) {
        let micros = duration.as_micros() as u64;
        let counts = self.counts_for(method);
        counts.add(outcome, 1);
        counts.buckets[BOUNDS.iter().take_while(|&&bound| micros > bound).count()] += 1;
        counts.micros += micros;
    }

    pub fn merge(&mut self, other: &Counters) {
        self.tools.merge(&other.tools);
        for theirs in &other.methods {
            let ours = self.counts_for(theirs.method);
            theirs.outcomes.iter().for_each(|&(outcome, count)| ours.add(outcome, count));
            ours.buckets.iter_mut().zip(theirs.buckets).for_each(|(sum, count)| *sum += count);
            ours.micros += theirs.micros;
        }
    }

    pub fn total(&self) -> u64 {
        self.methods.iter().flat_map(|counts| counts.buckets).sum()
    }

    fn counts_for(&mut self, method: Method) -> &mut MethodCounts {
        let known = self.methods.iter().position(|counts| counts.method == method);
        let index = known.unwrap_or_else(|| {
            let zero = MethodCounts { method, outcomes: Vec::new(), buckets: [0; _], micros: 0 };
            self.methods.push(zero);
            self.methods.len() - 1
        });
        &mut self.methods[index]
    }
}

impl MethodCounts {
    fn add(&mut self, outcome: Reason, count: u64) {
        match self.outcomes.iter_mut().find(|(known, _)| *known == outcome) {
            Some((_, sum)) => *sum += count,
            None => self.outcomes.push((outcome, count)),
        }
    }
}
