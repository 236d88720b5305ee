//! What `connect` and the relay hold is bounded, and what waits keeps back nothing else.

use crate::mock::{Mock, text_result};
use crate::support::*;
use crate::{connect, wait_notification};

const CHANGED: &str = "notifications/roots/list_changed";

/// A relay in a session, with no gateway in front of it.
fn bare_relay(sandbox: &Sandbox, settings: Value) -> Client {
    let mut command = sandbox.command(&["relay"]);
    command.env("STANDPIPE_RELAY", settings.to_string());
    Client::stdio(Process::spawn(command), LEGACY, json!({}))
}

#[test]
fn a_piped_call_is_not_timed_while_it_waits_its_turn() {
    const CALLS: usize = 2 * 128 + 1;
    with_growing_limit(1, |limit, time| {
        let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
        let args = [&remote.url("/mcp"), "--timeout", time];
        let client = within(limit, || connect(&sandbox, LEGACY, &args))?;
        let mut silent: Vec<_> = (1..CALLS).map(|_| client.start_tool("slow", json!({}))).collect();
        let last = client.start_tool("last", json!({}));
        assert_eq!(reason(&silent.pop()?.reply()), "timeout");
        let mut exchanges = std::iter::repeat_with(|| remote.next());
        let exchange = exchanges.find(|each| each.seen.message()["params"]["name"] == "last")?;
        within(limit / 2, || {
            exchange.result(text_result("in time"));
            assert_eq!(text(&last.reply()), "in time");
        })
    });
}

#[test]
fn notifications_take_turns_on_a_few_connections_and_keep_back_nothing() {
    let (remote, sandbox) = (Mock::legacy_leaving(false, &[CHANGED]), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    (0..100).for_each(|_| client.notify(CHANGED, json!({})));
    let stalled: Vec<_> = (0..16).map(|_| remote.next()).collect();

    let (mut call, exchange) = (client.start_tool("any", json!({})), remote.next().stream());
    assert_eq!(exchange.seen.what(), "tools/call");
    exchange.event(json!({"jsonrpc": "2.0", "id": "q", "method": "roots/list"}));
    client.answer(&call.next().unwrap(), json!({"roots": []}));
    assert_eq!(remote.next().seen.message()["id"], "q");
    call.cancel();
    exchange.assert_closed_by_the_client();
    wait_for("the cancel", || remote.seen("notifications/cancelled").pop());

    assert_eq!(remote.seen(CHANGED).len(), 16);
    let rest = (16..100).map(|_| remote.next());
    stalled.into_iter().chain(rest).for_each(|exchange| exchange.respond(202, "", ""));
}

#[test]
fn notifications_that_find_the_queue_full_are_dropped_and_logged() {
    let (remote, sandbox) = (Mock::legacy_leaving(false, &[CHANGED]), Sandbox::new());
    let client = bare_relay(&sandbox, json!({"url": remote.url("/mcp")}));
    let line = format!("{}\n", json!({"jsonrpc": "2.0", "method": CHANGED}));
    client.process().write(line.repeat(17_000));
    client.result("logging/setLevel", json!({"level": "info"}));
    client.process().wait_log_count("notifications are dropped", 10);
    wait_until("a count of the lines that were left out", || {
        client.process().write(&line);
        !client.process().log_lines("earlier lines like this were left out").is_empty()
    });
}

#[test]
fn large_requests_that_hang_leave_room_for_small_ones() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let settings =
        json!({"url": remote.url("/mcp"), "maxMessage": 1 << 18, "maxBuffered": 1 << 20});
    let client = bare_relay(&sandbox, settings);
    let large = || client.start_tool("any", json!({"text": "x".repeat(250_000)}));
    let (first, hanging) = (large(), remote.next());
    assert_contains(large().reply(), "max-buffered");
    client.result("logging/setLevel", json!({"level": "info"}));
    hanging.result(text_result("done"));
    first.reply();
    let second = large();
    remote.next().result(text_result("fits"));
    assert_eq!(text(&second.reply()), "fits");
}

#[test]
fn replies_that_do_not_fit_together_all_arrive() {
    for path in ["/mcp", "/sse"] {
        let remote = Gateway::start(&[], &[]);
        let args = [&remote.url(path), "--max-buffered", "2MiB"];
        let client = connect(&remote.sandbox, LEGACY, &args);
        let calls = [(); 12].map(|()| client.start_tool("big", json!({"bytes": 300_000})));
        assert_eq!(calls.map(|call| text(&call.reply()).len()), [300_000; 12]);
    }
}

#[test]
fn an_oversized_event_does_not_end_the_stream_that_calls_share() {
    let (remote, sandbox) = (Mock::legacy(true), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp"), "--max-message", "8KiB"]);
    let (stream, method) = (remote.next().stream(), "notifications/tools/list_changed");
    stream.event(json!({"jsonrpc": "2.0", "method": "m", "params": ["x".repeat(100_000)]}));
    stream.event(json!({"jsonrpc": "2.0", "method": method}));
    wait_notification(&client, method);
    client.process().wait_log("max-message");
}
