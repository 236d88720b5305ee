//! `max-buffered` on sockets: bodies, heads and unread streams.

use super::*;

const MIB: usize = 1 << 20;

fn buffered(endpoint: &Endpoint) -> usize {
    endpoint.status()["buffered_bytes"].as_u64().unwrap() as usize
}

/// A call of about this size. Space costs the child little to read, and counts like any other byte.
fn padded(client: &Client, bytes: usize) -> Request {
    let call = client.tool_message("echo", json!({"text": "large"})).to_string();
    client.post(call.replacen(',', &format!(",{}", " ".repeat(bytes)), 1))
}

fn chunked(request: Request) -> Vec<u8> {
    let body = request.body.clone().unwrap();
    let head = request.without("Content-Length").header("Transfer-Encoding", "chunked").head();
    [&head, format!("{:x}\r\n", body.len()).as_bytes(), &body, b"\r\n0\r\n\r\n"].concat()
}

#[test]
fn a_large_body_waits_for_a_stalled_one_to_give_way_and_small_calls_go_on() {
    let gateway = Gateway::start(&["--max-buffered", "8MiB", "--threads", "2"], &[]);
    let client = gateway.legacy();
    let mut stalled = unfinished(&gateway, &padded(&client, 5 * MIB));
    wait_until("the body to be charged", || buffered(&gateway) > 5 * MIB);
    client.assert_served();

    assert_eq!(text(&padded(&client, 2 * MIB).send().json()), "large");
    stalled.write("}");
    assert_refused(stalled.response(), 503, "max-buffered");
    gateway.wait_log("bytes (max-buffered)");
    wait_until("the memory to be given back", || buffered(&gateway) < MIB);
}

#[test]
fn a_head_alone_claims_nothing() {
    let gateway = Gateway::start(&["--max-buffered", "8MiB"], &[]);
    let client = gateway.modern();
    let request = padded(&client, 5 * MIB).header("Expect", "100-continue");
    let _heads = [(); 8].map(|()| {
        let mut conn = gateway.connect();
        conn.write([&request.head()[..], b"{"].concat());
        conn.response().into_conn()
    });
    assert!(buffered(&gateway) < MIB);
    assert_eq!(text(&padded(&client, 5 * MIB).send().json()), "large");
}

#[test]
fn bodies_that_do_not_fit_together_take_turns() {
    let gateway = Gateway::start(&["--max-buffered", "4MiB", "--threads", "2"], &[]);
    let client = gateway.legacy();
    // They are no JSON, so each is answered once it is whole, and none reaches the child's queue.
    let request = client.post("x".repeat(MIB));
    in_parallel(0..8, |_| assert_eq!(reason(&request.send().json()), "invalid_json"));
}

#[test]
fn half_read_chunked_bodies_do_not_wait_for_each_other_for_ever() {
    let gateway = Gateway::start(&["--max-buffered", "6MiB", "--body-timeout", "1h"], &[]);
    let bytes = chunked(gateway.legacy().post("x".repeat(5 * MIB / 2)));
    let (early, late) = bytes.split_at(3 * MIB / 2);
    let conns = [(); 2].map(|()| {
        let mut conn = gateway.connect();
        conn.write(early);
        conn
    });
    let finish = |mut conn: Conn| {
        conn.write(late);
        conn.response().status
    };
    let statuses = std::thread::scope(|scope| {
        conns.map(|conn| scope.spawn(move || finish(conn))).map(|thread| thread.join().unwrap())
    });
    assert!(matches!(statuses, [400, 400 | 503] | [503, 400]), "{statuses:?}");
}

