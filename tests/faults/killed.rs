//! standpipe gets SIGKILL, and its warden takes the children with it.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, kill_process_group};

use super::*;

/// A gateway that leads its own group, as a shell's job does, and the pids of a child and a
/// grandchild that only SIGKILL ends.
fn stubborn_family() -> (Gateway, [u32; 2]) {
    let sandbox = Sandbox::new();
    let mut command = sandbox.serve_child_command(&[], &["--stubborn"]);
    command.process_group(0);
    let gateway = sandbox.launch(command).ready();
    let client = gateway.legacy();
    let family = [client.child_pid(), client.text("fork", json!({})).parse().unwrap()];
    assert!(family.into_iter().all(is_alive));
    (gateway, family)
}

#[test]
fn sigkill_leaves_no_child_grandchild_or_warden() {
    let (gateway, family) = stubborn_family();
    let warden = warden_of(&gateway);
    gateway.process.signal(Signal::KILL);
    family.into_iter().chain([warden]).for_each(wait_gone);
}

#[test]
fn sigkill_to_the_whole_group_spares_the_warden_to_do_its_work() {
    let (gateway, family) = stubborn_family();
    let group = Pid::from_raw(gateway.process.pid() as i32).unwrap();
    kill_process_group(group, Signal::KILL).unwrap();
    family.into_iter().for_each(wait_gone);
}

#[test]
fn the_warden_ignores_the_signals_of_a_terminal_or_a_service_manager() {
    let (gateway, family) = stubborn_family();
    let warden = warden_of(&gateway);
    for which in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::TSTP] {
        signal(warden, which);
    }
    gateway.process.signal(Signal::KILL);
    family.into_iter().for_each(wait_gone);
    assert!(!gateway.log().contains("warden"), "{}", gateway.log());
}

#[test]
fn a_warden_that_is_killed_stops_nothing_and_is_replaced() {
    let (gateway, family) = stubborn_family();
    let first = warden_of(&gateway);
    signal(first, Signal::KILL);
    gateway.wait_log("the warden ended with signal 9");
    assert_eq!(gateway.legacy().child_pid(), family[0]);
    assert_ne!(warden_of(&gateway), first);
    gateway.process.signal(Signal::KILL);
    family.into_iter().for_each(wait_gone);
}

#[test]
fn a_paused_warden_holds_up_no_restart_and_misses_no_child() {
    let (gateway, _) = stubborn_family();
    let warden = warden_of(&gateway);
    signal(warden, Signal::STOP);
    let client = gateway.legacy();
    assert_eq!(reason(&client.call("crash", json!({"code": 1}))), "child_exited");
    let successor = client.child_pid();
    signal(warden, Signal::CONT);
    gateway.process.signal(Signal::KILL);
    wait_gone(successor);
}

#[test]
fn a_clean_exit_leaves_no_warden() {
    let gateway = Gateway::start(&[], &[]);
    let warden = warden_of(&gateway);
    assert!(gateway.stop().success());
    assert!(!is_alive(warden));
    assert!(!gateway.log().contains("warden"), "{}", gateway.log());
}
