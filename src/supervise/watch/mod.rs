//! `watch`: a thread looks at the servers' sources, and asks the main thread for a restart once they
//! have changed and then stayed as they are. Looking works on every file system and holds no
//! descriptor. The more files there are the less often it looks, and with none it sleeps.

mod scan;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use crate::config::Server;
use crate::reactor::{Command, Shared, SupervisorMsg};
use crate::route::Plan;
use scan::{MAX_NAMES, Scan};

/// The time between two looks, and what each name that is looked at adds to it.
const PERIOD: Duration = Duration::from_millis(500);
const PERIOD_PER_NAME: Duration = Duration::from_micros(500);
/// How long files must stay as they are after a change.
const QUIET: Duration = Duration::from_millis(300);
/// After this many looks in a row that found a change, the user is told why nothing restarts.
const RESTLESS: u32 = 30;

/// The servers that watch each list of globs.
type Wanted = BTreeMap<Vec<PathBuf>, Vec<Arc<Server>>>;

/// The main thread's end. The thread starts with the first server that watches anything.
#[derive(Default)]
pub struct Watcher(Option<Sender<(Wanted, SystemTime)>>);

impl Watcher {
    /// Call it before the plan's children start.
    pub fn follow(&mut self, plan: &Plan, shared: &Arc<Shared>) {
        let mut wanted = Wanted::new();
        for server in plan.config.servers.iter().filter(|server| !server.watch.is_empty()) {
            wanted.entry(server.watch.clone()).or_default().push(server.clone());
        }
        if self.0.is_none() && !wanted.is_empty() {
            let ((sender, plans), shared) = (crossbeam_channel::unbounded(), shared.clone());
            match std::thread::Builder::new()
                .name("watch".into())
                .spawn(move || run(&plans, &shared))
            {
                Ok(_) => self.0 = Some(sender),
                Err(error) => log::error!("cannot start a thread (watch, ulimit -u): {error}"),
            }
        }
        if let Some(sender) = &self.0 {
            let _ = sender.send((wanted, SystemTime::now()));
        }
    }
}

fn run(plans: &Receiver<(Wanted, SystemTime)>, shared: &Shared) {
    let mut all = BTreeMap::<Vec<PathBuf>, Sources>::new();
    loop {
        let received = match all.values().map(|sources| sources.due).min() {
            Some(due) => plans.recv_deadline(due),
            None => plans.recv().map_err(Into::into),
        };
        match received {
            Ok((wanted, since)) => {
                all.retain(|globs, _| wanted.contains_key(globs));
                for (globs, servers) in wanted {
                    let new = |globs: &Vec<_>| Sources::new(globs, servers.clone(), since);
                    all.entry(globs).or_insert_with_key(new).servers.clone_from(&servers);
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let now = Instant::now();
        let due = all.iter_mut().filter(|(_, sources)| sources.due <= now);
        let slugs: Vec<_> = due.flat_map(|(globs, sources)| sources.look(globs)).collect();
        if !slugs.is_empty() {
            let (unheard, _) = crossbeam_channel::bounded(1);
            shared.supervisor.send(SupervisorMsg::Command(Command::Restart(slugs, unheard)));
        }
    }
}

/// The files that one list of globs matches.
struct Sources {
    servers: Vec<Arc<Server>>,
    last: Scan,
    /// The first file to have changed since the last restart.
    changed: Option<PathBuf>,
    /// How many looks in a row have found a change.
    streak: u32,
    due: Instant,
}

impl Sources {
    /// A child may have started at `since`, and read a file before we first see it.
    fn new(globs: &[PathBuf], servers: Vec<Arc<Server>>, since: SystemTime) -> Sources {
        let (last, due) = (Scan::default(), Instant::now() + QUIET);
        let mut sources = Sources { servers, last, changed: None, streak: 0, due };
        sources.keep(Scan::new(globs), globs);
        sources.changed = sources.last.written_since(since);
        for &index in &sources.last.unmatched {
            sources.warn(format_args!("{:?} matches no file yet", globs[index]));
        }
        sources
    }

    fn warn(&self, text: std::fmt::Arguments) {
        self.servers.first().inspect(|first| log::warn!("server {:?}: {text} (watch)", first.name));
    }

    fn keep(&mut self, scan: Scan, globs: &[PathBuf]) {
        for &index in scan.cut.iter().filter(|index| !self.last.cut.contains(index)) {
            self.warn(format_args!(
                "{:?} leads to over {MAX_NAMES} names, and only the nearest are watched: narrow it",
                globs[index]
            ));
        }
        self.last = scan;
    }

    /// Returns the slugs of the servers that must now restart.
    fn look(&mut self, globs: &[PathBuf]) -> Vec<String> {
        let scan = Scan::new(globs);
        let (change, period) =
            (scan.change_since(&self.last), PERIOD + PERIOD_PER_NAME * scan.cost as u32);
        self.keep(scan, globs);
        self.streak = if change.is_some() { self.streak.saturating_add(1) } else { 0 };
        self.due =
            Instant::now() + if (1..RESTLESS).contains(&self.streak) { QUIET } else { period };
        if let Some(path) = change {
            if self.streak == RESTLESS {
                self.warn(format_args!("no restart while {path:?} keeps changing"));
            }
            self.changed.get_or_insert(path);
            return Vec::new();
        }
        let Some(path) = self.changed.take() else { return Vec::new() };
        for server in &self.servers {
            log::info!("server {:?}: {path:?} has changed (watch)", server.name);
        }
        self.servers.iter().map(|server| server.slug.clone()).collect()
    }
}
