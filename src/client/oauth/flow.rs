//! One login, by the authorization code grant with PKCE. The stored login stays until a new one
//! has been made.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::callback::Callback;
use super::challenge::Challenge;
use super::discovery::{Discovered, discover, is_issuer, shown};
use super::resource::Resource;
use super::store::{Login, Store};
use super::token::TokenError;
use super::turn::{Turn, Waiters};
use super::web::{Web, explain, text};
use super::{browser, registration};
use crate::client::error::log_line;
use crate::config::login::LoginOptions;

const OFFLINE: &str = "offline_access";

/// How the user gets to the authorization server, and back.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Interaction {
    pub opens_browser: bool,
    /// Stdin is the user's, who may paste the final URL there.
    pub reads_stdin: bool,
}

#[derive(Deserialize, Serialize)]
pub struct Flow {
    pub resource: Resource,
    pub store: Store,
    pub web: Web,
    pub options: LoginOptions,
    /// `None` if the server has refused nothing.
    pub challenge: Option<Challenge>,
    /// The grant of the login that will not do. Any other ends the flow.
    pub replaces: Option<String>,
    /// A relay and the `authorize` that it starts may be of different releases.
    #[serde(rename = "manner")]
    pub interaction: Interaction,
}

impl Flow {
    /// Whoever wants the outcome must be among its waiters. With none left it ends, with `Ok`.
    pub(super) fn run(mut self) -> Result<(), String> {
        // A browser that another process has opened may be on a screen that this user cannot see.
        let is_alone = self.interaction.reads_stdin && !self.interaction.opens_browser;
        let is_over = || self.is_done() || !Waiters::of(&self.store).are_there();
        let turn = match is_alone {
            true => None,
            false => match Turn::take(&self.store, |url| self.show(url), is_over)? {
                None => return Ok(()),
                turn => turn,
            },
        };
        let old = self.store.load().ok().flatten();
        let has_own_scopes = !self.options.scopes.is_empty();
        if let Some(old) = &old {
            self.options = self.options.or(old.options.clone());
        }
        let outcome = self.authorize(old.as_ref(), has_own_scopes, turn.as_ref());
        turn.into_iter().for_each(|turn| turn.end(&outcome));
        outcome
    }

    /// Unless the user is at the keyboard, what is printed goes to a log.
    fn show(&self, request: &str) -> String {
        if self.interaction.reads_stdin {
            request.to_owned()
        } else {
            self.resource.for_log(request)
        }
    }

    fn is_done(&self) -> bool {
        self.store.grant().is_some_and(|grant| Some(grant) != self.replaces)
    }

