//! Removes the container of a `docker run` or `podman run` child once that child has ended. The
//! container belongs to the engine, so no signal to the child's group ends it.

mod container;
mod records;
mod removal;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use container::Container;
use foldhash::HashMap;
use records::{Line, Records};
use removal::Removal;

use super::pid::{Exit, wait_for_exit};
use crate::config::Launch;
use crate::config::container::Run;
use crate::sys;

const REMOVALS_AT_ONCE: usize = 16;

/// While this many containers wait for their removal to begin, no other is started.
const MAX_WAITING: usize = 256;

/// How often the warden looks at its removals.
const POLL: Duration = Duration::from_millis(10);

/// What a container keeps from others until it has been removed, and its place in the records.
#[derive(Default)]
struct Held {
    claims: Vec<Claim>,
    line: Option<Line>,
}

/// An option that two containers cannot both have with the same value.
type Claim = (&'static [&'static str], OsString);

fn claims(run: &Run) -> Vec<Claim> {
    const OPTIONS: [&[&str]; 3] = [&["name"], &["cidfile"], &["p", "publish"]];
    let of_option = |names| run.values(names).into_iter().map(move |value| (names, value.into()));
    OPTIONS.into_iter().flat_map(of_option).collect()
}

struct Running {
    container: Container,
    held: Held,
    /// Its child is being stopped, or will be when its calls have ended.
    is_leaving: bool,
}

pub struct Containers {
    /// By the id of the child.
    running: HashMap<u64, Running>,
    /// Containers whose child has ended, and whether that child was killed.
    waiting: VecDeque<(Container, bool, Held)>,
    removing: Vec<(Removal, Held)>,
    /// `None` if there is no warden.
    records: Option<Records>,
    /// For the engine's commands.
    tag: u64,
    is_abandoned: bool,
}

impl Containers {
    pub fn new(records: Option<File>, tag: u64) -> Containers {
        let (running, waiting, removing, is_abandoned) = Default::default();
        let records = records.map(Records::new);
        Containers { running, waiting, removing, records, tag, is_abandoned }
    }

    /// Starts a child with `spawn`. If it runs a container, that is recorded first, and labelled.
    pub fn spawn<T>(
        &mut self,
        id: u64,
        launch: &Launch,
        extra_env: &[(String, String)],
        spawn: impl FnOnce(&Launch) -> io::Result<T>,
    ) -> io::Result<T> {
        let Some(run) = Run::parse(&launch.program, &launch.args) else { return spawn(launch) };
        let (container, labelled) = Container::new(&run, launch, extra_env);
        let line = self.records.as_mut().map(|records| records.add(&container)).transpose();
        let line = line.unwrap_or_else(|error| {
            log::warn!("a container would outlive a SIGKILL of standpipe: {error}");
            None
        });
        let (held, spawned) = (Held { claims: claims(&run), line }, spawn(&labelled));
        match spawned {
            Ok(_) => drop(self.running.insert(id, Running { container, held, is_leaving: false })),
            Err(_) => self.forget(&held),
        }
        spawned
    }

    /// Whether this launch needs a name, a file or a port of a container that is on its way out.
    pub fn is_in_the_way_of(&self, launch: &Launch) -> bool {
        let Some(run) = Run::parse(&launch.program, &launch.args) else { return false };
        let wanted = claims(&run);
        let mut leaving = (self.running.values().filter(|it| it.is_leaving).map(|it| &it.held))
            .chain(self.waiting.iter().map(|(.., held)| held))
            .chain(self.removing.iter().map(|(_, held)| held));
        self.waiting.len() >= MAX_WAITING
            || leaving.any(|held| held.claims.iter().any(|claim| wanted.contains(claim)))
    }

    pub fn child_leaving(&mut self, id: u64) {
        self.running.entry(id).and_modify(|running| running.is_leaving = true);
    }

    pub fn child_reaped(&mut self, id: u64, exit: Exit) {
        if let Some(Running { container, held, .. }) = self.running.remove(&id) {
            self.waiting.push_back((container, exit.signal.is_some(), held));
        }
    }

    /// A process that is not a child has been reaped. It may be one of the engine's commands.
    pub fn handle_exit(&mut self, pid: u32, exit: Exit) {
        let ended = self.removing.iter_mut().find(|(it, _)| it.command() == Some(pid));
        ended.into_iter().for_each(|(removal, _)| removal.command_ended(exit, Instant::now()));
    }

    /// Moves the removals on, and returns when it must next be called.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        if self.is_abandoned {
            return None;
        }
        let room = (REMOVALS_AT_ONCE - self.removing.len()).min(self.waiting.len());
        for (container, was_killed, held) in self.waiting.drain(..room) {
            self.removing.push((Removal::new(container, was_killed, now), held));
        }
        let mut wakes = Vec::new();
        for (mut removal, held) in std::mem::take(&mut self.removing) {
            if let Some(wake) = removal.tick(self.tag, now) {
                wakes.push(wake);
                self.removing.push((removal, held));
            } else {
                wakes.extend((!self.waiting.is_empty()).then_some(now));
                self.forget(&held);
            }
        }
        wakes.into_iter().min()
    }

    fn forget(&mut self, held: &Held) {
        if let Some((records, line)) = self.records.as_mut().zip(held.line) {
            records.remove(line);
        }
    }

    /// Removes no more. Those that are left stay in the records, for the warden.
    pub fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    /// How many have yet to be removed.
    pub fn count(&self) -> usize {
        self.running.len() + self.waiting.len() + self.removing.len()
    }

    /// Whether `tick` has nothing more to do.
    pub fn is_settled(&self) -> bool {
        self.is_abandoned || self.waiting.is_empty() && self.removing.is_empty()
    }
}

/// The warden's part: removes every container in the records, whose children it has just killed.
pub fn remove_recorded(records: File) -> io::Result<()> {
    let mut containers = Containers::new(None, sys::RELEASED_TAG);
    let recorded = Records::read(records)?.into_iter();
    containers.waiting.extend(recorded.map(|container| (container, true, Held::default())));
    while containers.tick(Instant::now()).is_some() {
        std::thread::sleep(POLL);
        while let Ok(Some(pid)) = sys::peek_ended_child() {
            containers.handle_exit(pid, wait_for_exit(pid));
        }
    }
    Ok(())
}
