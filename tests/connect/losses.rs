//! The ways, besides 404 and 400, in which a remote says that it has lost a session.

use std::io::Read;
use std::time::Duration;

use crate::mock::{Exchange, JSON, Mock, legacy_hello, text_result};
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
        (200, &error("null", "Session not found"), true),
        (200, &error("ID", "Server not initialized"), false),
        (403, &error("ID", "not allowed"), false),
        (500, "Session not found", false),
        (503, "connection reset", false),
        // A proxy says these when the server behind it dies in the middle of a call.
        (424, "Received error (500) from runtime", false),
        (503, &error("null", "the session's process has exited"), false),
        (200, &error("null", "the session's process has exited"), false),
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

fn open_session(initialize: Exchange, id: &str) {
    let reply = initialize.reply_to_it(legacy_hello());
    initialize.respond(200, &format!("{JSON}Mcp-Session-Id: {id}\r\n"), reply);
}

/// A remote that leaves `ping` and `initialize` to the test, and a client in its session `s1`.
fn in_first_session(sandbox: &Sandbox) -> (Mock, Client) {
    let remote = Mock::legacy_leaving(false, &["ping", "initialize"]);
    let client = std::thread::scope(|scope| {
        scope.spawn(|| open_session(remote.next(), "s1"));
        connect(sandbox, LEGACY, &[&remote.url("/mcp")])
    });
    (remote, client)
}

#[test]
fn a_remote_that_is_slow_to_open_a_session_gets_a_new_one() {
    let sandbox = Sandbox::new();
    let (remote, client) = in_first_session(&sandbox);
    let _call = client.start_tool("any", json!({}));
    (0..3).for_each(|_| refuse(remote.next(), 401, "Session not found"));
    let initialize = remote.next();
    // That is longer than the ping and the list are waited for.
    initialize.socket.set_read_timeout(Some(Duration::from_secs(6))).unwrap();
    assert!((&initialize.socket).read(&mut [0]).is_err(), "the client gave up");
    open_session(initialize, "s2");
    assert_eq!(remote.next().seen.header("mcp-session-id"), Some("s2"));
}

#[test]
fn an_outage_costs_no_session() {
    let sandbox = Sandbox::new();
    let (remote, client) = in_first_session(&sandbox);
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
