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

#[test]
fn a_damaged_entry_or_key_costs_one_start_and_is_replaced() {
    in_parallel(["list", "key"], |damaged| {
        let desktop = Desktop::new();
        let list = |tool| {
            let client = window(&desktop, LEGACY, json!({}), &["--bare", "--tool", tool]);
            let tools = client.tool_names().concat();
            close(&desktop, client);
            (tools, desktop.sandbox.started().len())
        };
        assert_eq!(list("x"), ("x".into(), 1));
        for file in files(&desktop.sandbox).iter().filter(|it| it.extension().unwrap() == damaged) {
            let content = std::fs::read(file).unwrap();
            std::fs::write(file, &content[..content.len() - 1]).unwrap();
        }
        assert_eq!([list("y"), list("z")], [("y".into(), 2), ("y".into(), 2)]);
    });
}

#[test]
fn a_list_that_one_windows_call_has_changed_is_not_given_to_the_next() {
    in_parallel([&["--bare"][..], &["--bare", "--unannounced"]], |child| {
        let (desktop, child) = (Desktop::new(), [child, &["--tool", "login"]].concat());
        let open = || window(&desktop, LEGACY, json!({}), &child);
        let first = open();
        assert_eq!(first.tool_names(), ["login"]);
        wait_until("the lists to be kept", || entries(&desktop.sandbox).len() == 4);
        first.call("change", json!({"add": "private"}));
        assert_eq!(first.tool_names(), ["login", "private"]);
        close(&desktop, first);
        for _ in ["from a child", "from disk"] {
            let next = open();
            assert_eq!(next.tool_names(), ["login"], "{child:?}");
            close(&desktop, next);
            assert_eq!(desktop.sandbox.started().len(), 2);
        }
    });
}

#[test]
fn a_channel_which_may_never_be_called_starts_with_each_client() {
    let desktop = Desktop::new();
    let hello = json!({
        "protocolVersion": LEGACY,
        "capabilities": {"experimental": {"claude/channel": {}}},
        "serverInfo": {"name": "channel", "version": "1"},
    });
    let script = r#"
        read -r line; id=${line#*'"id":'}
        printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "${id%%[,\}]*}" "$1"
        cat >/dev/null"#;
    for _ in 0..2 {
        let mut command = desktop.command(&["share", "--idle", "1ms", "--", "sh", "-c", script]);
        command.args(["sh", &hello.to_string()]);
        let client = desktop.open(command);
        assert_eq!(desktop.daemons()[0]["servers"][0]["state"], "ready");
        close(&desktop, client);
    }
}
