//! The protocol's names, and translation between its revisions. Nothing here does I/O, reads a
//! clock or keeps state between messages.

pub mod apps;
mod capabilities;
mod content;
mod fault;
pub mod handshake;
pub mod item;
pub mod jsonrpc;
mod level;
pub mod lower;
mod method;
pub mod mirror;
pub mod mirror_rules;
pub mod provisional;
mod question;
mod reason;
mod revision;
mod rewrite;
pub mod schema;
mod server_info;
mod string_enum;
pub mod surrogates;
pub mod tasks;
#[cfg(test)]
mod tests;

pub use capabilities::Capabilities;
pub use fault::Fault;
pub use level::Level;
pub use method::Method;
pub use reason::Reason;
pub use revision::{Revision, Transport, allows};
pub use server_info::{SERVER_INFO, ServerInfo};
