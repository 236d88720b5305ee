//! The 2024-11-05 transport: `GET /sse` and `POST /messages`.

use crate::*;

fn endpoint_event(endpoint: &Endpoint) -> String {
    let mut stream = endpoint.get("/sse");
    assert!(stream.is_stream());
    assert_eq!(stream.header("x-accel-buffering"), Some("no"));
    let first = stream.event().unwrap();
    assert_eq!(first.name, "endpoint");
    first.data
}

#[test]
fn the_endpoint_event_keeps_the_route_that_the_client_came_by() {
    let gateway = with_child(LEGACY, &[]);
    assert!(endpoint_event(&gateway).starts_with("/messages?"));
    assert_ne!(endpoint_event(&gateway), endpoint_event(&gateway));
    let own = gateway.at("/servers/scripted-child");
    assert!(endpoint_event(&own).starts_with("/servers/scripted-child/messages?"));
    own.sse().assert_served();
}

#[test]
fn the_endpoint_event_is_right_behind_a_path_prefix() {
    let gateway =
        with_child(LEGACY, &["--public-url", "https://tools.example/pre/fix", "--no-auth"]);
    // Whether or not the proxy strips the prefix.
    for endpoint in [gateway.at(""), gateway.at("/pre/fix")] {
        let url = endpoint_event(&endpoint);
        assert!(
            url.trim_start_matches("https://tools.example").starts_with("/pre/fix/messages?"),
            "{url}"
        );
        endpoint.sse().assert_served();
    }
}

#[test]
fn a_duplicate_id_is_409_only_while_the_first_is_in_flight() {
    each_era(&[], |gateway| {
        let (client, other) = (gateway.sse(), gateway.sse());
        let first = client.hold("a");
        let mut again = client.tool_message("echo", json!({"text": "again"}));
        again["id"] = first.id.clone();
        assert_eq!(reason(&refused(client.post(&again), 409, -31010)), "duplicate_id");
        assert_eq!(text(&other.send(again.clone()).reply()), "again");
        gateway.sandbox.open("a");
        assert_eq!(text(&first.reply()), "a");
        assert_eq!(text(&client.send(again).reply()), "again");
    });
}

#[test]
fn a_bad_post_is_refused_on_its_own_connection_and_the_stream_goes_on() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.sse();
    refused(client.post("{"), 400, -32700);
    let ping = client.post(client.message("ping", json!({})));
    assert_eq!(ping.clone().target("/messages").send().status, 400);
    let unknown = format!("{}A", ping.target);
    assert_eq!(reason(&refused(ping.target(&unknown), 404, -31008)), "unknown_session");
    client.assert_served();
}

#[test]
fn closing_the_stream_ends_the_session_and_cancels_its_calls() {
    each_era(&[], |gateway| {
        let client = gateway.sse();
        let _call = client.hold("never");
        gateway.sandbox.wait_held("never");
        client.stream.lock().take();
        gateway.sandbox.wait_received(CANCELLED, 1);
        refused(client.post(client.message("ping", json!({}))), 404, -31008);
    });
}

#[test]
fn a_crash_fails_the_call_and_keeps_the_stream() {
    each_era(&[], |gateway| {
        let client = gateway.sse();
        assert_eq!(reason(&client.call("crash", json!({}))), "child_exited");
        client.assert_served();
    });
}

#[test]
fn a_cancelled_call_gets_no_reply_and_frees_its_id() {
    let gateway = with_child(LEGACY, &[]);
    let client = gateway.sse();
    let mut call = client.hold("never");
    gateway.sandbox.wait_held("never");
    call.cancel();
    let mut again = client.tool_message("echo", json!({"text": "again"}));
    again["id"] = call.id;
    assert_eq!(text(&client.send(again).reply()), "again");
}

#[test]
fn a_quiet_stream_gets_keep_alives_and_a_last_event_says_why_it_ends() {
    let gateway = with_child(LEGACY, &["--keepalive", "100ms"]);
    let mut stream = gateway.sse().stream.lock().take().unwrap();
    assert_eq!(stream.event().unwrap().name, ":");
    assert!(gateway.stop().success());
    let last = std::iter::from_fn(|| stream.event()).last().unwrap();
    assert_eq!(last.name, "error");
    assert_contains(last.data, "draining");
    assert!(stream.is_complete());
}
