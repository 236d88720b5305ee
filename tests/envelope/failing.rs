//! `serve --envelope` with children and clients that fail.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;
use crate::{OK, READ_HEAD, SECRET, gate, pid_in, serve};

#[test]
fn a_bad_head_gives_502_and_is_quoted_nowhere() {
    for (script, cause) in [
        ("exec cat", "no status line"),
        ("line=$(grep X-Key); yes \"$line\"", "longer than 64 KiB"),
        (r"printf 'HTTP/1.1 200 OK\r\n'; grep X-Key", "before its head"),
        ("cat >/dev/null; exit 3", "before its head"),
    ] {
        let gateway = serve(&Sandbox::new(), &["--log-level", "debug", "--access-log"], script);
        for _ in 0..2 {
            let mut response = gateway.request("GET", "/").header("X-Key", SECRET).send();
            response.assert_status(502);
            assert_contains(response.text(), cause);
            assert!(!response.text().contains(SECRET));
        }
        let status = gateway.status();
        gateway.stop();
        assert!(!format!("{status}{}", gateway.log()).contains(SECRET));
    }
}

#[test]
fn silence_gives_504_and_the_child_is_killed() {
    let sandbox = Sandbox::new();
    let gateway =
        serve(&sandbox, &["--timeout", "1s"], "trap '' TERM; sleep 600 & echo $! >pid; wait");
    let grandchild = pid_in(&sandbox, "pid");
    let mut response = gateway.get("/");
    response.assert_status(504);
    assert_contains(response.text(), "timeout");
    wait_gone(grandchild);
}

#[test]
fn a_child_that_fails_in_mid_body_aborts_the_response() {
    for failure in ["exit 1", "kill -9 $$", "exec >&-; sleep 0.1; exit 1", "sleep 600"] {
        let sandbox = Sandbox::new();
        let head = r"printf 'HTTP/1.1 200 OK\nContent-Length: 4\n\nhalf'";
        let script =
            format!("{head}; echo $$ >pid; cat >/dev/null; {}; {failure}", gate(&sandbox, "go"));
        let timeout = if failure == "sleep 600" { "2s" } else { "10m" };
        let gateway = serve(&sandbox, &["--timeout", timeout], &script);
        pid_in(&sandbox, "pid");
        let mut response = gateway.get("/");
        assert_eq!(response.piece().unwrap(), b"half");
        sandbox.open("go");
        assert!(!response.is_complete(), "{failure}");
    }
}

#[test]
fn an_aborted_response_to_http_1_0_ends_in_a_reset() {
    let sandbox = Sandbox::new();
    let gateway =
        serve(&sandbox, &[], &format!("cat >/dev/null; {OK}; {}; exit 1", gate(&sandbox, "go")));
    let mut socket = TcpStream::connect(gateway.host()).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    write!(socket, "GET / HTTP/1.0\r\nHost: {}\r\n\r\n", gateway.host()).unwrap();
    socket.read_exact(&mut [0; 12]).unwrap();
    sandbox.open("go");
    assert_eq!(
        socket.read_to_end(&mut Vec::new()).unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );
}

#[test]
fn a_client_that_leaves_ends_its_child() {
    for reply in [":", OK] {
        let sandbox = Sandbox::new();
        let gateway =
            serve(&sandbox, &[], &format!("cat >/dev/null; {reply}; echo $$ >pid; exec sleep 600"));
        let conn = gateway.request("GET", "/").start();
        let child = pid_in(&sandbox, "pid");
        drop(conn);
        wait_gone(child);
    }
}

#[test]
fn an_upload_that_is_cut_short_never_looks_whole_to_the_child() {
    let cases = [
        ("Content-Length: 100", "part", true),
        ("Transfer-Encoding: chunked", "4\r\npart\r\n", true),
        ("Transfer-Encoding: chunked", "4\r\npart\r\nnot a size\r\n", false),
    ];
    for (framing, body, leave) in cases {
        let sandbox = Sandbox::new();
        let script = format!("{READ_HEAD}; echo $$ >pid; while read -r line; do :; done; : >whole");
        let gateway = serve(&sandbox, &[], &script);
        let mut conn = gateway.connect();
        conn.write(format!("POST / HTTP/1.1\r\nHost: {}\r\n{framing}\r\n\r\n", gateway.host()));
        let child = pid_in(&sandbox, "pid");
        conn.write(body);
        if leave {
            drop(conn);
        } else {
            assert_eq!(conn.response().status, 400);
        }
        wait_gone(child);
        assert!(!sandbox.dir().join("whole").exists(), "{body:?}");
    }
}

#[test]
fn a_grandchild_that_holds_stdout_does_not_hold_the_response() {
    let sandbox = Sandbox::new();
    let gateway = serve(
        &sandbox,
        &[],
        &format!("cat >/dev/null; sleep 600 & echo $! >pid; {OK}; printf done"),
    );
    assert_eq!(gateway.get("/").text(), "done");
    wait_gone(pid_in(&sandbox, "pid"));
}

#[test]
fn a_child_that_answers_and_exits_before_any_request_still_serves() {
    let sandbox = Sandbox::new();
    let gateway = serve(&sandbox, &[], &format!("echo $$ >pid; {OK}; printf static"));
    wait_gone(pid_in(&sandbox, "pid"));
    (0..5).for_each(|_| assert_eq!(gateway.get("/").text(), "static"));
}

#[test]
fn a_child_that_keeps_failing_before_any_request_is_unready_until_one_lasts() {
    let sandbox = Sandbox::new();
    let script = format!("[ -e '{}' ] || exit 3; cat >/dev/null; {OK}", sandbox.path("mended"));
    let gateway = sandbox.launch(sandbox.serve_command(&["--envelope", "--", "sh", "-c", &script]));
    wait_until("/readyz to fail", || gateway.get("/readyz").status == 503);
    let server = || gateway.status()["servers"][0].clone();
    wait_until("the back-off", || server()["state"] == "waiting");
    assert_contains(&server()["last_error"], "exit status 3");

    sandbox.open("mended");
    wait_until("/readyz to recover with no request", || gateway.get("/readyz").status == 200);
    gateway.get("/").assert_status(200);
}
