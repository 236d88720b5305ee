use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use super::*;

#[test]
fn stop_lets_calls_finish_and_returns_once_the_process_has_gone() {
    let gateway = start(&[], &[]);
    let (client, socket) = (gateway.legacy(), gateway.sandbox.path("control.sock"));
    assert_eq!(Path::new(&socket).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let call = client.hold("x");
    let child = gateway.sandbox.wait_held("x").pid;
    // Unlike a second signal, a second `stop` cuts nothing short.
    let stops = [(); 2].map(|()| spawn(&gateway, &["stop"]));
    gateway.wait_log("stopping once calls");
    assert_eq!(json_of(&run(&gateway, &["status", "--json"]))["draining"], true);
    stops[0].wait_log("waiting for the calls and children of process");
    assert!(stops.iter().all(|stop| stop.exit_status().is_none()));
    gateway.sandbox.open("x");
    assert_eq!(text(&call.reply()), "x");
    assert_contains(stdout_of(stops[0].finish()), &gateway.process.pid().to_string());
    assert!(!is_alive(child) && !Path::new(&socket).exists());
    assert!(gateway.process.exit_status().unwrap().success());
}

#[test]
fn a_dead_socket_is_replaced_and_a_live_one_or_a_file_is_not() {
    let first = start(&[], &[]);
    let sandbox = &first.sandbox;
    let file = sandbox.write("file", "kept");
    let long = "x".repeat(120);
    for (path, code, cause) in
        [("control.sock", 69, "(control)"), (&file, 69, "(control)"), (&long, 64, "shorter")]
    {
        let ran = Process::spawn(sandbox.serve_child_command(&["--control", path], &[])).finish();
        assert_eq!(ran.code, Some(code), "{ran:?}");
        assert_contains(ran.stderr, cause);
    }
    assert_eq!(std::fs::read_to_string(file).unwrap(), "kept");
    run(&first, &["status"]);

    first.process.signal(Signal::KILL);
    first.process.wait();
    let dead = spawn(&first, &["stop"]).finish();
    assert_eq!(dead.code, Some(69));
    assert_contains(dead.stderr, "cannot reach control.sock");
    let second = sandbox.serve_child(&CONTROL, &[]);
    assert_eq!(json_of(&run(&second, &["status", "--json"]))["pid"], second.process.pid());
}

#[test]
fn without_a_path_the_verbs_act_on_every_live_socket_in_the_users_directories() {
    let sandbox = Sandbox::new();
    let verb = |args: &[&str]| {
        let mut command = sandbox.command(args);
        command.env("XDG_RUNTIME_DIR", sandbox.path("r")).env("XDG_STATE_HOME", sandbox.path("s"));
        Process::spawn(command).finish()
    };
    let paths = ["r/standpipe/run/1.control", "s/standpipe/run/2.control"];
    sandbox.write("r/standpipe/run/file.control", "");
    sandbox.write("s/standpipe/run/file", "");
    drop(UnixListener::bind(sandbox.path("r/standpipe/run/dead.control")).unwrap());
    for (args, code) in [(&["status", "local"][..], 0), (&["stop"], 0), (&["restart", "a"], 69)] {
        let ran = verb(args);
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(code), ""));
        assert_contains(ran.stderr, "no daemon is running");
    }
    let gateways = paths.map(|path| sandbox.serve_child(&["--control", path], &[]));
    let reports = stdout_of(verb(&["status", "local", "--json"]));
    let pids: Vec<_> = reports.lines().map(|line| json_of(line)["pid"].take()).collect();
    assert_eq!(pids, gateways.each_ref().map(|it| it.process.pid()));
    assert_eq!(stdout_of(verb(&["restart", "scripted-child"])).matches("restarted").count(), 2);
    stdout_of(verb(&["stop"]));
    assert!(gateways.iter().all(|it| it.process.exit_status().is_some()));
}

#[test]
fn a_request_that_is_not_understood_is_refused_and_does_nothing() {
    let gateway = start(&[], &[]);
    for request in [r#"{"protocol":2,"verb":"stop"}"#, r#"{"protocol":1,"verb":"x"}"#, "GET /"] {
        let mut socket = UnixStream::connect(gateway.sandbox.path("control.sock")).unwrap();
        socket.write_all(format!("{request}\n").as_bytes()).unwrap();
        let reply = json_of(&BufReader::new(socket).lines().next().unwrap().unwrap());
        assert_contains(&reply["failed"], "control protocol 1");
    }
    assert_eq!(json_of(&run(&gateway, &["status", "--json"]))["draining"], false);
}

#[test]
fn a_peer_of_another_protocol_is_named() {
    let sandbox = Sandbox::new();
    let listener = UnixListener::bind(sandbox.path("control.sock")).unwrap();
    for (reply, cause) in [
        (r#"{"protocol":2,"pid":7,"done":[]}"#, "process 7 speaks control protocol 2"),
        ("HTTP/1.1 400 Bad Request\r", "not standpipe's control socket"),
    ] {
        let verb = Process::spawn(sandbox.command(&[&["reload"][..], &CONTROL].concat()));
        let mut socket = listener.accept().unwrap().0;
        socket.write_all(format!("{reply}\n").as_bytes()).unwrap();
        let ran = verb.finish();
        assert_eq!(ran.code, Some(69));
        assert_contains(ran.stderr, cause);
    }
}

#[test]
fn reload_says_what_changed_or_why_nothing_did() {
    let gateway = start_two();
    let sandbox = &gateway.sandbox;
    sandbox.write("config.json", "{\"mcpServers\": ");
    let ran = spawn(&gateway, &["reload"]).finish();
    assert_eq!(ran.code, Some(78));
    assert_contains(&ran.stderr, "config.json");
    assert_contains(&ran.stderr, "nothing has changed");
    sandbox.write("config.json", json!({"mcpServers": {"a": sandbox.entry(&[])}}));
    assert_contains(run(&gateway, &["reload"]), "0 added, 0 changed, 1 removed, 1 untouched");
    assert_eq!(gateway.status()["servers"].as_array().unwrap().len(), 1);
}
