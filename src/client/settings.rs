//! How to reach a remote server, for a relay or a login. A relay gets these settings in one
//! variable, so that no secret is on a command line.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::args::{NetworkArgs, RemoteArgs};
use super::error::Error;
use crate::config::login::LoginSettings;
use crate::config::settings::HeadersHelper;
use crate::config::{Commands, RELAY_VARIABLE, expand_argument};
use crate::wire::http::is_token;

/// No `Debug`: it holds secrets.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub url: String,
    #[serde(default)]
    pub headers: Vec<(String, String)>,
    pub helper: Option<HeadersHelper>,
    #[serde(default)]
    pub login: LoginSettings,
    pub stand_in: Option<StandInSettings>,
    pub transport: Option<String>,
    /// The entry says that it is `sse`, which may be wrong.
    #[serde(default)]
    pub prefers_sse: bool,
    pub ca_file: Option<PathBuf>,
    pub via: Option<PathBuf>,
    pub max_message: Option<usize>,
    pub max_buffered: Option<usize>,
}

/// Given under `connect --login`.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct StandInSettings {
    /// The pid of `connect`.
    pub parent: u32,
    /// An earlier relay has logged in.
    pub has_logged_in: bool,
}

impl Settings {
    pub fn max_message(&self) -> usize {
        self.max_message.unwrap_or(1 << 30)
    }

    /// What the relay's shares of memory are taken from.
    pub fn max_buffered(&self) -> usize {
        self.max_buffered.unwrap_or(512 << 20)
    }

    pub fn from_env() -> Result<Settings, String> {
        let text =
            std::env::var(RELAY_VARIABLE).map_err(|_| format!("{RELAY_VARIABLE} is not set"))?;
        // serde's message may quote a value.
        serde_json::from_str(&text)
            .map_err(|error| format!("{RELAY_VARIABLE} is not valid at column {}", error.column()))
    }

    pub fn from_args(url: &str, args: &RemoteArgs) -> Result<Settings, Error> {
        let login = args.oauth.settings().map_err(Error::Usage)?;
        Ok(Settings {
            transport: args.transport.clone(),
            login: LoginSettings { is_automatic: args.login, ..login },
            ..Settings::reaching(url, &args.network)?
        })
    }

    pub fn reaching(url: &str, args: &NetworkArgs) -> Result<Settings, Error> {
        let commands = &Commands::running(false);
        let headers: Result<_, _> = args.header.iter().map(|text| header(text, commands)).collect();
        Ok(Settings {
            url: expand_argument(url, commands).map_err(Error::Usage)?,
            headers: headers.map_err(|cause| Error::Usage(format!("--header: {cause}")))?,
            helper: None,
            login: LoginSettings::default(),
            stand_in: None,
            transport: None,
            prefers_sse: false,
            ca_file: args.ca_file.clone(),
            via: args.via.clone(),
            max_message: None,
            max_buffered: None,
        })
    }
}

fn header(text: &str, commands: &Commands) -> Result<(String, String), String> {
    let (name, value) = text.split_once(':').ok_or("expected 'Name: value'")?;
    let name = name.trim();
    // What is not a name may be a secret.
    let named = |why| if is_token(name.as_bytes()) { format!("{name}: {why}") } else { why };
    Ok((name.to_owned(), expand_argument(value, commands).map_err(named)?.trim().to_owned()))
}
