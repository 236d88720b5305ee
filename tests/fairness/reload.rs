//! A reload restarts a child only for what the child can see.

use crate::*;

/// Writes the config: one server, `a`, with these keys.
fn configure(sandbox: &Sandbox, keys: Value) {
    let mut entry = sandbox.entry(&[]);
    entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    sandbox.write("servers.json", json!({"mcpServers": {"a": entry}}));
}

fn serve(keys: Value) -> Gateway {
    let sandbox = with_tokens();
    configure(&sandbox, keys);
    sandbox.serve(&["--config", "servers.json", "--token-file", "tokens"])
}

#[test]
fn only_what_the_child_can_see_restarts_it() {
    let cases = [
        (json!({"allow-callers": ["ann", "bob"]}), false),
        (json!({"deny-tools": ["crash"], "prefix": "b"}), false),
        (json!({"timeout": "1h", "max-queue": 9, "max-in-flight": 9, "max-children": 9}), false),
        (json!({"idle": "1h", "lazy": true, "required": true, "max-message": "1MiB"}), false),
        (json!({"pool": 2}), false),
        (json!({"env": {"NEW": "1"}}), true),
        (json!({"capabilities": "none"}), true),
        (json!({"child-revision": LEGACY}), true),
        (json!({"mode": "caller"}), true),
    ];
    in_parallel(cases, |(keys, restarts)| {
        let gateway = serve(json!({}));
        let ann = gateway.at("/servers/a").bearer(ANN).legacy();
        let before = ann.child_pid();
        configure(&gateway.sandbox, keys);
        gateway.reload();
        assert_eq!(ann.child_pid() != before, restarts);
    });
}

#[test]
fn a_child_that_is_kept_is_under_the_new_limits() {
    let gateway = serve(json!({"max-in-flight": 1}));
    let ann = gateway.at("/servers/a").bearer(ANN).legacy();
    let _first = ann.hold("a");
    let pid = gateway.sandbox.wait_held("a").pid;
    let _second = ann.hold("b");
    gateway.bearer(ANN).wait_status("queued", 1);
    configure(&gateway.sandbox, json!({"max-message": "4KiB"}));
    gateway.reload();
    assert_eq!(gateway.sandbox.wait_held("b").pid, pid);
    assert_eq!(reason(&ann.call("big", json!({"bytes": 8000}))), "too_large");
}

#[test]
fn a_larger_pool_adds_children_and_a_server_that_is_no_longer_lazy_starts() {
    let gateway = serve(json!({"lazy": true}));
    configure(&gateway.sandbox, json!({"pool": 3}));
    gateway.reload();
    wait_until("three children", || gateway.sandbox.started().len() == 3);
}

#[test]
fn a_session_whose_child_is_replaced_is_told_once() {
    let gateway = serve(json!({"mode": "session"}));
    let ann = gateway.at("/servers/a").bearer(ANN).legacy();
    let before = ann.child_pid();
    configure(&gateway.sandbox, json!({"mode": "session", "env": {"NEW": "1"}}));
    gateway.reload();
    wait_gone(before);
    assert_contains(&ann.call("about", json!({}))["error"]["message"], "a reload replaced it");
    assert_ne!(ann.child_pid(), before);
}
