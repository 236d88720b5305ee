//! The validated configuration that the rest of the program reads, and the default of each
//! setting. `--help` and the manual take their defaults from here.

use std::ffi::{OsStr, OsString};
use std::mem::offset_of;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::environment::{Variables, is_private};
use super::filter::ToolFilter;
use super::name::{prefix, slug};
use super::sharing::Sharing;
use crate::mcp::{Capabilities, Revision, Transport};

/// In caller mode, what stands for the caller's name in `args`, `env` and `cwd`.
pub const CALLER: &str = "${caller}";
pub const MAX_THREADS: usize = 256;
const MAX_MESSAGE: usize = 32 << 20;
const MAX_BUFFERED: usize = 512 << 20;
const SESSION_IDLE: Duration = Duration::from_secs(30 * 60);

/// Everything that `serve` needs. No `Debug`: it holds secrets.
#[derive(Clone, PartialEq)]
pub struct Config {
    /// Empty under `--stdio`, unless `--listen` is given too.
    pub listen: Vec<Listen>,
    pub stdio: bool,
    /// This is the daemon, whose servers come and go with the clients of `share`.
    pub daemon: bool,
    /// The Unix socket for `status`, `restart`, `reload`, `stop` and `tail`.
    pub control: Option<PathBuf>,
    /// From 1 to 256.
    pub threads: usize,
    pub transports: Vec<Transport>,
    pub strict_transports: bool,
    /// The limit on the merged endpoint. At most 1 GiB.
    pub max_message: usize,
    /// `None` for the default, which [`Config::buffer_limit`] gives.
    pub max_buffered: Option<usize>,
    pub max_sessions: usize,
    pub max_connections: usize,
    pub session_idle: Duration,
    pub keepalive: Duration,
    /// The time allowed for a TLS handshake and a request's head.
    pub head_timeout: Duration,
    /// How long a client may make no progress in sending a body or reading a response.
    pub body_timeout: Duration,
    /// How long a merged list waits for servers that have not given theirs.
    pub list_wait: Duration,
    /// The directory where the handshakes and lists of servers that start on demand are kept.
    pub list_cache: Option<PathBuf>,
    /// How long calls in flight have to finish after SIGTERM.
    pub drain_timeout: Duration,
    pub access: Access,
    pub log_level: log::LevelFilter,
    pub log_format: LogFormat,
    pub access_log: bool,
    /// True with `--config`: `/mcp` is every server merged. Otherwise it is the only server.
    pub merged: bool,
    pub servers: Vec<Arc<Server>>,
}

impl Config {
    pub fn new(servers: Vec<Arc<Server>>) -> Config {
        Config {
            listen: vec![Listen::Tcp(SocketAddr::from((Ipv4Addr::LOCALHOST, 8808)))],
            stdio: false,
            daemon: false,
            control: None,
            threads: std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS),
            transports: Transport::ALL.to_vec(),
            strict_transports: false,
            max_message: MAX_MESSAGE,
            max_buffered: None,
            max_sessions: 100_000,
            max_connections: 50_000,
            session_idle: SESSION_IDLE,
            keepalive: Duration::from_secs(15),
            head_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(30),
            list_wait: Duration::from_secs(10),
            list_cache: super::directories::cache(),
            drain_timeout: Duration::from_secs(30),
            access: Access::default(),
            log_level: log::LevelFilter::Info,
            log_format: LogFormat::Text,
            access_log: false,
            merged: false,
            servers,
        }
    }

    /// Whether the client on stdin is the only one that there can be.
    pub fn has_one_client(&self) -> bool {
        self.listen.is_empty() && !self.daemon
    }

    /// How many bytes standpipe may hold for others.
    pub fn buffer_limit(&self) -> usize {
        let longest = self.servers.iter().map(|server| server.max_message);
        let longest = longest.fold(self.max_message, usize::max);
        self.max_buffered.unwrap_or(MAX_BUFFERED.max(4 * longest))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Listen {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// Fails for a path that a Unix socket's address cannot hold: over 107 bytes, or 103 on macOS.
pub fn check_socket_path(path: &Path) -> Result<(), String> {
    const MAX: usize = size_of::<libc::sockaddr_un>() - offset_of!(libc::sockaddr_un, sun_path) - 1;
    match path.as_os_str().len() {
        ..=MAX => Ok(()),
        length => Err(format!(
            "unix:{} is {length} bytes long, and a socket's path may have {MAX}: choose a shorter one",
            path.display()
        )),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

/// Who may call, and how clients reach the gateway.
#[derive(Clone, Default, PartialEq)]
pub struct Access {
    pub allow_origin: Vec<String>,
    pub allow_host: Vec<String>,
    /// An absolute http(s) URL with no trailing slash.
    pub public_url: Option<String>,
    pub no_auth: bool,
    /// The value of `STANDPIPE_TOKEN`.
    pub token: Option<String>,
    pub token_file: Option<PathBuf>,
    pub token_in_path: bool,
    /// Whether standpipe is its own authorization server.
    pub oauth: bool,
    pub grants_file: Option<PathBuf>,
    /// A URL or a file.
    pub jwks: Option<String>,
    pub issuer: Option<String>,
    pub audience: Vec<String>,
    pub scope: Vec<String>,
    /// The certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Requests a second.
    pub rate: Option<u32>,
    pub session_secret_file: Option<PathBuf>,
}

impl Access {
    /// Whether callers can be told apart. With no token, or only `STANDPIPE_TOKEN`, all are one.
    pub fn has_several_callers(&self) -> bool {
        self.token_file.is_some() || self.jwks.is_some()
    }
}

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
        let launch = Launch {
            args: args.iter().map(|arg| expand(arg)).collect(),
            env: env.iter().map(|(name, value)| (name.clone(), expand(value))).collect(),
            cwd: cwd.as_ref().map(|cwd| expand(cwd.as_os_str()).into()),
            ..self.launch.clone()
        };
        Server { launch, ..self.clone() }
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

/// How to start a child.
#[derive(Clone, Default, PartialEq)]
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
}

impl Launch {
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
