//! Enforces `max-child-memory`. A thread reads the memory of the children that have a limit, and
//! reports those that are past it. Only the main thread kills, so no pid is signalled once reaped.

use std::io;
use std::sync::Arc;
use std::thread::Builder;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::config::Server;
use crate::observe::memory::{families, size_of_all};
use crate::reactor::{Shared, SupervisorMsg};
use crate::route::{ChildId, Departure, Plan};
use crate::sys;

/// The pause after a round of readings is this many times as long as the round, within the bounds.
const PAUSE_PER_ROUND: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Between `vfork` and `exec` a process seems to hold all its parent's memory again. So a reading
/// that is past the limit is repeated, after this long.
const CONFIRM_AFTER: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
struct Limit {
    pid: u32,
    bytes: usize,
}

/// The children that have a limit, and have not been killed for it.
type Watched = Arc<Mutex<HashMap<ChildId, Limit>>>;

pub struct MemoryLimits {
    shared: Arc<Shared>,
    /// By slug, from the last reload. A start may have been asked for before that.
    reloaded: HashMap<String, Option<usize>>,
    watched: Watched,
    condemned: HashMap<ChildId, Departure>,
    /// Wakes the thread, which is started for the first limit and ends when this is dropped.
    wake: Option<Sender<()>>,
}

impl MemoryLimits {
    pub fn new(shared: Arc<Shared>) -> MemoryLimits {
        let (reloaded, watched, condemned, wake) = Default::default();
        MemoryLimits { shared, reloaded, watched, condemned, wake }
    }

    fn limit_of(&self, server: &Server) -> Option<usize> {
        self.reloaded.get(&server.slug).copied().unwrap_or(server.max_child_memory)
    }

    /// Fails if the server has a limit that cannot be enforced.
    pub fn prepare(&mut self, server: &Server) -> io::Result<()> {
        if self.wake.is_none() && self.limit_of(server).is_some() {
            self.wake = Some(self.start_thread().map_err(|cause| {
                io::Error::other(format!(
                    "max-child-memory cannot be enforced here: {cause}; remove it, and have the \
                     service manager or the container limit standpipe as a whole"
                ))
            })?);
        }
        Ok(())
    }

    fn start_thread(&self) -> io::Result<Sender<()>> {
        // Without tags, a child's daemons would not be counted.
        sys::check_tags(sys::CHILD_TAGS.start)?;
        sys::resident(std::process::id())
            .ok_or_else(|| io::Error::other("the system does not show a process's memory"))?;
        let (wake, woken) = crossbeam_channel::bounded(1);
        let (watched, shared) = (self.watched.clone(), self.shared.clone());
        Builder::new()
            .name("memory limits".into())
            .spawn(move || watch(&watched, &woken, &shared))?;
        Ok(wake)
    }

    pub fn child_spawned(&mut self, child: ChildId, pid: u32, server: &Server) {
        if let Some(bytes) = self.limit_of(server) {
            self.watch(child, Limit { pid, bytes });
        }
    }

    fn watch(&self, child: ChildId, limit: Limit) {
        self.watched.lock().insert(child, limit);
        let _ = self.wake.as_ref().map(|wake| wake.try_send(()));
    }

    /// Takes the limits of a new plan. `revise` must follow for each child.
    pub fn follow(&mut self, plan: &Plan) {
        let servers = plan.config.servers.iter();
        self.reloaded = servers.map(|it| (it.slug.clone(), it.max_child_memory)).collect();
    }

    /// Gives a running child its server's new limit, or fails if that cannot be enforced. The child
    /// of a server that has been removed keeps the limit that it had.
    pub fn revise(&mut self, child: ChildId, pid: u32, server: &Server) -> io::Result<()> {
        match self.reloaded.get(&server.slug) {
            Some(&Some(bytes)) => {
                self.prepare(server).map(|()| self.watch(child, Limit { pid, bytes }))?
            }
            Some(None) => drop(self.watched.lock().remove(&child)),
            None => {}
        }
        Ok(())
    }

    /// Says how a child that was seen to hold `used` bytes goes, if it must be killed. A reload may
    /// have raised its limit since.
    pub fn condemn(&mut self, child: ChildId, used: usize) -> Option<Departure> {
        let mut watched = self.watched.lock();
        let &Limit { pid, bytes } = watched.get(&child).filter(|limit| used > limit.bytes)?;
        watched.remove(&child);
        let how = Departure::OutOfMemory { pid, used, limit: bytes };
        self.condemned.insert(child, how.clone());
        Some(how)
    }

    /// Says how the child went, if it was killed for its memory.
    pub fn child_reaped(&mut self, child: ChildId) -> Option<Departure> {
        self.watched.lock().remove(&child);
        self.condemned.remove(&child)
    }
}

/// The thread. It sleeps while no child has a limit.
fn watch(watched: &Watched, woken: &Receiver<()>, shared: &Shared) {
    let (mut pause, mut has_failed) = (MIN_PAUSE, false);
    while !watched.lock().is_empty() || woken.recv().is_ok() {
        std::thread::sleep(pause);
        let (began, limits) = (Instant::now(), watched.lock().clone());
        let round = report_excess(limits, shared);
        if let (Err(error), false) = (&round, has_failed) {
            log::warn!(
                "cannot read children's memory, and will keep trying: {error} (max-child-memory)"
            );
        }
        has_failed = round.is_err();
        pause = (began.elapsed() * PAUSE_PER_ROUND).clamp(MIN_PAUSE, MAX_PAUSE);
    }
}

fn report_excess(limits: HashMap<ChildId, Limit>, shared: &Shared) -> io::Result<()> {
    let families = families()?;
    let excess = |limit: Limit| {
        let family = families.get(&limit.pid)?;
        // The exact figure takes a walk through every page, so it is read only when it matters.
        let bound: u64 = family.iter().copied().filter_map(sys::resident).sum();
        let used = (bound as usize > limit.bytes).then(|| size_of_all(family).private as usize);
        used.filter(|&used| used > limit.bytes)
    };
    let suspects: Vec<_> = limits.into_iter().filter(|&(_, it)| excess(it).is_some()).collect();
    if !suspects.is_empty() {
        std::thread::sleep(CONFIRM_AFTER);
    }
    for (child, limit) in suspects {
        if let Some(used) = excess(limit) {
            shared.supervisor.send(SupervisorMsg::OverMemory(child, used));
        }
    }
    Ok(())
}
