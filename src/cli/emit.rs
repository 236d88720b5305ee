//! `check --emit`: writes the config that points a client at this gateway. It never holds a
//! credential, only the client's own syntax for reading or prompting for one.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_json::{Map, Value, json};

use crate::config::clients::{self, Client, Emit, Remote, Secrets, ToolLists};
use crate::config::settings::ServerBuilder;
use crate::config::{Config, Environment, Listen, Loaded, Server};
use crate::mcp::Transport;

/// A header that the client must send, and the variable that holds its value.
struct Credential<'a> {
    header: &'a str,
    /// What precedes the value.
    scheme: &'a str,
    variable: &'a str,
}

const BEARER: Credential =
    Credential { header: "Authorization", scheme: "Bearer ", variable: "STANDPIPE_TOKEN" };
const API_KEY: Credential = Credential { header: "X-API-Key", scheme: "", ..BEARER };

/// A client's file, as its entries are added.
struct Output<'a> {
    style: &'a Emit,
    config: &'a Config,
    environment: &'a Environment,
    entries: Map<String, Value>,
    variables: BTreeSet<&'a str>,
}

pub fn config(
    (client, style): (&Client, &Emit),
    is_merged: bool,
    Loaded { config, builders, .. }: &Loaded,
    environment: &Environment,
) -> Result<String, String> {
    let base = base_url(config)?;
    let (entries, variables) = Default::default();
    let mut output = Output { style, config, environment, entries, variables };
    let mut file = Map::new();
    let builders = builders.iter().filter(|builder| !builder.server.envelope);
    if is_merged {
        builders.clone().try_for_each(can_merge)?;
        output.add("standpipe", &base, builders.map(|builder| &builder.server))?;
    } else {
        for ServerBuilder { server, in_client, .. } in builders {
            let path = if config.merged { format!("/servers/{}", server.slug) } else { "".into() };
            let name = if style.needs_slugs { &server.slug } else { &server.name };
            let entry = output.add(name, &format!("{base}{path}"), [server].into_iter())?;
            write_tools(style.tools, server, config, entry, &mut file);
            if in_client.client == client.name {
                entry.as_object_mut().into_iter().for_each(|it| it.extend(in_client.kept.clone()));
                write_asked(style.tools, server, &in_client.asked, &mut file);
            } else if let Some(key) = &in_client.rule {
                log::warn!(
                    "server {:?}: only a client can apply its rule ({key}): give {} one like it",
                    server.name,
                    client.name
                );
            }
        }
    }
    if style.secrets == Secrets::Inputs && !output.variables.is_empty() {
        let input =
            |id| json!({"type": "promptString", "id": id, "description": id, "password": true});
        file.insert("inputs".to_owned(), output.variables.iter().map(input).collect());
    }
    file.insert(client.containers[0].path().to_owned(), output.entries.into());
    match style.is_toml {
        true => toml::to_string(&file).map_err(|error| error.to_string()),
        false => Ok(format!("{:#}\n", Value::Object(file))),
    }
}

/// Only the client can ask its user or tell its agents apart, and its rules go by the server's name.
fn can_merge(ServerBuilder { server, in_client, .. }: &ServerBuilder) -> Result<(), String> {
    let Some(key) = &in_client.rule else { return Ok(()) };
    Err(format!(
        "server {:?}: the client's rule for it ({key}) would no longer match: leave out --merged",
        server.name
    ))
}

impl<'a> Output<'a> {
    /// Adds the entry that reaches `servers` at the routes under `base`.
    fn add(
        &mut self,
        name: &str,
        base: &str,
        servers: impl Iterator<Item = &'a Server>,
    ) -> Result<&mut Value, String> {
        let is_http = |t: &Transport| matches!(t, Transport::Http | Transport::HttpStateless);
        let (url, remote) = match self.config.transports.iter().any(is_http) {
            true => (format!("{base}/mcp"), self.style.http),
            false => (format!("{base}/sse"), self.style.sse),
        };
        let credentials = self.credentials(servers, remote)?;
        self.variables.extend(credentials.iter().map(|credential| credential.variable));
        let headers = |open: &str| -> Value {
            let value = |c: &Credential| format!("{}{open}{}}}", c.scheme, c.variable);
            credentials.iter().map(|credential| (credential.header, value(credential))).collect()
        };
        let mut entry = match (remote, self.style.secrets) {
            (Remote::Connect, _) | (_, Secrets::Placeholders) => self.connect(&url, &credentials),
            (Remote::Url(key, kind), Secrets::Reference(open)) => {
                json!({"type": kind, key: url, "headers": headers(open)})
            }
            (Remote::Url(key, kind), Secrets::Inputs) => {
                json!({"type": kind, key: url, "headers": headers("${input:")})
            }
            (Remote::Url(key, _), Secrets::Named) => {
                let (bearer, plain): (Vec<_>, Vec<_>) =
                    credentials.iter().partition(|credential| !credential.scheme.is_empty());
                json!({
                    key: url,
                    "bearer_token_env_var": bearer.first().map(|credential| credential.variable),
                    "env_http_headers": plain.iter().map(|c| (c.header, c.variable)).collect::<Value>(),
                })
            }
        };
        if let Value::Object(members) = &mut entry {
            members.retain(|_, value| ![Value::Null, json!({}), json!([])].contains(value));
        }
        Ok(self.entries.entry(name).or_insert(entry))
    }

