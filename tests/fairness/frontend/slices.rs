//! Work that is too much for one event: all of it gets done, and in order.

use super::*;

/// More than a slice has room for.
const MANY: usize = 100;

#[test]
fn every_call_of_a_deleted_session_fails_and_none_that_was_queued_starts() {
    for mode in ["shared", "session"] {
        let gateway = Gateway::start(&["--mode", mode, "--max-in-flight", "1"], &[]);
        let client = gateway.client(Via::Http, BATCHING, json!({}));
        let holds = (0..MANY).map(|_| client.tool_message("hold", json!({"gate": "g"})));
        let batch = client.post(Value::from_iter(holds)).start();
        gateway.sandbox.wait_held("g");
        gateway.wait_status("queued", MANY as u64 - 1);
        assert!(client.delete() < 300);
        assert_eq!(client.start_tool("echo", json!({})).outcome().0, 404);
        let replies = replies(batch.response());
        assert_eq!(replies.len(), MANY);
        replies.iter().for_each(|reply| assert_refused(reply, "unknown_session", "deleted"));
        gateway.sandbox.wait_received("notifications/cancelled", 1);
        assert_eq!(gateway.sandbox.frames("\"gate\"").len(), 1);
    }
}

#[test]
fn every_stream_hears_of_a_change_to_a_list_and_of_a_reload() {
    let gateway = serve_one(&[], &[], json!({}));
    let clients: Vec<_> = (0..MANY).map(|_| gateway.bearer(ANN).at("/servers/a").sse()).collect();
    let assert_heard = |client: &Client| assert_eq!(client.notification()["method"], TOOLS_CHANGED);
    clients[0].call("change", json!({"add": "new"}));
    clients.iter().for_each(assert_heard);
    reload_one(&gateway, &[], json!({"allow-tools": "echo"}));
    clients.iter().for_each(assert_heard);
}

#[test]
fn every_subscriber_hears_of_each_update_in_order() {
    let gateway = Gateway::start(&[], &[]);
    let uris: Vec<_> = (0..12).map(|n| format!("test://scripted/readme/{n}")).collect();
    let clients: Vec<_> = (0..MANY).map(|_| gateway.sse()).collect();
    clients.iter().for_each(|client| client.listen(&["test://scripted/readme"]));
    let update = |uri| json!({"jsonrpc": "2.0", "method": UPDATED, "params": {"uri": uri}});
    let lines: String = uris.iter().map(|uri| update(uri).to_string() + "\n").collect();
    gateway.legacy().call("script", steps(json!([["raw", {"text": lines}], ["echo", {}]])));
    for client in &clients {
        uris.iter().for_each(|uri| assert_eq!(client.notification()["params"]["uri"], **uri));
    }
}

#[test]
fn a_sessions_notifications_reach_each_child_in_order_and_before_its_next_call() {
    let sandbox = with_tokens();
    let servers = json!({"a": sandbox.entry(&[]), "b": sandbox.entry(&[])});
    let gateway = serve_merged(sandbox, &[], servers);
    let client = gateway.bearer(ANN).client(Via::Http, BATCHING, json!({}));
    let pid = |tool| parsed(&client.call(tool, json!({})))["pid"].as_u64().unwrap() as u32;
    let (a, b) = (pid("a__about"), pid("b__about"));
    let notice = |n| json!({"jsonrpc": "2.0", "method": "notifications/x", "params": {"nth": n}});
    let call = client.tool_message("a__echo", json!({"nth": MANY}));
    replies(client.post(Value::from_iter((0..MANY).map(notice).chain([call]))).send());
    gateway.sandbox.wait_received("notifications/x", 2 * MANY);
    for (child, count) in [(a, MANY + 1), (b, MANY)] {
        let frames = gateway.sandbox.frames("\"nth\"").into_iter().filter(|it| it.pid == child);
        let frames: Vec<_> = frames.map(|entry| entry.frame).collect();
        assert_eq!(frames.len(), count);
        for (n, frame) in frames.iter().enumerate() {
            assert_contains(frame, &format!("\"nth\":{n}}}"));
        }
    }
}
