//! Any client reaches any child: five revisions, four transports, and both modes.

#[path = "../support/mod.rs"]
mod support;

mod batches;
mod content;
mod era;
mod legacy_to_modern;
mod listen;
mod matrix;
mod modern_to_legacy;
mod modern_to_modern;
mod session_mode;
mod sse;
mod stateless;
mod stdio;
mod tour;

use support::*;

const CANCELLED: &str = "notifications/cancelled";
const TOKENS: [&str; 2] = ["ann-0123456789abcdef0123", "bob-0123456789abcdef0123"];

/// A gateway with several loops, and a child of this revision.
#[track_caller]
fn with_child(revision: &str, flags: &[&str]) -> Gateway {
    Gateway::start(&[&["--threads", "3"], flags].concat(), &["--revision", revision])
}

/// The same, admitting the two callers of [`TOKENS`].
#[track_caller]
fn with_two_callers(revision: &str) -> Gateway {
    let sandbox = Sandbox::new();
    let file = sandbox.write("tokens", format!("ann {}\nbob {}\n", TOKENS[0], TOKENS[1]));
    sandbox.serve_child(&["--token-file", &file], &["--revision", revision])
}

/// Runs a test with a child of each era.
fn each_era(flags: &[&str], test: impl Fn(&Gateway) + Sync) {
    in_parallel([LEGACY, MODERN], |revision| test(&with_child(revision, flags)));
}

/// `serve --stdio`, with nothing sent to it yet.
fn stdio_process(sandbox: &Sandbox, flags: &[&str], child: &[&str]) -> Process {
    Process::spawn(sandbox.serve_child_command(&[&["--stdio"], flags].concat(), child))
}

/// The parameters of a call to the child's `ask` tool.
fn ask(arguments: Value) -> Value {
    json!({"name": "ask", "arguments": arguments})
}

#[track_caller]
fn code(reply: &Value) -> i64 {
    reply["error"]["code"].as_i64().unwrap_or_else(|| panic!("not an error: {reply}"))
}

/// Sends a request, asserts its status and error code, and gives the reply.
#[track_caller]
fn refused(request: Request, status: u16, expected: i64) -> Value {
    let mut response = request.send();
    let reply = response.json();
    let sent = String::from_utf8_lossy(&request.bytes()).into_owned();
    let got = (response.status, reply["error"]["code"].as_i64());
    assert_eq!(got, (status, Some(expected)), "{sent}\n{reply}");
    reply
}
