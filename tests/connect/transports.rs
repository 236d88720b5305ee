//! Finding which transport and era a remote speaks.

use parking_lot::Mutex;

use crate::entries::serve;
use crate::mock::{Exchange, JSON, Mock, legacy_hello, text_result};
use crate::support::*;
use crate::{connect, first_reply, spawn};

const ENDPOINT: &str = "event: endpoint\ndata: /messages\n\n";

/// A server of the `sse` transport at `/sse`, where `on_post` meets a POST. It greets first.
fn sse_only(on_post: impl Fn(Exchange) -> Option<Exchange> + Send + Sync + 'static) -> Mock {
    let stream = Mutex::new(None);
    Mock::start(move |exchange| {
        match (exchange.seen.method.as_str(), exchange.seen.target.as_str()) {
            ("GET", "/moved") => exchange.respond(302, "Location: /sse\r\n", ""),
            ("GET", _) => {
                let mut stream = stream.lock();
                stream.insert(exchange.stream()).write(format!("event: hi\ndata: 1\n\n{ENDPOINT}"));
            }
            (_, "/messages") => {
                let result = match exchange.seen.what().as_str() {
                    "initialize" => legacy_hello(),
                    _ => text_result("over sse"),
                };
                if !exchange.seen.message()["id"].is_null() {
                    stream.lock().as_ref()?.event(exchange.reply_to_it(result));
                }
                exchange.respond(202, "", "");
            }
            _ => return on_post(exchange),
        }
        None
    })
}

fn streaming_on_post() -> Mock {
    sse_only(|exchange| Some(exchange.stream()).inspect(|stream| stream.write(ENDPOINT)))
}

#[test]
fn an_entry_of_type_sse_is_tried_as_that_first() {
    let remote = streaming_on_post();
    let gateway = serve(&Sandbox::new(), json!({"type": "sse", "url": remote.url("/sse")}));
    assert_eq!(gateway.at("/servers/far").modern().text("any", json!({})), "over sse");
    assert!(remote.seen("server/discover").is_empty());
    assert_eq!((remote.seen("GET").len(), remote.seen("initialize").len()), (1, 1));
}

#[test]
fn an_entry_of_the_wrong_type_falls_back() {
    let (modern, sse) = (Gateway::start(&[], &[]), Gateway::start(&[], &[]));
    for (kind, url) in [("sse", modern.url("/mcp")), ("http", sse.url("/sse"))] {
        let gateway = serve(&Sandbox::new(), json!({"type": kind, "url": url}));
        gateway.at("/servers/far").legacy().assert_served();
    }
    let silent = Mock::legacy(true);
    let gateway = serve(&Sandbox::new(), json!({"type": "sse", "url": silent.url("/mcp")}));
    let _held = silent.next().stream();
    wait_for("a session over http", || silent.seen("notifications/initialized").pop());
    assert_eq!(gateway.at("/servers/far").legacy().result("ping", json!({})), json!({}));
}

#[test]
fn sse_is_found_however_a_post_is_turned_away() {
    const UNKNOWN: &str = r#"{"id":null,"error":{"code":-32601,"message":"no such route"}}"#;
    let refusing = |status, body| {
        sse_only(move |exchange| {
            exchange.respond(status, JSON, body);
            None
        })
    };
    for (remote, path) in [
        (streaming_on_post(), "/sse"),
        (refusing(403, ""), "/sse"),
        (refusing(406, ""), "/sse"),
        (refusing(404, UNKNOWN), "/sse"),
        (refusing(200, "<html>"), "/sse"),
        (refusing(405, ""), "/moved"),
    ] {
        let sandbox = Sandbox::new();
        let client = connect(&sandbox, LEGACY, &[&remote.url(path)]);
        assert_eq!(client.text("any", json!({})), "over sse");
    }
}

#[test]
fn a_stream_with_no_endpoint_does_not_hide_why_a_post_was_refused() {
    let remote = Mock::start(|exchange| {
        if exchange.seen.method == "GET" {
            return Some(exchange.stream());
        }
        exchange.respond(403, "", "the plan has lapsed");
        None
    });
    let sandbox = Sandbox::new();
    let reply = first_reply(&spawn(&sandbox, &[&remote.url("/mcp")], &[]), LEGACY);
    assert_contains(reply, "HTTP 403 Forbidden (the plan has lapsed)");
}

#[test]
fn a_remote_that_refuses_only_the_probe_is_legacy() {
    for status in [401, 403, 500] {
        let remote = Mock::start(move |exchange| {
            match exchange.seen.what().as_str() {
                "server/discover" => exchange.respond(status, "", ""),
                "initialize" => exchange.result(legacy_hello()),
                _ => exchange.result(text_result("served")),
            }
            None
        });
        let gateway = serve(&Sandbox::new(), json!({"url": remote.url("/mcp")}));
        assert_eq!(gateway.at("/servers/far").legacy().text("any", json!({})), "served");
        if status == 401 {
            gateway.wait_log("it answers 401 to server/discover");
        }
    }
}

#[test]
fn a_modern_remotes_401_is_not_hidden_by_its_refusal_of_initialize() {
    let remote = Mock::start(|exchange| {
        let status = if exchange.seen.what() == "server/discover" { 401 } else { 400 };
        exchange.respond(status, "", "");
        None
    });
    let sandbox = Sandbox::new();
    let reply = first_reply(&spawn(&sandbox, &[&remote.url("/mcp")], &[]), MODERN);
    assert_eq!(reason(&reply), "unauthorized");
}
