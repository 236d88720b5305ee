//! `/token` and `/revoke` (RFC 7009). All that can be checked by a signature is checked on the loop,
//! so that a stranger's request never waits for the file.

use std::sync::Arc;
use std::time::Instant;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::client::document_url;
use super::form::Form;
use super::grants::{ACCESS_LIFE, Grants, Refusal};
use super::issuer::Issuer;
use super::outcome::{Job, OAuthError, Outcome, private_json};
use super::signed::{EVERY_ROUTE, Grant, Id, TokenKind, id_of};
use crate::access::HttpResponse;
use crate::config::units::hex;
use crate::sys::unix_now;

const ENDED: OAuthError = invalid_grant("the grant has expired or was revoked; log in again");

const fn invalid_grant(cause: &'static str) -> OAuthError {
    OAuthError("invalid_grant", cause)
}

pub(super) fn exchange(
    issuer: &Arc<Issuer>,
    form: &Form,
    authorization: Option<&str>,
) -> Result<Outcome, OAuthError> {
    let client = authenticate(issuer, form, authorization)?;
    // Only a refresh token has a number.
    let (grant, number) = match form.get("grant_type") {
        Some("authorization_code") => (open_code(issuer, form)?, None),
        Some("refresh_token") => {
            let token = form.get("refresh_token");
            let token = token.ok_or(OAuthError("invalid_request", "refresh_token is missing"))?;
            let opened = issuer.mint.open_token(TokenKind::Refresh, token.as_bytes());
            let (grant, number) = opened.ok_or(invalid_grant("the refresh token is not valid"))?;
            (grant, Some(number))
        }
        Some(_) => {
            let cause = "grant_type must be authorization_code or refresh_token";
            return Err(OAuthError("unsupported_grant_type", cause));
        }
        None => return Err(OAuthError("invalid_request", "grant_type is missing")),
    };
    if grant.client != client {
        return Err(invalid_grant("the grant is another client's"));
    }
    let caller = issuer.caller(&grant.holder).ok_or(ENDED)?.name().to_owned();
    let audience = match form.get("resource") {
        None => grant.audience.clone(),
        Some(resource) => (issuer.audience(resource))
            .filter(|asked| grant.audience == EVERY_ROUTE || *asked == grant.audience)
            .ok_or(OAuthError("invalid_target", "resource is not the one that was allowed"))?,
    };
    let mint = issuer.mint.clone();
    Ok(update(issuer, grant.clone(), Some(caller.clone()), move |grants, now| {
        let next = match number {
            None => grants.redeem(&hex(&grant.id), &hex(&grant.holder), now),
            Some(number) => grants.refresh(&hex(&grant.id), number, now),
        };
        let next = next.map_err(|refusal| explain(&refusal, &caller))?;
        let narrowed = Grant { audience, ..grant.clone() };
        let tokens = json!({
            "access_token": mint.token(TokenKind::Access, &narrowed, now + ACCESS_LIFE),
            "token_type": "Bearer",
            "expires_in": ACCESS_LIFE,
            "refresh_token": mint.token(TokenKind::Refresh, &grant, next),
        });
        Ok(private_json(200, &tokens))
    }))
}

/// Whoever holds a token may end its grant. One that is not ours is no error.
pub(super) fn revoke(issuer: &Arc<Issuer>, form: &Form) -> Result<Outcome, OAuthError> {
    let token = form.get("token").ok_or(OAuthError("invalid_request", "token is missing"))?;
    let open = |kind| issuer.mint.open_token(kind, token.as_bytes());
    let (grant, works_until) = match (open(TokenKind::Access), open(TokenKind::Refresh)) {
        (Some((grant, expires)), _) => (grant, expires),
        (_, Some((grant, _))) => (grant, 0),
        _ => return Ok(Outcome::Now(HttpResponse::empty(200))),
    };
    Ok(update(issuer, grant.clone(), None, move |grants, now| {
        match now < works_until {
            true => grants.end_anywhere(&hex(&grant.id), &hex(&grant.holder), now),
            false => grants.end(&hex(&grant.id), now),
        }
        Ok(HttpResponse::empty(200))
    }))
}

