//! The main thread's loop. It gives each signal and message to the part that it concerns, and brings
//! every new plan into use.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use crossbeam_channel::Receiver;
use mio::{Events, Poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGUSR2};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::daemon::{Daemon, Placed};
use super::list_cache::ListCache;
use super::logins::Logins;
use super::reloads::{self, Answer, Reader, Reloads};
use super::shutdown::Shutdown;
use super::sockets::{Event, Sockets};
use super::spawner::Spawner;
use super::upgrade::Inheritance;
use super::watch::Watcher;
use crate::config::{Config, Listen, secrets};
use crate::observe;
use crate::reactor::{Command, DaemonMsg, LoopMsg, ShareMsg, Shared, SupervisorMsg, UpgradeAnswer};
use crate::route::Plan;

pub type Signals = SignalDelivery<UnixStream, SignalOnly>;

pub struct Supervisor {
    poll: Poll,
    signals: Signals,
    messages: Receiver<SupervisorMsg>,
    shared: Arc<Shared>,
    plan: Arc<Plan>,
    spawner: Spawner,
    list_cache: ListCache,
    watcher: Watcher,
    logins: Logins,
    reloads: Reloads,
    shutdown: Shutdown,
    failure: Option<String>,
    daemon: Option<Daemon>,
    /// Last, so that the control socket is there until the children have gone.
    sockets: Sockets,
}

impl Supervisor {
    /// Signals and messages must wake the poll.
    pub fn new(
        (poll, signals, messages): (Poll, Signals, Receiver<SupervisorMsg>),
        shared: Arc<Shared>,
        plan: Arc<Plan>,
        spawner: Spawner,
        list_cache: ListCache,
        sockets: Sockets,
    ) -> Supervisor {
        Supervisor {
            poll,
            signals,
            messages,
            shutdown: Shutdown::new(shared.loops.len(), plan.config.stdio),
            shared,
            plan,
            spawner,
            list_cache,
            watcher: Watcher::default(),
            logins: Logins::default(),
            reloads: Reloads::default(),
            failure: None,
            daemon: None,
            sockets,
        }
    }

    pub fn config(&self) -> &Config {
        &self.plan.config
    }

    pub fn addresses(&self) -> Vec<Listen> {
        self.sockets.addresses()
    }

    /// See [`Sockets::open`].
    pub fn open_sockets(&mut self, offer: Option<Inheritance>) -> io::Result<()> {
        self.sockets.open(offer, &self.plan, self.poll.registry())
    }

    /// Watches the files on which the plan's servers depend: those of `--watch`, and logins.
    pub fn watch_files(&mut self) {
        self.watcher.follow(&self.plan, &self.shared);
        self.logins.follow(&self.plan, &self.shared);
    }

    /// Returns once standpipe has stopped, and the loops' `threads` have ended.
    pub fn serve(
        mut self,
        daemon: Option<Daemon>,
        threads: Vec<JoinHandle<()>>,
        reload: Reader,
    ) -> Result<(), String> {
        self.daemon = daemon;
        self.sockets.notify("READY=1");
        self.run(reload);
        self.tell_all(|| LoopMsg::Exit);
        threads.into_iter().for_each(|thread| drop(thread.join()));
        let unaudited = self.shared.audit_log.as_ref().and_then(|log| log.close().err());
        observe::trace::flush();
        unaudited.or(self.failure.take()).map_or(Ok(()), Err)
    }

    fn run(&mut self, reload: Reader) {
        let (mut events, mut wake) = (Events::with_capacity(4), Some(Instant::now()));
        while !(self.shutdown.is_complete() && self.spawner.is_empty()) {
            let timeout = wake.map(|at| at.saturating_duration_since(Instant::now()));
            // With a valid poll, the only error is an interruption.
            let _ = self.poll.poll(&mut events, timeout);
            for signal in self.signals.pending() {
                match signal {
                    SIGCHLD => self.spawner.reap(),
                    SIGHUP => self.reload(None, reload),
                    SIGUSR2 => self.upgrade(None),
                    _ => self.interrupt(),
                }
            }
            self.shared.supervisor.was_woken();
            // Only those that are here now, so that a stream of them keeps no signal waiting.
            for _ in 0..self.messages.len() {
                self.messages.try_recv().into_iter().for_each(|it| self.receive(it, reload));
            }
            if self.shutdown.take_deadline(Instant::now()) {
                self.cut_short();
            }
            if self.shutdown.take_give_up(Instant::now()) {
                self.spawner.abandon();
            }
            let (upgrade, daemon) = (self.tend_sockets(reload), self.tend_daemon());
            wake = [self.spawner.tick(), self.shutdown.wake_at(), upgrade, daemon]
                .into_iter()
                .flatten()
                .min();
        }
    }

