//! The main thread: it starts the loops, spawns and reaps for them, and answers signals.

mod control;
mod daemon;
mod handover;
mod list_cache;
mod logins;
mod process;
mod reloads;
mod spawner;
mod start;
mod start_queue;
mod watch;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use control::protocol;
use crossbeam_channel::Receiver;
use daemon::{Daemon, Placed};
use list_cache::ListCache;
pub use list_cache::forget_lists;
use mio::{Events, Poll};
pub use process::{Exit, Processes, find_program, warden};
pub use reloads::Reread;
use reloads::{Answer, Reader, Reloads};
use signal_hook::consts::{SIGCHLD, SIGHUP};
use spawner::Spawner;

use crate::config::Config;
use crate::reactor::{Command, DaemonMsg, LoopMsg, ShareMsg, Shared, SupervisorMsg};
use crate::route::Plan;
use crate::{observe, sys};

/// After a signal, how long stdout has to take the last replies, and a killed child to go.
const OUTPUT_WAIT: Duration = Duration::from_secs(1);

/// Time enough to close a child's stdin, and to send it TERM and then KILL.
const CHILD_WAIT: Duration = Duration::from_secs(10);

/// Why `serve` could not run.
pub enum Failure {
    Config(String),
    Unavailable(String),
}

/// Serves until a signal or the end of stdin. `preface` is what has been read from stdin already.
pub fn serve(config: Config, reload: Reader, preface: Vec<u8>) -> Result<(), Failure> {
    run(start::start(config, preface)?, reload)
}

/// Is the daemon that `share` has started, until it has no client and no child.
pub fn daemon() -> Result<(), Failure> {
    let (daemon, config) = Daemon::detach()
        .map_err(|error| Failure::Unavailable(format!("only share starts the daemon: {error}")))?;
    let (mut supervisor, threads) = start::start(config, Vec::new())?;
    supervisor.daemon = Some(daemon);
    run((supervisor, threads), &|| Err("the daemon has no config file".to_owned()))
}

fn run(
    (mut supervisor, threads): (Supervisor, Vec<JoinHandle<()>>),
    reload: Reader,
) -> Result<(), Failure> {
    sys::notify("READY=1");
    supervisor.run(reload);
    supervisor.tell_all(|| LoopMsg::Exit);
    threads.into_iter().for_each(|thread| drop(thread.join()));
    supervisor.failure.take().map_or(Ok(()), |cause| Err(Failure::Unavailable(cause)))
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Serving,
    /// With the loops that are not yet quiet.
    Draining(usize),
    /// With the loops that have not yet stopped.
    Stopping(usize),
}

struct Supervisor {
    poll: Poll,
    signals: start::Signals,
    messages: Receiver<SupervisorMsg>,
    shared: Arc<Shared>,
    plan: Arc<Plan>,
    spawner: Spawner,
    list_cache: ListCache,
    watcher: watch::Watcher,
    logins: logins::Logins,
    reloads: Reloads,
    stage: Stage,
    /// When the stage is cut short. The end of stdin sets none: each call has its own timeout.
    deadline: Option<Instant>,
    signalled: bool,
    output_open: bool,
    /// When to exit even though a child lives on, as one that is stuck in the kernel does.
    give_up: Option<Instant>,
    failure: Option<String>,
    daemon: Option<Daemon>,
    /// Last, so that the socket is there until the children have gone.
    control: Option<control::Control>,
}

impl Supervisor {
    fn run(&mut self, reload: Reader) {
        let (mut events, mut wake) = (Events::with_capacity(4), Some(Instant::now()));
        while !(self.stage == Stage::Stopping(0) && self.spawner.is_empty() && !self.output_open) {
            let timeout = wake.map(|at| at.saturating_duration_since(Instant::now()));
            // With a valid poll, the only error is an interruption.
            let _ = self.poll.poll(&mut events, timeout);
            for signal in self.signals.pending() {
                match signal {
                    SIGCHLD => self.spawner.reap(),
                    SIGHUP => self.reload(None, reload),
                    _ => self.interrupt(),
                }
            }
            self.shared.supervisor.was_woken();
            // Only those that are here now, so that a stream of them keeps no signal waiting.
            for _ in 0..self.messages.len() {
                self.messages.try_recv().into_iter().for_each(|it| self.receive(it, reload));
            }
            if self.deadline.take_if(|at| *at <= Instant::now()).is_some() {
                self.cut_short();
            }
            if self.give_up.take_if(|at| *at <= Instant::now()).is_some() {
                self.spawner.abandon();
            }
            let daemon = self.tend_daemon();
            wake = [self.spawner.tick(), self.deadline, self.give_up, daemon]
                .into_iter()
                .flatten()
                .min();
        }
    }

