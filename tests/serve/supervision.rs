//! Children that crash, fail to start, start slowly or write nonsense.

use crate::*;

#[test]
fn a_crash_fails_its_calls_which_are_never_sent_again_and_the_session_goes_on() {
    each(&[], &[], |gateway| {
        let (legacy, modern) = (gateway.legacy(), gateway.modern());
        let calls = [legacy.hold("a"), modern.hold("b")];
        gateway.sandbox.wait_held("a");
        let pid = gateway.sandbox.wait_held("b").pid;
        let crash = legacy.start_tool("crash", json!({"code": 3}));
        for call in calls.into_iter().chain([crash]) {
            let (status, reply) = call.outcome();
            assert_eq!((status, reason(&reply).as_str()), (200, "child_exited"));
        }
        assert_ne!(legacy.child_pid(), pid);
        assert_eq!(gateway.sandbox.frames(r#""gate""#).len(), 2);
        assert_contains(gateway.wait_log("exit status 3"), &pid.to_string());
        assert_eq!(gateway.status()["servers"][0]["restarts"], 1);
    });
}

#[test]
fn a_crash_fails_no_other_childs_calls() {
    each(&["--pool", "2", "--max-in-flight", "1"], &[], |gateway| {
        gateway.process.wait_log_count(" ready (", 2);
        let client = gateway.modern();
        let [(doomed, pid), (spared, _)] =
            ["a", "b"].map(|gate| (client.hold(gate), gateway.sandbox.wait_held(gate).pid));
        signal(pid, Signal::KILL);
        assert_eq!(reason(&doomed.reply()), "child_exited");
        gateway.sandbox.open("b");
        assert_eq!(text(&spared.reply()), "b");
        gateway.process.wait_log_count(" ready (", 3);
    });
}

#[test]
fn a_queued_call_survives_the_crash() {
    each(&["--max-in-flight", "1"], &[], |gateway| {
        let client = gateway.legacy();
        let first = client.hold("never");
        let pid = gateway.sandbox.wait_held("never").pid;
        let queued = client.start_tool("echo", json!({"text": "survivor"}));
        gateway.wait_status("queued", 1);
        signal(pid, Signal::KILL);
        assert_eq!(reason(&first.reply()), "child_exited");
        assert_eq!(text(&queued.reply()), "survivor");
    });
}

#[test]
fn a_reply_written_just_before_the_exit_is_delivered() {
    each(&[], &[], |gateway| {
        let reply = json!({"jsonrpc": "2.0", "id": "$ID", "result": {"content": [], "pad": "x".repeat(40_000)}});
        let frame = format!("{reply}\n").replace(r#""$ID""#, "$ID");
        let last = gateway
            .legacy()
            .call("script", steps(json!([["raw", {"text": frame}], ["crash", {}]])));
        assert!(last["result"] == reply["result"], "{:.200}", last.to_string());
    });
}

#[test]
fn a_grandchild_that_holds_the_pipe_neither_hides_the_exit_nor_survives_it() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let grandchild = client.text("fork", json!({})).parse().unwrap();
        assert_eq!(reason(&client.call("crash", json!({}))), "child_exited");
        wait_gone(grandchild);
        client.assert_served();
    });
}

#[test]
fn calls_wait_for_a_slow_child_which_is_not_killed() {
    each_threads(|threads| {
        let sandbox = Sandbox::new();
        let command = sandbox.serve_child_command(&["--threads", threads], &["--start-gate", "go"]);
        let gateway = sandbox.launch(command);
        std::thread::scope(|scope| {
            scope.spawn(|| gateway.legacy().assert_served());
            scope.spawn(|| gateway.modern().assert_served());
            wait_until("the calls to wait", || gateway.status()["servers"][0]["queued"] != 0);
            assert_eq!(gateway.status()["servers"][0]["state"], "starting");
            sandbox.open("go");
        });
        assert_eq!(sandbox.started().len(), 1);
    });
}

