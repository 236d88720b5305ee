//! Sessions, calls and cached lists: what one caller does with them costs no other caller anything.

mod calls;
mod lists;
mod privacy;
mod reload;
mod sessions;
mod slices;

use crate::*;

/// The newest revision that has batches.
const BATCHING: &str = "2025-03-26";
const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
const UPDATED: &str = "notifications/resources/updated";

/// A scripted child with these arguments, and further keys of its entry.
fn entry(sandbox: &Sandbox, args: &[&str], keys: Value) -> Value {
    let mut entry = sandbox.entry(args);
    entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    entry
}

fn write_config(sandbox: &Sandbox, servers: Value) -> String {
    sandbox.write("mcp.json", json!({"mcpServers": servers}))
}

/// These servers, behind the tokens of ann and bob.
fn serve_merged(sandbox: Sandbox, flags: &[&str], servers: Value) -> Gateway {
    let file = write_config(&sandbox, servers);
    sandbox.serve(&[&["--config", &file, "--token-file", "tokens"], flags].concat())
}

/// The server `a` alone on the merged endpoint.
fn serve_one(flags: &[&str], args: &[&str], keys: Value) -> Gateway {
    let sandbox = with_tokens();
    let servers = json!({"a": entry(&sandbox, args, keys)});
    serve_merged(sandbox, flags, servers)
}

#[track_caller]
fn reload_one(gateway: &Gateway, args: &[&str], keys: Value) {
    write_config(&gateway.sandbox, json!({"a": entry(&gateway.sandbox, args, keys)}));
    assert_contains(gateway.reload(), "reloaded:");
}

/// The replies to a batch, in the order of their ids.
#[track_caller]
fn replies(mut response: Response) -> Vec<Value> {
    let mut replies = response.message().unwrap().as_array().unwrap().clone();
    replies.sort_by_key(|reply| reply["id"].as_u64());
    replies
}

#[track_caller]
fn assert_refused(reply: &Value, why: &str, part: &str) {
    assert_eq!(reason(reply), why, "{reply}");
    assert_contains(&reply["error"]["message"], part);
}
