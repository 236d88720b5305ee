//! Out of descriptors, and out of processes.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use rustix::process::geteuid;

use super::*;

/// Sets a running gateway's soft limit, and gives the one before. It does so as the gateway's own
/// user, since root in a container may not set another's limits.
fn limit(gateway: &Gateway, resource: &str, soft: &str) -> String {
    let owner = gateway.sandbox.dir().metadata().unwrap();
    let prlimit = |args: &[&str]| {
        let mut command = Command::new("prlimit");
        command.args(["--pid", &gateway.process.pid().to_string()]).args(args);
        if geteuid().is_root() {
            command.uid(owner.uid()).gid(owner.gid());
        }
        let ran = command.output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap().trim().to_owned()
    };
    let before = prlimit(&[&format!("--{resource}"), "--output=SOFT", "--noheadings"]);
    prlimit(&[&format!("--{resource}={soft}:")]);
    before
}

fn descriptors(gateway: &Gateway) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", gateway.process.pid())).unwrap().count()
}

/// Ends the child while `resource` is used up, so that no other can start.
fn restart_fails_then_recovers(gateway: &Gateway, resource: &str, advice: &str) {
    let client = gateway.legacy();
    let watcher = gateway.get("/healthz").into_conn();
    let first = client.child_pid();
    let plenty = limit(gateway, resource, "3");
    signal(first, Signal::KILL);
    gateway.wait_log(advice);
    let mut status = watcher.send(&gateway.request("GET", "/status"));
    assert_contains(&status.json()["servers"][0]["last_error"], advice);

    limit(gateway, resource, &plenty);
    wait_served(&client);
    assert!(gateway.stop().success());
    assert!(!gateway.sandbox.started().into_iter().any(is_alive));
}

#[test]
fn the_soft_limit_on_descriptors_is_raised() {
    let sandbox = Sandbox::new();
    let command = sandbox.serve_child_command(&["--threads", "2"], &[]);
    let gateway =
        sandbox.launch(wrapped(&["sh", "-c", r#"ulimit -Sn 40; exec "$@""#, "sh"], &command));
    let held: Vec<_> = (0..80).map(|_| gateway.get("/healthz")).collect();
    assert!(held.iter().all(|response| response.status == 200));
    // None was closed to make room for another.
    for response in held {
        assert_eq!(response.into_conn().send(&gateway.request("GET", "/healthz")).status, 200);
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs prlimit")]
fn out_of_descriptors_it_says_so_serves_those_it_has_and_recovers() {
    let gateway = Gateway::start(&["--threads", "2"], &[]);
    let client = gateway.legacy();
    let established = gateway.get("/healthz").into_conn();
    let before = descriptors(&gateway);
    limit(&gateway, "nofile", &(before + 10).to_string());

    let crowd: Vec<_> = (0..60).map(|_| gateway.connect()).collect();
    gateway.wait_log("ulimit -n");
    let call = client.post(client.tool_message("echo", json!({"text": "still"})));
    assert_eq!(text(&established.send(&call).json()), "still");

    // No new connection comes to wake the listener: it must return to its backlog by itself.
    let last = gateway.request("GET", "/healthz").start();
    drop(crowd);
    if let Some(response) = last.try_response() {
        assert!(matches!(response.status, 200 | 503), "{}", response.status);
    }
    wait_until("descriptors to be given back", || descriptors(&gateway) <= before);
    client.assert_served();
    assert!(gateway.process.log_lines("ulimit -n").len() < 30, "{}", gateway.log());
    assert!(gateway.stop().success());
}

#[test]
fn idle_strangers_keep_out_neither_a_child_nor_a_caller() {
    const TOKEN: &str = "ann-6f1d0c9a7b3e5d24";
    let sandbox = Sandbox::new();
    sandbox.write("tokens", format!("ann {TOKEN}\n"));
    let flags = ["--threads", "2", "--token-file", "tokens", "--head-timeout", "1h"];
    let limited = ["sh", "-c", r#"ulimit -n 160; exec "$@""#, "sh"];
    let gateway = sandbox.launch(wrapped(&limited, &sandbox.serve_child_command(&flags, &[])));
    let client = gateway.bearer(TOKEN).legacy();
    let first = client.child_pid();

    let _crowd: Vec<_> = (0..200).map(|_| gateway.connect()).collect();
    client.assert_served();
    signal(first, Signal::KILL);
    wait_served(&client);
    assert_ne!(client.child_pid(), first);
    gateway.wait_log("connections to make room");
    assert!(gateway.process.log_lines("out of file descriptors").is_empty());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs prlimit")]
fn a_child_that_cannot_restart_for_want_of_descriptors_does_so_later() {
    let gateway = Gateway::start(&[], &[]);
    restart_fails_then_recovers(&gateway, "nofile", "out of file descriptors (ulimit -n)");
}

/// A gateway's command for a user whom the limit on processes binds, as it does not root.
fn unprivileged(sandbox: &Sandbox) -> Command {
    const NOBODY: u32 = 65534;
    let original = sandbox.serve_child_command(&[], &[]);
    if !geteuid().is_root() {
        return original;
    }
    // The build directory may be closed to that user.
    let mut copy = Command::new("cp");
    assert!(copy.args([STANDPIPE, child_program()]).arg(sandbox.dir()).status().unwrap().success());
    std::os::unix::fs::chown(sandbox.dir(), Some(NOBODY), Some(NOBODY)).unwrap();
    let mut command = Command::new(sandbox.path("standpipe"));
    command.args(["serve", "--listen", "127.0.0.1:0", "--", "./scripted-child", "--dir", "."]);
    command.current_dir(sandbox.dir()).env_clear().env("HOME", sandbox.dir());
    command.uid(NOBODY).gid(NOBODY);
    command
}

#[test]
#[ignore = "as root, needs the right to become another user"]
fn a_child_that_cannot_restart_for_want_of_processes_does_so_later() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.launch(unprivileged(&sandbox)).ready();
    restart_fails_then_recovers(&gateway, "nproc", "out of processes (ulimit -u");
}

#[test]
#[ignore = "needs util-linux, and as root the right to become another user"]
fn with_no_thread_to_be_had_start_up_fails_and_says_why() {
    let sandbox = Sandbox::new();
    let mut command = wrapped(&["prlimit", "--nproc=1"], &unprivileged(&sandbox));
    if geteuid().is_root() {
        command =
            wrapped(&["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"], &command);
    }
    let ran = Process::spawn(command).finish();
    assert_eq!(ran.code, Some(69), "{ran:?}");
    assert_contains(&ran.stderr, "ulimit -u");
    assert!(sandbox.started().is_empty());
}
