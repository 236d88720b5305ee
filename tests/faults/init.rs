//! standpipe as PID 1 of a namespace that the test makes, as in a container with no init.

use super::*;

/// The gateway, whose process is `unshare`, and standpipe's own pid as we see it.
fn as_pid_1(sandbox: &Sandbox, command: &Command) -> (Gateway, u32) {
    let mut unshare = vec!["unshare", "--pid", "--mount-proc", "--kill-child"];
    if !rustix::process::geteuid().is_root() {
        unshare.push("--map-root-user");
    }
    let gateway = sandbox.launch(wrapped(&unshare, command)).ready();
    let (pid, _) = children_of(gateway.process.pid())[0];
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert_contains(status, &format!("NSpid:\t{pid}\t1\n"));
    (gateway, pid)
}

#[test]
#[ignore = "needs unshare, and root or user namespaces"]
fn as_pid_1_it_reaps_orphans_and_restarts_its_child() {
    let sandbox = Sandbox::new();
    let script = r#"for i in 1 2 3; do (sleep 600 &); done; exec "$@""#;
    let mut command = sandbox.serve_command(&["--", "sh", "-c", script, "sh"]);
    command.args(sandbox.child(&[]));
    let (gateway, pid) = as_pid_1(&sandbox, &command);
    let orphans = || {
        let named = children_of(pid).into_iter().filter(|(_, name)| name == "sleep");
        named.map(|(pid, _)| pid).collect::<Vec<_>>()
    };
    wait_until("three orphans", || orphans().len() == 3);
    let first = orphans();
    signal(first[0], Signal::KILL);
    wait_until("the orphan to be reaped", || orphans() == first[1..]);

    let client = gateway.legacy();
    assert_eq!(reason(&client.call("crash", json!({"code": 1}))), "child_exited");
    client.assert_served();
    wait_until("the old child's orphans to go", || !orphans().iter().any(|o| first.contains(o)));
}

#[test]
#[ignore = "needs unshare, and root or user namespaces"]
fn as_pid_1_it_drains_on_sigterm_or_sigint() {
    retry_if_slower_than(STOP_GRACE, || {
        // The kernel drops any signal for which PID 1 has no handler.
        for which in [Signal::TERM, Signal::INT] {
            let sandbox = Sandbox::new();
            let (gateway, pid) = as_pid_1(&sandbox, &sandbox.serve_child_command(&[], &[]));
            let client = gateway.legacy();
            let call = client.hold("a");
            sandbox.wait_held("a");
            signal(pid, which);
            wait_until("draining", || {
                let conn = gateway.try_connect().ok().and_then(|mut conn| {
                    conn.try_write(gateway.request("GET", "/readyz").bytes()).ok().map(|()| conn)
                });
                conn.and_then(Conn::try_response).is_none_or(|response| response.status != 200)
            });
            sandbox.open("a");
            assert_eq!(text(&call.reply()), "a");
            assert!(gateway.process.wait().success());
            assert_eq!(sandbox.events("eof").len(), 1, "the child was not stopped in order");
        }
    });
}

#[test]
#[ignore = "needs unshare, and root or user namespaces"]
fn as_pid_1_it_needs_no_warden_to_take_its_children_with_it() {
    let sandbox = Sandbox::new();
    let (_gateway, pid) = as_pid_1(&sandbox, &sandbox.serve_child_command(&[], &["--stubborn"]));
    let children = children_of(pid);
    assert_eq!(children.len(), 1, "{children:?}");
    signal(pid, Signal::KILL);
    wait_gone(children[0].0);
}

#[test]
#[ignore = "needs unshare, and root or user namespaces"]
fn as_pid_1_it_refuses_to_upgrade_and_goes_on() {
    let sandbox = Sandbox::new();
    let (gateway, pid) = as_pid_1(&sandbox, &sandbox.serve_child_command(&[], &[]));
    signal(pid, Signal::USR2);
    assert_contains(gateway.wait_log("upgrade failed"), "it is PID 1");
    gateway.legacy().assert_served();
}
