//! Roots: a child gets its clients', and a client whose roots change gets the right child.

use crate::support::*;

fn with_roots(desktop: &Desktop, flags: &[&str], revision: &str, child: &[&str]) -> Client {
    let capabilities = json!({"roots": {"listChanged": true}, "elicitation": {}});
    Client::stdio(Process::spawn(desktop.share(flags, child)), revision, capabilities)
}

fn window(desktop: &Desktop, flags: &[&str], uri: &str) -> Client {
    let client = with_roots(desktop, flags, LEGACY, &[]);
    give_roots(&client, uri);
    client
}

fn change_roots(client: &Client, uri: &str) {
    client.notify("notifications/roots/list_changed", json!({}));
    give_roots(client, uri);
}

/// What the child is told when it asks.
fn childs_roots(client: &Client) -> Value {
    parsed(&client.call("ask", json!({"kind": "roots"})))[0].clone()
}

#[test]
fn clients_share_a_child_only_if_they_have_the_same_roots_and_it_gets_those() {
    let desktop = Desktop::new();
    let [a, b, other] = ["file:///a", "file:///a", "file:///b"].map(|it| window(&desktop, &[], it));
    assert_eq!(a.child_pid(), b.child_pid());
    assert_eq!([&a, &other].map(childs_roots), [roots("file:///a"), roots("file:///b")]);
    // The child that gave the first handshake is not wasted.
    assert_eq!(desktop.sandbox.started().len(), 2);
}

#[test]
fn a_client_whose_roots_change_moves_with_its_subscriptions_and_finishes_its_calls() {
    let desktop = Desktop::new();
    let [mover, stayer, there] =
        ["file:///a", "file:///a", "file:///b"].map(|it| window(&desktop, &[], it));
    let uri = "test://scripted/readme";
    mover.listen(&[uri]);
    mover.tool_names();
    let old = mover.start_tool(
        "script",
        steps(json!([["hold", {"gate": "g"}], ["ask", {"kind": "elicitation"}]])),
    );
    desktop.sandbox.wait_held("g");

    change_roots(&mover, "file:///b");
    assert_eq!(mover.child_pid(), there.child_pid());
    assert_eq!(mover.about()["subscribed"], json!([uri]));
    assert_contains(Value::from(mover.take_aside()), "notifications/tools/list_changed");
    // Another server comes, and with it a new plan.
    desktop.window(&[], &["other"]).assert_served();

    desktop.sandbox.open("g");
    let question = mover.notification();
    mover.answer(&question, answer_to(&question));
    assert_eq!(parsed(&old.reply())[0]["content"]["name"], "Ann");
    wait_until("the old subscription to end", || stayer.about()["subscribed"] == json!([]));
    assert_eq!(childs_roots(&stayer), roots("file:///a"));
}

#[test]
fn a_call_that_follows_the_notice_of_a_change_waits_for_the_new_roots() {
    let desktop = Desktop::new();
    let client = window(&desktop, &[], "file:///a");
    client.notify("notifications/roots/list_changed", json!({}));
    let call = client.start_tool("ask", json!({"kind": "roots"}));
    give_roots(&client, "file:///b");
    assert_eq!(parsed(&call.reply())[0], roots("file:///b"));
}

#[test]
fn a_child_of_ones_own_is_kept_and_told_of_the_change() {
    let desktop = Desktop::new();
    let client = window(&desktop, &["--scope", "session"], "file:///a");
    assert_eq!(childs_roots(&client), roots("file:///a"));
    change_roots(&client, "file:///b");
    assert_eq!(childs_roots(&client), roots("file:///b"));
    assert_eq!(desktop.sandbox.received("notifications/roots/list_changed").len(), 1);
    assert_eq!(desktop.sandbox.started().len(), 1);
}

#[test]
fn a_child_in_the_users_scope_is_told_of_no_roots() {
    let desktop = Desktop::new();
    let client = with_roots(&desktop, &["--scope", "user"], LEGACY, &[]);
    assert_eq!(client.about()["hello"]["capabilities"], json!({"elicitation": {}}));
    assert_contains(childs_roots(&client), "--scope user");
}

#[test]
fn a_client_that_does_not_answer_shares_with_nobody_and_its_late_answer_counts() {
    let desktop = Desktop::new();
    let other = window(&desktop, &[], "file:///a");
    let silent = with_roots(&desktop, &[], LEGACY, &[]);
    let about = parsed(&silent.start_tool("about", json!({})).reply());
    assert_ne!(about["pid"], other.child_pid());
    let call = silent.start_tool("ask", json!({"kind": "roots"}));
    wait_until("the child to ask", || !desktop.sandbox.events("asked").is_empty());
    give_roots(&silent, "file:///late");
    assert_eq!(parsed(&call.reply())[0], roots("file:///late"));
}

#[test]
fn a_clients_refusal_is_what_its_child_gets() {
    let desktop = Desktop::new();
    let client = with_roots(&desktop, &[], LEGACY, &[]);
    let error = json!({"code": -32601, "message": "no workspace"});
    client.deliver(&json!({"jsonrpc": "2.0", "id": client.notification()["id"], "error": error}));
    assert_eq!(childs_roots(&client), json!({"error": error}));
}

#[test]
fn a_modern_client_is_asked_once_for_a_legacy_child_and_moves_to_the_one_with_its_roots() {
    let desktop = Desktop::new();
    let ask = json!({"name": "ask", "arguments": {"kind": "roots"}});
    let [a, b, other] = ["file:///a", "file:///a", "file:///b"].map(|uri| {
        let client = with_roots(&desktop, &[], MODERN, &[]);
        let asked = client.request("tools/call", ask.clone());
        assert_eq!(asked["result"]["inputRequests"]["roots"]["method"], "roots/list");
        let mut retry = retry_params(ask.clone(), &asked);
        retry["inputResponses"]["roots"] = roots(uri);
        assert_eq!(parsed(&client.request("tools/call", retry))[0], roots(uri));
        assert_eq!(parsed(&client.request("tools/call", ask.clone()))[0], roots(uri));
        client
    });
    assert_eq!(a.child_pid(), b.child_pid());
    assert_ne!(a.child_pid(), other.child_pid());
}

#[test]
fn a_modern_child_asks_each_modern_client_itself() {
    let desktop = Desktop::new();
    let client = with_roots(&desktop, &[], MODERN, &["--revision", MODERN]);
    assert_eq!(text(&client.start_tool("echo", json!({"text": "unasked"})).reply()), "unasked");
    assert_eq!(childs_roots(&client), roots("file:///project"));
}

#[test]
fn a_childs_stderr_reaches_no_client_that_has_yet_to_give_its_roots() {
    let desktop = Desktop::new();
    let first = window(&desktop, &[], "file:///a");
    first.assert_served();
    let undecided = with_roots(&desktop, &[], LEGACY, &[]);
    first.call("stderr", json!({"text": "about a"}));
    first.process().wait_log("about a");
    assert!(!undecided.process().finish().stderr.contains("about a"));
}
