//! When the daemon and its children start and stop.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, kill_process_group};

use crate::support::*;

#[test]
fn fifty_that_start_at_once_make_one_daemon_and_one_child() {
    let desktop = Desktop::new();
    let processes: Vec<_> = (0..50).map(|_| Process::spawn(desktop.share(&[], &[]))).collect();
    let windows: Vec<_> =
        processes.into_iter().map(|it| Client::stdio(it, LEGACY, json!({}))).collect();
    windows.iter().for_each(Client::assert_served);
    assert_eq!(desktop.sandbox.started().len(), 1);
    assert_eq!((desktop.daemons().len(), desktop.files(".control").len()), (1, 1));
}

#[test]
fn a_child_outlives_its_last_client_for_a_time_and_then_nothing_is_left() {
    let desktop = Desktop::new();
    let first = desktop.window(&[], &[]);
    let (child, daemon) = (first.child_pid(), desktop.daemon());
    assert_eq!(first.process().finish().code, Some(0));
    assert_eq!(desktop.window(&[], &[]).child_pid(), child);
    desktop.run(&["stop"]);
    [child, daemon].into_iter().for_each(wait_gone);

    let brief = desktop.window(&["--idle", "50ms"], &[]);
    let grandchild = brief.text("fork", json!({})).parse().unwrap();
    let (child, daemon) = (brief.child_pid(), desktop.daemon());
    let below: Vec<_> = children_of(daemon).into_iter().map(|(pid, _)| pid).collect();
    drop(brief);
    [child, grandchild, daemon].into_iter().chain(below).for_each(wait_gone);
    assert_eq!(desktop.files(""), [] as [std::path::PathBuf; 0]);
}

#[test]
fn a_child_of_ones_own_ends_with_its_client_and_the_daemon_serves_the_rest() {
    let desktop = Desktop::new();
    let [first, second] = [(); 2].map(|()| desktop.window(&["--scope", "session"], &[]));
    let (own, other) = (first.child_pid(), second.child_pid());
    drop(first);
    wait_gone(own);
    assert_eq!(second.child_pid(), other);
}

#[test]
fn killing_the_group_that_started_the_daemon_cancels_its_calls_and_harms_no_other() {
    in_parallel([Signal::KILL, Signal::TERM], |signal| {
        let desktop = Desktop::new();
        let mut command = desktop.share(&[], &[]);
        command.process_group(0);
        let (first, second) = (desktop.open(command), desktop.window(&[], &[]));
        let (child, daemon) = (second.child_pid(), desktop.daemon());
        assert_eq!(children_of(first.process().pid()), []);
        let (_lost, kept) = (first.hold("a"), second.hold("b"));
        desktop.sandbox.wait_held("a");
        kill_process_group(Pid::from_raw(first.process().pid() as i32).unwrap(), signal).unwrap();
        desktop.sandbox.wait_received("notifications/cancelled", 1);
        // The daemon has let go of its stdout.
        assert_eq!(first.read(), None);
        desktop.sandbox.open("b");
        assert_eq!(text(&kept.reply()), "b");
        assert_eq!((second.child_pid(), desktop.daemon()), (child, daemon));
    });
}

#[test]
fn a_daemon_that_was_started_under_serve_outlives_it() {
    let desktop = Desktop::new();
    let mut command = desktop.command(&["serve", "--stdio", "--", STANDPIPE, "share", "--"]);
    command.args(desktop.sandbox.child(&[]));
    let served = desktop.open(command);
    served.assert_served();
    let other = desktop.window(&[], &[]);
    let (child, daemon) = (other.child_pid(), desktop.daemon());
    assert_eq!(served.process().finish().code, Some(0));
    assert_eq!((other.child_pid(), desktop.daemon()), (child, daemon));
}

#[test]
fn at_the_end_of_stdin_the_calls_in_flight_finish() {
    let desktop = Desktop::new();
    let window = desktop.window(&[], &[]);
    let call = window.hold("a");
    window.process().close_stdin();
    desktop.sandbox.wait_held("a");
    desktop.sandbox.open("a");
    assert_eq!(text(&call.reply()), "a");
    assert!(window.process().wait().success());
}

/// A `share` that has been sent a handshake and these calls, and whose stdout nobody reads.
fn unread(
    desktop: &Desktop,
    calls: impl Iterator<Item = (&'static str, Value)>,
) -> std::process::Child {
    use std::io::Write;
    let mut command = desktop.share(&[], &[]);
    let mut share = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let script = Client::new(Via::Stdio, LEGACY, json!({}));
    let initialize = script.message("initialize", script.initialize_params());
    for message in
        [initialize].into_iter().chain(calls.map(|(tool, it)| script.tool_message(tool, it)))
    {
        writeln!(share.stdin.as_ref().unwrap(), "{message}").unwrap();
    }
    assert!(share.try_wait().unwrap().is_none());
    share
}

#[test]
fn a_share_whose_client_has_died_ends_though_its_call_never_would() {
    let desktop = Desktop::new();
    let mut share = unread(&desktop, [("hold", json!({"gate": "never"}))].into_iter());
    desktop.sandbox.wait_held("never");
    (share.stdin, share.stdout) = (None, None);
    wait_for("share to end", || share.try_wait().unwrap());
    desktop.sandbox.wait_received("notifications/cancelled", 1);
}

#[test]
fn a_client_that_reads_nothing_holds_up_no_other() {
    let desktop = Desktop::new();
    let mut stuck = unread(&desktop, std::iter::repeat_n(("big", json!({"bytes": 1 << 20})), 20));
    desktop.sandbox.wait_received("tools/call", 8);
    let other = desktop.window(&[], &[]);
    (0..20).for_each(|_| other.assert_served());
    assert_eq!(desktop.sandbox.started().len(), 1);
    stuck.kill().and_then(|()| stuck.wait()).unwrap();
}

#[test]
fn the_daemon_keeps_no_descriptor_and_no_variable_of_the_client_that_started_it() {
    let desktop = Desktop::new();
    // The client's stderr is open a second time, as a careless parent leaves it.
    let mut command = std::process::Command::new("sh");
    command.args(["-c", "exec \"$@\" 7>&2", "sh", STANDPIPE, "share", "--"]);
    command.args(desktop.sandbox.child(&[])).current_dir(desktop.sandbox.dir()).env_clear();
    command.envs(["HOME", "XDG_RUNTIME_DIR"].map(|name| (name, desktop.sandbox.dir())));
    command.env("API_KEY", "k");
    let first = desktop.open(command);
    let second = desktop.window(&[], &[]);
    assert_eq!(second.about()["env"].get("API_KEY"), None);
    // This waits for the end of its stderr.
    assert_eq!(first.process().finish().code, Some(0));
    second.assert_served();
}
