//! A modern client and a legacy child: questions become `input_required`, and calls are parked.

use crate::*;

/// Starts a call that asks, and gives the parameters of its retry.
fn park(client: &Client, arguments: Value) -> Value {
    let reply = client.request("tools/call", ask(arguments.clone()));
    assert_eq!(reply["result"]["resultType"], "input_required", "{reply}");
    retry_params(ask(arguments), &reply)
}

#[test]
fn the_protocols_own_meta_keys_are_cut_and_the_rest_kept() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.modern();
    let meta = json!({"traceparent": "00-ab", meta_key("logLevel"): "info", "com.example/k": [1]});
    let reply = client.request("tools/call", json!({"name": "about", "_meta": meta}));
    assert_eq!(parsed(&reply)["meta"], json!({"traceparent": "00-ab", "com.example/k": [1]}));
    let reply =
        client.request("tools/call", json!({"name": "about", "_meta": {"progressToken": "p"}}));
    assert_eq!(
        parsed(&reply)["meta"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["progressToken"]
    );
}

#[test]
fn result_fields_are_added_to_any_shape_of_result() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.modern();
    let results = [
        r#"{"content":[]}"#,
        r#"{ "_meta" : { } , "content":[] }"#,
        r#"{"content":[],"_meta":{"k":1}}"#,
        r#"{"content":[],"resultType":"complete"}"#,
    ];
    for result in results {
        let frame = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{result}}}\n");
        let mut response =
            client.post(client.tool_message("raw", json!({"text": frame, "silent": true}))).send();
        let (body, got) = (response.text(), response.json()["result"].clone());
        assert_eq!(got["resultType"], "complete");
        assert!(
            body.matches("resultType").count() == 1 && body.matches("_meta").count() <= 1,
            "{body}"
        );
        assert_eq!(got["_meta"]["k"] == 1, result.contains(r#""k""#));
    }
}

#[test]
fn lists_from_a_child_that_said_nothing_of_caching_are_private() {
    let result = with_child(LEGACY, &[]).modern().result("tools/list", json!({}));
    assert_eq!(result["cacheScope"], "private");
}

#[test]
fn a_code_that_the_protocol_has_since_reserved_is_changed() {
    let gateway = with_child(LEGACY, &[]);
    let (status, reply) = gateway.modern().start_tool("fail", json!({"code": -32022})).outcome();
    assert_eq!((status, code(&reply)), (200, -32603));
}

#[test]
fn the_child_runs_the_call_once_however_many_rounds_it_takes() {
    let gateway = with_child(LEGACY, &["--pool", "3", "--max-in-flight", "1"]);
    let arguments = json!({"kinds": ["sampling", "elicitation"], "rounds": 2});
    let (asked, reply) = gateway.modern().converse("tools/call", ask(arguments));
    assert_eq!(asked.len(), 4);
    assert_eq!(parsed(&reply), asked.iter().map(answer_to).collect::<Value>());
    assert_eq!(gateway.sandbox.received("tools/call").len(), 1);
}

#[test]
fn progress_after_the_answer_follows_the_retrys_token() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.modern();
    let script = steps(json!([["ask", {"kind": "sampling"}], ["progress", {}]]));
    let params =
        json!({"name": "script", "arguments": script, "_meta": {"progressToken": "first"}});
    let mut retry = retry_params(params.clone(), &client.request("tools/call", params));
    retry["_meta"]["progressToken"] = json!("second");
    assert_eq!(text(&client.request("tools/call", retry)), "done");
    assert_eq!(client.take_aside()[0]["params"]["progressToken"], "second");
}

#[test]
fn a_retry_that_lacks_the_answer_is_asked_again() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.modern();
    let mut retry = park(&client, json!({"kind": "elicitation"}));
    retry["inputResponses"] = json!({"unrelated": {"action": "accept"}});
    let (asked, reply) = client.converse("tools/call", retry);
    assert_eq!(asked.len(), 1, "{reply}");
    assert_eq!(parsed(&reply)[0]["content"]["name"], "Ann");
}

