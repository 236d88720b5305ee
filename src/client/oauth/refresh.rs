//! Replaces a login's tokens, under its lock. A refresh token may be good only once, so whoever
//! asks with it must live to store the answer: this runs as a `Job`.

use serde::{Deserialize, Serialize};

use super::store::{Login, Store};
use super::token::{TokenError, Tokens};
use super::web::Web;

#[derive(Deserialize, Serialize)]
pub struct Refresh {
    pub store: Store,
    pub web: Web,
    /// If the stored tokens are others, somebody else has done the work.
    pub stale: Tokens,
}

#[derive(Clone, Deserialize, Serialize)]
pub enum Outcome {
    Replaced,
    /// Only a new login will help.
    Refused(String),
    Failed(String),
}

impl Refresh {
    pub fn run(&self) -> Result<Outcome, String> {
        let Refresh { store, web, stale } = self;
        let writer = store.lock()?;
        let is_stale = |it: &Login| {
            (&it.tokens.access, it.tokens.issued_at) == (&stale.access, stale.issued_at)
        };
        let Some(mut login) = store.load()?.filter(is_stale) else { return Ok(Outcome::Replaced) };
        let Some(token) = login.tokens.refresh.take() else {
            return Ok(Outcome::Refused("it can no longer be refreshed".to_owned()));
        };
        writer.reserve()?;
        let form = [
            ("grant_type", "refresh_token"),
            ("refresh_token", &token),
            ("resource", &login.resource),
        ];
        match login.client.request_tokens(web, &login.token_endpoint, &form) {
            Ok(new) => {
                let (refresh, scope) =
                    (new.refresh.or(Some(token)), new.scope.or(login.tokens.scope));
                let tokens = Tokens { refresh, scope, ..new };
                writer
                    .save(&Login { tokens, is_refreshed: true, ..login })
                    .map(|()| Outcome::Replaced)
            }
            // It is stored without its refresh token, so that nobody else tries that.
            Err(TokenError::Refused { cause, is_spent: true }) => {
                writer.save(&login).map(|()| Outcome::Refused(cause))
            }
            Err(TokenError::Refused { cause, .. }) => Ok(Outcome::Refused(cause)),
            Err(TokenError::Unavailable(cause)) => Err(cause),
        }
    }
}
