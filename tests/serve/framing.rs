//! HTTP/1.1 framing: lengths, chunks, keep-alive and pipelining.

use crate::*;

fn chunked(request: Request, size: usize) -> Vec<u8> {
    let request = request.without("Content-Length").header("Transfer-Encoding", "chunked");
    let mut bytes = request.head();
    for chunk in request.body.unwrap().chunks(size) {
        bytes.extend([format!("{:X};ext=1\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    [&bytes[..], b"0\r\nTrailer: x\r\n\r\n"].concat()
}

#[test]
fn a_chunked_body_is_read_whatever_its_chunks() {
    each(&[], &[], |gateway| {
        let (client, mut conn) = (gateway.legacy(), gateway.connect());
        for size in [1, 7, 4096] {
            conn.write(chunked(echo(&client, "héllo"), size));
            let mut response = conn.response();
            assert_eq!(text(&response.json()), "héllo");
            conn = response.into_conn();
        }
    });
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        for bytes in [echo(&client, "drip").bytes(), chunked(echo(&client, "drip"), 20)] {
            let mut conn = gateway.connect();
            bytes.chunks(1).for_each(|byte| conn.write(byte));
            assert_eq!(text(&conn.response().json()), "drip");
        }
    });
}

#[test]
fn expect_100_continue_is_answered_before_the_body() {
    each(&[], &[], |gateway| {
        let request = echo(&gateway.legacy(), "later").header("Expect", "100-continue");
        let mut conn = gateway.connect();
        conn.write(request.head());
        let interim = conn.response();
        assert_eq!(interim.status, 100);
        let mut conn = interim.into_conn();
        conn.write(request.body.unwrap());
        assert_eq!(text(&conn.response().json()), "later");
    });
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    each(&["--pool", "3"], &[], |gateway| {
        let clients = [gateway.legacy(), gateway.legacy(), gateway.modern(), gateway.legacy()];
        let held = clients[0].post(clients[0].tool_message("hold", json!({"gate": "first"})));
        let mut bytes = held.bytes();
        for n in 0..40 {
            let request = echo(&clients[n % 4], &n.to_string());
            bytes.extend(if n % 3 == 0 { chunked(request, 50) } else { request.bytes() });
        }
        bytes.extend(gateway.request("GET", "/healthz").bytes());
        let mut conn = gateway.connect();
        conn.write(bytes);
        gateway.sandbox.wait_held("first");
        gateway.sandbox.open("first");
        for expected in std::iter::once("first".to_string()).chain((0..40).map(|n| n.to_string())) {
            let mut response = conn.response();
            assert_eq!(text(&response.json()), expected);
            conn = response.into_conn();
        }
        assert_eq!(conn.response().status, 200);
    });
}

#[test]
fn a_connection_is_kept_after_an_event_stream_and_after_a_notification() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let streamed = echo(&client, "a").header("Accept", "text/event-stream").send();
        assert!(streamed.is_stream());
        let notice = client.post(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        let mut accepted = streamed.into_conn().send(&notice);
        assert_eq!((accepted.status, accepted.text().as_str()), (202, ""));
        assert_eq!(text(&accepted.into_conn().send(&echo(&client, "b")).json()), "b");
    });
}

#[test]
fn connection_close_is_honoured_after_the_reply() {
    each(&[], &[], |gateway| {
        let mut response = echo(&gateway.legacy(), "bye").header("Connection", "close").send();
        assert_eq!(text(&response.json()), "bye");
        assert!(response.into_conn().rest().is_empty());
    });
}

#[test]
fn an_http_1_0_client_gets_no_chunks() {
    each(&[], &[], |gateway| {
        for accept in ["application/json", "text/event-stream"] {
            let request = echo(&gateway.legacy(), "old").header("Accept", accept);
            let mut conn = gateway.connect();
            conn.write(String::from_utf8(request.bytes()).unwrap().replace("HTTP/1.1", "HTTP/1.0"));
            let mut response = conn.response();
            assert_eq!(response.header("transfer-encoding"), None);
            assert_eq!(text(&response.json()), "old");
            assert!(response.into_conn().rest().is_empty());
        }
    });
}