    /// The headers that the client must send, each once. With OAuth a client logs in by itself and
    /// needs no token, unless it goes through `connect`, which is given one in a header.
    fn credentials(
        &self,
        servers: impl Iterator<Item = &'a Server>,
        remote: Remote,
    ) -> Result<Vec<Credential<'a>>, String> {
        let mut own: Vec<(&Server, Credential)> = Vec::new();
        for server in servers {
            for (header, variable) in &server.env_from_header {
                match own.iter().find(|(_, credential)| credential.header == header) {
                    None => own.push((server, Credential { header, scheme: "", variable })),
                    Some((first, it)) if first.slug == server.slug || it.variable == variable => {}
                    Some((first, _)) => {
                        return Err(format!(
                            "servers {:?} and {:?} would get each other's {header} \
                             (env-from-header): leave out --merged",
                            first.name, server.name
                        ));
                    }
                }
            }
        }
        let taker = |token: &Credential| {
            own.iter().find(|(_, it)| it.header.eq_ignore_ascii_case(token.header)).map(|it| it.0)
        };
        let access = &self.config.access;
        let has_tokens = access.token.is_some() || access.token_file.is_some();
        let token = match taker(&BEARER) {
            _ if !has_tokens && access.jwks.is_none() => None,
            None => (has_tokens || matches!(remote, Remote::Connect)).then_some(BEARER),
            Some(_) if has_tokens && taker(&API_KEY).is_none() => Some(API_KEY),
            Some(server) => {
                return Err(format!(
                    "server {:?}: env-from-header leaves no header for standpipe's own token: \
                     give it one other than Authorization",
                    server.name
                ));
            }
        };
        Ok(token.into_iter().chain(own.into_iter().map(|(_, credential)| credential)).collect())
    }

    /// An entry that runs `standpipe connect`. It gives the absolute path, because a desktop
    /// program does not have the shell's PATH.
    fn connect(&self, url: &str, credentials: &[Credential]) -> Value {
        let mut args = vec!["connect".to_owned(), url.to_owned()];
        for Credential { header, scheme, variable } in credentials {
            args.extend(["--header".to_owned(), format!("{header}: {scheme}${{{variable}}}")]);
        }
        let program = self.environment.executable.to_string_lossy();
        let mut entry = json!({"command": program, "args": args});
        let variables = credentials.iter().map(|credential| credential.variable);
        match self.style.secrets {
            Secrets::Named => entry["env_vars"] = variables.collect(),
            _ => entry["env"] = variables.map(|name| (name, "PUT-THE-VALUE-HERE")).collect(),
        }
        entry
    }
}

/// Repeats a server's filter as far as the client can spell it. standpipe enforces all of it.
fn write_tools(
    lists: ToolLists,
    server: &Server,
    config: &Config,
    entry: &mut Value,
    file: &mut Map<String, Value>,
) {
    let (allow, deny) = (server.tools.allow.as_ref(), &server.tools.deny);
    let is_name = |glob: &&String| !glob.contains(['*', '?']);
    // `git_*` would switch off the tools of `git_hub` too.
    let prefix = switch(server, "");
    let shares_prefix =
        |other: &Server| other.slug != server.slug && switch(other, "").starts_with(&prefix);
    match lists {
        ToolLists::Keys(allow_key, deny_key) => {
            if let Some(names) = allow.filter(|globs| globs.iter().all(|glob| is_name(&glob))) {
                entry[allow_key] = json!(names);
            }
            if deny.iter().any(|glob| is_name(&glob)) {
                entry[deny_key] = deny.iter().filter(is_name).cloned().collect();
            }
        }
        ToolLists::Switches(key, _)
            if !server.tools.is_open() && !config.servers.iter().any(|it| shares_prefix(it)) =>
        {
            let switches = file.entry(key).or_insert(json!({}));
            let allowed = allow.into_iter().flatten().map(|glob| (glob.as_str(), true));
            let denied = deny.iter().map(|glob| (glob.as_str(), false));
            for (glob, on) in allow.map(|_| ("*", false)).into_iter().chain(allowed).chain(denied) {
                switches[switch(server, glob)] = json!(on);
            }
        }
        ToolLists::Switches(..) | ToolLists::None => {}
    }
}

/// Repeats the rules to ask, where they lie in the same file as the entries.
fn write_asked(lists: ToolLists, server: &Server, globs: &[String], file: &mut Map<String, Value>) {
    let ToolLists::Switches(_, key) = lists else { return };
    for glob in globs {
        file.entry(key).or_insert(json!({}))[switch(server, glob)] = json!("ask");
    }
}

fn switch(server: &Server, glob: &str) -> String {
    clients::spelt(&format!("{}_{glob}", server.name))
}

fn base_url(config: &Config) -> Result<String, String> {
    if let Some(url) = &config.access.public_url {
        return Ok(url.clone());
    }
    let fixed = config.listen.iter().find_map(|listen| match listen {
        Listen::Tcp(address) if address.port() != 0 => Some(*address),
        _ => None,
    });
    let mut address = fixed.ok_or("--emit needs --public-url, or --listen with a fixed port")?;
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    Ok(format!("{}://{address}", if config.access.tls.is_some() { "https" } else { "http" }))
}
