//! While the file cannot be written, nothing new is served and no line is lost.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use crate::*;

/// A gateway whose log is a FIFO, and that FIFO's reader.
fn behind_fifo(flags: &[&str]) -> (Gateway, File) {
    let sandbox = with_tokens();
    let reader = make_fifo(&sandbox);
    let own = ["--audit-log", LOG, "--token-file", "tokens", "--threads", "1"];
    (sandbox.serve_child(&[&own, flags].concat(), &[]), reader)
}

fn make_fifo(sandbox: &Sandbox) -> File {
    assert!(Command::new("mkfifo").arg(sandbox.path(LOG)).status().unwrap().success());
    open_reader(sandbox)
}

fn open_reader(sandbox: &Sandbox) -> File {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(sandbox.path(LOG)).unwrap()
}

/// Leaves the FIFO with no reader. A process that another test is starting has a copy of ours until
/// it runs its program, and a write would succeed meanwhile.
#[track_caller]
fn close_reader(sandbox: &Sandbox, reader: File) {
    drop(reader);
    let open =
        || File::options().write(true).custom_flags(libc::O_NONBLOCK).open(sandbox.path(LOG));
    wait_until("the last reader to go", || {
        open().is_err_and(|error| error.raw_os_error() == Some(libc::ENXIO))
    });
}

/// Reads until the gateway has recovered, served a call and stopped.
fn recover(gateway: &Gateway, mut reader: File) -> Vec<Value> {
    rustix::io::ioctl_fionbio(&reader, false).unwrap();
    let reading = std::thread::spawn(move || {
        let mut text = String::new();
        reader.read_to_string(&mut text).map(|_| text).unwrap()
    });
    wait_until("/readyz", || gateway.get("/readyz").status == 200);
    gateway.bearer(ANN).modern().assert_served();
    assert!(gateway.stop().success());
    endings(&reading.join().unwrap())
}

#[track_caller]
fn wait_unready(gateway: &Gateway) {
    let unready = || Some(gateway.get("/readyz")).filter(|response| response.status == 503);
    assert_contains(wait_for("/readyz to fail", unready).text(), "(audit-log)");
    gateway.get("/healthz").assert_status(200);
}

#[track_caller]
fn assert_refused(client: &Client, params: Value) {
    let (status, reply) = client.start("tools/call", params).outcome();
    assert_eq!((status, &*reason(&reply)), (503, "unavailable"));
    assert_contains(reply, "(audit-log)");
}

#[test]
fn a_reader_that_stalls_has_calls_refused_until_it_reads_again() {
    let (gateway, reader) = behind_fifo(&["--audit-bodies"]);
    let client = gateway.bearer(ANN).modern();
    let held = client.hold("a");
    gateway.sandbox.wait_held("a");
    (0..2).for_each(|_| drop(client.call("big", json!({"bytes": 60_000}))));
    wait_unready(&gateway);
    assert_refused(&client, json!({"name": "rich"}));
    assert_refused(&client, json!({"name": "rich", "requestState": "a retry"}));
    gateway.sandbox.open("a");
    assert_eq!(text(&held.reply()), "a");
    let expected = json!([
        {"name": "big", "outcome": "ok"},
        {"name": "big", "outcome": "ok"},
        {"name": "rich", "event": "refusal", "outcome": "unavailable", "status": 503},
        {"name": "rich", "event": "refusal", "outcome": "unavailable", "status": 503},
        {"name": "hold", "outcome": "ok"},
        {"name": "echo", "outcome": "ok"},
    ]);
    assert_lines(&having(&recover(&gateway, reader), json!({"method": "tools/call"})), expected);
    assert!(
        gateway.sandbox.frames("\"rich\"").iter().all(|it| it.message()["method"] != "tools/call")
    );
}

