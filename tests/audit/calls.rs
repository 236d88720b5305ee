//! Each call has one ending, on every transport, and one that runs for long has a start.

use crate::*;

#[test]
fn a_call_says_who_made_it_on_each_http_transport() {
    let gateway = audited(&["--threads", "2"]);
    let (ann, bob) = (gateway.bearer(ANN), gateway.bearer(BOB));
    let clients = [ann.legacy(), ann.modern(), bob.sse()];
    clients.iter().for_each(|client| assert_eq!(client.text("echo", json!({"text": "x"})), "x"));
    let lines = finish(&gateway);
    let client = &clients[0].initialize_params()["clientInfo"];
    for (transport, caller) in [("http", "ann"), ("http-stateless", "ann"), ("sse", "bob")] {
        let own = having(&lines, json!({"transport": transport}));
        let expected = json!([{
            "event": "call", "caller": caller, "address": "127.0.0.1", "client": client["name"],
            "client_version": client["version"], "server": "scripted-child", "name": "echo",
            "outcome": "ok", "tool_error": false, "arguments": null, "result": null,
        }]);
        assert_lines(&having(&own, json!({"method": "tools/call"})), expected);
        assert!(own.iter().all(|line| line["session"] == own[0]["session"]), "{own:?}");
        assert_eq!(own[0]["session"].is_null(), transport == "http-stateless");
    }
    let session = clients[0].session.as_ref().unwrap();
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, session.as_bytes());
    let hash: String = hash.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(having(&lines, json!({"session": hash})).len(), 2);
}

