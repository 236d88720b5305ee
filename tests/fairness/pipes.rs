//! A child's pipes: one that does not read, writes too much or never ends a line costs only the
//! calls concerned, and what it wrote in time is read before anything times out.

use std::time::{Duration, Instant};

use crate::*;

fn buffered(endpoint: &Endpoint) -> u64 {
    endpoint.status()["buffered_bytes"].as_u64().unwrap()
}

/// Has the child write `text` to its stdout, and give no other reply.
fn write_raw(client: &Client, text: String) -> Pending<'_> {
    client.start_tool("raw", json!({"text": text, "silent": true}))
}

/// A gateway whose child is a shell that runs `flood` while the scripted child serves.
fn beside_a_flood(flags: &[&str], flood: &str) -> Gateway {
    let sandbox = Sandbox::new();
    let mut command = sandbox.serve_command(&[flags, &["--", "sh", "-c"]].concat());
    command.args([&format!(r#"({flood}) & exec "$@""#), "sh"]).args(sandbox.child(&[]));
    sandbox.launch(command).ready()
}

#[test]
fn what_waits_for_a_child_is_charged_until_the_child_takes_it() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.modern();
    let deaf = client.start_tool("deaf", json!({"gate": "a"}));
    gateway.sandbox.wait_held("a");
    let sent = "x".repeat(2 << 20);
    let waiting = client.start_tool("echo", json!({"text": sent}));
    gateway.wait_status("in_flight", 2);
    assert!(buffered(&gateway) > 2 << 20);
    gateway.sandbox.open("a");
    deaf.reply();
    assert!(text(&waiting.reply()) == sent);
    wait_until("the charge to end", || buffered(&gateway) == 0);
}

#[test]
fn a_child_that_is_behind_and_reads_nothing_is_replaced() {
    with_growing_limit(1, |limit, timeout| {
        let gateway = Gateway::start(&["--max-buffered", "16MiB", "--timeout", timeout], &[]);
        let client = gateway.modern();
        let pid = within(limit, || client.child_pid())?;
        let _deaf = client.start_tool("deaf", json!({"gate": "never"}));
        gateway.sandbox.wait_held("never");
        let _waiting = client.start_tool("echo", json!({"text": "x".repeat(3 << 20)}));
        wait_gone(pid);
        Some(())
    });
}

#[test]
fn oversized_replies_fail_only_their_calls_wherever_the_id_stands() {
    let frames = [
        (r#"{"jsonrpc":"2.0","id":$ID,"result":{"text":""#, r#""}}"#),
        (r#"{"result":{"id":1,"text":""#, r#""},"jsonrpc":"2.0","id":$ID}"#),
        (r#"{"result":""#, r#"","jsonrpc":"2.0","id":$ID}"#),
        (r#"{"jsonrpc":"2.0","id":$ID,"result":{"text":""#, ""),
    ];
    let gateway = guarded(&["--max-message", "64KiB"], &[]);
    let [ann, bob] = [ANN, BOB].map(|token| gateway.bearer(token).legacy());
    let (held, sandbox, half) = (ann.hold("a"), &gateway.sandbox, "x".repeat(40 << 10));
    sandbox.wait_held("a");
    for (done, (head, tail)) in frames.into_iter().enumerate() {
        // Two calls write it, since each must itself be within the limit.
        let first = write_raw(&bob, format!("{head}{half}"));
        wait_until("the first half", || sandbox.frames("silent").len() == 2 * done + 1);
        let second = write_raw(&bob, format!("{half}{tail}\n"));
        let named = if head.contains("$ID") { first } else { second };
        assert_eq!(reason(&named.reply()), "too_large");
    }
    sandbox.open("a");
    assert_eq!(text(&held.reply()), "a");
    assert_eq!(sandbox.started().len(), 1);
}

#[test]
fn a_reply_that_finds_no_room_fails_only_its_call() {
    let gateway = Gateway::start(&["--max-buffered", "1MiB"], &[]);
    let client = gateway.legacy();
    let reply = client.call("big", json!({"bytes": 4 << 20}));
    assert_eq!(reason(&reply), "overloaded");
    assert_contains(&reply["error"]["message"], "max-buffered");
    client.assert_served();
    assert_eq!(gateway.sandbox.started().len(), 1);
}

/// More than the room that another caller leaves of 12 MiB, and less than that caller keeps. So its
/// reader never holds most, even where the socket takes little of it at once.
const REPLY: usize = 3900 << 10;

#[test]
fn the_unfinished_lines_of_one_callers_children_give_way_to_anothers_reply() {
    let gateway = guarded(&["--mode", "session", "--max-buffered", "12MiB"], &[]);
    let (ann, bob) = (gateway.bearer(ANN), gateway.bearer(BOB));
    let sessions = [(); 8].map(|()| bob.legacy());
    let mut unfinished = Vec::new();
    for (session, count) in sessions.iter().zip(1..) {
        unfinished.push(write_raw(session, "x".repeat(1100 << 10)));
        wait_until("the child to write", || gateway.sandbox.frames("silent").len() == count);
        wait_until("the line to count", || buffered(&ann) >= count as u64 * (1100 << 10));
    }
    assert_eq!(ann.legacy().text("big", json!({"bytes": REPLY})).len(), REPLY);
    assert!(buffered(&ann) < 7 * (1100 << 10));
}

#[test]
fn a_shared_childs_large_reply_gets_through_while_another_caller_fills_its_share() {
    in_parallel(["1", "3"], |threads| {
        let gateway = guarded(&["--max-buffered", "12MiB", "--threads", threads], &[]);
        let ann = gateway.bearer(ANN);
        let bob = gateway.bearer(BOB).legacy();
        bob.assert_served();
        let request = bob.post("").body(vec![b' '; 1 << 20]).bytes();
        let _unfinished = [(); 8].map(|()| {
            let mut conn = gateway.connect();
            conn.write(&request[..request.len() - 1]);
            conn
        });
        wait_until("the bodies to count", || buffered(&ann) >= 8 << 20);
        assert_eq!(ann.legacy().text("big", json!({"bytes": REPLY})).len(), REPLY);
        wait_until("a body to give way", || buffered(&ann) < 8 << 20);
    });
}

#[test]
fn a_flood_of_lines_loses_no_reply_behind_it_even_at_the_exit() {
    in_parallel(["1", "3"], |threads| {
        let gateway = Gateway::start(&["--threads", threads], &[]);
        let reply = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}"#;
        let lines = "\n".repeat(50_000) + reply;
        let script = steps(json!([["raw", {"text": lines}], ["crash", {}]]));
        assert_eq!(gateway.legacy().call("script", script)["result"], json!({"content": []}));
    });
}

#[test]
fn a_flood_of_events_reaches_clients_on_every_loop_whole_and_in_order() {
    let gateway = Gateway::start(&["--threads", "3"], &[]);
    in_parallel(0..3, |_| {
        let client = gateway.sse();
        let arguments = json!({"count": 3000});
        let params =
            json!({"name": "progress", "arguments": arguments, "_meta": {"progressToken": 1}});
        assert_eq!(text(&client.request("tools/call", params)), "done");
        let seen = client.take_aside();
        assert!(seen.iter().map(|each| each["params"]["progress"].as_u64().unwrap()).eq(1..=3000));
    });
}

#[test]
fn a_child_that_floods_its_pipes_puts_no_timeout_off() {
    in_parallel(["yes ''", "yes '' >&2"], |flood| {
        let script = format!("until [ -e go ]; do sleep 0.05; done; {flood}");
        let gateway = beside_a_flood(&["--timeout", "1s"], &script);
        gateway.sandbox.open("go");
        assert_eq!(reason(&gateway.modern().hold("never").reply()), "timeout");
    });
}

#[test]
fn replies_that_came_while_the_gateway_was_stopped_do_not_time_out() {
    with_growing_limit(2, |limit, timeout| {
        let gateway = Gateway::start(&["--timeout", timeout], &[]);
        let (client, start) = (gateway.modern(), Instant::now());
        let wait_past = |time: Duration| wait_until("a deadline", || start.elapsed() > time);
        // This call's deadline rings the timer before any reply has come.
        let silent = client.hold("never");
        gateway.sandbox.wait_held("never");
        wait_past(limit / 2);
        // The replies lie behind several allowances of lines.
        let script = json!([["hold", {"gate": "a"}], ["raw", {"text": "\n".repeat(2000)}]]);
        let calls = within(limit / 2, || {
            let calls = [(); 4].map(|()| client.start_tool("script", steps(script.clone())));
            gateway.wait_status("in_flight", 5);
            gateway.process.signal(Signal::STOP);
            calls
        })?;
        wait_past(limit * 5 / 4);
        gateway.sandbox.open("a");
        wait_past(limit * 2);
        gateway.process.signal(Signal::CONT);
        calls.into_iter().for_each(|call| assert_eq!(text(&call.reply()), "done"));
        assert_eq!(reason(&silent.reply()), "timeout");
        Some(())
    });
}
