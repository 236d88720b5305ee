//! Signed session ids: where they open, and where they do not.

use std::os::unix::fs::PermissionsExt;

use crate::*;

const SHARED: [&str; 4] = ["--token-file", "tokens", "--session-secret-file", "secret"];

#[test]
fn a_session_survives_a_restart_with_no_flag() {
    let sandbox = Sandbox::new();
    let first = sandbox.serve_child(&[], &[]);
    let client = first.legacy();
    assert!(first.stop().success());
    moved(&client, &sandbox.serve_child(&[], &[])).assert_served();

    let secret = sandbox.dir().join(".local/state/standpipe/session-secret");
    assert_eq!(secret.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn with_nowhere_to_keep_a_secret_it_warns_and_serves() {
    let sandbox = Sandbox::new();
    sandbox.write(".local", "not a directory");
    let gateway = sandbox.serve_child(&[], &[]);
    gateway.wait_log("--session-secret-file");
    gateway.legacy().assert_served();
}

#[test]
fn a_short_secret_does_not_start() {
    let sandbox = with_tokens();
    sandbox.write("secret", "\n");
    assert_contains(fails_to_start(&sandbox, &SHARED), "--session-secret-file");
}

#[test]
fn a_replica_takes_up_a_session_with_its_revision_and_abilities() {
    let sandbox = with_tokens();
    let [one, two] =
        ["1", "3"].map(|n| sandbox.serve_child(&[&SHARED[..], &["--threads", n]].concat(), &[]));
    for _ in 0..4 {
        let original = one.bearer(ANN).client(Via::Http, "2025-03-26", json!({"sampling": {}}));
        let client = moved(&original, &two.bearer(ANN));
        client.listen(&[]);
        client.call("change", json!({}));
        assert_eq!(client.notification()["method"], "notifications/tools/list_changed");
        assert_eq!(parsed(&client.call("ask", json!({"kind": "sampling"})))[0]["model"], "m");
        assert!(!client.call("rich", json!({})).to_string().contains("resource_link"));
        original.assert_served();
    }
}

#[test]
fn a_replica_takes_up_a_merged_session() {
    let sandbox = with_tokens();
    let start = |servers| {
        let config = write_servers(&sandbox, servers);
        sandbox.serve(&[&SHARED[..], &["--config", &config]].concat())
    };
    let (one, two) = (start(json!({"a": {}, "b": {}})), start(json!({"b": {}, "a": {}})));
    let merged = moved(&one.bearer(ANN).legacy(), &two.bearer(ANN));
    assert_eq!(parsed(&merged.call("b__about", json!({})))["name"], "b");
    let own = one.bearer(ANN).at("/servers/a").legacy();
    assert_eq!(moved(&own, &two.bearer(ANN).at("/servers/a")).about()["name"], "a");
}

#[test]
fn an_id_opens_only_for_its_secret_caller_and_server() {
    let sandbox = with_tokens();
    let config = write_servers(&sandbox, json!({"a": {}, "b": {}}));
    let [one, two, stranger] = ["secret", "secret", "other"]
        .map(|secret| sandbox.serve(&[&SHARED[..3], &[secret, "--config", &config]].concat()));
    let client = one.bearer(ANN).at("/servers/a").legacy();
    for elsewhere in [
        stranger.bearer(ANN).at("/servers/a"),
        two.bearer(BOB).at("/servers/a"),
        two.bearer(ANN).at("/servers/b"),
        one.bearer(ANN).at("/servers/b"),
        one.bearer(ANN),
    ] {
        refused(echo(&moved(&client, &elsewhere), "x").send(), 404, "unknown_session");
    }
}

#[test]
fn a_forged_id_is_unknown() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    let id = client.session.clone().unwrap();
    let altered = id.char_indices().map(|(at, letter)| {
        format!("{}{}{}", &id[..at], if letter == 'A' { 'B' } else { 'A' }, &id[at + 1..])
    });
    let others = [format!("{id}="), format!("{id}A"), id[..id.len() - 1].into(), "A".repeat(9000)];
    for forged in altered.chain(others).chain(["A".into(), "é".into()]) {
        let request = echo(&client, "forged").header("Mcp-Session-Id", &forged);
        refused(request.send(), 404, "unknown_session");
    }
    assert!(gateway.sandbox.frames("forged").is_empty());
}

#[test]
fn a_deleted_id_stays_unknown() {
    let sandbox = with_tokens();
    let flags = [&SHARED[..], &["--threads", "4"]].concat();
    let (one, two) = (sandbox.serve_child(&flags, &[]), sandbox.serve_child(&flags, &[]));
    let native = one.bearer(ANN).legacy();
    let never_used_here = moved(&two.bearer(ANN).legacy(), &one.bearer(ANN));
    for client in [native, never_used_here] {
        assert_eq!(client.delete() / 100, 2);
        assert_contains(one.reload(), "reloaded");
        for _ in 0..4 {
            for request in [echo(&client, "x"), client.http("GET"), client.http("DELETE")] {
                refused(request.send(), 404, "unknown_session");
            }
        }
    }
}

#[test]
fn a_session_mode_id_and_a_parked_call_do_not_move() {
    let sandbox = with_tokens();
    let pair = |mode| {
        [(); 2].map(|()| sandbox.serve_child(&[&SHARED[..], &["--mode", mode]].concat(), &[]))
    };
    let [one, two] = pair("session");
    let client = moved(&one.bearer(ANN).legacy(), &two.bearer(ANN));
    refused(echo(&client, "x").send(), 404, "unknown_session");

    let replicas = pair("shared");
    let [one, two] = replicas.each_ref().map(|gateway| gateway.bearer(ANN).modern());
    let params = json!({"name": "ask", "arguments": {"kind": "elicitation"}});
    // The second replica has a parked call of its own, which the first one's state must not wake.
    let [retry, _] = [&one, &two]
        .map(|c| retry_params(params.clone(), &c.request("tools/call", params.clone())));
    assert!(two.request("tools/call", retry)["error"].is_object());
    assert!(sandbox.frames("Ann").is_empty());
}
