//! What a child learns of its client outside any call: roots, and the extensions that it has.

use super::puppet::Puppet;
use crate::support::*;

#[test]
fn a_child_that_only_a_merged_list_started_gets_its_clients_roots() {
    // A spare child would take lines that are meant for this one.
    let puppet = Puppet::launch(&[], json!({"mode": "session", "max-children": 1}));
    let client = puppet.gateway.legacy();
    client.listen(&[]);
    let list = client.start("tools/list", json!({}));
    puppet.shake_hands(json!({"tools": {}}));
    puppet.reply(&puppet.expect("tools/list"), json!({"tools": []}));
    list.reply();

    puppet.write(json!({"id": "r", "method": "roots/list"}));
    let question = std::iter::from_fn(|| client.read()).find(|it| it["method"] == "roots/list");
    let question = question.unwrap();
    client.answer(&question, answer_to(&question));
    let answer = puppet.expect("");
    assert_eq!((&answer["id"], &answer["result"]), (&json!("r"), &answer_to(&question)));

    client.notify("notifications/roots/list_changed", json!({}));
    puppet.expect("notifications/roots/list_changed");
}

#[test]
fn a_shared_legacy_child_is_offered_mcp_apps_unless_the_capabilities_leave_them_out() {
    let offered = |flags| {
        let about = Gateway::start(flags, &[]).legacy().about();
        about["hello"]["capabilities"]["extensions"].clone()
    };
    let ui = json!({meta_key("ui"): {"mimeTypes": ["text/html;profile=mcp-app"]}});
    assert_eq!(offered(&[]), ui);
    assert_eq!(offered(&["--capabilities", "ui"]), ui);
    assert_eq!(offered(&["--capabilities", "sampling"]), Value::Null);
}

#[test]
fn a_list_that_standpipe_asks_for_after_a_call_does_not_take_its_question() {
    for revision in [LEGACY, MODERN] {
        let puppet = Puppet::ready(&[], json!({"tools": {}}));
        let client = puppet.route().client(Via::Http, revision, all_capabilities());
        let mut call = client.start_tool("ask", json!({}));
        puppet.expect("tools/call");
        let other = puppet.gateway.legacy();
        let _list = other.start("tools/list", json!({}));
        puppet.expect("tools/list");

        let params = json!({"message": "Who?", "requestedSchema": {"type": "object"}});
        puppet.write(json!({"id": "q", "method": "elicitation/create", "params": params}));
        // A refusal would come before the ping's answer.
        puppet.sync();
        assert_contains(call.next().unwrap(), "Who?");
    }
}
