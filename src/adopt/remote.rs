//! Decides which `url` entries go through `connect`.
//!
//! A client that reaches a URL itself starts no process for it, and can log in, so there `connect`
//! would only cost. It helps a client that cannot, if nothing secret moves to the command line.

use crate::config::clients::{Client, Remote};
use crate::config::file::WrittenEntry;

pub const NO_PROCESS: &str = "the client reaches its url itself, with no process to share";

/// Whether the clients of a file run commands and nothing else.
pub fn needs_connect(clients: &[&Client]) -> bool {
    let needs =
        |it: &&Client| it.emit.as_ref().is_some_and(|it| matches!(it.http, Remote::Connect));
    !clients.is_empty() && clients.iter().all(needs)
}

/// Why the entry cannot become `connect URL`.
pub fn refusal(entry: &WrittenEntry, url: &str) -> Option<String> {
    let advice = "see standpipe connect --help";
    let mut keys = entry.node.members().iter().map(|(key, _)| key);
    let why = match keys.find(|key| !["url", "type"].contains(&key.as_str())) {
        Some(key) => format!("its {key:?} cannot move to the arguments of connect"),
        None if is_public(url) => return None,
        None => "its url may hold a secret, which a command line would show".to_owned(),
    };
    Some(format!("{why}; {advice}"))
}

/// Whether `url` is an origin and a path such as `/v1/mcp`, where no token can hide.
fn is_public(url: &str) -> bool {
    let Some(("http" | "https", rest)) = url.split_once("://") else { return false };
    let mut parts = rest.split('/');
    let is_host = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c))
    };
    let is_usual = |part| ["", "api", "mcp", "sse", "http", "v1", "v2"].contains(&part);
    parts.next().is_some_and(is_host) && parts.all(is_usual)
}
