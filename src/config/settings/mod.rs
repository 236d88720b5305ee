//! The one definition of each setting. It yields the flag, the key in a file, `--help`, the
//! manual, completions and the output of `check`.

mod access;
mod builder;
mod entry;
mod gateway;
mod rule;
mod server;
mod setting;

pub use access::ACCESS;
pub use builder::{ClientSettings, HeadersHelper, RemoteSettings, ServerBuilder};
pub use entry::ENTRY;
pub use gateway::{GATEWAY, LOGGING};
pub use rule::RULE;
pub use server::SERVER;
pub use setting::{Form, RawSetting, Setting};

use super::Config;

/// The settings of the gateway as a whole.
pub fn gateway_wide() -> impl Iterator<Item = &'static Setting<Config>> {
    GATEWAY.iter().chain(ACCESS).chain(LOGGING)
}

/// The settings of one entry in a file.
pub fn per_server() -> impl Iterator<Item = &'static Setting<ServerBuilder>> {
    SERVER.iter().chain(ENTRY)
}
