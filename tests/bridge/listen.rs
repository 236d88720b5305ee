//! `subscriptions/listen`, served from a child of either era.

use crate::*;

/// Opens a listen with this id, and gives it with the filter that was acknowledged.
fn listen<'a>(client: &'a Client, id: Value, filter: Value) -> (Pending<'a>, Value) {
    let mut request = client.message("subscriptions/listen", json!({"notifications": filter}));
    request["id"] = id;
    let mut call = client.send(request);
    let first = heard(&mut call);
    assert_eq!(first["method"], "notifications/subscriptions/acknowledged");
    (call, first["params"]["notifications"].clone())
}

#[track_caller]
pub fn heard(listen: &mut Pending) -> Value {
    let message = listen.next().unwrap();
    assert_eq!(message["params"]["_meta"][meta_key("subscriptionId")], listen.id, "{message}");
    message
}

#[test]
fn each_listen_hears_only_what_it_asked_for_under_its_own_id() {
    each_era(&[], |gateway| {
        let client = gateway.modern();
        let filters = [
            (json!("tools"), json!({"toolsListChanged": true})),
            (json!(1234567890123_u64), json!({"promptsListChanged": true})),
            (json!(1), json!({"resourcesListChanged": true})),
            (json!(1), json!({"resourceSubscriptions": ["test://a"]})),
        ];
        let mut listens = filters.map(|(id, filter)| {
            let (call, acknowledged) = listen(&client, id, filter.clone());
            assert_eq!(acknowledged, filter);
            call
        });
        // Twice, so that anything else from the first round would come before the second's.
        for _ in 0..2 {
            client.call("log", json!({"level": "error", "data": "not for a listen"}));
            client.call("update", json!({"uri": "test://a"}));
            for list in ["resources", "prompts", "tools"] {
                client.call("change", json!({"list": list}));
            }
            let methods = listens.each_mut().map(|call| heard(call)["method"].clone());
            let expected = [
                "tools/list_changed",
                "prompts/list_changed",
                "resources/list_changed",
                "resources/updated",
            ];
            assert_eq!(methods, expected.map(|end| json!(format!("notifications/{end}"))));
        }
    });
}

#[test]
fn the_acknowledgement_leaves_out_what_the_server_lacks() {
    in_parallel([LEGACY, MODERN], |revision| {
        let child = ["--revision", revision, "--without", "prompts", "--without", "resources"];
        let gateway = Gateway::start(&[], &child);
        let wanted = json!({"toolsListChanged": true, "promptsListChanged": true, "resourceSubscriptions": ["test://a"]});
        assert_eq!(
            listen(&gateway.modern(), json!(1), wanted).1,
            json!({"toolsListChanged": true})
        );
    });
}

#[test]
fn a_listen_with_no_filter_is_refused() {
    each_era(&[], |gateway| {
        assert_eq!(code(&gateway.modern().request("subscriptions/listen", json!({}))), -32602);
    });
}

#[test]
fn a_legacy_change_notice_with_no_params_gains_the_subscription_id() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.modern();
    let (mut call, _) = listen(&client, json!("s"), json!({"toolsListChanged": true}));
    let start = r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed""#;
    for end in ["}", r#","params":{}}"#, r#","params":{"_meta":{"k":1}}}"#] {
        client.call("raw", json!({"text": format!("{start}{end}\n")}));
        assert_eq!(heard(&mut call)["method"], "notifications/tools/list_changed");
    }
}

#[test]
fn closing_a_listen_unsubscribes_a_legacy_child() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.modern();
    let call = listen(&client, json!(1), json!({"resourceSubscriptions": ["test://a"]}));
    assert_eq!(client.about()["subscribed"], json!(["test://a"]));
    drop(call);
    wait_until("the child to be unsubscribed", || client.about()["subscribed"] == json!([]));
}

#[test]
fn a_listen_hears_every_child_of_the_pool() {
    // One loop has all the children, or each loop has one.
    in_parallel(
        [(LEGACY, "1"), (LEGACY, "3"), (MODERN, "1"), (MODERN, "3")],
        |(child, threads)| {
            let gateway =
                Gateway::start(&["--pool", "3", "--threads", threads], &["--revision", child]);
            gateway.process.wait_log_count(" ready (", 3);
            let client = gateway.modern();
            let (mut call, _) =
                listen(&client, json!(1), json!({"resourceSubscriptions": ["test://a"]}));
            let subscribed = |count| {
                let mut requests = gateway.sandbox.frames("test://a");
                requests.retain(|entry| entry.message()["method"] != "tools/call");
                requests.len() == count
            };
            wait_until("every child to be subscribed", || subscribed(3));
            let sessions = [(); 3].map(|()| gateway.legacy());
            let mut children = sessions.each_ref().map(Client::child_pid);
            children.sort();
            assert!(children[0] < children[1] && children[1] < children[2], "{children:?}");
            for session in sessions {
                session.call("update", json!({"uri": "test://a"}));
                assert_eq!(heard(&mut call)["params"]["uri"], "test://a");
            }

            signal(gateway.sandbox.started()[0], Signal::KILL);
            wait_until("the new child to be subscribed", || subscribed(4));
            drop(call);
            let ended = |method| gateway.sandbox.received(method).len() == 3;
            wait_until("every subscription to end", || {
                ended("resources/unsubscribe") || ended(CANCELLED)
            });
        },
    );
}

#[test]
fn a_listen_is_not_a_candidate_owner_of_a_question() {
    let gateway = with_child(LEGACY, &[]);
    let listener = gateway.modern();
    listener.listen(&["test://a"]);
    assert_eq!(parsed(&gateway.legacy().call("ask", json!({"kind": "sampling"})))[0]["model"], "m");
}
