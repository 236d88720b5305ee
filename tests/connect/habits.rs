//! What real remotes do in their responses, which the official clients get on with.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

use crate::mock::{Exchange, JSON, Mock, text_result};
use crate::support::*;
use crate::{TOKEN, connect};

fn respond_coded(exchange: Exchange, coding: &str, body: &[u8]) {
    let mut out = Vec::new();
    match coding {
        "gzip" => GzEncoder::new(&mut out, Compression::fast()).write_all(body).unwrap(),
        "deflate" => ZlibEncoder::new(&mut out, Compression::fast()).write_all(body).unwrap(),
        _ => out.extend(body),
    }
    exchange.write(format!("HTTP/1.1 200 OK\r\n{JSON}Content-Encoding: {coding}\r\n"));
    exchange.write(format!("Content-Length: {}\r\nConnection: close\r\n\r\n", out.len()));
    exchange.write(out);
}

/// Asserts that `connect`, by the time that it has ended, logged `text` once.
#[track_caller]
fn assert_warned_once(client: &Client, text: &str) {
    assert_contains(client.process().wait_log(text), " WARN ");
    let log = client.process().finish().stderr;
    assert_eq!(log.matches(text).count(), 1, "{log}");
}

#[test]
fn a_remote_is_asked_not_to_compress_and_is_read_if_it_does() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp"), "--max-message", "64KiB"]);
    let call = |coding, text: &str| {
        let (call, exchange) = (client.start_tool("any", json!({})), remote.next());
        assert_eq!(exchange.seen.header("accept-encoding"), Some("identity"));
        let reply = exchange.reply_to_it(text_result(text)).to_string();
        respond_coded(exchange, coding, reply.as_bytes());
        call.reply()
    };
    for coding in ["gzip", "deflate", "none"] {
        assert_eq!(text(&call(coding, "read")), "read");
    }
    assert_eq!(reason(&call("gzip", &"x".repeat(1 << 20))), "too_large");
    assert_contains(call("br", ""), "compressed with br");
}

#[test]
fn each_event_of_a_compressed_stream_arrives_while_the_stream_is_open() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    let (mut call, exchange) = (client.start_tool("any", json!({})), remote.next());
    exchange.write("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n");
    exchange.write("Content-Encoding: gzip\r\n\r\n");
    let mut stream = GzEncoder::new(&exchange.socket, Compression::fast());
    let mut send = |message: Value| {
        stream.write_all(format!("data: {message}\n\n").as_bytes()).unwrap();
        stream.flush().unwrap();
    };
    let long = "x".repeat(20_000);
    send(json!({"jsonrpc": "2.0", "id": 1, "method": "roots/list", "params": {"pad": long}}));
    assert_eq!(call.next().unwrap()["method"], "roots/list");
    send(exchange.reply_to_it(text_result(&long.repeat(9))));
    assert_eq!(text(&call.reply()).len(), 180_000);
}

#[test]
fn cookies_go_back_where_they_belong_and_nowhere_else() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let args = [&remote.url("/mcp"), "-H", "Cookie: own=1", "-H", "Cookie: old=1"];
    let client = connect(&sandbox, LEGACY, &args);
    let exchange = |cookies: &[&str]| {
        let (call, exchange) = (client.start_tool("any", json!({})), remote.next());
        let sent = exchange.seen.header("cookie").unwrap().to_owned();
        let headers: String = cookies.iter().map(|it| format!("Set-Cookie: {it}\r\n")).collect();
        exchange.respond(429, &headers, format!("no room for {TOKEN}"));
        assert_contains(call.reply(), "no room for ***");
        sent
    };
    let (lb, huge) = (format!("lb={TOKEN}; HttpOnly"), format!("huge={}", "x".repeat(17_000)));
    let set = [&lb, "old=2", "brief=1", "far=1; Path=/far", "alien=1; Domain=other.test", &huge];
    assert_eq!(exchange(&set), "own=1; old=1");
    let sent = exchange(&["brief=; Max-Age=0", &huge]);
    assert_eq!(sent, format!("own=1; brief=1; lb={TOKEN}; old=2"));
    assert_eq!(exchange(&[]), format!("own=1; lb={TOKEN}; old=2"));

    let _call = client.start_tool("any", json!({}));
    remote.next().respond(307, "Location: /far/mcp\r\nSet-Cookie: hop=1\r\n", "");
    let moved = remote.next();
    assert_eq!(
        moved.seen.header("cookie").unwrap(),
        format!("own=1; far=1; hop=1; lb={TOKEN}; old=2")
    );
    moved.result(text_result("done"));
    assert_warned_once(&client, "its cookies pass 16KiB");
    assert_contains(remote.seen("DELETE")[0].header("cookie").unwrap(), TOKEN);
    assert!(!client.process().log().contains(TOKEN));
}

