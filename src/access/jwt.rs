//! Verifies a JWT, and keeps a cache of verified ones for each loop.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use foldhash::HashMap;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::caller::{Caller, Digest};
use super::claims::Claims;
use super::oauth::Resource;
use super::response::Denial;
use super::{jwks, token_kind};

/// How far ahead of ours an issuer's clock may be. Expiry gets no such grace.
const SKEW: Duration = Duration::from_secs(60);
/// How many tokens each half of a cache holds.
const CACHE_HALF: usize = 4096;

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<String>,
    crit: Option<IgnoredAny>,
}

struct Grant {
    caller: Arc<Caller>,
    expires: SystemTime,
    /// The endpoints that its audience names, as `/servers/NAME` or empty. `None` is all of them.
    endpoints: Option<Vec<String>>,
    has_scopes: bool,
}

/// When the newer half fills it becomes the older, so tokens in use stay and memory is bounded.
#[derive(Default)]
pub(super) struct Cache {
    version: u64,
    newer: HashMap<Digest, Grant>,
    older: HashMap<Digest, Grant>,
}

impl Cache {
    /// Returns the token's caller, if the token is valid for `endpoint`.
    pub(super) fn caller(
        &mut self,
        resource: &Resource,
        token: &[u8],
        digest: Digest,
        endpoint: &str,
    ) -> Result<Arc<Caller>, Denial> {
        let (version, now) = (resource.keyring.version(), SystemTime::now());
        if version != self.version {
            *self = Cache { version, ..Cache::default() };
        }
        if let Some(grant) = self.newer.get(&digest) {
            return grant.caller(endpoint, now);
        }
        let grant = self.older.remove(&digest).map_or_else(|| verify(resource, token, now), Ok)?;
        if self.newer.len() == CACHE_HALF {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.entry(digest).or_insert(grant).caller(endpoint, now)
    }
}

impl Grant {
    fn caller(&self, endpoint: &str, now: SystemTime) -> Result<Arc<Caller>, Denial> {
        if now >= self.expires {
            Err(Denial::Invalid("the token has expired"))
        } else if self.endpoints.as_ref().is_some_and(|list| !list.iter().any(|e| e == endpoint)) {
            Err(Denial::Invalid("the token's audience is not this route's URL or --audience"))
        } else if !self.has_scopes {
            Err(Denial::Scope)
        } else {
            Ok(self.caller.clone())
        }
    }
}

fn verify(resource: &Resource, token: &[u8], now: SystemTime) -> Result<Grant, Denial> {
    let (header, claims) =
        signed_parts(resource, str::from_utf8(token).map_err(|_| Denial::WRONG)?)?;
    let time = |seconds: f64| {
        let since = Duration::try_from_secs_f64(seconds.max(0.0)).ok();
        since.and_then(|since| UNIX_EPOCH.checked_add(since)).ok_or(Denial::WRONG)
    };
    let expires = time(claims.exp.ok_or(Denial::Invalid("the token has no expiry"))?)?;
    if time(claims.nbf.unwrap_or(0.0))? > now + SKEW {
        return Err(Denial::Invalid("the token is not valid yet"));
    }
    if !resource.is_issuer(&claims.iss) {
        return Err(Denial::Invalid("the token's issuer is not exactly --issuer"));
    }
    if let Err(cause) = token_kind::require_access_token(header.typ.as_deref(), &claims) {
        resource.warned.warn(cause, format_args!("--jwks: refused a client: {cause}"));
        return Err(Denial::Invalid(cause));
    }
    if claims.sub.is_empty() {
        return Err(Denial::Invalid("the token has no subject"));
    }
    Ok(Grant {
        has_scopes: resource.has_scopes(&claims),
        endpoints: resource.endpoints(claims.audiences()),
        caller: Arc::new(Caller::with_jwt(&resource.issuer, claims.sub, claims.groups.0, expires)),
        expires,
    })
}

fn signed_parts(resource: &Resource, token: &str) -> Result<(Header, Claims), Denial> {
    let (message, signature) = token.rsplit_once('.').ok_or(Denial::WRONG)?;
    let (header, claims) = message.split_once('.').ok_or(Denial::WRONG)?;
    let header: Header = decode(header)?;
    if header.crit.is_some() {
        return Err(Denial::Invalid("the token has a critical extension"));
    }
    let algorithm = header.alg.as_str();
    if !jwks::is_accepted(algorithm) {
        return Err(Denial::Invalid("the token's algorithm is not accepted"));
    }
    let signature = URL_SAFE_NO_PAD.decode(signature).map_err(|_| Denial::WRONG)?;

    let keys = resource.keyring.keys();
    let mut fitting = keys.iter().filter(|key| key.fits(algorithm, header.kid.as_deref()));
    if fitting.any(|key| key.verifies(algorithm, message.as_bytes(), &signature)) {
        return Ok((header, decode(claims)?));
    }
    // The issuer may have a new key, even under an id that we know.
    resource.keyring.request_refresh();
    if keys.is_empty() {
        return Err(Denial::NoKeys);
    }
    Err(Denial::Invalid("the token's signature matches no key of --jwks"))
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T, Denial> {
    let json = URL_SAFE_NO_PAD.decode(part).map_err(|_| Denial::WRONG)?;
    serde_json::from_slice(&json).map_err(|_| Denial::WRONG)
}
