//! Calls that are in one process while their clients' messages reach another.

use super::*;

fn ask() -> Value {
    json!({"name": "ask", "arguments": {"kind": "elicitation", "rounds": 2}})
}

#[track_caller]
fn assert_answered(reply: &Value) {
    let answer = json!({"action": "accept", "content": {"name": "Ann"}});
    assert_eq!(parsed(reply), json!([answer, answer]));
}

#[test]
fn a_call_outlasts_the_drain_timeout_and_further_upgrades() {
    let service = Service::start(&["--drain-timeout", "1ms"], &[]);
    let client = service.legacy();
    let call = client.hold("a");
    service.sandbox.wait_held("a");
    let (second, third) = (service.upgrade(), service.upgrade());
    wait_gone(second);
    service.sandbox.open("a");
    assert_eq!(text(&call.reply()), "a");
    service.wait_first_gone();
    // The first process had adopted the third.
    assert_eq!(service.pid(), third);
    client.assert_served();
}

#[test]
fn a_signal_to_the_old_process_ends_its_calls_and_spares_the_new_one() {
    let service = Service::start(&["--drain-timeout", "1ms"], &[]);
    let client = service.legacy();
    let call = client.hold("a");
    service.sandbox.wait_held("a");
    let new = service.upgrade();
    service.process.signal(Signal::TERM);
    assert_eq!(reason(&call.reply()), "draining");
    service.wait_first_gone();
    assert_eq!(service.pid(), new);
}

#[test]
fn answers_reach_the_process_that_asked() {
    in_parallel(
        [(Via::Http, "shared"), (Via::Http, "session"), (Via::Sse, "shared")],
        |(via, mode)| {
            let service = Service::start(&["--mode", mode], &[]);
            let client = service.client(via, LEGACY, all_capabilities());
            let mut call = client.start("tools/call", ask());
            for _ in 0..2 {
                let question = call.next().unwrap();
                service.upgrade();
                client.answer(&question, answer_to(&question));
            }
            assert_answered(&call.reply());
        },
    );
}

#[test]
fn an_answer_on_an_old_connection_reaches_the_new_process() {
    let service = Service::start(&[], &[]);
    let client = service.client(Via::Http, LEGACY, all_capabilities());
    let mut response = service.connect().send(&service.request("GET", "/healthz"));
    response.text();
    service.upgrade();
    let mut call = client.start_tool("ask", json!({"kind": "elicitation"}));
    let answer = json!({"jsonrpc": "2.0", "id": call.next().unwrap()["id"], "result": {"action": "decline"}});
    response.into_conn().send(&client.post(answer)).assert_status(202);
    assert_eq!(parsed(&call.reply()), json!([{"action": "decline"}]));
}

#[test]
fn another_caller_cannot_answer_by_way_of_the_new_process() {
    let sandbox = Sandbox::new();
    let tokens = sandbox.write("tokens", format!("ann {ANN}\nbob {BOB}\n"));
    let flags = [&CONTROL[..], &["--token-file", &tokens]].concat();
    let service = Service::launch(&sandbox, &sandbox.serve_child_command(&flags, &[]));
    let ann = service.bearer(ANN).client(Via::Http, LEGACY, all_capabilities());
    let mut call = ann.start_tool("ask", json!({"kind": "elicitation"}));
    let question = call.next().unwrap();
    service.upgrade();
    let mut bob = service.bearer(BOB).legacy();
    bob.session = ann.session.clone();
    let answer = json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "cancel"}});
    bob.post(answer).send().assert_status(404);
    ann.answer(&question, json!({"action": "decline"}));
    assert_eq!(parsed(&call.reply()), json!([{"action": "decline"}]));
}

#[test]
fn a_modern_clients_retries_reach_the_process_where_its_call_is_parked() {
    let service = Service::start(&["--threads", "2"], &[]);
    let client = service.client(Via::Http, MODERN, all_capabilities());
    let mut reply = client.request("tools/call", ask());
    for _ in 0..2 {
        service.upgrade();
        reply = client.request("tools/call", retry_params(ask(), &reply));
    }
    assert_answered(&reply);
    service.wait_first_gone();
}

#[test]
fn a_cancellation_or_a_delete_ends_a_call_in_the_old_process() {
    let service = Service::start(&[], &[]);
    let (cancels, deletes) = (service.legacy(), service.legacy());
    let (mut cancelled, deleted) = (cancels.hold("a"), deletes.hold("b"));
    let child = ["a", "b"].map(|gate| service.sandbox.wait_held(gate).pid)[0];
    service.upgrade();
    cancelled.cancel();
    assert_eq!(service.sandbox.wait_frame("notifications/cancelled").pid, child);
    assert_eq!(cancelled.next(), None);
    assert_eq!(deletes.delete(), 200);
    assert_eq!(reason(&deleted.reply()), "unknown_session");
    drop(cancelled);
    service.wait_first_gone();
}
