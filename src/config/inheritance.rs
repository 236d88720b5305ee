//! Which of standpipe's own environment variables a child inherits, and which it never does.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

pub type Variables = BTreeMap<OsString, OsString>;

/// Carries a relay's settings, as JSON.
pub const RELAY_VARIABLE: &str = "STANDPIPE_RELAY";

/// Set for the process that an upgrade starts, whose stdin leads to the one that it replaces.
pub const UPGRADE_VARIABLE: &str = "STANDPIPE_UPGRADE";

/// No child inherits these variables, and no file may refer to them.
pub const PRIVATE: &[&str] = &[
    "STANDPIPE_TOKEN",
    RELAY_VARIABLE,
    UPGRADE_VARIABLE,
    "NOTIFY_SOCKET",
    "LISTEN_FDS",
    "LISTEN_FDNAMES",
    "LISTEN_PID",
];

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

pub fn is_private(name: &OsStr) -> bool {
    PRIVATE.iter().any(|private| name == *private)
}

pub fn is_base(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    BASE.iter().any(|base| match base.strip_suffix('*') {
        Some(family) => name.starts_with(family),
        None => name == *base || base.ends_with("_PROXY") && name.eq_ignore_ascii_case(base),
    })
}
