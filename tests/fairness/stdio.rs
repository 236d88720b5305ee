//! Back-pressure on stdin: piped calls wait their turn, and a client that reads late loses nothing.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;

use crate::*;

fn stdio_client(sandbox: &Sandbox, flags: &[&str], revision: &str) -> Client {
    let command = sandbox.serve_child_command(&[&["--stdio"], flags].concat(), &[]);
    Client::stdio(Process::spawn(command), revision, all_capabilities())
}

/// A gateway whose stdout nobody reads until [`Unread::replies`].
struct Unread {
    process: Child,
    calls: usize,
    /// How many of the calls it has taken from us.
    written: Arc<AtomicUsize>,
    /// Keeps stdin open.
    _writer: JoinHandle<ChildStdin>,
}

impl Unread {
    fn start(sandbox: &Sandbox, flags: &[&str], calls: usize, tool: &str, args: Value) -> Unread {
        let mut command = sandbox.serve_child_command(&[&["--stdio"], flags].concat(), &[]);
        let log = std::fs::File::create(sandbox.path("log")).unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log);
        let (mut process, written) = (command.spawn().unwrap(), Arc::<AtomicUsize>::default());
        let (mut stdin, count) = (process.stdin.take().unwrap(), written.clone());
        let params = json!({"name": tool, "arguments": args});
        let _writer = std::thread::spawn(move || {
            let client = Client::new(Via::Stdio, MODERN, json!({}));
            let line = || format!("{}\n", client.message("tools/call", params.clone()));
            while count.load(Relaxed) < calls && stdin.write_all(line().as_bytes()).is_ok() {
                count.fetch_add(1, Relaxed);
            }
            stdin
        });
        Unread { process, calls, written, _writer }
    }

    /// One for each call, read as it is asked for.
    fn replies(&mut self) -> impl Iterator<Item = Value> {
        let (sender, replies) = crossbeam_channel::bounded(0);
        let mut lines = BufReader::new(self.process.stdout.take().unwrap()).lines();
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line.unwrap())));
        let next = move |_| replies.recv_timeout(DEADLINE).expect("gave up waiting for a reply");
        (0..self.calls).map(next).map(|line| serde_json::from_str(&line).unwrap())
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn more_piped_calls_than_a_server_takes_and_queues_all_wait_their_turn() {
    let cases = [LEGACY, MODERN].into_iter().flat_map(|r| ["shared", "session"].map(|m| (r, m)));
    in_parallel(cases.filter(|&case| case != (MODERN, "session")), |(revision, mode)| {
        let sandbox = Sandbox::new();
        let flags = ["--stdio", "--mode", mode, "--max-in-flight", "3", "--max-queue", "0"];
        let process = Process::spawn(sandbox.serve_child_command(&flags, &[]));
        let client = Client::new(Via::Stdio, revision, json!({}));
        let hello =
            (!client.is_modern()).then(|| client.message("initialize", client.initialize_params()));
        let calls = (0..100).map(|_| client.tool_message("sleep", json!({"ms": 1})));
        process.write(
            hello.into_iter().chain(calls).map(|call| format!("{call}\n")).collect::<String>(),
        );
        let ran = process.finish();
        assert_eq!((ran.code, ran.stdout.matches("\"done\"").count()), (Some(0), 100), "{ran:?}");
    });
}

#[test]
fn a_piped_calls_timeout_runs_from_when_it_is_sent_on() {
    let (sandbox, flags) = (Sandbox::new(), ["--max-in-flight", "1", "--timeout", "1s"]);
    let client = stdio_client(&sandbox, &flags, MODERN);
    let calls = ["a", "b", "c"].map(|gate| client.hold(gate));
    for call in calls {
        assert_eq!(reason(&call.reply()), "timeout");
    }
    sandbox.wait_held("c");
}

