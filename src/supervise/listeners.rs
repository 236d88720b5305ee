//! Where the listeners come from: they are bound here, passed by a service manager, or offered by
//! the process that this one replaces.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::upgrade::{Inheritance, Origin, Predecessor, Role};
use crate::config::{Config, Listen, secrets};
use crate::reactor::Listener;
use crate::sys;

/// The descriptors that this process was started with.
#[derive(Default)]
pub struct Inherited {
    activated: Vec<Listener>,
    pub(super) upgrade: Option<Inheritance>,
}

impl Inherited {
    /// It must run before any file is opened, and before anything is spawned.
    pub fn take() -> Result<Inherited, String> {
        let unusable =
            |error: io::Error| format!("cannot use a passed socket: {error} (LISTEN_FDS)");
        let mut fds = sys::activated_sockets().map_err(unusable)?;
        let mut inherited = Inherited { activated: Vec::new(), upgrade: Predecessor::inherit()? };
        let is_activated = |role: &Role| matches!(role, Role::Listener(Origin::Activated));
        fds.extend(std::iter::from_fn(|| inherited.take_offered(is_activated)));
        let activated = fds.into_iter().map(Listener::inherit).collect::<io::Result<_>>();
        Ok(Inherited { activated: activated.map_err(unusable)?, ..inherited })
    }

    pub fn predecessor(&self) -> Option<Predecessor> {
        self.upgrade.as_ref().map(|upgrade| upgrade.from.clone())
    }

    /// Passed sockets take the place of `listen`, so that it is they that must not be exposed.
    pub(super) fn apply_to(&mut self, config: &mut Config) {
        if config.listen.is_empty() {
            self.activated.clear();
        } else if !self.activated.is_empty() {
            config.listen = self.activated.iter().map(|it| it.address.clone()).collect();
            secrets::add_in_use(config);
        }
    }

    pub(super) fn take_offered(&mut self, is_wanted: impl Fn(&Role) -> bool) -> Option<OwnedFd> {
        let all = &mut self.upgrade.as_mut()?.descriptors;
        all.iter().position(|(role, _)| is_wanted(role)).map(|at| all.remove(at).1)
    }
}

/// The HTTP listeners. The loop that accepts has them too, and they close when both have let go.
#[derive(Default)]
pub struct Listeners(Vec<(Origin, Arc<Listener>)>);

impl Listeners {
    /// An address that the old process had keeps its socket, and any other is bound.
    pub fn open(addresses: &[Listen], inherited: &mut Inherited) -> Result<Listeners, String> {
        if !inherited.activated.is_empty() {
            let all = inherited.activated.drain(..);
            return Ok(Listeners(all.map(|it| (Origin::Activated, Arc::new(it))).collect()));
        }
        let open = |address| {
            let origin = Origin::of(address);
            let kept =
                inherited.take_offered(|it| matches!(it, Role::Listener(its) if *its == origin));
            match kept.map_or_else(|| Listener::bind(address), Listener::inherit) {
                Ok(listener) => Ok((origin, Arc::new(listener))),
                Err(error) => Err(format!("cannot listen on {address}: {error} (listen)")),
            }
        };
        addresses.iter().map(open).collect::<Result<_, _>>().map(Listeners)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Origin, Arc<Listener>)> {
        self.0.iter()
    }

    pub fn are_activated(&self) -> bool {
        self.0.iter().any(|(origin, _)| *origin == Origin::Activated)
    }

    /// Says whether it is this process that removes the files of Unix sockets.
    pub fn own_files(&self, owns: bool) {
        for (origin, listener) in &self.0 {
            listener.own_file(owns && *origin != Origin::Activated);
        }
    }
}
