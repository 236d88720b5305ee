//! How much memory this process and its children use. The system is slow to say, and can block on
//! a process that is stuck, so it is asked on a thread of its own and never on a loop.

use std::io;
use std::sync::{Arc, OnceLock};
use std::thread::Builder;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use foldhash::HashMap;

use crate::sys::{self, CHILD_TAGS, Footprint, Process, RELEASED_TAG};

/// A measurement that takes longer is not waited for: the last one serves until it is done.
const PATIENCE: Duration = Duration::from_secs(1);
/// A measurement serves for this many times as long as it took, which bounds what callers can cost.
const REUSE: u32 = 20;

/// One measurement.
#[derive(Default)]
pub struct Memory {
    /// This process alone.
    pub own: Option<Footprint>,
    /// Each of its child processes, with all that descends from it.
    pub children: HashMap<u32, Footprint>,
    /// Each of the `share` processes that were asked about.
    pub shares: Vec<Footprint>,
}

impl Memory {
    /// Reads the sizes of processes, which blocks, so no loop may call it.
    pub fn measure(shares: &[u32]) -> Memory {
        let families = families().unwrap_or_default();
        let children = families.iter().map(|(&child, pids)| (child, size_of_all(pids))).collect();
        let shares = shares.iter().copied().filter_map(sys::footprint).collect();
        Memory { own: sys::footprint(std::process::id()), children, shares }
    }

    pub fn of_child(&self, pid: Option<u32>) -> Option<Footprint> {
        self.children.get(&pid?).copied()
    }
}

/// What these processes hold together. One that hides its memory has its shared pages counted in
/// full. It blocks.
pub fn size_of_all(pids: &[u32]) -> Footprint {
    let mut sum = Footprint::default();
    for &pid in pids {
        let bound = || sys::resident(pid).map(|bytes| Footprint { total: bytes, private: bytes });
        sum += sys::footprint(pid).or_else(bound).unwrap_or_default();
    }
    sum
}

/// Each child of this process, with itself and all the processes that belong to it. It blocks.
pub fn families() -> io::Result<HashMap<u32, Vec<u32>>> {
    let tags = sys::tagged(&|tag| CHILD_TAGS.contains(&tag) || tag == RELEASED_TAG);
    let tags = tags.unwrap_or_default().into_iter().collect();
    Ok(sort_into_families(std::process::id(), &sys::processes()?, &tags))
}

/// A process belongs to the child whose tag or group it has, or else to whom its parent belongs.
fn sort_into_families(
    own: u32,
    all: &[Process],
    tags: &HashMap<u32, u64>,
) -> HashMap<u32, Vec<u32>> {
    // A released process does not end with the child. We have a child's tag while we spawn it.
    let all = all.iter().filter(|it| it.pid != own && tags.get(&it.pid) != Some(&RELEASED_TAG));
    let by_pid: HashMap<_, _> = all.clone().map(|process| (process.pid, process)).collect();
    let mut children: Vec<_> = all.clone().filter(|it| it.parent == own).collect();
    // The orphans that we adopt are our children too, but younger than the one that they came from.
    children.sort_by_key(|it| (it.started, it.pid));
    let (mut by_tag, mut by_id) = (HashMap::default(), HashMap::default());
    for &Process { pid, .. } in children {
        by_id.insert(pid, tags.get(&pid).map_or(pid, |tag| *by_tag.entry(tag).or_insert(pid)));
    }
    let claim = |it: &Process| {
        let tagged = tags.get(&it.pid).and_then(|tag| by_tag.get(tag));
        tagged.or(by_id.get(&it.group)).or(by_id.get(&it.pid)).copied()
    };
    let mut families = HashMap::<u32, Vec<u32>>::default();
    for process in all {
        let line = std::iter::successors(Some(process), |it| by_pid.get(&it.parent).copied());
        // The rows were not read at one moment, so they may form a cycle.
        if let Some(child) = line.take(by_pid.len()).find_map(claim) {
            families.entry(child).or_default().push(process.pid);
        }
    }
    families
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
    fn a_child_has_its_descendants_and_the_orphans_with_its_group_or_tag() {
        let rows = [
            (1, 0, 1),
            (10, 1, 10),
            (20, 10, 20),
            // A grandchild in a group of its own, and an orphan that we or the system adopted.
            (21, 20, 21),
            (22, 10, 20),
            (23, 1, 20),
            // An adopted daemon with its tag, that daemon's child, and a process that was released.
            (24, 10, 24),
            (25, 24, 25),
            (26, 20, 20),
            (30, 10, 30),
            // Strangers, two of them each other's parent.
            (40, 1, 10),
            (50, 51, 50),
            (51, 50, 50),
        ];
        let all =
            rows.map(|(pid, parent, group)| Process { pid, parent, group, session: 1, started: 0 });
        let tags = [(10, 7), (20, 7), (24, 7), (26, RELEASED_TAG), (30, 8), (40, 9)];
        let families = sort_into_families(10, &all, &tags.into_iter().collect());
        let expected = [(20, vec![20, 21, 22, 23, 24, 25]), (30, vec![30])];
        assert_eq!(families, expected.into_iter().collect());
    }
}
