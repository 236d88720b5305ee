//! `http-stateless`: what a modern request must carry, and the statuses of its errors.

use crate::*;

#[test]
fn a_modern_request_needs_no_session_and_gets_none() {
    each_era(&[], |gateway| {
        let client = gateway.modern();
        let request = client.post(client.tool_message("echo", json!({"text": "a"})));
        for request in [request.clone(), request.header("Mcp-Session-Id", "stale")] {
            let mut response = request.send();
            assert_eq!(text(&response.json()), "a");
            assert_eq!(response.header("mcp-session-id"), None);
        }
        assert_eq!(gateway.status()["sessions"], 0);
        for verb in ["GET", "DELETE"] {
            assert_eq!(client.http(verb).send().status, 405);
        }
    });
}

#[test]
fn missing_meta_fields_are_400_but_client_info_is_optional() {
    each_era(&[], |gateway| {
        let client = gateway.modern();
        let without = |name: &str| {
            let mut call = client.tool_message("echo", json!({"text": name}));
            call["params"]["_meta"].as_object_mut().unwrap().remove(&meta_key(name));
            client.post(call)
        };
        for name in ["protocolVersion", "clientCapabilities"] {
            assert_contains(&refused(without(name), 400, -32602)["error"]["message"], name);
        }
        let bare = json!({"jsonrpc": "2.0", "id": "mine", "method": "tools/list"});
        assert_eq!(refused(client.post(bare), 400, -32602)["id"], "mine");
        let loud = client.message("tools/list", json!({"_meta": {meta_key("logLevel"): "loud"}}));
        refused(client.post(loud), 400, -32602);
        assert_eq!(text(&without("clientInfo").send().json()), "clientInfo");
        assert_eq!(gateway.sandbox.received("tools/call").len(), 1);
    });
}

#[test]
fn headers_that_do_not_mirror_the_body_are_400() {
    each_era(&[], |gateway| {
        let client = gateway.modern();
        let call = client.post(client.tool_message("crash", json!({})));
        let read = client.post(client.message("resources/read", json!({"uri": "test://a"})));
        let prompt = client.post(client.message("prompts/get", json!({"name": "greet"})));
        let cases = [
            call.clone().without("MCP-Protocol-Version"),
            call.clone().header("MCP-Protocol-Version", LEGACY),
            call.clone().without("Mcp-Method"),
            call.clone().header("Mcp-Method", "tools/list"),
            call.clone().header("Mcp-Method", "Tools/Call"),
            call.clone().without("Mcp-Name"),
            call.clone().header("Mcp-Name", "echo"),
            call.clone().header("Mcp-Name", "=?base64?ZWNobw==?="),
            call.header("Mcp-Name", "=?base64?!!!?="),
            read.header("Mcp-Name", "test://b"),
            prompt.without("Mcp-Name"),
        ];
        for case in cases {
            assert!(refused(case, 400, -32020)["id"].is_u64());
        }
        assert!(gateway.sandbox.frames("crash").is_empty());
    });
}

#[test]
fn a_name_may_come_in_base64_or_be_escaped_in_the_body() {
    let gateway = Gateway::start(&[], &["--tool", "héllo"]);
    let client = gateway.modern();
    let call = client.tool_message("héllo", json!({})).to_string();
    for body in [call.clone(), call.replace('é', r"\u00e9")] {
        let request = client.post(body).header("mcp-name", "=?base64?aMOpbGxv?=");
        assert_eq!(text(&request.send().json()), "scripted:héllo");
    }
}

#[test]
fn parameters_marked_for_headers_are_checked_against_them() {
    retry_if_slower_than(REFRESH_WAIT, || {
        in_parallel([LEGACY, MODERN], |revision| {
            // `region` is not on the first page of tools.
            let gateway =
                Gateway::start(&["--threads", "3"], &["--revision", revision, "--page", "5"]);
            let client = gateway.modern();
            let call = |arguments| client.post(client.tool_message("region", arguments));
            let eu = call(json!({"region": "eu"}));
            let shard = call(json!({"region": null, "shard": 7}));
            let bad = [
                eu.clone(),
                eu.clone().header("Mcp-Param-Region", "us"),
                shard.clone().header("Mcp-Param-Shard", "8"),
                call(json!({})).header("Mcp-Param-Region", "eu"),
            ];
            bad.into_iter().for_each(|request| drop(refused(request, 400, -32020)));
            assert!(gateway.sandbox.received("tools/call").is_empty());
            let good = [
                eu.clone().header("mcp-param-region", "eu").header("Mcp-Param-Other", "x"),
                eu.header("Mcp-Param-Region", "=?base64?ZXU=?="),
                shard.header("Mcp-Param-Shard", "7"),
                call(json!({})),
            ];
            for request in good {
                assert!(request.send().json()["result"].is_object(), "{:?}", request.headers);
            }
            assert_eq!(gateway.legacy().text("region", json!({"region": "eu"})), "eu");
        });
    });
}

