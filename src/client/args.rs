//! The arguments of the client verbs. Their doc comments are the help and the manual.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args};

use crate::config::login::{LoginOptions, LoginSettings};
use crate::config::login::{document_setting, endpoint_setting, redirect_setting};
use crate::config::units::{duration, is_variable_name, size, size_in};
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

    #[command(flatten)]
    pub network: NetworkArgs,

    /// If the server asks for a login, open the browser for it
    #[arg(long)]
    pub login: bool,

    #[command(flatten)]
    pub oauth: OAuthArgs,
}

#[derive(Args)]
pub struct NetworkArgs {
    /// Send 'Name: value' with every request. ${VAR} in the value is read from the environment,
    /// and ${cmd:COMMAND} is the first line that COMMAND prints. Both keep a secret out of the
    /// process list. Repeatable
    #[arg(long, short = 'H', value_name = "HEADER")]
    pub header: Vec<String>,

    /// Trust the certificates in this PEM file, as well as the system's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,

    /// Send every HTTP request through this envelope delegate, such as standpipe-delegate
    #[arg(long, value_name = "PROGRAM", conflicts_with = "ca_file")]
    pub via: Option<PathBuf>,
}

/// How to log in.
#[derive(Args)]
pub struct OAuthArgs {
    /// Log in as this client, which you have registered with the authorization server
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    client_id: Option<String>,

    /// The variable that holds that client's secret
    #[arg(long, value_name = "VAR", requires = "client_id")]
    client_secret_env: Option<String>,

    /// Log in as the client that this document describes, where the authorization server allows it
    #[arg(long, value_name = "URL", value_parser = document_setting)]
    client_metadata_url: Option<String>,

    /// Ask for this scope, in place of those that the server names. Repeatable
    #[arg(long, value_name = "SCOPE")]
    scope: Vec<String>,

    /// Have the browser come back to http://localhost:N/callback. Default: a free port of 127.0.0.1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    callback_port: Option<u16>,

    /// Have the browser come back to this loopback URL
    #[arg(long, value_name = "URL", value_parser = redirect_setting)]
    redirect_uri: Option<String>,

    /// Log in at this authorization server, whichever one the server names
    #[arg(long, value_name = "URL", value_parser = endpoint_setting)]
    issuer: Option<String>,

    /// Only print the address to open, as over ssh. The address that the browser ends at can then
    /// be pasted
    #[arg(long)]
    no_browser: bool,
}

impl OAuthArgs {
    pub fn settings(&self) -> Result<LoginSettings, String> {
        let secret = |name: &String| match std::env::var(name) {
            Ok(secret) if !secret.trim().is_empty() => Ok(secret.trim().to_owned()),
            // What was given may be the secret itself, so it is not quoted.
            _ if is_variable_name(name) => Err("--client-secret-env: that variable is not set"),
            _ => Err("--client-secret-env: give the name of a variable, not the secret"),
        };
        let options = LoginOptions {
            client_id: self.client_id.clone(),
            client_secret: self.client_secret_env.as_ref().map(secret).transpose()?,
            client_metadata_url: self.client_metadata_url.clone(),
            scopes: self
                .scope
                .iter()
                .flat_map(|it| it.split_whitespace())
                .map(Into::into)
                .collect(),
            callback_port: self.callback_port,
            redirect_uri: self.redirect_uri.clone(),
            issuer: self.issuer.clone(),
            ..LoginOptions::default()
        };
        Ok(LoginSettings { options, no_browser: self.no_browser, ..LoginSettings::default() })
    }
}

#[derive(Args)]
pub struct LoginArgs {
    /// The remote server's endpoint, or the id that an error or --list gave for it
    #[arg(required_unless_present = "list")]
    pub url: Option<String>,

    /// Show the stored logins
    #[arg(long, exclusive = true)]
    pub list: bool,

    #[command(flatten)]
    pub oauth: OAuthArgs,

    #[command(flatten)]
    pub network: NetworkArgs,
}

#[derive(Args)]
pub struct LogoutArgs {
    /// The remote server's endpoint, or the id that login --list gives for it
    pub url: String,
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
    #[arg(last = true, value_name = "CMD")]
    #[arg(conflicts_with_all = ["transport", "header", "ca_file", "via", "login", "OAuthArgs"])]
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
