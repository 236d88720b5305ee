//! The token and revocation endpoints. A reply is read as servers really write it: as a form, with
//! a lifetime in a string, with nulls, or with an error under status 200.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::form_urlencoded::{self, Serializer};

use super::web::{Reply, Web, explain, text};
use crate::sys::unix_now;
use crate::wire::envelope::Headers;

#[derive(Clone, Deserialize, Serialize)]
pub struct Client {
    pub id: String,
    pub secret: Option<String>,
    pub method: AuthMethod,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AuthMethod {
    None,
    ClientSecretBasic,
    ClientSecretPost,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    /// What was granted, if the authorization server said.
    pub scope: Option<String>,
    /// In Unix seconds, like `expires_at`.
    pub issued_at: u64,
    pub expires_at: Option<u64>,
}

pub enum TokenError {
    /// Asking again would not help. `is_spent` means that the code or refresh token is dead.
    Refused {
        cause: String,
        is_spent: bool,
    },
    Unavailable(String),
}

impl TokenError {
    pub fn into_cause(self) -> String {
        let (TokenError::Refused { cause, .. } | TokenError::Unavailable(cause)) = self;
        cause
    }
}

impl Tokens {
    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|end| unix_now() >= end)
    }

    /// Whether it is in the last tenth of its life, and the last minute.
    pub fn is_due(&self) -> bool {
        let margin = |end: u64| (end.saturating_sub(self.issued_at) / 10).min(60);
        self.expires_at.is_some_and(|end| unix_now() + margin(end) >= end)
    }
}

impl Client {
    pub fn request_tokens(
        &self,
        web: &Web,
        endpoint: &str,
        form: &[(&str, &str)],
    ) -> Result<Tokens, TokenError> {
        let issued_at = unix_now();
        let reply = self.post(web, endpoint, form).map_err(TokenError::Unavailable)?;
        let object = members(&reply);
        let Some(access) = text(&object, "access_token").filter(|_| reply.status < 300) else {
            let cause = format!("the token endpoint answered {}", self.describe(&reply, form));
            let error = text(&object, "error").unwrap_or_default();
            let is_passing = matches!(&*error, "server_error" | "temporarily_unavailable");
            let is_refusal =
                matches!(reply.status, 400 | 401) || (reply.status < 429 && !error.is_empty());
            return Err(match is_refusal && !is_passing {
                true => TokenError::Refused { cause, is_spent: error == "invalid_grant" },
                false => TokenError::Unavailable(cause),
            });
        };
        let is_bound =
            text(&object, "token_type").is_some_and(|it| it.eq_ignore_ascii_case("dpop"));
        if is_bound || !access.bytes().all(|byte| byte.is_ascii_graphic()) {
            let cause = "the token endpoint gave something other than a bearer token".to_owned();
            return Err(TokenError::Refused { cause, is_spent: false });
        }
        let lifetime =
            object["expires_in"].as_f64().or_else(|| text(&object, "expires_in")?.parse().ok());
        // Some say 0 for a token that never expires.
        let expires_at = lifetime.filter(|&it| it >= 1.0).map(|it| issued_at + it.min(1e9) as u64);
        let (refresh, scope) = (text(&object, "refresh_token"), text(&object, "scope"));
        Ok(Tokens { access, refresh, scope, issued_at, expires_at })
    }

    /// `kind` is `access_token` or `refresh_token`.
    pub fn revoke(&self, web: &Web, endpoint: &str, kind: &str, token: &str) -> Result<(), String> {
        let form = [("token", token), ("token_type_hint", kind)];
        let reply = self.post(web, endpoint, &form)?;
        match reply.status < 300 || members(&reply)["error"] == "unsupported_token_type" {
            true => Ok(()),
            false => {
                Err(format!("the revocation endpoint answered {}", self.describe(&reply, &form)))
            }
        }
    }

    fn post(&self, web: &Web, endpoint: &str, form: &[(&str, &str)]) -> Result<Reply, String> {
        let (mut body, mut headers) = (Serializer::new(String::new()), Headers::default());
        headers.push("Content-Type", "application/x-www-form-urlencoded");
        body.extend_pairs(form);
        let secret = self.secret.as_deref().unwrap_or_default();
        match self.method {
            AuthMethod::ClientSecretBasic => {
                let encode = |it: &str| form_urlencoded::byte_serialize(it.as_bytes()).collect();
                let [id, secret]: [String; 2] = [&self.id, secret].map(encode);
                let pair = STANDARD.encode(format!("{id}:{secret}"));
                headers.push("Authorization", format!("Basic {pair}"));
            }
            AuthMethod::ClientSecretPost => {
                body.extend_pairs([("client_id", &*self.id), ("client_secret", secret)]);
            }
            AuthMethod::None => _ = body.append_pair("client_id", &self.id),
        }
        web.post(endpoint, &headers, body.finish().as_bytes())
    }

    fn describe(&self, reply: &Reply, form: &[(&str, &str)]) -> String {
        let is_secret =
            |name: &str| matches!(name, "code" | "code_verifier" | "refresh_token" | "token");
        let sent = form.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| *value);
        let secrets: Vec<_> =
            sent.chain(self.secret.as_deref()).filter(|it| !it.is_empty()).collect();
        let said = explain(&members(reply), &secrets);
        format!("HTTP {}{}", reply.status, said.map_or(String::new(), |said| format!(" ({said})")))
    }
}

fn members(reply: &Reply) -> Value {
    match reply.json() {
        Value::Null => form_urlencoded::parse(reply.body.trim_ascii()).collect(),
        json => json,
    }
}
