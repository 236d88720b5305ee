//! standpipe's own environment, as the configuration reads it.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::commands::Commands;
use super::inheritance::{PRIVATE, Variables, is_base, is_private};
use crate::sys;

/// Read once at start-up, so that a reload resolves an unchanged entry to an equal value, even
/// after the executable has been replaced.
#[derive(Clone, Default)]
pub struct Environment {
    pub variables: Variables,
    pub directory: PathBuf,
    pub executable: PathBuf,
    /// Only `Flags::run_commands` has any that are run.
    pub(super) commands: Arc<Commands>,
}

impl Environment {
    pub fn current() -> io::Result<Environment> {
        Ok(Environment {
            variables: std::env::vars_os().collect(),
            directory: std::env::current_dir()?,
            executable: sys::own_executable()?.to_owned(),
            commands: Arc::default(),
        })
    }

    /// A variable that the configuration asks for by name.
    pub(super) fn get(&self, name: &str) -> Result<Option<&str>, String> {
        if PRIVATE.contains(&name) {
            return Err(format!("{name} is never given to a child: use another variable"));
        }
        let value = self.variables.get(OsStr::new(name));
        value.map(|value| value.to_str().ok_or(format!("variable {name} is not UTF-8"))).transpose()
    }

    pub(super) fn require(&self, name: &str) -> Result<&str, String> {
        self.get(name)?.ok_or_else(|| format!("variable {name} is not set"))
    }

    /// Replaces a leading `~` or `~/` with the home directory.
    pub(super) fn expand_tilde(&self, text: &str) -> Result<String, String> {
        match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => Ok(format!("{}{rest}", self.require("HOME")?)),
            None => Ok(text.to_owned()),
        }
    }

    /// The variables that a child inherits: with `all`, every one not private, or else `BASE`.
    pub(super) fn inherited(&self, all: bool) -> Variables {
        let passes = |name: &OsStr| if all { !is_private(name) } else { is_base(name) };
        let passed = self.variables.iter().filter(|(name, _)| passes(name));
        passed.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}
