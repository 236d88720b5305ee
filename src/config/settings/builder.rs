//! Collects the settings of one server, then checks them and completes its `Launch`. `check`
//! reads the builder afterwards, to show what the user wrote.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::config::container;
use crate::config::environment::Environment;
use crate::config::inheritance::{RELAY_VARIABLE, SERVING, Variables};
use crate::config::login::{self, LoginSettings};
use crate::config::sandbox::{Sandbox, names_own_directory};
use crate::config::server::{CALLER, Launch, Mode, Server};
use crate::config::url::Url;
use crate::mcp::Transport;

#[derive(Clone)]
pub struct ServerBuilder {
    pub server: Server,
    /// What the configuration sets on top of the inherited environment. `None` unsets one.
    pub variables: BTreeMap<String, Option<String>>,
    pub inherit_env: bool,
    /// The entry's `envFile`, which no sandbox reads.
    pub env_file: Option<PathBuf>,
    pub is_sandboxed: bool,
    pub sandbox: Sandbox,
    /// VS Code's `deniedDomains` names some, which only a sandbox with no network enforces.
    pub denies_domains: bool,
    /// The value of `STANDPIPE_SERVING`, for the server of a file.
    pub serving: Option<OsString>,
    pub remote: RemoteSettings,
    /// The variables and inputs that went into the command line or the URL, by name.
    pub substituted: Vec<(String, String)>,
    pub in_client: ClientSettings,
}

/// What a client's file says of a server that only that client can act on.
#[derive(Clone, Default)]
pub struct ClientSettings {
    /// The client's name.
    pub client: &'static str,
    /// Members of the entry.
    pub kept: Map<String, Value>,
    /// The key of a rule that names the server, such as one to ask the user before a call.
    pub rule: Option<String>,
    /// Globs for the tools that rules outside the entry have the client ask about.
    pub asked: Vec<String>,
}

/// How an entry with a `url` is reached.
#[derive(Clone, Default)]
pub struct RemoteSettings {
    pub url: Option<String>,
    pub headers: Vec<(String, String)>,
    pub transport: Option<Transport>,
    /// Where the transport is detected, SSE is tried first.
    pub prefers_sse: bool,
    pub ca_file: Option<PathBuf>,
    pub via: Option<String>,
    /// The gateway's, if it was set.
    pub max_buffered: Option<usize>,
    pub helper: Option<HeadersHelper>,
    pub login: LoginSettings,
    /// What the relay inherits for its helper, beyond what any child does.
    pub inherited: Variables,
}

/// A line of shell that the relay runs for headers. No `Debug`: it may hold secrets.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct HeadersHelper {
    /// As the entry spells it, for messages.
    pub key: String,
    pub command: String,
    /// `None` for the relay's own.
    pub directory: Option<String>,
    /// Added to the relay's environment.
    pub variables: Vec<(String, String)>,
    /// A fixed Authorization header beats the helper's. Any other loses.
    pub keeps_authorization: bool,
}

impl Default for ServerBuilder {
    fn default() -> ServerBuilder {
        ServerBuilder {
            server: Server::new("server", Launch::default()),
            variables: BTreeMap::new(),
            inherit_env: false,
            env_file: None,
            is_sandboxed: false,
            sandbox: Sandbox::default(),
            denies_domains: false,
            serving: None,
            remote: RemoteSettings::default(),
            substituted: Vec::new(),
            in_client: ClientSettings::default(),
        }
    }
}

impl ServerBuilder {
    /// Starts the server called `name`, with these settings as its defaults.
    pub fn named(&self, name: &str) -> ServerBuilder {
        let Server { name, slug, prefix, .. } = Server::new(name, Launch::default());
        let server = Server { name, slug, prefix, ..self.server.clone() };
        ServerBuilder { server, ..self.clone() }
    }

