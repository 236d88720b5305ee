//! One server's validated configuration, and the default of each of its settings.
//! `--help` and the manual take their defaults from here.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::filter::ToolFilter;
use super::inheritance::{RELAY_VARIABLE, Variables, is_private};
use super::name::{prefix, slug};
use super::rules::{Groups, Rule};
use super::sandbox::Sandbox;
use super::sharing::Sharing;
use crate::mcp::{Capabilities, Revision};

/// In caller mode, what stands for the caller's name in `args`, `env` and `cwd`.
pub const CALLER: &str = "${caller}";
pub(super) const MAX_MESSAGE: usize = 32 << 20;
pub(super) const SESSION_IDLE: Duration = Duration::from_secs(30 * 60);

/// One configured command.
#[derive(Clone, PartialEq)]
pub struct Server {
    /// As the user wrote it; for a lone command, the program's file name.
    pub name: String,
    /// The name in routes and metrics: ASCII letters, digits, `-` and `_`.
    pub slug: String,
    /// What precedes `__` in merged names. It has no `__` and no `_` at its end, and may be empty.
    pub prefix: String,
    pub launch: Launch,
    pub mode: Mode,
    pub pool: usize,
    /// For each child.
    pub max_in_flight: usize,
    pub max_queue: usize,
    pub max_children: usize,
    /// For each child, with its descendants.
    pub max_child_memory: Option<usize>,
    /// At most 1 GiB.
    pub max_message: usize,
    pub timeout: Duration,
    pub session_idle: Duration,
    /// What is declared to a shared legacy child.
    pub capabilities: Capabilities,
    pub child_revision: Option<Revision>,
    pub lazy: bool,
    pub idle: Option<Duration>,
    pub required: bool,
    pub tools: ToolFilter,
    /// `None` admits every caller.
    pub allow_callers: Option<Vec<String>>,
    pub read_only: bool,
    pub rules: Vec<Rule>,
    /// The groups that `allow_callers` and `rules` name, so that a change to one is a change here.
    pub groups: Groups,
    /// Pairs of a lower-case header name and a variable.
    pub env_from_header: Vec<(String, String)>,
    pub envelope: bool,
    pub upstream: Option<String>,
    /// Absolute globs. A change to a file that one matches restarts the server.
    pub watch: Vec<PathBuf>,
    /// Where a remote server's login would be. A new one restarts the server if it has no child.
    pub login_file: Option<PathBuf>,
    /// Set for a server of the daemon's.
    pub sharing: Option<Arc<Sharing>>,
}

impl Server {
    pub fn new(name: &str, launch: Launch) -> Server {
        let slug = slug(name);
        Server {
            name: name.to_owned(),
            prefix: prefix(&slug),
            slug,
            launch,
            mode: Mode::Shared,
            pool: 1,
            max_in_flight: 1024,
            max_queue: 4096,
            max_children: 64,
            max_child_memory: None,
            max_message: MAX_MESSAGE,
            timeout: Duration::from_secs(5 * 60),
            session_idle: SESSION_IDLE,
            capabilities: Capabilities::SAMPLING
                .with(Capabilities::ELICIT_FORM)
                .with(Capabilities::UI),
            child_revision: None,
            lazy: false,
            idle: None,
            required: false,
            tools: ToolFilter::default(),
            allow_callers: None,
            read_only: false,
            rules: Vec::new(),
            groups: Groups::default(),
            env_from_header: Vec::new(),
            envelope: false,
            upstream: None,
            watch: Vec::new(),
            login_file: None,
            sharing: None,
        }
    }

