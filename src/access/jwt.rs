//! Verifies a JWT.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::caller::Caller;
use super::claims::Claims;
use super::provider::Provider;
use super::response::Denial;
use super::verified::Verified;
use super::{jwks, token_kind};

/// How far ahead of ours an issuer's clock may be. Expiry gets no such grace.
const SKEW: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<String>,
    crit: Option<IgnoredAny>,
}

pub(super) fn verify(provider: &Provider, token: &[u8]) -> Result<Verified, Denial> {
    let (header, claims) =
        signed_parts(provider, str::from_utf8(token).map_err(|_| Denial::WRONG)?)?;
    let time = |seconds: f64| {
        let since = Duration::try_from_secs_f64(seconds.max(0.0)).ok();
        since.and_then(|since| UNIX_EPOCH.checked_add(since)).ok_or(Denial::WRONG)
    };
    let expires = time(claims.exp.ok_or(Denial::Invalid("the token has no expiry"))?)?;
    if time(claims.nbf.unwrap_or(0.0))? > SystemTime::now() + SKEW {
        return Err(Denial::Invalid("the token is not valid yet"));
    }
    if !provider.is_issuer(&claims.iss) {
        return Err(Denial::Invalid("the token's issuer is not exactly --issuer"));
    }
    if let Err(cause) = token_kind::require_access_token(header.typ.as_deref(), &claims) {
        provider.warned.warn(cause, format_args!("--jwks: refused a client: {cause}"));
        return Err(Denial::Invalid(cause));
    }
    if claims.sub.is_empty() {
        return Err(Denial::Invalid("the token has no subject"));
    }
    Ok(Verified {
        has_scopes: provider.has_scopes(&claims),
        endpoints: provider.endpoints(claims.audiences()),
        caller: Arc::new(Caller::with_jwt(
            &provider.resource.issuer,
            claims.sub,
            claims.groups.0,
            expires,
        )),
        expires,
    })
}

fn signed_parts(provider: &Provider, token: &str) -> Result<(Header, Claims), Denial> {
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

    let keys = provider.keyring.keys();
    let mut fitting = keys.iter().filter(|key| key.fits(algorithm, header.kid.as_deref()));
    if fitting.any(|key| key.verifies(algorithm, message.as_bytes(), &signature)) {
        return Ok((header, decode(claims)?));
    }
    // The issuer may have a new key, even under an id that we know.
    provider.keyring.request_refresh();
    if keys.is_empty() {
        return Err(Denial::NoKeys);
    }
    Err(Denial::Invalid("the token's signature matches no key of --jwks"))
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T, Denial> {
    let json = URL_SAFE_NO_PAD.decode(part).map_err(|_| Denial::WRONG)?;
    serde_json::from_slice(&json).map_err(|_| Denial::WRONG)
}
