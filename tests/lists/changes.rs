//! A kept list against what a child says once it has started.

use crate::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Clients of each era, on the server's own route and on the merged one, that have listed.
fn listeners(gateway: &Gateway) -> [Client; 4] {
    let clients =
        [own(gateway).legacy(), own(gateway).modern(), gateway.legacy(), gateway.modern()];
    for client in &clients {
        client.listen(&[]);
        LISTS.iter().for_each(|method| drop(reply(client, method)));
    }
    clients
}

/// The notifications that each client gets until the child, which this starts, has been asked for
/// its lists and has then announced a change of resources.
fn heard(gateway: &Gateway, clients: &[Client; 4]) -> [Vec<String>; 4] {
    let caller = own(gateway).legacy();
    caller.child_pid();
    gateway.wait_status("in_flight", 0);
    caller.call("change", json!({"list": "resources"}));
    clients.each_ref().map(|client| {
        let methods = std::iter::repeat_with(|| client.notification()["method"].take());
        let methods = methods.map(|method| method.as_str().unwrap().to_owned());
        methods.take_while(|method| method != "notifications/resources/list_changed").collect()
    })
}

#[test]
fn each_client_hears_once_of_the_list_that_differs() {
    let sandbox = filled("--bare --tool x");
    upgrade(&sandbox, "--bare --tool y");
    let gateway = serve(&sandbox);
    let clients = listeners(&gateway);
    assert_eq!(clients[0].tool_names(), ["x"]);
    assert_eq!(heard(&gateway, &clients), [[TOOLS_CHANGED]; 4]);
    assert_eq!(clients.map(|client| client.tool_names()), [["y"], ["y"], ["a__y"], ["a__y"]]);
    gateway.stop();
    assert_eq!(list_once(&sandbox), ["y"]);
    assert_eq!(sandbox.started().len(), 2);
}

#[test]
fn nobody_hears_of_lists_that_are_the_same_or_differ_in_a_hidden_tool() {
    let sandbox = filled("--bare --tool x");
    upgrade(&sandbox, "--bare --tool x --tool hidden");
    configure(&sandbox, json!({"deny-tools": ["hidden"]}));
    let gateway = serve(&sandbox);
    assert_eq!(heard(&gateway, &listeners(&gateway)), [[""; 0]; 4]);
}

#[test]
fn a_handshake_promises_changes_that_the_child_does_not() {
    let sandbox = installed("--unannounced --without prompts");
    for _ in ["from the child", "from disk"] {
        let gateway = serve(&sandbox);
        let declared = &own(&gateway).modern().result("server/discover", json!({}))["capabilities"];
        assert_eq!(declared["tools"], json!({"listChanged": true}));
        assert_eq!(declared.get("prompts"), None);
        gateway.stop();
    }
}

#[test]
fn a_change_while_the_child_runs_is_kept_whether_or_not_it_is_announced() {
    for args in ["--bare", "--bare --unannounced"] {
        let sandbox = installed(args);
        let gateway = serve(&sandbox);
        let client = own(&gateway).legacy();
        client.tool_names();
        client.call("change", json!({"add": "new"}));
        assert_eq!(client.tool_names(), ["new"]);
        gateway.stop();
        assert_eq!(list_once(&sandbox), ["new"], "{args}");
        assert_eq!(sandbox.started().len(), 1);
    }
}

#[test]
fn a_list_older_than_a_day_or_from_the_future_is_served_and_renewed() {
    for time in [SystemTime::now() - DAY, SystemTime::now() + DAY / 24] {
        let sandbox = filled("--bare --tool x");
        date_entries(&sandbox, time);
        upgrade(&sandbox, "--bare --tool y --start-gate up");
        let gateway = serve(&sandbox);
        let clients = listeners(&gateway);
        assert_eq!(clients[0].tool_names(), ["x"]);
        sandbox.open("up");
        clients
            .iter()
            .for_each(|client| assert_eq!(client.notification()["method"], TOOLS_CHANGED));
        wait_gone(sandbox.started()[1]);
        assert_eq!(clients[0].tool_names(), ["y"]);
        gateway.stop();
        assert_eq!(list_once(&sandbox), ["y"]);
        assert_eq!(sandbox.started().len(), 2);
    }
}

#[test]
fn a_child_that_was_started_to_renew_stays_if_it_is_called() {
    let sandbox = filled("");
    date_entries(&sandbox, SystemTime::now() - DAY);
    upgrade(&sandbox, "--start-gate up");
    let gateway = serve(&sandbox);
    let client = own(&gateway).legacy();
    let call = client.start_tool("about", json!({}));
    gateway.wait_status("queued", 1);
    sandbox.open("up");
    let pid = parsed(&call.reply())["pid"].take();
    // A second server, which is only renewed, shows when this one would have stopped.
    let other = filled("");
    date_entries(&other, SystemTime::now() - DAY);
    let renewing = serve(&other);
    own(&renewing).legacy();
    wait_gone(wait_for("a child", || other.started().get(1).copied()));
    assert_eq!(client.child_pid(), pid);
}

#[test]
fn a_command_that_no_longer_starts_is_not_hidden_from_the_next_client() {
    let sandbox = filled("--fail-while broken");
    sandbox.open("broken");
    date_entries(&sandbox, SystemTime::now() - DAY);
    let gateway = serve(&sandbox);
    own(&gateway).legacy();
    // The child's own stderr says "cannot start today".
    gateway.wait_log("cannot start: ");
    gateway.stop();
    let gateway = serve(&sandbox);
    assert_contains(reply(&own(&gateway).modern(), "tools/list"), "cannot start");
}

#[test]
fn a_restart_forgets_the_lists() {
    let sandbox = filled("--bare --tool x");
    upgrade(&sandbox, "--bare --tool y");
    let socket = sandbox.path("control");
    let gateway = serve_with(&sandbox, &["--control", &socket]);
    assert_eq!(own(&gateway).legacy().tool_names(), ["x"]);
    sandbox.run(&["restart", "a", "--control", &socket]);
    gateway.stop();
    assert_eq!(list_once(&sandbox), ["y"]);
}
