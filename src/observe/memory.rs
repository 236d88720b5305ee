//! How much memory this process and its children use. The system is slow to say, and can block on
//! a process that is stuck, so it is asked on a thread of its own and never on a loop.

use std::sync::{Arc, OnceLock};
use std::thread::Builder;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use foldhash::{HashMap, HashSet};

use crate::sys::{self, Footprint, Process};

/// A measurement that takes longer is not waited for: the last one serves until it is done.
const PATIENCE: Duration = Duration::from_secs(1);
/// A measurement serves for this many times as long as it took, which bounds what callers can cost.
const REUSE: u32 = 20;

/// One measurement.
#[derive(Default)]
pub struct Memory {
    /// This process alone.
    pub own: Option<Footprint>,
    /// Each of its child processes, with all that descends from it or is in its group.
    pub children: HashMap<u32, Footprint>,
    /// Each of the `share` processes that were asked about.
    pub shares: Vec<Footprint>,
}

impl Memory {
    /// It blocks.
    pub fn measure(shares: &[u32]) -> Memory {
        let own = std::process::id();
        let mut children = HashMap::<u32, Footprint>::default();
        for (pid, child) in families(own, &sys::processes().unwrap_or_default()) {
            if let Some(footprint) = sys::footprint(pid) {
                *children.entry(child).or_default() += footprint;
            }
        }
        let shares = shares.iter().copied().filter_map(sys::footprint).collect();
        Memory { own: sys::footprint(own), children, shares }
    }

    pub fn of_child(&self, pid: Option<u32>) -> Option<Footprint> {
        self.children.get(&pid?).copied()
    }
}

/// Each process that belongs to a child of `own`, with that child.
fn families(own: u32, all: &[Process]) -> Vec<(u32, u32)> {
    let by_pid: HashMap<_, _> = all.iter().map(|process| (process.pid, process)).collect();
    let children: HashSet<_> = all.iter().filter(|it| it.parent == own).map(|it| it.pid).collect();
    let child_of = |process: &Process| {
        let line = std::iter::successors(Some(process), |it| by_pid.get(&it.parent).copied());
        // The rows were not read at one moment, so they may form a cycle.
        let mut ids = line.take(all.len()).flat_map(|it| [it.group, it.pid]);
        ids.find(|id| children.contains(id))
    };
    all.iter().filter_map(|process| Some((process.pid, child_of(process)?))).collect()
}

type Waiter = Box<dyn FnOnce(Arc<Memory>) + Send>;

/// Gives `then` a recent measurement, without blocking the caller. The first call starts a thread.
pub fn with_recent(then: impl FnOnce(Arc<Memory>) + Send + 'static) {
    static WAITERS: OnceLock<Sender<Waiter>> = OnceLock::new();
    let waiters = WAITERS.get_or_init(|| {
        let (sender, waiters) = crossbeam_channel::unbounded::<Waiter>();
        let mut meter = Meter::default();
        let serve = move || waiters.iter().for_each(|waiter| waiter(meter.recent()));
        let _ = Builder::new().name("memory".into()).spawn(serve);
        sender
    });
    if let Err(unsent) = waiters.send(Box::new(then)) {
        unsent.0(Arc::default());
    }
}

#[derive(Default)]
struct Meter {
    last: Arc<Memory>,
    good_until: Option<Instant>,
    /// The measurement that is being made, and when it began.
    pending: Option<(Receiver<(Memory, Instant)>, Instant)>,
}

impl Meter {
    fn recent(&mut self) -> Arc<Memory> {
        if self.pending.is_none() && self.good_until.is_none_or(|until| until <= Instant::now()) {
            let (sender, result) = crossbeam_channel::bounded(1);
            self.pending = Some((result, Instant::now()));
            let measure = move || drop(sender.send((Memory::measure(&[]), Instant::now())));
            let _ = Builder::new().name("memory".into()).spawn(measure);
        }
        if let Some((result, began)) = self.pending.take() {
            match result.recv_deadline(began + PATIENCE) {
                Ok((memory, ended)) => {
                    self.last = Arc::new(memory);
                    self.good_until = Some(ended + (ended - began) * REUSE);
                }
                Err(RecvTimeoutError::Timeout) => self.pending = Some((result, began)),
                Err(RecvTimeoutError::Disconnected) => {}
            }
        }
        self.last.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_has_its_descendants_and_the_orphans_in_its_group() {
        let rows = [
            (1, 0, 1),
            (10, 1, 10),
            (20, 10, 20),
            // A grandchild in a group of its own, and an orphan that we or the system adopted.
            (21, 20, 21),
            (22, 10, 20),
            (23, 1, 20),
            (30, 10, 30),
            // Strangers, two of them each other's parent.
            (40, 1, 10),
            (50, 51, 50),
            (51, 50, 50),
        ];
        let all =
            rows.map(|(pid, parent, group)| Process { pid, parent, group, session: 1, started: 0 });
        assert_eq!(families(10, &all), [(20, 20), (21, 20), (22, 20), (23, 20), (30, 30)]);
    }
}
