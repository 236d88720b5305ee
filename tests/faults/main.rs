//! The real binary when the system fails it: it says why, recovers, and leaves no child behind.
//! The tests that Linux ignores need root or user namespaces; `.ci/checks/faults` runs them.

#[path = "../support/mod.rs"]
mod support;

mod exhausted;
mod init;
mod killed;
mod sharing;
mod upgraded;

use std::process::Command;

use support::*;

/// `command`, run by the program and arguments in `wrapper`.
fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.current_dir(command.get_current_dir().unwrap());
    outer
}

/// `command`, in a mount namespace of its own where /proc is empty.
fn without_proc(command: &Command) -> Command {
    let mut unshare = vec!["unshare", "--mount"];
    if !rustix::process::geteuid().is_root() {
        unshare.push("--map-root-user");
    }
    unshare.extend(["sh", "-c", r#"mount -t tmpfs none /proc && exec "$@""#, "sh"]);
    wrapped(&unshare, command)
}

#[track_caller]
fn warden_of(gateway: &Gateway) -> u32 {
    let children = || children_of(gateway.process.pid()).into_iter();
    let is_warden = |(pid, name): &(u32, String)| match HAS_LINUX_CALLS {
        true => name == "warden",
        // It cannot rename itself.
        false => command_line(*pid).ends_with(" warden"),
    };
    wait_for("a warden", || children().filter(is_warden).find(|(pid, _)| is_alive(*pid))).0
}

/// Waits until a call makes the round trip.
#[track_caller]
fn wait_served(client: &Client) {
    let call = || client.call("echo", json!({"text": "back"}));
    let reply = wait_for("a call to succeed", || Some(call()).filter(|r| r["error"].is_null()));
    assert_eq!(text(&reply), "back");
}
