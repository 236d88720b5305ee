//! Ends strays: the descendants of a child that have left its process group, as a daemon does.
//!
//! A sweep of the system's processes finds them by their tags. No pid is kept from one sweep to the
//! next, and a process with the tag of a child that is still wanted is never signalled.

use std::io;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use rustix::process::Signal;

use super::pid::{GRACE, group_of};
use super::tags::Tags;
use crate::sys;

/// The pause after a sweep is at least this many times as long as the sweep, so that sweeps take
/// little of the main thread however many processes there are.
const PAUSE_PER_SWEEP: u32 = 50;

/// A sweep during which standpipe was paused or kept off the CPU only seems to have been long.
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// How often strays that have had a signal are looked for, where their exits are not reported to us.
const WATCH_EVERY: Duration = Duration::from_millis(20);

/// A child that has been signalled or has exited, and may have strays.
#[derive(Default)]
struct Ending {
    /// Its group, whose members have had their signals.
    group: Option<u32>,
    /// Set once its strays have had TERM.
    kill_at: Option<Instant>,
}

pub struct Strays {
    tags: Tags,
    last_tag: u64,
    /// The tags of the children whose processes are left alone.
    spared: HashSet<u64>,
    ending: HashMap<u64, Ending>,
    /// Whether the system keeps tags and shows us its processes.
    can_sweep: bool,
    /// Whether an orphan becomes our child, so that we hear of its exit.
    adopts: bool,
    /// Something has ended since the last sweep.
    is_stale: bool,
    has_failed: bool,
    /// standpipe is stopping at once, so there is no TERM.
    is_hurried: bool,
    has_logged: bool,
    next_kill: Option<Instant>,
    swept_at: Option<Instant>,
    sweep_took: Duration,
    least_pause: Duration,
}

impl Strays {
    pub fn new(tags: Tags, adopts: bool) -> Strays {
        let can_sweep = sys::check_tags(tags.first()).inspect_err(|error| {
            log::warn!("a daemon that a child starts will outlive that child: {error}");
        });
        Strays {
            tags,
            last_tag: tags.first(),
            spared: HashSet::default(),
            ending: HashMap::default(),
            can_sweep: can_sweep.is_ok(),
            adopts,
            is_stale: false,
            has_failed: false,
            is_hurried: false,
            has_logged: false,
            next_kill: None,
            swept_at: None,
            sweep_took: Duration::ZERO,
            least_pause: Duration::ZERO,
        }
    }

    pub fn set_least_pause(&mut self, pause: Duration) {
        self.least_pause = pause;
    }

    /// Runs `spawn`, which must give its process the tag, and returns that tag.
    pub fn tag<T>(&mut self, spawn: impl FnOnce(u64) -> io::Result<T>) -> io::Result<(u64, T)> {
        let mut tag = self.tags.after(self.last_tag);
        while self.spared.contains(&tag) || self.ending.contains_key(&tag) {
            tag = self.tags.after(tag);
        }
        self.last_tag = tag;
        let spawned = spawn(tag)?;
        self.spared.insert(tag);
        Ok((tag, spawned))
    }

    /// A child's group has been signalled. Its strays get TERM at the next sweep, and then KILL.
    pub fn end(&mut self, tag: u64, group: u32) {
        self.spared.remove(&tag);
        if self.can_sweep {
            self.ending.entry(tag).or_default().group = Some(group);
            self.is_stale = true;
        }
    }

    /// A process that we adopted has ended. It may have been the last stray, or left new ones.
    pub fn orphan_exited(&mut self) {
        self.is_stale |= !self.ending.is_empty();
    }

    pub fn hurry(&mut self) {
        self.is_hurried = true;
        self.is_stale |= !self.ending.is_empty();
    }

    /// Kills at once the strays that would never become our children. Returns whether it found any.
    pub fn kill_unadopted(&self) -> bool {
        if self.adopts || !self.can_sweep {
            return false;
        }
        let found = self.find().unwrap_or_default();
        found.iter().for_each(|&(pid, tag)| sys::signal_tagged(pid, tag, Signal::KILL));
        !found.is_empty()
    }

    /// Whether every stray that can be found has ended or has had KILL.
    pub fn is_settled(&self) -> bool {
        self.has_failed || !self.is_stale && self.next_kill.is_none()
    }

    /// Sweeps if that is due, and returns when it must next be called.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        if self.next_sweep(now)? <= now {
            let began = Instant::now();
            let found = self.find();
            (self.swept_at, self.sweep_took) = (Some(now), began.elapsed());
            (self.is_stale, self.has_failed) = (found.is_err(), found.is_err());
            match found {
                Ok(found) => self.signal(found, now),
                // Out of descriptors. The tags will still be there for a later sweep.
                Err(_) => self.ending.retain(|_, ending| ending.kill_at.is_some()),
            }
        }
        self.next_sweep(now)
    }

    fn find(&self) -> io::Result<Vec<(u32, u64)>> {
        sys::tagged(&|tag| self.tags.contains(tag) && !self.spared.contains(&tag))
    }

    fn next_sweep(&self, now: Instant) -> Option<Instant> {
        // One that outlasts KILL, as a zombie does, is not watched for ever.
        let is_watched =
            |at| self.ending.values().filter_map(|it| it.kill_at).any(|it| it + GRACE > at);
        let watch = self.swept_at.filter(|&at| !self.adopts && is_watched(at));
        let watch = watch.map(|at| at + WATCH_EVERY);
        let due =
            if self.is_stale { now } else { watch.into_iter().chain(self.next_kill).min()? };
        let pause = (self.sweep_took * PAUSE_PER_SWEEP).min(MAX_PAUSE).max(self.least_pause);
        Some(self.swept_at.map_or(due, |at| due.max(at + pause)))
    }

    fn signal(&mut self, found: Vec<(u32, u64)>, now: Instant) {
        let before = std::mem::take(&mut self.ending);
        for (pid, tag) in found {
            let &Ending { group, kill_at } = before.get(&tag).unwrap_or(&Ending::default());
            if group.is_some() && group_of(pid) == group {
                self.ending.entry(tag).or_insert(Ending { group, kill_at });
                continue;
            }
            // What a stray starts after its TERM may be its way of tidying up, so it gets no TERM.
            let is_first = kill_at.is_none();
            let kill_at = if self.is_hurried { now } else { kill_at.unwrap_or(now + GRACE) };
            if kill_at <= now {
                sys::signal_tagged(pid, tag, Signal::KILL);
            } else if is_first {
                self.log(pid);
                sys::signal_tagged(pid, tag, Signal::TERM);
                sys::signal_tagged(pid, tag, Signal::CONT);
            }
            self.ending.insert(tag, Ending { group, kill_at: Some(kill_at) });
        }
        let kills = self.ending.values().filter_map(|ending| ending.kill_at);
        self.next_kill = kills.filter(|&at| at > now).min();
    }

    /// An envelope's child may leave one at every request, so only the first is news.
    fn log(&mut self, pid: u32) {
        let is_news = !std::mem::replace(&mut self.has_logged, true);
        let level = if is_news { log::Level::Info } else { log::Level::Debug };
        log::log!(level, "ending process {pid}, because the child that started it is ending");
    }
}
