//! Starts, stops and reaps children. Only the main thread uses it, and nothing else may reap.
//!
//! It must never signal a group whose leader has been reaped: from then on the kernel can give the
//! group's number to another process.

mod containers;
mod launch;
mod pid;
mod strays;
mod tags;
#[cfg(test)]
mod tests;
mod warden;

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use containers::Containers;
use foldhash::{HashMap, HashSet};
use rustix::process::Signal;

use crate::config::Launch;
use crate::sys;
pub use launch::{Pipes, check_launch, find_program};
pub use pid::Exit;
use pid::{GRACE, kill_one, signal_group, wait_for_exit};
use strays::Strays;
use tags::Tags;
pub use warden::warden;
use warden::{FindProgram, Warden};

/// A child can make orphans as fast as we reap them, so one call reaps no more than this.
const REAPS_PER_CALL: usize = 256;

/// How far the stopping of a child has gone.
#[derive(Clone, Copy, PartialEq)]
enum StopStage {
    Running,
    /// Its input is closed, and it gets TERM at this time.
    InputClosed(Instant),
    /// It has had TERM, and gets KILL at this time.
    Terminated(Instant),
    Killed,
}

struct Child {
    pid: u32,
    tag: u64,
    stage: StopStage,
    /// Its index in the warden's table of groups.
    table_index: usize,
    /// Its sandbox's home, which goes when the child does.
    _scratch: Option<super::confine::Scratch>,
}

pub struct Processes {
    children: HashMap<u64, Child>,
    ids: HashMap<u32, u64>,
    deadlines: BTreeSet<(Instant, u64)>,
    /// Children that we had before we started any, such as the `tee` of `2> >(tee log)`.
    inherited: HashSet<u32>,
    /// The last process that an upgrade started, and how it ended.
    successor: Option<(u32, Option<Exit>)>,
    /// Once that has taken over, the orphans that we adopt may be its own successors.
    spares_orphans: bool,
    has_more_to_reap: bool,
    strays: Strays,
    containers: Containers,
    warden: Warden,
}

impl Processes {
    pub fn new() -> io::Result<Processes> {
        Processes::with_warden(sys::own_image)
    }

    fn with_warden(program: FindProgram) -> io::Result<Processes> {
        let adopts = sys::adopt_orphans().unwrap_or_else(|error| {
            log::warn!("cannot adopt the processes that children leave behind: {error}");
            false
        });
        let (tags, inherited) = (Tags::random(), own_children().into_iter().collect());
        let (mut strays, warden) = (Strays::new(tags, adopts), Warden::new(program, tags));
        // The commands that remove containers share a tag that is spared to the end.
        let (remover_tag, ()) = strays.tag(|_| Ok(()))?;
        Ok(Processes {
            children: HashMap::default(),
            ids: HashMap::default(),
            deadlines: BTreeSet::new(),
            inherited,
            successor: None,
            spares_orphans: false,
            has_more_to_reap: false,
            strays,
            containers: Containers::new(warden.containers(), remover_tag),
            warden,
        })
    }

    /// Starts a child in a process group of its own. `id` names it from here on.
    pub fn spawn(
        &mut self,
        id: u64,
        launch: &Launch,
        extra_env: &[(String, String)],
    ) -> io::Result<Pipes> {
        let start = |launch: &Launch| self.strays.tag(|tag| launch::start(launch, extra_env, tag));
        let (tag, (pipes, _scratch)) = self.containers.spawn(id, launch, extra_env, start)?;
        let table_index = self.warden.add_group(pipes.pid);
        self.children.insert(
            id,
            Child { pid: pipes.pid, tag, stage: StopStage::Running, table_index, _scratch },
        );
        self.ids.insert(pipes.pid, id);
        Ok(pipes)
    }

    /// Whether a container must be removed before this launch can succeed. Ask again after `tick`.
    pub fn must_wait(&self, launch: &Launch) -> bool {
        self.containers.is_in_the_way_of(launch)
    }

    /// The child will be stopped once its calls have ended, so its container is worth waiting for.
    pub fn retire(&mut self, id: u64) {
        self.containers.child_leaving(id);
    }

    /// Waits no longer for containers to be removed, and leaves them to the warden.
    pub fn abandon_containers(&mut self) {
        self.containers.abandon();
    }

    /// Starts the process that is to take this one's place, and gives its pid.
    pub fn spawn_successor(&mut self, command: &mut std::process::Command) -> io::Result<u32> {
        let pid = sys::spawn(command)?.id();
        self.successor = Some((pid, None));
        Ok(pid)
    }

    pub fn successor_exit(&self) -> Option<Exit> {
        self.successor?.1
    }

    /// Its warden then ends its children.
    pub fn kill_successor(&mut self) {
        if let Some((pid, None)) = self.successor.take() {
            kill_one(pid);
        }
    }

    /// Lets the successor outlive this process.
    pub fn release_successor(&mut self) {
        (self.successor, self.spares_orphans) = (None, true);
    }

    /// Begins to stop a child whose input has been closed. Unless it exits in time, `tick` sends it
    /// TERM and then KILL.
    pub fn stop(&mut self, id: u64, now: Instant) {
        if self.children.get(&id).is_some_and(|child| child.stage == StopStage::Running) {
            self.set_stage(id, StopStage::InputClosed(now + GRACE));
        }
    }

