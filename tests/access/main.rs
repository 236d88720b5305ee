//! Every guard, on the real binary.

#[path = "../support/mod.rs"]
mod support;

mod callers;
mod certificate;
mod credentials;
mod entra;
mod issuer;
mod jwt;
mod keys;
mod limits;
mod metadata;
mod replicas;
mod secrets;
mod sites;
mod tls;
mod token_kinds;
mod tokens;

use support::*;

/// Writes `servers.json`: scripted children by name, each with keys of its own.
fn write_servers(sandbox: &Sandbox, mut servers: Value) -> String {
    for (name, keys) in servers.as_object_mut().unwrap() {
        let entry = sandbox.entry(&["--name", name]);
        keys.as_object_mut().unwrap().extend(entry.as_object().unwrap().clone());
    }
    sandbox.write("servers.json", json!({"mcpServers": servers}))
}

fn initialize(endpoint: &Endpoint) -> Request {
    let client = Client::new(Via::Http, LEGACY, json!({}));
    endpoint.post("/mcp", client.message("initialize", client.initialize_params()))
}

/// The POST of one call, whose text the child's journal will show if it gets that far.
fn echo(client: &Client, text: &str) -> Request {
    client.post(client.tool_message("echo", json!({"text": text})))
}

/// Asserts a refusal's status and reason, and gives its message.
#[track_caller]
fn refused(mut response: Response, status: u16, why: &str) -> String {
    response.assert_status(status);
    let body = response.json();
    assert_eq!(reason(&body), why, "{body}");
    body["error"]["message"].as_str().unwrap().into()
}

/// Asserts that `serve` exits for bad usage or configuration, and gives what it said.
#[track_caller]
fn fails_to_start(sandbox: &Sandbox, flags: &[&str]) -> String {
    let ran = Process::spawn(sandbox.serve_child_command(flags, &[])).finish();
    assert!(matches!(ran.code, Some(64 | 78)), "{ran:?}");
    assert!(sandbox.started().is_empty(), "a child was started");
    ran.stderr
}

/// The same client, with its session, at another gateway or with another token.
fn moved(client: &Client, to: &Endpoint) -> Client {
    let mut moved = Client::new(client.via, &client.revision, client.capabilities.clone());
    moved.endpoint = Some(to.clone());
    moved.session.clone_from(&client.session);
    moved.messages.clone_from(&client.messages);
    moved
}