#[test]
fn ambiguous_framing_is_refused_and_the_connection_closed() {
    each(&[], &[], |gateway| {
        let request = echo(&gateway.legacy(), "smuggled");
        let unframed = request.clone().without("Content-Length");
        let cases = [
            request.clone().repeat("Content-Length", "3"),
            request.clone().header("Transfer-Encoding", "chunked"),
            request.clone().header("Content-Length", "-1"),
            request.clone().header("Content-Length", "1x"),
            request.clone().repeat("Mcp-Session-Id", "another"),
            request.clone().header("Bad Name", "x"),
            // The body is not in chunks.
            unframed.header("Transfer-Encoding", "chunked"),
        ];
        for case in cases {
            let mut response = case.send();
            assert_eq!(response.status, 400, "{:?}", case.headers);
            assert_eq!(reason(&response.json()), "invalid_request");
            assert!(response.into_conn().rest().is_empty());
        }
        assert!(gateway.sandbox.frames("smuggled").is_empty());
    });
}

#[test]
fn what_is_not_http_gets_400() {
    each(&[], &[], |gateway| {
        let mut conn = gateway.connect();
        conn.write("{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\"}\n\n");
        refused(conn.response(), 400, "invalid_request");
    });
}

#[test]
fn a_head_may_be_nearly_64_kib_and_no_more() {
    each(&[], &[], |gateway| {
        let padded = |size| echo(&gateway.legacy(), "a").header("X-Pad", &"p".repeat(size)).send();
        assert_eq!(text(&padded(63 * 1024).json()), "a");
        assert_eq!(padded(65 * 1024).status, 431);
    });
}

#[test]
fn a_body_cut_short_never_reaches_the_child() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let request = echo(&client, "cut");
        let longer = (request.body.as_ref().unwrap().len() + 1).to_string();
        let mut conn = request.header("Content-Length", &longer).start();
        conn.shut_write();
        assert!(!conn.rest().starts_with(b"HTTP/1.1 200"));
        client.assert_served();
        assert!(gateway.sandbox.frames(r#""cut""#).is_empty());
    });
}

#[test]
fn a_legacy_client_that_has_shut_its_sending_half_gets_its_reply() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let conn = client.post(client.tool_message("hold", json!({"gate": "a"}))).start();
        conn.shut_write();
        gateway.sandbox.wait_held("a");
        client.assert_served();
        gateway.sandbox.open("a");
        assert_eq!(text(&conn.response().json()), "a");
    });
}

#[test]
fn a_response_to_head_has_no_body() {
    each(&[], &[], |gateway| {
        for path in ["/healthz", "/status", "/nowhere"] {
            let reply = gateway.request("HEAD", path).header("Connection", "close").start().rest();
            assert!(reply.ends_with(b"\r\n\r\n"), "{}", String::from_utf8_lossy(&reply));
        }
    });
}

#[test]
fn a_body_sent_to_a_route_that_ignores_it_is_not_taken_for_a_request() {
    each(&[], &[], |gateway| {
        let inner = gateway.request("GET", "/healthz").bytes();
        let mut conn = gateway.request("POST", "/nowhere").body(inner).start();
        let _ =
            conn.try_write(gateway.request("GET", "/absent").header("Connection", "close").bytes());
        let replies = String::from_utf8(conn.rest()).unwrap();
        assert!(
            replies.starts_with("HTTP/1.1 404") && !replies.contains("HTTP/1.1 200"),
            "{replies}"
        );
    });
}

#[test]
fn a_blank_line_after_the_last_request_does_not_cut_a_long_reply_short() {
    let gateway = Gateway::start(&["--threads", "1"], &[]);
    let client = gateway.legacy();
    let request = client.post(client.tool_message("big", json!({"bytes": 500_000})));
    let mut conn = request.header("Connection", "close").start();
    // The child answers in order, so the long reply has been written by the end of these.
    gateway.sandbox.wait_frame("500000");
    (0..2).for_each(|_| client.assert_served());
    conn.write("\r\n");
    assert_eq!(text(&conn.response().json()).len(), 500_000);
}
