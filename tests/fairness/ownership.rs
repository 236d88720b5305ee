//! What a shared child says reaches no caller but the one who caused it.

use crate::*;

/// A question that its tool does not wait for.
fn question() -> Value {
    let params =
        json!({"message": "ann's", "requestedSchema": {"type": "object", "properties": {}}});
    let asked =
        json!({"jsonrpc": "2.0", "id": "w", "method": "elicitation/create", "params": params});
    json!({"text": format!("{asked}\n")})
}

/// The error that the child got for that question.
fn refusal(gateway: &Gateway) -> Value {
    gateway.sandbox.wait_frame(r#""id":"w""#).message()
}

#[test]
fn the_question_of_a_tool_that_gives_up_does_not_go_to_the_caller_who_is_left() {
    in_parallel([LEGACY, MODERN], |revision| {
        let gateway = guarded(&[], &[]);
        let (ann, bob) = callers(&gateway);
        let (ann, bob) = (ann.legacy(), bob.client(Via::Http, revision, all_capabilities()));
        let mut slow = bob.hold("a");
        gateway.sandbox.wait_held("a");
        assert_eq!(text(&ann.start_tool("raw", question()).next().unwrap()), "done");
        let refused = refusal(&gateway);
        assert_eq!(reason(&refused), "unknown_owner");
        assert_contains(&refused["error"]["message"], "--mode caller");
        gateway.sandbox.open("a");
        assert_eq!(text(&slow.next().unwrap()), "a");
    });
}

#[test]
fn a_cancelled_calls_question_and_log_do_not_go_to_the_next_caller() {
    let gateway = guarded(&["--max-in-flight", "1"], &[]);
    let (ann, bob) = callers(&gateway);
    let (ann, bob) = (ann.modern(), bob.legacy());
    let log = json!({"level": "error", "data": "ann's note"});
    let script =
        json!([["hold", {"gate": "a", "stubborn": true}], ["log", log], ["raw", question()]]);
    let mut left = ann.start_tool("script", steps(script));
    gateway.sandbox.wait_held("a");
    left.cancel();
    let mut next = bob.hold("b");
    gateway.sandbox.wait_held("b");
    gateway.sandbox.open("a");
    let refused = refusal(&gateway);
    assert_eq!(reason(&refused), "unknown_owner");
    assert_contains(&refused["error"]["message"], "in the last 5m");
    gateway.wait_log("ann's note");
    gateway.sandbox.open("b");
    assert_eq!(text(&next.next().unwrap()), "b");
}

#[test]
fn a_cancelled_call_that_the_child_has_answered_no_longer_counts() {
    let gateway = guarded(&[], &[]);
    let (ann, bob) = callers(&gateway);
    let (ann, bob) = (ann.modern(), bob.legacy());
    let mut left = ann.start_tool("hold", json!({"gate": "a", "stubborn": true}));
    gateway.sandbox.wait_held("a");
    left.cancel();
    gateway.sandbox.wait_received("notifications/cancelled", 1);
    let ask = || parsed(&bob.call("ask", json!({"kind": "elicitation"})))[0].clone();
    assert_eq!(reason(&ask()), "unknown_owner");
    gateway.sandbox.open("a");
    wait_until("bob to be asked", || ask()["action"] == "accept");
}

#[test]
fn a_task_whose_child_is_gone_reaches_no_other_child() {
    in_parallel(["shared", "caller"], |mode| {
        let gateway = guarded(&["--mode", mode], &["--revision", MODERN, "--tasks"]);
        let ann = gateway.bearer(ANN).modern();
        let task = json!({"taskId": ann.call("task", json!({}))["result"]["taskId"]});
        assert_eq!(ann.result("tasks/get", task.clone())["status"], "working");
        ann.call("crash", json!({}));
        ann.assert_served();
        for method in ["tasks/get", "tasks/cancel"] {
            let refused = ann.request(method, task.clone());
            assert_eq!(reason(&refused), "invalid_params");
            assert_contains(&refused["error"]["message"], "the child that made the task has ended");
        }
        let received = |method| gateway.sandbox.received(method).len();
        assert_eq!((received("tasks/get"), received("tasks/cancel")), (1, 0));
    });
}

#[test]
fn a_log_message_is_not_given_to_another_caller_while_a_task_may_be_running() {
    let gateway = guarded(&[], &["--revision", MODERN, "--tasks"]);
    let (ann, bob) = callers(&gateway);
    let (ann, bob) = (ann.modern(), bob.legacy());
    let heard =
        || (bob.call("log", json!({"level": "error", "data": "x"})), bob.take_aside().len()).1;
    assert_eq!(heard(), 1);
    ann.call("task", json!({}));
    assert_eq!(heard(), 0);
}

#[test]
fn a_long_array_from_a_child_is_skipped_as_one_line() {
    let gateway = Gateway::start(&[], &[]);
    let noise = format!("[{}]\n", ["{}"; 5000].join(","));
    assert_eq!(gateway.legacy().text("raw", json!({"text": noise})), "done");
    gateway.stop();
    assert_eq!(gateway.process.log_lines("skipped a line").len(), 1);
}
