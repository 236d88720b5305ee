//! The clients of the daemon. Each is a `stdio` session, with one step before it: which server is
//! its own depends on what it says of itself, and on its roots, which it must be asked for.

mod client;
mod notes;
mod profile;
mod roots;

pub use client::Client;
pub use notes::notes_for;
