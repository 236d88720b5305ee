//! Starts, stops and reaps children. It is the one reaper, and belongs to the main thread.
//!
//! A group is signalled only while its leader is unreaped: until then the kernel cannot give
//! its number to another process.

mod launch;
#[cfg(test)]
mod tests;
mod warden;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fmt, io};

use foldhash::HashMap;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

use crate::config::Launch;
use crate::sys;
pub use launch::find_program;
use warden::Warden;
pub use warden::warden;

/// How long a child has to exit once its input is closed, and again after TERM.
const GRACE: Duration = Duration::from_secs(2);

/// Our ends of a child's pipes: non-blocking, and closed on exec.
pub struct Pipes {
    pub pid: u32,
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.code, self.signal) {
            (Some(code), _) => write!(f, "exit status {code}"),
            (None, Some(signal)) => write!(f, "signal {signal}"),
            (None, None) => f.write_str("an unknown status"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    /// Its input is closed. TERM is due then.
    Closed(Instant),
    /// KILL is due then.
    Terminated(Instant),
    Killed,
}

struct Child {
    pid: u32,
    stage: Stage,
    /// Its place in the warden's ledger.
    entry: usize,
}

pub struct Processes {
    children: HashMap<u64, Child>,
    ids: HashMap<u32, u64>,
    deadlines: BTreeSet<(Instant, u64)>,
    /// Children that we had before we started any, such as the `tee` of `2> >(tee log)`.
    inherited: Vec<u32>,
    warden: Warden,
}

impl Processes {
    pub fn new() -> io::Result<Processes> {
        Processes::with_warden(std::env::current_exe())
    }

    fn with_warden(program: io::Result<PathBuf>) -> io::Result<Processes> {
        if let Err(error) = sys::adopt_orphans() {
            log::warn!("cannot adopt the processes that children leave behind: {error}");
        }
        Ok(Processes {
            children: HashMap::default(),
            ids: HashMap::default(),
            deadlines: BTreeSet::new(),
            inherited: own_children(),
            warden: Warden::new(program),
        })
    }

    /// Starts a child in a process group of its own. `id` names it from here on.
    pub fn spawn(
        &mut self,
        id: u64,
        launch: &Launch,
        extra_env: &[(String, String)],
    ) -> io::Result<Pipes> {
        let pipes = launch::start(launch, extra_env)?;
        let entry = self.warden.watch(pipes.pid);
        self.children.insert(id, Child { pid: pipes.pid, stage: Stage::Running, entry });
        self.ids.insert(pipes.pid, id);
        Ok(pipes)
    }

    /// Gives a child whose input has been closed time to exit. `tick` does the rest.
    pub fn stop(&mut self, id: u64, now: Instant) {
        if self.children.get(&id).is_some_and(|child| child.stage == Stage::Running) {
            self.enter(id, Stage::Closed(now + GRACE));
        }
    }

    pub fn kill(&mut self, id: u64) {
        self.enter(id, Stage::Killed);
    }

    pub fn kill_all(&mut self) {
        for id in self.children.keys().copied().collect::<Vec<_>>() {
            self.kill(id);
        }
    }

    /// Collects every process that has ended, and returns those that `spawn` started.
    pub fn reap(&mut self) -> Vec<(u64, Exit)> {
        let mut exits = Vec::new();
        while let Ok(Some(pid)) = sys::peek_ended_child() {
            let id = self.ids.remove(&pid);
            if let Some(id) = id {
                // What is left of its group could hold its pipes open for ever.
                self.kill(id);
                if let Some(child) = self.children.remove(&id) {
                    self.warden.forget(child.entry);
                }
            }
            let exit = collect(pid);
            exits.extend(id.map(|id| (id, exit)));
            self.inherited.retain(|&other| other != pid);
            self.warden.notice_exit(pid, exit);
        }
        exits
    }

    /// Sends the signals that are due, and returns when it must next be called.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(due, _)| *due <= now) {
            match self.children[&id].stage {
                Stage::Closed(_) => self.enter(id, Stage::Terminated(now + GRACE)),
                _ => self.kill(id),
            }
        }
        self.deadlines.first().map(|&(due, _)| due).into_iter().chain(self.warden.tick(now)).min()
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_empty()
    }

    fn enter(&mut self, id: u64, stage: Stage) {
        let Some(child) = self.children.get_mut(&id) else { return };
        if let Stage::Closed(due) | Stage::Terminated(due) = child.stage {
            self.deadlines.remove(&(due, id));
        }
        child.stage = stage;
        if let Stage::Closed(due) | Stage::Terminated(due) = stage {
            self.deadlines.insert((due, id));
        }
        match stage {
            Stage::Running | Stage::Closed(_) => {}
            Stage::Terminated(_) => {
                signal_group(child.pid, Signal::TERM);
                // A process that was paused cannot act on TERM.
                signal_group(child.pid, Signal::CONT);
            }
            Stage::Killed => {
                signal_group(child.pid, Signal::KILL);
                // A leader may have moved to another group.
                kill_one(child.pid);
            }
        }
    }
}

impl Drop for Processes {
    /// Kills whatever we started or adopted. Each death may hand us more orphans.
    fn drop(&mut self) {
        self.kill_all();
        self.warden.dismiss();
        // A process that is stuck in the kernel must not keep us from exiting.
        let deadline = Instant::now() + GRACE;
        loop {
            self.reap();
            let mut left = own_children();
            left.extend(self.ids.keys());
            left.retain(|pid| !self.inherited.contains(pid));
            if left.is_empty() || Instant::now() > deadline {
                return;
            }
            left.into_iter().for_each(kill_one);
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn own_children() -> Vec<u32> {
    if sys::peek_ended_child().is_err() {
        return Vec::new();
    }
    let all = sys::processes().unwrap_or_default().into_iter();
    let own = std::process::id();
    all.filter(|process| process.parent == own).map(|process| process.pid).collect()
}

/// Reaps a child that has ended, or is about to.
fn collect(pid: u32) -> Exit {
    let wait = || waitpid(Pid::from_raw(pid as i32), WaitOptions::empty());
    let status = rustix::io::retry_on_intr(wait).ok().flatten().map(|(_, status)| status);
    Exit {
        code: status.and_then(|status| status.exit_status()),
        signal: status.and_then(|status| status.terminating_signal()),
    }
}

fn signal_group(leader: u32, signal: Signal) {
    // To `kill`, group 1 means every process.
    if let Some(leader) = Pid::from_raw(leader as i32).filter(|pid| !pid.is_init()) {
        let _ = kill_process_group(leader, signal);
    }
}

fn kill_one(pid: u32) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        let _ = kill_process(pid, Signal::KILL);
    }
}
