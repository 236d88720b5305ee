//! What is particular to each MCP client: where its files lie, how they are spelt, and how it is
//! pointed at standpipe. `columns.rs` has the columns, and `table.rs` the rows.
//!
//! People paste entries from one client's file into another's, so a key is read wherever it is
//! found. Only what would change the meaning of another client's file depends on whose file it is.

mod columns;
mod table;

pub use columns::*;
pub use table::CLIENTS;

/// A server's name, or a glob, as clients write it within a tool's name.
pub fn spelt(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-*?".contains(c), "_")
}

/// One column of every row.
pub(super) fn all<T>(column: fn(&Client) -> &'static [T]) -> impl Iterator<Item = &'static T> {
    CLIENTS.iter().flat_map(column)
}
