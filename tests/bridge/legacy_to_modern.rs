//! A legacy client and a modern child: standpipe supplies `_meta`, and asks the child's questions.

use crate::*;

#[test]
fn each_request_carries_its_own_sessions_identity_and_capabilities() {
    let gateway = with_child(MODERN, &[]);
    let declared =
        [json!({}), json!({"sampling": {}, "experimental": {"x": {}}}), json!({"roots": {}})];
    let clients = declared.clone().map(|declared| gateway.client(Via::Http, LEGACY, declared));
    for (client, declared) in clients.iter().zip(declared) {
        let meta = client.about()["meta"].clone();
        assert_eq!(meta[meta_key("protocolVersion")], MODERN);
        assert_eq!(meta[meta_key("clientCapabilities")], declared);
        assert_eq!(meta[meta_key("clientInfo")]["name"], "tester");
    }
}

#[test]
fn meta_is_added_to_any_shape_of_request() {
    let gateway = with_child(MODERN, &[]);
    let client = gateway.legacy();
    let own = format!(r#","params":{{"_meta":{{"{}":"error"}}}}"#, meta_key("logLevel"));
    for params in [
        "",
        r#","params":{}"#,
        r#","params":{ }"#,
        r#","params":null"#,
        r#","params":{"_meta":{ }}"#,
        r#","params":{"_meta":{"k":1},"cursor":"0"}"#,
        &own,
    ] {
        let reply = client
            .post(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"prompts/list"{params}}}"#))
            .send()
            .json();
        assert_eq!(reply["result"], json!({"prompts": [{"name": "greet"}]}), "{params}: {reply}");
        let frame = gateway.sandbox.frames("prompts/list").pop().unwrap().frame;
        assert_eq!(
            ["params", "_meta", "logLevel"].map(|key| frame.matches(key).count()),
            [1; 3],
            "{frame}"
        );
    }
    assert_eq!(gateway.sandbox.frames(r#""k":1"#).len(), 1);
}

#[test]
fn legacy_only_messages_never_reach_the_child() {
    // Otherwise a child that is slow to answer the probe is sent standpipe's own `initialize`.
    let gateway = with_child(MODERN, &["--child-revision", MODERN]);
    let client = gateway.legacy();
    let uri = json!({"uri": "test://a"});
    let requests = [
        ("ping", json!({})),
        ("logging/setLevel", json!({"level": "error"})),
        ("resources/subscribe", uri.clone()),
        ("resources/unsubscribe", uri.clone()),
        ("resources/unsubscribe", uri),
    ];
    for (method, params) in &requests {
        assert_eq!(client.result(method, params.clone()), json!({}));
    }
    client.notify("notifications/roots/list_changed", json!({}));
    assert_eq!(client.about()["meta"][meta_key("logLevel")], "error");
    for method in requests.map(|(method, _)| method).into_iter().chain([
        "initialize",
        "notifications/initialized",
        "notifications/roots/list_changed",
    ]) {
        assert!(gateway.sandbox.received(method).is_empty(), "{method}");
    }
}

#[test]
fn several_questions_in_several_rounds_are_asked_on_the_calls_stream() {
    let gateway = with_child(MODERN, &["--pool", "3", "--max-in-flight", "1"]);
    let arguments = json!({"kinds": ["sampling", "elicitation", "roots", "url"], "rounds": 2});
    let (asked, reply) = gateway.legacy().converse("tools/call", ask(arguments));
    assert_eq!(asked.len(), 8);
    assert!(asked[3]["params"]["elicitationId"].is_string());
    assert_eq!(parsed(&reply), asked.iter().map(answer_to).collect::<Value>());
    let ids: std::collections::HashSet<_> =
        gateway.sandbox.received("tools/call").iter().map(|call| call["id"].to_string()).collect();
    assert_eq!(ids.len(), 3, "each retry has a new id");
}

#[test]
fn concurrent_questions_each_go_to_their_own_caller() {
    let gateway = with_child(MODERN, &[]);
    let clients =
        [gateway.legacy(), gateway.legacy(), gateway.client(Via::Sse, LEGACY, all_capabilities())];
    let start = |(n, client)| {
        (
            n,
            client,
            Client::start_tool(
                client,
                "ask",
                json!({"kind": "elicitation", "text": format!("{n}")}),
            ),
        )
    };
    let mut calls: Vec<_> = clients.iter().enumerate().map(start).collect();
    let questions: Vec<_> = calls.iter_mut().map(|(_, _, call)| call.next().unwrap()).collect();
    for ((n, client, call), question) in calls.into_iter().zip(questions).rev() {
        assert_eq!(question["params"]["message"], n.to_string());
        client.answer(&question, json!({"action": "accept", "content": {"n": n}}));
        assert_eq!(parsed(&call.reply())[0]["content"]["n"], n);
    }
}

#[test]
fn a_prompt_may_ask_too() {
    let gateway = with_child(MODERN, &[]);
    let (asked, reply) = gateway.legacy().converse("prompts/get", json!({"name": "ask"}));
    assert_eq!(asked[0]["method"], "elicitation/create");
    assert_contains(&reply["result"]["messages"][0]["content"]["text"], "Ann");
}

#[test]
fn a_state_with_no_question_is_retried_and_no_call_goes_round_for_ever() {
    let gateway = with_child(MODERN, &[]);
    let client = gateway.legacy();
    assert_eq!(client.text("ask", json!({"kinds": [], "rounds": 3})), "[]");
    let (asked, reply) =
        client.converse("tools/call", ask(json!({"kind": "roots", "rounds": 1000})));
    assert!(reply["error"].is_object(), "{reply}");
    assert_eq!(asked.len(), 64);
}

#[test]
fn a_question_that_the_client_cannot_or_will_not_answer_fails_the_call() {
    let gateway = with_child(MODERN, &[]);
    let unable = gateway.client(Via::Http, LEGACY, json!({}));
    let first = unable.start_tool("ask", json!({"kind": "sampling"})).next().unwrap();
    assert_eq!(reason(&first), "missing_capability");

    let client = gateway.legacy();
    let mut call = client.start_tool("ask", json!({"kind": "sampling"}));
    let id = call.next().unwrap()["id"].clone();
    client.deliver(
        &json!({"jsonrpc": "2.0", "id": id, "error": {"code": -1, "message": "user said no"}}),
    );
    assert_contains(&call.reply()["error"], "user said no");
    gateway.wait_status("in_flight", 0);
}

#[test]
fn a_call_cancelled_at_its_question_is_never_retried() {
    let gateway = with_child(MODERN, &[]);
    let client = gateway.legacy();
    let mut call = client.start_tool("ask", json!({"kind": "sampling"}));
    let question = call.next().unwrap();
    call.cancel();
    while let Some(message) = call.next() {
        assert_eq!(message["method"], CANCELLED);
    }
    client
        .post(json!({"jsonrpc": "2.0", "id": question["id"], "result": answer_to(&question)}))
        .send();
    client.assert_served();
    assert!(gateway.sandbox.frames("inputResponses").is_empty());
}

#[test]
fn a_question_that_is_never_answered_times_the_call_out() {
    each_era(&["--timeout", "1s"], |gateway| {
        let client = gateway.legacy();
        assert_eq!(
            reason(&client.start_tool("ask", json!({"kind": "sampling"})).reply()),
            "timeout"
        );
        gateway.wait_status("in_flight", 0);
    });
}

#[test]
fn a_crash_while_the_client_is_answering_fails_the_call() {
    each_era(&[], |gateway| {
        let client = gateway.legacy();
        let mut call = client.start_tool("ask", json!({"kind": "sampling"}));
        let question = call.next().unwrap();
        client.call("crash", json!({}));
        client
            .post(json!({"jsonrpc": "2.0", "id": question["id"], "result": answer_to(&question)}))
            .send();
        assert_eq!(reason(&call.reply()), "child_exited");
    });
}

#[test]
fn changing_subscriptions_loses_and_repeats_no_notice() {
    let gateway = with_child(MODERN, &[]);
    let client = gateway.legacy();
    client.listen(&[]);
    for n in 0..5 {
        let uri = json!({"uri": format!("test://{n}")});
        client.result("resources/subscribe", uri.clone());
        client.call("change", json!({}));
        let changed = client.notification();
        client.call("update", uri.clone());
        let notices = [changed, client.notification()];
        assert_eq!(notices[0]["method"], "notifications/tools/list_changed");
        assert_eq!(notices[1]["params"]["uri"], uri["uri"]);
        assert!(!json!(notices).to_string().contains("subscriptionId"), "{notices:?}");
    }
}

#[test]
fn a_modern_task_is_not_offered_to_a_legacy_client() {
    let gateway = Gateway::start(&[], &["--revision", MODERN, "--tasks"]);
    let declared = json!({"tasks": {"list": {}}, "extensions": {meta_key("tasks"): {}}});
    let client = gateway.client(Via::Http, LEGACY, declared);
    assert!(!client.hello.to_string().contains("tasks"));
    assert!(!client.about()["meta"].to_string().contains("tasks"));
    assert_eq!(reason(&client.call("task", json!({}))), "bad_reply");
}
