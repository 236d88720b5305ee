//! The sockets at which this process is reached, and their passing from one process to the next.
//! Only one process at a time accepts on them, and only that one removes their files.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use mio::Registry;

use super::control::Control;
use super::listeners::Listeners;
use super::process::Processes;
use super::upgrade::{FORMAT, Offer, Probation, Progress, Release, Role, Siblings, Successor};
use super::upgrade::{Inheritance, check_possible};
use crate::config::Listen;
use crate::reactor::{Forward, LoopMsg, Shared, UpgradeAnswer, UpgradeFailure};
use crate::route::{Plan, SharedState};
use crate::{access, sys};

pub struct Sockets {
    listeners: Listeners,
    control: Option<Control>,
    siblings: Siblings,
    shared: Arc<Shared>,
    state: Arc<SharedState>,
    tenure: Tenure,
}

enum Tenure {
    /// An old process still has them.
    Awaited(Probation),
    Held,
    /// A successor is starting.
    Offered(Box<Attempt>),
    /// To the process with this pid.
    Released(u32),
    Closed,
}

struct Attempt {
    successor: Successor,
    answer: Option<UpgradeAnswer>,
    has_reloaded: bool,
}

/// What the supervisor must act on.
pub enum Event {
    /// [`Sockets::tend`] must be called again by then.
    Wait(std::time::Instant),
    /// This process has taken over.
    Acquired(Release),
    /// This process cannot take over, for this cause, and must exit.
    Refused(String),
    /// Its successor has taken over.
    Released,
}

impl Sockets {
    pub fn new(
        listeners: Listeners,
        control: Option<Control>,
        shared: Arc<Shared>,
        state: Arc<SharedState>,
    ) -> Sockets {
        let siblings = Siblings::new(state.boot(), shared.clone());
        Sockets { listeners, control, siblings, shared, state, tenure: Tenure::Held }
    }

    /// Begins to accept: now, or once the old process that made the offer has let go.
    pub fn open(
        &mut self,
        offer: Option<Inheritance>,
        plan: &Arc<Plan>,
        poll: &Registry,
    ) -> io::Result<()> {
        let Some(Inheritance { from, working, descriptors, .. }) = offer else {
            return self.accept();
        };
        self.siblings.inherit(descriptors, poll)?;
        self.tenure =
            Tenure::Awaited(from.await_release(working, plan.clone(), self.shared.clone())?);
        Ok(())
    }

    pub fn addresses(&self) -> Vec<Listen> {
        self.listeners.iter().map(|(_, listener)| listener.address.clone()).collect()
    }

    fn accept(&mut self) -> io::Result<()> {
        self.listeners.own_files(true);
        self.shared.loops[0].send(LoopMsg::Accept);
        self.control.iter_mut().try_for_each(|control| control.serve(self.shared.clone()))
    }

    pub fn are_activated(&self) -> bool {
        self.listeners.are_activated()
    }

    pub fn are_held(&self) -> bool {
        matches!(self.tenure, Tenure::Held | Tenure::Offered(_))
    }

    pub fn is_handing_over(&self) -> bool {
        matches!(self.tenure, Tenure::Offered(_) | Tenure::Released(_))
    }

    /// The pid of the process that has taken over.
    pub fn successor(&self) -> Option<u32> {
        if let Tenure::Released(pid) = self.tenure { Some(pid) } else { None }
    }

    /// Only the process that has the sockets speaks for the service.
    pub fn notify(&self, state: &str) {
        if self.are_held() {
            sys::notify(state);
        }
    }

    pub fn note_reload(&mut self) {
        if let Tenure::Offered(attempt) = &mut self.tenure {
            attempt.has_reloaded = true;
        }
    }

    pub fn forward(&mut self, forward: Forward) {
        self.siblings.forward(forward);
    }

    /// Starts a successor. `arrivals` is the daemon's socket for clients.
    pub fn upgrade(
        &mut self,
        answer: Option<UpgradeAnswer>,
        (plan, arrivals): (&Plan, Option<BorrowedFd>),
        processes: &mut Processes,
        poll: &Registry,
    ) {
        let started = match self.tenure {
            Tenure::Held => check_possible(&plan.config).map_err(String::from).and_then(|()| {
                let offer = self.offer(plan, arrivals, poll).map_err(|error| error.to_string())?;
                Successor::start(offer, plan.config.upgrade_timeout, processes, self.shared.clone())
            }),
            // A daemon that finishes its calls can still be asked, and its successor is too.
            Tenure::Released(pid) if plan.config.daemon => {
                return answer.into_iter().for_each(|answer| answer(Ok(pid)));
            }
            Tenure::Released(pid) => Err(format!("process {pid} has taken over already")),
            Tenure::Awaited(_) | Tenure::Offered(_) => Err("another is under way".to_owned()),
            Tenure::Closed => Err("it is stopping".to_owned()),
        };
        match started {
            Ok(successor) => {
                let attempt = Attempt { successor, answer, has_reloaded: false };
                self.tenure = Tenure::Offered(Box::new(attempt));
            }
            Err(cause) => report(answer, UpgradeFailure { cause, is_config: false }),
        }
    }

