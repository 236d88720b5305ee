//! `lazy` and `idle`.

use crate::*;

#[test]
fn a_lazy_server_starts_at_its_own_first_use() {
    let lazy = |name| full(name, "").with("lazy", true);
    let gateway = serve(&[lazy("a"), lazy("b"), lazy("c")]);
    let client = gateway.legacy();
    gateway.status();
    gateway.get("/servers/a/readyz");
    assert_eq!(gateway.sandbox.started(), [0; 0]);
    let used = [pid(&client, "a"), gateway.at("/servers/b").modern().child_pid()];
    assert_eq!(gateway.sandbox.started(), used);
}

#[test]
fn a_merged_list_starts_a_lazy_server() {
    let gateway = serve(&[bare("a", "--tool x").with("lazy", true)]);
    assert_eq!(gateway.modern().tool_names(), ["a__x"]);
}

#[test]
fn an_idle_server_stops_and_its_sessions_go_on() {
    let gateway = serve(&[full("a", "").with("idle", "200ms")]);
    let (own, merged) = (gateway.at("/servers/a").legacy(), gateway.legacy());
    own.listen(&[]);
    let first = own.child_pid();
    wait_gone(first);
    let second = pid(&merged, "a");
    wait_gone(second);
    assert!(![first, second].contains(&own.child_pid()));
    assert_eq!(gateway.status()["servers"][0]["restarts"], 0);
    assert_eq!(gateway.get("/readyz").status, 200);
}

#[test]
fn a_merged_list_does_not_wake_an_idle_server() {
    let gateway = serve(&[bare("a", "--tool x").with("idle", "200ms")]);
    let client = gateway.legacy();
    assert_eq!(client.tool_names(), ["a__x"]);
    let children = gateway.sandbox.started();
    children.iter().copied().for_each(wait_gone);
    for client in [client].into_iter().chain(clients(&gateway)).chain(clients(&gateway)) {
        assert_eq!(client.tool_names(), ["a__x"]);
    }
    assert_eq!(gateway.sandbox.started(), children);
}

#[test]
fn a_call_in_flight_keeps_a_server_from_being_idle() {
    let gateway = serve(&[full("a", "").with("idle", "100ms")]);
    assert!(gateway.legacy().call("a__sleep", json!({"ms": 600})).get("result").is_some());
}

#[test]
fn calls_that_meet_a_server_as_it_stops_are_not_lost() {
    let gateway = serve(&[full("a", "").with("idle", "1ms"), full("b", "")]);
    let client = gateway.legacy();
    for n in 0..60 {
        assert_eq!(client.text("a__echo", json!({"text": n.to_string()})), n.to_string());
        client.call("b__sleep", json!({"ms": n % 6}));
    }
}
