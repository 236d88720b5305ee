//! `standpipe adopt`, run by a user of the test's own, whose home holds the program, the project and
//! all that it may look at.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../shell/pty.rs"]
mod pty;

mod asking;
mod entries;
mod files;
mod finding;
mod program;
mod restrictions;
mod text;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use support::*;

/// A file with one entry, `git`.
const PLAIN: &str = r#"{"mcpServers": {"git": {"command": "uvx", "args": ["mcp-server-git"]}}}"#;
const CURSOR: &str = ".cursor/mcp.json";

struct User {
    sandbox: Sandbox,
    /// The standpipe that the user runs.
    program: PathBuf,
    /// The working directory, from the home directory.
    directory: &'static str,
    variables: Vec<(&'static str, String)>,
}

impl User {
    fn new() -> User {
        let sandbox = Sandbox::new();
        let mut user =
            User { sandbox, program: PathBuf::new(), directory: "app", variables: vec![] };
        user.program = user.install("bin/standpipe");
        user
    }

    fn path(&self, name: &str) -> PathBuf {
        self.sandbox.dir().join("home").join(name)
    }

    /// The same, once its directory exists.
    fn place(&self, name: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn install(&self, name: &str) -> PathBuf {
        let path = self.place(name);
        if fs::hard_link(STANDPIPE, &path).is_err() {
            // Not copied here: a process that is forked meanwhile would hold it open for writing.
            assert!(Command::new("cp").arg(STANDPIPE).arg(&path).status().unwrap().success());
        }
        path
    }

    fn write(&self, name: &str, content: impl ToString) -> PathBuf {
        fs::write(self.place(name), content.to_string()).unwrap();
        self.path(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn entry(&self, file: &str, name: &str) -> Value {
        serde_json::from_str::<Value>(&self.read(file)).unwrap()["mcpServers"][name].take()
    }

    fn is_adopted(&self, name: &str) -> bool {
        self.read(name).contains("\"share\"")
    }

    fn command(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        fs::create_dir_all(self.path(self.directory)).unwrap();
        let mut command = Command::new(program.as_ref());
        command.args(args).current_dir(self.path(self.directory)).env_clear();
        command.env("HOME", self.path("")).env("PATH", std::env::var_os("PATH").unwrap());
        command.env("STANDPIPE_SYSROOT", self.path("system")).env("GIT_CONFIG_NOSYSTEM", "1");
        command.envs(self.variables.clone());
        command
    }

    fn run(&self, flags: &[&str]) -> Ran {
        Process::spawn(self.command(&self.program, &[&["adopt"], flags].concat())).finish()
    }

    /// Runs `adopt --yes`, which must succeed, and gives what it printed.
    #[track_caller]
    fn adopt(&self, flags: &[&str]) -> String {
        let ran = self.run(&[flags, &["--yes"]].concat());
        assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""), "{}", ran.stdout);
        ran.stdout
    }

    /// Undoes, with no backup to help.
    #[track_caller]
    fn undo(&self, flags: &[&str]) -> String {
        let _ = fs::remove_dir_all(self.path(".local/state"));
        self.adopt(&[flags, &["--undo"]].concat())
    }

    fn git(&self, args: &[&str]) {
        let ran = Process::spawn(self.command("git", args)).finish();
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    }
}

fn lone(entry: Value) -> Value {
    json!({"mcpServers": {"a": entry}})
}
