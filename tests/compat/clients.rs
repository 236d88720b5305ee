//! Clients that stray from the specification, and the answers that each official SDK needs in order
//! to do the right thing.

use std::time::{Duration, SystemTime};

use crate::support::*;

/// A legacy client on each front of a new standpipe, with the sandbox of its child.
fn on_each_front(flags: &[&str], run: impl Fn(Client, &Sandbox) + Sync) {
    in_parallel([Via::Http, Via::Sse, Via::Stdio], |via| {
        if via != Via::Stdio {
            let gateway = Gateway::start(flags, &[]);
            return run(Client::open(&gateway, via, LEGACY, all_capabilities()), &gateway.sandbox);
        }
        let sandbox = Sandbox::new();
        let command = sandbox.serve_child_command(&[&["--stdio"], flags].concat(), &[]);
        run(Client::open_stdio(Process::spawn(command), LEGACY, all_capabilities()), &sandbox);
    });
}

fn with(mut message: Value, members: Value) -> Value {
    message.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    message
}

#[test]
fn a_null_or_an_empty_array_in_a_request_is_as_if_absent() {
    let complete = json!({"ref": {"type": "ref/prompt", "name": "greet"}, "argument": {"name": "a", "value": ""}});
    let cases = [
        ("resources/list", json!(null), None),
        ("resources/list", json!([]), Some(json!({}))),
        ("prompts/list", json!({"cursor": null, "_meta": null}), Some(json!({}))),
        (
            "tools/call",
            json!({"name": "echo", "arguments": null}),
            Some(json!({"name": "echo", "arguments": {}})),
        ),
        (
            "tools/call",
            json!({"name": "echo", "arguments": []}),
            Some(json!({"name": "echo", "arguments": {}})),
        ),
        ("tools/call", json!({"_meta": null, "name": "echo"}), Some(json!({"name": "echo"}))),
        (
            "tools/call",
            json!({"name": "echo", "requestState": null, "inputResponses": null}),
            Some(json!({"name": "echo"})),
        ),
        (
            "tools/call",
            json!({"name": "echo", "arguments": {"cursor": null, "a": []}, "_meta": {"progressToken": null, "k": null}}),
            Some(
                json!({"name": "echo", "arguments": {"cursor": null, "a": []}, "_meta": {"k": null}}),
            ),
        ),
        ("completion/complete", with(complete.clone(), json!({"context": null})), Some(complete)),
        ("x/own", json!({"cursor": null, "_meta": null}), Some(json!({"cursor": null}))),
    ];
    on_each_front(&[], |client, sandbox| {
        let client = client.shake_hands();
        for (method, sent, expected) in &cases {
            client.request(method, sent.clone());
            let received = sandbox.received(method).pop().unwrap();
            assert_eq!(received.get("params"), expected.as_ref(), "{method} {sent}");
        }
        let request = client.tool_message("echo", json!({"text": "a"}));
        let request = with(request, json!({"result": null, "error": null}));
        assert_eq!(text(&client.send(request).reply()), "a");
    });
}

#[test]
fn nulls_are_taken_out_of_a_modern_request_and_of_a_batch() {
    let gateway = Gateway::start(&[], &[]);
    let meta = json!({meta_key("logLevel"): null, "progressToken": null});
    let params = json!({"name": "progress", "arguments": null, "_meta": meta});
    assert_eq!(text(&gateway.modern().request("tools/call", params)), "no token");

    let client = gateway.client(Via::Http, "2025-03-26", json!({}));
    let notice = json!({"jsonrpc": "2.0", "id": null, "method": "notifications/initialized"});
    let batch = json!([notice, client.message("prompts/list", json!(null))]);
    assert_eq!(client.post(batch).send().json()[0]["result"]["prompts"][0]["name"], "greet");
    assert_eq!(gateway.sandbox.received("prompts/list")[0].get("params"), None);
}

#[test]
fn a_notification_may_have_a_null_id() {
    on_each_front(&[], |client, sandbox| {
        let client = client.shake_hands();
        let call = client.hold("never");
        sandbox.wait_held("never");
        let params = json!({"requestId": call.id, "reason": null});
        let cancel = client.message("notifications/cancelled", params);
        client.deliver(&with(cancel, json!({"id": null})));
        sandbox.wait_received("notifications/cancelled", 1);
    });
}

