//! Starts take turns between servers, and what a child starts ends with that child and no other.

use super::*;

/// Ways for a process to leave its parent, each with `"$@"` as the command.
const ESCAPES: [&str; 3] = [
    r#"setsid "$@" &"#,
    r#"(setsid sh -c '"$@" &' sh "$@" &)"#,
    r#"bash -c 'set -m; "$@" &' bash "$@""#,
];
/// Another, which drops every variable too.
const BARE_ESCAPE: &str = r#"(setsid env -i "$@" >/dev/null 2>&1 &)"#;

/// A server whose every child first starts a daemon in this way. The daemon puts its pid in the
/// file `daemon-CHILD`, and at TERM it runs `at_term`.
fn with_daemon(sandbox: &Sandbox, escape: &str, at_term: &str) -> Vec<String> {
    let daemon = format!(
        "trap 'touch term-$1; {at_term}' TERM; echo $$ >daemon-$1
         while [ -e daemon ]; do sleep 1 & wait; done"
    );
    sandbox.write("daemon", daemon);
    let script = format!(
        r#"child=$1; setsid() {{ exec "$child" --setsid -- "$@"; }}
        escape() {{ {escape}
        }}; escape sh daemon $$ </dev/null; exec "$@""#
    );
    ["sh", "-c", &script, "sh"].map(String::from).into_iter().chain(sandbox.child(&[])).collect()
}

fn serve(sandbox: &Sandbox, flags: &[&str], command_line: Vec<String>) -> Gateway {
    let mut command = sandbox.serve_command(flags);
    command.arg("--").args(command_line);
    sandbox.launch(command).ready()
}

/// The pids of a client's child and of its daemon.
#[track_caller]
fn family(sandbox: &Sandbox, client: &Client) -> (u32, u32) {
    let child = client.child_pid();
    let read = || std::fs::read_to_string(sandbox.path(&format!("daemon-{child}")));
    (child, wait_for("the daemon", || read().ok()?.strip_suffix('\n')?.parse().ok()))
}

fn had_term(sandbox: &Sandbox, child: u32) -> bool {
    sandbox.dir().join(format!("term-{child}")).exists()
}

fn assert_ends_with_its_session_alone(escape: &str) {
    let sandbox = Sandbox::new();
    let gateway = serve(&sandbox, &["--mode", "session"], with_daemon(&sandbox, escape, "exit"));
    let clients = [gateway.legacy(), gateway.legacy()];
    let [leaves, stays] = clients.each_ref().map(|client| family(&sandbox, client));
    clients[0].delete();
    wait_gone(leaves.1);
    gateway.wait_log("because the child that started it is ending");
    clients[1].assert_served();
    assert!(is_alive(stays.1) && !had_term(&sandbox, stays.0));
}

#[test]
fn a_daemon_ends_with_its_session_and_that_of_another_session_does_not() {
    in_parallel(ESCAPES, assert_ends_with_its_session_alone);
}

#[test]
#[cfg_attr(
    any(not(target_os = "linux"), feature = "posix"),
    ignore = "needs the tag in RLIMIT_LOCKS"
)]
fn a_daemon_that_drops_its_variables_is_found_all_the_same() {
    assert_ends_with_its_session_alone(BARE_ESCAPE);
    assert_killed_with_its_standpipe_alone(BARE_ESCAPE);
}

#[test]
fn a_daemon_that_outlives_term_is_killed_after_its_child_crashes() {
    retry_if_slower_than(STOP_GRACE, || {
        let sandbox = Sandbox::new();
        let gateway = serve(&sandbox, &[], with_daemon(&sandbox, ESCAPES[1], ":"));
        let client = gateway.legacy();
        let (child, daemon) = family(&sandbox, &client);
        assert_eq!(reason(&client.call("crash", json!({"code": 1}))), "child_exited");
        let successor = family(&sandbox, &client);
        wait_gone(daemon);
        assert!(had_term(&sandbox, child));
        assert!(is_alive(successor.1) && !had_term(&sandbox, successor.0));
    });
}

#[test]
fn a_daemon_gets_term_before_standpipe_exits() {
    retry_if_slower_than(STOP_GRACE, || {
        let sandbox = Sandbox::new();
        let gateway = serve(&sandbox, &[], with_daemon(&sandbox, ESCAPES[1], "exit"));
        let (child, daemon) = family(&sandbox, &gateway.legacy());
        assert!(gateway.stop().success());
        assert!(had_term(&sandbox, child) && !is_alive(daemon));
    });
}