#[test]
fn the_caller_who_holds_most_gives_way_to_another() {
    let gateway = guarded(&["--max-buffered", "8MiB", "--threads", "2"], &[]);
    let (ann, bob) = (gateway.bearer(ANN), gateway.bearer(BOB));
    let greedy = unfinished(&bob, &padded(&bob.legacy(), 11 * MIB / 2));
    wait_until("the body to be charged", || buffered(&ann) > 5 * MIB);
    assert_eq!(text(&padded(&ann.legacy(), 3 * MIB).send().json()), "large");
    assert_refused(greedy.response(), 503, "max-buffered");
}

#[test]
fn a_body_that_finds_no_room_in_time_gets_a_503_that_its_client_can_read() {
    with_growing_limit(1, |limit, time| {
        let gateway = guarded(&["--max-buffered", "16MiB", "--body-timeout", time], &[]);
        let (ann, bob) = (gateway.bearer(ANN).legacy(), gateway.bearer(BOB).legacy());
        let _deaf = ann.start_tool("deaf", json!({"gate": "a"}));
        gateway.sandbox.wait_held("a");
        let (held, refused) = (padded(&ann, 6 * MIB), padded(&bob, 11 * MIB).bytes());
        let _held = within(limit, || {
            let held = held.start();
            gateway.bearer(ANN).wait_status("in_flight", 2);
            held
        })?;
        within(2 * limit, || {
            let mut conn = gateway.connect();
            conn.write(refused);
            assert_refused(conn.response(), 503, "max-buffered");
        })
    });
}

#[test]
fn a_body_that_could_never_fit_is_refused_at_once() {
    let gateway = Gateway::start(&["--max-buffered", "1MiB"], &[]);
    let request = padded(&gateway.legacy(), MIB);
    for bytes in [request.bytes(), chunked(request)] {
        let mut conn = gateway.connect();
        conn.write(bytes);
        assert_refused(conn.response(), 413, "max-buffered");
    }
}

#[test]
fn one_message_for_many_unread_streams_cannot_pass_the_limit() {
    // A Unix socket, since the kernel would hold megabytes for each TCP connection.
    let flags = ["--listen", "unix:socket", "--max-buffered", "8MiB", "--threads", "2"];
    let gateway = Gateway::start(&flags, &[]);
    let unread = [(); 20].map(|()| gateway.legacy());
    unread.iter().for_each(|client| client.listen(&["test://a"]));
    let innocent = gateway.legacy();
    innocent.listen(&[]);

    let update = json!({"uri": "test://a", "pad": MIB});
    assert_eq!(innocent.text("update", update), "done");
    assert!(buffered(&gateway) <= 8 * MIB);
    gateway.wait_log("bytes (max-buffered)");
    innocent.call("change", json!({}));
    assert_eq!(innocent.notification()["method"], "notifications/tools/list_changed");
    let whole = unread.iter().filter(|client| client.read().is_some()).count();
    assert!(whole < 10, "{whole} were kept");
}

#[test]
fn strangers_unfinished_heads_are_dropped_and_callers_are_served() {
    let flags = ["--max-buffered", "1MiB", "--head-timeout", "1h", "--threads", "2"];
    let gateway = guarded(&flags, &[]);
    let head = format!("POST /mcp HTTP/1.1\r\nX-Long: {}", "x".repeat(60_000));
    let _heads = [(); 200].map(|()| {
        let mut conn = gateway.connect();
        conn.write(&head);
        conn
    });
    gateway.wait_log("bytes (max-buffered)");
    let ann = gateway.bearer(ANN);
    wait_until("the heads to be within the limit", || buffered(&ann) < MIB);
    ann.legacy().assert_served();
}

#[test]
fn the_limit_and_its_use_are_in_the_metrics() {
    let gateway = Gateway::start(&["--max-buffered", "2MiB"], &[]);
    assert_eq!(gateway.status()["buffered_limit_bytes"], 2 * MIB);
    let page = gateway.get("/metrics").text();
    assert_contains(&page, "\nstandpipe_buffered_limit_bytes 2097152\n");
    assert_contains(&page, &format!("\nstandpipe_buffered_bytes {}\n", buffered(&gateway)));
}
