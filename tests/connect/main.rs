//! `standpipe connect`, and `url` entries, against standpipe itself and against mock remotes.

#[path = "../support/mod.rs"]
mod support;

mod bounds;
mod bridging;
mod entries;
mod failures;
mod habits;
mod helpers;
mod losses;
mod mock;
mod reaching;
mod recovery;
mod transports;

use support::*;

const DELEGATE: &str = env!("CARGO_BIN_EXE_standpipe-delegate");
const TOKEN: &str = "s3cret-0123456789abcdef";

/// A client of `standpipe connect ARGS` that can answer every question.
#[track_caller]
fn connect(sandbox: &Sandbox, revision: &str, args: &[&str]) -> Client {
    Client::stdio(spawn(sandbox, args, &[]), revision, all_capabilities())
}

fn spawn(sandbox: &Sandbox, args: &[&str], variables: &[(&str, &str)]) -> Process {
    let mut command = sandbox.command(&[&["connect"], args].concat());
    command.envs(variables.iter().copied());
    Process::spawn(command)
}

/// The reply to a client's first request, which is `initialize` in a legacy revision.
#[track_caller]
fn first_reply(process: &Process, revision: &str) -> Value {
    let client = Client::new(Via::Stdio, revision, json!({}));
    let request = match client.is_modern() {
        true => client.tool_message("echo", json!({"text": "hi"})),
        false => client.message("initialize", client.initialize_params()),
    };
    process.write(format!("{request}\n"));
    let reply: Value = serde_json::from_str(&process.read_line().expect("a reply")).unwrap();
    assert_eq!(reply["id"], request["id"], "{reply}");
    reply
}

#[track_caller]
fn wait_notification(client: &Client, method: &str) -> Value {
    std::iter::repeat_with(|| client.notification())
        .find(|found| found["method"] == method)
        .unwrap()
}
