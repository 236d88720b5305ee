//! Progress follows its call, list changes go to every stream, updates to their subscribers.

use crate::*;

fn with_token(tool: &str, arguments: Value, token: &Value) -> Value {
    json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": token}})
}

#[test]
fn progress_follows_its_call_when_tokens_collide() {
    each(&[], &[], |gateway| {
        for token in [json!(1), json!("same")] {
            let (clients, gate) =
                ([gateway.legacy(), gateway.legacy()], token.to_string().replace('"', ""));
            let calls = [(0, 2), (1, 3), (0, 4)].map(|(client, count)| {
                let script =
                    steps(json!([["hold", {"gate": gate}], ["progress", {"count": count}]]));
                (clients[client].start("tools/call", with_token("script", script, &token)), count)
            });
            gateway.wait_status("in_flight", 3);
            gateway.sandbox.open(&gate);
            for (mut call, count) in calls {
                assert!(call.response().is_stream());
                for n in 1..=count {
                    let expected = json!({"progressToken": token, "progress": n, "total": count, "message": ""});
                    assert_eq!(call.next().unwrap()["params"], expected);
                }
                assert_eq!(text(&call.next().unwrap()), "done");
                assert_eq!(call.next(), None);
            }
        }
    });
}

#[test]
fn progress_arrives_before_the_call_ends() {
    each(&[], &[], |gateway| {
        let (client, script) =
            (gateway.legacy(), steps(json!([["progress", {}], ["hold", {"gate": "a"}]])));
        let mut call = client.start("tools/call", with_token("script", script, &json!(7)));
        assert_eq!(call.next().unwrap()["params"]["progressToken"], 7);
        assert_eq!(call.response().header("x-accel-buffering"), Some("no"));
        gateway.sandbox.open("a");
        assert_eq!(text(&call.reply()), "a");
    });
}

#[test]
fn progress_for_a_call_that_asked_for_none_is_dropped() {
    each(&[], &[], |gateway| {
        let frames = ["$ID", "987654", r#""x""#].map(|token| {
            format!(r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{{"progressToken":{token},"progress":1}}}}"#) + "\n"
        });
        let client = gateway.legacy();
        assert_eq!(client.text("raw", json!({"text": frames.concat()})), "done");
        assert!(client.take_aside().is_empty());
    });
}

#[test]
fn a_slow_call_and_a_quiet_stream_get_keep_alives() {
    each(&["--keepalive", "100ms"], &[], |gateway| {
        let client = gateway.legacy();
        let (mut call, mut stream) = (client.hold("a"), client.http("GET").send());
        for response in [call.response(), &mut stream] {
            assert!(response.is_stream());
            assert_eq!(response.header("x-accel-buffering"), Some("no"));
            assert_eq!([(); 2].map(|()| response.event().unwrap().name), [":", ":"]);
        }
        gateway.sandbox.open("a");
        assert_eq!(text(&call.reply()), "a");
    });
}

#[test]
fn a_client_that_accepts_only_json_gets_json_however_slow_or_chatty_the_call() {
    each(&["--keepalive", "50ms"], &[], |gateway| {
        let client = gateway.legacy();
        let params = with_token("progress", json!({"count": 2, "ms": 150}), &json!(1));
        let request = client.post(client.message("tools/call", params));
        let mut response = request.header("Accept", "application/json").send();
        assert_eq!(response.header("content-type"), Some("application/json"));
        assert_eq!(text(&response.json()), "done");
    });
}

#[test]
fn list_changes_go_once_to_every_stream() {
    each(&["--pool", "3"], &[], |gateway| {
        let clients: Vec<_> = (0..6).map(|_| gateway.legacy()).collect();
        clients.iter().for_each(|client| client.listen(&[]));
        for list in ["tools", "prompts", "resources"] {
            clients[0].call("change", json!({"list": list}));
            for client in &clients {
                assert_eq!(
                    client.notification()["method"],
                    format!("notifications/{list}/list_changed")
                );
            }
        }
    });
}

#[test]
fn resource_updates_go_only_to_their_subscribers() {
    each(&[], &[], |gateway| {
        let (ann, bob) = (gateway.legacy(), gateway.legacy());
        ann.listen(&["test://ann", "test://both"]);
        bob.listen(&["test://both", "test://bob"]);
        for uri in ["test://ann", "test://bob", "test://both"] {
            ann.call("update", json!({"uri": uri}));
        }
        let heard =
            |client: &Client| [(); 2].map(|()| client.notification()["params"]["uri"].clone());
        assert_eq!(heard(&ann), ["test://ann", "test://both"]);
        assert_eq!(heard(&bob), ["test://bob", "test://both"]);
    });
}

#[test]
fn the_child_is_unsubscribed_only_when_the_last_subscriber_goes() {
    each(&[], &[], |gateway| {
        let (ann, bob, uri) = (gateway.legacy(), gateway.legacy(), json!({"uri": "test://a"}));
        ann.listen(&["test://a", "test://a"]);
        bob.listen(&["test://a"]);
        for _ in 0..2 {
            assert_eq!(ann.result("resources/unsubscribe", uri.clone()), json!({}));
        }
        bob.call("update", uri.clone());
        bob.call("change", json!({}));
        assert_eq!(bob.notification()["params"], uri);
        assert_eq!(ann.notification()["method"], "notifications/tools/list_changed");
        bob.delete();
        wait_until("the child to be unsubscribed", || ann.about()["subscribed"] == json!([]));
    });
}

#[test]
fn a_subscription_that_the_child_refuses_is_refused() {
    each(&[], &["--refuse", "resources/subscribe"], |gateway| {
        for client in [gateway.legacy(), gateway.legacy()] {
            let reply = client.request("resources/subscribe", json!({"uri": "test://a"}));
            assert_eq!(reply["error"]["message"], "refused by the script");
        }
    });
}

#[test]
fn subscriptions_are_renewed_after_a_restart() {
    for revision in [LEGACY, MODERN] {
        each(&[], &["--revision", revision], |gateway| {
            let clients = [gateway.legacy(), gateway.modern(), gateway.sse()];
            clients.iter().for_each(|client| client.listen(&["test://a"]));
            let caller = gateway.legacy();
            assert_eq!(reason(&caller.call("crash", json!({}))), "child_exited");
            caller.call("update", json!({"uri": "test://a"}));
            for client in &clients {
                // A new child may have new lists, and clients may be told so.
                let mut heard = std::iter::repeat_with(|| client.notification());
                let update =
                    heard.find(|n| !n["method"].as_str().unwrap().ends_with("list_changed"));
                assert_eq!(update.unwrap()["params"]["uri"], "test://a");
            }
        });
    }
}

#[test]
fn a_subscription_outlasts_the_stream_that_it_was_made_on() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        client.listen(&["test://a"]);
        client.stream.lock().take();
        client.listen(&[]);
        client.call("update", json!({"uri": "test://a"}));
        assert_eq!(client.notification()["params"]["uri"], "test://a");
    });
}
