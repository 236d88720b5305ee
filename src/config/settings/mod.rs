//! The one definition of each setting. It yields the flag, the key in a file, `--help`, the
//! manual, completions and the output of `check`.

mod access;
mod draft;
mod gateway;
mod given;
mod server;

use serde_json::Value;

pub use access::ACCESS;
pub use draft::Draft;
pub use gateway::{GATEWAY, LOGGING};
pub use given::Given;
pub use server::{ENTRY, SERVER};

use super::Config;

/// A setting of a `T`: the whole gateway, or one server.
pub struct Setting<T> {
    pub name: &'static str,
    pub form: Form,
    /// The first sentence must stand alone, as the short help.
    pub help: &'static str,
    pub set: fn(&mut T, &Given) -> Result<(), String>,
    /// The value, as a file would hold it.
    pub get: fn(&T) -> Value,
}

/// How a value is written. The text names it in the help.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Switch,
    One(&'static str),
    /// A flag that is repeated, or an array.
    Many(&'static str),
    /// Like `Many`, and a single value may have commas between its items.
    List(&'static str),
    /// Like `Many`, with items of the form `NAME=VALUE`; in a file, an object too.
    Pairs(&'static str),
}

impl Form {
    /// The items in one flag's value, or in one string of a file.
    pub fn items(self, text: &str) -> Vec<String> {
        match self {
            Form::List(_) => {
                text.split(',').map(str::trim).filter(|s| !s.is_empty()).map(Into::into).collect()
            }
            _ => vec![text.to_owned()],
        }
    }
}

/// The settings of the gateway as a whole.
pub fn gateway_wide() -> impl Iterator<Item = &'static Setting<Config>> {
    GATEWAY.iter().chain(ACCESS).chain(LOGGING)
}

/// The settings of one entry in a file.
pub fn per_server() -> impl Iterator<Item = &'static Setting<Draft>> {
    SERVER.iter().chain(ENTRY)
}
