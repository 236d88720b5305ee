//! What a call may keep, and for how long.

use super::*;

#[test]
fn an_id_a_progress_token_and_a_name_have_a_longest_length() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    let with = |pointer: &str, spelled: usize| {
        let params = json!({"name": "echo", "_meta": {"progressToken": 1}});
        let mut message = client.message("tools/call", params);
        *message.pointer_mut(pointer).unwrap() = json!("x".repeat(spelled - 2));
        client.post(message).send().status
    };
    for (member, most) in
        [("/id", 8 << 10), ("/params/_meta/progressToken", 8 << 10), ("/params/name", 64 << 10)]
    {
        assert_eq!([with(member, most), with(member, most + 1)], [200, 413], "{member}");
    }
}

#[test]
fn a_cancel_finds_its_call_however_the_id_is_spelled_and_whenever_the_call_came() {
    let gateway = Gateway::start(&[], &[]);
    let (client, other) = (gateway.legacy(), gateway.legacy());
    let hold = |client, gate: &str| {
        let mut message = Client::tool_message(client, "hold", json!({"gate": gate}));
        message["id"] = json!("a");
        let call = client.send(message);
        gateway.sandbox.wait_held(gate);
        call
    };
    let cancel =
        r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"\u0061"}}"#;
    let spared = hold(&other, "spared");
    for (calls_between, gate) in [(0, "first"), (0, "second"), (20, "third")] {
        (0..calls_between).for_each(|_| client.assert_served());
        let mut call = hold(&client, gate);
        client.post(cancel).send().assert_status(202);
        assert_eq!(call.next(), None);
    }
    gateway.sandbox.open("spared");
    assert_eq!(text(&spared.reply()), "spared");
}

#[test]
fn a_merged_sessions_notification_has_a_longest_length() {
    let gateway = serve_one(&[], &[], json!({}));
    let ann = gateway.bearer(ANN);
    let params = json!({"pad": "x".repeat(64 << 10)});
    let notice = json!({"jsonrpc": "2.0", "method": "notifications/x", "params": params});
    assert_refused(&ann.legacy().post(&notice).send().json(), "too_large", "/servers/NAME/mcp");
    ann.at("/servers/a").legacy().deliver(&notice);
}

#[test]
fn a_batch_gathers_no_more_than_its_callers_share() {
    let gateway = guarded(&["--max-buffered", "4MiB", "--max-message", "1MiB"], &[]);
    let client = gateway.bearer(BOB).client(Via::Http, BATCHING, json!({}));
    let batch = || {
        let big = client.tool_message("big", json!({"bytes": 900_000}));
        client.post(json!([big, client.tool_message("hold", json!({"gate": "g"}))])).start()
    };
    let mut batches = Vec::new();
    for count in 1..=6 {
        batches.push(batch());
        wait_until("the batch", || gateway.sandbox.frames("\"gate\"").len() >= count);
        // The child replies in order, so the long reply has been gathered or refused by now.
        client.assert_served();
    }
    gateway.bearer(ANN).legacy().assert_served();
    gateway.sandbox.open("g");
    let all: Vec<_> = batches.into_iter().map(|batch| replies(batch.response())).collect();
    assert!(all.iter().all(|batch| text(&batch[1]) == "g"));
    assert_refused(&all[5][0], "overloaded", "max-buffered");
}
