//! One loop's lines that wait for the writer. Once it is full no call begins, so only the calls in
//! flight can add to it. Refusals have no such bound, and are then counted instead.

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use super::line::{self, Entry, Event, Stamp};
use crate::mcp::Reason;

const FULL: usize = 8 << 20;

pub struct Queue {
    lines: Vec<u8>,
    /// What the ids of this process's calls begin with.
    process: String,
    /// The turn in which the clock was last read, and what it showed.
    clock: Option<(Instant, Stamp)>,
    /// The time of the first refusal that was not kept, and how many there have been.
    gap: Option<(Stamp, BTreeMap<Reason, u64>)>,
}

impl Queue {
    pub fn new(process: u64) -> Queue {
        Queue { lines: Vec::new(), process: format!("{process:016x}"), clock: None, gap: None }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.lines.len() >= FULL
    }

    pub fn push(&mut self, entry: &Entry, now: Instant) {
        let time = match (entry.event, self.clock) {
            (Event::Start, _) => Stamp::new(SystemTime::now() - entry.record.duration),
            (_, Some((turn, time))) if turn == now => time,
            _ => self.clock.insert((now, Stamp::new(SystemTime::now()))).1,
        };
        if !self.is_full() {
            entry.write(&time, &self.process, &mut self.lines);
        } else if entry.event == Event::Refusal {
            let (_, counts) = self.gap.get_or_insert((time, BTreeMap::new()));
            *counts.entry(entry.record.true_outcome()).or_default() += 1;
        } else {
            Entry { reply: None, ..*entry }.write(&time, &self.process, &mut self.lines);
        }
    }

    pub fn take(&mut self, empty: &mut Vec<u8>) {
        std::mem::swap(&mut self.lines, empty);
        if let Some((since, counts)) = self.gap.take() {
            line::write_gap(&Stamp::new(SystemTime::now()), &since, &counts, empty);
        }
    }
}
