use crate::mock::{Mock, closed_port, tls_gateway};
use crate::support::*;
use crate::{TOKEN, json_of};

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

#[test]
fn the_table_shows_children_restarts_load_and_the_last_error() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    client.call("crash", json!({"code": 3}));
    let (pid, _call) = (client.child_pid().to_string(), client.hold("busy"));
    gateway.sandbox.wait_held("busy");

    let ran = gateway.sandbox.run(&["status", &gateway.url("/mcp")]);
    let lines: Vec<_> = ran.stdout.lines().collect();
    assert_contains(lines[0], "sessions: 1");
    let titles =
        ["SERVER", "MODE", "REVISION", "STATE", "CHILDREN", "RESTARTS", "IN-FLIGHT", "QUEUED"];
    assert_eq!(words(lines[2])[..8], titles);
    assert_eq!(
        words(lines[3])[..8],
        ["scripted-child", "shared", LEGACY, "ready", &pid, "1", "1", "0"]
    );
    assert_contains(&lines[3][lines[2].find("LAST ERROR").unwrap()..], "exit status 3");
}

#[test]
fn it_sends_standpipe_token_and_asks_for_it_when_refused() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve_child(&["--token-file", &sandbox.write("tokens", TOKEN)], &[]);
    let args = ["status", "--json", &gateway.host()];
    let mut command = sandbox.command(&args);
    command.env("STANDPIPE_TOKEN", TOKEN);
    assert_eq!(json_of(&Process::spawn(command).finish())["servers"][0]["state"], "ready");
    let refused = sandbox.run(&args);
    assert_eq!(refused.code, Some(69));
    assert_contains(refused.stderr, "set STANDPIPE_TOKEN");
}

#[test]
fn it_reaches_a_unix_socket_and_tls() {
    let gateway = Gateway::start(&["--listen", "unix:gateway.sock"], &[]);
    assert_eq!(
        json_of(&gateway.sandbox.run(&["status", "--json", "unix:gateway.sock"]))["draining"],
        false
    );
    let (gateway, url, authority) = tls_gateway();
    assert_eq!(
        json_of(&gateway.sandbox.run(&["status", "--json", &url, "--ca-file", &authority]))["draining"],
        false
    );
}

#[test]
fn watch_follows_changes_and_outlives_an_outage() {
    let (server, sandbox) = (Mock::start(Some), Sandbox::new());
    let process =
        Process::spawn(sandbox.command(&["status", "--watch", "--json", &server.url("")]));
    let report = |sessions: u32| json!({"sessions": sessions, "servers": []}).to_string();
    server.next().respond(200, "", report(1));
    drop(server.next());
    server.next().respond(200, "", report(2));
    assert_eq!([process.read_line(), process.read_line()], [Some(report(1)), Some(report(2))]);
    process.wait_log("cannot reach");
}

#[test]
fn anything_but_a_gateway_exits_69() {
    let (sandbox, (_held, closed)) = (Sandbox::new(), closed_port());
    let other = Mock::start(|exchange| {
        exchange.respond(200, "", "<html>");
        None
    });
    for (url, cause) in
        [(closed.to_string(), "connection refused"), (other.url(""), "not standpipe's status")]
    {
        let ran = sandbox.run(&["status", &url]);
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(69), ""));
        assert_contains(ran.stderr, cause);
    }
}
