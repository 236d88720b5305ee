//! The protocol's vocabulary, and translation between its revisions. Pure.

mod capabilities;
mod content;
mod fault;
pub mod handshake;
mod level;
pub mod lower;
mod method;
pub mod mirror;
mod question;
mod reason;
mod revision;
mod rewrite;
mod server_info;
#[cfg(test)]
mod tests;

pub use capabilities::Capabilities;
pub use fault::Fault;
pub use level::Level;
pub use method::Method;
pub use reason::Reason;
pub use revision::{Revision, Transport, allows};
pub use server_info::ServerInfo;

/// The key in a modern result's `_meta` that names the server.
const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
/// The key in `capabilities.extensions` of modern tasks.
const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// Defines an enum whose variants each have one spelling on the wire.
macro_rules! vocabulary {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$note])* $variant,)+ }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant,)+];

            pub const fn as_str(self) -> &'static str {
                match self { $($name::$variant => $text,)+ }
            }

            #[inline]
            pub fn parse(text: &[u8]) -> Option<$name> {
                Self::ALL.iter().copied().find(|word| word.as_str().as_bytes() == text)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}
use vocabulary;
