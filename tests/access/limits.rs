//! The rate, the caps on connections and sessions, and the deadlines for slow clients.

use std::time::Instant;

use crate::*;

/// Sends requests, each on a new connection, until one is past the rate. They go ten at a time,
/// so that slow replies cannot keep them under it.
#[track_caller]
fn exhaust(request: &Request) -> Response {
    let conns = (0..200).flat_map(|_| [(); 10].map(|()| request.start()));
    let past = conns.map(Conn::response).find(|response| response.status == 429);
    past.expect("no request was past the rate")
}

#[test]
fn the_rate_is_one_allowance_however_many_loops_there_are() {
    let gateway = guarded(&["--rate", "5/s", "--threads", "8"], &[]);
    let request = gateway.bearer(ANN).request("GET", "/status");
    let start = Instant::now();
    let conns: Vec<Conn> = (0..80).map(|_| request.start()).collect();
    let statuses: Vec<u16> = conns.into_iter().map(|conn| conn.response().status).collect();
    let most = 5 + (start.elapsed().as_secs_f64() * 5.0).ceil() as usize;
    let served = statuses.iter().filter(|&&status| status == 200).count();
    assert!((5..=most).contains(&served), "{served} served, of at most {most}");
    assert!(statuses.iter().all(|status| [200, 429].contains(status)));
}

#[test]
fn a_caller_past_the_rate_is_told_to_wait_and_holds_up_nobody() {
    let gateway = guarded(&["--rate", "2/s"], &[]);
    let call = |token| echo(&gateway.bearer(token).modern(), "hi");
    let response = exhaust(&call(ANN));
    assert_eq!(response.header("retry-after"), Some("1"));
    assert_contains(refused(response, 429, "rate_limited"), "--rate");
    exhaust(&call("a-wrong-token"));

    assert_eq!([call(BOB).send().status, call(BOB).send().status], [200, 200]);
    assert!((0..10).all(|_| gateway.get("/readyz").status == 200));
    wait_until("the allowance to return", || call(ANN).send().status == 200);
}

#[test]
fn a_batch_counts_as_its_length() {
    in_parallel([Via::Http, Via::Sse], |via| {
        let gateway = guarded(&["--rate", "20/s"], &[]);
        let client = gateway.bearer(ANN).client(via, "2025-03-26", json!({}));
        let batch = |length| {
            let pings: Value = (0..length).map(|_| client.message("ping", json!({}))).collect();
            client.post(pings)
        };
        let too_long = batch(21).send();
        assert_eq!(too_long.header("retry-after"), None);
        assert_contains(refused(too_long, 429, "rate_limited"), "longer than the 20 requests");

        let start = Instant::now();
        let statuses = [(); 6].map(|()| batch(15).send().status);
        let most = 20 + (start.elapsed().as_secs_f64() * 20.0).ceil() as usize;
        let served = 15 * statuses.iter().filter(|&&status| status != 429).count();
        assert!((15..=most).contains(&served), "{served} served, of at most {most}");
    });
}

#[test]
fn without_tokens_the_rate_is_by_address_whatever_a_header_claims() {
    let gateway = Gateway::start(&["--rate", "1/s", "--no-auth"], &[]);
    let from = |n| gateway.header("X-Forwarded-For", &format!("192.0.2.{n}"));
    let conns: Vec<Conn> = (0..250).map(|n| from(n).request("GET", "/status").start()).collect();
    assert!(conns.into_iter().any(|conn| conn.response().status == 429));
}

#[test]
fn past_max_connections_a_client_gets_503_until_one_closes() {
    let gateway = Gateway::start(&["--max-connections", "4", "--threads", "3"], &[]);
    let open = || Some(gateway.get("/sse")).filter(|stream| stream.status == 200);
    let mut streams: Vec<Response> = (0..4).map(|_| wait_for("a stream", open)).collect();
    for _ in 0..6 {
        let response = initialize(&gateway).send();
        assert!(response.header("retry-after").is_some());
        assert_contains(refused(response, 503, "overloaded"), "max-connections");
    }
    streams.pop();
    wait_until("room", || initialize(&gateway).send().status == 200);
}

