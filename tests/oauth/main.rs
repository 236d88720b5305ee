//! `serve --oauth`, on the real binary.

#[path = "../support/mod.rs"]
mod support;

mod app;
mod discovery;
mod login;
mod page;
mod state;
mod tokens;

use app::*;
use support::*;

const PUBLIC: &str = "https://mcp.example";
const FLAGS: [&str; 7] = [
    "--oauth",
    "--token-file",
    "tokens",
    "--session-secret-file",
    "secret",
    "--public-url",
    PUBLIC,
];

fn start_in(sandbox: &Sandbox, flags: &[&str]) -> Gateway {
    sandbox.serve_child(&[&FLAGS, flags].concat(), &[])
}

fn start() -> Gateway {
    start_in(&with_tokens(), &[])
}

/// Serves `a`, which only ann may call, and `b`.
fn start_two(public: &str) -> Gateway {
    let sandbox = with_tokens();
    let mut a = sandbox.entry(&["--name", "a"]);
    a["allow-callers"] = json!(["ann"]);
    let servers = json!({"mcpServers": {"a": a, "b": sandbox.entry(&["--name", "b"])}});
    sandbox.serve(
        &[&FLAGS[..6], &[public, "--config", &sandbox.write("servers.json", servers)]].concat(),
    )
}

#[track_caller]
fn fails_to_start(sandbox: &Sandbox, flags: &[&str]) -> String {
    let ran = Process::spawn(sandbox.serve_child_command(flags, &[])).finish();
    assert_eq!(ran.code, Some(78), "{ran:?}");
    ran.stderr
}
