//! Each way that a remote can fail becomes an error for the very call that met it.

use std::net::TcpListener;

use crate::mock::{JSON, Mock, Wire, closed_port, text_result};
use crate::support::*;
use crate::{TOKEN, connect, first_reply, spawn};

const HTML: &str = "Content-Type: text/html\r\n";

#[test]
fn a_refused_connection_fails_the_first_request_at_once() {
    let (_held, address) = closed_port();
    for revision in [LEGACY, MODERN] {
        let sandbox = Sandbox::new();
        let process = spawn(&sandbox, &[&format!("http://{address}/t/{TOKEN}/mcp")], &[]);
        let reply = first_reply(&process, revision);
        assert_eq!(reason(&reply), "unavailable");
        assert_contains(&reply, &format!("cannot reach http://{address}: connection refused"));
        let ran = process.finish();
        assert_eq!(ran.stdout, "");
        assert!(!format!("{reply}{ran:?}").contains(TOKEN));
    }
}

#[test]
fn a_remote_that_comes_up_later_is_reached() {
    let (_held, address) = closed_port();
    let remote = Gateway::start(&[], &[]);
    let client = connect(&remote.sandbox, MODERN, &[&format!("http://{address}/mcp")]);
    assert_eq!(reason(&client.call("echo", json!({"text": "early"}))), "unavailable");
    let _wire = Wire::on(TcpListener::bind(address).unwrap(), &remote);
    wait_until("a call to succeed", || {
        client.call("echo", json!({"text": "late"}))["result"].is_object()
    });
}

#[test]
fn a_failed_handshake_names_the_status() {
    for (status, headers, body, expected) in [
        (401, "", "", "HTTP 401 Unauthorized: give a valid token, with --header"),
        (429, "Retry-After: 7\r\n", "", "HTTP 429 Too Many Requests; Retry-After: 7"),
        (
            404,
            HTML,
            "<html>Not here</html>",
            "HTTP 404 Not Found, with an HTML page: check the URL's path",
        ),
        (
            200,
            HTML,
            "<html>Log in</html>",
            "HTTP 200 OK, with an HTML page: that is not an MCP reply",
        ),
    ] {
        let remote = Mock::start(move |exchange| {
            exchange.respond(status, headers, body);
            None
        });
        for revision in [LEGACY, MODERN] {
            let sandbox = Sandbox::new();
            let reply = first_reply(&spawn(&sandbox, &[&remote.url("/mcp")], &[]), revision);
            assert_contains(&reply["error"]["message"], expected);
        }
    }
}

#[test]
fn an_http_error_fails_its_own_call_and_no_other() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let header = format!("Authorization: Bearer {TOKEN}");
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp"), "--header", &header]);
    let (bystander, held) = (client.start_tool("slow", json!({})), remote.next());
    let echoed = format!("no access for {TOKEN}");
    let elsewhere = "Location: http://remote.invalid/mcp\r\n";
    let cases = [
        (401, "", echoed.as_str(), "unauthorized", "HTTP 401"),
        (403, "", &echoed, "forbidden", "HTTP 403 Forbidden (no access for ***)"),
        (413, "", "", "too_large", "HTTP 413"),
        (
            429,
            "Retry-After: 7\r\n",
            "",
            "rate_limited",
            "HTTP 429 Too Many Requests; Retry-After: 7",
        ),
        (502, HTML, "<h1>Oops</h1>", "bad_reply", "HTTP 502 Bad Gateway, with an HTML page"),
        (
            503,
            JSON,
            r#"{"error":{"code":1,"message":"busy"}}"#,
            "overloaded",
            "HTTP 503 Service Unavailable (busy)",
        ),
        (200, HTML, "<h1>Log in</h1>", "bad_reply", "HTTP 200 OK, with an HTML page"),
        (
            200,
            JSON,
            r#"{"jsonrpc":"2.0","id":"other","result":{}}"#,
            "bad_reply",
            "not an MCP reply",
        ),
        (202, "", "", "bad_reply", "HTTP 202"),
        (
            200,
            "Content-Type: text/event-stream\r\n",
            ": hello\n\n",
            "child_exited",
            "the event stream ended",
        ),
        (
            307,
            elsewhere,
            "",
            "bad_reply",
            "HTTP 307 points to http://remote.invalid, another origin",
        ),
    ];
    for (status, headers, body, why, message) in cases {
        let call = client.start_tool("any", json!({}));
        remote.next().respond(status, headers, body);
        let reply = call.reply();
        assert_eq!(reason(&reply), why, "{reply}");
        assert_contains(&reply["error"]["message"], message);
        assert!(!reply.to_string().contains(TOKEN));
    }
    held.result(text_result("unharmed"));
    assert_eq!(text(&bystander.reply()), "unharmed");
    assert_eq!(remote.seen("tools/call").len(), cases.len() + 1);
    assert!(!client.process().finish().stderr.contains(TOKEN));
}

