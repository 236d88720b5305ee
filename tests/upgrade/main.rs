//! `upgrade` and SIGUSR2, for `serve` and for the daemon, and sockets that systemd passes.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod activation;
#[allow(dead_code, reason = "the suite oauth uses the rest")]
#[path = "../oauth/app.rs"]
mod app;
mod calls;
#[path = "../access/certificate.rs"]
mod certificate;
#[allow(dead_code, reason = "the suite observe uses the rest")]
#[path = "../observe/collector.rs"]
mod collector;
#[cfg(all(target_os = "linux", not(feature = "posix")))]
mod confined;
mod daemon;
mod failures;
mod observers;
mod takeover;

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use support::*;

const CONTROL: [&str; 2] = ["--control", "control.sock"];

/// A gateway that was started by a symbolic link, and whose successors end with it.
struct Service(Gateway);

impl std::ops::Deref for Service {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.0
    }
}

/// `command`, with the sandbox's link `installed` as its program.
fn by_link(sandbox: &Sandbox, command: &Command) -> Command {
    if std::fs::read_link(sandbox.path("installed")).is_err() {
        install(sandbox, STANDPIPE);
    }
    run_as(&sandbox.path("installed"), command)
}

fn run_as(program: &str, command: &Command) -> Command {
    let mut other = Command::new(program);
    other.args(command.get_args()).current_dir(command.get_current_dir().unwrap()).env_clear();
    other.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    other
}

fn install(sandbox: &Sandbox, program: &str) {
    symlink(program, sandbox.path("link")).unwrap();
    std::fs::rename(sandbox.path("link"), sandbox.path("installed")).unwrap();
}

/// A script that goes on to run standpipe, and leaves the file `ran`. Another process writes it, or
/// a spawn on another thread could hold it open, and it would be busy.
fn script(sandbox: &Sandbox, first: &str) -> String {
    let text =
        format!("#!/bin/sh\n: >'{}'\n{first}\nexec '{STANDPIPE}' \"$@\"\n", sandbox.path("ran"));
    let (draft, path) = (sandbox.write("draft", text), sandbox.path("script"));
    assert!(Command::new("cp").args([&draft, &path]).status().unwrap().success());
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path
}

fn has(sandbox: &Sandbox, file: &str) -> bool {
    sandbox.dir().join(file).exists()
}

impl Service {
    fn start(flags: &[&str], child: &[&str]) -> Service {
        let sandbox = Sandbox::new();
        Service::launch(&sandbox, &sandbox.serve_child_command(&[&CONTROL, flags].concat(), child))
    }

    fn launch(sandbox: &Sandbox, command: &Command) -> Service {
        Service(sandbox.launch(by_link(sandbox, command)).ready())
    }

    fn verb(&self, args: &[&str]) -> Process {
        Process::spawn(self.sandbox.command(&[args, &CONTROL].concat()))
    }

    /// The process that has the control socket.
    #[track_caller]
    fn pid(&self) -> u32 {
        let status: Value =
            serde_json::from_str(&self.verb(&["status", "--json"]).finish().stdout).unwrap();
        status["pid"].as_u64().unwrap() as u32
    }

    /// Gives the new process.
    #[track_caller]
    fn upgrade(&self) -> u32 {
        let ran = self.verb(&["upgrade"]).finish();
        assert_eq!(ran.code, Some(0), "{ran:?}");
        ran.stdout.split(' ').nth(1).unwrap().parse().unwrap()
    }

    /// The `count`th process that an upgrade has started.
    #[track_caller]
    fn successor(&self, count: usize) -> u32 {
        last_number(&self.process.wait_log_count("upgrading: started", count))
    }

    #[track_caller]
    fn wait_first_gone(&self) {
        assert!(wait_for("the first process to exit", || self.process.exit_status()).success());
    }
}

fn last_number(line: &str) -> u32 {
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

impl Drop for Service {
    fn drop(&mut self) {
        let own = self.sandbox.dir().to_str().unwrap();
        for pid in self.process.log_lines("upgrading: started").iter().map(|it| last_number(it)) {
            if command_line(pid).contains(own) {
                let pid = rustix::process::Pid::from_raw(pid as i32).unwrap();
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
        }
    }
}
