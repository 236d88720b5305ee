//! Timeouts fall on the right calls: not on input that waited while standpipe was stopped, as when
//! a laptop sleeps, but surely on a call whose client may have gone.

use std::time::{Duration, Instant};

use super::*;

/// Leaves a stopped gateway so for longer than `limit`, and only then runs `send`. So when it goes
/// on, it learns of its deadlines before it learns of the input.
fn while_stopped(gateway: &Gateway, limit: Duration, send: impl FnOnce()) {
    let start = Instant::now();
    wait_until("the deadlines to pass", || start.elapsed() > limit * 5 / 4);
    send();
    gateway.process.signal(Signal::CONT);
}

#[test]
fn a_head_or_body_that_has_arrived_is_not_timed_out() {
    with_growing_limit(1, |limit, time| {
        let flags = ["--threads", "1", "--head-timeout", time, "--body-timeout", time];
        let gateway = within(limit, || Gateway::start(&flags, &[]))?;
        let client = gateway.modern();
        let bytes = client.post(client.tool_message("echo", json!({"text": "in time"}))).bytes();
        let mut conns = within(limit, || {
            let conns = [0, 20, bytes.len() - 1].map(|cut| {
                let mut conn = gateway.connect();
                conn.write(&bytes[..cut]);
                (conn, cut)
            });
            client.assert_served();
            gateway.process.signal(Signal::STOP);
            conns
        })?;
        while_stopped(&gateway, limit, || {
            conns.iter_mut().for_each(|(conn, cut)| conn.write(&bytes[*cut..]));
        });
        for (conn, _) in conns {
            assert_eq!(text(&conn.response().json()), "in time");
        }
        Some(())
    });
}

#[test]
fn an_envelopes_body_or_output_that_has_arrived_is_not_timed_out() {
    let script = r"echo >>began; until [ -e go ]; do sleep 0.02; done
        printf 'HTTP/1.1 200 OK\r\n\r\nin time'; echo >>wrote; cat >/dev/null";
    with_growing_limit(1, |limit, time| {
        let sandbox = Sandbox::new();
        let flags = ["--threads", "1", "--envelope", "--timeout", time, "--body-timeout", time];
        let gateway = sandbox.serve(&[&flags[..], &["--", "sh", "-c", script]].concat());
        let lines = |file| std::fs::read(sandbox.path(file)).unwrap_or_default().len();
        let request = gateway.request("POST", "/").body("ab");
        let (whole, mut partial) = within(limit, || {
            let conns = (request.start(), unfinished(&gateway, &request));
            gateway.wait_status("in_flight", 2);
            wait_until("both children", || lines("began") >= 2);
            gateway.status();
            gateway.process.signal(Signal::STOP);
            conns
        })?;
        while_stopped(&gateway, limit, || {
            partial.write("b");
            sandbox.open("go");
            wait_until("the output", || lines("wrote") >= lines("began"));
        });
        within(limit, || {
            assert_eq!([whole, partial].map(|conn| conn.response().text()), ["in time"; 2]);
        })
    });
}

#[test]
fn progress_does_not_keep_a_call_alive_for_a_client_that_may_have_left() {
    let gateway = Gateway::start(&["--timeout", "2s"], &[]);
    let client = gateway.legacy();
    let mut call = client.tool_message("progress", json!({"count": 100_000, "ms": 20}));
    call["params"]["_meta"] = json!({"progressToken": 1});
    let conn = client.post(call).header("Accept", "application/json").start();
    conn.shut_write();
    assert_eq!(reason(&conn.response().json()), "timeout");
}
