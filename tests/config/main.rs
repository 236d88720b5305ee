//! Config files, read by the real binary: `check` shows what it made of one, and a scripted child
//! what it was given.

#[path = "../support/mod.rs"]
mod support;

mod check;
mod children;
mod clients;
mod commands;
mod emit;
mod formats;
mod mistakes;
mod projects;
mod restrictions;
mod several;
mod variables;

use support::*;

/// A project directory, and the variables that standpipe is run with.
struct Project {
    sandbox: Sandbox,
    variables: Vec<(&'static str, &'static str)>,
}

impl Project {
    fn new(variables: &[(&'static str, &'static str)]) -> Project {
        Project { sandbox: Sandbox::new(), variables: variables.to_vec() }
    }

    /// The absolute path of `name`, as standpipe spells it.
    fn real(&self, name: &str) -> String {
        self.sandbox.path(name).trim_end_matches('/').to_string()
    }

    /// Writes a file, and runs `check` on it.
    fn check(&self, name: &str, content: impl ToString, flags: &[&str]) -> Ran {
        self.sandbox.write(name, content);
        let mut command = self.sandbox.command(&["check", "--config", name]);
        command.args(flags).envs(self.variables.iter().copied()).env("HOME", self.real("home"));
        Process::spawn(command).finish()
    }

    #[track_caller]
    fn resolve(&self, name: &str, content: impl ToString, flags: &[&str]) -> Value {
        let ran = self.check(name, content, &[flags, &["--json"]].concat());
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        serde_json::from_str(&ran.stdout).unwrap()
    }

    /// What a file with this one entry resolves to.
    #[track_caller]
    fn server(&self, entry: Value) -> Value {
        self.resolve("mcp.json", lone(entry), &[])["servers"][0].clone()
    }

    fn serve(&self, name: &str, content: impl ToString, flags: &[&str]) -> Gateway {
        self.sandbox.write(name, content);
        let mut command = self.sandbox.serve_command(&[&["--config", name], flags].concat());
        command.envs(self.variables.iter().copied());
        self.sandbox.launch(command).ready()
    }

    fn entry(&self, keys: Value) -> Value {
        let mut entry = self.sandbox.entry(&[]);
        entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        entry
    }

    /// The message for a file that must be refused.
    #[track_caller]
    fn refusal(&self, name: &str, content: impl ToString) -> String {
        let ran = self.check(name, content.to_string(), &[]);
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(78), ""), "{}", content.to_string());
        ran.stderr
    }
}

fn lone(entry: Value) -> Value {
    json!({"mcpServers": {"a": entry}})
}

/// One member of each server of a resolved file.
fn each(resolved: &Value, member: &str) -> Value {
    resolved["servers"].as_array().unwrap().iter().map(|server| server[member].clone()).collect()
}
