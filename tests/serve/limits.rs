//! Limits on calls, sessions and connections: a quick refusal past them, and recovery after.

use crate::*;

#[track_caller]
fn assert_overloaded(response: Response, setting: &str) {
    assert!(response.header("retry-after").is_some(), "{} with no Retry-After", response.status);
    assert_contains(refused(response, 503, "overloaded"), setting);
}

#[test]
fn calls_past_max_in_flight_wait_in_order_and_past_max_queue_get_503() {
    each(&["--max-in-flight", "1", "--max-queue", "2"], &[], |gateway| {
        let client = gateway.legacy();
        let first = client.hold("a");
        gateway.sandbox.wait_held("a");
        let queued = [1, 2].map(|n| {
            let call = client.start_tool("echo", json!({"text": format!("queued {n}")}));
            gateway.wait_status("queued", n);
            call
        });
        assert_overloaded(echo(&client, "excess").send(), "max-queue");
        assert_eq!(gateway.sandbox.received("tools/call").len(), 1);
        gateway.sandbox.open("a");
        assert_eq!(text(&first.reply()), "a");
        assert_eq!(queued.map(|call| text(&call.reply())), ["queued 1", "queued 2"]);
        let read = gateway.sandbox.received("tools/call");
        let order: Vec<_> =
            read[1..].iter().map(|call| &call["params"]["arguments"]["text"]).collect();
        assert_eq!(order, ["queued 1", "queued 2"]);
    });
}

#[test]
fn a_cancelled_call_that_the_child_never_answers_frees_its_place() {
    each(&["--max-in-flight", "1"], &[], |gateway| {
        let client = gateway.legacy();
        let mut call = client.hold("never");
        gateway.sandbox.wait_held("never");
        call.cancel();
        client.assert_served();
    });
}

#[test]
fn max_in_flight_is_for_each_child_and_a_free_child_takes_the_call() {
    each(&["--max-in-flight", "1", "--pool", "3"], &[], |gateway| {
        gateway.process.wait_log_count(" ready (", 3);
        let (client, mut conn) = (gateway.modern(), gateway.connect());
        let calls = ["a", "b"].map(|gate| (client.hold(gate), gateway.sandbox.wait_held(gate).pid));
        assert_ne!(calls[0].1, calls[1].1);
        for _ in 0..6 {
            let mut response = conn.send(&client.post(client.tool_message("about", json!({}))));
            let pid = parsed(&response.json())["pid"].clone();
            assert!(calls.iter().all(|(_, busy)| pid != *busy));
            assert_ne!(client.child_pid(), calls[0].1);
            conn = response.into_conn();
        }
    });
}

#[test]
fn answers_and_listens_bypass_a_full_queue() {
    each(&["--max-in-flight", "1", "--max-queue", "1"], &[], |gateway| {
        let client = gateway.legacy();
        let mut call = client.start_tool("ask", json!({"kind": "sampling"}));
        let question = call.next().unwrap();
        let queued = client.start_tool("echo", json!({"text": "next"}));
        gateway.wait_status("queued", 1);
        gateway.modern().listen(&[]);
        client.answer(&question, answer_to(&question));
        assert_eq!(parsed(&call.reply())[0]["model"], "m");
        assert_eq!(text(&queued.reply()), "next");
    });
}

#[test]
fn a_call_that_waits_in_the_queue_past_the_timeout_fails_and_never_runs() {
    each_threads(|threads| {
        with_growing_limit(1, |limit, time| {
            let (sandbox, flags) = (Sandbox::new(), ["--threads", threads, "--timeout", time]);
            let gateway =
                sandbox.launch(sandbox.serve_child_command(&flags, &["--start-gate", "go"]));
            let reply = gateway.modern().request("prompts/get", json!({"name": "stale"}));
            assert!(["timeout", "unavailable"].contains(&reason(&reply).as_str()), "{reply}");
            sandbox.open("go");
            let gateway = gateway.ready();
            within(limit, || gateway.legacy().assert_served())?;
            assert!(sandbox.frames("stale").is_empty());
            Some(())
        });
    });
}

#[test]
fn past_max_sessions_an_idle_one_is_evicted_and_a_busy_one_is_not() {
    each(&["--max-sessions", "2", "--pool", "2"], &[], |gateway| {
        let (first, _idle) = (gateway.legacy(), gateway.legacy());
        first.listen(&[]);
        let third = gateway.legacy();
        third.listen(&[]);
        assert_eq!(gateway.status()["sessions"], 2);
        let hello = first.post(first.message("initialize", first.initialize_params()));
        assert_overloaded(hello.without("Mcp-Session-Id").send(), "max-sessions");
        first.assert_served();
        gateway.modern().assert_served();
        third.delete();
        gateway.legacy().assert_served();
    });
}

#[test]
fn past_max_connections_a_new_one_gets_503_until_one_closes() {
    each(&["--max-connections", "4"], &[], |gateway| {
        let client = gateway.modern();
        let listen = client.message("subscriptions/listen", json!({"notifications": {}}));
        // Connections that have just closed may still be counted for a moment.
        let open = || Some(client.post(&listen).send()).filter(|response| response.status == 200);
        let mut streams: Vec<_> = (0..4).map(|_| wait_for("a place", open)).collect();
        assert_overloaded(echo(&client, "excess").send(), "max-connections");
        streams.pop();
        wait_until("a free place", || echo(&client, "a").send().status == 200);
    });
}

/// The message at 24 MiB. Space costs the child little to read, and counts like any other byte.
fn padded(message: &Value) -> String {
    message.to_string().replacen(',', &format!(",{}", " ".repeat(24 << 20)), 1)
}

#[test]
fn notifications_do_not_pile_up_for_a_child_that_is_not_reading() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    let deaf = client.start_tool("deaf", json!({"gate": "a"}));
    gateway.sandbox.wait_held("a");
    for number in 0..4 {
        let notice = json!({"jsonrpc": "2.0", "method": format!("notifications/n{number}")});
        assert_eq!(client.post(padded(&notice)).send().status, 202);
    }
    gateway.sandbox.open("a");
    deaf.reply();
    client.assert_served();
    assert_eq!(gateway.sandbox.frames("notifications/n").len(), 2);
}

#[test]
fn cancelled_calls_do_not_pile_up_for_a_child_that_is_not_reading() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    let deaf = client.start_tool("deaf", json!({"gate": "a"}));
    gateway.sandbox.wait_held("a");
    for _ in 0..2 {
        let call = client.tool_message("echo", json!({"text": "given up"}));
        let _waiting = client.post(padded(&call)).start();
        gateway.wait_status("in_flight", 2);
        client.notify("notifications/cancelled", json!({"requestId": call["id"]}));
        gateway.wait_status("in_flight", 1);
    }
    let mut one_more = client.start_tool("echo", json!({"text": "held back"}));
    gateway.wait_status("queued", 1);
    one_more.cancel();
    gateway.wait_status("queued", 0);
    gateway.sandbox.open("a");
    deaf.reply();
    wait_until("the child has read them", || gateway.sandbox.frames("given up").len() == 2);
    client.assert_served();
    assert!(gateway.sandbox.frames("held back").is_empty());
}
