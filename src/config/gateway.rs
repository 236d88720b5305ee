//! The validated configuration that the rest of the program reads, and the default of each of the
//! gateway's settings. `--help` and the manual take their defaults from here.

use std::fmt;
use std::mem::offset_of;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::rules::Groups;
use super::server::{MAX_MESSAGE, SESSION_IDLE, Server};
use super::tracing::{OtlpEndpoint, Tracing};
use crate::mcp::Transport;

pub const MAX_THREADS: usize = 256;
const MAX_BUFFERED: usize = 512 << 20;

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
    /// How long the new process of an upgrade has to be ready.
    pub upgrade_timeout: Duration,
    pub access: Access,
    pub log_level: log::LevelFilter,
    pub log_format: LogFormat,
    pub access_log: bool,
    pub audit_log: Option<PathBuf>,
    /// The audit log has arguments and results too.
    pub audit_bodies: bool,
    pub otlp_endpoint: OtlpEndpoint,
    /// What that and OpenTelemetry's variables come to. `None` if there are no spans.
    pub tracing: Option<Tracing>,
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
            upgrade_timeout: Duration::from_secs(60),
            access: Access::default(),
            log_level: log::LevelFilter::Info,
            log_format: LogFormat::Text,
            access_log: false,
            audit_log: None,
            audit_bodies: false,
            otlp_endpoint: OtlpEndpoint::Unset,
            tracing: None,
            merged: false,
            servers,
        }
    }

    /// Whether the client on stdin is the only one that there can be.
    pub fn has_one_client(&self) -> bool {
        self.listen.is_empty() && !self.daemon
    }

    /// Whether something records who made each call, and whether its tool failed.
    pub fn observes_calls(&self) -> bool {
        self.audit_log.is_some() || self.tracing.is_some()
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

impl Listen {
    /// Whether it can be reached from this machine only.
    pub fn is_local(&self) -> bool {
        match self {
            Listen::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Listen::Unix(_) => true,
        }
    }
}

/// As the `listen` setting spells it.
impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Listen::Tcp(address) => write!(f, "{address}"),
            Listen::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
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
    pub groups: Groups,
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