#[test]
fn a_notification_with_an_id_gets_an_error_as_its_reply_and_reaches_no_child() {
    on_each_front(&[], |client, sandbox| {
        let client = client.shake_hands();
        for method in ["notifications/cancelled", "notifications/x"] {
            let reply = client.request(method, json!({"requestId": "stray"}));
            assert_eq!(reply["error"]["message"], "a notification has no id");
        }
        client.assert_served();
        assert!(sandbox.frames("stray").is_empty());
    });
}

#[test]
fn an_answer_reaches_the_child_without_its_nulls() {
    let error = json!({"code": -1, "message": "no"});
    let cases = [
        (
            json!({"method": null, "params": null, "error": null, "result": {"roots": [{"uri": "file:///a", "name": null}], "_meta": null}}),
            json!({"result": {"roots": [{"uri": "file:///a"}]}}),
        ),
        (json!({"result": {"roots": []}, "error": null}), json!({"result": {"roots": []}})),
        (json!({"result": null, "error": error}), json!({"error": error})),
        (json!({"result": null}), json!({"result": {}})),
    ];
    on_each_front(&["--mode", "session"], |client, sandbox| {
        let client = client.shake_hands();
        for (sent, expected) in &cases {
            let mut call = client.start_tool("ask", json!({"kind": "roots"}));
            let id = call.next().unwrap()["id"].clone();
            client.deliver(&with(json!({"jsonrpc": "2.0", "id": id}), sent.clone()));
            call.reply();
            let answer = sandbox.frames("").pop().unwrap().message();
            let frame = json!({"jsonrpc": "2.0", "id": answer["id"]});
            assert_eq!(answer, with(frame, expected.clone()));
        }
    });
}

#[test]
fn a_sessions_child_is_initialized_without_placeholders() {
    let gateway = Gateway::start(&["--mode", "session"], &[]);
    let own = json!({"a": {"b": null}});
    for (sent, expected) in [
        (json!(null), json!({})),
        (json!([]), json!({})),
        (
            json!({"sampling": [], "elicitation": null, "roots": {"listChanged": null}, "experimental": own}),
            json!({"sampling": {}, "roots": {}, "experimental": own}),
        ),
    ] {
        let client = gateway.client(Via::Http, LEGACY, sent);
        assert_eq!(client.about()["hello"]["capabilities"], expected);
    }
}

#[test]
fn a_placeholder_is_logged_once() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    for params in [json!(null), json!(null), json!({"cursor": null})] {
        client.result("tools/list", params);
    }
    gateway.wait_log("a client gave cursor as null");
    let lines = gateway.process.log_lines(r#"server "scripted-child": a client gave params"#);
    assert_eq!(lines.len(), 1, "{}", gateway.log());
}

#[test]
fn initialize_is_negotiated_by_its_body_and_the_header_may_stay_as_it_was() {
    let gateway = Gateway::start(&[], &[]);
    for (header, asked, given) in [
        (MODERN, "2025-06-18", "2025-06-18"),
        (MODERN, MODERN, LEGACY),
        ("2099-01-01", "2099-01-01", LEGACY),
    ] {
        let endpoint = gateway.header("MCP-Protocol-Version", header);
        let client = Client::open(&endpoint, Via::Http, LEGACY, json!({}));
        let params = with(client.initialize_params(), json!({"protocolVersion": asked}));
        let mut response = client.post(client.message("initialize", params)).send();
        assert_eq!(response.json()["result"]["protocolVersion"], given);

        let session = endpoint.header("Mcp-Session-Id", response.header("mcp-session-id").unwrap());
        let client = Client::open(&session, Via::Http, LEGACY, json!({}));
        client.notify("notifications/initialized", json!({}));
        assert_eq!(parsed(&client.call("ask", json!({"kind": "ping"}))), json!([{}]));
        assert!(client.http("GET").send().is_stream());
        let ping = client.post(client.message("ping", json!({})));
        let mut other = ping.header("MCP-Protocol-Version", "2098-01-01").send();
        assert_eq!((other.status, reason(&other.json())), (400, "unsupported_revision".into()));
        assert_eq!(client.delete(), 200);
    }
}

#[test]
fn a_legacy_revision_in_meta_does_not_make_a_request_modern() {
    on_each_front(&[], |mut client, _| {
        let meta = json!({"_meta": {meta_key("protocolVersion"): LEGACY}});
        let mut call = client.start("initialize", with(client.initialize_params(), meta.clone()));
        let response = (client.via == Via::Http).then(|| call.response());
        let session = response.and_then(|it| it.header("mcp-session-id")).map(String::from);
        assert_eq!(call.reply()["result"]["protocolVersion"], LEGACY);
        client.session = session;
        assert_eq!(client.result("ping", meta), json!({}));
    });
}

