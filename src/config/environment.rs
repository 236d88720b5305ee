//! standpipe's own environment, and how much of it a child gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;

use super::Launch;

pub type Variables = BTreeMap<OsString, OsString>;

/// Ours alone: no child inherits them, and no file may ask for them.
pub const PRIVATE: &[&str] = &["STANDPIPE_TOKEN", "STANDPIPE_RELAY", "NOTIFY_SOCKET"];

/// The config files that the standpipes above a process serve, one a line.
pub const SERVING: &str = "STANDPIPE_SERVING";

/// What the servers of a file get. A `*` ends a family of names. Proxy variables count in lower
/// case too.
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
}

impl Environment {
    pub fn current() -> io::Result<Environment> {
        Ok(Environment {
            variables: std::env::vars_os().collect(),
            directory: std::env::current_dir()?,
            executable: std::env::current_exe()?,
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

    /// `text` with a leading `~` or `~/` as the home directory.
    pub(super) fn untilde(&self, text: &str) -> Result<String, String> {
        match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => Ok(format!("{}{rest}", self.require("HOME")?)),
            None => Ok(text.to_owned()),
        }
    }

    /// What a child starts from: `all` that is not private, or the base set.
    pub(super) fn inherited(&self, all: bool) -> Variables {
        let passes = |name: &OsStr| if all { !is_private(name) } else { is_base(name) };
        let passed = self.variables.iter().filter(|(name, _)| passes(name));
        passed.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

fn is_private(name: &OsStr) -> bool {
    PRIVATE.iter().any(|private| name == *private)
}

fn is_base(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    BASE.iter().any(|base| match base.strip_suffix('*') {
        Some(family) => name.starts_with(family),
        None => name == *base || base.ends_with("_PROXY") && name.eq_ignore_ascii_case(base),
    })
}

impl Launch {
    /// A command with this process's environment, less what is ours alone.
    pub fn inheriting(program: OsString, args: Vec<OsString>) -> Launch {
        let env: Variables = std::env::vars_os().filter(|(name, _)| !is_private(name)).collect();
        Launch { program, args, env: env.into_iter().collect(), cwd: None }
    }
}