#[test]
fn a_server_that_keeps_failing_is_parked_and_retried_on_demand() {
    each(&[], &["--fail-while", "broken"], |gateway| {
        let client = gateway.legacy();
        gateway.sandbox.open("broken");
        client.call("crash", json!({}));
        wait_until("the server to be parked", || {
            gateway.status()["servers"][0]["state"] == "parked"
        });
        assert_contains(&gateway.status()["servers"][0]["last_error"], "exit status 1");
        assert_contains(gateway.wait_log("cannot start today"), "scripted-child");
        assert_eq!(gateway.get("/readyz").status, 503);
        let starts = gateway.sandbox.started().len();
        assert!((3..=12).contains(&starts), "{starts} starts");
        refused(echo(&client, "a").send(), 502, "unavailable");
        gateway.sandbox.close("broken");
        wait_until("a call to start it", || echo(&client, "a").send().status == 200);
        assert_eq!(gateway.get("/readyz").status, 200);
    });
}

#[test]
fn a_child_that_refuses_the_handshake_is_reported_with_its_own_words() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.launch(sandbox.serve_child_command(&[], &["--refuse", "initialize"]));
    assert_contains(gateway.wait_log("refused by the script"), "scripted-child");
    assert_eq!(gateway.get("/readyz").status, 503);
    wait_gone(sandbox.started()[0]);
}

#[test]
fn noise_on_stdout_is_logged_and_skipped() {
    each(&[], &["--banner"], |gateway| {
        let client = gateway.legacy();
        let noise = "plain words\n\n42\n{\"level\":30}\n{\"cut\":\n$BAD\n[1]\n\x1b[31mred\n";
        assert_eq!(client.text("raw", json!({"text": noise})), "done");
        assert!(client.take_aside().is_empty());
        for line in ["Scripted server v1 starting", "plain words", "a banner on stderr"] {
            assert_contains(gateway.wait_log(line), "scripted-child");
        }
        assert!(!gateway.wait_log("[31mred").contains('\x1b'));
        assert_eq!(gateway.sandbox.started().len(), 1);
    });
}

#[test]
fn a_flood_on_stderr_never_blocks_the_child() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        assert_eq!(client.text("stderr", json!({"text": "e".repeat(999), "count": 1500})), "done");
        assert_eq!(client.text("stderr", json!({"text": "e".repeat(1 << 20)})), "done");
    });
}

#[test]
fn an_invalid_frame_whose_id_can_be_read_fails_that_call_at_once() {
    let frames = [
        r#"{"jsonrpc":"2.0","id":$ID,"result":{"n":nan}}"#,
        r#"{"jsonrpc":"2.0","id":$ID,"result":{"s":"\q"}}"#,
        r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":["#,
        r#"{"jsonrpc":"2.0","id":$ID}"#,
    ];
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        for frame in frames {
            let call =
                client.start_tool("raw", json!({"text": format!("{frame}\n"), "silent": true}));
            let (status, reply) = call.outcome();
            assert_eq!((status, reason(&reply).as_str()), (200, "bad_reply"), "{frame}");
        }
        assert_eq!(gateway.sandbox.started().len(), 1);
    });
}

#[test]
fn a_repeated_or_invented_reply_reaches_nobody() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let other = client.hold("a");
        gateway.sandbox.wait_held("a");
        let ids = ["987654321", r#""x""#, "null", "-1", "$ID", "$ID"];
        let frames = ids.map(|id| {
            format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{{\"content\":[]}}}}\n")
        });
        let call = client.post(client.tool_message("raw", json!({"text": frames.concat()})));
        let mut response = call.send();
        assert_eq!(response.json()["result"], json!({"content": []}));
        assert_eq!(text(&response.into_conn().send(&echo(&client, "next")).json()), "next");
        gateway.sandbox.open("a");
        assert_eq!(text(&other.reply()), "a");
    });
}

#[test]
fn a_child_that_closes_its_stdout_but_lives_is_replaced() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.serve_command(&["--", "sh", "-c"]);
    command.args([r#""$@"; exec sleep 300 >&-"#, "sh"]).args(sandbox.child(&[]));
    let gateway = sandbox.launch(command).ready();
    let shell = gateway.status()["servers"][0]["children"][0]["pid"].as_u64().unwrap();
    let client = gateway.legacy();
    assert_eq!(reason(&client.call("crash", json!({}))), "child_exited");
    client.assert_served();
    wait_gone(shell as u32);
}

#[test]
fn a_child_that_dies_in_the_middle_of_its_reply_has_exited() {
    each(&[], &[], |gateway| {
        let half = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"text":"ab"#;
        let script = steps(json!([["raw", {"text": half}], ["crash", {}]]));
        assert_eq!(reason(&gateway.legacy().call("script", script)), "child_exited");
    });
}