/// The Go SDK looks for a response in the body before it looks at the status.
#[test]
fn the_404_for_a_lost_session_is_no_response_to_the_call() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    client.delete();
    let mut response = client.post(client.message("ping", json!({}))).send();
    let body = response.json();
    assert_eq!(
        (response.status, reason(&body), body.get("id")),
        (404, "unknown_session".into(), None)
    );
}

/// The Rust, C# and Swift SDKs drop their session at any 404, and the Java SDK at any 400 too.
#[test]
fn a_failed_call_does_not_look_like_a_lost_session() {
    in_parallel([LEGACY, MODERN], |revision| {
        let gateway = Gateway::start(&[], &["--revision", revision]);
        let client = gateway.client(Via::Http, LEGACY, json!({}));
        let tool = |name, arguments| ("tools/call", json!({"name": name, "arguments": arguments}));
        for (method, params) in [
            ("no/such", json!({})),
            ("tasks/list", json!({})),
            ("logging/setLevel", json!({"level": "loud"})),
            ("resources/subscribe", json!({})),
            ("resources/read", json!({"uri": "test://nothing"})),
            ("tools/call", json!(null)),
            ("tools/call", json!({"name": "echo", "requestState": "forged"})),
            ("notifications/initialized", json!({})),
            tool("fail", json!({"code": -32021})),
            tool("ask", json!({"kind": "sampling", "insist": true})),
        ] {
            let (status, reply) = client.start(method, params).outcome();
            assert_eq!(status, 200, "{method}: {reply}");
        }
    });
}

/// The C# SDK tries a POST first, and goes on to GET only if the refusal is not JSON-RPC.
#[test]
fn a_post_to_sse_is_refused_in_plain_text() {
    let gateway = Gateway::start(&[], &[]);
    let mut response =
        gateway.post("/sse", gateway.modern().message("server/discover", json!({}))).send();
    assert_eq!((response.status, response.header("content-type")), (405, Some("text/plain")));
    assert_eq!(response.text(), "this route takes GET; Streamable HTTP is at /mcp\n");
}

/// Java's own HTTP client makes this offer with every request over plain http.
#[test]
fn an_offer_of_http2_is_passed_over() {
    let gateway = Gateway::start(&[], &[]);
    let offering = gateway.header("Connection", "Upgrade, HTTP2-Settings").header("Upgrade", "h2c");
    offering.header("HTTP2-Settings", "AAEAAEAA").legacy().assert_served();
}

#[track_caller]
fn assert_dated(request: Request) {
    // A Date has whole seconds, and may be of the second in which the loop's turn began.
    let before = SystemTime::now() - Duration::from_secs(2);
    let response = request.send();
    let date = response.header("date").unwrap_or_else(|| panic!("{} has none", response.status));
    let date = httpdate::parse_http_date(date).unwrap();
    assert!((before..=SystemTime::now()).contains(&date), "{date:?}");
}

#[test]
fn every_response_has_the_date() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    let call = |tool, arguments| client.post(client.tool_message(tool, arguments));
    for request in [
        call("echo", json!({})),
        call("big", json!({"bytes": 100_000})),
        call("log", json!({})),
        client.post(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})),
        client.post("{"),
        client.http("GET"),
        gateway.request("GET", "/sse"),
        gateway.request("GET", "/status"),
        gateway.request("HEAD", "/healthz"),
        gateway.request("GET", "/nowhere"),
        gateway.request("GET", "malformed"),
    ] {
        assert_dated(request);
    }
}

#[test]
fn an_envelope_has_the_date_unless_its_child_gave_one() {
    let serve = |header: &str| {
        let script = format!(r"read -r line; printf 'HTTP/1.1 200 OK\r\n{header}\r\n\r\n'");
        Sandbox::new().serve(&["--envelope", "--", "sh", "-c", &script])
    };
    let gateway = serve("A: b");
    assert_dated(gateway.request("GET", "/"));
    let given = "Sun, 06 Nov 1994 08:49:37 GMT";
    let gateway = serve(&format!("date: {given}"));
    let response = gateway.get("/");
    let dates = response.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("date"));
    assert_eq!(Vec::from_iter(dates.map(|(_, value)| value)), [given]);
}