    /// The server as one caller's children run it, in caller mode. `segment` replaces `${caller}`.
    pub fn for_caller(&self, segment: &str) -> Server {
        let expand = |text: &OsStr| {
            let (mut out, mut rest) = (Vec::new(), text.as_bytes());
            while let Some(at) = memchr::memmem::find(rest, CALLER.as_bytes()) {
                out.extend([&rest[..at], segment.as_bytes()].concat());
                rest = &rest[at + CALLER.len()..];
            }
            OsString::from_vec([&out, rest].concat())
        };
        let Launch { args, env, cwd, .. } = &self.launch;
        let mut sandbox = self.launch.sandbox.clone();
        if let Some(Sandbox { read, write, deny_read, deny_write, made, .. }) = &mut sandbox {
            for path in read.iter_mut().chain(write) {
                let own = PathBuf::from(expand(path.as_os_str()));
                made.extend((own != *path).then(|| own.clone()));
                *path = own;
            }
            for path in deny_read.iter_mut().chain(deny_write) {
                *path = expand(path.as_os_str()).into();
            }
        }
        let launch = Launch {
            sandbox,
            args: args.iter().map(|arg| expand(arg)).collect(),
            env: env.iter().map(|(name, value)| (name.clone(), expand(value))).collect(),
            cwd: cwd.as_ref().map(|cwd| expand(cwd.as_os_str()).into()),
            ..self.launch.clone()
        };
        Server { launch, ..self.clone() }
    }

    /// Whether anything but `tools` narrows some caller's tools.
    pub fn has_rules(&self) -> bool {
        self.read_only || !self.rules.is_empty()
    }

    /// A copy that holds those of `all` the groups that its rules and `allow-callers` name.
    pub fn with_groups(&self, all: &Groups) -> Server {
        let ruled = self.rules.iter().flat_map(|rule| &rule.callers);
        let groups = all.named_in(self.allow_callers.iter().flatten().chain(ruled));
        Server { groups, ..self.clone() }
    }

    /// Whether its children are relays to a URL.
    pub fn is_remote(&self) -> bool {
        self.launch.env.iter().any(|(name, _)| name == RELAY_VARIABLE)
    }

    /// The roots that the daemon gives its children, once they are known.
    pub fn roots(&self) -> Option<&str> {
        self.sharing.as_ref()?.roots.as_deref()
    }

    /// Whether a child that was started for `old` could not tell these settings from those. A
    /// reload restarts it only if it could.
    pub fn suits_children_of(&self, old: &Server) -> bool {
        self.launch == old.launch
            && self.mode == old.mode
            && self.capabilities == old.capabilities
            && self.child_revision == old.child_revision
            && self.env_from_header == old.env_from_header
            && self.envelope == old.envelope
    }
}

/// How to start a child. The warden is given it, to remove a child's container as the same user.
#[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Launch {
    pub program: OsString,
    pub args: Vec<OsString>,
    /// The child's whole environment, sorted by name.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: Option<PathBuf>,
    /// `cwd` is one caller's own, and is made if it is missing.
    pub makes_cwd: bool,
    /// An empty directory for the child to start in if `cwd` is gone. It is made when it is needed.
    pub spare_cwd: Option<PathBuf>,
    pub sandbox: Option<Sandbox>,
    /// `USER` or `USER:GROUP`.
    pub user: Option<String>,
}

impl Launch {
    pub fn is_confined(&self) -> bool {
        self.sandbox.is_some() || self.user.is_some()
    }

    /// A command that gets this process's environment, except standpipe's private variables.
    pub fn inheriting(program: OsString, args: Vec<OsString>) -> Launch {
        let env: Variables = std::env::vars_os().filter(|(name, _)| !is_private(name)).collect();
        Launch { program, args, env: env.into_iter().collect(), ..Launch::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Shared,
    /// As `Shared`, with a pool for each caller.
    Caller,
    Session,
}

impl Mode {
    pub const ALL: [Mode; 3] = [Mode::Shared, Mode::Caller, Mode::Session];

    pub fn as_str(self) -> &'static str {
        match self {
            Mode::Shared => "shared",
            Mode::Caller => "caller",
            Mode::Session => "session",
        }
    }

    /// Whether one child serves several sessions, and clients that have none.
    pub fn shares_children(self) -> bool {
        self != Mode::Session
    }
}