    pub fn kill(&mut self, id: u64) {
        self.set_stage(id, StopStage::Killed);
    }

    /// For when standpipe must stop at once: from here on, strays get no time to exit either.
    pub fn kill_all(&mut self) {
        for id in self.children.keys().copied().collect::<Vec<_>>() {
            self.kill(id);
        }
        self.strays.hurry();
    }

    /// Reaps processes that have ended, and returns those that `spawn` started.
    pub fn reap(&mut self) -> Vec<(u64, Exit)> {
        let mut exits = Vec::new();
        self.has_more_to_reap = true;
        for _ in 0..REAPS_PER_CALL {
            let Ok(Some(pid)) = sys::peek_ended_child() else {
                self.has_more_to_reap = false;
                break;
            };
            let id = self.ids.remove(&pid);
            if let Some(id) = id {
                // Kill the rest of its group, which could hold its pipes open for ever.
                self.kill(id);
                if let Some(child) = self.children.remove(&id) {
                    self.warden.remove_group(child.table_index);
                }
            } else {
                self.strays.orphan_exited();
            }
            let exit = wait_for_exit(pid);
            match id {
                Some(id) => self.containers.child_reaped(id, exit),
                None => self.containers.handle_exit(pid, exit),
            }
            exits.extend(id.map(|id| (id, exit)));
            self.inherited.remove(&pid);
            if self.successor == Some((pid, None)) {
                self.successor = Some((pid, Some(exit)));
            }
            self.warden.handle_exit(pid, exit);
        }
        exits
    }

    /// Sets the least time between searches for what children have left behind. One search serves
    /// all the children that have ended since the last.
    pub fn set_sweep_pause(&mut self, pause: Duration) {
        self.strays.set_least_pause(pause);
    }

    /// Whether `reap` stopped early. No SIGCHLD will come for the rest.
    pub fn has_more_to_reap(&self) -> bool {
        self.has_more_to_reap
    }

    /// Sends the signals that are due, and returns when it must next be called.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(due, _)| *due <= now) {
            match self.children[&id].stage {
                StopStage::InputClosed(_) => self.set_stage(id, StopStage::Terminated(now + GRACE)),
                _ => self.kill(id),
            }
        }
        let signal = self.deadlines.first().map(|&(due, _)| due);
        let reap = self.has_more_to_reap.then_some(now);
        let (strays, containers) = (self.strays.tick(now), self.containers.tick(now));
        [signal, reap, strays, containers, self.warden.tick(now)].into_iter().flatten().min()
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_empty() && !self.has_leftovers()
    }

    /// Whether `tick` has still to look for, kill or remove what children have left behind.
    pub fn has_leftovers(&self) -> bool {
        !(self.strays.is_settled() && self.containers.is_settled())
    }

    fn set_stage(&mut self, id: u64, stage: StopStage) {
        let Some(child) = self.children.get_mut(&id) else { return };
        if let StopStage::InputClosed(due) | StopStage::Terminated(due) = child.stage {
            self.deadlines.remove(&(due, id));
        }
        child.stage = stage;
        self.containers.child_leaving(id);
        if let StopStage::InputClosed(due) | StopStage::Terminated(due) = stage {
            self.deadlines.insert((due, id));
        }
        match stage {
            StopStage::Running | StopStage::InputClosed(_) => return,
            StopStage::Terminated(_) => {
                signal_group(child.pid, Signal::TERM);
                // A process that was paused cannot act on TERM.
                signal_group(child.pid, Signal::CONT);
            }
            StopStage::Killed => {
                signal_group(child.pid, Signal::KILL);
                // The child itself may have moved to another group.
                kill_one(child.pid);
            }
        }
        self.strays.end(child.tag, child.pid);
    }
}

impl Drop for Processes {
    /// Kills every process that we started or adopted, and every stray, but none that a relay has
    /// released. It loops, because each one that dies may leave more orphans.
    fn drop(&mut self) {
        self.kill_all();
        match (self.containers.count(), self.warden.pid()) {
            (0, _) => self.warden.stop(),
            // It is spared, and takes over when its pipe closes.
            (count, Some(warden)) => {
                log::info!("the warden will remove the containers that are left: {count}");
                self.inherited.insert(warden);
            }
            (count, None) => {
                log::warn!("containers are left, with no warden to remove them: {count}")
            }
        }
        // A process that is stuck in the kernel must not keep us from exiting.
        let deadline = Instant::now() + GRACE;
        loop {
            self.reap();
            let mut left = if self.spares_orphans { Vec::new() } else { own_children() };
            left.extend(self.ids.keys());
            let released = if left.is_empty() { Vec::new() } else { sys::released() };
            left.retain(|pid| !self.inherited.contains(pid) && !released.contains(pid));
            let had_strays = self.strays.kill_unadopted();
            if left.is_empty() && !had_strays || Instant::now() > deadline {
                return;
            }
            left.into_iter().for_each(kill_one);
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// The pids of all our child processes, including adopted ones.
fn own_children() -> Vec<u32> {
    if sys::peek_ended_child().is_err() {
        return Vec::new();
    }
    let all = sys::processes().unwrap_or_default().into_iter();
    let own = std::process::id();
    all.filter(|process| process.parent == own).map(|process| process.pid).collect()
}
