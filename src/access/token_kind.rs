//! Tells an access token from the other JWTs that an issuer signs with the same keys. Few issuers
//! write RFC 9068's `typ`, so a token is refused only if something shows it to be of another kind.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::claims::Claims;

const ID_TOKEN: &str = "the token is an ID token, not an access token";
const REFRESH_TOKEN: &str = "the token is a refresh token, not an access token";
const EVENT: &str = "the token is a logout or other event, not an access token";
const OTHER_TYPE: &str = "the token's typ is not that of an access token";

/// `typ` is from the token's header. The error says what the token is instead.
pub(super) fn require_access_token(typ: Option<&str>, claims: &Claims) -> Result<(), &'static str> {
    // RFC 8417 names each event by a URI.
    if claims.events.as_object().is_some_and(|events| events.keys().any(|e| e.contains(':'))) {
        return Err(EVENT);
    }
    let in_header = typ.map(word).filter(|word| !matches!(&**word, "" | "jwt" | "jws" | "jose"));
    let in_header = in_header.map(|word| meaning(&word).unwrap_or(Err(OTHER_TYPE)));
    let in_claims = [&claims.typ, &claims.token_use, &claims.token_type, &claims.casdoor_type];
    let in_claims = in_claims.iter().flat_map(|claim| &claim.0).filter_map(|n| meaning(&word(n)));
    match in_header.into_iter().chain(in_claims).reduce(Result::and) {
        Some(declared) => declared,
        None if looks_like_id_token(claims) => Err(ID_TOKEN),
        None => Ok(()),
    }
}

/// Reduces a name for a kind of token to one word: `application/at+JWT` to `at`, and `id_token` to
/// `id`.
fn word(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let name = name.trim_start_matches("application/").trim_end_matches("+jwt");
    name.trim_end_matches("token").trim_end_matches(['-', '_']).to_owned()
}

fn meaning(word: &str) -> Option<Result<(), &'static str>> {
    match word {
        "at" | "access" | "bearer" => Some(Ok(())),
        "id" | "serialized-id" => Some(Err(ID_TOKEN)),
        "refresh" | "offline" => Some(Err(REFRESH_TOKEN)),
        "logout" | "secevent" => Some(Err(EVENT)),
        _ => None,
    }
}

fn looks_like_id_token(claims: &Claims) -> bool {
    if is_dex_subject(&claims.sub) {
        // Dex's access token is an ID token, with `at_hash` and `nonce`, that lacks only this.
        claims.c_hash.is_some()
    } else if claims.at_hash.is_some() {
        // No token can hold its own hash.
        true
    } else if claims.scopes().next().is_some() {
        false
    } else if claims.is_microsofts() {
        // Microsoft names the client in every access token, and in no ID token.
        !claims.names_client() && claims.tid.or(claims.nonce).or(claims.auth_time).is_some()
    } else if claims.names_client() {
        // Authentik's access token is its ID token with `azp` and `uid` added.
        claims.nonce.or(claims.c_hash).is_some() && claims.uid.is_none()
    } else {
        claims.nonce.or(claims.c_hash).or(claims.auth_time).is_some()
    }
}

/// Dex's subject is the base64url of a protobuf message with two strings: a user and a connector.
fn is_dex_subject(subject: &str) -> bool {
    fn after_field(tag: u8, bytes: &[u8]) -> Option<&[u8]> {
        match *bytes.strip_prefix(&[tag])? {
            [len @ ..0x80, ref rest @ ..] => rest.get(usize::from(len)..),
            [low, high, ref rest @ ..] => {
                rest.get(usize::from(low & 0x7f) | usize::from(high) << 7..)
            }
            _ => None,
        }
    }
    let message = URL_SAFE_NO_PAD.decode(subject).unwrap_or_default();
    let rest = after_field(0x0a, &message).and_then(|rest| after_field(0x12, rest));
    rest.is_some_and(<[u8]>::is_empty)
}