    /// Takes new clients and drops unused servers. Returns when it must next be called.
    fn tend_daemon(&mut self) -> Option<Instant> {
        let daemon = self.daemon.as_mut().filter(|_| self.stage == Stage::Serving)?;
        for arrival in daemon.take_arrivals(self.poll.registry()) {
            self.shared.loops[0].send(LoopMsg::Share(ShareMsg::Arrived(Box::new(arrival))));
        }
        let (config, wake) = (daemon.expire(&self.plan), daemon.wake_at());
        match config {
            _ if daemon.is_unused() => self.drain(),
            Some(config) => self.set_plan(Plan::new(config, Some(&self.plan))),
            None => {}
        }
        wake
    }

    fn place_client(&mut self, message: DaemonMsg) {
        let placed = self.daemon.as_mut().and_then(|daemon| daemon.receive(message, &self.plan));
        let Some(Placed { client, slug, config }) = placed else { return };
        if let Some(config) = config {
            self.set_plan(Plan::new(config, Some(&self.plan)));
        }
        if let Some(server) = self.plan.named(&slug) {
            self.shared.loops[0].send(LoopMsg::Share(ShareMsg::Placed(client, server.endpoint)));
        }
    }

    fn receive(&mut self, message: SupervisorMsg, reload: Reader) {
        self.daemon.iter_mut().for_each(|daemon| daemon.observe(&message));
        match (message, self.stage) {
            (SupervisorMsg::Spawn(child, server, env), _) => {
                self.spawner.request(child, server, env)
            }
            (SupervisorMsg::Ready(child), _) => self.spawner.ready(child),
            (SupervisorMsg::Stop(child), _) => self.spawner.stop(child),
            (SupervisorMsg::Kill(child), _) => self.spawner.kill(child),
            (SupervisorMsg::Save(save), _) => self.list_cache.save(save),
            (SupervisorMsg::Quiet, Stage::Draining(1)) => self.stop(),
            (SupervisorMsg::Quiet, Stage::Draining(left)) => self.stage = Stage::Draining(left - 1),
            (SupervisorMsg::Stopped, Stage::Stopping(left)) => {
                self.stage = Stage::Stopping(left - 1)
            }
            (SupervisorMsg::Quiet | SupervisorMsg::Stopped, _) => {}
            (SupervisorMsg::OutputFailed(cause), _) => self.failure = Some(cause),
            (SupervisorMsg::Command(command), _) => self.obey(command, reload),
            (SupervisorMsg::Reread(config), Stage::Serving) => {
                self.end_reload(config);
                self.begin_reload(reload);
            }
            (SupervisorMsg::Reread(_), _) => self.reloads = Reloads::default(),
            (SupervisorMsg::Daemon(message), _) => self.place_client(message),
            (SupervisorMsg::InputEnded, _) => self.drain(),
            (SupervisorMsg::OutputEnded, _) => {
                self.output_open = false;
                self.stop();
            }
        }
    }

    fn obey(&mut self, command: Command, reload: Reader) {
        match command {
            Command::Plan(answer) => drop(answer.send(self.plan.clone())),
            Command::Restart(slugs, answer) if self.stage == Stage::Serving => {
                self.set_plan(self.plan.restarting(&slugs));
                let restarted = slugs.iter().filter_map(|slug| self.plan.named(slug).cloned());
                let restarted: Vec<_> = restarted.collect();
                for backend in &restarted {
                    log::info!("server {:?}: restarting", backend.spec.name);
                    self.spawner.hand_over(&backend.spec.slug);
                }
                let _ = answer.send(restarted);
            }
            Command::Reload(answer) => self.reload(Some(answer), reload),
            // Only a second signal cuts calls short.
            Command::Stop if !self.signalled => self.interrupt(),
            Command::Restart(..) | Command::Stop => {}
        }
    }

    fn tell_all(&self, message: impl Fn() -> LoopMsg) {
        self.shared.loops.iter().for_each(|mailbox| mailbox.send(message()));
    }

    fn interrupt(&mut self) {
        if std::mem::replace(&mut self.signalled, true) {
            log::warn!("stopping now");
            self.stop();
            self.give_up = Some(Instant::now() + OUTPUT_WAIT);
            return self.spawner.kill_all();
        }
        log::info!("stopping once calls in flight have finished; a second signal stops at once");
        let stopping = matches!(self.stage, Stage::Stopping(_));
        let wait = if stopping { OUTPUT_WAIT } else { self.plan.config.drain_timeout };
        self.deadline = Some(Instant::now() + wait);
        self.drain();
    }

