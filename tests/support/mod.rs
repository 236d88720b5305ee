//! What the tests share: the real binary on a free port, the scripted child (`tests/child`), and
//! clients that speak each transport byte by byte. Anything that waits panics after [`DEADLINE`].
//!
//! ```ignore
//! // One child: standpipe's flags, then the child's.
//! let gateway = Gateway::start(&["--pool", "2"], &["--revision", MODERN]);
//! assert_eq!(gateway.legacy().text("echo", json!({"text": "hi"})), "hi");
//!
//! // A call that stays in flight.
//! let client = gateway.modern();
//! let call = client.hold("a");
//! gateway.sandbox.wait_held("a");
//! gateway.sandbox.open("a");
//! assert_eq!(text(&call.reply()), "a");
//!
//! // A config file, a token, and a reload.
//! let sandbox = Sandbox::new();
//! let config = sandbox.write("c.json", json!({"mcpServers": {"a": sandbox.entry(&["--name", "a"])}}));
//! let tokens = sandbox.write("tokens", "ann 0123456789abcdef0123\n");
//! let gateway = sandbox.serve(&["--config", &config, "--token-file", &tokens]);
//! let ann = gateway.bearer("0123456789abcdef0123");
//! let pid = ann.at("/servers/a").sse().about()["pid"].clone();
//! assert_eq!(ann.status()["servers"][0]["children"][0]["pid"], pid);
//! assert_eq!(gateway.get("/status").status, 401);
//! assert!(gateway.reload().contains("reloaded"));
//!
//! // Any verb: to its end, or as a stdio server.
//! let ran = sandbox.run(&["check", "--config", &config]);
//! let process = Process::spawn(sandbox.command(&["connect", &gateway.url("/mcp")]));
//! let client = Client::stdio(process, LEGACY, json!({}));
//! ```

// Each test binary uses a part of this module.
#![allow(dead_code, unused_imports)]

mod callers;
mod calls;
mod client;
mod desktop;
mod endpoint;
mod gateway;
mod http;
mod pending;
mod process;
mod sandbox;
pub mod signer;
mod system;
mod timing;
mod traffic;

use std::time::{Duration, Instant};

pub use callers::{ANN, BOB, guarded, with_tokens};
pub use calls::{answer_to, retry_params};
pub use client::{Client, Via};
pub use desktop::{Desktop, give_roots, roots};
pub use endpoint::{Address, Endpoint};
pub use gateway::Gateway;
pub use http::{Conn, Event, Request, Response};
pub use pending::Pending;
pub use process::{Process, Ran};
pub use rustix::process::Signal;
pub use sandbox::{Entry, Sandbox, child_program};
pub use serde_json::{Value, json};
pub use system::*;
pub use timing::*;

pub const STANDPIPE: &str = env!("CARGO_BIN_EXE_standpipe");
pub const REVISIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY, MODERN];
/// The newest legacy revision.
pub const LEGACY: &str = "2025-11-25";
pub const MODERN: &str = "2026-07-28";
pub const DEADLINE: Duration = Duration::from_secs(30);

/// A key of the protocol's own in `_meta`.
pub fn meta_key(name: &str) -> String {
    format!("io.modelcontextprotocol/{name}")
}

/// Capabilities for every kind of question.
pub fn all_capabilities() -> Value {
    json!({"sampling": {}, "elicitation": {"form": {}, "url": {}}, "roots": {}})
}

/// Polls until `probe` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep((start.elapsed() / 8).clamp(ms(1), ms(50)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The first text block of a tool's reply.
#[track_caller]
pub fn text(reply: &Value) -> String {
    match reply["result"]["content"][0]["text"].as_str() {
        Some(text) => text.to_string(),
        None => panic!("no text in {reply}"),
    }
}

/// The same, read as JSON.
#[track_caller]
pub fn parsed(reply: &Value) -> Value {
    serde_json::from_str(&text(reply)).unwrap()
}

/// The `data.reason` of an error that standpipe wrote.
#[track_caller]
pub fn reason(reply: &Value) -> String {
    match reply["error"]["data"]["reason"].as_str() {
        Some(reason) => reason.to_string(),
        None => panic!("no reason in {reply}"),
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

/// Runs the cases at the same time, each on a thread named for the test and the case.
pub fn in_parallel<T: std::fmt::Debug + Send>(
    cases: impl IntoIterator<Item = T>,
    run: impl Fn(T) + Sync,
) {
    let (run, test) = (&run, std::thread::current());
    std::thread::scope(|scope| {
        for case in cases {
            let name = format!("{} {case:?}", test.name().unwrap_or_default());
            std::thread::Builder::new().name(name).spawn_scoped(scope, move || run(case)).unwrap();
        }
    });
}

/// The arguments of the child's `script` tool, from a list of `[tool, arguments]`.
pub fn steps(list: Value) -> Value {
    json!({"steps": list})
}
