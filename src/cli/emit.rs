//! `check --emit`: writes the config that points a client at this gateway. It never holds a
//! credential, only the client's own syntax for reading or prompting for one.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_json::{Map, Value, json};

use crate::config::{Config, Environment, Listen, Server};
use crate::mcp::Transport;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Client {
    ClaudeDesktop,
    Cursor,
    Vscode,
    Codex,
}

/// A header that the client must send, and the variable that holds its value.
struct Credential<'a> {
    header: &'a str,
    /// What precedes the value.
    scheme: &'a str,
    variable: &'a str,
}

const TOKEN: Credential =
    Credential { header: "Authorization", scheme: "Bearer ", variable: "STANDPIPE_TOKEN" };

pub fn config(client: Client, config: &Config, env: &Environment) -> Result<String, String> {
    let base = base_url(config)?;
    let is_http = |t: &Transport| matches!(t, Transport::Http | Transport::HttpStateless);
    let route = if config.transports.iter().any(is_http) { "mcp" } else { "sse" };
    let (mut entries, mut variables) = (Map::new(), std::collections::BTreeSet::new());
    for server in config.servers.iter().filter(|server| !server.envelope) {
        let url = match config.merged {
            true => format!("{base}/servers/{}/{route}", server.slug),
            false => format!("{base}/{route}"),
        };
        let credentials = credentials(client, config, server);
        variables.extend(credentials.iter().map(|credential| credential.variable));
        let headers = |open: &str| -> Value {
            let value = |c: &Credential| format!("{}${{{open}:{}}}", c.scheme, c.variable);
            credentials.iter().map(|credential| (credential.header, value(credential))).collect()
        };
        let mut entry = match (client, route) {
            (Client::ClaudeDesktop, _) | (Client::Codex, "sse") => {
                through_connect(client, &url, &credentials, env)
            }
            (Client::Cursor, _) => json!({"url": url, "headers": headers("env")}),
            (Client::Vscode, _) => {
                let kind = if route == "sse" { "sse" } else { "http" };
                json!({"type": kind, "url": url, "headers": headers("input")})
            }
            (Client::Codex, _) => {
                let (bearer, plain): (Vec<_>, Vec<_>) =
                    credentials.iter().partition(|credential| !credential.scheme.is_empty());
                json!({
                    "url": url,
                    "bearer_token_env_var": bearer.first().map(|credential| credential.variable),
                    "env_http_headers": plain.iter().map(|c| (c.header, c.variable)).collect::<Value>(),
                })
            }
        };
        if let Value::Object(members) = &mut entry {
            members.retain(|_, value| ![Value::Null, json!({}), json!([])].contains(value));
        }
        // Codex allows only the characters of a slug in a name.
        let name = if client == Client::Codex { &server.slug } else { &server.name };
        entries.insert(name.clone(), entry);
    }

    let input = |id| json!({"type": "promptString", "id": id, "description": id, "password": true});
    let file = match client {
        Client::Codex => {
            return toml::to_string(&json!({"mcp_servers": entries})).map_err(|e| e.to_string());
        }
        Client::Vscode if variables.is_empty() => json!({"servers": entries}),
        Client::Vscode => {
            json!({"inputs": variables.iter().map(input).collect::<Value>(), "servers": entries})
        }
        Client::ClaudeDesktop | Client::Cursor => json!({"mcpServers": entries}),
    };
    Ok(format!("{file:#}\n"))
}

/// The headers that the client must send. With OAuth a client logs in by itself and needs none,
/// except Claude Desktop, which goes through `connect`, and that cannot log in.
fn credentials<'a>(client: Client, config: &Config, server: &'a Server) -> Vec<Credential<'a>> {
    let access = &config.access;
    let has_tokens = access.token.is_some() || access.token_file.is_some();
    let token = has_tokens || access.jwks.is_some() && client == Client::ClaudeDesktop;
    let own = server.env_from_header.iter();
    let own = own.map(|(header, variable)| Credential { header, scheme: "", variable });
    token.then_some(TOKEN).into_iter().chain(own).collect()
}

/// An entry that runs `standpipe connect`. It gives the absolute path, because a desktop program
/// does not have the shell's PATH.
fn through_connect(
    client: Client,
    url: &str,
    credentials: &[Credential],
    environment: &Environment,
) -> Value {
    let mut args = vec!["connect".to_owned(), url.to_owned()];
    for Credential { header, scheme, variable } in credentials {
        args.extend(["--header".to_owned(), format!("{header}: {scheme}${{{variable}}}")]);
    }
    let mut entry = json!({"command": environment.executable.to_string_lossy(), "args": args});
    let variables = credentials.iter().map(|credential| credential.variable);
    match client {
        Client::Codex => entry["env_vars"] = variables.collect(),
        _ => entry["env"] = variables.map(|name| (name, "PUT-THE-VALUE-HERE")).collect(),
    }
    entry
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
