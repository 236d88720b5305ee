//! Upgrades that fail or are refused. The old process goes on as it was.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use super::*;

#[track_caller]
fn assert_fails(service: &Service, status: i32, cause: &str) {
    let ran = service.verb(&["upgrade"]).finish();
    assert_eq!(ran.code, Some(status), "{ran:?}");
    assert_contains(ran.stderr, cause);
    assert_eq!(service.pid(), service.process.pid());
    assert_eq!(service.get("/readyz").status, 200);
}

#[test]
fn a_program_that_is_missing_dies_or_hangs_changes_nothing() {
    let cases = [
        (None, "cannot run"),
        (Some("exit 3"), "ended with exit status 3 before it was ready"),
        (Some("kill -9 $$"), "ended with signal 9"),
        (Some("exec sleep 600"), "was not ready in 1s (upgrade-timeout)"),
    ];
    in_parallel(cases, |(first, cause)| {
        let timeout = if cause.contains("timeout") { "1s" } else { "1m" };
        let service =
            Service::start(&["--listen", "unix:http.sock", "--upgrade-timeout", timeout], &[]);
        let (sandbox, client) = (&service.sandbox, service.legacy());
        let child = client.child_pid();
        install(sandbox, &first.map_or(sandbox.path("missing"), |first| script(sandbox, first)));
        assert_fails(&service, 69, cause);
        assert_eq!(client.child_pid(), child);
        first.inspect(|_| wait_gone(service.successor(1)));
    });
}

#[test]
fn a_bad_config_or_a_server_that_no_longer_starts_changes_nothing() {
    let sandbox = Sandbox::new();
    let broken = json!({"command": sandbox.path("missing")});
    let servers = json!({"a": sandbox.entry(&["--fail-while", "broken"]), "never": broken});
    let write =
        |own: Value| sandbox.write("c.json", json!({"standpipe": own, "mcpServers": servers}));
    let flags = ["--listen", "unix:http.sock", "--config", &write(json!({}))];
    let service =
        Service::launch(&sandbox, &sandbox.serve_command(&[&CONTROL[..], &flags].concat()));

    sandbox.write("c.json", "{");
    assert_fails(&service, 78, "c.json:1:");
    write(json!({"token-file": "absent"}));
    assert_fails(&service, 78, "absent");
    write(json!({}));
    sandbox.open("broken");
    assert_fails(&service, 69, r#"server "a": cannot start"#);
    // The server that never started is no obstacle.
    sandbox.close("broken");
    assert_eq!(service.upgrade(), service.pid());
}

#[test]
fn a_new_process_ends_with_its_children_if_either_side_is_ended_first() {
    in_parallel(
        [(true, Signal::TERM), (true, Signal::KILL), (false, Signal::TERM), (false, Signal::KILL)],
        |(is_old, how)| {
            let sandbox = Sandbox::new();
            sandbox.open("start");
            let service = Service::launch(
                &sandbox,
                &sandbox.serve_child_command(&CONTROL, &["--start-gate", "start"]),
            );
            sandbox.close("start");
            let verb = service.verb(&["upgrade"]);
            let new_child = wait_for("the new child", || sandbox.started().get(1).copied());
            let new = service.successor(1);
            signal(if is_old { service.process.pid() } else { new }, how);
            assert_eq!(verb.finish().code, Some(69));
            [new, new_child].into_iter().for_each(wait_gone);
            if !is_old {
                assert_eq!(service.pid(), service.process.pid());
                service.legacy().assert_served();
            }
        },
    );
}

#[test]
fn it_is_refused_under_stdio_and_in_a_unit_that_would_end_with_the_old_process() {
    let sandbox = Sandbox::new();
    let process = Process::spawn(sandbox.serve_child_command(&["--stdio"], &[]));
    let client = Client::stdio(process, LEGACY, json!({}));
    client.process().signal(Signal::USR2);
    assert_contains(client.process().wait_log("upgrade failed"), "(--stdio)");
    client.assert_served();

    let mut command = run_as(
        "sh",
        &sandbox.command(&["-c", r#"SYSTEMD_EXEC_PID=$$ exec "$@""#, "sh", STANDPIPE]),
    );
    command.args(sandbox.serve_child_command(&CONTROL, &[]).get_args());
    assert_fails(&Service(sandbox.launch(command).ready()), 69, "Type=notify");
}

#[test]
fn an_offer_in_another_format_is_refused_with_both_numbers() {
    let sandbox = Sandbox::new();
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.write_all(b"\n{\"format\":2,\"secret\":\"hush\"}\n").unwrap();
    let mut command = sandbox.serve_child_command(&[], &[]);
    let ran = command.env("STANDPIPE_UPGRADE", "1").stdin(OwnedFd::from(theirs)).output().unwrap();
    assert_eq!(ran.status.code(), Some(69));
    let verdict: Value =
        serde_json::from_str(&BufReader::new(ours).lines().next().unwrap().unwrap()).unwrap();
    assert_contains(&verdict["failed"], "in format 2, and the new one reads format 1");
}
