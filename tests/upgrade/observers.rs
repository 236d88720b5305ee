//! The audit log and traces, while two processes serve.

use std::collections::HashSet;

use super::collector::{Collector, Posted, TAKEN};
use super::*;

#[test]
fn each_call_has_one_ending_and_one_span_whichever_process_ends_it() {
    let collector = Collector::answering(&[TAKEN]);
    let flags = ["--audit-log", "audit.jsonl", "--otlp-endpoint", &collector.url, "--threads", "2"];
    let service = Service::start(&flags, &[]);
    let (legacy, modern) =
        (service.legacy(), service.client(Via::Http, MODERN, all_capabilities()));
    let held = legacy.hold("a");
    service.sandbox.wait_held("a");
    let ask = json!({"name": "ask", "arguments": {"kind": "elicitation"}});
    let question = modern.request("tools/call", ask.clone());

    let new = service.upgrade();
    // The new process passes this one on to the old.
    modern.request("tools/call", retry_params(ask, &question));
    legacy.assert_served();
    service.sandbox.open("a");
    held.reply();
    service.wait_first_gone();
    legacy.call("big", json!({}));
    assert_eq!(service.verb(&["stop"]).finish().code, Some(0));
    wait_gone(new);

    let log = std::fs::read_to_string(service.sandbox.path("audit.jsonl")).unwrap();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let endings: Vec<_> = lines.filter(|line| line["event"] != "start").collect();
    assert!(
        endings.iter().all(|it| it["event"] == "call" && it["address"] == "127.0.0.1"),
        "{log}"
    );
    let tools = endings.iter().filter(|line| line["method"] == "tools/call");
    let mut tools: Vec<_> =
        tools.map(|line| ["name", "outcome"].map(|key| line[key].as_str().unwrap())).collect();
    tools.sort_unstable();
    let expected =
        [["ask", "input_required"], ["ask", "ok"], ["big", "ok"], ["echo", "ok"], ["hold", "ok"]];
    assert_eq!(tools, expected);
    let processes: HashSet<_> =
        endings.iter().map(|it| &it["id"].as_str().unwrap()[..16]).collect();
    assert_eq!(processes.len(), 2);
    let spans = || collector.posted().iter().map(Posted::spans).sum::<usize>();
    wait_until("every span", || spans() >= endings.len());
    assert_eq!(spans(), endings.len());
}

/// Stops the process that has the control socket, and gives these members of each refusal.
fn refusals<const N: usize>(service: &Service, keys: [&str; N]) -> Value {
    assert_eq!(service.verb(&["stop"]).finish().code, Some(0));
    let log = std::fs::read_to_string(service.sandbox.path("audit.jsonl")).unwrap();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let refusals = lines.filter(|line| line["event"] == "refusal");
    refusals.map(|line| Value::from_iter(keys.map(|key| line[key].clone()))).collect()
}

#[test]
fn a_sessions_request_is_refused_once_and_only_if_no_process_takes_it() {
    let sandbox = Sandbox::new();
    sandbox.write("tokens", format!("ann {ANN}\n"));
    let flags = ["--audit-log", "audit.jsonl", "--mode", "session", "--token-file", "tokens"];
    let command = sandbox.serve_child_command(&[&CONTROL[..], &flags].concat(), &[]);
    let service = Service::launch(&sandbox, &command);
    let [stays, old] = [(); 2].map(|()| service.bearer(ANN).legacy());
    let (held, deleted) = (stays.hold("a"), old.hold("b"));
    let _ = ["a", "b"].map(|gate| sandbox.wait_held(gate));
    // The old process does not know this token.
    sandbox.write("tokens", format!("ann {ANN}\nbob {BOB}\n"));
    service.upgrade();

    for token in [ANN, BOB] {
        assert_eq!(service.bearer(token).legacy().delete(), 200);
    }
    assert_eq!(old.delete(), 200);
    assert_eq!(reason(&deleted.reply()), "unknown_session");
    assert_eq!(old.delete(), 404);
    // A client cannot keep its own refusal out of the log.
    old.http("DELETE").header("standpipe-forwarded", "copy").send().assert_status(404);
    sandbox.open("a");
    held.reply();
    service.wait_first_gone();
    let line = json!(["ann", "unknown_session", 404]);
    assert_eq!(refusals(&service, ["caller", "outcome", "status"]), json!([line, line]));
}

#[test]
fn a_retry_whose_process_dies_before_it_has_read_it_is_audited() {
    let service = Service::start(&["--audit-log", "audit.jsonl", "--log-level", "debug"], &[]);
    let client = service.client(Via::Http, MODERN, all_capabilities());
    let ask = json!({"name": "ask", "arguments": {"kind": "elicitation"}});
    let question = client.request("tools/call", ask.clone());
    service.upgrade();
    service.process.signal(Signal::STOP);
    wait_stopped(service.process.pid());
    let retry = client.start("tools/call", retry_params(ask, &question));
    // The refusal is made ready as the request is sent.
    service.wait_log("has stopped or is too busy");
    service.process.signal(Signal::KILL);
    assert_eq!(reason(&retry.reply()), "unavailable");
    let expected = json!([["tools/call", "ask", "unavailable"]]);
    assert_eq!(refusals(&service, ["method", "name", "outcome"]), expected);
}
