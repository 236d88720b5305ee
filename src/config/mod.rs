//! Turns flags and files into one validated value. `settings` defines each flag once, and `load`
//! applies the flags and a file's keys to the defaults in `model`. No other layer reads the
//! environment on a child's behalf.

pub mod clients;
mod commands;
pub mod directories;
mod environment;
mod expand;
pub mod file;
mod filter;
mod glob;
mod load;
pub mod login;
mod model;
mod name;
mod proxy;
mod roots;
mod script;
pub mod settings;
mod sharing;
pub mod units;
pub mod url;

pub use commands::{COMMAND, Commands};
pub use environment::{Environment, RELAY_VARIABLE};
pub use expand::expand_argument;
pub use glob::{literal_name, watch_glob};
pub use load::{Error, Flags, Loaded, Source};
pub use model::*;
pub use name::slug;
pub use proxy::proxy_for;
pub use roots::system_roots;
pub use script::Script;
pub use sharing::{MAX_SHARED_MESSAGE, Scope, ShareRequest, Sharing, in_order, variables};
