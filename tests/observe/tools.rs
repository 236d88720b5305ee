//! The calls and errors of each listed tool.

use super::*;

/// Calls and errors. `tool` is written as in a label.
#[track_caller]
fn counts(endpoint: &Endpoint, server: &str, tool: &str) -> Option<[f64; 2]> {
    let get = |what| metric(endpoint, &format!(r#"{what}{{server="{server}",tool="{tool}"}}"#));
    Some([get("tool_calls_total")?, get("tool_errors_total")?])
}

#[test]
fn a_tool_is_counted_under_its_own_name_whatever_its_loop_or_route() {
    let gateway = two_servers(&[]);
    let a = gateway.at("/servers/a");
    a.legacy().tool_names();
    for client in [a.legacy(), a.legacy(), a.modern(), a.sse()] {
        client.assert_served();
    }
    gateway.legacy().text("a__echo", json!({"text": "merged"}));
    gateway.modern().text("b__echo", json!({"text": "merged"}));
    assert_eq!(counts(&gateway, "a", "echo"), Some([5.0, 0.0]));
    assert_eq!(counts(&gateway, "b", "echo"), Some([1.0, 0.0]));
    assert_eq!(counts(&gateway, "a", "a__echo").or(counts(&gateway, "a", "")), None);
}

#[test]
fn an_error_is_a_failed_call_or_a_result_that_says_so() {
    let gateway = two_servers(&[]);
    let client = gateway.at("/servers/a").modern();
    client.call("fail", json!({}));
    gateway.legacy().call("a__fail", json!({"code": -32000}));
    client.text("echo", json!({"text": r#""isError":true"#}));
    client.text("ask", json!({"kind": "sampling"}));
    client.call("crash", json!({}));
    for (tool, expected) in
        [("fail", [2.0, 2.0]), ("echo", [1.0, 0.0]), ("ask", [2.0, 0.0]), ("crash", [1.0, 1.0])]
    {
        assert_eq!(counts(&gateway, "a", tool), Some(expected), "{tool}");
    }
}

#[test]
fn a_name_that_no_list_has_makes_no_series() {
    let gateway = two_servers(&[]);
    let client = gateway.at("/servers/a").legacy();
    client.assert_served();
    client.tool_names();
    client.call("made-up", json!({}));
    gateway.legacy().call("a__made-up", json!({}));
    assert_eq!(counts(&gateway, "a", ""), Some([2.0, 1.0]));
    assert_eq!(counts(&gateway, "", ""), Some([1.0, 1.0]));
    assert!(!gateway.get("/metrics").text().contains("made"));
}

#[test]
fn a_servers_names_are_escaped_and_bounded() {
    let (odd, long) = (r#"é"} 1 \"#, "x".repeat(129));
    let mut names = vec![odd.to_owned(), long.clone(), "a\nb".to_owned()];
    names.extend((0..1024).map(|n| format!("t{n}")));
    let args = names.iter().flat_map(|name| ["--tool", name]).chain(["--bare", "--page", "1000"]);
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve_child(&[], &args.collect::<Vec<_>>());
    let client = gateway.legacy();
    let first = client.result("tools/list", json!({}));
    client.result("tools/list", json!({"cursor": first["nextCursor"]}));
    for name in [odd, &long, "a\nb", "t1022", "t1023"] {
        client.call(name, json!({}));
    }
    let server = gateway.status()["servers"][0]["slug"].as_str().unwrap().to_owned();
    for (tool, calls) in [(r#"é\"} 1 \\"#, 1.0), ("t1022", 1.0), ("", 3.0)] {
        assert_eq!(counts(&gateway, &server, tool).map(|[calls, _]| calls), Some(calls), "{tool}");
    }
}

#[test]
fn names_outlast_a_restart_and_a_hidden_one_is_not_shown() {
    let gateway = two_servers(&[]);
    let client = gateway.at("/servers/a").legacy();
    client.tool_names();
    client.about();
    let mut a = gateway.sandbox.entry(&["--name", "new"]);
    a["deny-tools"] = json!(["about"]);
    gateway.sandbox.write("config.json", json!({"mcpServers": {"a": a}}));
    assert_contains(gateway.reload(), "1 restarted");
    wait_until("the name to go", || counts(&gateway, "a", "about").is_none());
    client.assert_served();
    assert_eq!(counts(&gateway, "a", "echo"), Some([1.0, 0.0]));
    assert_eq!(counts(&gateway, "a", ""), Some([1.0, 0.0]));
}

#[test]
fn a_caller_is_shown_no_tool_that_a_rule_denies_them() {
    in_parallel([("read-only", json!(true)), ("deny-tools", json!(["wipe"]))], |(key, value)| {
        let sandbox = with_tokens();
        let mut a = sandbox.entry(&["--tool", "read", "--tool", "wipe", "--reader", "read"]);
        a["rules"] = json!([{"callers": ["bob"], key: value}]);
        sandbox.write("c.json", json!({"mcpServers": {"a": a}}));
        let gateway = sandbox.serve(&["--config", "c.json", "--token-file", "tokens"]);
        let (ann, bob) = (gateway.bearer(ANN), gateway.bearer(BOB));
        let client = ann.at("/servers/a").legacy();
        client.tool_names();
        for tool in ["read", "wipe"] {
            client.text(tool, json!({}));
        }
        let shown = |to| ["read", "wipe", ""].map(|tool| counts(to, "a", tool).is_some());
        assert_eq!([shown(&ann), shown(&bob)], [[true, true, false], [true, false, true]]);
    });
}