#[test]
fn answers_cancels_and_pings_pass_the_calls_that_wait() {
    let sandbox = Sandbox::new();
    let client = stdio_client(&sandbox, &["--max-in-flight", "1", "--max-queue", "0"], LEGACY);
    let mut asking = client.start_tool("ask", json!({"kind": "sampling"}));
    let question = asking.next().unwrap();
    let [mut running, mut waiting] = ["running", "waiting"].map(|gate| client.hold(gate));
    let last = client.start_tool("echo", json!({"text": "last"}));
    waiting.cancel();
    assert_eq!(client.result("ping", json!({})), json!({}));
    client.answer(&question, answer_to(&question));
    assert_eq!(parsed(&asking.reply()), json!([answer_to(&question)]));
    sandbox.wait_held("running");
    running.cancel();
    assert_eq!(text(&last.reply()), "last");
    assert!(sandbox.frames("\"waiting\"").is_empty());
}

#[test]
fn a_cancel_follows_the_batch_in_which_its_call_waits() {
    let sandbox = Sandbox::new();
    let client = stdio_client(&sandbox, &["--max-in-flight", "1"], "2025-03-26");
    let _first = client.hold("first");
    let never = client.tool_message("hold", json!({"gate": "never"}));
    client.deliver(&json!([never, client.tool_message("echo", json!({"text": "kept"}))]));
    client.notify("notifications/cancelled", json!({"requestId": never["id"]}));
    client.result("ping", json!({}));
    sandbox.open("first");
    assert_eq!(text(&client.read().unwrap()), "first");
    assert_eq!(text(&client.read().unwrap()[0]), "kept");
    client.assert_served();
}

#[test]
fn a_retry_passes_the_calls_that_wait_for_its_parked_calls_place() {
    let sandbox = Sandbox::new();
    let client = stdio_client(&sandbox, &["--max-in-flight", "1"], MODERN);
    let params = json!({"name": "ask", "arguments": {"kind": "sampling"}});
    let asked = client.request("tools/call", params.clone());
    let behind = [(); 2].map(|()| client.start_tool("echo", json!({"text": "behind"})));
    let reply = client.request("tools/call", retry_params(params, &asked));
    assert!(parsed(&reply).is_array());
    assert_eq!(behind.map(|call| text(&call.reply())), ["behind"; 2]);
}

#[test]
fn calls_that_wait_for_one_server_do_not_delay_anothers() {
    let sandbox = Sandbox::new();
    let servers = json!({"mcpServers": {"a": sandbox.entry(&[]), "b": sandbox.entry(&[])}});
    let config = sandbox.write("config.json", servers);
    let flags = ["--stdio", "--config", &config, "--max-in-flight", "1", "--max-queue", "1"];
    let client = Client::stdio(Process::spawn(sandbox.serve_command(&flags)), LEGACY, json!({}));
    client.tool_names();
    let held = [(); 4].map(|()| client.start_tool("a__hold", json!({"gate": "a"})));
    assert_eq!(client.text("b__echo", json!({"text": "free"})), "free");
    sandbox.open("a");
    assert_eq!(held.map(|call| text(&call.reply())), ["a"; 4]);
}

#[test]
fn a_signal_refuses_the_calls_that_wait_and_finishes_the_others() {
    let sandbox = Sandbox::new();
    let client = stdio_client(&sandbox, &["--max-in-flight", "1"], LEGACY);
    let [running, waiting] = ["running", "waiting"].map(|gate| client.hold(gate));
    client.result("ping", json!({}));
    client.process().signal(Signal::TERM);
    assert_eq!(reason(&waiting.reply()), "draining");
    sandbox.open("running");
    assert_eq!(text(&running.reply()), "running");
}

#[test]
fn stdin_is_read_only_a_little_ahead_of_a_client_that_reads_late() {
    const CALLS: usize = 200;
    let (sandbox, padding) = (Sandbox::new(), "x".repeat(50_000));
    let flags = ["--max-buffered", "2MiB", "--max-message", "256KiB"];
    let mut gateway = Unread::start(&sandbox, &flags, CALLS, "echo", json!({"text": padding}));
    let (written, mut read) = (gateway.written.clone(), 0);
    sandbox.wait_received("tools/call", 5);
    for reply in gateway.replies() {
        assert!(text(&reply) == padding);
        read += 1;
        let ahead = written.load(Relaxed).saturating_sub(read);
        assert!(ahead * padding.len() < 2 << 20, "{ahead} calls were taken and not answered");
    }
}

