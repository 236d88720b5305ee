//! Reads an MCP client's config file, in that client's own format. No error quotes a value that
//! may be a secret.

mod command;
mod credentials;
mod dotenv;
mod doubts;
mod draft;
mod entry;
mod fields;
mod headers;
mod helper;
mod keys;
mod location;
mod oauth;
mod reader;
mod resolver;
mod restrictions;
mod rules;
mod sandbox;
mod self_reference;
mod servers;
mod tree;
mod variables;
mod written;

pub use command::{is_standpipe, within_share};
pub use reader::File;
pub use servers::servers;
pub use tree::{Node, Value, read_exactly};
pub use written::{Target, WrittenEntry};
