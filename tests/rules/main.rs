//! Rules and groups on the real binary: what each caller sees and can call, and how that follows
//! reloads, lists and tokens.

#[path = "../support/mod.rs"]
mod support;

mod calls;
mod config;
mod read_only;
mod reload;
mod tokens;

use support::*;

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
/// Three tools, of which the first two declare that they only read.
const FILES: &str = "--bare --tool list --tool read --tool wipe --reader list --reader read";

/// The entry of a scripted child with these arguments and further keys.
fn entry(sandbox: &Sandbox, args: &str, keys: Value) -> Value {
    let mut entry = sandbox.entry(&args.split_whitespace().collect::<Vec<_>>());
    entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    entry
}

/// Writes `mcp.json`, for ann and bob. Bob is an intern unless `own` has other groups.
fn write_servers(sandbox: &Sandbox, own: Value, servers: Value) {
    let mut all = json!({"token-file": "tokens", "threads": 2, "groups": {"interns": ["bob"]}});
    all.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
    sandbox.write("mcp.json", json!({"standpipe": all, "mcpServers": servers}));
}

/// The same with one server, `a`.
fn write(sandbox: &Sandbox, args: &str, keys: Value) {
    write_servers(sandbox, json!({}), json!({"a": entry(sandbox, args, keys)}));
}

fn start(sandbox: &Sandbox) -> Gateway {
    sandbox.serve(&["--config", "mcp.json"])
}

fn serve(args: &str, keys: Value) -> Gateway {
    let sandbox = with_tokens();
    write(&sandbox, args, keys);
    start(&sandbox)
}

#[track_caller]
fn reload(gateway: &Gateway, args: &str, keys: Value) {
    write(&gateway.sandbox, args, keys);
    assert_contains(gateway.reload(), "0 restarted");
}

/// The keys of an entry with one rule, for the interns.
fn for_interns(key: &str, value: impl Into<Value>) -> Value {
    json!({"rules": [{"callers": ["group:interns"], key: value.into()}]})
}

fn with(mut keys: Value, key: &str, value: impl Into<Value>) -> Value {
    keys[key] = value.into();
    keys
}

/// Server `a` on its own route and on the merged one, with the prefix of its tools there.
fn routes(endpoint: &Endpoint) -> [(Endpoint, &'static str); 2] {
    [(endpoint.at("/servers/a"), ""), (endpoint.clone(), "a__")]
}

/// A client of each era and HTTP transport, on each of those.
fn clients(endpoint: &Endpoint) -> Vec<(Client, &'static str)> {
    let on =
        |(at, prefix): (Endpoint, _)| [at.legacy(), at.modern(), at.sse()].map(|c| (c, prefix));
    routes(endpoint).into_iter().flat_map(on).collect()
}

/// The tools on every page of the client's list, without `prefix`.
#[track_caller]
fn tools(client: &Client, prefix: &str) -> Vec<String> {
    let (mut params, mut names) = (json!({}), Vec::new());
    loop {
        let page = client.result("tools/list", params);
        let name = |tool: &Value| tool["name"].as_str().unwrap()[prefix.len()..].to_owned();
        names.extend(page["tools"].as_array().unwrap().iter().map(name));
        let Some(cursor) = page.get("nextCursor") else { return names };
        params = json!({"cursor": cursor});
    }
}

#[track_caller]
fn assert_unknown(reply: &Value, tool: &str) {
    assert_eq!(reply["error"]["code"], -32602, "{reply}");
    assert_eq!(reply["error"]["message"], format!("unknown tool: {tool}"));
}

#[track_caller]
fn assert_denied(client: &Client, prefix: &str, tool: &str) {
    let tool = format!("{prefix}{tool}");
    assert_unknown(&client.call(&tool, json!({})), &tool);
}

#[track_caller]
fn assert_allowed(client: &Client, prefix: &str, tool: &str) {
    assert_contains(client.text(&format!("{prefix}{tool}"), json!({})), tool);
}

/// How many calls of this tool the children have read.
fn calls_of(gateway: &Gateway, tool: &str) -> usize {
    let calls = gateway.sandbox.received("tools/call");
    calls.iter().filter(|call| call["params"]["name"] == tool).count()
}
