//! The control socket and its verbs, and `--watch`.

#[path = "../support/mod.rs"]
mod support;

mod daemon;
mod restart;
mod socket;
mod status;
mod tail;
mod watch;

use support::*;

const CONTROL: [&str; 2] = ["--control", "control.sock"];

/// A lone child behind a gateway that has a control socket.
fn start(flags: &[&str], child: &[&str]) -> Gateway {
    Gateway::start(&[&CONTROL, flags].concat(), child)
}

/// The same for a config file with the servers `a` and `b c`.
fn start_two() -> Gateway {
    let sandbox = Sandbox::new();
    let servers = json!({"a": sandbox.entry(&[]), "b c": sandbox.entry(&[])});
    let config = sandbox.write("config.json", json!({"mcpServers": servers}));
    sandbox.serve(&[&CONTROL[..], &["--config", &config]].concat())
}

fn spawn(gateway: &Gateway, args: &[&str]) -> Process {
    Process::spawn(gateway.sandbox.command(&[args, &CONTROL].concat()))
}

#[track_caller]
fn stdout_of(ran: Ran) -> String {
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.stdout
}

/// Runs a verb that must succeed.
#[track_caller]
fn run(gateway: &Gateway, args: &[&str]) -> String {
    stdout_of(spawn(gateway, args).finish())
}

#[track_caller]
fn json_of(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn wait_tools_changed(client: &Client) {
    while client.notification()["method"] != "notifications/tools/list_changed" {}
}
