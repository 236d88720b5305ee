//! The stored login, as the relay's requests use it: its token, a refresh when that is refused, and
//! else an error that says what to run. Nothing here opens a browser.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::error::{Errors, RemoteError};
use super::loss::Loss;
use crate::client::http::Response;
use crate::client::oauth::{
    Challenge, Flow, Interaction, Keeper, Login, Network, Outcome, Resource, Store, Wanted, Web,
    log_in_apart,
};
use crate::client::settings::Settings;
use crate::config::login::{self, LoginSettings};
use crate::config::url::Url;
use crate::mcp::Reason;
use crate::wire::envelope::Request;

pub struct Bearer {
    resource: Resource,
    keeper: Keeper,
    settings: LoginSettings,
    errors: Arc<Errors>,
    /// The login whose token `errors` was last told to mask.
    masked: Mutex<Option<Arc<Login>>>,
    /// The last refusal that only a new login can overcome.
    need: Mutex<Option<Need>>,
    /// We have logged in, and the remote has taken no token since.
    is_unproven: AtomicBool,
}

#[derive(Clone)]
pub struct Need {
    /// `None` for a 401 that does not mention OAuth.
    pub challenge: Option<Challenge>,
    pub refused: Option<Arc<Login>>,
}

/// One request's way through redirects and a refresh.
pub struct Attempt<'a> {
    bearer: &'a Bearer,
    login: Option<Arc<Login>>,
    may_repeat: bool,
}

impl Bearer {
    /// `None` if no login may be used.
    pub fn new(settings: &Settings, errors: Arc<Errors>) -> Option<Arc<Bearer>> {
        let resource = Resource::parse(&settings.url).ok().filter(|_| !settings.login.is_off)?;
        let directory = settings.login.directory.clone().or_else(login::directory)?;
        let web = Web::new(resource.url(), Network::of(settings), &settings.headers);
        Some(Arc::new(Bearer {
            keeper: Keeper::new(Store::new(&directory, &resource.id()), web),
            resource,
            settings: settings.login.clone(),
            errors,
            masked: Mutex::default(),
            need: Mutex::default(),
            is_unproven: settings.stand_in.is_some_and(|it| it.has_logged_in).into(),
        }))
    }

    pub fn attempt(&self) -> Attempt<'_> {
        Attempt { bearer: self, login: self.mask(self.keeper.current()), may_repeat: true }
    }

    fn mask(&self, login: Option<Arc<Login>>) -> Option<Arc<Login>> {
        let (login, mut masked) = (login?, self.masked.lock());
        if !masked.as_ref().is_some_and(|it| Arc::ptr_eq(it, &login)) {
            self.errors
                .hide_fresh(&[("Authorization", &*login.tokens.access)].into_iter().collect());
            *masked = Some(login.clone());
        }
        Some(login)
    }

    pub fn need(&self) -> Option<Need> {
        self.need.lock().clone()
    }

    /// Whether another login has been stored since.
    pub fn is_met(&self, need: &Need) -> bool {
        let refused = need.refused.as_ref().map(|login| &login.grant);
        self.keeper.stored().is_some_and(|login| Some(&login.grant) != refused)
    }

    pub fn is_unproven(&self) -> bool {
        self.is_unproven.load(Ordering::Relaxed)
    }

    /// Sends the user to the browser, and waits for them.
    pub fn log_in(&self, need: &Need) -> Result<(), String> {
        let flow = Flow {
            resource: self.resource.clone(),
            store: self.keeper.store().clone(),
            web: self.keeper.web().clone(),
            options: self.settings.options.clone(),
            challenge: Some(need.challenge.clone().unwrap_or_default()),
            replaces: need.refused.as_ref().map(|login| login.grant.clone()),
            interaction: Interaction {
                opens_browser: !self.settings.no_browser,
                reads_stdin: false,
            },
        };
        log_in_apart(flow).inspect(|()| self.is_unproven.store(true, Ordering::Relaxed))
    }

    pub fn command(&self) -> String {
        format!("standpipe login {}", self.resource.argument())
    }

    /// Stores what the command needs, and returns the command.
    fn note(&self, need: &Need) -> String {
        self.keeper.store().want(&Wanted {
            url: self.resource.url().expose().to_owned(),
            challenge: need.challenge.clone().unwrap_or_default(),
            options: self.settings.options.clone(),
            network: self.keeper.web().network.absolute(),
        });
        self.command()
    }
}

impl Attempt<'_> {
    /// Gives the request the token, unless redirects have led it to another resource. Returns
    /// whether the login is for `url`. The first URL is the remote's own, or its `sse` endpoint.
    pub fn sign(&self, request: &mut Request, url: &Url, redirects: usize) -> bool {
        request.headers.remove("authorization");
        let is_covered = redirects == 0 || self.login.as_ref().is_none_or(|it| it.covers(url));
        if let Some(login) = self.login.as_ref().filter(|_| is_covered) {
            request.headers.push("Authorization", format!("Bearer {}", login.tokens.access));
        }
        is_covered
    }

    pub fn accepted(&self) {
        if self.login.is_some() {
            self.bearer.is_unproven.store(false, Ordering::Relaxed);
        }
    }

    /// For a 401 or 403. `Ok` means that the request did not run, and there is a new token to send
    /// it with. `resumes` says that it only asked for the rest of a call, which may have run.
    pub fn refused(&mut self, response: Response, resumes: bool) -> Result<(), RemoteError> {
        let Bearer { keeper, errors, .. } = self.bearer;
        let (status, challenge) = (response.head.status, Challenge::of(&response.head));
        let error = errors.refusal(response);
        let is_step_up = challenge.as_ref().is_some_and(|it| it.is_step_up);
        // With no challenge, an error under the call's own id may be that of a tool that ran.
        let is_unrun =
            challenge.is_some() || matches!(error.loss(), Loss::Possible { unrun: true, .. });
        if !is_unrun || (status == 403 && !is_step_up) {
            return Err(error);
        }
        let mut cause = String::new();
        if !is_step_up && std::mem::take(&mut self.may_repeat) {
            match keeper.replace(self.login.as_deref()) {
                Outcome::Replaced => {
                    self.login = self.bearer.mask(keeper.stored());
                    return Ok(());
                }
                Outcome::Refused(why) => cause = why,
                Outcome::Failed(why) => {
                    let cause = format!("cannot refresh the login: {why}");
                    return Err(errors.fault(Reason::Unavailable, cause).into());
                }
            }
        }
        let has_metadata = challenge.as_ref().is_some_and(|it| it.resource_metadata.is_some());
        let is_oauth = has_metadata || is_step_up || self.login.is_some();
        let need = Need { challenge, refused: self.login.clone() };
        // A key in the URL that has merely expired is no reason to write that URL to disk.
        let will_log_in = is_oauth || self.bearer.settings.is_automatic;
        let command = match will_log_in || self.bearer.resource.is_public() {
            true => self.bearer.note(&need),
            false => "standpipe login URL".to_owned(),
        };
        *self.bearer.need.lock() = Some(need);
        Err(error.advising(&command, &cause, is_oauth, !resumes))
    }
}
