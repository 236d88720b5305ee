//! The verbs for a person at a shell: `probe`, `call` and `status`.

#[path = "../connect/mock.rs"]
mod mock;
#[path = "../support/mod.rs"]
mod support;

mod call;
mod odd_servers;
mod probe;
mod pty;
mod questions;
mod refusals;
mod status;

use support::*;

const TOKEN: &str = "s3cret-0123456789abcdef";

/// `standpipe ARGS -- scripted-child CHILD`.
fn start(sandbox: &Sandbox, args: &[&str], child: &[&str]) -> Process {
    let mut command = sandbox.command(args);
    command.arg("--").args(sandbox.child(child));
    Process::spawn(command)
}

/// The same to its end, by which time every child must be gone.
#[track_caller]
fn run(args: &[&str], child: &[&str]) -> Ran {
    let sandbox = Sandbox::new();
    let ran = start(&sandbox, args, child).finish();
    assert!(!sandbox.started().into_iter().any(is_alive), "a child was left running");
    ran
}

#[track_caller]
fn json_of(ran: &Ran) -> Value {
    assert_eq!(ran.code, Some(0), "{ran:?}");
    serde_json::from_str(&ran.stdout).unwrap()
}