    fn offer(
        &mut self,
        plan: &Plan,
        arrivals: Option<BorrowedFd>,
        poll: &Registry,
    ) -> io::Result<(Offer, Vec<std::os::fd::OwnedFd>)> {
        let boot = u64::from_ne_bytes(access::random());
        let http = self.listeners.iter();
        let http = http.map(|(origin, it)| (Role::Listener(origin.clone()), it.as_fd()));
        // Each daemon has a control socket of its own.
        let control = self.control.iter().filter(|_| !plan.config.daemon).map(Control::offer);
        let mut all = self.siblings.offer(boot, poll)?;
        for (role, fd) in http.chain(control).chain(arrivals.map(|fd| (Role::Arrivals, fd))) {
            all.push((role, fd.try_clone_to_owned()?));
        }
        let (descriptors, fds) = all.into_iter().unzip();
        let working = plan.backends.iter().filter(|backend| backend.is_ready());
        let working = working.map(|backend| backend.spec.slug.clone()).collect();
        let secret = self.state.signer().secret().to_vec();
        Ok((Offer { format: FORMAT, descriptors, secret, boot, working }, fds))
    }

    /// Does what is due. The daemon says how many `clients` it has.
    pub fn tend(
        &mut self,
        clients: Option<usize>,
        processes: &mut Processes,
        poll: &Registry,
    ) -> Option<Event> {
        self.siblings.tend(poll);
        match &mut self.tenure {
            Tenure::Awaited(probation) => {
                let outcome = probation.outcome()?;
                Some(outcome.map_or_else(Event::Refused, |release| self.acquire(release)))
            }
            Tenure::Offered(attempt) => {
                match attempt.successor.check(processes.successor_exit(), Instant::now()) {
                    Progress::Starting(deadline) => Some(Event::Wait(deadline)),
                    Progress::Ready => self.release(clients, processes),
                    Progress::Failed(failure) => {
                        self.give_up(failure, processes);
                        None
                    }
                }
            }
            _ => None,
        }
    }

    fn acquire(&mut self, release: Release) -> Event {
        self.state.restore_deleted(&release.deleted);
        self.tenure = Tenure::Held;
        if let Err(error) = self.accept() {
            log::error!("the control socket is not served (ulimit -u): {error}");
        }
        Event::Acquired(release)
    }

    fn release(&mut self, clients: Option<usize>, processes: &mut Processes) -> Option<Event> {
        let Tenure::Offered(attempt) = &mut self.tenure else { return None };
        let (successor, pid) = (&attempt.successor, attempt.successor.pid());
        // First, so that a session that is deleted from now on is deleted there too.
        self.siblings.welcome(successor.boot());
        let release = Release {
            reload: attempt.has_reloaded,
            deleted: self.state.deleted(),
            clients: clients.unwrap_or(0),
        };
        if let Err(error) = successor.release(&release) {
            let cause = format!("process {pid} did not take over: {error}");
            self.give_up(UpgradeFailure { cause, is_config: false }, processes);
            return None;
        }
        sys::notify(&format!("MAINPID={pid}\nREADY=1"));
        processes.release_successor();
        std::mem::take(&mut self.listeners).own_files(false);
        self.control.take_if(|_| clients.is_none()).into_iter().for_each(Control::release);
        self.shared.loops[0].send(LoopMsg::Retire);
        log::info!("upgraded: process {pid} has taken over; exiting once calls have finished");
        attempt.answer.take().into_iter().for_each(|answer| answer(Ok(pid)));
        self.tenure = Tenure::Released(pid);
        Some(Event::Released)
    }

    fn give_up(&mut self, failure: UpgradeFailure, processes: &mut Processes) {
        if let Tenure::Offered(attempt) = std::mem::replace(&mut self.tenure, Tenure::Held) {
            processes.kill_successor();
            report(attempt.answer, failure);
        }
    }

    /// This process is stopping. Its control socket stays until it has gone.
    pub fn close(&mut self, processes: &mut Processes) {
        if self.successor().is_none() {
            let cause = "it was told to stop".to_owned();
            self.give_up(UpgradeFailure { cause, is_config: false }, processes);
            (self.listeners, self.tenure) = (Listeners::default(), Tenure::Closed);
        }
    }
}

fn report(answer: Option<UpgradeAnswer>, failure: UpgradeFailure) {
    let cause = format!("upgrade failed: {}; nothing has changed", failure.cause);
    log::error!("{cause}");
    if let Some(answer) = answer {
        answer(Err(UpgradeFailure { cause, ..failure }));
    }
}
