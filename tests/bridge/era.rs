//! Finding out which era a child speaks.

use crate::*;

/// The methods that each child read first, up to its first call.
fn openings(sandbox: &Sandbox) -> Vec<Vec<String>> {
    let methods = |pid| {
        let read = sandbox.events("in").into_iter().filter(move |entry| entry.pid == pid);
        let methods = read.map(|entry| entry.message()["method"].as_str().unwrap().to_string());
        methods.filter(|method| ["server/discover", "initialize"].contains(&&**method)).collect()
    };
    sandbox.started().into_iter().map(methods).collect()
}

fn restart(gateway: &Gateway) {
    let client = gateway.legacy();
    client.call("crash", json!({}));
    client.assert_served();
}

#[test]
fn an_error_or_silence_at_the_probe_means_legacy_and_is_remembered() {
    in_parallel(["error", "silent"], |probe| {
        let gateway = Gateway::start(&[], &["--probe", probe]);
        gateway.modern().assert_served();
        restart(&gateway);
        assert_eq!(
            openings(&gateway.sandbox),
            [&["server/discover", "initialize"][..], &["initialize"]]
        );
    });
}

#[test]
fn a_child_that_exits_at_the_probe_is_restarted_and_initialized() {
    let gateway = Gateway::start(&[], &["--probe", "exit"]);
    gateway.modern().assert_served();
    restart(&gateway);
    assert_eq!(openings(&gateway.sandbox), [["server/discover"], ["initialize"], ["initialize"]]);
}

#[test]
fn a_list_of_revisions_at_the_probe_is_picked_from() {
    retry_if_slower_than(PROBE_WAIT, || {
        let gateway = Gateway::start(&[], &["--probe", "list", "--revision", "2025-03-26"]);
        assert_eq!(gateway.modern().about()["hello"]["protocolVersion"], "2025-03-26");
    });
}

#[test]
fn a_modern_child_is_never_initialized() {
    retry_if_slower_than(PROBE_WAIT, || {
        in_parallel([MODERN, "both"], |revision| {
            let gateway = with_child(revision, &[]);
            gateway.wait_log("ready (scripted 1.2.3, 2026-07-28)");
            restart(&gateway);
            assert_eq!(openings(&gateway.sandbox), [["server/discover"]; 2]);
        });
    });
}

#[test]
fn a_slow_child_that_reads_both_openings_keeps_its_era() {
    let cases = [
        (LEGACY, "error", LEGACY),
        (LEGACY, "exit", LEGACY),
        (MODERN, "error", MODERN),
        ("both", "error", MODERN),
    ];
    in_parallel(cases, |(revision, probe, expected)| {
        let child = ["--revision", revision, "--probe", probe, "--start-gate", "go"];
        let sandbox = Sandbox::new();
        let gateway = sandbox.launch(sandbox.serve_child_command(&["--timeout", "1m"], &child));
        wait_until("both openings", || sandbox.events("unread").len() == 2);
        sandbox.open("go");
        assert_eq!(gateway.legacy().about()["revision"], expected);
        gateway.modern().assert_served();
        assert_eq!(sandbox.started().len(), if probe == "exit" { 2 } else { 1 });
    });
}

#[test]
fn child_revision_skips_the_probe() {
    let gateway = Gateway::start(&["--child-revision", "2025-06-18"], &["--revision", "both"]);
    let about = gateway.modern().about();
    assert_eq!([&about["hello"]["protocolVersion"], &about["revision"]], ["2025-06-18", LEGACY]);
    assert_eq!(openings(&gateway.sandbox), [["initialize"]]);
}

#[test]
fn a_child_of_an_unknown_revision_is_never_assumed_to_work() {
    in_parallel(["2025-01-01", "2099-01-01"], |revision| {
        let sandbox = Sandbox::new();
        let gateway = sandbox.launch(sandbox.serve_child_command(&[], &["--revision", revision]));
        assert_contains(gateway.wait_log(revision), LEGACY);
        assert_eq!(gateway.get("/readyz").status, 503);
        assert!(gateway.process.log_lines(" ready (").is_empty());
    });
}

#[test]
fn a_remembered_era_is_dropped_when_the_program_changes_under_it() {
    in_parallel([(LEGACY, MODERN), (MODERN, LEGACY)], |(before, after)| {
        let sandbox = Sandbox::new();
        sandbox.write("revision", before);
        let mut command = sandbox.serve_command(&["--", "sh", "-c"]);
        command.args([r#"exec "$@" --revision "$(cat revision)""#, "sh"]).args(sandbox.child(&[]));
        let gateway = sandbox.launch(command).ready();
        let client = gateway.legacy();
        sandbox.write("revision", after);
        client.call("crash", json!({}));
        assert_eq!(client.about()["revision"], after);
    });
}
