//! The ways, besides 404 and 400, in which a remote says that it has lost a session.

use crate::mock::{Exchange, JSON, Mock, text_result};
use crate::support::*;
use crate::{connect, wait_notification};

/// `ID` in the body stands for the request's.
fn refuse(exchange: Exchange, status: u16, body: &str) {
    let body = body.replace("ID", &exchange.seen.message()["id"].to_string());
    exchange.respond(status, JSON, body);
}

fn error(id: &str, message: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":-32000,"message":"{message}"}}}}"#)
}

#[test]
fn a_lost_session_is_replaced_and_only_a_call_that_did_not_run_is_sent_again() {
    for (status, body, is_sent_again) in [
        (410, "", true),
        (401, "Unauthorized: Session not found", true),
        (422, "", true),
        (503, &error("null", "MCP session is unknown"), true),
        (200, &error("null", "Session not found"), true),
        (200, &error("ID", "Server not initialized"), false),
        (403, &error("ID", "not allowed"), false),
        (500, "Session not found", false),
        (503, "connection reset", false),
    ] {
        println!("{status} {body}");
        let (remote, sandbox) = (Mock::legacy_leaving(false, &["ping"]), Sandbox::new());
        let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
        let mut call = client.start_tool("first", json!({}));
        let refused: &[_] = match status {
            410 => &["tools/call"],
            200 => &["tools/call", "tools/list"],
            _ => &["tools/call", "ping", "tools/list"],
        };
        for method in refused {
            let exchange = remote.next();
            assert_eq!(exchange.seen.what(), *method);
            refuse(exchange, status, body);
        }
        if !is_sent_again {
            assert!(call.reply()["error"].is_object());
            call = client.start_tool("second", json!({}));
        }
        let next = remote.next();
        assert_eq!(next.seen.header("mcp-session-id"), Some("s2"));
        assert_eq!(next.seen.message()["params"]["name"] == "first", is_sent_again);
        next.result(text_result("done"));
        assert_eq!(text(&call.reply()), "done");
    }
}

#[test]
fn a_session_that_still_answers_is_kept() {
    let (remote, sandbox) = (Mock::legacy_leaving(false, &["ping"]), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    // The 403 is given to the ping as well.
    for (status, id, times) in [(200, "ID", 1), (403, "null", 2), (500, "null", 1)] {
        let (call, body) =
            (client.start_tool("any", json!({})), error(id, "browser session not found"));
        (0..times).for_each(|_| refuse(remote.next(), status, &body));
        remote.next().result(json!({}));
        assert_contains(call.reply(), "browser session not found");
    }
    assert_eq!((remote.seen("initialize").len(), remote.seen("tools/call").len()), (1, 3));
}

#[test]
fn an_outage_costs_no_session() {
    let (remote, sandbox) = (Mock::legacy_leaving(false, &["ping", "initialize"]), Sandbox::new());
    let client = std::thread::scope(|scope| {
        scope.spawn(|| {
            let exchange = remote.next();
            let reply = exchange.reply_to_it(crate::mock::legacy_hello());
            exchange.respond(200, &format!("{JSON}Mcp-Session-Id: s1\r\n"), reply);
        });
        connect(&sandbox, LEGACY, &[&remote.url("/mcp")])
    });
    let call = client.start_tool("any", json!({}));
    (0..4).for_each(|_| refuse(remote.next(), 503, ""));
    assert_contains(call.reply(), "HTTP 503");
    let _call = client.start_tool("any", json!({}));
    assert_eq!(remote.next().seen.header("mcp-session-id"), Some("s1"));
}

#[test]
fn a_refused_stream_shows_the_loss_with_no_call() {
    let (remote, sandbox) = (Mock::legacy_leaving(true, &["ping"]), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    remote.next().stream();
    (0..3).for_each(|_| refuse(remote.next(), 401, "Unauthorized: Session not found"));
    let stream = remote.next().stream();
    assert_eq!(stream.seen.header("mcp-session-id"), Some("s2"));
    wait_notification(&client, "notifications/tools/list_changed");
}