#[test]
fn replies_that_are_far_larger_than_their_calls_all_reach_a_client_that_reads_late() {
    let (sandbox, flags) = (Sandbox::new(), ["--max-buffered", "1MiB", "--max-message", "128KiB"]);
    let mut gateway = Unread::start(&sandbox, &flags, 100, "big", json!({"bytes": 100_000}));
    sandbox.wait_received("tools/call", 3);
    assert_eq!(gateway.replies().map(|reply| text(&reply).len()).sum::<usize>(), 100 * 100_000);
}

#[test]
fn beside_a_listener_unread_replies_give_way_and_the_child_is_still_read() {
    let sandbox = Sandbox::new();
    let socket = sandbox.path("socket");
    let listen = format!("unix:{socket}");
    let flags = ["--listen", &listen, "--max-buffered", "2MiB", "--max-message", "128KiB"];
    let script = steps(json!([["hold", {"gate": "go"}], ["big", {"bytes": 100_000}]]));
    let mut gateway = Unread::start(&sandbox, &flags, 30, "script", script);
    sandbox.wait_received("tools/call", 30);
    sandbox.open("go");
    let log = || std::fs::read_to_string(sandbox.path("log")).unwrap();
    wait_until("the warning", || log().contains("stdout is not being read"));
    Endpoint::unix(socket).modern().assert_served();
    let replies: Vec<_> = gateway.replies().collect();
    assert_contains(
        replies.iter().find(|reply| reply["error"].is_object()).unwrap(),
        "max-buffered",
    );
}

#[test]
fn piped_calls_wait_for_the_places_that_are_not_kept_for_other_callers() {
    let flags = ["--stdio", "--listen", "127.0.0.1:0", "--max-in-flight", "4", "--max-queue", "0"];
    let gateway = guarded(&flags, &[]).ready();
    let ann = gateway.bearer(ANN).modern();
    let client = Client::stdio(gateway.process, LEGACY, json!({}));
    let held = [(); 8].map(|()| client.hold("all"));
    gateway.sandbox.wait_received("tools/call", 3);
    ann.assert_served();
    gateway.sandbox.open("all");
    assert_eq!(held.map(|call| text(&call.reply())), ["all"; 8]);
}

#[test]
fn large_piped_calls_wait_for_a_child_that_is_behind() {
    let sandbox = Sandbox::new();
    let client = stdio_client(&sandbox, &["--max-buffered", "8MiB", "--max-queue", "0"], LEGACY);
    let _deaf = client.start_tool("deaf", json!({"gate": "listen"}));
    let large = "x".repeat(100_000);
    let calls = [(); 12].map(|()| client.start_tool("echo", json!({"text": large})));
    client.result("ping", json!({}));
    sandbox.open("listen");
    assert!(calls.into_iter().all(|call| text(&call.reply()) == large));
}

#[test]
fn replies_that_are_held_back_for_a_slow_reader_do_not_time_out() {
    with_growing_limit(1, |limit, time| {
        let (sandbox, started) = (Sandbox::new(), std::time::Instant::now());
        let flags = ["--timeout", time, "--max-buffered", "4MiB", "--max-message", "1MiB"];
        let mut unread = Unread::start(&sandbox, &flags, 8, "big", json!({"bytes": 500_000}));
        within(limit / 2, || sandbox.wait_received("tools/call", 1))?;
        wait_until("the timeout to pass twice", || started.elapsed() > 2 * limit);
        within(limit, || unread.replies().for_each(|reply| assert_eq!(text(&reply).len(), 500_000)))
    });
}

#[test]
fn the_calls_of_a_piped_batch_wait_their_turn() {
    with_growing_limit(1, |limit, time| {
        let (sandbox, flags) = (Sandbox::new(), ["--timeout", time, "--max-in-flight", "1"]);
        let client = within(limit, || stdio_client(&sandbox, &flags, "2025-03-26"))?;
        let call = |_| client.tool_message("sleep", json!({"ms": limit.as_millis() / 4}));
        client.process().write(format!("{}\n", (0..8).map(call).collect::<Value>()));
        within(3 * limit, || {
            let replies: Vec<Value> =
                serde_json::from_str(&client.process().read_line().unwrap()).unwrap();
            assert_eq!(replies.iter().map(text).collect::<Vec<_>>(), ["done"; 8]);
        })
    });
}
