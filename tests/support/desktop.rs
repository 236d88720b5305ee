//! One person's machine: a sandbox with a daemon of its own, and windows that start `share`.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

/// Its daemons are stopped when it is dropped.
#[derive(Default)]
pub struct Desktop {
    pub sandbox: Sandbox,
}

/// An answer to `roots/list`.
pub fn roots(uri: &str) -> Value {
    json!({"roots": [{"uri": uri}]})
}

/// Waits for a legacy client to be asked for its roots, and answers.
#[track_caller]
pub fn give_roots(client: &Client, uri: &str) {
    let mut messages = std::iter::repeat_with(|| client.notification());
    let question = messages.find(|message| message["method"] == "roots/list").unwrap();
    client.answer(&question, roots(uri));
}

impl Desktop {
    pub fn new() -> Desktop {
        Desktop::default()
    }

    /// `standpipe ARGS`, with the sandbox as the directory for sockets too, which keeps them short.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.sandbox.command(args);
        command.env("XDG_RUNTIME_DIR", self.sandbox.dir());
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Process::spawn(self.command(args)).finish()
    }

    /// `standpipe share FLAGS -- CHILD`, for a test to change and give to [`Client::stdio`].
    pub fn share(&self, flags: &[&str], child: &[&str]) -> Command {
        let mut command = self.command(&["share"]);
        command.args(flags).arg("--").args(self.sandbox.child(child));
        command
    }

    /// A legacy client with no capabilities that has shaken hands.
    #[track_caller]
    pub fn open(&self, command: Command) -> Client {
        Client::stdio(Process::spawn(command), LEGACY, json!({}))
    }

    #[track_caller]
    pub fn window(&self, flags: &[&str], child: &[&str]) -> Client {
        self.open(self.share(flags, child))
    }

    /// Makes a directory in the sandbox.
    pub fn project(&self, name: &str) -> PathBuf {
        let path = self.sandbox.dir().join(name);
        std::fs::create_dir_all(&path).unwrap();
        path
    }

    pub fn sockets(&self) -> PathBuf {
        self.sandbox.dir().join("standpipe/run")
    }

    /// The files there whose names end so.
    pub fn files(&self, ending: &str) -> Vec<PathBuf> {
        let all = self.sockets().read_dir().into_iter().flatten().map(|file| file.unwrap().path());
        all.filter(|path: &PathBuf| Path::to_str(path).unwrap().ends_with(ending)).collect()
    }

    /// What `status local` says of each daemon.
    pub fn daemons(&self) -> Vec<Value> {
        let lines = self.run(&["status", "local", "--json"]).stdout;
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The pid of the one daemon.
    #[track_caller]
    pub fn daemon(&self) -> u32 {
        let daemons = self.daemons();
        assert_eq!(daemons.len(), 1, "{daemons:?}");
        daemons[0]["pid"].as_u64().unwrap() as u32
    }
}

impl Drop for Desktop {
    fn drop(&mut self) {
        let logs = self.files(".log").into_iter().filter_map(|it| std::fs::read_to_string(it).ok());
        let log: String = logs.collect();
        let _ = self.command(&["stop"]).output();
        match std::thread::panicking() {
            true => eprintln!("--- the daemon's log\n{log}"),
            false => assert!(!log.contains("panicked at"), "{log}"),
        }
    }
}
