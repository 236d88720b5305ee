//! `serve --stdio`: the front is standpipe's own stdin and stdout.

use std::fs::File;

use crate::listen::heard;
use crate::*;

/// A whole legacy conversation, as a file would hold it.
fn conversation(line_end: &str) -> String {
    let client = Client::new(Via::Stdio, LEGACY, json!({}));
    let messages = [
        client.message("initialize", client.initialize_params()),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        client.tool_message(
            "script",
            steps(json!([["sleep", {"ms": 100}], ["echo", {"text": "last"}]])),
        ),
    ];
    messages.map(|message| message.to_string()).join(line_end)
}

#[track_caller]
fn assert_whole_conversation(output: &str) {
    let replies: Vec<Value> =
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(replies.len(), 2, "{output}");
    assert_eq!(replies[0]["result"]["protocolVersion"], LEGACY);
    assert_eq!(text(&replies[1]), "last");
}

#[test]
fn at_end_of_input_it_finishes_its_calls_ends_its_child_and_exits_0() {
    let cases =
        [LEGACY, MODERN].into_iter().flat_map(|r| ["shared", "session"].map(|mode| (r, mode)));
    in_parallel(cases, |(revision, mode)| {
        let sandbox = Sandbox::new();
        let process =
            stdio_process(&sandbox, &["--mode", mode], &["--revision", revision, "--banner"]);
        process.write(conversation("\n") + "\n");
        let ran = process.finish();
        assert_eq!(ran.code, Some(0));
        assert_whole_conversation(&ran.stdout);
        assert!(!ran.stderr.contains("listening on http"));
        assert!(!sandbox.started().into_iter().any(is_alive));
    });
}

#[test]
fn stdin_and_stdout_may_be_files_as_editors_save_them() {
    for input in [conversation("\n"), format!("\u{feff}{}\r\n", conversation("\r\n\r\n"))] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.serve_child_command(&["--stdio"], &[]);
        command.stdin(File::open(sandbox.write("in", input)).unwrap());
        command
            .stdout(File::create(sandbox.path("out")).unwrap())
            .stderr(std::process::Stdio::null());
        let mut child = command.spawn().unwrap();
        assert!(wait_for("the exit", || child.try_wait().unwrap()).success());
        assert_whole_conversation(&std::fs::read_to_string(sandbox.path("out")).unwrap());
    }
}

#[test]
fn a_bad_or_oversized_line_gets_an_error_and_the_next_is_served() {
    let sandbox = Sandbox::new();
    let client =
        Client::stdio(stdio_process(&sandbox, &["--max-message", "8KiB"], &[]), LEGACY, json!({}));
    let long = client.tool_message("echo", json!({"text": "x".repeat(300_000)})).to_string();
    for (line, why) in [("{nope", "invalid_json"), ("42", "invalid_request"), (&long, "too_large")]
    {
        client.process().write(format!("{line}\n"));
        assert_eq!(reason(&client.read().unwrap()), why);
        client.process().write(format!("{}\n", client.message("ping", json!({}))));
        assert_eq!(client.read().unwrap()["result"], json!({}));
    }
}

#[test]
fn calls_run_concurrently_and_outlive_a_crash() {
    let sandbox = Sandbox::new();
    let client = Client::stdio(stdio_process(&sandbox, &[], &[]), LEGACY, json!({}));
    let held = client.hold("never");
    let sent = "large ".repeat(200_000);
    assert!(client.text("echo", json!({"text": sent})) == sent);
    client.call("crash", json!({}));
    assert_eq!(reason(&held.reply()), "child_exited");
    client.assert_served();
}

fn start_listen(client: &Client) -> Pending<'_> {
    client.start("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}))
}

fn acknowledged_listen(client: &Client) -> Pending<'_> {
    let mut call = start_listen(client);
    heard(&mut call);
    call
}

#[test]
fn a_listen_is_cancelled_by_notification_and_does_not_delay_the_exit() {
    let sandbox = Sandbox::new();
    let client = Client::stdio(stdio_process(&sandbox, &[], &[]), MODERN, json!({}));
    let [mut first, second] = [(); 2].map(|()| acknowledged_listen(&client));
    first.cancel();
    for _ in 0..2 {
        client.call("change", json!({}));
        assert_eq!(client.notification()["params"]["_meta"][meta_key("subscriptionId")], second.id);
    }
    assert_eq!(client.process().finish().code, Some(0));
}

#[test]
fn the_stream_carries_256_listens_and_a_cancel_makes_room() {
    let sandbox = Sandbox::new();
    let client = Client::stdio(stdio_process(&sandbox, &[], &[]), MODERN, json!({}));
    let mut open: Vec<_> = (0..256).map(|_| acknowledged_listen(&client)).collect();
    let refusal = start_listen(&client).reply();
    assert_eq!(reason(&refusal), "overloaded");
    assert_contains(&refusal, "256 listens");
    client.assert_served();
    open[0].cancel();
    acknowledged_listen(&client);
}

#[test]
fn a_question_that_can_no_longer_be_answered_does_not_delay_the_exit() {
    in_parallel([LEGACY, MODERN], |revision| {
        let sandbox = Sandbox::new();
        let process =
            stdio_process(&sandbox, &["--drain-timeout", "10m"], &["--revision", revision]);
        let client = Client::stdio(process, LEGACY, all_capabilities());
        client.start_tool("ask", json!({"kind": "sampling"})).next().unwrap();
        assert_eq!(client.process().finish().code, Some(0));
    });
}

#[test]
fn it_exits_when_nobody_reads_its_output() {
    let sandbox = Sandbox::new();
    let (input, mut writer) = std::io::pipe().unwrap();
    let (_, output) = std::io::pipe().unwrap();
    let mut command = sandbox.serve_child_command(&["--stdio"], &[]);
    let mut child =
        command.stdin(input).stdout(output).stderr(std::process::Stdio::null()).spawn().unwrap();
    std::io::Write::write_all(&mut writer, (conversation("\n") + "\n").as_bytes()).unwrap();
    assert!(wait_for("the exit", || child.try_wait().unwrap()).code().is_some());
    sandbox.started().into_iter().for_each(wait_gone);
}

#[test]
fn stdio_and_a_listener_share_the_child() {
    let gateway = Gateway::start(&["--stdio", "--listen", "127.0.0.1:0"], &[]);
    let pid = gateway.legacy().child_pid();
    assert_eq!(Client::stdio(gateway.process, MODERN, json!({})).child_pid(), pid);
}

#[test]
fn replies_that_cannot_be_written_are_a_failure() {
    let sandbox = Sandbox::new();
    let input = sandbox.write("in", conversation("\n"));
    let read_only = File::open(&input).unwrap();
    // Only Linux has it.
    let full = File::options().write(true).open("/dev/full");
    for output in full.into_iter().chain([read_only]) {
        let mut command = sandbox.serve_child_command(&["--stdio"], &[]);
        let ran = command.stdin(File::open(&input).unwrap()).stdout(output).output().unwrap();
        assert_eq!(ran.status.code(), Some(69));
        assert_contains(String::from_utf8_lossy(&ran.stderr).as_ref(), "cannot write to stdout");
    }
}
