use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStderr, Stdio};

use super::*;

fn json_lines(gateway: &Gateway) -> Vec<Value> {
    let parse = |line: &str| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line}"));
    gateway.log().lines().map(parse).collect()
}

#[test]
fn the_access_log_has_one_line_a_call_and_neither_arguments_nor_results() {
    let token = "0123456789abcdef01234567";
    let sandbox = Sandbox::new();
    let tokens = sandbox.write("tokens", format!("ann {token}\n"));
    let flags = ["--access-log", "--log-format", "json", "--token-file", &tokens];
    let gateway = sandbox.serve_child(&flags, &[]);
    let ann = gateway.bearer(token);
    for client in [ann.legacy(), ann.modern(), ann.sse()] {
        client.text("echo", json!({"text": "hushing".repeat(100)}));
    }
    ann.legacy().call("crash", json!({"code": 1}));
    assert!(gateway.stop().success());

    let mut calls = json_lines(&gateway);
    calls.retain(|line| line["method"] == "tools/call");
    let summary = |call: &Value| json!([call["tool"], call["transport"], call["outcome"]]);
    assert_eq!(
        calls.iter().map(summary).collect::<Value>(),
        json!([
            ["echo", "http", "ok"],
            ["echo", "http-stateless", "ok"],
            ["echo", "sse", "ok"],
            ["crash", "http", "child_exited"],
        ])
    );
    for call in &calls[..3] {
        assert_eq!((&call["server"], &call["caller"]), (&json!("scripted-child"), &json!("ann")));
        assert!(call["duration_ms"].is_number(), "{call}");
        for bytes in ["bytes_in", "bytes_out"] {
            assert!((700..1400).contains(&call[bytes].as_u64().unwrap()), "{call}");
        }
    }
    assert!(!gateway.log().contains("hushing") && !gateway.log().contains(token));
}

#[test]
fn the_access_log_is_off_until_asked_for() {
    let gateway = Gateway::start(&[], &[]);
    gateway.legacy().assert_served();
    gateway.stop();
    assert_eq!(gateway.process.log_lines("outcome="), [""; 0]);
}

#[test]
fn the_access_log_ignores_the_log_level() {
    let sandbox = Sandbox::new();
    let flags = ["--stdio", "--access-log", "--log-level", "error"];
    let process = Process::spawn(sandbox.serve_child_command(&flags, &[]));
    let client = Client::stdio(process, LEGACY, json!({}));
    client.assert_served();
    let log = client.process().finish().stderr;
    assert_contains(&log, r#"method=tools/call tool="echo""#);
    assert_contains(&log, "transport=stdio");
    assert!(log.lines().all(|line| line.contains(" call server=")), "{log}");
}

#[test]
fn neither_a_client_nor_a_child_can_forge_a_line_or_drive_a_terminal() {
    let gateway = Gateway::start(&["--access-log"], &[]);
    let client = gateway.legacy();
    client.call("x\nforged\" outcome=ok", json!({}));
    client.call("stderr", json!({"text": "noise\rforged\u{1b}[2J"}));
    client.call("stderr", json!({"text": format!("long{}", "x".repeat(1 << 20))}));
    assert_contains(gateway.wait_log("x\\nforged"), r#"tool="x\nforged\" outcome=ok" "#);
    assert_contains(gateway.wait_log("noise"), r"noise\rforged\u001b[2J");
    assert!(gateway.wait_log("longxxx").len() < 10_000);
    assert!(gateway.log().lines().all(|line| !line.starts_with("forged")));
}

#[test]
fn in_json_every_line_from_start_to_exit_is_an_object() {
    let gateway = two_servers(&["--log-format", "json", "--log-level", "debug"]);
    let client = gateway.at("/servers/a").legacy();
    client.call("stderr", json!({"text": "say \"hi\" \\ \u{7}"}));
    client.call("raw", json!({"text": "not json $BAD\n"}));
    client.call("crash", json!({"code": 1}));
    gateway.sandbox.write("config.json", "{\n  broken");
    assert_contains(gateway.reload(), "reload failed");
    assert!(gateway.stop().success());

    let lines = json_lines(&gateway);
    for line in &lines {
        humantime::parse_rfc3339(line["time"].as_str().unwrap()).unwrap();
        let level = line["level"].as_str().unwrap();
        assert!(["error", "warn", "info", "debug"].contains(&level), "{line}");
    }
    let mut messages = lines.iter().map(|line| line["message"].as_str().unwrap());
    assert!(messages.any(|message| message.ends_with("say \"hi\" \\ \u{7}")), "{lines:?}");
}

/// A gateway whose stderr is read only when the test chooses.
struct Unread {
    process: Child,
    endpoint: Endpoint,
    _sandbox: Sandbox,
}

impl Unread {
    fn start() -> (Unread, BufReader<ChildStderr>) {
        let sandbox = Sandbox::new();
        let mut command = sandbox.serve_child_command(&["--access-log"], &[]);
        let mut process = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(process.stderr.take().unwrap());
        let line = (&mut stderr).lines().map(Result::unwrap).find(|l| l.contains("listening on"));
        let endpoint = Endpoint::from_url(&line.unwrap());
        (Unread { process, endpoint, _sandbox: sandbox }, stderr)
    }

    fn dropped(&self) -> u64 {
        metric(&self.endpoint, "log_lines_dropped_total").unwrap() as u64
    }

    /// Has the child write more than the pipe and the log's queue can hold.
    fn flood(&self) {
        let client = self.endpoint.legacy();
        wait_until("lines to be dropped", || {
            client.text("stderr", json!({"text": "x".repeat(1000), "count": 1000}));
            self.dropped() > 0
        });
    }

    fn assert_stops_cleanly(&mut self) {
        signal(self.process.id(), Signal::TERM);
        assert!(wait_for("the exit", || self.process.try_wait().unwrap()).success());
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn a_blocked_stderr_drops_and_counts_lines_and_stalls_nothing() {
    let (mut gateway, stderr) = Unread::start();
    gateway.flood();
    let (client, before) = (gateway.endpoint.legacy(), gateway.dropped());
    (0..20).for_each(|_| client.assert_served());
    let counted = gateway.dropped();
    assert!(counted >= before + 20, "{before} then {counted}");

    let reader = std::thread::spawn(|| stderr.lines().map(Result::unwrap).collect::<Vec<_>>());
    gateway.assert_stops_cleanly();
    let lines = reader.join().unwrap();
    let count = |line: &String| {
        line.split_once(" log lines were dropped")?.0.rsplit(' ').next()?.parse::<u64>().ok()
    };
    let reported: u64 = lines.iter().filter_map(count).sum();
    assert!(reported >= counted, "{reported} of {counted}");
}

#[test]
fn a_blocked_stderr_does_not_prevent_an_exit() {
    let (mut gateway, _stderr) = Unread::start();
    gateway.flood();
    gateway.assert_stops_cleanly();
}

#[test]
fn a_closed_stderr_stops_nothing() {
    let (mut gateway, stderr) = Unread::start();
    drop(stderr);
    wait_until("a line to be dropped", || {
        gateway.endpoint.legacy().assert_served();
        gateway.dropped() > 0
    });
    gateway.assert_stops_cleanly();
}
