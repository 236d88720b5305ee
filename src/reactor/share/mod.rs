//! The daemon's clients. Each `share` process hands over its stdin and stdout, which the loop then
//! reads and writes itself, so a call passes through no other process.

mod link;
mod messages;

pub use link::{Link, Links, link_of, sink_of};
pub use messages::{Arrival, ClientId, DaemonMsg, ShareMsg, Wanted};
