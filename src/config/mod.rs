//! Turns flags and files into one validated value. `settings` defines each flag once, and `load`
//! applies the flags and a file's keys to the defaults in `gateway` and `server`. No other layer
//! reads the environment on a child's behalf.

pub mod clients;
mod commands;
pub mod container;
pub mod directories;
mod environment;
mod expand;
pub mod file;
mod filter;
mod gateway;
mod glob;
mod inheritance;
mod load;
pub mod login;
mod name;
mod proxy;
mod roots;
mod rules;
pub mod sandbox;
mod script;
pub mod secrets;
mod server;
pub mod settings;
mod sharing;
mod tracing;
pub mod units;
pub mod url;

pub use self::{gateway::*, server::*};
pub use commands::{COMMAND, Commands};
pub use environment::Environment;
pub use expand::expand_argument;
pub use filter::ToolFilter;
pub use glob::{literal_name, watch_glob};
pub use inheritance::{RELAY_VARIABLE, UPGRADE_VARIABLE};
pub use load::{Error, Flags, Loaded, Source};
pub use name::slug;
pub use proxy::proxy_for;
pub use roots::{read_roots, system_roots, tls_trusting};
pub use rules::{GROUP, Groups, MAX_RULES, Rule};
pub use sandbox::Sandbox;
pub use script::Script;
pub use sharing::{MAX_SHARED_MESSAGE, Scope, ShareRequest, Sharing, in_order, variables};
pub use tracing::{Sampler, Tracing};
