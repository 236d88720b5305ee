//! Restarts a remote server that has no child once its user has logged in. Nothing else would: no
//! call reaches a server whose tools are missing from the merged list.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use crate::config::login::grant_in;
use crate::reactor::{Command, Shared, SupervisorMsg};
use crate::route::{Backend, Plan};

const PERIOD: Duration = Duration::from_secs(1);

struct Followed {
    backend: Arc<Backend>,
    file: PathBuf,
    /// The login that there was when the server was last started or looked at.
    grant: Option<String>,
}

/// The main thread's end. The thread starts with the first server that could use a login.
#[derive(Default)]
pub struct Logins(Option<Sender<Vec<Followed>>>);

impl Logins {
    /// Call it before the plan's children start.
    pub fn follow(&mut self, plan: &Plan, shared: &Arc<Shared>) {
        let followed = |backend: &Arc<Backend>| {
            let file = backend.spec.login_file.clone()?;
            Some(Followed { backend: backend.clone(), grant: grant_in(&file), file })
        };
        let all: Vec<_> = plan.backends.iter().filter_map(followed).collect();
        if self.0.is_none() && !all.is_empty() {
            let ((sender, plans), shared) = (crossbeam_channel::unbounded(), shared.clone());
            let thread = std::thread::Builder::new().name("logins".into());
            match thread.spawn(move || run(&plans, &shared)) {
                Ok(_) => self.0 = Some(sender),
                Err(error) => log::error!("cannot start a thread (ulimit -u): {error}"),
            }
        }
        if let Some(sender) = &self.0 {
            let _ = sender.send(all);
        }
    }
}

fn run(plans: &Receiver<Vec<Followed>>, shared: &Shared) {
    let mut all = Vec::<Followed>::new();
    loop {
        match plans.recv_timeout(PERIOD) {
            Ok(mut next) => {
                // A server that the new plan keeps has not seen a login that came just before it.
                for new in &mut next {
                    let old = all.iter().find(|old| old.backend.id == new.backend.id);
                    old.inspect(|old| new.grant.clone_from(&old.grant));
                }
                all = next;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let slugs: Vec<_> = all.iter_mut().filter_map(Followed::look).collect();
        if !slugs.is_empty() {
            let (unheard, _) = crossbeam_channel::bounded(1);
            shared.supervisor.send(SupervisorMsg::Command(Command::Restart(slugs, unheard)));
        }
    }
}

impl Followed {
    /// Returns the server's slug if it must now restart. A running relay finds a login by itself.
    fn look(&mut self) -> Option<String> {
        let grant = (!self.backend.has_child()).then(|| grant_in(&self.file))??;
        (self.grant.replace(grant) != self.grant).then(|| {
            log::info!("server {:?}: there is a new login", self.backend.spec.name);
            self.backend.spec.slug.clone()
        })
    }
}
