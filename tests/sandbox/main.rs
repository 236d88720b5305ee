//! `sandbox` and `user`. Whatever a confined child is refused, a free one is first seen to do.
//! Every file, socket and process that a child aims at is the test's own.

#[path = "../support/mod.rs"]
mod support;

mod settings;
mod user;

// Only Linux has a sandbox. `settings` tests that a server does not start elsewhere.
#[cfg(all(target_os = "linux", not(feature = "posix")))]
mod confined;

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use support::*;

/// `serve FLAGS` with a scripted child, which keeps no journal since it could not write one.
fn serve(place: &Sandbox, flags: &[&str]) -> Gateway {
    place.serve(&[flags, &["--", child_program()]].concat())
}

/// What the child got, or `None` if it was refused.
#[track_caller]
fn attempt(client: &Client, what: &str, target: impl ToString) -> Option<String> {
    let target = target.to_string();
    let outcome = parsed(&client.call("attempt", json!({"what": what, "target": target})));
    let refusal = if what == "shell" { "Other" } else { "PermissionDenied" };
    assert!(outcome["ok"].is_string() || outcome["error"] == refusal, "{what} {target}: {outcome}");
    outcome["ok"].as_str().map(str::to_owned)
}

fn variable(client: &Client, name: &str) -> String {
    client.about()["env"][name].as_str().unwrap_or_default().to_owned()
}

/// Writes a file that can be run. `cp` makes it, since a process that another test forks meanwhile
/// would hold ours open for writing.
fn program(place: &Sandbox, name: &str, text: &str) -> String {
    let (draft, path) = (place.write(&format!("{name}.draft"), text), place.path(name));
    let copy = r#"cp "$0" "$1" && chmod 755 "$1" && rm "$0""#;
    let made = std::process::Command::new("sh").args(["-c", copy, &draft, &path]).status();
    assert!(made.unwrap().success());
    path
}

/// A client of `serve --stdio FLAGS -- CHILD`, which has a new terminal as its controlling one and
/// as descriptor 7. The terminal lasts as long as the descriptor that is returned.
fn in_terminal(place: &Sandbox, flags: &[&str], child: &str) -> (Client, std::os::fd::OwnedFd) {
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    rustix::io::fcntl_setfd(&terminal, rustix::io::FdFlags::CLOEXEC).unwrap();
    grantpt(&terminal).and_then(|()| unlockpt(&terminal)).unwrap();
    let name = ptsname(&terminal, []).unwrap().into_string().unwrap();
    let serve = place.serve_command(&[&["--stdio"], flags, &["--", child]].concat());
    // The first terminal that a session's leader opens controls the session.
    let mut command = std::process::Command::new("setsid");
    command.args(["sh", "-c", r#"exec "$@" 7<>"$0""#, &name, STANDPIPE]).args(serve.get_args());
    command.current_dir(place.dir()).env_clear().env("HOME", place.dir());
    (Client::stdio(Process::spawn(command), LEGACY, json!({})), terminal)
}
