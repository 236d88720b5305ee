//! A modern client and a modern child: state and tasks find the child that made them.

use crate::*;

#[test]
fn a_request_and_its_reply_pass_unchanged() {
    let gateway = with_child(MODERN, &[]);
    let client = gateway.modern();
    let result = r#"{"content":[],"n":1.50,"resultType":"complete"}"#;
    let frame = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{result}}}");
    let mut call =
        client.tool_message("raw", json!({"text": format!("{frame}\n"), "silent": true}));
    call["params"]["inputResponses"] = json!({"stray": {"action": "cancel"}});
    assert_eq!(client.post(&call).send().text(), frame.replace("$ID", &call["id"].to_string()));
    let read = gateway.sandbox.wait_frame("stray");
    call["id"] = read.message()["id"].clone();
    assert_eq!(read.frame, call.to_string());
}

#[test]
fn a_retry_reaches_the_child_that_can_open_its_state() {
    let gateway = with_child(MODERN, &["--pool", "3"]);
    gateway.process.wait_log_count(" ready (", 3);
    in_parallel(0..6, |_| {
        let arguments = json!({"kinds": ["elicitation", "roots"], "rounds": 3});
        let (asked, reply) = gateway.modern().converse("tools/call", ask(arguments));
        assert_eq!(asked.len(), 6, "{reply}");
        assert_eq!(parsed(&reply), asked.iter().map(answer_to).collect::<Value>());
    });
}

#[test]
fn a_state_that_is_forged_or_another_callers_never_reaches_the_child() {
    let gateway = with_two_callers(MODERN);
    let [ann, bob] = TOKENS.map(|token| gateway.bearer(token).modern());
    let params = ask(json!({"kind": "elicitation"}));
    let first = ann.request("tools/call", params.clone());
    assert!(
        first["result"]["inputRequests"]["q0"].is_object(),
        "the child's keys are kept: {first}"
    );
    let retry = retry_params(params, &first);
    let state = retry["requestState"].as_str().unwrap();
    let unwrapped =
        json!({"pid": gateway.sandbox.started()[0], "round": 1, "answers": []}).to_string();
    for forged in [format!("{state}-TAMPERED"), state[1..].into(), unwrapped] {
        let mut params = retry.clone();
        params["requestState"] = json!(forged);
        assert_eq!(code(&ann.request("tools/call", params)), -32602);
    }
    assert_eq!(code(&bob.request("tools/call", retry.clone())), -32602);
    assert_eq!(gateway.sandbox.received("tools/call").len(), 1);
    assert_eq!(parsed(&ann.request("tools/call", retry))[0]["action"], "accept");
}

#[test]
fn an_expired_state_is_refused() {
    with_growing_limit(1, |limit, time| {
        let gateway = with_child(MODERN, &["--timeout", time]);
        let (client, params) = (gateway.modern(), ask(json!({"kind": "elicitation"})));
        let first = within(limit, || client.request("tools/call", params.clone()))?;
        let retry = retry_params(params, &first);
        // Until the state expires a retry reaches the child, which may be too slow for the limit.
        let is_refusal = |reply: &Value| reply["error"].is_object() && reason(reply) != "timeout";
        let refusal = wait_for("the state to expire", || {
            Some(client.request("tools/call", retry.clone())).filter(is_refusal)
        });
        assert_eq!(reason(&refusal), "invalid_params");
        Some(())
    });
}

#[test]
fn a_task_is_fetched_from_the_child_that_made_it() {
    let flags = ["--threads", "3", "--pool", "3"];
    let gateway = Gateway::start(&flags, &["--revision", MODERN, "--tasks"]);
    gateway.process.wait_log_count(" ready (", 3);
    let client = gateway.client(Via::Http, MODERN, json!({"extensions": {meta_key("tasks"): {}}}));
    let found = client.result("server/discover", json!({}));
    assert!(found["capabilities"]["extensions"][meta_key("tasks")].is_object());
    for _ in 0..6 {
        let task = client.result("tools/call", json!({"name": "task"}));
        assert_eq!(task["resultType"], "task");
        for _ in 0..3 {
            let got = client.result("tasks/get", json!({"taskId": task["taskId"]}));
            assert_eq!([&got["taskId"], &got["status"]], [&task["taskId"], &task["status"]]);
        }
    }
}

#[test]
fn a_legacy_childs_tasks_are_not_offered_to_a_modern_client() {
    let gateway = Gateway::start(&[], &["--tasks"]);
    let client = gateway.modern();
    assert!(!client.result("server/discover", json!({})).to_string().contains("tasks"));
    let id = format!("task-{}", client.child_pid());
    assert!(client.request("tasks/get", json!({"taskId": id}))["error"].is_object());
    assert!(gateway.sandbox.received("tasks/get").is_empty());
}
