//! 2025-03-26 batches are split for the child and joined for the client.

use crate::*;

const BATCHING: &str = "2025-03-26";

/// The replies in a batch's response, in the order of their ids, however it is framed.
fn replies(mut next: impl FnMut() -> Option<Value>, count: usize) -> Vec<Value> {
    let mut all = Vec::new();
    while all.len() < count {
        match next().expect("a reply is missing") {
            Value::Array(some) => all.extend(some),
            one => all.push(one),
        }
    }
    all.sort_by_key(|reply| reply["id"].as_u64());
    all
}

fn mixed_batch(client: &Client) -> Value {
    json!([
        client.tool_message("hold", json!({"gate": "a"})),
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        client.tool_message("echo", json!({"text": "second"})),
        client.message("ping", json!({})),
        client.message("no/such", json!({})),
    ])
}

fn assert_mixed(all: &[Value]) {
    assert_eq!(all.len(), 4);
    assert_eq!([text(&all[0]), text(&all[1])], ["a", "second"]);
    assert_eq!((&all[2]["result"], code(&all[3])), (&json!({}), -32601));
}

#[test]
fn a_batch_is_split_and_its_replies_joined() {
    each_era(&[], |gateway| {
        let client = gateway.client(Via::Http, BATCHING, json!({}));
        let conn = client.post(mixed_batch(&client)).start();
        gateway.sandbox.wait_frame("second");
        gateway.sandbox.open("a");
        let mut response = conn.response();
        assert_eq!(response.header("content-type"), Some("application/json"));
        assert_mixed(&replies(|| response.message(), 4));
        assert!(gateway.sandbox.events("in").iter().all(|entry| entry.frame.starts_with('{')));
    });
}

#[test]
fn a_batch_is_served_over_sse_and_stdio() {
    let gateway = with_child(LEGACY, &[]);
    gateway.sandbox.open("a");
    let stdio = Client::stdio(stdio_process(&gateway.sandbox, &[], &[]), BATCHING, json!({}));
    for client in [stdio, gateway.client(Via::Sse, BATCHING, json!({}))] {
        client.deliver(&mixed_batch(&client));
        assert_mixed(&replies(|| client.read(), 4));
    }
}

#[test]
fn a_batch_of_one_gets_an_array_and_a_batch_of_notifications_202() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.client(Via::Http, BATCHING, json!({}));
    let ping = client.message("ping", json!({}));
    let expected = json!([{"jsonrpc": "2.0", "id": ping["id"], "result": {}}]);
    assert_eq!(client.post(json!([ping])).send().json(), expected);
    client.deliver(&json!([{"jsonrpc": "2.0", "method": "notifications/initialized"}]));
}

#[test]
fn a_bad_member_fails_alone_or_refuses_the_whole_batch_unrun() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.client(Via::Http, BATCHING, json!({}));
    for (n, bad) in
        [json!(7), json!([]), json!({"jsonrpc": "2.0", "id": 99})].into_iter().enumerate()
    {
        let marker = format!("member {n}");
        let mut response =
            client.post(json!([client.tool_message("echo", json!({"text": marker})), bad])).send();
        let body = response.text();
        assert_contains(&body, "-32600");
        client.assert_served();
        assert_eq!(
            gateway.sandbox.frames(&marker).len(),
            usize::from(body.contains(&marker)),
            "{body}"
        );
    }
}

#[test]
fn a_cancelled_member_does_not_hold_up_the_rest() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.client(Via::Http, BATCHING, json!({}));
    let held = client.tool_message("hold", json!({"gate": "never"}));
    let conn =
        client.post(json!([held, client.tool_message("echo", json!({"text": "kept"}))])).start();
    gateway.sandbox.wait_frame("kept");
    client.notify(CANCELLED, json!({"requestId": held["id"]}));
    let mut response = conn.response();
    assert_eq!(text(&replies(|| response.message(), 1)[0]), "kept");
    assert_eq!(response.message(), None);
}

#[test]
fn a_modern_client_cannot_batch_past_the_header_checks() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.modern();
    let batch = client.post(json!([client.tool_message("crash", json!({}))]));
    refused(batch.header("Mcp-Method", "tools/list"), 400, -32600);
    assert!(gateway.sandbox.frames("crash").is_empty());
}

#[test]
fn a_batch_from_a_child_is_split() {
    let gateway = with_child(BATCHING, &[]);
    let client = gateway.legacy();
    let frame = r#"[{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":1}},{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}]"#;
    let reply = client.call("raw", json!({"text": format!("{frame}\n"), "silent": true}));
    assert_eq!(reply["result"], json!({"content": []}));
    assert_eq!(client.take_aside()[0]["params"]["data"], 1);
}
