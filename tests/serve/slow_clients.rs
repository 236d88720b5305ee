//! A slow client holds up nobody, and is dropped past a bound.

use crate::*;

#[test]
fn a_client_that_does_not_read_its_reply_holds_up_nobody() {
    each(&[], &[], |gateway| {
        let (slow, other) = (gateway.legacy(), gateway.legacy());
        // More than the kernel buffers for a socket.
        let mut call = slow.start_tool("big", json!({"bytes": 6 << 20}));
        assert_eq!(call.response().status, 200);
        other.assert_served();
        slow.assert_served();
        assert_eq!(
            call.response().bytes().iter().filter(|byte| **byte == b'x').count(),
            (6 << 20) + 2
        );
    });
}

#[test]
fn a_stream_that_is_not_read_is_dropped_and_the_child_goes_on() {
    each(&["--max-message", "256KiB"], &[], |gateway| {
        let (slow, other) = (gateway.legacy(), gateway.legacy());
        slow.listen(&["test://a"]);
        other.listen(&[]);
        let pid = other.child_pid();
        let flood = json!({"uri": "test://a", "count": 50, "pad": 200 << 10});
        assert_eq!(other.text("update", flood), "done");
        other.call("change", json!({}));
        assert_eq!(other.notification()["method"], "notifications/tools/list_changed");
        let mut stream = slow.stream.lock().take().unwrap();
        let read: usize = std::iter::from_fn(|| stream.piece()).map(|piece| piece.len()).sum();
        assert!(read < 50 * (200 << 10), "all {read} bytes were kept");
        assert_eq!(slow.child_pid(), pid);
    });
}

#[test]
fn a_client_that_pipelines_and_never_reads_holds_up_nobody() {
    each(&[], &[], |gateway| {
        let (slow, mut conn) = (gateway.legacy(), gateway.connect());
        conn.write(
            slow.post(slow.tool_message("big", json!({"bytes": 1 << 20}))).bytes().repeat(100),
        );
        gateway.sandbox.wait_frame("big");
        for _ in 0..40 {
            slow.assert_served();
        }
        assert!(
            gateway.sandbox.frames("big").len() < 30,
            "replies pile up for a client that reads none"
        );
    });
}

#[test]
fn half_sent_heads_and_bodies_hold_up_nobody() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let bytes = echo(&client, "slow").bytes();
        let cuts = [0, 1, 20, bytes.len() - 100, bytes.len() - 1];
        let stalled = cuts.map(|cut| {
            let mut conn = gateway.connect();
            conn.write(&bytes[..cut]);
            (conn, cut)
        });
        client.assert_served();
        for (mut conn, cut) in stalled {
            conn.write(&bytes[cut..]);
            assert_eq!(text(&conn.response().json()), "slow");
        }
    });
}

#[test]
fn a_stalled_head_or_body_is_dropped_at_its_deadline() {
    each_threads(|threads| {
        with_growing_limit(1, |limit, time| {
            let flags = ["--threads", threads, "--head-timeout", time, "--body-timeout", time];
            let gateway = within(limit, || Gateway::start(&flags, &[]))?;
            let client = within(limit, || gateway.legacy())?;
            let bytes = echo(&client, "slow").bytes();
            let (call, stalled) = within(limit, || {
                let call = client.hold("a");
                let cuts = [(20, "head-timeout"), (bytes.len() - 1, "body-timeout")];
                let stalled = cuts.map(|(cut, setting)| {
                    let mut conn = gateway.connect();
                    conn.write(&bytes[..cut]);
                    (conn, setting)
                });
                gateway.sandbox.wait_held("a");
                (call, stalled)
            })?;
            for (conn, setting) in stalled {
                assert_contains(refused(conn.response(), 408, "slow_client"), setting);
            }
            // Waiting for a reply is not being slow.
            gateway.sandbox.open("a");
            assert_eq!(text(&call.reply()), "a");
            Some(())
        });
    });
}

#[test]
fn connections_that_vanish_are_all_forgotten() {
    each(&["--pool", "2"], &[], |gateway| {
        let clients = [gateway.legacy(), gateway.modern(), gateway.sse()];
        clients.iter().for_each(|client| client.listen(&["test://a"]));
        let mut half = gateway.connect();
        half.write("POST /mcp HT");
        let unread = clients[0].start_tool("big", json!({"bytes": 1 << 20}));
        gateway.sandbox.wait_frame("big");
        drop((half, unread));
        drop(clients);
        wait_until("only our own connection", || gateway.status()["connections"] == 1);
        gateway.wait_status("in_flight", 0);
        assert_eq!(gateway.status()["sessions"], 1, "an SSE session ends with its stream");
    });
}