    fn upgrade(&mut self, answer: Option<UpgradeAnswer>) {
        let offered = (&*self.plan, self.daemon.as_ref().and_then(Daemon::listener));
        self.sockets.upgrade(answer, offered, self.spawner.processes(), self.poll.registry());
    }

    /// Follows an upgrade, from either side. Returns when it must next be called.
    fn tend_sockets(&mut self, reload: Reader) -> Option<Instant> {
        let clients = self.daemon.as_ref().map(Daemon::clients);
        match self.sockets.tend(clients, self.spawner.processes(), self.poll.registry())? {
            Event::Wait(until) => return Some(until),
            Event::Acquired(release) => {
                let ended = self.shared.access.end_orphaned_grants();
                ended.unwrap_or_else(|error| log::warn!("{error}"));
                self.daemon.iter_mut().for_each(|daemon| daemon.take_over(release.clients));
                if release.reload {
                    self.reload(None, reload);
                }
            }
            Event::Refused(cause) => {
                self.failure = Some(cause);
                self.drain();
            }
            // No deadline is set: each call has its own timeout.
            Event::Released => {
                self.daemon.iter_mut().for_each(Daemon::release);
                self.shutdown.begin_draining();
            }
        }
        None
    }

    /// Takes new clients and drops unused servers. Returns when it must next be called.
    fn tend_daemon(&mut self) -> Option<Instant> {
        let has_clients = self.sockets.are_held() || self.sockets.successor().is_some();
        let daemon = self.daemon.as_mut().filter(|_| has_clients)?;
        for arrival in daemon.take_arrivals(self.poll.registry()) {
            self.shared.loops[0].send(LoopMsg::Share(ShareMsg::Arrived(Box::new(arrival))));
        }
        let (config, wake) = (daemon.expire(&self.plan), daemon.wake_at());
        match config {
            _ if daemon.is_unused() && !self.sockets.is_handing_over() => self.drain(),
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
        match message {
            SupervisorMsg::Spawn(child, server, env) => self.spawner.request(child, server, env),
            SupervisorMsg::Ready(child) => self.spawner.ready(child),
            SupervisorMsg::Stop(child) => self.spawner.stop(child),
            SupervisorMsg::Kill(child) => self.spawner.kill(child),
            SupervisorMsg::OverMemory(child, used) => self.spawner.over_memory(child, used),
            SupervisorMsg::Save(save) => self.list_cache.save(save),
            SupervisorMsg::Quiet => {
                if self.shutdown.note_quiet_loop() {
                    self.stop();
                }
            }
            SupervisorMsg::Stopped => self.shutdown.note_stopped_loop(),
            SupervisorMsg::OutputFailed(cause) => self.failure = Some(cause),
            SupervisorMsg::Forward(forward) => self.sockets.forward(*forward),
            SupervisorMsg::Command(command) => self.obey(command, reload),
            SupervisorMsg::Reread(config) if self.shutdown.is_serving() => {
                self.end_reload(config);
                self.begin_reload(reload);
            }
            SupervisorMsg::Reread(_) => self.reloads = Reloads::default(),
            SupervisorMsg::Daemon(message) => self.place_client(message),
            SupervisorMsg::InputEnded => self.drain(),
            SupervisorMsg::OutputEnded => {
                self.shutdown.end_output();
                self.stop();
            }
        }
    }

    fn obey(&mut self, command: Command, reload: Reader) {
        match command {
            Command::Plan(answer) => drop(answer.send(self.plan.clone())),
            Command::Restart(slugs, answer) if self.shutdown.is_serving() => {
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
            Command::Upgrade(answer) => self.upgrade(Some(answer)),
            // Only a second signal cuts calls short.
            Command::Stop if !self.shutdown.is_signalled() => self.interrupt(),
            Command::Restart(..) | Command::Stop => {}
        }
    }

    fn tell_all(&self, message: impl Fn() -> LoopMsg) {
        self.shared.loops.iter().for_each(|mailbox| mailbox.send(message()));
    }

    fn interrupt(&mut self) {
        if !self.shutdown.note_signal(self.plan.config.drain_timeout, Instant::now()) {
            log::warn!("stopping now");
            self.stop();
            self.shutdown.hurry(Instant::now());
            return self.spawner.kill_all();
        }
        log::info!("stopping once calls in flight have finished; a second signal stops at once");
        self.drain();
    }

    fn cut_short(&mut self) {
        if self.shutdown.is_stopping() {
            self.shutdown.end_output();
        } else {
            let limit = humantime::format_duration(self.plan.config.drain_timeout);
            log::warn!("ending the calls that are still in flight after {limit} (drain-timeout)");
            self.stop();
        }
    }

    fn drain(&mut self) {
        if self.shutdown.is_serving() {
            self.sockets.notify("STOPPING=1");
            self.sockets.close(self.spawner.processes());
            self.daemon.iter_mut().for_each(Daemon::close);
            self.shutdown.begin_draining();
            self.tell_all(|| LoopMsg::Drain);
        } else if self.shutdown.is_draining() && self.sockets.successor().is_some() {
            self.tell_all(|| LoopMsg::Drain);
        }
    }

    fn stop(&mut self) {
        if !self.shutdown.is_stopping() {
            self.sockets.close(self.spawner.processes());
            self.shutdown.begin_stopping(Instant::now());
            self.spawner.wind_down();
            self.tell_all(|| LoopMsg::Stop);
        }
    }

    /// Once standpipe is stopping, `answer` is dropped.
    fn reload(&mut self, answer: Option<Answer>, reload: Reader) {
        self.shared.audit_log.iter().for_each(|log| log.reopen());
        if self.shutdown.is_serving() {
            self.sockets.note_reload();
            self.reloads.ask(answer);
            self.begin_reload(reload);
        } else if let Some(pid) = self.sockets.successor() {
            log::warn!("nothing was reloaded: process {pid} has taken over");
        }
    }

    fn begin_reload(&mut self, reload: Reader) {
        if self.reloads.begin() {
            self.sockets.notify("RELOADING=1");
            reloads::read(reload, &self.shared).into_iter().for_each(|it| self.end_reload(it));
        }
    }

    /// Logs and answers with what has changed, or why nothing has.
    fn end_reload(&mut self, config: Result<Box<Config>, String>) {
        let outcome = config
            .and_then(|config| self.shared.access.reload(&config).map(|()| self.adopt(*config)))
            .map_err(|cause| format!("reload failed: {cause}; {}", self.reload_tokens()));
        match &outcome {
            Ok(changes) => log::info!("{changes}"),
            Err(failure) => log::error!("{failure}"),
        }
        self.sockets.notify("READY=1");
        self.reloads.end(&outcome);
    }

    /// A mistake elsewhere must not keep a token from being revoked. Says what has changed.
    fn reload_tokens(&self) -> &'static str {
        let change = self.shared.access.reload_tokens(&self.plan.config);
        change.inspect(|_| self.tell_all(|| LoopMsg::NewTokens)).unwrap_or("nothing has changed")
    }

    fn adopt(&mut self, mut config: Config) -> String {
        let old = self.plan.clone();
        if self.sockets.are_activated() {
            config.listen.clone_from(&old.config.listen);
        }
        reloads::keep_fixed_settings(&mut config, &old.config);
        secrets::add_in_use(&mut config);
        observe::log::init(config.log_level, config.log_format);

        self.set_plan(Plan::new(config, Some(&old)));
        reloads::describe_changes(&old, &self.plan)
    }

    /// Every plan but the first comes into use here.
    fn set_plan(&mut self, plan: Plan) {
        self.list_cache.load(&plan);
        self.spawner.follow(&self.plan, &plan);
        self.plan = Arc::new(plan);
        self.watch_files();
        self.tell_all(|| LoopMsg::Reload(self.plan.clone()));
    }
}
