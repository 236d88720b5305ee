//! Reloads that keep a server's children, and change only what its clients may see.

use super::*;

const README: &str = "test://scripted/readme";

/// The methods of the notifications that come before an update to a resource.
fn heard_until_update(client: &Client, tool: &str) -> Vec<Value> {
    client.call(tool, json!({"uri": README}));
    let methods = std::iter::repeat_with(|| client.notification()["method"].clone());
    methods.take_while(|method| method != UPDATED).collect()
}

#[test]
fn clients_hear_of_the_lists_that_changed_for_them_and_of_no_others() {
    let gateway = serve_one(&[], &[], json!({"allow-callers": ["ann"]}));
    let ann = gateway.bearer(ANN);
    let (merged, own) = (ann.legacy(), ann.at("/servers/a").legacy());
    let child = own.child_pid();
    merged.listen(&[README]);
    own.listen(&[]);

    reload_one(&gateway, &[], json!({"timeout": "1m", "allow-callers": ["ann", "bob"]}));
    assert_eq!(heard_until_update(&merged, "a__update"), [""; 0]);

    reload_one(&gateway, &[], json!({"prefix": "b"}));
    let renamed = [TOOLS_CHANGED, "notifications/prompts/list_changed"];
    assert_eq!(heard_until_update(&merged, "b__update"), renamed);

    reload_one(&gateway, &[], json!({"prefix": "b", "allow-tools": ["update", "about"]}));
    assert_eq!(heard_until_update(&merged, "b__update"), [TOOLS_CHANGED]);
    assert_eq!(merged.tool_names(), ["b__about", "b__update"]);
    own.result("resources/subscribe", json!({"uri": README}));
    assert_eq!(heard_until_update(&own, "update"), [TOOLS_CHANGED]);
    assert_eq!(own.child_pid(), child);
}

#[test]
fn a_caller_who_is_shut_out_loses_its_subscriptions_until_it_is_let_back() {
    for modern in [false, true] {
        let gateway = serve_one(&[], &[], json!({}));
        let (ann, bob) = (gateway.bearer(ANN).at("/servers/a").legacy(), gateway.bearer(BOB));
        let bob = if modern { bob.modern() } else { bob.legacy() };
        let wait_for_subscribed = |uris: Value| {
            wait_until("the subscriptions", || ann.about()["subscribed"] == uris);
        };
        bob.listen(&[README]);
        wait_for_subscribed(json!([README]));

        reload_one(&gateway, &[], json!({"allow-callers": ["ann"]}));
        assert_eq!(bob.notification()["method"], TOOLS_CHANGED);
        wait_for_subscribed(json!([]));

        reload_one(&gateway, &[], json!({}));
        wait_for_subscribed(json!([README]));
    }
}

#[test]
fn a_merged_session_that_is_shut_out_loses_its_child() {
    let gateway = serve_one(&[], &[], json!({"mode": "session"}));
    let (ann, bob) = (gateway.bearer(ANN).legacy(), gateway.bearer(BOB).legacy());
    let pid = || parsed(&ann.call("a__about", json!({})))["pid"].clone();
    let anns = pid();
    // Listing alone gives a session a child.
    bob.tool_names();
    let bobs = gateway.sandbox.frames("tools/list").last().unwrap().pid;
    reload_one(&gateway, &[], json!({"mode": "session", "allow-callers": ["ann"]}));
    wait_gone(bobs);
    assert_eq!(pid(), anns);
}

#[test]
fn a_list_in_flight_passes_the_newest_filter() {
    let gateway = serve_one(&[], &[], json!({}));
    let ann = gateway.bearer(ANN);
    let (merged, own) = (ann.legacy(), ann.at("/servers/a").legacy());
    let _deaf = own.start_tool("deaf", json!({"gate": "g"}));
    gateway.sandbox.wait_held("g");
    let lists = [&merged, &own].map(|client| client.start("tools/list", json!({})));
    ann.wait_status("in_flight", 3);
    reload_one(&gateway, &[], json!({"allow-tools": "echo"}));
    gateway.sandbox.open("g");
    for list in lists {
        assert_eq!(list.reply()["result"]["tools"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn the_loss_of_a_child_is_told_to_a_call_and_not_to_the_list_before_it() {
    let gateway = serve_one(&[], &[], json!({"mode": "session"}));
    let client = gateway.bearer(ANN).at("/servers/a").legacy();
    let child = client.child_pid();
    reload_one(&gateway, &[], json!({"mode": "session", "env": {"CHANGED": "1"}}));
    wait_gone(child);
    for method in ["tools/list", "prompts/list", "resources/list", "ping"] {
        client.result(method, json!({}));
    }
    assert_refused(&client.start_tool("echo", json!({})).reply(), "unavailable", "reload");
    client.assert_served();
}
