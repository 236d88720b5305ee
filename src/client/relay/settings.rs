//! What a relay is told. It travels in one variable, so that no secret is in any argv.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::remote::Remote;
use crate::client::args::RemoteArgs;
use crate::client::error::Error;
use crate::config::{Launch, RELAY_VARIABLE, expand_argument};

/// No `Debug`: it holds secrets.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub url: String,
    #[serde(default)]
    pub headers: Vec<(String, String)>,
    pub transport: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub via: Option<PathBuf>,
    pub max_message: Option<usize>,
}

impl Settings {
    pub fn from_env() -> Result<Settings, String> {
        let text =
            std::env::var(RELAY_VARIABLE).map_err(|_| format!("{RELAY_VARIABLE} is not set"))?;
        // serde's message may quote a value.
        serde_json::from_str(&text)
            .map_err(|error| format!("{RELAY_VARIABLE} is not valid at column {}", error.column()))
    }

    pub fn from_args(url: &str, args: &RemoteArgs) -> Result<Settings, Error> {
        let headers = args.header.iter().map(|text| header(text));
        Ok(Settings {
            url: expand_argument(url).map_err(Error::Usage)?,
            headers: headers
                .collect::<Result<_, _>>()
                .map_err(|cause| Error::Usage(format!("--header: {cause}")))?,
            transport: args.transport.clone(),
            ca_file: args.ca_file.clone(),
            via: args.via.clone(),
            max_message: None,
        })
    }

    /// The remote's origin, and how to start a relay to it. Fails on what the relay would refuse.
    pub fn launch(&self) -> Result<(String, Launch), Error> {
        let origin = Remote::new(self)?.origin;
        let program = std::env::current_exe()
            .map_err(|error| Error::Unavailable(format!("cannot find this executable: {error}")))?;
        let text = serde_json::to_string(self).map_err(|error| Error::Usage(error.to_string()))?;
        let mut launch = Launch::inheriting(program.into(), vec!["relay".into()]);
        launch.env.push((RELAY_VARIABLE.into(), text.into()));
        launch.env.sort();
        Ok((origin, launch))
    }
}

fn header(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once(':').ok_or("expected 'Name: value'")?;
    Ok((name.trim().to_owned(), expand_argument(value)?.trim().to_owned()))
}
