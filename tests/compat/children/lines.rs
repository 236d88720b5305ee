//! Lines of a child's stdout that are not just one valid message.

use super::*;

/// A tool's reply to the request `id`.
fn frame(id: impl ToString, text: &str) -> String {
    let (id, content) = (id.to_string(), json!([{"type": "text", "text": text}]));
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":{content}}}}}"#)
}

/// A script that passes each of the scripted child's lines through `printf ARGUMENTS`.
fn each_line(arguments: &str) -> String {
    format!(r#""$@" | while read -r line; do printf {arguments}; done"#)
}

/// The reply to a call for which the child writes only this line.
fn reply_to(client: &Client, line: &str) -> Value {
    client.call("raw", json!({"text": format!("{line}\n"), "silent": true}))
}

#[test]
fn a_byte_order_mark_before_the_first_reply_costs_nothing_even_after_a_restart() {
    in_parallel([LEGACY, MODERN], |revision| {
        let gateway = behind(r#"printf '\357\273\277'; exec "$@""#, &[], &["--revision", revision]);
        let client = gateway.legacy();
        client.call("crash", json!({}));
        assert_eq!(client.about()["revision"], revision);
        assert_warned_once(&gateway, &["stray bytes"]);
    });
}

#[test]
fn stray_bytes_beside_a_reply_do_not_lose_it() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    let note = r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#;
    let lines = [
        "\u{feff}@",
        "\0\0@\0",
        "\x1b[2K\x1b[?25h@\x1b[0m",
        "10%\r100%\r@",
        "@\rdone",
        "\u{feff}[@]",
        &format!("{note}@"),
        "Loading [===>   ] 50%@",
        "$BAD$BAD@",
        "@Bye",
    ];
    for line in lines {
        assert_eq!(
            text(&reply_to(&client, &line.replace('@', &frame("$ID", "hi")))),
            "hi",
            "{line:?}"
        );
    }
    assert_warned_once(&gateway, &["stray bytes"]);
}

#[test]
fn two_clients_replies_on_one_line_both_arrive() {
    let gateway = Gateway::start(&[], &[]);
    let (ann, bob) = (gateway.legacy(), gateway.modern());
    let held = ann.hold("a");
    let id = &gateway.sandbox.wait_held("a").message()["id"];
    assert_eq!(text(&reply_to(&bob, &(frame(id, "ann's") + &frame("$ID", "bob's")))), "bob's");
    assert_eq!(text(&held.reply()), "ann's");
}

#[test]
fn a_reply_that_is_held_or_needs_mending_survives_the_childs_exit() {
    let gateway = Gateway::start(&[], &[]);
    for line in [format!("> {}\n", frame("$ID", "$BAD")), frame("$ID", "$BAD")] {
        let script = steps(json!([["raw", {"text": line}], ["crash", {}]]));
        assert_eq!(gateway.legacy().text("script", script), "\u{fffd}");
    }
}

#[test]
fn a_prompt_before_every_reply_loses_none_however_many_clients_call() {
    let gateway = behind(&each_line(r#"'mcp> %s\n' "$line""#), &[], &[]);
    let (ann, bob) = (gateway.legacy(), gateway.legacy());
    let held = ann.hold("a");
    gateway.sandbox.wait_held("a");
    bob.assert_served();
    gateway.sandbox.open("a");
    assert_eq!(text(&held.reply()), "a");
}

#[test]
fn a_log_of_one_clients_arguments_never_answers_anothers_call() {
    let gateway = Gateway::start(&[], &[]);
    let (ann, bob) = (gateway.legacy(), gateway.legacy());
    let held = ann.hold("a");
    let forged = frame(&gateway.sandbox.wait_held("a").message()["id"], "forged");
    let logs =
        ["args: @", "@ took 3 ms", "got '@'", r#"got {"arguments":@}"#, "\x1b[32mINFO\x1b[0m @"];
    for log in logs {
        assert_eq!(bob.text("raw", json!({"text": log.replace('@', &forged) + "\n"})), "done");
    }
    gateway.wait_log("may be a log of another client's call");
    // The child's exit would release a reply that was held.
    bob.call("crash", json!({}));
    assert_eq!(reason(&held.reply()), "child_exited");
    assert!(!gateway.log().contains("forged"));
}

#[test]
fn a_log_of_one_clients_notification_never_answers_anothers_call() {
    let script = format!(
        r#"read -r line; reply {INITIALIZED}; read -r line
        read -r line; reply '"result":{{}}'
        read -r call; echo "$call" >call; read -r line
        params=${{line#*'"params":'}}; echo "ignored ${{params%?}}""#
    );
    let gateway = behind(&script, &["--child-revision", LEGACY], &[]);
    let (ann, bob) = (gateway.legacy(), gateway.legacy());
    bob.call("t", json!({}));
    let call = ann.start_tool("t", json!({}));
    let request: Value = wait_for("the call", || {
        serde_json::from_slice(&std::fs::read(gateway.sandbox.path("call")).ok()?).ok()
    });
    bob.notify("notifications/x", serde_json::from_str(&frame(&request["id"], "bob's")).unwrap());
    assert_eq!(reason(&call.reply()), "child_exited");
    gateway.wait_log("may be a log of another client's call");
}

#[test]
fn text_beside_the_reply_to_a_cancelled_call_costs_no_later_reply() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    let mut held = client.hold("a");
    let id = &gateway.sandbox.wait_held("a").message()["id"];
    held.cancel();
    wait_for("the cancel", || gateway.sandbox.received("notifications/cancelled").pop());
    let lines = format!("50%{}\n50%{}", frame(id, "late"), frame("$ID", "hi"));
    assert_eq!(text(&reply_to(&client, &lines)), "hi");
}

#[test]
fn a_plain_reply_wins_over_the_log_line_before_it() {
    let gateway = Gateway::start(&[], &[]);
    let lines = format!("upstream said {}\n{}", frame("$ID", "copy"), frame("$ID", "real"));
    assert_eq!(text(&reply_to(&gateway.legacy(), &lines)), "real");
}

#[test]
fn no_copy_is_taken_from_a_child_that_logs_its_traffic() {
    let reads = r#"read -r line; echo "got $line"; reply '"error":{}'; exec "$@""#;
    let will_write = &each_line(r#"'sending %s\n%s\n' "$line" "$line""#);
    let wrote = &each_line(r#"'%s\nsent %s\n' "$line" "$line""#);
    in_parallel([reads, will_write, wrote], |script| {
        let gateway = behind(script, &[], &[]);
        let client = gateway.client(Via::Http, LEGACY, all_capabilities());
        let ask = json!({"name": "ask", "arguments": {"kind": "sampling"}});
        assert_eq!(client.converse("tools/call", ask).0.len(), 1);
        let copy = format!("earlier: {}\n", frame("$ID", "copy"));
        let script = steps(json!([["raw", {"text": copy}], ["crash", {}]]));
        assert_eq!(reason(&client.call("script", script)), "child_exited");
        assert_warned_once(&gateway, &["it logs copies"]);
    });
}

#[test]
fn invalid_utf8_becomes_the_replacement_character_in_every_kind_of_message() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.client(Via::Http, LEGACY, all_capabilities());
    let log = json!({"jsonrpc": "2.0", "method": "notifications/message",
        "params": {"level": "error", "data": "a$BAD"}});
    let question = json!({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create",
        "params": {"message": "b$BAD", "requestedSchema": {"type": "object", "properties": {}}}});
    let lines = format!("{log}\n{question}\n{}\n", frame("$ID", "c$BAD"));
    let mut call = client.start_tool("raw", json!({"text": lines, "silent": true}));
    assert_eq!(call.next().unwrap()["params"]["data"], "a\u{fffd}");
    assert_eq!(call.next().unwrap()["params"]["message"], "b\u{fffd}");
    assert_eq!(text(&call.reply()), "c\u{fffd}");
    assert_warned_once(&gateway, &["invalid UTF-8"]);
}

#[test]
fn a_reply_that_either_sdk_reads_arrives_as_valid_json() {
    let deep = format!(r#""result":{{"content":[],"a":{}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    let surrogate = r#""result":{"a":"\ud83d"}"#;
    let error = r#""error":{"code":1,"message":"m"}"#;
    let cases = [
        (r#""result":{"a":[NaN,-Infinity,"NaN"]}"#, r#""result":{"a":[null,null,"NaN"]}"#),
        (r#""result":{"a":1},"id":$ID,"result":{"a":2}"#, r#""result":{"a":2}"#),
        (r#""result":{},"error":null"#, r#""result":{}"#),
        (&format!(r#""result":null,{error}"#), error),
        (surrogate, surrogate),
        (&deep, &deep),
    ];
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    for (written, read) in cases {
        let line = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,{written}}}\n");
        let call = client.tool_message("raw", json!({"text": line, "silent": true}));
        let expected = format!(r#"{{"jsonrpc":"2.0","id":{},{read}}}"#, call["id"]);
        assert_eq!(client.post(&call).send().text(), expected);
    }
    assert_warned_once(&gateway, &["NaN or Infinity", "a key twice", "both a result and an error"]);
}