    fn cut_short(&mut self) {
        if let Stage::Stopping(_) = self.stage {
            self.output_open = false;
        } else {
            let limit = humantime::format_duration(self.plan.config.drain_timeout);
            log::warn!("ending the calls that are still in flight after {limit} (drain-timeout)");
            self.stop();
        }
    }

    fn drain(&mut self) {
        if self.stage == Stage::Serving {
            sys::notify("STOPPING=1");
            self.daemon.iter_mut().for_each(Daemon::close);
            self.stage = Stage::Draining(self.shared.loops.len());
            self.tell_all(|| LoopMsg::Drain);
        }
    }

    fn stop(&mut self) {
        if !matches!(self.stage, Stage::Stopping(_)) {
            self.stage = Stage::Stopping(self.shared.loops.len());
            self.deadline = self.signalled.then(|| Instant::now() + OUTPUT_WAIT);
            self.give_up = Some(Instant::now() + CHILD_WAIT);
            self.spawner.wind_down();
            self.tell_all(|| LoopMsg::Stop);
        }
    }

    /// Once standpipe is stopping, `answer` is dropped.
    fn reload(&mut self, answer: Option<Answer>, reload: Reader) {
        if self.stage == Stage::Serving {
            self.reloads.ask(answer);
            self.begin_reload(reload);
        }
    }

    fn begin_reload(&mut self, reload: Reader) {
        if self.reloads.begin() {
            sys::notify("RELOADING=1");
            reloads::read(reload, &self.shared).into_iter().for_each(|it| self.end_reload(it));
        }
    }

    /// Logs and answers with what has changed, or why nothing has.
    fn end_reload(&mut self, config: Result<Box<Config>, String>) {
        let outcome = config
            .and_then(|config| self.shared.access.reload(&config).map(|()| self.adopt(*config)))
            .map_err(|cause| format!("reload failed: {cause}; nothing has changed"));
        match &outcome {
            Ok(changes) => log::info!("{changes}"),
            Err(failure) => log::error!("{failure}"),
        }
        sys::notify("READY=1");
        self.reloads.end(&outcome);
    }

    fn adopt(&mut self, mut config: Config) -> String {
        let old = self.plan.clone();
        keep_setting("listen", &mut config.listen, &old.config.listen);
        keep_setting("control", &mut config.control, &old.config.control);
        keep_setting("threads", &mut config.threads, &old.config.threads);
        keep_setting("log-format", &mut config.log_format, &old.config.log_format);
        let secret_file = &mut config.access.session_secret_file;
        keep_setting("session-secret-file", secret_file, &old.config.access.session_secret_file);
        keep_setting("grants-file", &mut config.access.grants_file, &old.config.access.grants_file);
        observe::log::init(config.log_level, config.log_format);

        self.set_plan(Plan::new(config, Some(&old)));
        describe_changes(&old, &self.plan)
    }

    /// Every plan but the first comes into use here.
    fn set_plan(&mut self, plan: Plan) {
        self.list_cache.load(&plan);
        self.plan = Arc::new(plan);
        self.watcher.follow(&self.plan, &self.shared);
        self.logins.follow(&self.plan, &self.shared);
        self.tell_all(|| LoopMsg::Reload(self.plan.clone()));
    }
}

/// Undoes a change to a setting that a reload cannot apply.
fn keep_setting<T: Clone + PartialEq>(setting: &str, new: &mut T, old: &T) {
    if new != old {
        log::warn!("a change to {setting} takes effect at the next start");
        new.clone_from(old);
    }
}

/// A changed server keeps its children, and its id, unless they could see the change.
fn describe_changes(old: &Plan, new: &Plan) -> String {
    let (mut changed, mut restarted, mut untouched) = (0, 0, 0);
    for now in &new.backends {
        match old.named(&now.spec.slug) {
            None => {}
            Some(was) if was.id != now.id => (changed, restarted) = (changed + 1, restarted + 1),
            Some(was) if was.spec != now.spec => changed += 1,
            Some(_) => untouched += 1,
        }
    }
    let [added, removed] = [new, old].map(|plan| plan.backends.len() - changed - untouched);
    format!(
        "reloaded: {added} added, {changed} changed, {removed} removed, {untouched} untouched; \
         {restarted} restarted"
    )
}
