//! One process's view of a stored login. It looks at the file before each request, so a login, a
//! refresh or a logout by any other process counts at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::job::Job;
use super::refresh::{Outcome, Refresh};
use super::store::{Login, Stamp, Store};
use super::web::Web;
use crate::client::error::log_line;
use crate::observe::WARNING_PREFIX;
use crate::sys::unix_now;

/// How long a refresh that failed is not tried again.
const PAUSE: Duration = Duration::from_secs(2);
/// A server that refuses a token within this many seconds of its refresh would refuse the next too.
const FRESH: u64 = 10;

pub struct Keeper {
    store: Store,
    web: Web,
    held: Mutex<(Stamp, Option<Arc<Login>>)>,
    /// Locked during a refresh. It holds the last that failed: when, for which token, and how.
    failed: Mutex<Option<(Instant, String, Outcome)>>,
}

impl Keeper {
    pub fn new(store: Store, web: Web) -> Keeper {
        Keeper { store, web, held: Mutex::default(), failed: Mutex::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn web(&self) -> &Web {
        &self.web
    }

    pub fn stored(&self) -> Option<Arc<Login>> {
        let mut held = self.held.lock();
        let stamp = self.store.stamp();
        if held.0 != stamp {
            let login =
                self.store.load().inspect_err(|it| log_line(&format!("{WARNING_PREFIX}{it}")));
            *held = (stamp, login.ok().flatten().map(Arc::new));
        }
        held.1.clone()
    }

    /// The login to send, refreshed if that is due. One that seems to have expired is still sent
    /// if it cannot be refreshed, since the server's clock is the one that counts.
    pub fn current(&self) -> Option<Arc<Login>> {
        let login = self.stored()?;
        let can_wait = || !login.tokens.has_expired() && self.failed.is_locked();
        if !login.tokens.is_due() || login.tokens.refresh.is_none() || can_wait() {
            return Some(login);
        }
        self.refresh(&login);
        self.stored()
    }

    /// After the server has refused `sent`, tries to have another token stored.
    pub fn replace(&self, sent: Option<&Login>) -> Outcome {
        let refused = |cause: &str| Outcome::Refused(cause.to_owned());
        let Some(stored) = self.stored() else { return refused("") };
        let Login { tokens, is_refreshed, .. } = &*stored;
        if sent.is_none_or(|sent| sent.tokens.access != tokens.access) {
            Outcome::Replaced
        } else if tokens.refresh.is_none() {
            refused("the login has ended")
        } else if *is_refreshed
            && unix_now().abs_diff(tokens.issued_at) < FRESH
            && !tokens.has_expired()
        {
            refused("the login was just refreshed, and is still refused")
        } else {
            match self.refresh(&stored) {
                Outcome::Refused(cause) => refused(&format!("the login has ended: {cause}")),
                outcome => outcome,
            }
        }
    }

    fn refresh(&self, stale: &Arc<Login>) -> Outcome {
        let mut failed = self.failed.lock();
        match &*failed {
            Some((at, token, outcome)) if at.elapsed() < PAUSE && *token == stale.tokens.access => {
                return outcome.clone();
            }
            _ if !self.stored().is_some_and(|it| Arc::ptr_eq(&it, stale)) => {
                return Outcome::Replaced;
            }
            _ => {}
        }
        let (store, web) = (self.store.clone(), self.web.clone());
        let job = Job::Refresh(Box::new(Refresh { store, web, stale: stale.tokens.clone() }));
        let outcome = job.run().unwrap_or_else(Outcome::Failed);
        let has_failed = !matches!(outcome, Outcome::Replaced);
        *failed =
            has_failed.then(|| (Instant::now(), stale.tokens.access.clone(), outcome.clone()));
        outcome
    }
}
