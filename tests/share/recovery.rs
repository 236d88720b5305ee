//! What a client sees when its daemon dies or is stopped.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::*;

#[test]
fn when_the_daemon_dies_only_the_calls_in_flight_fail_and_the_next_works() {
    in_parallel([LEGACY, MODERN], |revision| {
        let desktop = Desktop::new();
        let open = || Client::stdio(Process::spawn(desktop.share(&[], &[])), revision, json!({}));
        let (busy, idle) = (open(), open());
        let child = idle.child_pid();
        busy.assert_served();
        let (mut cancelled, lost) = (busy.hold("a"), busy.hold("b"));
        cancelled.cancel();
        desktop.sandbox.wait_held("b");
        desktop.sandbox.wait_received("notifications/cancelled", 1);

        signal(desktop.daemon(), Signal::KILL);
        let error = busy.read().unwrap();
        assert_eq!((&error["id"], reason(&error)), (&lost.id, "child_exited".into()));
        wait_gone(child);
        assert_eq!(busy.child_pid(), idle.child_pid());
        assert_eq!(desktop.sandbox.frames(r#""gate":"b""#).len(), 1);
        assert_eq!([busy, idle].map(|it| it.process().finish().stdout), ["", ""]);
        assert_eq!(desktop.files(".control").len(), 1);
    });
}

#[test]
fn the_next_daemon_knows_the_clients_handshake_level_subscriptions_and_roots() {
    let desktop = Desktop::new();
    let client =
        Client::stdio(Process::spawn(desktop.share(&[], &[])), "2025-06-18", json!({"roots": {}}));
    give_roots(&client, "file:///project");
    let uri = "test://scripted/readme";
    client.listen(&[uri]);
    client.result("logging/setLevel", json!({"level": "error"}));
    assert!(desktop.run(&["stop"]).code == Some(0) && desktop.daemons().is_empty());

    let about = client.about();
    assert_eq!(
        (&about["hello"], &about["subscribed"]),
        (&client.initialize_params(), &json!([uri]))
    );
    assert_eq!(parsed(&client.call("ask", json!({"kind": "roots"})))[0], roots("file:///project"));
    client.take_aside();
    for level in ["info", "error"] {
        client.call("log", json!({"level": level, "data": level}));
    }
    let logged: Vec<_> =
        client.take_aside().iter().map(|it| it["params"]["data"].clone()).collect();
    assert_eq!(logged, ["error"]);
}

#[test]
fn a_daemon_that_is_told_to_stop_finishes_the_calls_in_flight() {
    let desktop = Desktop::new();
    let (busy, idle) = (desktop.window(&[], &[]), desktop.window(&[], &[]));
    let call = busy.hold("a");
    let old = desktop.sandbox.wait_held("a").pid;
    let stop = Process::spawn(desktop.command(&["stop"]));
    wait_until("the daemon to give up its socket", || desktop.files(".sock").is_empty());
    wait_until("the other client to get a new child", || {
        idle.call("about", json!({})).get("result").is_some_and(|_| idle.child_pid() != old)
    });
    desktop.sandbox.open("a");
    assert_eq!(text(&call.reply()), "a");
    assert_eq!(stop.finish().code, Some(0));
    assert_eq!(busy.child_pid(), idle.child_pid());
}

#[test]
fn a_reply_that_was_cut_short_is_followed_by_an_error_on_a_line_of_its_own() {
    let desktop = Desktop::new();
    let mut share =
        desktop.share(&[], &[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdin, mut stdout) =
        (share.stdin.take().unwrap(), BufReader::new(share.stdout.take().unwrap()));
    let script = Client::new(Via::Stdio, MODERN, json!({}));
    writeln!(stdin, "{}", script.tool_message("big", json!({"bytes": 4 << 20}))).unwrap();
    assert!(stdout.fill_buf().unwrap().starts_with(b"{"));
    signal(desktop.daemon(), Signal::KILL);
    drop(stdin);
    let lines: Vec<_> =
        stdout.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).ok()).collect();
    assert_eq!(lines.len(), 2);
    assert_eq!(
        lines[1].as_ref().map(|error| (&error["id"], reason(error))),
        Some((&json!(1), "child_exited".into()))
    );
    assert!(share.wait().unwrap().success());
}

#[test]
fn a_client_whose_daemon_cannot_come_back_gets_a_server_of_its_own() {
    let desktop = Desktop::new();
    let client = desktop.window(&[], &[]);
    let uri = "test://scripted/readme";
    client.listen(&[uri]);
    desktop.run(&["stop"]);
    std::fs::remove_dir(desktop.sockets()).unwrap();
    desktop.sandbox.write("standpipe/run", "in the way");
    desktop.sandbox.write(".local/state/standpipe/run", "in the way");

    let about = client.about();
    assert_eq!(
        (&about["hello"], &about["subscribed"]),
        (&client.initialize_params(), &json!([uri]))
    );
    assert_eq!(children_of(client.process().pid())[0].0, client.child_pid());
    let ran = client.process().finish();
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(0), ""));
    assert_contains(ran.stderr, "this server is not shared");
}