#[test]
fn a_state_that_is_forged_or_another_callers_or_used_is_refused() {
    let gateway = with_two_callers(LEGACY);
    let [ann, bob] = TOKENS.map(|token| gateway.bearer(token).modern());
    let retry = park(&ann, json!({"kind": "elicitation"}));
    let state = retry["requestState"].as_str().unwrap();
    assert!(state.len() >= 22, "{state} could be guessed");
    for forged in [json!(format!("{state}x")), json!(state[1..]), json!(""), json!(5)] {
        let mut params = retry.clone();
        params["requestState"] = forged;
        assert_eq!(code(&ann.request("tools/call", params)), -32602);
    }
    assert_eq!(code(&bob.request("tools/call", retry.clone())), -32602);
    assert_eq!(parsed(&ann.request("tools/call", retry.clone()))[0]["action"], "accept");
    assert_eq!(code(&ann.request("tools/call", retry)), -32602);
    assert_eq!(gateway.sandbox.received("tools/call").len(), 1);
}

#[test]
fn a_state_is_refused_on_another_request() {
    each_era(&[], |gateway| {
        let client = gateway.modern();
        let retry = park(&client, json!({"kind": "elicitation"}));
        let mut other = retry.clone();
        other["name"] = json!("echo");
        assert_eq!(code(&client.request("tools/call", other)), -32602);
        assert_eq!(code(&client.request("prompts/get", retry.clone())), -32602);
        assert_eq!(parsed(&client.request("tools/call", retry))[0]["action"], "accept");
    });
}

#[test]
fn a_parked_call_expires_and_the_child_is_released() {
    with_growing_limit(1, |limit, time| {
        let gateway = with_child(LEGACY, &["--timeout", time]);
        let client = gateway.modern();
        let retry = within(limit, || park(&client, json!({"kind": "elicitation"})))?;
        assert!(gateway.sandbox.wait_frame(r#""id":"q-"#).message()["error"].is_object());
        gateway.sandbox.wait_received(CANCELLED, 1);
        assert_eq!(code(&client.request("tools/call", retry)), -32602);
        gateway.wait_status("in_flight", 0);
        Some(())
    });
}

#[test]
fn parked_calls_count_against_max_in_flight_and_their_retries_bypass_it() {
    let gateway = with_child(LEGACY, &["--max-in-flight", "1", "--max-queue", "1"]);
    let client = gateway.modern();
    let retry = park(&client, json!({"kind": "sampling"}));
    let queued = client.start_tool("echo", json!({"text": "queued"}));
    gateway.wait_status("queued", 1);
    assert_eq!(client.start_tool("echo", json!({})).outcome().0, 503);
    assert_eq!(parsed(&client.request("tools/call", retry))[0]["model"], "m");
    assert_eq!(text(&queued.reply()), "queued");
}

#[test]
fn the_retry_of_a_call_whose_child_has_died_is_not_run_afresh() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.modern();
    let retry = park(&client, json!({"kind": "sampling"}));
    signal(gateway.sandbox.started()[0], Signal::KILL);
    gateway.process.wait_log_count(" ready (", 2);
    let reply = client.request("tools/call", retry);
    assert!(["child_exited", "invalid_params"].contains(&reason(&reply).as_str()), "{reply}");
    assert_eq!(gateway.sandbox.received("tools/call").len(), 1);
}

#[test]
fn a_reply_that_comes_while_the_call_is_parked_is_kept_for_the_retry() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.modern();
    let asked = json!({"jsonrpc": "2.0", "id": "w", "method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1}});
    let params = json!({"name": "raw", "arguments": {"text": format!("{asked}\n")}});
    let first = client.request("tools/call", params.clone());
    client.assert_served();
    assert_eq!(text(&client.request("tools/call", retry_params(params, &first))), "done");
}

#[test]
fn a_call_that_fails_for_want_of_a_capability_is_400_and_names_it() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.client(Via::Http, MODERN, json!({}));
    let (status, reply) =
        client.start_tool("ask", json!({"kind": "sampling", "insist": true})).outcome();
    assert_eq!((status, code(&reply)), (400, -32021));
    assert_eq!(reply["error"]["data"]["requiredCapabilities"], json!({"sampling": {}}));
    // A tool that manages without the answer gives its result.
    assert!(parsed(&client.call("ask", json!({"kind": "sampling"})))[0]["error"].is_object());
}

#[test]
fn answers_with_no_state_make_a_new_call() {
    let gateway = with_child(LEGACY, &[]);
    let params = json!({"name": "echo", "arguments": {"text": "new"}, "inputResponses": {"a": {"action": "accept"}}});
    assert_eq!(text(&gateway.modern().request("tools/call", params)), "new");
}
