//! Whoever holds most of a child's places, a queue or a server's children gives way.

use crate::*;

/// Starts `count` calls that hang, as one batch.
fn hang(client: &Client, count: usize) -> Conn {
    let calls = (0..count).map(|_| client.tool_message("hold", json!({"gate": "never"})));
    client.post(calls.collect::<Value>()).start()
}

fn batching(caller: &Endpoint) -> Client {
    caller.client(Via::Http, "2025-03-26", json!({}))
}

#[test]
fn hanging_calls_leave_places_for_another_caller() {
    in_parallel([(2, 1), (8, 7), (32, 28)], |(places, bobs)| {
        let gateway = guarded(&["--max-in-flight", &places.to_string(), "--max-queue", "4"], &[]);
        let (ann, bob) = callers(&gateway);
        let _hanging = hang(&batching(&bob), 64);
        bob.wait_status("queued", 4);
        bob.wait_status("in_flight", bobs);
        ann.legacy().assert_served();
        ann.modern().assert_served();
        assert_eq!(bob.status()["servers"][0]["queued"], 4);
    });
}

#[test]
fn with_no_tokens_hanging_calls_leave_places_for_another_session() {
    let gateway = Gateway::start(&["--max-in-flight", "32"], &[]);
    let _hanging = hang(&batching(&gateway), 64);
    gateway.wait_status("queued", 34);
    gateway.legacy().assert_served();
}

#[test]
fn callers_take_turns_and_so_do_a_callers_sessions() {
    let gateway = guarded(&["--max-in-flight", "1"], &[]);
    let (ann, bob) = callers(&gateway);
    let (ann1, bob1, bob2) = (ann.legacy(), bob.legacy(), bob.legacy());
    [&ann1, &bob1, &bob2].into_iter().for_each(Client::assert_served);
    let mut calls = vec![bob1.hold("a")];
    gateway.sandbox.wait_held("a");
    let sent =
        [(&bob1, "b1"), (&bob1, "b2"), (&bob1, "b3"), (&bob2, "c1"), (&ann1, "a1"), (&ann1, "a2")];
    for (queued, (client, text)) in (1..).zip(sent) {
        calls.push(client.start_tool("echo", json!({"text": text})));
        ann.wait_status("queued", queued);
    }
    gateway.sandbox.open("a");
    calls.into_iter().for_each(|call| drop(call.reply()));
    let read = gateway.sandbox.received("tools/call");
    let order: Vec<_> = read[4..].iter().map(|call| &call["params"]["arguments"]["text"]).collect();
    assert_eq!(order, ["b1", "a1", "c1", "a2", "b2", "b3"]);
}

#[test]
fn whoever_holds_most_of_a_full_queue_gives_way() {
    let gateway = guarded(&["--max-in-flight", "1", "--max-queue", "3"], &[]);
    let (ann, bob) = callers(&gateway);
    let (ann_client, bob_client) = (ann.legacy(), bob.legacy());
    let mut bobs = vec![bob_client.hold("a")];
    gateway.sandbox.wait_held("a");
    for queued in 1..=3 {
        bobs.push(bob_client.hold("a"));
        bob.wait_status("queued", queued);
    }
    let anns = ann_client.hold("a");
    let (status, displaced) = bobs.pop().unwrap().outcome();
    assert_eq!((status, &*reason(&displaced)), (503, "overloaded"));
    // Bob has two and ann one, so neither can take another's.
    assert_eq!((bob_client.hold("a").outcome().0, ann_client.hold("a").outcome().0), (503, 503));
    gateway.sandbox.open("a");
    bobs.into_iter().chain([anns]).for_each(|call| assert_eq!(text(&call.reply()), "a"));
}

#[test]
fn queued_calls_count_against_max_buffered() {
    let gateway =
        guarded(&["--max-in-flight", "1", "--max-buffered", "4MiB", "--body-timeout", "3s"], &[]);
    let (ann, bob) = callers(&gateway);
    let (ann_client, bob_client) = (ann.legacy(), bob.legacy());
    let _first = bob_client.hold("a");
    gateway.sandbox.wait_held("a");
    let large = json!({"text": "x".repeat(900_000)});
    let mut calls = Vec::new();
    for queued in 1..=3 {
        calls.push(bob_client.start_tool("echo", large.clone()));
        bob.wait_status("queued", queued);
    }
    let (status, refused) = bob_client.start_tool("echo", large).outcome();
    assert_eq!(status, 503);
    assert_contains(&refused["error"]["message"], "max-buffered");
    let anns = ann_client.start_tool("echo", json!({"text": "small"}));
    bob.wait_status("queued", 4);
    gateway.sandbox.open("a");
    assert_eq!(text(&anns.reply()), "small");
}

