//! The same for the servers of `share`, whose lists also depend on their clients' roots.

use crate::*;

fn window(desktop: &Desktop, revision: &str, capabilities: Value, child: &[&str]) -> Client {
    let mut command = desktop.command(&["share", "--idle", "1ms", "--"]);
    command.args(changeable(&desktop.sandbox));
    upgrade(&desktop.sandbox, &child.join(" "));
    Client::stdio(Process::spawn(command), revision, capabilities)
}

fn with_roots(desktop: &Desktop, uri: &str, child: &[&str]) -> Client {
    let client = window(desktop, LEGACY, json!({"roots": {}}), child);
    give_roots(&client, uri);
    client
}

/// Closes the daemon's last window, and waits for the daemon to leave too.
fn close(desktop: &Desktop, client: Client) {
    let daemon = desktop.daemon();
    client.process().finish();
    wait_gone(daemon);
}

#[test]
fn the_next_daemon_starts_a_child_only_at_a_call_and_tells_of_a_difference() {
    for (revision, child) in
        [LEGACY, MODERN].into_iter().flat_map(|it| [(it, LEGACY), (it, MODERN)])
    {
        let desktop = Desktop::new();
        let open = |tool| {
            let child = ["--bare", "--tool", tool, "--revision", child, "--ttl", "0"];
            let client = window(&desktop, revision, json!({}), &child);
            client.listen(&[]);
            client
        };
        let first = open("x");
        let told = LISTS.map(|method| reply(&first, method));
        close(&desktop, first);
        let (started, second) = (desktop.sandbox.started(), open("y"));
        assert_eq!(LISTS.map(|method| reply(&second, method)), told);
        assert_eq!(desktop.sandbox.started(), started, "{revision} to {child}");
        second.assert_served();
        assert_eq!(second.notification()["method"], TOOLS_CHANGED);
        assert_eq!(second.tool_names(), ["y"]);
    }
}

#[test]
fn other_roots_share_the_handshake_and_never_the_lists() {
    let desktop = Desktop::new();
    let list = |uri, tool| {
        let before = desktop.sandbox.started().len();
        let client = with_roots(&desktop, uri, &["--bare", "--tool", tool]);
        let at_handshake = desktop.sandbox.started().len() - before;
        let tools = client.tool_names();
        close(&desktop, client);
        (at_handshake, tools.concat(), desktop.sandbox.started().len() - before)
    };
    assert_eq!(list("file:///a", "a"), (1, "a".into(), 1));
    assert_eq!(list("file:///b", "b"), (0, "b".into(), 1));
    assert_eq!(list("file:///a", "new"), (0, "a".into(), 0));
    assert_eq!(list("file:///b", "new"), (0, "b".into(), 0));
}

#[test]
fn no_list_is_fetched_for_a_client_that_only_shakes_hands() {
    let desktop = Desktop::new();
    close(&desktop, with_roots(&desktop, "file:///a", &[]));
    assert_eq!(desktop.sandbox.frames("/list").len(), 0);
    assert_eq!(entries(&desktop.sandbox).len(), 1);
}

#[test]
fn a_modern_child_is_asked_with_the_capabilities_of_its_clients() {
    let (desktop, capabilities) = (Desktop::new(), json!({"experimental": {"mine": {}}}));
    let client = window(&desktop, MODERN, capabilities.clone(), &["--revision", MODERN]);
    client.tool_names();
    let ours = &desktop.sandbox.wait_received("prompts/list", 1)[0];
    assert_eq!(ours["params"]["_meta"][meta_key("clientCapabilities")], capabilities);
}

#[test]
fn a_client_that_leaves_at_once_leaves_its_lists_and_no_child_that_ignores_one() {
    let desktop = Desktop::new();
    for _ in 0..2 {
        let child = ["--bare", "--tool", "x", "--stall", "prompts/list"];
        let client = desktop.window(&["--scope", "session"], &child);
        assert_eq!(client.tool_names(), ["x"]);
        client.process().finish();
        desktop.sandbox.started().into_iter().for_each(wait_gone);
    }
    assert_eq!(desktop.sandbox.started().len(), 1);
}