    pub fn set_variable(&mut self, name: &str, value: Option<String>) -> Result<(), String> {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err("a variable's name cannot be empty or hold = or NUL".to_owned());
        }
        if value.as_ref().is_some_and(|value| value.contains('\0')) {
            return Err(format!("the value of {name} holds a NUL"));
        }
        self.variables.insert(name.to_owned(), value);
        Ok(())
    }

    /// The sandbox, for a setting that turns it on.
    pub fn sandboxed(&mut self) -> &mut Sandbox {
        self.is_sandboxed = true;
        &mut self.sandbox
    }

    /// A relay is standpipe's own code, and needs the network and the stored logins.
    fn finish_confinement(&mut self) -> Result<(), String> {
        if self.remote.url.is_some() {
            (self.is_sandboxed, self.server.launch.user) = (false, None);
        }
        if !self.is_sandboxed {
            return Ok(());
        }
        if self.denies_domains && self.sandbox.network {
            return Err("deniedDomains cannot be enforced with sandbox-network".to_owned());
        }
        let mut paths = self.sandbox.read.iter().chain(&self.sandbox.write);
        let has_callers = self.server.mode == Mode::Caller && !self.server.envelope;
        if !has_callers && paths.any(|path| path.to_string_lossy().contains(CALLER)) {
            return Err(format!("{CALLER} in a sandbox's path needs mode caller"));
        }
        self.server.launch.sandbox = Some(self.sandbox.clone());
        Ok(())
    }

    /// The warning for an envelope server's settings that have no effect. They are no error, since
    /// they may be defaults that are meant for other servers.
    pub fn ignored_by_envelope(&self) -> Option<String> {
        let Server { name, envelope, tools, .. } = &self.server;
        let given =
            [("allow-tools", tools.allow.is_some()), ("deny-tools", !tools.deny.is_empty())];
        let keys: Vec<_> = given.iter().filter(|(_, is)| *is).map(|(key, _)| *key).collect();
        (*envelope && !keys.is_empty()).then(|| {
            let keys = keys.join(" and ");
            format!("server {name:?}: envelope ignores {keys}, since it reads no MCP")
        })
    }

    /// Refuses settings that contradict each other, and gives the launch its environment.
    pub fn finish(&mut self, environment: &Environment) -> Result<(), String> {
        self.finish_confinement()?;
        let server = &mut self.server;
        if server.pool > server.max_children {
            let (pool, most) = (server.pool, server.max_children);
            return Err(format!("pool ({pool}) is more than max-children ({most})"));
        }
        if server.upstream.is_some() && !server.envelope {
            return Err("upstream needs envelope".to_owned());
        }
        if server.envelope && server.has_rules() {
            let key = if server.read_only { "read-only" } else { "rules" };
            return Err(format!("{key} cannot be enforced with envelope, which reads no MCP"));
        }
        if server.envelope && self.remote.url.is_some() {
            return Err("envelope needs a command, not a url".to_owned());
        }
        if server.max_child_memory.is_some() && self.remote.url.is_none() {
            container::check_memory_limit(&server.launch.program, &server.launch.args)?;
        }
        let names_caller = |text: &OsStr| text.to_string_lossy().contains(CALLER);
        let own_cwd = server.launch.cwd.as_ref().is_some_and(|cwd| names_caller(cwd.as_os_str()));
        let mut texts = server.launch.args.iter().map(OsString::as_os_str);
        let mut values = self.variables.values().flatten();
        let is_personal = own_cwd || texts.any(names_caller) || values.any(|v| v.contains(CALLER));
        if server.mode == Mode::Caller && names_caller(&server.launch.program) {
            return Err(format!(
                "{CALLER} cannot be in the program's path: put it in args, env or cwd"
            ));
        }
        if server.mode == Mode::Caller && server.envelope && is_personal {
            return Err(format!(
                "{CALLER} needs mode caller, which an envelope server does not have"
            ));
        }
        if own_cwd && server.mode != Mode::Caller {
            return Err(format!("{CALLER} in cwd needs mode caller"));
        }
        server.launch.makes_cwd = own_cwd;
        if server.envelope {
            // Each request has a child of its own, whatever the default mode is.
            server.mode = Mode::Shared;
        }

        let mut env = environment.inherited(self.inherit_env);
        if server.launch.is_confined() {
            env.retain(|name, _| !names_own_directory(name));
        }
        if server.launch.user.is_some() {
            env.retain(|name, _| !["USER", "LOGNAME", "MAIL"].iter().any(|it| name == it));
        }
        env.extend(self.remote.inherited.clone());
        for (name, value) in &self.variables {
            match value {
                Some(value) => env.insert(name.into(), value.into()),
                None => env.remove(OsStr::new(name)),
            };
        }
        env.extend(self.serving.clone().map(|files| (SERVING.into(), files)));
        if let Some(url) = &self.remote.url {
            let login = &mut self.remote.login;
            // Callers who bring their own credentials must never get the operator's.
            login.is_off |= !server.env_from_header.is_empty();
            login.directory = login::directory().filter(|_| !login.is_off);
            let place = login.directory.as_ref().zip(Url::parse(url).ok());
            server.login_file = place.map(|(within, url)| login::file(within, &login::id(&url)));
            for name in login::BROWSER_VARIABLES.iter().filter(|_| login.is_automatic) {
                if let Some(value) = environment.variables.get(OsStr::new(name)) {
                    env.entry(name.into()).or_insert(value.clone());
                }
            }
            // Anyone on the machine can read a command line, so all of this goes in a variable.
            let relay = json!({
                "url": url,
                "headers": self.remote.headers,
                "transport": self.remote.transport.map(Transport::as_str),
                "prefersSse": self.remote.prefers_sse,
                "caFile": self.remote.ca_file.as_ref().map(|path| path.to_string_lossy()),
                "helper": self.remote.helper,
                "login": self.remote.login,
                "via": self.remote.via,
                "maxMessage": server.max_message,
                "maxBuffered": self.remote.max_buffered,
            });
            env.insert(RELAY_VARIABLE.into(), relay.to_string().into());
            server.launch.program = environment.executable.clone().into();
            server.launch.args = vec!["relay".into()];
        }
        server.launch.env = env.into_iter().collect();
        Ok(())
    }
}
