//! `call` and `probe` get on with the servers that `serve` gets on with.

use crate::support::*;
use crate::{json_of, run};

fn call_answered_with(line: &str) -> Ran {
    run(&["call", "raw", &format!("text:={}", json!(format!("{line}\n"))), "silent=true"], &[])
}

#[test]
fn an_odd_reply_is_read_and_what_was_mended_is_said() {
    let reply = |id: &str, text: &str, more: &str| {
        let result = json!({"content": [{"type": "text", "text": text}]});
        format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}{more}}}"#)
    };
    let plain = reply("$ID", "hi", "");
    for (line, text, warning) in [
        (reply(r#""$ID""#, "hi", ""), "hi", ""),
        (reply("$ID.0", "hi", ""), "hi", ""),
        (reply("$ID", "hi", r#","error":null"#), "hi", ""),
        (format!("{}\n{plain}", json!({"level": "warn", "error": "only a log"})), "hi", ""),
        (format!("\u{feff}{plain}"), "hi", "other bytes"),
        (format!("loading... {plain}"), "hi", "other bytes"),
        (reply("$ID", "caf$BAD", ""), "caf\u{fffd}", "invalid UTF-8"),
    ] {
        let ran = call_answered_with(&line);
        assert_eq!((ran.code, ran.stdout.trim_end()), (Some(0), text), "{line}: {ran:?}");
        assert_contains(ran.stderr, warning);
    }
}

#[test]
fn an_error_with_no_id_ends_the_one_call() {
    let error = json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "eh?"}});
    let ran = call_answered_with(&error.to_string());
    assert_eq!(ran.code, Some(1));
    assert_contains(ran.stderr, "tools/call: eh? (error -32700)");
}

#[test]
fn a_cursor_that_never_changes_lists_each_tool_once() {
    let script = r#"
        reply() { read -r _ && printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$1" "$2"; }
        reply null '"error":{"code":-32601,"message":"no"}'
        reply 2 '"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}'
        read -r _; id=3
        while reply $id '"result":{"tools":[{"name":"a"}],"nextCursor":"more"}'; do id=$((id + 1)); done"#;
    let ran = Sandbox::new().run(&["probe", "--json", "--", "sh", "-c", script]);
    assert_eq!(json_of(&ran)["tools"], json!([{"name": "a"}]));
}
