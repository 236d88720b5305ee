//! Children that start slowly, or answer their first requests oddly.

use super::*;

const DISCOVERED: &str = r#"'"result":{"supportedVersions":["2026-07-28"],"capabilities":{}}'"#;

/// A script whose first run does `first`. Later runs are the scripted child.
fn at_first(first: &str) -> String {
    format!("[ -e ran ] && exec \"$@\"\ntouch ran\n{first}")
}

#[test]
fn the_probe_is_timed_from_when_the_child_reads_it() {
    retry_if_slower_than(PROBE_WAIT, || {
        let gateway = Gateway::start(&[], &["--revision", "both", "--start-delay", "3s"]);
        assert_eq!(gateway.legacy().about()["revision"], MODERN);
        assert!(gateway.sandbox.received("initialize").is_empty());
    });
}

#[test]
fn a_late_reply_to_the_probe_makes_a_child_modern_though_it_accepts_initialize() {
    let (probe, initialize) =
        (format!("(line=$probe; reply {DISCOVERED})"), format!("reply {INITIALIZED}"));
    let cases =
        [format!("{probe}; {initialize}"), format!("{initialize}; {probe}"), probe + "; exit"];
    in_parallel(cases, |replies| {
        let first = format!("read -r probe; read -r line; {replies}; cat >/dev/null");
        let gateway = behind(&at_first(&first), &[], &["--revision", "both"]);
        gateway.wait_log("ready (scripted 1.2.3, 2026-07-28)");
        assert_eq!(gateway.legacy().about()["revision"], MODERN);
        assert_eq!(gateway.status()["servers"][0]["restarts"], 0);
    });
}

#[test]
fn a_child_in_the_wrong_era_finishes_its_call_before_it_is_replaced() {
    let first = format!(
        r#"read -r probe; read -r line; reply {INITIALIZED}; read -r line; read -r line
        (line=$probe; reply {DISCOVERED}); reply '"result":{{"content":[]}}'; cat >/dev/null"#
    );
    let gateway = behind(&at_first(&first), &[], &["--revision", "both"]);
    let client = gateway.legacy();
    assert_eq!(client.call("echo", json!({}))["result"], json!({"content": []}));
    assert_eq!(client.about()["revision"], MODERN);
}

#[test]
#[cfg_attr(
    any(not(target_os = "linux"), feature = "posix"),
    ignore = "macOS does not say what was left in a pipe that has no reader"
)]
fn a_start_that_fails_before_the_probe_is_read_says_nothing_of_the_era() {
    let gateway = behind(&at_first("exit 1"), &[], &["--revision", "both"]);
    assert_eq!(gateway.legacy().about()["revision"], MODERN);
}

#[test]
fn a_child_that_refuses_initialize_after_the_probe_is_started_again_without_it() {
    let first = r#"while read -r line; do reply '"error":{"code":0,"message":"duplicate"}'; done"#;
    let gateway = behind(&at_first(first), &[], &[]);
    gateway.modern().assert_served();
    assert!(gateway.sandbox.received("server/discover").is_empty());
}

#[test]
fn a_child_that_refuses_our_revision_is_asked_again_in_one_that_it_lists() {
    let script = r#"while read -r line; do
        case $line in
        *'"protocolVersion":"2024-11-05"'*) break ;;
        *) reply '"error":{"code":-32602,"message":"no","data":{"supported":["2024-11-05"]}}' ;;
        esac
    done
    { printf '%s\n' "$line"; cat; } | "$@""#;
    in_parallel(["shared", "session"], |mode| {
        let gateway = behind(script, &["--mode", mode], &["--revision", "2024-11-05"]);
        assert_eq!(gateway.legacy().about()["hello"]["protocolVersion"], "2024-11-05");
    });
}

#[test]
fn the_draft_of_the_first_revision_is_taken_for_that_revision() {
    in_parallel(["error", "list"], |probe| {
        let gateway = Gateway::start(&[], &["--revision", "2024-10-07", "--probe", probe]);
        gateway.legacy().assert_served();
        gateway.modern().assert_served();
        assert_warned_once(&gateway, &["it speaks 2024-10-07, which is taken for 2024-11-05"]);
    });
}

#[test]
fn any_odd_reply_to_the_probe_leads_to_initialize() {
    let replies = [
        r#"reply '"result":{}'"#,
        r#"reply '"result":null,"error":{"code":-32601,"message":"no"}'"#,
        r#"reply '"result":{"cut'"#,
        r#"echo '{"jsonrpc":"2.0","id":null,"error":{"code":-32601,"message":"no"}}'"#,
        &format!("reply {INITIALIZED}"),
    ];
    in_parallel(replies, |reply| {
        let gateway = behind(&format!(r#"read -r line; {reply}; exec "$@""#), &[], &[]);
        gateway.modern().assert_served();
        assert_eq!(gateway.sandbox.started().len(), 1);
    });
}

#[test]
fn what_a_child_says_before_its_reply_to_initialize_does_not_end_the_handshake() {
    let script = r#"
        echo '{"jsonrpc":"2.0","method":"notifications/resources/list_changed"}'
        echo '{"jsonrpc":"2.0","id":"early","method":"ping"}'
        echo '{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"no input yet"}}'
        exec "$@""#;
    in_parallel(["shared", "session"], |mode| {
        let gateway = behind(script, &["--mode", mode], &[]);
        gateway.legacy().assert_served();
        assert_eq!(gateway.sandbox.wait_frame("early").message()["result"], json!({}));
    });
}

#[test]
fn a_reply_to_initialize_that_cannot_be_used_fails_the_start_and_says_why() {
    let cases = [
        (r#"reply '"result":{"cut'"#, "the reply is not valid"),
        (r#"echo '{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"no key"}}'"#, "no key"),
    ];
    in_parallel(cases, |(reply, cause)| {
        let gateway = behind(&format!("while read -r line; do {reply}; done"), &[], &[]);
        assert_contains(gateway.wait_log("cannot start"), cause);
    });
}
