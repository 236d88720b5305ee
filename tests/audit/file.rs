//! The file: its mode, rotation, other writers, and settings that cannot work.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use crate::*;

fn names(text: &str) -> Vec<Value> {
    having(&endings(text), json!({"method": "tools/call"}))
        .iter()
        .map(|it| it["name"].clone())
        .collect()
}

#[test]
fn sighup_opens_a_new_private_file_even_if_the_reload_fails() {
    let gateway = audited(&[]);
    let (client, sandbox) = (gateway.bearer(ANN).legacy(), &gateway.sandbox);
    client.call("echo", json!({}));
    wait_line(sandbox, json!({"event": "call", "name": "echo"}));
    fs::rename(sandbox.path(LOG), sandbox.path("old")).unwrap();
    fs::remove_file(sandbox.path("tokens")).unwrap();
    assert_contains(gateway.reload(), "reload failed");
    client.call("big", json!({}));
    gateway.stop();
    for (file, tool) in [("old", "echo"), (LOG, "big")] {
        assert_eq!(names(&read(sandbox, file)), [tool]);
        assert_eq!(fs::metadata(sandbox.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn the_old_file_stays_in_use_if_no_new_one_can_be_opened_and_a_deleted_one_is_made_again() {
    let gateway = audited(&[]);
    let (client, sandbox) = (gateway.bearer(ANN).legacy(), &gateway.sandbox);
    fs::rename(sandbox.path(LOG), sandbox.path("old")).unwrap();
    fs::create_dir(sandbox.path(LOG)).unwrap();
    gateway.reload();
    gateway.wait_log("the old file stays in use (audit-log)");
    client.call("echo", json!({}));
    wait_until("the line", || names(&read(sandbox, "old")) == ["echo"]);
    fs::remove_dir(sandbox.path(LOG)).unwrap();
    fs::remove_file(sandbox.path("old")).unwrap();
    client.call("big", json!({}));
    gateway.stop();
    assert_eq!(names(&read(sandbox, LOG)), ["big"]);
}

#[test]
fn a_torn_line_does_not_spoil_the_next() {
    let (sandbox, torn) = (Sandbox::new(), r#"{"v":1,"time":"20"#);
    sandbox.write(LOG, torn);
    let gateway = sandbox.serve_child(&["--audit-log", LOG], &[]);
    let client = gateway.modern();
    client.call("echo", json!({}));
    wait_until("the line", || read(&sandbox, LOG).contains(r#""name":"echo","outcome""#));
    // Another process that shares the file dies in the middle of a line.
    let mut other = fs::File::options().append(true).open(sandbox.path(LOG)).unwrap();
    other.lock().unwrap();
    other.write_all(torn.as_bytes()).unwrap();
    drop(other);
    client.call("big", json!({}));
    gateway.stop();
    let text = read(&sandbox, LOG);
    let parts: Vec<_> = text.split(&format!("{torn}\n")).map(names).collect();
    assert_eq!(parts, [vec![], vec!["echo"], vec!["big"]]);
}

#[test]
fn two_processes_share_a_file_and_each_call_has_one_ending_with_an_id_of_its_own() {
    let (sandbox, flags) =
        (Sandbox::new(), ["--audit-log", LOG, "--audit-bodies", "--threads", "2"]);
    let gateways = [(); 2].map(|()| sandbox.serve_child(&flags, &[]));
    in_parallel(0..4, |number| {
        let client = gateways[number % 2].modern();
        (0..100).for_each(|size| drop(client.call("big", json!({"bytes": size * 100}))));
    });
    gateways.iter().for_each(|gateway| assert!(gateway.stop().success()));
    let lines = having(&parse(&read(&sandbox, LOG)), json!({"name": "big", "outcome": "ok"}));
    let ids: HashSet<_> = lines.iter().map(|line| line["id"].as_str().unwrap()).collect();
    let processes: HashSet<_> = ids.iter().map(|id| &id[..16]).collect();
    assert_eq!((lines.len(), ids.len(), processes.len()), (400, 400, 2));
}

#[test]
fn a_reload_changes_the_bodies_and_not_the_file() {
    let sandbox = Sandbox::new();
    let write = |own: Value| {
        sandbox.write("c.json", json!({"standpipe": own, "mcpServers": {"a": sandbox.entry(&[])}}))
    };
    let gateway = sandbox.serve(&["--config", &write(json!({"audit-log": LOG}))]);
    write(json!({"audit-log": "other", "audit-bodies": true}));
    gateway.reload();
    gateway.wait_log("a change to audit-log takes effect at the next start");
    gateway.at("/servers/a").modern().call("echo", json!({"text": "x"}));
    let expected = json!([{"arguments": r#"{"text":"x"}"#}]);
    assert_lines(&having(&finish(&gateway), json!({"name": "echo"})), expected);
}

#[test]
fn a_log_that_cannot_be_kept_stops_the_start() {
    let sandbox = Sandbox::new();
    assert!(
        std::process::Command::new("mkfifo").arg(sandbox.path("fifo")).status().unwrap().success()
    );
    for (flags, code, cause) in [
        (&["--audit-log", "none/log"][..], 78, "none/log: No such file or directory"),
        (&["--audit-log", "fifo"], 78, "the FIFO has no reader (audit-log)"),
        (&["--audit-log", "/dev/stdout", "--stdio"], 78, "stdout is in use by --stdio"),
        (&["--audit-bodies"], 64, "audit-bodies needs audit-log"),
    ] {
        let ran = Process::spawn(sandbox.serve_child_command(flags, &[])).finish();
        assert_eq!(ran.code, Some(code), "{ran:?}");
        assert_contains(ran.stderr, cause);
    }
    assert!(sandbox.started().is_empty());
    let checked = sandbox.run(&["check", "--audit-log", "none/log", "--", "true"]);
    assert_contains(checked.stderr, "/none (audit-log)");
}
