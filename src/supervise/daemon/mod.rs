//! The daemon behind `share`: a gateway with no listener of its own kind, whose servers come and go
//! with its clients. This is its part on the main thread.

mod arrivals;
mod files;
mod registry;

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use arrivals::Arrivals;
use files::Files;
use mio::Registry as PollRegistry;
use registry::Registry;

use super::listeners::Inherited;
use super::upgrade::Role;
use crate::config::{Config, MAX_SHARED_MESSAGE, directories};
use crate::reactor::{Arrival, DaemonMsg, SupervisorMsg};
use crate::route::Plan;
use crate::{observe, sys};

pub use registry::Placed;

/// How long a new daemon waits for its first client.
const FIRST_CLIENT_WAIT: Duration = Duration::from_secs(10);
/// How long it waits for the clients of the one that it replaces. A `share` that comes only at its
/// client's next message, and finds no daemon, starts one of its own old version.
const MOVED_CLIENT_WAIT: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// How many such clients there are, where that daemon is too old to hand over.
pub const AWAITED_VARIABLE: &str = "STANDPIPE_AWAITED";
/// Its log lies in a directory that may be in memory, and begins again at this size.
const MAX_LOG: u64 = 8 << 20;

pub struct Daemon {
    /// `None` once it is stopping.
    files: Option<Files>,
    arrivals: Arrivals,
    registry: Registry,
    clients: usize,
    /// The daemon does not exit before this time, even if it has no client.
    stays_until: Option<Instant>,
    /// How many clients it stays for.
    awaited: usize,
}

impl Daemon {
    /// Leaves the `share` that started this process, and takes over what that has prepared: the
    /// listener on stdin, and the lock on stdout. It must run before any thread does. A successor
    /// has the lock in the same place, and is offered the listener.
    pub fn detach(inherited: &mut Inherited) -> io::Result<(Daemon, Config)> {
        sys::inherit_installed_path();
        let offered = inherited.take_offered(|role| matches!(role, Role::Arrivals));
        let is_successor = offered.is_some();
        let listener =
            offered.map_or_else(|| sys::detach().and_then(|()| sys::take_stdin()), Ok)?;
        let (mut files, listener) = Files::inherit(listener)?;
        files.set_owned(!is_successor);
        let mut config = Config::new(Vec::new());
        config.listen.clear();
        (config.daemon, config.merged, config.threads) = (true, true, 1);
        config.max_message = MAX_SHARED_MESSAGE;
        config.control = Some(files.control_socket());
        config.list_cache = directories::cache();
        observe::log::init(config.log_level, config.log_format);
        observe::log::begin_again_at(MAX_LOG);
        let mut daemon = Daemon {
            arrivals: Arrivals::new(listener),
            registry: Registry::new(files.spare_directory()),
            files: Some(files),
            clients: 0,
            stays_until: None,
            awaited: 0,
        };
        daemon.stay_for(std::env::var(AWAITED_VARIABLE).map_or(0, |it| it.parse().unwrap_or(0)));
        Ok((daemon, config))
    }

    fn stay_for(&mut self, moved: usize) {
        let wait = if moved > 0 { MOVED_CLIENT_WAIT } else { FIRST_CLIENT_WAIT };
        (self.awaited, self.stays_until) = (moved, Some(Instant::now() + wait));
    }

    /// The old daemon has let go, with so many clients.
    pub fn take_over(&mut self, clients: usize) {
        self.files.iter_mut().for_each(|files| files.set_owned(true));
        self.stay_for(clients);
    }

    /// Leaves the socket and the log to a successor.
    pub fn release(&mut self) {
        self.files.iter_mut().for_each(|files| files.set_owned(false));
        self.arrivals.close();
    }

    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.arrivals.listener()
    }

    /// With those that it still waits for.
    pub fn clients(&self) -> usize {
        self.clients + self.awaited
    }

    /// The clients that have finished handing over their descriptors.
    pub fn take_arrivals(&mut self, poll: &PollRegistry) -> Vec<Arrival> {
        let arrivals = self.arrivals.take(poll, Instant::now());
        self.clients += arrivals.len();
        self.awaited = self.awaited.saturating_sub(arrivals.len());
        self.stays_until.take_if(|_| !arrivals.is_empty() && self.awaited == 0);
        arrivals
    }

    /// Sees which servers have children.
    pub fn observe(&mut self, message: &SupervisorMsg) {
        match message {
            SupervisorMsg::Spawn(child, server, _) => {
                self.registry.child_started(*child, &server.slug)
            }
            SupervisorMsg::Stop(child) => self.registry.child_stopped(*child),
            _ => {}
        }
    }

    pub fn receive(&mut self, message: DaemonMsg, plan: &Plan) -> Option<Placed> {
        match message {
            DaemonMsg::Wants(client, wanted) => {
                return Some(self.registry.place(client, *wanted, plan));
            }
            DaemonMsg::Moved(client) => self.registry.release_former(client, Instant::now()),
            DaemonMsg::Left(client) => {
                self.clients -= 1;
                self.registry.release_all(client, Instant::now());
            }
        }
        None
    }

    /// The config without the servers that nobody needs any longer, if there are any.
    pub fn expire(&mut self, plan: &Plan) -> Option<Config> {
        self.stays_until.take_if(|at| *at <= Instant::now());
        self.registry.expire(plan, Instant::now())
    }

    pub fn wake_at(&self) -> Option<Instant> {
        [self.stays_until, self.arrivals.wake_at(), self.registry.wake_at()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn is_unused(&self) -> bool {
        self.clients == 0
            && self.stays_until.is_none()
            && self.arrivals.is_empty()
            && self.registry.is_empty()
    }

    /// Takes no more clients, and lets another daemon start in its place.
    pub fn close(&mut self) {
        self.files = None;
        self.arrivals.close();
    }
}
