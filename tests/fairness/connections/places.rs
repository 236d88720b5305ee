//! Who gives way at `max-connections`.

use super::*;

fn stream(endpoint: &Endpoint) -> Response {
    wait_for("a stream", || Some(endpoint.get("/sse")).filter(|stream| stream.status == 200))
}

#[test]
fn connections_with_no_token_give_way_to_a_caller() {
    let gateway =
        guarded(&["--max-connections", "4", "--head-timeout", "1h", "--threads", "3"], &[]);
    let ann = gateway.bearer(ANN);
    let established = ann.sse();
    let mut silent = gateway.connect();
    let _refused = [(); 3].map(|()| gateway.get("/status").into_conn());
    let _streams = [(); 2].map(|()| {
        let stream = ann.get("/sse");
        assert_eq!(stream.status, 200);
        stream
    });
    assert!(silent.rest().is_empty());
    established.assert_served();
    gateway.wait_log("connections to make room among 4 (max-connections");
}

#[test]
fn the_caller_with_most_connections_gives_way_until_they_are_level() {
    let gateway = guarded(&["--max-connections", "4", "--threads", "3"], &[]);
    let (ann, bob) = (gateway.bearer(ANN), gateway.bearer(BOB));
    let [mut oldest, _second, _third, _fourth] = [(); 4].map(|()| stream(&bob));
    assert_refused(bob.get("/sse"), 503, "max-connections");
    let streams = [(); 2].map(|()| ann.get("/sse"));
    assert!(streams.iter().all(|stream| stream.status == 200));
    assert!(!oldest.is_complete());
    for caller in [ann, bob] {
        assert_refused(caller.get("/sse"), 503, "max-connections");
    }
}

#[test]
fn without_tokens_an_idle_connection_gives_way_and_a_stream_does_not() {
    let gateway = Gateway::start(&["--max-connections", "2", "--threads", "2"], &[]);
    let _stream = stream(&gateway);
    let status = || Some(gateway.get("/status")).filter(|response| response.status == 200);
    let mut idle = wait_for("a place", status).into_conn();
    let _second = stream(&gateway);
    assert!(idle.rest().is_empty());
    assert_refused(gateway.get("/sse"), 503, "max-connections");
}
