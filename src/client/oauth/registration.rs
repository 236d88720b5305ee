//! Who we are to an authorization server: the user's own client, a metadata document, or a client
//! that is registered for this login.

use serde_json::json;

use super::discovery::{Discovered, shown};
use super::token::{AuthMethod, Client};
use super::web::{Web, explain, text};
use crate::config::login::LoginOptions;

/// A client is registered anew for each login. Servers forget old ones, or hold them to the old
/// port, and say so only on a page that we never see.
pub fn client(
    web: &Web,
    server: &Discovered,
    options: &LoginOptions,
    redirect_uri: &str,
    scope: &str,
) -> Result<Client, String> {
    let offers = |name| server.auth_methods.iter().any(|method| method == name);
    let with_secret = match offers("client_secret_post") && !offers("client_secret_basic") {
        true => AuthMethod::ClientSecretPost,
        false => AuthMethod::ClientSecretBasic,
    };
    let client = |id, secret: Option<String>, method: Option<AuthMethod>| {
        let method = secret.as_ref().map_or(AuthMethod::None, |_| method.unwrap_or(with_secret));
        Client { id, secret, method }
    };
    if let Some(id) = &options.client_id {
        return Ok(client(id.clone(), options.client_secret.clone(), None));
    }
    if let Some(url) =
        options.client_metadata_url.as_ref().filter(|_| server.takes_metadata_documents)
    {
        return Ok(client(url.clone(), None, None));
    }

    let issuer = shown(&server.issuer);
    let advice = "register a client there whose redirect URI is http://localhost:PORT/callback, \
                  and give --client-id and --callback-port";
    let Some(endpoint) = &server.registration_endpoint else {
        let other =
            if server.takes_metadata_documents { ", or give --client-metadata-url" } else { "" };
        return Err(format!("{issuer} does not register clients by itself: {advice}{other}"));
    };
    let is_public = offers("none") || server.auth_methods.is_empty();
    let asked = if is_public { AuthMethod::None } else { with_secret };
    let mut request = json!({
        "client_name": "standpipe",
        "software_version": env!("CARGO_PKG_VERSION"),
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": asked,
    });
    if !scope.is_empty() {
        request["scope"] = scope.into();
    }
    let headers = [("Content-Type", "application/json")].into_iter().collect();
    let post =
        |request: &serde_json::Value| web.post(endpoint, &headers, request.to_string().as_bytes());
    let mut reply = post(&request)?;
    // Some refuse a client that names a scope of the resource's, which they would still grant.
    if reply.status == 400 && request.as_object_mut().and_then(|it| it.remove("scope")).is_some() {
        reply = post(&request)?;
    }
    let (status, reply) = (reply.status, reply.json());
    let Some(id) = text(&reply, "client_id").filter(|_| status < 300) else {
        let said = explain(&reply, &[]).map_or(String::new(), |said| format!(" ({said})"));
        return Err(format!("{issuer} registered no client: HTTP {status}{said}; {advice}"));
    };
    let method = serde_json::from_value(reply["token_endpoint_auth_method"].clone()).ok();
    Ok(client(id, text(&reply, "client_secret"), method))
}
