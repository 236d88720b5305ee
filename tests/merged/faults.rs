//! No one server fails or stalls the others.

use crate::*;

#[test]
fn a_server_that_cannot_start_is_shown_by_its_own_readyz() {
    let gateway = serve(&[
        full("missing", "").with("command", "no-such-program"),
        full("failing", "").with("command", "false"),
        bare("a", "--tool x"),
    ]);
    assert_contains(gateway.wait_log("no-such-program"), "\"missing\"");
    for (server, status) in [("missing", 503), ("failing", 503), ("a", 200)] {
        assert_eq!(gateway.get(&format!("/servers/{server}/readyz")).status, status, "{server}");
    }
    for client in clients(&gateway) {
        assert_eq!(client.tool_names(), ["a__x"]);
    }
    assert_eq!(reason(&gateway.legacy().call("missing__x", json!({}))), "unavailable");
}

#[test]
fn readyz_waits_for_a_required_server() {
    let slow = bare("slow", "--start-gate go").with("required", true);
    let gateway = launch(&[], &[bare("a", ""), slow]);
    wait_until("the first server", || gateway.get("/servers/a/readyz").status == 200);
    assert_eq!((gateway.get("/readyz").status, gateway.get("/healthz").status), (503, 200));
    gateway.sandbox.open("go");
    gateway.ready();
}

#[test]
fn the_first_list_waits_for_a_server_that_is_starting() {
    let servers = [bare("slow", "--tool x --start-gate go"), bare("a", "--tool x")];
    let gateway = launch(&["--list-wait", "1m"], &servers);
    let client = gateway.legacy();
    let list = client.start("tools/list", json!({}));
    gateway.sandbox.wait_received("tools/list", 1);
    assert_eq!(client.text("a__x", json!({})), "a:x");
    gateway.sandbox.open("go");
    let tools = list.reply()["result"]["tools"].clone();
    assert_eq!([&tools[0]["name"], &tools[1]["name"]], ["slow__x", "a__x"]);
}

#[test]
fn a_server_that_starts_too_slowly_is_left_out_and_then_announced() {
    let servers = [bare("slow", "--tool x --start-gate go"), bare("a", "--tool x")];
    let gateway = launch(&["--list-wait", "200ms"], &servers);
    let client = gateway.legacy();
    wait_until("the quick server", || client.tool_names() == ["a__x"]);
    client.listen(&[]);
    gateway.sandbox.open("go");
    loop {
        hear(&client, TOOLS_CHANGED);
        if client.tool_names() == ["slow__x", "a__x"] {
            break;
        }
    }
}

#[test]
fn servers_that_never_start_do_not_keep_the_rest_from_starting() {
    let stuck = (0..20).map(|n| bare(format!("stuck{n}").leak(), "--start-gate never"));
    let servers: Vec<_> = stuck.chain([bare("last", "--tool x")]).collect();
    let gateway = launch(&[], &servers);
    wait_until("the last server", || gateway.get("/servers/last/readyz").status == 200);
}

#[test]
fn a_server_that_stalls_refuses_or_lacks_a_list_is_left_out() {
    let servers = [
        bare("stalls", "--tool x --stall tools/list"),
        bare("refuses", "--tool x --refuse tools/list"),
        bare("lacks", "--without tools"),
        bare("a", "--tool x"),
    ];
    let gateway = launch(&["--list-wait", "200ms"], &servers).ready();
    for client in clients(&gateway) {
        wait_until("the list", || client.tool_names() == ["a__x"]);
    }
    let asked = gateway.sandbox.frames("tools/list").into_iter().filter(|it| it.name == "lacks");
    assert!(asked.count() <= LOOPS);
    assert!(!gateway.log().contains("\"lacks\": tools/list"));
}

#[test]
fn a_server_that_goes_down_keeps_its_last_tools() {
    let gateway = serve(&[full("a", "--fail-while down"), bare("b", "--tool x")]);
    let client = gateway.legacy();
    let before = client.tool_names();
    gateway.sandbox.open("down");
    assert_eq!(reason(&client.call("a__crash", json!({}))), "child_exited");
    wait_until("a failed start", || started(&gateway, "a").len() > 1);
    assert_eq!(client.tool_names(), before);
    assert_eq!(gateway.modern().tool_names(), before);
    assert_eq!(client.text("b__x", json!({})), "b:x");

    gateway.sandbox.close("down");
    wait_until("its return", || client.call("a__echo", json!({})).get("result").is_some());
}

#[test]
fn a_crash_fails_only_that_servers_calls() {
    let gateway = serve(&[full("a", ""), full("b", "")]);
    let client = gateway.legacy();
    let held = client.start_tool("b__hold", json!({"gate": "g"}));
    gateway.sandbox.wait_held("g");
    assert_eq!(reason(&client.call("a__crash", json!({}))), "child_exited");
    gateway.sandbox.open("g");
    assert_eq!(text(&held.reply()), "g");
}