#[test]
fn a_child_that_cannot_list_its_tools_can_still_be_called() {
    for habit in ["--refuse", "--stall"] {
        let gateway = Gateway::start(&["--list-wait", "200ms"], &[habit, "tools/list"]);
        gateway.modern().assert_served();
    }
}

#[test]
fn an_unknown_revision_is_400_with_the_list() {
    each_era(&[], |gateway| {
        let client = gateway.client(Via::Http, "2099-01-01", json!({}));
        for method in ["server/discover", "tools/list"] {
            let reply = refused(client.post(client.message(method, json!({}))), 400, -32022);
            assert_eq!(reply["error"]["data"]["requested"], "2099-01-01");
            assert!(
                reply["error"]["data"]["supported"].as_array().unwrap().contains(&json!(MODERN))
            );
        }
    });
}

#[test]
fn unknown_and_legacy_only_methods_are_404() {
    each_era(&[], |gateway| {
        let client = gateway.modern();
        let legacy = [
            "initialize",
            "ping",
            "logging/setLevel",
            "resources/subscribe",
            "resources/unsubscribe",
        ];
        for method in legacy.into_iter().chain(["tasks/list", "tasks/result", "no/such"]) {
            let (status, reply) = client.start(method, json!({})).outcome();
            assert_eq!((status, code(&reply)), (404, -32601), "{method}");
        }
    });
}

#[test]
fn the_specifications_statuses_apply_to_a_childs_errors_for_modern_clients_only() {
    let gateway = with_child(MODERN, &[]);
    let data =
        json!({"requiredCapabilities": {"sampling": {}}, "requested": "x", "supported": [MODERN]});
    for (error, expected) in
        [(-32601, 404), (-32020, 400), (-32021, 400), (-32022, 400), (-32603, 200), (7, 200)]
    {
        for (client, expected) in [(gateway.modern(), expected), (gateway.legacy(), 200)] {
            let (status, reply) =
                client.start_tool("fail", json!({"code": error, "data": data})).outcome();
            assert_eq!((status, code(&reply)), (expected, error));
        }
    }
}

#[test]
fn a_notification_gets_202() {
    each_era(&[], |gateway| {
        let notice = json!({"jsonrpc": "2.0", "method": "notifications/vendor", "params": {}});
        let mut response = gateway.modern().post(notice).send();
        assert_eq!((response.status, response.text().as_str()), (202, ""));
    });
}

#[test]
fn closing_a_stream_that_has_begun_cancels_its_call() {
    each_era(&[], |gateway| {
        let (client, script) =
            (gateway.modern(), steps(json!([["progress", {}], ["hold", {"gate": "never"}]])));
        let params = json!({"name": "script", "arguments": script, "_meta": {"progressToken": 1}});
        let mut call = client.start("tools/call", params);
        assert_eq!(call.next().unwrap()["method"], "notifications/progress");
        drop(call);
        let id = gateway.sandbox.wait_held("never").message()["id"].clone();
        assert_eq!(gateway.sandbox.wait_received(CANCELLED, 1)[0]["params"]["requestId"], id);
    });
}

#[test]
fn log_messages_come_only_to_a_request_that_asked_and_at_its_level() {
    each_era(&[], |gateway| {
        let client = gateway.modern();
        for (wanted, expected) in [(None, 0), (Some("error"), 1), (Some("debug"), 2)] {
            let script = steps(
                json!([["log", {"level": "info", "data": 1}], ["log", {"level": "alert", "data": 2}]]),
            );
            let mut params = json!({"name": "script", "arguments": script});
            if let Some(level) = wanted {
                params["_meta"][meta_key("logLevel")] = json!(level);
            }
            client.result("tools/call", params);
            assert_eq!(client.take_aside().len(), expected, "{wanted:?}");
        }
    });
}
