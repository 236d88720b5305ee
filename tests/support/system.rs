//! What the tests ask of the system, in ways that Linux and macOS share.

use std::process::Command;

use rustix::process::{
    Pid, Resource, Rlimit, WaitId, WaitIdOptions, getrlimit, kill_process, setrlimit,
    test_kill_process, waitid,
};

use super::*;

/// Whether standpipe was built with the calls that only Linux has.
pub const HAS_LINUX_CALLS: bool = cfg!(all(target_os = "linux", not(feature = "posix")));

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Whether it runs. A zombie that waits for an `init` which never reaps does not.
pub fn is_alive(pid: u32) -> bool {
    // `ps` takes milliseconds, in which a process that has ended too late would go unseen.
    let is_zombie = || match HAS_LINUX_CALLS {
        true => std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .is_ok_and(|stat| stat.contains(") Z ")),
        false => column(pid, "state=").starts_with('Z'),
    };
    let exists = || test_kill_process(Pid::from_raw(pid as i32).unwrap()).is_ok();
    exists() && !is_zombie() && exists()
}

#[track_caller]
pub fn wait_gone(pid: u32) {
    wait_until(&format!("process {pid} to end"), || !is_alive(pid));
}

/// Waits until SIGSTOP has reached every thread of a process that the test started.
#[track_caller]
pub fn wait_stopped(pid: u32) {
    let child = Pid::from_raw(pid as i32).unwrap();
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    wait_until("every thread to stop", || waitid(WaitId::Pid(child), options).unwrap().is_some());
}

/// Its arguments from the first, with spaces between them. Empty once it has gone.
pub fn command_line(pid: u32) -> String {
    column(pid, "args=")
}

/// The pid and the first word of the name of each child of a process, zombies included.
pub fn children_of(parent: u32) -> Vec<(u32, String)> {
    let child = |row: &str| {
        let mut words = row.split_whitespace();
        let (pid, above) = (words.next()?.parse().ok()?, words.next()?.parse());
        (above == Ok(parent)).then(|| (pid, words.next().unwrap_or_default().into()))
    };
    ps(&["-A", "-o", "pid=", "-o", "ppid=", "-o", "ucomm="]).lines().filter_map(child).collect()
}

/// Asserts that the first child in a gateway's status is a relay with no other argument.
#[track_caller]
pub fn assert_bare_relay(status: &Value) {
    let pid = status["servers"][0]["children"][0]["pid"].as_u64().unwrap();
    let program = std::fs::canonicalize(STANDPIPE).unwrap();
    assert_eq!(command_line(pid as u32), format!("{} relay", program.display()));
}

/// The variables in a child's `about`, less those that no setting controls.
pub fn given_variables(about: &Value) -> serde_json::Map<String, Value> {
    let mut variables = about["env"].as_object().unwrap().clone();
    // Core Foundation sets it in each process that loads it.
    variables.remove("__CF_USER_TEXT_ENCODING");
    if !HAS_LINUX_CALLS {
        assert!(variables.remove("STANDPIPE_TAG").is_some());
    }
    variables
}

/// macOS starts a process with room for 256 descriptors, which one test alone can fill.
pub(super) fn allow_many_descriptors() {
    // `OPEN_MAX`, above which older releases refuse.
    const MANY: u64 = 10_240;
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < MANY) {
        let current = Some(limit.maximum.unwrap_or(MANY).min(MANY));
        setrlimit(Resource::Nofile, Rlimit { current, ..limit }).unwrap();
    }
}

fn column(pid: u32, name: &str) -> String {
    ps(&["-o", name, "-p", &pid.to_string()]).trim().to_owned()
}

fn ps(args: &[&str]) -> String {
    let ran = Command::new("ps").arg("-ww").args(args).output().expect("the tests need ps");
    String::from_utf8_lossy(&ran.stdout).into_owned()
}
