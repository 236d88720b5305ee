//! Reads an MCP client's config file, in that client's own format. No error quotes a value that
//! may be a secret.

mod dotenv;
mod entry;
pub mod keys;
mod reader;
mod resolver;
mod self_reference;
mod tree;

pub use reader::File;
