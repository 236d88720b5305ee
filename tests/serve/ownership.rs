//! A shared legacy child's questions and log messages go to their certain owner, or to nobody.

use crate::*;

fn ask<'a>(client: &'a Client, kind: &str) -> Pending<'a> {
    client.start_tool("ask", json!({"kind": kind}))
}

fn wait_asked(gateway: &Gateway) {
    wait_until("the question", || !gateway.sandbox.events("asked").is_empty());
}

/// Asserts that the next thing on the call is its reply, and gives the error that the child got.
#[track_caller]
fn refusal(mut call: Pending) -> Value {
    let message = call.next().unwrap();
    assert_eq!(message.get("method"), None, "the question was delivered: {message}");
    parsed(&message)[0].clone()
}

#[test]
fn a_question_goes_to_the_only_caller_on_its_calls_stream() {
    each(&[], &[], |gateway| {
        let (ann, bystander) = (gateway.legacy(), gateway.legacy());
        bystander.listen(&[]);
        for (kind, method) in
            [("sampling", "sampling/createMessage"), ("elicitation", "elicitation/create")]
        {
            let mut call = ask(&ann, kind);
            let question = call.next().unwrap();
            assert_eq!(question["method"], method);
            ann.answer(&question, answer_to(&question));
            assert_eq!(parsed(&call.reply()), json!([answer_to(&question)]));
        }
        ann.call("change", json!({}));
        assert_eq!(bystander.notification()["method"], "notifications/tools/list_changed");
    });
}

#[test]
fn two_calls_of_one_session_are_one_owner() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let other = client.hold("a");
        gateway.sandbox.wait_held("a");
        // The question may come on either call's stream.
        let call = client.start_tool("script", steps(json!([["ask", {"kind": "sampling"}]])));
        let replies = parking_lot::Mutex::new(Vec::new());
        std::thread::scope(|scope| {
            for mut call in [other, call] {
                let (client, replies) = (&client, &replies);
                scope.spawn(move || {
                    while let Some(message) = call.next() {
                        if message.get("method").is_some() {
                            client.answer(&message, answer_to(&message));
                        } else {
                            replies.lock().push(message);
                            gateway.sandbox.open("a");
                        }
                    }
                });
            }
        });
        assert_eq!(parsed(&replies.lock()[0])[0]["model"], "m");
    });
}

#[test]
fn a_question_waits_until_one_candidate_is_left() {
    retry_if_slower_than(OWNER_WAIT, || {
        each(&[], &[], |gateway| {
            let (ann, bob) = (gateway.legacy(), gateway.legacy());
            let mut other = bob.hold("a");
            gateway.sandbox.wait_held("a");
            let mut call = ask(&ann, "elicitation");
            wait_asked(gateway);
            gateway.sandbox.open("a");
            assert_eq!(text(&other.next().unwrap()), "a");
            let question = call.next().unwrap();
            ann.answer(&question, json!({"action": "decline"}));
            assert_eq!(parsed(&call.reply()), json!([{"action": "decline"}]));
        });
    });
}

#[test]
fn a_call_that_starts_after_the_question_is_no_candidate() {
    retry_if_slower_than(OWNER_WAIT, || {
        each(&[], &[], |gateway| {
            let (ann, bob, late) = (gateway.legacy(), gateway.legacy(), gateway.legacy());
            let other = bob.hold("a");
            gateway.sandbox.wait_held("a");
            let mut call = ask(&ann, "sampling");
            wait_asked(gateway);
            // This reply follows the question down the pipe, so the question has been read.
            bob.assert_served();
            let _later = late.hold("never");
            gateway.sandbox.wait_held("never");
            gateway.sandbox.open("a");
            other.reply();
            assert_eq!(call.next().unwrap()["method"], "sampling/createMessage");
        });
    });
}

#[test]
fn a_question_with_no_certain_owner_is_refused_with_the_remedies() {
    in_parallel(["live", "cancelled", "disconnected", "modern"], |rival| {
        each(&[], &[], |gateway| {
            let ann = if rival == "modern" { gateway.modern() } else { gateway.legacy() };
            let bob = if ["live", "cancelled"].contains(&rival) {
                gateway.legacy()
            } else {
                gateway.modern()
            };
            let mut other = bob.hold("a");
            gateway.sandbox.wait_held("a");
            if ["cancelled", "disconnected"].contains(&rival) {
                other.cancel();
                gateway.sandbox.wait_received("notifications/cancelled", 1);
            }
            let refused = refusal(ask(&ann, "elicitation"));
            assert_eq!(reason(&refused), "unknown_owner");
            assert_contains(&refused["error"]["message"], "--mode caller");
            assert_contains(&refused["error"]["message"], "--mode session");
            if rival == "live" {
                gateway.sandbox.open("a");
                assert_eq!(text(&other.next().unwrap()), "a");
            }
        });
    });
}