#[test]
fn the_outcome_tells_each_way_that_a_call_can_end() {
    let gateway = audited(&["--deny-tools", "about"]);
    let client = gateway.bearer(ANN).modern();
    client.call("fail", json!({}));
    client.call("fail", json!({"code": -5}));
    client.call("echo", json!({"text": r#""isError":true"#}));
    assert_eq!(reason(&client.call("about", json!({}))), "invalid_params");
    let mut held = client.hold("a");
    gateway.sandbox.wait_held("a");
    held.cancel();
    wait_line(&gateway.sandbox, json!({"outcome": "cancelled"}));
    client.call("crash", json!({"code": 3}));
    let expected = json!([
        {"name": "fail", "outcome": "ok", "tool_error": true},
        {"name": "fail", "outcome": "error", "tool_error": false},
        {"name": "echo", "outcome": "ok", "tool_error": false},
        {"name": "about", "outcome": "forbidden"},
        {"name": "hold", "outcome": "cancelled", "bytes_out": 0},
        {"name": "crash", "outcome": "child_exited"},
    ]);
    assert_lines(&having(&finish(&gateway), json!({"method": "tools/call"})), expected);
}

#[test]
fn each_request_of_a_batch_has_a_line_though_it_is_refused() {
    let gateway = audited(&[]);
    let client = gateway.bearer(ANN).client(Via::Http, "2025-03-26", json!({}));
    let mut long_id = client.tool_message("big", json!({}));
    long_id["id"] = json!("x".repeat(9000));
    let batch =
        json!([client.tool_message("echo", json!({})), client.message("ping", json!({})), long_id]);
    client.post(&batch).send().bytes();
    client
        .post(json!([batch[0], batch[1]]))
        .header("Mcp-Session-Id", "gone")
        .send()
        .assert_status(404);
    let expected = json!([
        {"event": "call", "method": "initialize"},
        {"event": "call", "name": "echo", "outcome": "ok"},
        {"event": "call", "method": "ping", "outcome": "ok"},
        {"event": "refusal", "name": "big", "outcome": "too_large", "caller": "ann"},
        {"event": "refusal", "name": "echo", "outcome": "unknown_session", "status": 404},
        {"event": "refusal", "method": "ping", "outcome": "unknown_session", "status": 404},
    ]);
    assert_lines(&finish(&gateway), expected);
}

#[test]
fn stdio_has_its_calls_and_its_bad_lines() {
    let sandbox = Sandbox::new();
    let flags = ["--stdio", "--audit-log", LOG, "--max-message", "64KiB"];
    let process = Process::spawn(sandbox.serve_child_command(&flags, &[]));
    let client = Client::stdio(process, LEGACY, json!({}));
    client.assert_served();
    client.process().write("{not json\n");
    client.process().write("{\"id\":9,\"method\":\"tools/list\"}\n");
    client.deliver(&client.tool_message("echo", json!({"text": "x".repeat(70_000)})));
    assert_eq!(client.process().finish().code, Some(0));
    let lines = endings(&read(&sandbox, LOG));
    let own = json!({"transport": "stdio", "caller": "anonymous", "address": null});
    lines.iter().for_each(|line| assert_has(line, own.clone()));
    let expected = json!([
        {"event": "call", "method": "initialize"},
        {"event": "call", "method": "tools/call", "outcome": "ok"},
        {"event": "refusal", "outcome": "invalid_json", "method": null},
        {"event": "refusal", "outcome": "invalid_request", "method": "tools/list"},
        {"event": "refusal", "outcome": "too_large"},
    ]);
    assert_lines(&lines, expected);
}

#[test]
fn an_envelopes_request_has_a_start_and_an_ending() {
    let script = r"cat >/dev/null; printf 'HTTP/1.1 200 OK\r\n\r\nhello'";
    let flags =
        ["--audit-log", LOG, "--token-file", "tokens", "--envelope", "--", "sh", "-c", script];
    let gateway = with_tokens().serve(&flags);
    assert_eq!(gateway.bearer(BOB).post("/a?key=hidden", "abc").send().text(), "hello");
    gateway.post("/a", "abc").send().assert_status(401);
    gateway.stop();
    let text = read(&gateway.sandbox, LOG);
    let id = &having(&parse(&text), json!({"event": "start"}))[0]["id"];
    let expected = json!([
        {"event": "start", "id": id, "caller": "bob", "method": "envelope", "outcome": null},
        {"event": "call", "id": id, "caller": "bob", "address": "127.0.0.1", "server": "sh",
         "outcome": "ok", "bytes_in": 3, "bytes_out": 5},
        {"event": "refusal", "server": "sh", "status": 401},
    ]);
    assert_lines(&parse(&text), expected);
    assert!(!text.contains("hidden"));
}

#[test]
fn a_call_that_runs_at_a_crash_has_a_start_and_no_ending() {
    let sandbox = with_tokens();
    let servers = json!({"mcpServers": {"a": sandbox.entry(&[]), "b": sandbox.entry(&[])}});
    let config = sandbox.write("config.json", servers);
    let flags = ["--config", &config, "--token-file", "tokens", "--audit-log", LOG];
    let gateway = sandbox.serve(&flags);
    let client = gateway.bearer(ANN).modern();
    let name = |server: &str| {
        let is_wanted = |name: &String| name.starts_with(server) && name.ends_with("hold");
        client.tool_names().into_iter().find(is_wanted).unwrap()
    };
    let ends = client.start_tool(&name("a"), json!({"gate": "a"}));
    let _runs = client.start_tool(&name("b"), json!({"gate": "b"}));
    let [ended, running] =
        ["a", "b"].map(|server| wait_line(&sandbox, json!({"event": "start", "server": server})));
    sandbox.open("a");
    ends.reply();
    let ending = wait_line(&sandbox, json!({"event": "call", "id": ended["id"]}));
    assert!(ending["duration_ms"].as_f64().unwrap() >= 100.0, "{ending}");
    gateway.process.signal(Signal::KILL);
    gateway.process.wait();
    let lines = parse(&read(&sandbox, LOG));
    assert_eq!(having(&lines, json!({"id": ended["id"]})).len(), 2);
    let left =
        json!([{"event": "start", "caller": "ann", "method": "tools/call", "outcome": null}]);
    assert_lines(&having(&lines, json!({"id": running["id"]})), left);
}

#[test]
fn a_call_that_a_stop_cuts_short_has_its_ending() {
    let gateway = audited(&["--drain-timeout", "100ms"]);
    let client = gateway.bearer(ANN).modern();
    let _held = client.hold("a");
    gateway.sandbox.wait_held("a");
    let expected = json!([{"event": "call", "outcome": "draining"}]);
    assert_lines(&having(&finish(&gateway), json!({"name": "hold"})), expected);
}