fn assert_killed_with_its_standpipe_alone(escape: &str) {
    let [(killed, doomed), (other, spared)] = [(); 2].map(|()| {
        let sandbox = Sandbox::new();
        let gateway = serve(&sandbox, &[], with_daemon(&sandbox, escape, ":"));
        let (_, daemon) = family(&sandbox, &gateway.legacy());
        (gateway, daemon)
    });
    killed.process.signal(Signal::KILL);
    wait_gone(doomed);
    other.legacy().assert_served();
    assert!(is_alive(spared));
}

#[test]
fn a_daemon_is_killed_with_standpipe_and_that_of_another_standpipe_is_not() {
    assert_killed_with_its_standpipe_alone(ESCAPES[1]);
}

#[test]
fn a_daemon_behind_a_second_standpipe_is_killed_with_the_first() {
    let sandbox = Sandbox::new();
    let inner = [STANDPIPE, "serve", "--stdio", "--"].map(String::from).to_vec();
    let gateway = serve(&sandbox, &[], [inner, with_daemon(&sandbox, ESCAPES[1], ":")].concat());
    let (_, daemon) = family(&sandbox, &gateway.legacy());
    gateway.process.signal(Signal::KILL);
    wait_gone(daemon);
}

#[test]
#[cfg_attr(
    any(not(target_os = "linux"), feature = "posix"),
    ignore = "needs the tag in RLIMIT_LOCKS"
)]
fn a_daemon_that_resets_its_limit_on_locks_outlives_its_child() {
    let sandbox = Sandbox::new();
    let escape = r#"setsid sleep 600 & echo $! >plain-$$; setsid prlimit --locks=unlimited "$@" &"#;
    let gateway = serve(&sandbox, &["--mode", "session"], with_daemon(&sandbox, escape, "exit"));
    let client = gateway.legacy();
    let (child, daemon) = family(&sandbox, &client);
    let plain = std::fs::read_to_string(sandbox.path(&format!("plain-{child}"))).unwrap();
    client.delete();
    wait_gone(plain.trim().parse().unwrap());
    assert!(is_alive(daemon) && !had_term(&sandbox, child));
    assert!(gateway.stop().success());
    assert!(!is_alive(daemon));
}

#[test]
fn a_restart_does_not_wait_for_the_starts_of_another_server() {
    let sandbox = Sandbox::new();
    // Enough to fill every place for longer than a test waits, on any number of cores.
    let many = 80 * std::thread::available_parallelism().unwrap().get().max(2);
    let mut slow = sandbox.entry(&["--name", "slow", "--start-gate", "never"]);
    (slow["pool"], slow["max-children"]) = (json!(many), json!(many));
    let quick = sandbox.entry(&[]);
    sandbox.write("c.json", json!({"mcpServers": {"slow": slow, "quick": quick}}));
    let gateway = sandbox.launch(sandbox.serve_command(&["--config", "c.json"]));
    let client = gateway.at("/servers/quick").legacy();
    assert_eq!(reason(&client.call("crash", json!({"code": 1}))), "child_exited");
    client.assert_served();
    assert!(sandbox.started().len() < many);
}

#[test]
fn standpipe_stops_while_many_of_an_envelopes_children_wait_to_start() {
    let sandbox = Sandbox::new();
    let flags = ["--envelope", "--pool", "300", "--max-children", "300", "--", "cat"];
    let gateway = sandbox.launch(sandbox.serve_command(&flags));
    assert!(gateway.stop().success());
    assert!(!gateway.log().contains("has not ended"), "{}", gateway.log());
}

#[test]
fn a_reload_counts_a_server_as_changed_whether_or_not_it_restarts() {
    let sandbox = Sandbox::new();
    let write = |servers: &[(&str, Value)]| {
        let entry = |(name, keys): &(&str, Value)| {
            let mut entry = sandbox.entry(&[]);
            entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
            (name.to_string(), entry)
        };
        let servers: Value = servers.iter().map(entry).collect();
        sandbox.write("c.json", json!({"mcpServers": servers}));
    };
    write(&["same", "limit", "env", "gone", "gone-too"].map(|name| (name, json!({}))));
    let gateway = sandbox.serve(&["--config", "c.json"]);
    write(&[
        ("same", json!({})),
        ("limit", json!({"timeout": "1m"})),
        ("env", json!({"env": {"A": "1"}})),
        ("new", json!({})),
    ]);
    assert_contains(gateway.reload(), "1 added, 2 changed, 2 removed, 1 untouched; 1 restarted");
}
