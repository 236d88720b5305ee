//! Lists that are served from memory, and for servers that start on demand, from disk with their
//! handshakes.

#[path = "../support/mod.rs"]
mod support;

mod changes;
mod daemon;
mod disk;
mod repeated;
mod served;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use support::*;

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
const LISTS: [&str; 3] = ["tools/list", "prompts/list", "resources/templates/list"];

/// A sandbox with a lazy server `a`. Its child's arguments are in a file, so that it can change
/// as a package does, while its command stays the same.
fn installed(args: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    configure(&sandbox, json!({}));
    upgrade(&sandbox, args);
    sandbox
}

/// The command of a child whose arguments [`upgrade`] sets.
fn changeable(sandbox: &Sandbox) -> Vec<String> {
    let script = format!(r#"exec "$@" $(cat '{}')"#, sandbox.path("args"));
    [vec!["sh".into(), "-c".into(), script, "sh".into()], sandbox.child(&[])].concat()
}

/// Writes the server's entry, with these further keys.
fn configure(sandbox: &Sandbox, keys: Value) {
    let words = changeable(sandbox);
    let mut entry = json!({"command": words[0], "args": words[1..], "lazy": true});
    entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    sandbox.write("mcp.json", json!({"mcpServers": {"a": entry}}));
}

fn upgrade(sandbox: &Sandbox, args: &str) {
    sandbox.write("args", args);
}

fn serve_with(sandbox: &Sandbox, flags: &[&str]) -> Gateway {
    sandbox.serve(&[&["--config", &sandbox.path("mcp.json"), "--threads", "2"], flags].concat())
}

fn serve(sandbox: &Sandbox) -> Gateway {
    serve_with(sandbox, &[])
}

fn own(gateway: &Gateway) -> Endpoint {
    gateway.at("/servers/a")
}

/// One whole run of standpipe, in which a client lists its tools.
fn list_once(sandbox: &Sandbox) -> Vec<String> {
    let gateway = serve(sandbox);
    let tools = own(&gateway).legacy().tool_names();
    assert!(gateway.stop().success());
    tools
}

/// The same as [`installed`], after a first run has started one child and kept its lists.
fn filled(args: &str) -> Sandbox {
    let sandbox = installed(args);
    list_once(&sandbox);
    sandbox
}

fn cache(sandbox: &Sandbox) -> PathBuf {
    sandbox.dir().join(".cache/standpipe")
}

fn files(sandbox: &Sandbox) -> Vec<PathBuf> {
    let all = std::fs::read_dir(cache(sandbox)).unwrap().map(|file| file.unwrap().path());
    let mut all: Vec<_> = all.collect();
    all.sort();
    all
}

fn entries(sandbox: &Sandbox) -> Vec<PathBuf> {
    files(sandbox).into_iter().filter(|file| file.extension().unwrap() == "list").collect()
}

fn date_entries(sandbox: &Sandbox, time: SystemTime) {
    for entry in entries(sandbox) {
        std::fs::File::open(entry).unwrap().set_modified(time).unwrap();
    }
}

/// A reply as text, in which the order of members counts, without its id.
fn reply(client: &Client, method: &str) -> String {
    let mut reply = client.request(method, json!({}));
    reply["id"].take();
    reply.to_string()
}