#[test]
fn a_refusal_of_the_credential_gives_the_remotes_reason() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    let challenge = "WWW-Authenticate: Bearer realm=\"r\", error=\"invalid_token\"\r\n";
    for (headers, body, expected) in [
        (JSON, r#"{"error":"invalid_token","error_description":"old"}"#, "(invalid_token: old)"),
        (JSON, r#"{"id":null,"error":{"code":-32001,"message":"who?"}}"#, "(who?)"),
        (challenge, "", r#"(error="invalid_token")"#),
    ] {
        let call = client.start_tool("any", json!({}));
        remote.next().respond(401, headers, body);
        let message = call.reply()["error"]["message"].as_str().unwrap().to_owned();
        assert_contains(message, &format!("HTTP 401 Unauthorized {expected}: give"));
    }
}

#[test]
fn a_secret_is_masked_whole_however_the_remote_spells_it() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let url = remote.url("/mcp?key=in%2Bthe%2Burl");
    let args = [&url, "-H", "X-Team: example", "-H", "X-Key: example-aB3/dE6"];
    let client = connect(&sandbox, LEGACY, &args);
    for secret in ["example-aB3/dE6", r"example-aB3\/dE6", "in+the+url"] {
        let call = client.start_tool("any", json!({}));
        remote.next().respond(401, JSON, format!(r#"{{"why":"bad key {secret}."}}"#));
        assert_contains(call.reply(), "bad key ***.");
    }
}

#[test]
fn a_tool_with_an_invalid_header_annotation_is_left_out() {
    let tool = |name, kind| {
        let properties = json!({"a": {"type": kind, "x-mcp-header": "A"}});
        json!({"name": name, "inputSchema": {"type": "object", "properties": properties}})
    };
    let remote = Mock::start(move |exchange| {
        let mut result = match exchange.seen.what().as_str() {
            "server/discover" => {
                json!({"supportedVersions": [MODERN], "capabilities": {"tools": {}}})
            }
            _ => json!({"tools": [tool("bad", "number"), tool("good", "string")]}),
        };
        (result["resultType"], result["ttlMs"]) = (json!("complete"), json!(0));
        exchange.result(result);
        None
    });
    let sandbox = Sandbox::new();
    let client = connect(&sandbox, MODERN, &[&remote.url("/mcp")]);
    for _ in 0..2 {
        assert_eq!(
            client.result("tools/list", json!({}))["tools"],
            json!([tool("good", "string")])
        );
    }
    assert_warned_once(&client, "tool \"bad\" is left out: its x-mcp-header is on a property");
}

#[test]
fn a_reply_reaches_its_call_however_it_is_written() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    let cases: [(&str, &[u8], _); 6] = [
        ("\"ID\"", br#""result":{"a":"quoted"}"#, "quoted"),
        ("ID.0", br#""result":{"a":"float"}"#, "float"),
        ("null", br#""error":{"code":1,"message":"no id"}"#, "no id"),
        ("ID", b"\"result\":{\"a\":\"caf\xe9\"}", "caf\u{fffd}"),
        ("ID", br#""result":{"a":NaN}"#, r#""a":null"#),
        ("ID", b"\r\ndata: \"result\":\r\ndata: {\"a\":\"folded\"}", "folded"),
    ];
    for (id, rest, expected) in cases {
        let (call, exchange) = (client.start_tool("any", json!({})), remote.next().stream());
        let id = id.replace("ID", &exchange.seen.message()["id"].to_string());
        exchange.event(json!({"error": "this is not JSON-RPC, and answers nothing"}));
        exchange.write(format!(r#"data: {{"jsonrpc":"2.0","id":{id},"#));
        exchange.write([rest, b"}\n\n"].concat());
        assert_contains(call.reply(), expected);
    }
    assert_warned_once(&client, "it changes how an id is written");
}

#[test]
fn a_call_that_is_only_accepted_gets_its_reply_from_the_sessions_stream() {
    let (remote, sandbox) = (Mock::legacy(true), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    let stream = remote.next().stream();
    let (call, exchange) = (client.start_tool("any", json!({})), remote.next());
    exchange.write("HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    exchange.assert_closed_by_the_client();
    client.result("logging/setLevel", json!({"level": "info"}));
    stream.event(exchange.reply_to_it(text_result("later")));
    assert_eq!(text(&call.reply()), "later");
}

#[test]
fn a_session_id_that_changes_is_followed() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    for (sent, given) in [("s1", "next"), ("next", ""), ("next", "next")] {
        let (call, exchange) = (client.start_tool("any", json!({})), remote.next());
        assert_eq!(exchange.seen.header("mcp-session-id"), Some(sent));
        let reply = exchange.reply_to_it(text_result("done"));
        exchange.respond(200, &format!("{JSON}Mcp-Session-Id: {given}\r\n"), reply);
        call.reply();
    }
}
