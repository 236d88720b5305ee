use std::process::Command;

use super::*;

fn tool_calls(gateway: &Gateway, server: &str, outcome: &str) -> Option<f64> {
    let labels = format!(r#"server="{server}",method="tools/call",outcome="{outcome}""#);
    metric(gateway, &format!("calls_total{{{labels}}}"))
}

/// A gateway that has seen calls end in several ways.
fn after_some_traffic() -> Gateway {
    let gateway = two_servers(&[]);
    let a = gateway.at("/servers/a");
    for client in [a.legacy(), a.legacy(), a.modern(), a.sse()] {
        client.assert_served();
    }
    gateway.legacy().text("a__echo", json!({"text": "merged"}));
    gateway.modern().text("b__echo", json!({"text": "merged"}));
    let client = a.legacy();
    client.call("fail", json!({"code": -32000}));
    client.call("crash", json!({"code": 1}));
    client.assert_served();
    assert_eq!(gateway.post("/mcp", "{").send().status, 400);
    gateway
}

#[test]
fn each_call_is_counted_once_for_its_server_whatever_its_loop_or_route() {
    let gateway = after_some_traffic();
    assert_eq!(tool_calls(&gateway, "a", "ok"), Some(6.0));
    assert_eq!(tool_calls(&gateway, "a", "error"), Some(1.0));
    assert_eq!(tool_calls(&gateway, "a", "child_exited"), Some(1.0));
    assert_eq!(tool_calls(&gateway, "b", "ok"), Some(1.0));
    assert_eq!(tool_calls(&gateway, "", "ok"), None);
    for (series, value) in [
        (r#"call_duration_seconds_count{server="a",method="tools/call"}"#, 8.0),
        (r#"child_restarts_total{server="a"}"#, 1.0),
        (r#"child_restarts_total{server="b"}"#, 0.0),
        (r#"requests_refused_total{reason="invalid_json"}"#, 1.0),
    ] {
        assert_eq!(metric(&gateway, series), Some(value), "{series}");
    }
}

#[test]
fn a_calls_duration_is_measured() {
    let gateway = two_servers(&[]);
    gateway.at("/servers/a").legacy().call("sleep", json!({"ms": 120}));
    let labels = r#"server="a",method="tools/call""#;
    let quick = metric(&gateway, &format!(r#"call_duration_seconds_bucket{{{labels},le="0.1"}}"#));
    assert_eq!(quick, Some(0.0));
    let sum = metric(&gateway, &format!("call_duration_seconds_sum{{{labels}}}")).unwrap();
    assert!((0.1..DEADLINE.as_secs_f64()).contains(&sum), "{sum}");
}

#[test]
fn gauges_rise_and_fall() {
    let gateway = two_servers(&["--max-in-flight", "1"]);
    let expect = |values: [f64; 3]| {
        let series = [r#"calls_in_flight{server="a"}"#, r#"calls_queued{server="a"}"#, "sessions"];
        wait_until(&format!("{series:?} to be {values:?}"), || {
            series.map(|series| metric(&gateway, series)) == values.map(Some)
        });
    };
    let client = gateway.at("/servers/a").legacy();
    let calls = [client.hold("x"), client.hold("x"), client.hold("x")];
    expect([1.0, 2.0, 1.0]);
    assert!(metric(&gateway, "connections") >= Some(4.0));
    gateway.sandbox.open("x");
    calls.into_iter().for_each(|call| assert_eq!(text(&call.reply()), "x"));
    client.delete();
    expect([0.0, 0.0, 0.0]);
    wait_until("only the scrape's connection", || metric(&gateway, "connections") == Some(1.0));
}

#[test]
fn a_cancelled_call_and_a_silent_one_have_outcomes_of_their_own() {
    let gateway = two_servers(&[]);
    let client = gateway.at("/servers/a").legacy();
    let mut call = client.hold("x");
    gateway.sandbox.wait_held("x");
    call.cancel();
    wait_until("the cancellation", || tool_calls(&gateway, "a", "cancelled") == Some(1.0));

    let gateway = two_servers(&["--timeout", "1s"]);
    assert_eq!(reason(&gateway.at("/servers/b").modern().hold("x").reply()), "timeout");
    assert_eq!(tool_calls(&gateway, "b", "timeout"), Some(1.0));
}

#[test]
fn a_client_cannot_add_a_series() {
    let gateway = two_servers(&[]);
    let client = gateway.at("/servers/a").legacy();
    for n in 0..3 {
        client.request(&format!("made/up\"{n}"), json!({}));
        client.call(&format!("made-up{n}"), json!({}));
        assert_eq!(gateway.post(&format!("/servers/made-up{n}/mcp"), "{}").send().status, 404);
    }
    let page = gateway.get("/metrics").text();
    assert!(!page.contains("made"), "{page}");
    assert_contains(page, r#"calls_total{server="a",method="other",outcome="error"} 3"#);
}

#[test]
fn counters_outlast_a_reload_that_keeps_their_server() {
    let gateway = two_servers(&[]);
    gateway.at("/servers/a").legacy().assert_served();
    let only_a = json!({"mcpServers": {"a": gateway.sandbox.entry(&["--name", "a"])}});
    gateway.sandbox.write("config.json", only_a);
    assert_contains(gateway.reload(), "reloaded");
    wait_until("b to go", || !gateway.get("/metrics").text().contains(r#"server="b""#));
    assert_eq!(tool_calls(&gateway, "a", "ok"), Some(1.0));
}

#[test]
#[ignore = "needs promtool; .ci/checks/metrics runs it"]
fn promtool_accepts_the_page() {
    for gateway in [Gateway::start(&[], &[]), after_some_traffic()] {
        let mut page = gateway.get("/metrics");
        assert_contains(page.header("content-type").unwrap(), "text/plain; version=0.0.4");
        let mut command = Command::new("promtool");
        command.args(["check", "metrics"]);
        let promtool = Process::spawn(command);
        promtool.write(page.text());
        let ran = promtool.finish();
        assert_eq!(ran.code, Some(0), "{ran:?}");
    }
}
