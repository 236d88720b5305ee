use super::*;

fn follow(gateway: &Gateway, args: &[&str]) -> Process {
    let tail = spawn(gateway, &[&["tail"], args].concat());
    tail.wait_log("following process");
    tail
}

fn next(tail: &Process) -> Value {
    json_of(&tail.read_line().unwrap())
}

#[test]
fn a_call_shows_while_it_runs_and_when_it_ends() {
    let gateway = start(&[], &[]);
    let client = gateway.legacy();
    let early = client.hold("early");
    gateway.sandbox.wait_held("early");
    let tail = follow(&gateway, &["--json"]);
    let running = next(&tail);
    assert_eq!([&running["event"], &running["name"]], ["running", "hold"]);

    let _late = client.hold("late");
    let start = next(&tail);
    assert_eq!([&start["event"], &start["server"]], ["start", "scripted-child"]);
    assert!(start["call"] != running["call"] && start.get("body").is_none());

    gateway.sandbox.open("early");
    early.reply();
    let end = next(&tail);
    assert_eq!([&end["event"], &end["method"], &end["outcome"]], ["end", "tools/call", "ok"]);
    assert!(end["call"] == running["call"] && end.get("body").is_none());
}

#[test]
fn a_name_picks_one_servers_calls_on_the_merged_endpoint_too() {
    let gateway = start_two();
    let client = gateway.legacy();
    let mut tools = client.tool_names();
    tools.retain(|name| name.ends_with("__echo"));
    let tail = follow(&gateway, &["b c", "--json", "--bodies"]);
    for tool in &tools {
        client.call(tool, json!({"text": tool}));
    }
    assert_eq!(next(&tail)["body"]["params"]["arguments"]["text"], tools[1]);
    assert_eq!(text(&next(&tail)["body"]), tools[1]);
    run(&gateway, &["stop"]);
    assert_eq!(stdout_of(tail.finish()), "");
}

#[test]
fn names_and_bodies_stay_text() {
    let gateway = start(&[], &[]);
    let client = gateway.legacy();
    let tails = [&["--bodies"][..], &["--bodies", "--json"]].map(|args| follow(&gateway, args));
    let odd = "\x1b[2J\u{9b}\x7f\u{202e}\n";
    client.call(odd, json!({}));
    client.call("echo", json!({"text": odd}));
    let read = |tail: &Process, count| (0..count).map(|_| tail.read_line().unwrap()).collect();
    let [lines, objects]: [Vec<_>; 2] = [read(&tails[0], 8), read(&tails[1], 4)];
    assert!(lines.iter().chain(&objects).all(|line| line.bytes().all(|b| matches!(b, 32..127))));
    assert_contains(&lines[4], r#" start   scripted-child tools/call "echo" #"#);
    assert_eq!(text(&json_of(&lines[7])), odd);
    assert_eq!(text(&json_of(&objects[3])["body"]), odd);
}

#[test]
fn a_reader_that_has_stalled_holds_up_no_call_and_is_told_what_it_missed() {
    const CALLS: u64 = 80;
    let gateway = start(&[], &[]);
    let client = gateway.legacy();
    let tail = follow(&gateway, &["--json", "--bodies"]);
    tail.signal(Signal::STOP);
    wait_stopped(tail.pid());
    for _ in 0..CALLS {
        assert_eq!(client.text("big", json!({"bytes": 200_000})).len(), 200_000);
    }
    tail.signal(Signal::CONT);
    let (mut shown, mut missed) = (0, 0);
    while shown + missed < 2 * CALLS {
        match next(&tail)["lines"].as_u64() {
            Some(lines) => missed += lines,
            None => shown += 1,
        }
    }
    assert!(missed > 0 && shown + missed == 2 * CALLS, "{shown} shown, {missed} missed");
}

#[test]
fn with_no_daemon_it_waits_for_one_and_then_for_the_next() {
    let sandbox = Sandbox::new();
    sandbox.write(".local/state/standpipe/run/file", "");
    let tail = Process::spawn(sandbox.command(&["tail", "--json"]));
    for round in 1..=2 {
        tail.wait_log_count("no daemon is running; waiting", round);
        let flags = ["--control", ".local/state/standpipe/run/1.control"];
        let gateway = sandbox.serve_child(&flags, &[]);
        tail.wait_log_count("following process", round);
        gateway.modern().call("echo", json!({"text": ""}));
        while next(&tail)["event"] != "end" {}
        gateway.stop();
    }
}
