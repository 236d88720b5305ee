//! `read-only` goes by the server's list, which must be there and be current.

use crate::*;

fn read_only() -> Value {
    for_interns("read-only", true)
}

#[test]
fn one_list_serves_many_calls_and_a_tool_that_is_in_none_is_denied() {
    let gateway = serve(FILES, read_only());
    let bob = gateway.bearer(BOB).at("/servers/a").legacy();
    (0..5).for_each(|_| assert_allowed(&bob, "", "read"));
    assert_eq!(gateway.sandbox.received("tools/list").len(), 1);
    assert_denied(&bob, "", "echo");
    gateway.bearer(ANN).at("/servers/a").legacy().assert_served();
}

#[test]
fn a_tool_that_stops_being_read_only_is_denied_once_the_server_says_so() {
    let cases = [(LEGACY, "shared"), (MODERN, "shared"), (LEGACY, "caller"), (LEGACY, "session")];
    in_parallel(cases, |(era, mode)| {
        let args = format!("--tool read --reader read --reader change --revision {era}");
        let gateway = serve(&args, with(read_only(), "mode", mode));
        for (route, prefix) in routes(&gateway.bearer(BOB)) {
            let bob = route.legacy();
            let change = || {
                bob.text(&format!("{prefix}change"), json!({}));
                assert_eq!(bob.notification()["method"], TOOLS_CHANGED);
            };
            assert_allowed(&bob, prefix, "read");
            bob.listen(&[]);
            gateway.sandbox.open("read-writes");
            change();
            assert_denied(&bob, prefix, "read");
            gateway.sandbox.close("read-writes");
            change();
            assert_allowed(&bob, prefix, "read");
        }
        assert_eq!(calls_of(&gateway, "read"), 4);
    });
}

#[test]
fn a_server_that_announces_nothing_is_followed_whenever_the_caller_lists() {
    for mode in ["shared", "session"] {
        let gateway = serve(&format!("{FILES} --unannounced"), with(read_only(), "mode", mode));
        for (route, prefix) in routes(&gateway.bearer(BOB)) {
            let bob = route.legacy();
            assert_eq!(tools(&bob, prefix), ["list", "read"]);
            assert_allowed(&bob, prefix, "read");
            gateway.sandbox.open("read-writes");
            assert_eq!(tools(&bob, prefix), ["list"]);
            assert_denied(&bob, prefix, "read");
            gateway.sandbox.close("read-writes");
        }
    }
}

#[test]
fn without_a_current_list_nothing_is_read_only() {
    let gateway = serve(&format!("{FILES} --unlisted-while broken"), read_only());
    let (ann, bobs) =
        (gateway.bearer(ANN).at("/servers/a").legacy(), clients(&gateway.bearer(BOB)));
    bobs.iter().for_each(|(bob, prefix)| assert_allowed(bob, prefix, "read"));
    gateway.sandbox.open("broken");
    ann.text("change", json!({}));
    let (listener, _) = &bobs[2];
    assert_eq!(listener.notification()["method"], TOOLS_CHANGED);
    for (bob, prefix) in &bobs {
        let reply = bob.call(&format!("{prefix}read"), json!({}));
        assert_eq!(reason(&reply), "unavailable");
        assert_contains(&reply, "no tool is known to be read-only: no list today");
    }
    assert_eq!(calls_of(&gateway, "read"), bobs.len());
    assert_allowed(&ann, "", "read");
    gateway.sandbox.close("broken");
    wait_until("the list", || listener.call("read", json!({})).get("result").is_some());
}

#[test]
fn a_call_waits_for_a_list_no_longer_than_timeout() {
    let gateway = serve(&format!("{FILES} --stall tools/list"), with(read_only(), "timeout", "1s"));
    for (route, prefix) in routes(&gateway.bearer(BOB)) {
        let reply = route.legacy().call(&format!("{prefix}read"), json!({}));
        assert!(["timeout", "unavailable"].contains(&&*reason(&reply)), "{reply}");
        assert_contains(&reply, "tools/list");
    }
    assert_eq!(calls_of(&gateway, "read"), 0);
}

#[test]
fn a_list_from_disk_is_filtered_and_refuses_but_only_a_childs_lets_a_call_through() {
    let sandbox = with_tokens();
    write(&sandbox, FILES, with(read_only(), "lazy", true));
    let first = start(&sandbox);
    assert_eq!(tools(&first.bearer(BOB).legacy(), "a__"), ["list", "read"]);
    first.stop();
    sandbox.open("read-writes");
    for route in 0..2 {
        let (gateway, started) = (start(&sandbox), sandbox.started().len());
        let [(ann, prefix), (bob, _)] =
            [ANN, BOB].map(|it| routes(&gateway.bearer(it))[route].clone());
        let (bob, (kept, changed)) = (bob.legacy(), [("list", "read"), ("read", "list")][route]);
        assert_eq!(tools(&ann.legacy(), prefix), ["list", "read", "wipe"]);
        assert!(tools(&bob, prefix).contains(&changed.to_owned()));
        assert_denied(&bob, prefix, "wipe");
        assert_eq!(sandbox.started().len(), started);
        assert_denied(&bob, prefix, changed);
        assert_allowed(&bob, prefix, kept);
        gateway.stop();
        if route == 0 {
            sandbox.close("read-writes");
            sandbox.open("list-writes");
        }
    }
}

#[test]
fn a_new_child_is_asked_for_its_list_again() {
    let gateway = serve(FILES, read_only());
    let [ann, bob] = [ANN, BOB].map(|token| gateway.bearer(token).at("/servers/a").legacy());
    assert_allowed(&bob, "", "read");
    gateway.sandbox.open("read-writes");
    assert_eq!(reason(&ann.call("crash", json!({}))), "child_exited");
    assert_denied(&bob, "", "read");
}

#[test]
fn a_child_that_waits_for_answers_gets_them_though_its_list_has_changed() {
    let gateway = serve("--reader script", with(read_only(), "max-in-flight", 1));
    for (route, prefix) in routes(&gateway.bearer(BOB)) {
        let bob = route.modern();
        let arguments = steps(json!([["change", {}], ["ask", {"kind": "elicitation"}]]));
        let params = json!({"name": format!("{prefix}script"), "arguments": arguments});
        let asked = bob.request("tools/call", params.clone());
        assert_eq!(asked["result"]["resultType"], "input_required", "{asked}");
        assert_contains(text(&bob.request("tools/call", retry_params(params, &asked))), "Ann");
    }
}

#[test]
fn a_sessions_own_child_ends_with_it() {
    let gateway = serve("--reader about", with(read_only(), "mode", "session"));
    let bob = gateway.bearer(BOB).at("/servers/a").legacy();
    let pid = bob.child_pid();
    assert_eq!(bob.delete(), 200);
    wait_until("the child to end", || gateway.sandbox.events("eof").iter().any(|it| it.pid == pid));
}