#[test]
fn past_max_sessions_a_client_gets_503_while_none_is_idle() {
    let gateway = Gateway::start(&["--max-sessions", "3", "--threads", "4"], &[]);
    let mut busy = vec![gateway.legacy(), gateway.legacy(), gateway.sse()];
    busy.iter().for_each(|client| client.listen(&[]));
    for request in std::iter::repeat_n([initialize(&gateway), gateway.request("GET", "/sse")], 4) {
        for response in request.map(|request| request.send()) {
            assert!(response.header("retry-after").is_some(), "{}", response.status);
            assert_contains(refused(response, 503, "overloaded"), "max-sessions");
        }
    }
    gateway.modern().assert_served();
    busy.iter().for_each(Client::assert_served);
    busy.pop();
    wait_until("room", || initialize(&gateway).send().status == 200);
}

#[test]
fn an_idle_session_makes_room_and_is_taken_up_again() {
    let gateway = Gateway::start(&["--max-sessions", "2", "--threads", "4"], &[]);
    let clients: Vec<Client> = (0..12).map(|_| gateway.legacy()).collect();
    clients.iter().for_each(Client::assert_served);
    wait_until("at most two sessions", || gateway.status()["sessions"].as_u64().unwrap() <= 2);
}

/// Asserts that the gateway hangs up, with a 408 if it says anything.
#[track_caller]
fn assert_cut_off(conn: &mut Conn) {
    let said = String::from_utf8(conn.rest()).unwrap();
    assert!(said.is_empty() || said.starts_with("HTTP/1.1 408"), "{said}");
}

#[test]
fn a_head_that_never_ends_is_cut_off_however_it_trickles() {
    with_growing_limit(1, |limit, time| {
        let gateway = within(limit, || Gateway::start(&["--head-timeout", time], &[]))?;
        let [mut silent, mut trickling, mut reused] = within(limit, || {
            let (silent, mut trickling) = (gateway.connect(), gateway.connect());
            let mut reused = gateway.get("/healthz").into_conn();
            reused.write("POST /mcp HTTP/1.1\r\n");
            trickling.write("POST /mcp HTTP/1.1\r\nX-Slow: ");
            [silent, trickling, reused]
        })?;
        wait_until("the trickle to be cut off", || trickling.try_write("a").is_err());
        for conn in [&mut silent, &mut trickling, &mut reused] {
            assert_cut_off(conn);
        }
        Some(())
    });
}

#[test]
fn a_body_that_stalls_is_cut_off_and_never_run() {
    let gateway = Gateway::start(&["--body-timeout", "1s"], &[]);
    let client = gateway.legacy();
    let whole = echo(&client, "stalled");
    let chunked = whole.clone().without("Content-Length").header("Transfer-Encoding", "chunked");
    let body = whole.body.clone().unwrap();
    let size = format!("{:x}\r\n", body.len()).into_bytes();
    let starts = [
        [whole.head(), body[..body.len() - 1].to_vec()].concat(),
        [chunked.head(), size, body].concat(),
    ];
    let conns = starts.map(|start| {
        let mut conn = gateway.connect();
        conn.write(start);
        conn
    });
    client.assert_served();
    for conn in conns {
        assert_contains(refused(conn.response(), 408, "slow_client"), "body-timeout");
    }
    assert!(gateway.sandbox.frames("stalled").is_empty());
}

#[test]
fn the_deadlines_spare_a_slow_call_and_an_open_stream() {
    with_growing_limit(1, |limit, time| {
        let flags = ["--head-timeout", time, "--body-timeout", time];
        let gateway = within(limit, || Gateway::start(&flags, &[]))?;
        let client = within(limit, || gateway.sse())?;
        let modern = gateway.modern();
        let (call, _) = within(limit, || (modern.hold("gate"), gateway.sandbox.wait_held("gate")))?;
        // A connection opened after them is the clock.
        assert_cut_off(&mut gateway.connect());
        gateway.sandbox.open("gate");
        assert_eq!(text(&call.reply()), "gate");
        within(limit, || client.assert_served())
    });
}