/// The client that the request is from.
fn authenticate(
    issuer: &Issuer,
    form: &Form,
    authorization: Option<&str>,
) -> Result<Id, OAuthError> {
    let basic = authorization.and_then(basic_login);
    let (id, secret) = match &basic {
        Some((id, secret)) => (Some(&**id), Some(&**secret)),
        None => (form.get("client_id"), form.get("client_secret")),
    };
    let refuse = |cause| Err(OAuthError("invalid_client", cause));
    let Some(id) = id else { return refuse("client_id is missing") };
    let has_shown_secret = || secret.is_some_and(|secret| issuer.mint.is_secret_of(id, secret));
    match issuer.mint.open_client_id(id) {
        Some(client) if client.has_secret && !has_shown_secret() => {
            refuse("client_secret is missing or wrong")
        }
        None if document_url(id).is_none() => refuse("client_id is unknown; register again"),
        _ => Ok(id_of(id)),
    }
}

fn basic_login(header: &str) -> Option<(String, String)> {
    let (_, encoded) = header.split_once(' ').filter(|(it, _)| it.eq_ignore_ascii_case("basic"))?;
    let login = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (id, secret) = login.rsplit_once(':')?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(id), decode(secret)))
}

fn open_code(issuer: &Issuer, form: &Form) -> Result<Grant, OAuthError> {
    let missing = OAuthError("invalid_request", "code and code_verifier are needed");
    let (code, verifier) = form.get("code").zip(form.get("code_verifier")).ok_or(missing)?;
    let code = issuer.mint.open_code(code).ok_or(invalid_grant("the code is not valid"))?;
    let challenge = URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()));
    if unix_now() >= code.expires {
        Err(invalid_grant("the code has expired"))
    } else if id_of(&challenge) != code.challenge {
        Err(invalid_grant("code_verifier does not match the code_challenge"))
    } else if form.get("redirect_uri").is_some_and(|uri| id_of(uri) != code.redirect_uri) {
        Err(invalid_grant("redirect_uri is not the one that the code was sent to"))
    } else {
        Ok(code.grant)
    }
}

fn explain(refusal: &Refusal, caller: &str) -> OAuthError {
    match refusal {
        Refusal::Ended => ENDED,
        Refusal::Reused => {
            log::warn!(
                "--oauth: ended a grant of {caller:?}, whose code or refresh token was reused"
            );
            invalid_grant("this was used before, so its grant has ended; log in again")
        }
        Refusal::Full => OAuthError(
            "temporarily_unavailable",
            "this token has logged in too often; wait a while",
        ),
    }
}

/// The response is sent only if the change was stored. If not, the client is told to try again, and
/// so keeps its refresh token. `caller` is whom the change logs in.
fn update(
    issuer: &Issuer,
    grant: Grant,
    caller: Option<String>,
    change: impl FnOnce(&mut Grants, u64) -> Result<HttpResponse, OAuthError> + Send + 'static,
) -> Outcome {
    let store = issuer.store.clone();
    Outcome::Later(Job::new(move |respond| {
        store.enqueue(&grant, move |store| {
            let unavailable = |cause| Err(OAuthError("temporarily_unavailable", cause));
            let result = match store {
                None => unavailable("too many requests of this client or caller are waiting"),
                Some(store) => store.update(change).unwrap_or_else(|error| {
                    store.warnings.lock().warn(Instant::now(), format_args!("{error}"));
                    unavailable("the server cannot keep its grants (--grants-file)")
                }),
            };
            let response = result.unwrap_or_else(OAuthError::response);
            respond(match &caller {
                Some(caller) => response.concerning(Some(caller), None),
                None => response,
            });
        });
    }))
}
