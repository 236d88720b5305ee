//! `--login`: decides when a refused call sends the user to the browser. Calls that are refused
//! together share one login, and nothing that a client does by itself repeats one that has failed.

use std::sync::Arc;

use parking_lot::Mutex;

use super::bearer::{Bearer, Need};
use super::calls::Call;
use super::error::{RemoteError, RemoteResult};
use super::pending::Pending;
use super::remote::Remote;
use super::stand_in::StandIn;
use super::threads::spawn_reader;
use crate::client::error::{Error, log_line};
use crate::client::oauth::Resource;
use crate::client::settings::Settings;
use crate::mcp::{Fault, Method};
use crate::wire::OwnedMessage;

/// How many logins one call may wait for: the first, and a step-up.
const MAX_LOGINS: usize = 2;

pub struct AutoLogin {
    bearer: Arc<Bearer>,
    stand_in: Option<StandIn>,
    last: Mutex<Option<Arc<Pending>>>,
}

impl AutoLogin {
    /// `None` unless it was asked for.
    pub fn new(remote: &Remote, settings: &Settings) -> Result<Option<AutoLogin>, Error> {
        if !settings.login.is_automatic || settings.login.is_off {
            return Ok(None);
        }
        Resource::parse(&settings.url).map_err(|why| Error::Usage(format!("{why} (login)")))?;
        let homeless =
            "there is no directory to keep logins in: set HOME or XDG_STATE_HOME (login)";
        let bearer = remote.bearer().ok_or(Error::Config(homeless.to_owned()))?.clone();
        let stand_in = settings.stand_in.map(|it| StandIn::new(bearer.clone(), it));
        Ok(Some(AutoLogin { bearer, stand_in, last: Mutex::default() }))
    }

    /// Whether the last refusal surely asked for OAuth.
    pub fn is_challenged(&self) -> bool {
        self.bearer.need().is_some_and(|need| need.challenge.is_some())
    }

    /// Has `route` send the call, and again after each login that it is refused for.
    pub fn send(
        &self,
        call: &Call,
        route: impl Fn() -> RemoteResult<OwnedMessage>,
    ) -> RemoteResult<OwnedMessage> {
        let route = || match self.stand_in.as_ref().filter(|it| it.has_shaken_hands()) {
            Some(stand_in) => Ok(stand_in.answer(call)?),
            None => route(),
        };
        let method = call.method();
        let wait = |login: &Pending| {
            let patience = self.stand_in.as_ref().map(|_| StandIn::patience(method, login));
            login.wait(patience, call.token())
        };
        // The gateway sends `initialize` when its probe is slow. A modern remote may refuse that
        // before it looks for a token, and the gateway would then give this relay up.
        let open = || self.last.lock().clone().filter(|last| last.outcome().is_none());
        if let Some(login) = (method == Method::Initialize).then(open).flatten()
            && wait(&login).is_none()
            && let Some(stand_in) = &self.stand_in
        {
            return Ok(stand_in.take_over(call, &login)?);
        }
        let mut outcome = route();
        for _ in 0..MAX_LOGINS {
            let is_refused = outcome.as_ref().is_err_and(RemoteError::wants_login);
            let Some(login) = is_refused.then(|| self.begin(method)).flatten() else { break };
            match (wait(&login), &self.stand_in) {
                (Some(Ok(())), _) => outcome = route(),
                (Some(Err(cause)), _) => return outcome.map_err(|it| with_cause(it, &cause)),
                (None, Some(stand_in)) => return Ok(stand_in.take_over(call, &login)?),
                (None, None) => break,
            }
        }
        outcome
    }

    /// The login for a refused call to wait for, which may have ended already.
    fn begin(&self, method: Method) -> Option<Arc<Pending>> {
        let (need, mut last) = (self.bearer.need()?, self.last.lock());
        let pending = Pending::new(need);
        let state = last.as_ref().map(|last| last.outcome());
        if self.bearer.is_met(&pending.need) {
            pending.end(Ok(()));
        } else if matches!(state, Some(None))
            || (matches!(state, Some(Some(Err(_)))) && !method.may_ask())
        {
            return last.clone();
        } else if let Some(why) = self.futility(&pending.need) {
            pending.end(Err(why.to_owned()));
        } else {
            let (bearer, shared) = (self.bearer.clone(), pending.clone());
            let spawned = spawn_reader(move || {
                shared.end(bearer.log_in(&shared.need).inspect_err(|cause| {
                    log_line(&format!(
                        "cannot log in: {cause}; to try again, run `{}`",
                        bearer.command()
                    ))
                }))
            });
            spawned.unwrap_or_else(|fault| pending.end(Err(fault.message)));
            *last = Some(pending.clone());
        }
        Some(pending)
    }

    /// Why another login would be refused like the last.
    fn futility(&self, need: &Need) -> Option<&'static str> {
        let login = need.refused.as_ref()?;
        match need.challenge.as_ref().filter(|challenge| challenge.is_step_up) {
            Some(challenge) => (challenge.scopes.iter().all(|it| login.scopes.contains(it)))
                .then_some("the last login asked for every scope that it names"),
            None => self.bearer.is_unproven().then_some("it refuses the login that was just made"),
        }
    }
}

fn with_cause(refusal: RemoteError, cause: &str) -> RemoteError {
    let fault = refusal.into_fault();
    Fault { message: format!("cannot log in: {cause}; {}", fault.message), ..fault }.into()
}