#[test]
fn a_caller_who_opens_more_sessions_loses_their_own() {
    let gateway = guarded(&["--mode", "session", "--max-children", "4"], &[]);
    let (ann, bob) = callers(&gateway);
    let ann = ann.legacy();
    let pid = ann.child_pid();
    let bobs: Vec<_> = (0..5).map(|_| bob.legacy()).collect();
    assert_eq!(ann.child_pid(), pid);
    let statuses = bobs.iter().map(|bob| bob.start_tool("echo", json!({})).outcome().0);
    assert_eq!(statuses.collect::<Vec<_>>(), [404, 404, 200, 200, 200]);
    assert_contains(gateway.process.wait_log_count("evicted an idle session", 2), "max-children");
}

#[test]
fn a_caller_whose_busy_sessions_hold_every_child_gives_one_up() {
    let gateway = guarded(&["--mode", "session", "--max-children", "2"], &[]);
    let (ann, bob) = callers(&gateway);
    let bobs = [bob.legacy(), bob.legacy()];
    let oldest = bobs[0].hold("a");
    gateway.sandbox.wait_held("a");
    let newest = bobs[1].hold("b");
    gateway.sandbox.wait_held("b");
    let ann = ann.legacy();
    assert_contains(&oldest.reply()["error"]["message"], "max-children");
    gateway.wait_log("evicted a busy session");
    // Now each has one.
    let third = Client::new(Via::Http, LEGACY, json!({}));
    let initialize = third.message("initialize", third.initialize_params());
    bob.post("/mcp", initialize).send().assert_status(503);
    ann.assert_served();
    gateway.sandbox.open("b");
    assert_eq!(text(&newest.reply()), "b");
}

#[test]
fn a_merged_session_that_loses_its_child_is_told_once() {
    in_parallel(["max-children", "the child ended"], |cause| {
        let sandbox = with_tokens();
        sandbox.write("servers.json", json!({"mcpServers": {"a": sandbox.entry(&[])}}));
        let flags = ["--config", "servers.json", "--token-file", "tokens", "--mode", "session"];
        let gateway = sandbox.serve(&[&flags[..], &["--max-children", "1"]].concat());
        let (ann, bob) = callers(&gateway);
        let (ann, bob) = (ann.legacy(), bob.legacy());
        let pid = |client: &Client| parsed(&client.call("a__about", json!({})))["pid"].clone();
        let first = pid(&ann);
        if cause == "max-children" {
            pid(&bob);
        } else {
            signal(first.as_u64().unwrap() as u32, Signal::KILL);
            gateway.wait_log(cause);
        }
        let told = ann.call("a__about", json!({}));
        assert_eq!(reason(&told), "unavailable");
        assert_contains(&told["error"]["message"], cause);
        assert_ne!(pid(&ann), first);
    });
}

#[test]
fn children_that_are_slow_to_stop_count_against_max_children() {
    let flags = ["--env-from-header", "X-Key=KEY", "--max-children", "2"];
    let gateway = guarded(&flags, &["--stubborn"]);
    let (ann, bob) = callers(&gateway);
    let ann = ann.header("X-Key", "ann").modern();
    let own = ann.child_pid();
    let first = bob.header("X-Key", "1").modern().child_pid();
    let second = bob.header("X-Key", "2").modern();
    let waiting = second.start_tool("about", json!({}));
    gateway.wait_log(r#"evicted an idle pool of caller "bob""#);
    assert_eq!(parsed(&waiting.reply())["env"]["KEY"], "2");
    assert!(!is_alive(first), "three children ran at once");
    assert_eq!(ann.child_pid(), own);
}

#[test]
fn progress_does_not_keep_alive_a_call_whose_client_has_left() {
    let gateway = Gateway::start(&["--timeout", "1s"], &[]);
    let client = gateway.legacy();
    let forever = json!({"count": 1_000_000, "ms": 10});
    let params = json!({"name": "progress", "arguments": forever, "_meta": {"progressToken": 1}});
    client.start("tools/call", params).next().unwrap();
    let cancelled = gateway.sandbox.wait_received("notifications/cancelled", 1);
    assert_eq!(cancelled[0]["params"]["reason"], "timeout");
}

#[test]
fn hanging_envelopes_leave_a_child_and_a_place_in_the_queue_for_another_caller() {
    let script =
        r"cat >/dev/null; printf 'HTTP/1.1 200 OK\r\n\r\n'; until [ -e go ]; do sleep 0.02; done";
    let limits = ["--token-file", "tokens", "--max-children", "2", "--max-queue", "2"];
    let gateway =
        with_tokens().serve(&[&limits[..], &["--envelope", "--", "sh", "-c", script]].concat());
    let (ann, bob) = callers(&gateway);
    let bobs = bob.get("/");
    let bobs_next = bob.request("GET", "/").start();
    bob.wait_status("queued", 1);
    bob.get("/").assert_status(503);
    let anns = ann.get("/");
    let anns_next = ann.request("GET", "/").start();
    ann.wait_status("queued", 2);
    gateway.sandbox.open("go");
    for mut response in [bobs, anns, bobs_next.response(), anns_next.response()] {
        assert!(response.status == 200 && response.is_complete());
    }
}