    fn authorize(
        &self,
        old: Option<&Login>,
        has_own_scopes: bool,
        turn: Option<&Turn>,
    ) -> Result<(), String> {
        let server = discover(&self.web, &self.resource, self.challenge.as_ref(), &self.options)?;
        let (same, moved) = match old {
            Some(old)
                if old.issuer.trim_end_matches('/') != server.issuer.trim_end_matches('/') =>
            {
                (None, Some(old))
            }
            old => (old, None),
        };
        if let Some(old) =
            moved.filter(|old| self.options.client_id.as_ref() == Some(&old.client.id))
        {
            return Err(format!(
                "its authorization server is now {}, and the client id is for {}; give a client of \
                 the new one, or log out first",
                shown(&server.issuer),
                shown(&old.issuer)
            ));
        }
        let is_step_up = self.challenge.as_ref().is_some_and(|it| it.is_step_up);
        let scopes = self.scopes(&server, same.filter(|_| is_step_up || !has_own_scopes));
        let scope = scopes.join(" ");
        // The user should not be asked for a login that cannot be kept.
        self.store.lock()?.reserve()?;
        // The login that has the turn may hold a fixed port, which a pasted answer does not need.
        let may_lack_port = turn.is_none() && Turn::is_taken(&self.store);
        let callback = Callback::listen(&self.options, may_lack_port)?;
        let redirect_uri = callback.uri().to_owned();
        let client =
            registration::client(&self.web, &server, &self.options, &redirect_uri, &scope)?;

        let (state, verifier, audience) = (random(), random(), self.options.audiences.join(" "));
        let challenge = URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()));
        let is_google = server.issuer == "https://accounts.google.com";
        let wants_consent = is_google || scopes.iter().any(|scope| scope == OFFLINE);
        let query = [
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &redirect_uri),
            ("state", &state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            ("resource", &server.resource),
            ("scope", &scope),
            ("audience", &audience),
            // Without these, OpenID Connect and Google give no refresh token. Entra ID does, and
            // would ask for an administrator's consent again.
            ("prompt", if wants_consent && !is_entra(&server) { "consent" } else { "" }),
            ("access_type", if is_google { "offline" } else { "" }),
        ];
        let url = url::Url::parse_with_params(&server.authorization_endpoint, given(&query));
        let url =
            url.map_err(|error| format!("its authorization_endpoint is not valid: {error}"))?;
        turn.inspect(|turn| turn.show(url.as_str()));
        self.send_user_to(url.as_str());
        let waiters = Waiters::of(&self.store);
        let is_over = || self.is_done() || waiters.have_left();
        let Some(arrival) = callback.wait(&state, self.interaction.reads_stdin, is_over)? else {
            return Ok(());
        };

        let outcome = code_in(&arrival.parameters, &server).and_then(|code| {
            let form = [
                ("grant_type", "authorization_code"),
                ("code", &code),
                ("redirect_uri", &redirect_uri),
                ("code_verifier", &verifier),
                ("resource", &server.resource),
                ("audience", &audience),
            ];
            let tokens = client.request_tokens(&self.web, &server.token_endpoint, &given(&form));
            let login = Login {
                grant: random(),
                url: self.resource.url().expose().to_owned(),
                tokens: tokens.map_err(TokenError::into_cause)?,
                resource: server.resource,
                issuer: server.issuer,
                token_endpoint: server.token_endpoint,
                revocation_endpoint: server.revocation_endpoint,
                client,
                scopes,
                is_refreshed: false,
                options: self.options.clone(),
                network: self.web.network.absolute(),
            };
            self.store.lock()?.save(&login).map(|()| self.store.forget_wanted())
        });
        arrival.conclude(&outcome);
        outcome
    }

    /// The user's scopes, or else the challenge's, or else all of the resource's. Those of `kept`
    /// are added, so that a step-up for one call does not cost the others theirs.
    fn scopes(&self, server: &Discovered, kept: Option<&Login>) -> Vec<String> {
        let challenge = self.challenge.clone().unwrap_or_default();
        let choices = [&self.options.scopes, &challenge.scopes, &server.resource_scopes];
        let chosen = choices.into_iter().find(|scopes| !scopes.is_empty()).into_iter().flatten();
        let needed = challenge.scopes.iter().filter(|_| challenge.is_step_up);
        let mut all = Vec::new();
        for scope in kept.iter().flat_map(|it| &it.scopes).chain(chosen).chain(needed) {
            all.extend((!all.contains(scope)).then(|| scope.clone()));
        }
        // Alone, it would replace the default scopes.
        if server.offers_offline_access && !all.is_empty() && !all.iter().any(|it| it == OFFLINE) {
            all.push(OFFLINE.to_owned());
        }
        all
    }

    fn send_user_to(&self, url: &str) {
        let Interaction { opens_browser, reads_stdin } = self.interaction;
        let how = if opens_browser { "your browser is opening" } else { "open this in a browser:" };
        let (name, address) = (self.resource.show(), self.show(url));
        log_line(&format!("standpipe: to log in to {name}, {how} {address}"));
        if reads_stdin {
            log_line(
                "standpipe: a browser on another machine ends at a page that does not load; paste \
                 that page's address here",
            );
        } else if !opens_browser {
            log_line(&format!(
                "standpipe: nothing can be pasted here; if the browser is on another machine, run \
                 `standpipe login --no-browser {}`",
                self.resource.argument()
            ));
        }
        if opens_browser {
            browser::open(url);
        }
    }
}

/// Checks who the response is from (RFC 9207) before it believes anything else in it.
fn code_in(response: &Value, server: &Discovered) -> Result<String, String> {
    let issuer = shown(&server.issuer);
    match response["iss"].as_str() {
        Some(iss) if !is_issuer(iss, &server.issuer) => {
            Err(format!("the answer's iss is not exactly that of {issuer}"))
        }
        None if server.sends_iss => {
            Err(format!("the answer has no iss, which {issuer} always sends"))
        }
        _ => match explain(response, &[]) {
            Some(said) => Err(format!("{issuer} answered {said}")),
            None => text(response, "code").ok_or("the answer has no code".to_owned()),
        },
    }
}

fn is_entra(server: &Discovered) -> bool {
    server.issuer.starts_with("https://login.microsoftonline.")
}

fn given<'a>(pairs: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    pairs.iter().copied().filter(|(_, value)| !value.is_empty()).collect()
}

fn random() -> String {
    URL_SAFE_NO_PAD.encode(crate::access::random::<32>())
}