#[test]
fn a_call_whose_connection_is_cut_is_never_repeated() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    for written in ["", "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"] {
        let call = client.start_tool("pay", json!({}));
        remote.next().write(written);
        let reply = call.reply();
        assert_eq!(reason(&reply), "child_exited");
        assert_contains(&reply, "the call may have run");
    }
    client.process().finish();
    assert_eq!(remote.seen("tools/call").len(), 2);
}

#[test]
fn a_silent_remote_times_out_and_is_told() {
    with_growing_limit(3, |limit, time| {
        let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
        let args = [&remote.url("/mcp"), "--timeout", time];
        let client = within(limit, || connect(&sandbox, LEGACY, &args))?;
        let (call, exchange) =
            within(limit, || (client.start_tool("slow", json!({})), remote.next()))?;
        assert_eq!(reason(&call.reply()), "timeout");
        exchange.assert_closed_by_the_client();
        let cancel = wait_for("the cancel", || remote.seen("notifications/cancelled").pop());
        assert_eq!(cancel.message()["params"]["requestId"], exchange.seen.message()["id"]);
        Some(())
    });
}

#[test]
fn a_reply_past_max_message_fails_only_its_call() {
    for path in ["/mcp", "/sse"] {
        let remote = Gateway::start(&[], &[]);
        let args = [&remote.url(path), "--max-message", "64KiB"];
        let client = connect(&remote.sandbox, LEGACY, &args);
        let held = client.hold("other");
        remote.sandbox.wait_held("other");
        let reply = client.call("big", json!({"bytes": 100_000}));
        assert_eq!(reason(&reply), "too_large");
        assert_contains(&reply, "max-message");
        remote.sandbox.open("other");
        assert_eq!(text(&held.reply()), "other");
    }
}

#[test]
fn a_request_or_an_answer_past_max_message_fails_under_its_own_id() {
    let remote = Gateway::start(&["--mode", "session"], &[]);
    let client = connect(&remote.sandbox, LEGACY, &[&remote.url("/mcp"), "--max-message", "64KiB"]);
    let params = json!({"name": "echo", "arguments": {"id": 1, "text": "\"}".repeat(100_000)}});
    let request = json!({"jsonrpc": "2.0", "method": "tools/call", "params": params, "id": "last"});
    client.process().write(format!("{request}\n"));
    let reply = client.read().unwrap();
    assert_eq!((&reply["id"], reason(&reply)), (&json!("last"), "too_large".into()));

    let mut call = client.start_tool("ask", json!({"kind": "sampling"}));
    client.answer(&call.next().unwrap(), params);
    assert_contains(&parsed(&call.reply())[0]["error"], "max-message");
}

#[test]
fn bad_arguments_are_named_before_any_input_is_read() {
    let (_held, address) = closed_port();
    let (sandbox, url) = (Sandbox::new(), format!("https://{address}/mcp"));
    let empty = sandbox.write("empty.pem", "");
    for (args, code, message) in [
        (&["remote.invalid/mcp"][..], 64, "the URL"),
        (&[&url, "--header", TOKEN], 64, "--header: expected 'Name: value'"),
        (&[&url, "--header", "A: ${NOT_SET}"], 64, "the variable NOT_SET is not set"),
        (
            &[&url, "--header", &format!("A: {TOKEN}\r\nB: c")],
            64,
            "the header A holds a control character",
        ),
        (&[&url, "--ca-file", "missing.pem"], 78, "cannot read missing.pem"),
        (&[&url, "--ca-file", &empty], 78, "holds no PEM certificate"),
    ] {
        let process = spawn(&sandbox, args, &[]);
        assert_eq!(process.wait().code(), Some(code), "{args:?}");
        assert_contains(process.log(), message);
        assert!(!process.log().contains(TOKEN));
    }
}

#[test]
fn a_login_in_the_url_is_sent_unescaped_and_never_quoted() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client =
        connect(&sandbox, LEGACY, &[&format!("http://ann:p%40ss%@{}/mcp", remote.address)]);
    let (call, exchange) = (client.start_tool("any", json!({})), remote.next());
    let logins = exchange.seen.headers.iter().filter(|(name, _)| name == "authorization");
    // ann:p@ss%
    assert_eq!(logins.map(|(_, value)| value).collect::<Vec<_>>(), ["Basic YW5uOnBAc3Ml"]);
    exchange.respond(403, "", "not Basic YW5uOnBAc3Ml");
    assert_contains(call.reply(), "(not Basic ***)");
}

#[test]
fn a_byte_order_mark_does_not_lose_a_reply() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    let (call, exchange) = (client.start_tool("any", json!({})), remote.next());
    let reply = exchange.reply_to_it(text_result("read"));
    exchange.respond(200, JSON, format!("\u{feff}{reply}"));
    assert_eq!(text(&call.reply()), "read");
}
