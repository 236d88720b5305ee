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
