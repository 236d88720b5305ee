//! The arguments of the client verbs. Their doc comments are the help and the manual.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args};

use crate::config::units::{duration, size, size_in};
use crate::mcp::{Level, Revision};

fn buffer_size(text: &str) -> Result<usize, String> {
    size_in(text, 1 << 20..=1 << 40)
}

fn one_of<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let find =
        move |text: String| all.iter().copied().find(|it| name(*it) == text).ok_or("unknown");
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(find)
}

/// How to reach a remote server.
#[derive(Args)]
pub struct RemoteArgs {
    /// Use this transport, and do not detect one
    #[arg(long, value_name = "NAME", value_parser = ["http-stateless", "http", "sse"])]
    pub transport: Option<String>,

    /// Send 'Name: value' with every request. ${VAR} in the value is read from the environment,
    /// which keeps a secret out of the process list. Repeatable
    #[arg(long, short = 'H', value_name = "HEADER")]
    pub header: Vec<String>,

    /// Trust the certificates in this PEM file, as well as the system's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,

    /// Send every HTTP request through this envelope delegate, such as standpipe-delegate
    #[arg(long, value_name = "PROGRAM", conflicts_with = "ca_file")]
    pub via: Option<PathBuf>,
}

#[derive(Args)]
pub struct ConnectArgs {
    /// The remote server's endpoint, such as https://example.com/mcp
    pub url: String,

    #[command(flatten)]
    pub remote: RemoteArgs,

    /// How long a call may be silent; progress resets it
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    pub timeout: Duration,

    /// The largest message, in either direction
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = size)]
    pub max_message: usize,

    /// Hold at most this many bytes of calls and unread replies. Default: 512MiB, or four times
    /// max-message if that is more
    #[arg(long, value_name = "SIZE", value_parser = buffer_size)]
    pub max_buffered: Option<usize>,
}

/// The server that `probe` and `call` speak to.
#[derive(Args)]
#[command(group = ArgGroup::new("server").required(true).args(["url", "command"]))]
pub struct TargetArgs {
    /// A remote server's endpoint, in place of a command
    #[arg(long, value_name = "URL")]
    pub url: Option<String>,

    #[command(flatten)]
    pub remote: RemoteArgs,

    /// How long the server may be silent; progress resets it
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    pub timeout: Duration,

    /// The command that starts a stdio server
    #[arg(last = true, value_name = "CMD", conflicts_with_all = ["transport", "header", "ca_file", "via"])]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct ProbeArgs {
    /// Print everything that the server gave, as one JSON object
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub target: TargetArgs,
}

#[derive(Args)]
pub struct CallArgs {
    /// The tool's name
    #[arg(required_unless_present_any = ["prompt", "resource"])]
    pub tool: Option<String>,

    /// Its arguments. KEY=VALUE takes its type from the tool's schema, and is repeated for an
    /// array; KEY:=JSON is sent as written
    #[arg(value_name = "KEY=VALUE")]
    pub arguments: Vec<String>,

    /// Get this prompt, in place of a tool. Each KEY=VALUE is a string
    #[arg(long, value_name = "NAME")]
    pub prompt: Option<String>,

    /// Read this resource, in place of a tool
    #[arg(long, value_name = "URI", conflicts_with_all = ["tool", "prompt"])]
    pub resource: Option<String>,

    /// Offer the server this directory, or file:// URI, as a root. Repeatable
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    pub root: Vec<String>,

    /// Ask for the server's log messages from this level up, and show no others
    #[arg(long, value_name = "LEVEL", value_parser = one_of(Level::ALL, Level::as_str))]
    pub log_level: Option<Level>,

    /// Speak this revision of the protocol, and not the server's newest
    #[arg(long, value_name = "DATE", value_parser = one_of(Revision::ALL, Revision::as_str))]
    pub revision: Option<Revision>,

    /// Print the whole result, as JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub target: TargetArgs,
}

pub const DEFAULT_STATUS_URL: &str = "http://127.0.0.1:8808";

#[derive(Args)]
pub struct StatusArgs {
    /// Where standpipe listens: a URL, or unix:PATH. STANDPIPE_TOKEN is sent if it is set. The word
    /// local stands for this user's daemon
    #[arg(default_value = DEFAULT_STATUS_URL)]
    pub url: String,

    /// Ask the serve that has this control socket, in place of a URL
    #[arg(long, value_name = "PATH", conflicts_with_all = ["url", "ca_file"])]
    pub control: Option<PathBuf>,

    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,

    /// Print it again every second, until interrupted
    #[arg(long)]
    pub watch: bool,

    /// Trust the certificates in this PEM file, as well as the system's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
}

/// Whom a control verb acts on.
#[derive(Args, Clone)]
pub struct ControlArgs {
    /// Act on the serve that has this control socket. Default: this user's daemon
    #[arg(long, value_name = "PATH")]
    pub control: Option<PathBuf>,
}

#[derive(Args)]
pub struct RestartArgs {
    /// The server's name or slug. Every server with that name is restarted
    pub name: String,

    #[command(flatten)]
    pub target: ControlArgs,
}

#[derive(Args, Clone)]
pub struct TailArgs {
    /// Show only the servers with this name or slug
    pub name: Option<String>,

    /// Show each request and reply too. They may hold secrets
    #[arg(long)]
    pub bodies: bool,

    /// Print each line as a JSON object
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub target: ControlArgs,
}
