//! Each request that is turned away has one line, with what was known of it by then.

use crate::app::{self, App};
use crate::*;

fn refusals(gateway: &Gateway) -> Vec<Value> {
    having(&finish(gateway), json!({"event": "refusal", "address": "127.0.0.1", "id": null}))
}

#[test]
fn a_request_that_is_refused_by_its_head_has_a_line() {
    let gateway = audited(&["--allow-callers", "ann", "--max-message", "64KiB"]);
    let (ann, server) = (gateway.bearer(ANN), "scripted-child");
    gateway.post("/mcp", "{}").send().assert_status(401);
    gateway.bearer("wrong-0123456789abcdef").get("/metrics").assert_status(401);
    gateway.bearer(BOB).get("/sse").assert_status(403);
    ann.post("/mcp", "{}").header("Origin", "https://other.example").send().assert_status(403);
    ann.get("/servers/none/mcp").assert_status(404);
    ann.get("/mcp").assert_status(405);
    let mut conn = gateway.connect();
    conn.write(ann.post("/mcp", "x".repeat(70_000)).head());
    conn.response().assert_status(413);
    let mut conn = gateway.connect();
    conn.write("not HTTP\r\n\r\n");
    conn.response().assert_status(400);
    ann.get("/status").assert_status(200);
    let expected = json!([
        {"status": 401, "outcome": "unauthorized", "caller": null, "route": "mcp", "server": server},
        {"status": 401, "caller": null, "route": "metrics", "server": null},
        {"status": 403, "outcome": "forbidden", "caller": "bob", "transport": "sse", "server": server},
        {"status": 403, "outcome": "forbidden", "caller": null},
        {"status": 404, "outcome": "not_found", "caller": "ann", "server": null},
        {"status": 405, "outcome": "invalid_request", "caller": "ann"},
        {"status": 413, "outcome": "too_large", "caller": "ann"},
        {"status": 400, "outcome": "invalid_request", "caller": null, "route": null},
    ]);
    assert_lines(&refusals(&gateway), expected);
}

#[test]
fn a_request_that_is_refused_for_its_body_has_a_line() {
    let gateway = audited(&["--max-message", "64KiB"]);
    let ann = gateway.bearer(ANN);
    ann.post("/mcp", "{oops").send().assert_status(400);
    ann.post("/mcp", "[]").send().assert_status(400);
    let (legacy, modern) = (ann.legacy(), ann.modern());
    assert_eq!(legacy.delete(), 200);
    legacy.post(legacy.tool_message("echo", json!({}))).send().assert_status(404);
    let mismatched = modern.post(modern.tool_message("big", json!({}))).header("Mcp-Name", "echo");
    mismatched.send().assert_status(400);
    let mut conn = gateway.connect();
    let chunked = ann.request("POST", "/mcp").header("Transfer-Encoding", "chunked");
    conn.write([&chunked.without("Content-Length").head()[..], b"fffff\r\n"].concat());
    conn.response().assert_status(413);
    let session = &wait_line(&gateway.sandbox, json!({"method": "initialize"}))["session"];
    let expected = json!([
        {"status": 400, "outcome": "invalid_json", "caller": "ann", "bytes_in": 5, "method": null},
        {"status": 400, "outcome": "invalid_request", "bytes_in": 2},
        {"status": 404, "outcome": "unknown_session", "name": "echo", "session": session},
        {"status": 400, "outcome": "header_mismatch", "name": "big", "transport": "http-stateless"},
        {"status": 413, "outcome": "too_large", "caller": "ann", "server": "scripted-child"},
    ]);
    assert_lines(&refusals(&gateway), expected);
}

