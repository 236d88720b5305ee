//! `check --as`: what one caller may reach. No child is started, so tools are described and not
//! listed.

use serde_json::{Value, json};

use super::exit::{Exit, USAGE};
use crate::access::{AccessPolicy, Caller, View};
use crate::config::settings::RULE;
use crate::config::{Config, GROUP, Rule, Server};

/// The caller with the name and the groups in `entries`. A misspelt one is refused where that can
/// be known, since no rule would match it.
pub fn caller<'a>(
    entries: impl Iterator<Item = &'a String>,
    policy: &AccessPolicy,
    config: &Config,
) -> Result<Caller, Exit> {
    let (mut name, mut groups) = (None, Vec::new());
    let refuse = |why| Err(Exit::new(USAGE, format!("--as: {why}")));
    for entry in entries.map(|entry| entry.trim()) {
        match (entry.strip_prefix(GROUP), policy.is_unknown(entry, config)) {
            (Some(group), true) => {
                return refuse(format!("{group:?} is not in \"groups\", and there is no --jwks"));
            }
            (Some(group), false) => groups.push(group.to_owned()),
            // It is not quoted, since it may be a token.
            (None, true) => {
                return refuse("that is not a NAME in --token-file, and there is no --jwks".into());
            }
            (None, false) if name.is_none() => name = Some(entry),
            (None, false) => return refuse("give one name, and any number of groups".into()),
        }
    }
    Ok(Caller::supposed(name, groups))
}

pub fn route(server: &Server, config: &Config) -> String {
    match (config.merged, server.envelope) {
        (true, true) => format!("/servers/{}/", server.slug),
        (true, false) => format!("/servers/{}/mcp", server.slug),
        (false, true) => "/".to_owned(),
        (false, false) => "/mcp".to_owned(),
    }
}

pub fn rows(caller: &Caller, config: &Config) -> impl Iterator<Item = [String; 3]> {
    config.servers.iter().map(|server| match caller.is_admitted_by(server) {
        true => [server.name.clone(), route(server, config), describe_tools(caller, server)],
        false => [&server.name, "-", "none: the server is closed (allow-callers)"].map(Into::into),
    })
}

fn describe_tools(caller: &Caller, server: &Server) -> String {
    if server.envelope {
        return "any request (envelope)".to_owned();
    }
    let Limits { is_read_only, allow, deny } = Limits::of(caller, server);
    if allow.iter().any(|globs| globs.is_empty()) {
        return "none (allow-tools)".to_owned();
    }
    let mut parts = Vec::from_iter(is_read_only.then(|| "read-only".to_owned()));
    parts.extend(allow.iter().map(|globs| format!("only {}", globs.join(", "))));
    if parts.is_empty() {
        parts.push("all".to_owned());
    }
    parts.extend((!deny.is_empty()).then(|| format!("not {}", deny.join(", "))));
    parts.join("; ")
}

pub fn json(caller: &Caller, config: &Config) -> Value {
    let servers = config.servers.iter().map(|server| {
        let Limits { is_read_only, allow, deny } = Limits::of(caller, server);
        json!({
            "name": server.name,
            "route": route(server, config),
            "admitted": caller.is_admitted_by(server),
            "read-only": is_read_only,
            "allow-tools": allow,
            "deny-tools": deny,
        })
    });
    json!({"servers": servers.collect::<Value>()})
}

pub fn rule_json(rule: &Rule) -> Value {
    RULE.iter().map(|setting| (setting.name, (setting.get)(rule))).collect()
}

/// What the server's own settings and the caller's rules come to.
struct Limits<'a> {
    is_read_only: bool,
    /// A tool must match a glob in each.
    allow: Vec<&'a [String]>,
    deny: Vec<&'a str>,
}

impl<'a> Limits<'a> {
    fn of(caller: &Caller, server: &'a Server) -> Limits<'a> {
        let view = View::of(server, caller);
        let own = (!server.envelope).then_some(&server.tools);
        let filters = || own.into_iter().chain(view.rules(server).map(|it| &it.tools));
        Limits {
            is_read_only: view.is_read_only(),
            allow: filters().filter_map(|filter| filter.allow.as_deref()).collect(),
            deny: filters().flat_map(|filter| &filter.deny).map(String::as_str).collect(),
        }
    }
}