#[test]
fn refusals_past_the_bound_of_memory_are_counted() {
    let (gateway, reader) = behind_fifo(&["--audit-bodies"]);
    close_reader(&gateway.sandbox, reader);
    gateway.get("/status").assert_status(401);
    wait_unready(&gateway);
    let client = gateway.bearer(ANN).modern();
    // Each of these takes six bytes in a line, so a line has 384 KiB.
    let params = json!({"name": "big", "arguments": {"pad": "\u{7f}".repeat(70_000)}});
    (0..30).for_each(|_| assert_refused(&client, params.clone()));
    let lines = recover(&gateway, open_reader(&gateway.sandbox));
    assert_eq!(having(&lines, json!({"status": 401})).len(), 1);
    assert_eq!(having(&lines, json!({"name": "big"})).len(), 22);
    assert_lines(
        &having(&lines, json!({"event": "gap"})),
        json!([{"refusals": {"unavailable": 8}}]),
    );
}

#[test]
fn an_envelopes_request_starts_no_child_until_the_log_is_written_again() {
    let sandbox = with_tokens();
    let reader = make_fifo(&sandbox);
    let script = r"cat >>bodies; printf 'HTTP/1.1 200 OK\r\n\r\n'";
    let flags = ["--audit-log", LOG, "--token-file", "tokens", "--envelope"];
    let gateway = sandbox.serve(&[&flags[..], &["--", "sh", "-c", script]].concat());
    close_reader(&gateway.sandbox, reader);
    gateway.get("/status").assert_status(401);
    wait_unready(&gateway);
    let post = |body| gateway.bearer(BOB).post("/a", body).send();
    let mut refused = post("first");
    assert_eq!(refused.status, 503);
    assert_contains(refused.text(), "(audit-log)");
    let mut reader = open_reader(&sandbox);
    wait_until("/readyz", || gateway.get("/readyz").status == 200);
    assert_eq!(post("second").text(), "");
    assert!(gateway.stop().success());
    let bodies = read(&sandbox, "bodies");
    assert!(bodies.ends_with("second") && !bodies.contains("first"), "{bodies}");
    let expected = json!([
        {"event": "refusal", "status": 401},
        {"event": "refusal", "status": 503, "outcome": "unavailable", "caller": "bob", "server": "sh"},
        {"event": "call", "outcome": "ok", "bytes_in": 6},
    ]);
    assert_lines(&endings(&std::io::read_to_string(&mut reader).unwrap()), expected);
}

#[test]
fn lines_that_are_lost_at_a_stop_are_reported() {
    let oauth =
        ["--oauth", "--public-url", "https://mcp.example", "--session-secret-file", "secret"];
    let (gateway, reader) = behind_fifo(&oauth);
    let app = app::App::new(&gateway);
    close_reader(&gateway.sandbox, reader);
    let code = app.code(ANN, &[]);
    wait_unready(&gateway);
    app::assert_error(app.redeem(&code, &[]).send(), 503, "temporarily_unavailable");
    assert_eq!(gateway.stop().code(), Some(69));
    assert_contains(gateway.log(), "lost 2 lines that could not be written");
}

/// A limit on the size of files cuts a write short and then fails, as a full disk does.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux has prlimit")]
fn a_line_that_a_full_disk_cut_short_is_finished_or_written_again() {
    in_parallel([false, true], |is_emptied| {
        let gateway = audited(&[]);
        let limit = |size: &str| {
            let (pid, size) = (gateway.process.pid().to_string(), format!("--fsize={size}:"));
            assert!(
                Command::new("prlimit").args(["--pid", &pid, &size]).status().unwrap().success()
            );
        };
        let client = gateway.bearer(ANN).modern();
        limit("100");
        client.call("big", json!({}));
        wait_unready(&gateway);
        gateway.wait_log("new calls are refused (audit-log)");
        assert_eq!(read(&gateway.sandbox, LOG).len(), 100);
        assert_refused(&client, json!({"name": "rich"}));
        if is_emptied {
            // Under the lock, as a truncation between the look and the write cannot be seen.
            let file = File::options().write(true).open(gateway.sandbox.path(LOG)).unwrap();
            file.lock().and_then(|()| file.set_len(0)).unwrap();
        }
        limit("unlimited");
        wait_until("/readyz", || gateway.get("/readyz").status == 200);
        client.assert_served();
        let expected = json!([{"name": "big"}, {"name": "rich"}, {"name": "echo"}]);
        assert_lines(&having(&finish(&gateway), json!({"method": "tools/call"})), expected);
    });
}