#[test]
fn a_limit_that_is_reached_has_a_line_with_its_caller() {
    let gateway = audited(&["--rate", "1"]);
    wait_until("429", || gateway.bearer(BOB).get("/status").status == 429);
    let expected = json!([{"status": 429, "outcome": "rate_limited", "caller": "bob"}]);
    assert_lines(&refusals(&gateway), expected);

    let gateway = audited(&["--head-timeout", "1s"]);
    let mut conn = gateway.connect();
    conn.write("POST /mcp HT");
    conn.response().assert_status(408);
    let expected = json!([{"outcome": "slow_client"}]);
    assert_lines(&having(&refusals(&gateway), json!({"status": 408})), expected);
}

#[test]
fn logins_have_lines_and_no_secret_is_in_any() {
    let oauth =
        ["--oauth", "--public-url", "https://mcp.example", "--session-secret-file", "secret"];
    let gateway = audited(&[&oauth[..], &["--token-in-path", "--audit-bodies"]].concat());
    let (app, wrong) = (App::new(&gateway), "wrong-0123456789abcdef");
    app::filled(&gateway, app.authorize(&[]), wrong).send().assert_status(403);
    let code = app.code(ANN, &[]);
    let tokens = app::tokens(app.redeem(&code, &[]).send());
    let client = gateway.bearer(&tokens.access).header("X-Key", "a-credential").legacy();
    client.assert_served();
    app.redeem(&code, &[]).send().assert_status(400);
    gateway.get(&format!("/t/{BOB}/nowhere")).assert_status(404);
    gateway.get(&format!("/servers/{BOB}/mcp")).assert_status(401);
    let expected = json!([
        {"event": "refusal", "route": "authorize", "outcome": "forbidden", "caller": null, "client": "App"},
        {"event": "login", "route": "authorize", "outcome": "ok", "caller": "ann", "client": "App"},
        {"event": "login", "route": "token", "outcome": "ok", "caller": "ann", "address": "127.0.0.1"},
        {"event": "call", "method": "initialize", "caller": "ann"},
        {"event": "call", "method": "tools/call", "caller": "ann"},
        {"event": "refusal", "route": "token", "status": 400, "caller": "ann"},
        {"event": "refusal", "status": 404, "caller": "bob"},
        {"event": "refusal", "status": 401},
    ]);
    assert_lines(&finish(&gateway), expected);
    let (text, session) = (read(&gateway.sandbox, LOG), client.session.as_ref().unwrap());
    for secret in [ANN, BOB, wrong, &code, &tokens.access, &tokens.refresh, session, "a-credential"]
    {
        assert!(!text.contains(secret), "{secret} is in {text}");
    }
}

#[test]
fn what_the_merged_endpoint_refuses_has_the_server_that_its_name_points_to() {
    let sandbox = with_tokens();
    let [mut a, mut b] = [(); 2].map(|()| sandbox.entry(&[]));
    a["rules"] = json!([{"callers": ["bob"], "deny-tools": ["echo"]}]);
    b["allow-callers"] = json!(["ann"]);
    sandbox.write("c.json", json!({"mcpServers": {"a": a, "b": b}}));
    let gateway =
        sandbox.serve(&["--config", "c.json", "--token-file", "tokens", "--audit-log", LOG]);
    let client = gateway.bearer(BOB).legacy();
    for name in ["a__echo", "b__echo", "a__none", "c__echo", "a"] {
        assert_eq!(reason(&client.call(name, json!({}))), "invalid_params");
    }
    assert_eq!(client.delete(), 200);
    client.post(client.tool_message("a__big", json!({}))).send().assert_status(404);
    let expected = json!([
        {"name": "a__echo", "server": "a", "outcome": "forbidden"},
        {"name": "b__echo", "server": "b", "outcome": "forbidden"},
        {"name": "a__none", "server": "a", "outcome": "invalid_params"},
        {"name": "c__echo", "server": null},
        {"name": "a", "server": null},
        {"name": "a__big", "server": "a", "event": "refusal"},
    ]);
    assert_lines(&having(&finish(&gateway), json!({"method": "tools/call"})), expected);
}
