//! `/register` (RFC 7591). The client's id holds its registration, so nothing is stored.

use serde_json::{Value, json};

use super::client::Client;
use super::issuer::Issuer;
use super::outcome::{OAuthError, private_json};
use crate::access::HttpResponse;
use crate::sys::unix_now;

pub(super) fn register(issuer: &Issuer, body: &[u8]) -> Result<HttpResponse, OAuthError> {
    let metadata = serde_json::from_slice(body).ok().filter(Value::is_object);
    let metadata =
        metadata.ok_or(OAuthError("invalid_client_metadata", "the body is not a JSON object"))?;
    let client =
        Client::from_metadata(&metadata).map_err(|it| OAuthError("invalid_redirect_uri", it))?;
    let id = issuer.mint.client_id(&client);
    let mut registered = json!({
        "client_id": id,
        "client_id_issued_at": unix_now(),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    if client.has_secret {
        registered["token_endpoint_auth_method"] = metadata["token_endpoint_auth_method"].clone();
        registered["client_secret"] = issuer.mint.client_secret(&id).into();
        registered["client_secret_expires_at"] = 0.into();
    }
    Ok(private_json(201, &registered))
}
