//! What a user may say about logging in to a remote server, and where that login is kept.

use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::directories;
use super::units::hex;
use super::url::{Url, http_setting};

/// The length of a login's id, in hex digits. Nobody can find a second URL with the same one.
pub const ID_LENGTH: usize = 24;

/// What a relay needs to open a browser, beyond what any child inherits.
pub const BROWSER_VARIABLES: [&str; 2] = ["BROWSER", "DBUS_SESSION_BUS_ADDRESS"];

/// How a relay gets its token.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoginSettings {
    /// No stored login is used.
    pub is_off: bool,
    /// It logs in by itself when it must.
    pub is_automatic: bool,
    pub no_browser: bool,
    /// Where logins are kept, unless that is the relay's own default.
    pub directory: Option<PathBuf>,
    pub options: LoginOptions,
}

/// Whatever is not given is discovered. No `Debug`: it holds a secret.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoginOptions {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
    pub scopes: Vec<String>,
    pub callback_port: Option<u16>,
    pub redirect_uri: Option<String>,
    pub issuer: Option<String>,
    pub metadata_url: Option<String>,
    pub authorization_url: Option<String>,
    pub token_url: Option<String>,
    pub registration_url: Option<String>,
    pub resource: Option<String>,
    pub audiences: Vec<String>,
}

impl LoginOptions {
    /// Fills the gaps from `older`. A secret stays with its client, and a port with its URI.
    pub fn or(self, older: LoginOptions) -> LoginOptions {
        let list = |own: Vec<String>, older| if own.is_empty() { older } else { own };
        let has_client = self.client_id.is_some() || self.client_metadata_url.is_some();
        let keeps_client = !has_client || self.client_id == older.client_id;
        let has_callback = self.callback_port.is_some() || self.redirect_uri.is_some();
        LoginOptions {
            client_id: self.client_id.or(older.client_id.filter(|_| keeps_client)),
            client_secret: self.client_secret.or(older.client_secret.filter(|_| keeps_client)),
            client_metadata_url: self.client_metadata_url.or(older.client_metadata_url),
            scopes: list(self.scopes, older.scopes),
            callback_port: if has_callback { self.callback_port } else { older.callback_port },
            redirect_uri: if has_callback { self.redirect_uri } else { older.redirect_uri },
            issuer: self.issuer.or(older.issuer),
            metadata_url: self.metadata_url.or(older.metadata_url),
            authorization_url: self.authorization_url.or(older.authorization_url),
            token_url: self.token_url.or(older.token_url),
            registration_url: self.registration_url.or(older.registration_url),
            resource: self.resource.or(older.resource),
            audiences: list(self.audiences, older.audiences),
        }
    }
}

/// Checks a setting that holds a URL of an authorization server.
pub fn endpoint_setting(text: &str) -> Result<String, String> {
    let text = http_setting(text)?;
    let is_fit = Url::parse(&text).is_ok_and(|url| url.is_confidential());
    is_fit.then_some(text).ok_or("must be an https URL, or a loopback one".to_owned())
}

pub fn document_setting(text: &str) -> Result<String, String> {
    let text = endpoint_setting(text)?;
    let has_path = Url::parse(&text).is_ok_and(|url| url.path().len() > 1);
    has_path.then_some(text).ok_or("must have a path, such as /client.json".to_owned())
}

pub fn redirect_setting(text: &str) -> Result<String, String> {
    let text = http_setting(text)?;
    let is_fit = Url::parse(&text).is_ok_and(|url| url.scheme() == "http" && url.is_loopback());
    is_fit.then_some(text).ok_or("must be like http://localhost:PORT/PATH".to_owned())
}

pub fn directory() -> Option<PathBuf> {
    // A relay's settings are JSON, which has no spelling for other paths.
    Some(directories::state()?.join("logins")).filter(|path| path.to_str().is_some())
}

/// Names the login for `url`, and shows no secret of it. Neither the case of the host, a default
/// port nor a final slash makes another login. A query does, since it may choose an account.
pub fn id(url: &Url) -> String {
    let tail = url.split_at_path().1.split('#').next().unwrap_or_default();
    let query = tail.split_once('?').map_or("", |(_, query)| query);
    let text = format!("{}{}?{query}", url.origin(), url.path().trim_end_matches('/'));
    let hash = digest(&SHA256, text.as_bytes());
    hex(&hash.as_ref()[..ID_LENGTH / 2])
}

pub fn file(directory: &Path, id: &str) -> PathBuf {
    directory.join(id).with_extension("json")
}

/// What in a login's file changes when the user logs in again, and not at a refresh.
pub fn grant_in(file: &Path) -> Option<String> {
    let login: serde_json::Value = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
    login["grant"].as_str().map(String::from)
}