#[test]
fn a_timed_out_calls_question_never_goes_to_the_next_caller() {
    each(&["--timeout", "1s"], &[], |gateway| {
        let (ann, bob) = (gateway.legacy(), gateway.legacy());
        let script =
            json!([["hold", {"gate": "a", "stubborn": true}], ["ask", {"kind": "sampling"}]]);
        assert_eq!(reason(&ann.call("script", steps(script))), "timeout");
        let mut call = bob.hold("never");
        gateway.sandbox.wait_held("never");
        gateway.sandbox.open("a");
        assert_eq!(reason(&call.next().unwrap()), "timeout");
        assert!(gateway.sandbox.wait_frame(r#""id":"q-"#).message()["error"].is_object());
    });
}

#[test]
fn max_in_flight_1_makes_every_owner_certain() {
    each(&["--max-in-flight", "1"], &[], |gateway| {
        in_parallel(0..6, |n| {
            let client = if n % 2 == 0 { gateway.legacy() } else { gateway.modern() };
            let params =
                json!({"name": "ask", "arguments": {"kind": "elicitation", "text": n.to_string()}});
            let (questions, reply) = client.converse("tools/call", params);
            assert_eq!(questions.len(), 1, "{reply}");
            assert_eq!(questions[0]["params"]["message"], n.to_string());
            assert_eq!(parsed(&reply)[0]["action"], "accept");
        });
    });
}

#[test]
fn a_question_that_its_owner_cannot_answer_is_refused_at_once() {
    each(&[], &[], |gateway| {
        let unable = gateway.client(Via::Http, LEGACY, json!({}));
        let forms_only = gateway.client(Via::Http, LEGACY, json!({"elicitation": {}}));
        let able = gateway.legacy();
        let cases = [
            (&unable, "sampling"),
            (&unable, "elicitation"),
            (&forms_only, "url"),
            (&able, "roots"),
        ];
        for (client, kind) in cases {
            assert_ne!(reason(&refusal(ask(client, kind))), "unknown_owner", "{kind}");
        }
    });
}

#[test]
fn only_the_owner_can_answer() {
    each(&[], &[], |gateway| {
        let (ann, bob) = (gateway.legacy(), gateway.legacy());
        let mut call = ask(&ann, "elicitation");
        let question = call.next().unwrap();
        bob.post(json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}}))
            .send();
        ann.deliver(&json!({"jsonrpc": "2.0", "id": question["id"], "error": {"code": -1, "message": "no"}}));
        assert_eq!(parsed(&call.reply()), json!([{"error": {"code": -1, "message": "no"}}]));
    });
}

#[test]
fn a_question_is_refused_when_its_owner_leaves() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let mut call = ask(&client, "elicitation");
        call.next().unwrap();
        client.delete();
        assert!(gateway.sandbox.wait_frame(r#""id":"q-"#).message()["error"].is_object());
    });
}

#[test]
fn a_child_that_withdraws_its_question_is_heard_under_the_clients_id_for_it() {
    each(&[], &[], |gateway| {
        let params =
            json!({"message": "?", "requestedSchema": {"type": "object", "properties": {}}});
        let asked =
            json!({"jsonrpc": "2.0", "id": "w", "method": "elicitation/create", "params": params});
        let withdrawn = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "w"}});
        let client = gateway.legacy();
        let mut call = client.start_tool("raw", json!({"text": format!("{asked}\n{withdrawn}\n")}));
        let (question, notice) = (call.next().unwrap(), call.next().unwrap());
        assert_eq!(notice["method"], "notifications/cancelled");
        assert_eq!(notice["params"]["requestId"], question["id"]);
    });
}

#[test]
fn a_childs_ping_is_answered_without_any_client() {
    each(&[], &[], |gateway| {
        let (ann, bob) = (gateway.legacy(), gateway.legacy());
        let _other = bob.hold("never");
        gateway.sandbox.wait_held("never");
        assert_eq!(parsed(&ask(&ann, "ping").next().unwrap()), json!([{}]));
    });
}

#[test]
fn a_log_message_goes_to_its_owner_at_that_clients_own_level() {
    each(&[], &[], |gateway| {
        let (verbose, quiet, unset) = (gateway.legacy(), gateway.legacy(), gateway.legacy());
        verbose.result("logging/setLevel", json!({"level": "debug"}));
        quiet.result("logging/setLevel", json!({"level": "error"}));
        let heard = |client: &Client, level| {
            client.call("log", json!({"level": level, "data": "note"}));
            client.take_aside().iter().map(|log| log["params"].clone()).collect::<Vec<_>>()
        };
        assert_eq!(heard(&verbose, "debug"), [json!({"level": "debug", "data": "note"})]);
        assert!(heard(&quiet, "warning").is_empty());
        assert_eq!(heard(&quiet, "error").len(), 1);
        assert_eq!(heard(&unset, "info").len(), 1);
    });
}

#[test]
fn a_log_message_with_no_certain_owner_goes_to_standpipes_log() {
    each(&[], &[], |gateway| {
        let (ann, bob) = (gateway.legacy(), gateway.legacy());
        let mut other = bob.hold("a");
        gateway.sandbox.wait_held("a");
        ann.call("log", json!({"level": "error", "data": "whose is this"}));
        assert!(ann.take_aside().is_empty());
        assert_contains(gateway.wait_log("whose is this"), "scripted-child");
        gateway.sandbox.open("a");
        assert_eq!(text(&other.next().unwrap()), "a");
    });
}
