//! Who loses a session under `max-sessions` and `max-buffered`.

use super::*;

fn initialize(endpoint: &Endpoint, pad: usize) -> Response {
    let client = Client::new(Via::Http, LEGACY, json!({"experimental": {"pad": "x".repeat(pad)}}));
    endpoint.post("/mcp", client.message("initialize", client.initialize_params())).send()
}

#[test]
fn a_caller_who_opens_many_sessions_loses_its_own() {
    let gateway = guarded(&["--max-sessions", "3", "--mode", "session"], &[]);
    let ann = gateway.bearer(ANN).legacy();
    let child = ann.child_pid();
    (0..4).for_each(|_| drop(gateway.bearer(BOB).legacy()));
    assert_eq!(ann.child_pid(), child);
    assert_contains(gateway.wait_log("evicted"), r#"an idle session of "bob" (max-sessions)"#);
}

#[test]
fn streams_that_fill_max_sessions_do_not_lock_another_caller_out() {
    for threads in ["1", "2"] {
        let gateway = guarded(&["--max-sessions", "3", "--pool", "2", "--threads", threads], &[]);
        let (ann, bob) = (gateway.bearer(ANN), gateway.bearer(BOB));
        let streams = [bob.sse(), bob.sse(), bob.sse()];
        assert_refused(&initialize(&bob, 0).json(), "overloaded", "max-sessions");
        let served = ann.legacy();
        served.assert_served();
        assert_contains(gateway.wait_log("evicted"), r#"a busy session of "bob""#);
        assert_refused(&initialize(&bob, 0).json(), "overloaded", "max-sessions");
        assert_eq!(ann.status()["sessions"], streams.len());
    }
}

#[test]
fn an_evicted_merged_session_that_had_a_child_is_not_resumed_without_it() {
    let gateway =
        serve_one(&["--max-sessions", "1", "--threads", "1"], &[], json!({"mode": "session"}));
    let first = gateway.bearer(ANN).legacy();
    first.call("a__echo", json!({}));
    gateway.bearer(ANN).legacy();
    assert_eq!(first.start_tool("a__echo", json!({})).outcome().0, 404);
}

#[test]
fn an_expired_merged_session_that_had_a_child_is_not_resumed_without_it() {
    retry_if_slower_than(std::time::Duration::from_secs(1), || {
        let gateway = serve_one(&["--session-idle", "1s"], &[], json!({"mode": "session"}));
        let client = gateway.bearer(ANN).legacy();
        wait_gone(parsed(&client.call("a__about", json!({})))["pid"].as_u64().unwrap() as u32);
        assert_eq!(client.start_tool("a__echo", json!({})).outcome().0, 404);
    });
}

#[test]
fn the_calls_of_an_evicted_stream_fail_before_it_ends() {
    let gateway = guarded(&["--max-sessions", "2", "--threads", "1"], &[]);
    let streams = [gateway.bearer(BOB).sse(), gateway.bearer(BOB).sse()];
    let call = streams[0].hold("g");
    gateway.sandbox.wait_held("g");
    gateway.bearer(ANN).legacy().assert_served();
    assert_refused(&call.reply(), "overloaded", "max-sessions");
    gateway.sandbox.wait_received("notifications/cancelled", 1);
}

const SMALL_BUDGET: [&str; 6] =
    ["--max-buffered", "1MiB", "--max-message", "256KiB", "--threads", "1"];

#[test]
fn large_sessions_past_a_callers_share_evict_its_own_idle_ones() {
    let gateway = guarded(&SMALL_BUDGET, &[]);
    let (ann, bob) = (gateway.bearer(ANN), gateway.bearer(BOB));
    let served = ann.legacy();
    (0..40).for_each(|_| initialize(&bob, 50_000).assert_status(200));
    assert!(ann.status()["sessions"].as_u64().unwrap() <= 21);
    assert_contains(gateway.wait_log("evicted"), r#""bob" (max-buffered)"#);
    served.assert_served();
}

#[test]
fn subscriptions_past_a_callers_share_are_refused_until_it_drops_some() {
    let gateway = guarded(&SMALL_BUDGET, &[]);
    let bob = gateway.bearer(BOB).legacy();
    let uri = |n: usize| json!({"uri": format!("test://{n:08000}")});
    let is_refused = |&n: &usize| bob.request("resources/subscribe", uri(n)).get("error").is_some();
    let first = (0..40).find(is_refused).expect("no refusal");
    assert_refused(&bob.request("resources/subscribe", uri(first)), "overloaded", "max-buffered");
    gateway.bearer(ANN).legacy().result("resources/subscribe", uri(0));
    (0..4).for_each(|n| drop(bob.result("resources/unsubscribe", uri(n))));
    bob.result("resources/subscribe", uri(first));

    let uris: Vec<_> = (0..24).map(|n| uri(n)["uri"].clone()).collect();
    let listen = json!({"notifications": {"resourceSubscriptions": uris}});
    let reply = gateway.bearer(BOB).modern().request("subscriptions/listen", listen);
    assert_refused(&reply, "overloaded", "max-buffered");
}

#[test]
fn a_callers_sessions_give_way_to_another_who_needs_the_memory() {
    let gateway = guarded(&SMALL_BUDGET, &[]);
    let (ann, bob) = (gateway.bearer(ANN).legacy(), gateway.bearer(BOB));
    (0..40).for_each(|_| initialize(&bob, 50_000).assert_status(200));
    for n in 0..6 {
        let uri = json!({"uri": format!("test://{n:08000}")});
        wait_until("room", || {
            ann.request("resources/subscribe", uri.clone())["result"].is_object()
        });
    }
}

/// The servers `a` and `b`, each on a loop of its own.
fn two_loops() -> Gateway {
    let sandbox = with_tokens();
    let servers = json!({"a": sandbox.entry(&[]), "b": sandbox.entry(&[])});
    let flags = ["--max-buffered", "4MiB", "--max-message", "1MiB", "--threads", "2"];
    serve_merged(sandbox, &flags, servers)
}

#[test]
fn idle_sessions_on_one_loop_make_room_for_new_ones_on_another() {
    let gateway = two_loops();
    let (a, b) = (gateway.bearer(BOB).at("/servers/a"), gateway.bearer(BOB).at("/servers/b"));
    (0..200).for_each(|_| initialize(&b, 25_000).assert_status(200));
    // Each has a stream, so none of them can make room for the next.
    let listening = |_| {
        let client =
            a.client(Via::Http, LEGACY, json!({"experimental": {"pad": "x".repeat(25_000)}}));
        client.listen(&[]);
        client
    };
    (0..20).map(listening).collect::<Vec<_>>().iter().for_each(Client::assert_served);
}

#[test]
fn idle_sessions_on_any_loop_give_way_before_those_with_streams() {
    for (flooded, quiet) in [("/servers/a", "/servers/b"), ("/servers/b", "/servers/a")] {
        let gateway = two_loops();
        let (ann, bob) = (gateway.bearer(ANN).at(quiet), gateway.bearer(BOB));
        let streams = [bob.at(quiet).sse(), bob.at(quiet).sse()];
        (0..200).for_each(|_| initialize(&bob.at(flooded), 25_000).assert_status(200));
        let ann = ann.legacy();
        for n in 0..12 {
            let uri = json!({"uri": format!("test://{n:08000}")});
            wait_until("room", || {
                ann.request("resources/subscribe", uri.clone())["result"].is_object()
            });
        }
        streams.iter().for_each(Client::assert_served);
    }
}
