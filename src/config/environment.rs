//! standpipe's own environment, and how much of it a child gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::commands::Commands;
use crate::sys;

pub type Variables = BTreeMap<OsString, OsString>;

/// Carries a relay's settings, as JSON.
pub const RELAY_VARIABLE: &str = "STANDPIPE_RELAY";

/// No child inherits these variables, and no file may refer to them.
pub const PRIVATE: &[&str] = &["STANDPIPE_TOKEN", RELAY_VARIABLE, "NOTIFY_SOCKET"];

/// Lists the config files that a process's standpipe ancestors serve, one on each line.
pub const SERVING: &str = "STANDPIPE_SERVING";

/// The variables that a file's servers inherit. A final `*` matches any suffix. The proxy
/// variables match in lower case too.
pub const BASE: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "TZ",
    "TMPDIR",
    "TMP",
    "TEMP",
    "XDG_*",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_CERT_PATH",
    "DOCKER_TLS_VERIFY",
];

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

    /// The variables that a child inherits: with `all`, every one not private, or else [`BASE`].
    pub(super) fn inherited(&self, all: bool) -> Variables {
        let passes = |name: &OsStr| if all { !is_private(name) } else { is_base(name) };
        let passed = self.variables.iter().filter(|(name, _)| passes(name));
        passed.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

pub fn is_private(name: &OsStr) -> bool {
    PRIVATE.iter().any(|private| name == *private)
}

fn is_base(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    BASE.iter().any(|base| match base.strip_suffix('*') {
        Some(family) => name.starts_with(family),
        None => name == *base || base.ends_with("_PROXY") && name.eq_ignore_ascii_case(base),
    })
}
