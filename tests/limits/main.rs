//! What a child may hold and leave behind: `max-child-memory`, and containers.

#[path = "../support/mod.rs"]
mod support;

mod containers;
mod memory;

use support::*;

/// Writes `c.json`, with these servers.
fn configure(sandbox: &Sandbox, servers: Value) -> String {
    sandbox.write("c.json", json!({"mcpServers": servers}))
}

fn exists(sandbox: &Sandbox, name: &str) -> bool {
    sandbox.dir().join(name).exists()
}
