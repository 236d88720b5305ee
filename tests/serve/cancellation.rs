//! Calls that end before the child replies: cancelled, abandoned or timed out.

use crate::*;

const CANCELLED: &str = "notifications/cancelled";

#[test]
fn a_cancelled_call_ends_at_once_as_an_empty_stream_and_the_child_is_told() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let mut call = client.hold("never");
        let held = gateway.sandbox.wait_held("never").message();
        client.notify(CANCELLED, json!({"requestId": call.id, "reason": "changed my mind"}));
        assert_eq!((call.response().status, call.response().is_stream()), (200, true));
        assert_eq!(call.next(), None);
        assert!(call.response().is_complete());
        assert_eq!(
            gateway.sandbox.wait_received(CANCELLED, 1)[0]["params"]["requestId"],
            held["id"]
        );
    });
}

#[test]
fn a_client_cannot_cancel_anothers_call() {
    each(&[], &[], |gateway| {
        let (ann, bob) = (gateway.legacy(), gateway.legacy());
        let call = ann.hold("a");
        let held = gateway.sandbox.wait_held("a").message();
        for id in [&call.id, &held["id"]] {
            bob.notify(CANCELLED, json!({"requestId": id}));
            gateway
                .modern()
                .post(json!({"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": id}}))
                .send();
        }
        // The same digits as a string are another id.
        ann.notify(CANCELLED, json!({"requestId": call.id.to_string()}));
        ann.notify(CANCELLED, json!({}));
        bob.assert_served();
        assert!(gateway.sandbox.received(CANCELLED).is_empty());
        gateway.sandbox.open("a");
        assert_eq!(text(&call.reply()), "a");
    });
}

#[test]
fn a_late_reply_does_not_land_on_the_next_call_with_that_id() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let mut first = client.start_tool("hold", json!({"gate": "old", "stubborn": true}));
        gateway.sandbox.wait_held("old");
        first.cancel();
        assert_eq!(first.next(), None);
        let mut again = client.tool_message("script", steps(json!([["hold", {"gate": "old"}], ["sleep", {"ms": 100}], ["echo", {"text": "new"}]])));
        again["id"] = first.id.clone();
        let second = client.send(again);
        gateway.sandbox.wait_frame("new");
        gateway.sandbox.open("old");
        assert_eq!(text(&second.reply()), "new");
    });
}

#[test]
fn a_call_cancelled_in_the_queue_never_reaches_the_child() {
    each(&["--max-in-flight", "1"], &[], |gateway| {
        let client = gateway.legacy();
        let first = client.hold("a");
        gateway.sandbox.wait_held("a");
        let mut queued = client.start_tool("echo", json!({"text": "withdrawn"}));
        gateway.wait_status("queued", 1);
        queued.cancel();
        assert_eq!(queued.next(), None);
        gateway.sandbox.open("a");
        first.reply();
        client.assert_served();
        assert!(gateway.sandbox.frames("withdrawn").is_empty());
        assert!(gateway.sandbox.received(CANCELLED).is_empty());
    });
}

#[test]
fn a_half_written_call_is_finished_though_it_is_cancelled() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let deaf = client.start_tool("deaf", json!({"gate": "a"}));
        gateway.sandbox.wait_held("a");
        let mut call = client.start_tool("echo", json!({"text": "x".repeat(1200 << 10)}));
        gateway.wait_status("in_flight", 2);
        call.cancel();
        assert_eq!(call.next(), None);
        gateway.sandbox.open("a");
        deaf.reply();
        client.assert_served();
        assert_eq!(gateway.sandbox.started().len(), 1, "the child read a broken line");
    });
}

#[test]
fn a_legacy_client_that_disconnects_cancels_nothing() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let call = client.hold("a");
        let held = gateway.sandbox.wait_held("a");
        drop(call);
        assert_eq!(client.child_pid(), held.pid);
        gateway.sandbox.open("a");
        gateway.wait_status("in_flight", 0);
        assert_eq!(client.child_pid(), held.pid);
        assert!(gateway.sandbox.received(CANCELLED).is_empty());
    });
}

#[test]
fn a_modern_client_that_disconnects_cancels_its_call_and_leaves_the_child() {
    each(&["--pool", "2"], &[], |gateway| {
        let client = gateway.modern();
        let call = client.hold("never");
        let held = gateway.sandbox.wait_held("never");
        drop(call);
        let cancelled = gateway.sandbox.wait_frame(CANCELLED);
        assert_eq!(cancelled.pid, held.pid);
        assert_eq!(cancelled.message()["params"]["requestId"], held.message()["id"]);
        client.assert_served();
        assert!(is_alive(held.pid));
    });
}

#[test]
fn a_silent_call_times_out_and_the_child_is_told_to_cancel() {
    each(&["--timeout", "1s"], &[], |gateway| {
        let client = gateway.legacy();
        let (status, reply) = client.hold("never").outcome();
        assert_eq!((status, reason(&reply).as_str()), (200, "timeout"));
        assert_contains(&reply["error"]["message"], "timeout");
        assert!(!(-32099..=-32000).contains(&reply["error"]["code"].as_i64().unwrap()));
        let held = gateway.sandbox.wait_held("never");
        let cancelled = gateway.sandbox.wait_received(CANCELLED, 1);
        assert_eq!(cancelled[0]["params"]["requestId"], held.message()["id"]);
        assert!(is_alive(held.pid));
    });
}

#[test]
fn progress_resets_the_timeout() {
    each_threads(|threads| {
        with_growing_limit(2, |limit, time| {
            let gateway = Gateway::start(&["--threads", threads, "--timeout", time], &[]);
            // The call lasts half as long again as the limit.
            let arguments = json!({"count": 30, "ms": limit.as_millis() / 20});
            let params =
                json!({"name": "progress", "arguments": arguments, "_meta": {"progressToken": 1}});
            let reply = gateway.legacy().request("tools/call", params);
            let timed_out = reply["error"]["data"]["reason"] == "timeout";
            (!timed_out).then(|| assert_eq!(text(&reply), "done"))
        });
    });
}

#[test]
fn a_stream_and_a_listen_never_time_out() {
    each(&["--timeout", "1s"], &[], |gateway| {
        let clients = [gateway.legacy(), gateway.modern()];
        clients.iter().for_each(|client| client.listen(&[]));
        assert_eq!(reason(&clients[0].hold("never").reply()), "timeout");
        clients[0].call("change", json!({}));
        for client in &clients {
            assert_eq!(client.notification()["method"], "notifications/tools/list_changed");
        }
    });
}
