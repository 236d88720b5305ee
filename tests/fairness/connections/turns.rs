//! Whose requests a loop serves first, when many have come at once.

use super::*;

/// The texts of the calls in the order that the child got them. They are sent while the gateway is
/// stopped, each on a connection of its own, so that it finds them all in one turn.
fn order_served(gateway: &Gateway, requests: &[Request]) -> Vec<Value> {
    let ann = gateway.bearer(ANN);
    let mut conns: Vec<_> = requests.iter().map(|_| ann.get("/status").into_conn()).collect();
    gateway.process.signal(Signal::STOP);
    wait_stopped(gateway.process.pid());
    conns.iter_mut().zip(requests).for_each(|(conn, request)| conn.write(request.bytes()));
    gateway.process.signal(Signal::CONT);
    let calls = gateway.sandbox.wait_received("tools/call", requests.len());
    calls.iter().map(|call| call["params"]["arguments"]["text"].clone()).collect()
}

#[test]
fn a_small_call_goes_before_batches_and_callers_take_turns_at_those() {
    let gateway = guarded(&["--threads", "1"], &[]);
    let client = |token| gateway.bearer(token).client(Via::Http, "2025-03-26", json!({}));
    let (ann, bob) = (client(ANN), client(BOB));
    let call = |client: &Client, text| client.tool_message("echo", json!({"text": text}));
    // Each is long enough to take all of a turn's time.
    let batch = |client: &Client, text| {
        client.post(format!("[{}{}]", call(client, text), " ".repeat(40_000)))
    };
    let mut requests = Vec::from(["bob 1", "bob 2", "bob 3"].map(|text| batch(&bob, text)));
    requests.extend([batch(&ann, "ann"), bob.post(call(&bob, "small"))]);
    assert_eq!(order_served(&gateway, &requests), ["small", "bob 1", "ann", "bob 2", "bob 3"]);
}
