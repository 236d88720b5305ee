//! What `standpipe confine` is told to do, and how that reaches it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::config::Sandbox;
use crate::sys;

/// Carries the job, as JSON.
const JOB: &str = "STANDPIPE_CONFINE";

/// Precedes the name of each of the command's variables. Some, such as `LD_LIBRARY_PATH`, would
/// otherwise load the child's files into a process that is not yet confined.
const HELD: &str = "STANDPIPE_CONFINED_";

pub type Variables = BTreeMap<OsString, OsString>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub sandbox: Option<Sandbox>,
    pub user: Option<String>,
    /// An empty directory, for a sandbox's home and temporary files.
    pub scratch: Option<PathBuf>,
    /// A working directory that is one caller's own, and may still have to be made.
    pub own_cwd: Option<PathBuf>,
    /// The real home of whoever the command runs as, and standpipe's cache for them.
    pub home: Option<PathBuf>,
    pub cache: Option<PathBuf>,
    /// The command is a package manager, which may write all of `scratch`.
    pub is_download: bool,
}

/// What is to run once this process is confined.
pub struct Target {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub env: Variables,
}

impl Job {
    pub fn command(
        &self,
        program: &Path,
        args: &[OsString],
        env: &[(OsString, OsString)],
    ) -> io::Result<Command> {
        let job = serde_json::to_string(self).map_err(|why| format!("{why} (sandbox)"));
        let mut command = Command::new(sys::own_image()?);
        command.arg0(sys::own_executable()?).arg("confine").arg(program).args(args);
        command.env_clear().env(JOB, job.map_err(io::Error::other)?);
        for (name, value) in env {
            command.env([OsStr::new(HELD), name].join(OsStr::new("")), value);
        }
        Ok(command)
    }

    /// The job of this process.
    pub fn received() -> Option<(Job, Target)> {
        let job = serde_json::from_str(&std::env::var(JOB).ok()?).ok()?;
        let mut words = std::env::args_os().skip(2);
        // One that is not held was added by the spawn, and wins.
        let mut all: Vec<_> = std::env::vars_os().filter(|(name, _)| name != JOB).collect();
        all.sort_by_key(|(name, _)| !name.as_bytes().starts_with(HELD.as_bytes()));
        let release = |(name, value): (OsString, OsString)| {
            let name = name.as_bytes();
            (OsStr::from_bytes(name.strip_prefix(HELD.as_bytes()).unwrap_or(name)).into(), value)
        };
        let (program, env) = (words.next()?.into(), all.into_iter().map(release).collect());
        Some((job, Target { program, args: words.collect(), env }))
    }
}

impl Target {
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// What the configuration has set is kept.
    pub fn set_default(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.entry(name.into()).or_insert(value.into());
    }

    /// The entries of a variable such as `PATH`.
    pub fn directories(&self, name: &str) -> Vec<PathBuf> {
        self.variable(name).map(|list| std::env::split_paths(list).collect()).unwrap_or_default()
    }

    /// Puts `first` before the entries of `PATH`, and `last` after them.
    pub fn extend_path(&mut self, first: Vec<PathBuf>, last: Vec<PathBuf>) {
        let all = [first, self.directories("PATH"), last].concat();
        self.env.extend(std::env::join_paths(all).ok().map(|path| ("PATH".into(), path)));
    }
}
