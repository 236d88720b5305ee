//! The keys that a file may hold: standpipe's, read by the flags' parsers, and other programs'.

use super::resolver::Resolver;
use super::tree::{Node, Value};
use crate::config::model::Mode;
use crate::config::settings::{Form, RawSetting, ServerBuilder, Setting};

/// The paths of keys under which MCP clients list their servers.
pub const CONTAINERS: &[&[&str]] = &[
    &["mcpServers"],
    &["servers"],
    &["mcp_servers"],
    &["mcp", "servers"],
    &["mcp.servers"],
    &["settings", "mcp", "servers"],
];

/// Other programs' keys that standpipe reads in an entry.
pub const FOREIGN: &[&str] = &[
    "command",
    "args",
    "envFile",
    "env_vars",
    "type",
    "url",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
    "disabled",
    "enabled",
    "sandboxEnabled",
    "oauth",
    "headersHelper",
];

/// Other programs' names for keys of ours.
pub const ALIASES: &[(&str, &str)] = &[
    ("enabled_tools", "allow-tools"),
    ("includeTools", "allow-tools"),
    ("disabled_tools", "deny-tools"),
    ("disabledTools", "deny-tools"),
    ("excludeTools", "deny-tools"),
];

/// Other programs' keys that resemble ours, and must not be reported as typos.
const LOOKALIKES: &[&str] = &["dev", "id", "name", "model", "tools", "scopes", "icon"];

/// Sets `setting` from a file's value. A relative path starts from the project's directory.
pub fn apply<T>(
    setting: &Setting<T>,
    target: &mut T,
    node: &Node,
    resolver: &mut Resolver,
) -> Result<(), String> {
    let mut text = |node: &Node| resolver.expand(node.text()?);
    let items = match (&node.value, setting.form) {
        (Value::Null, _) => return Ok(()),
        (Value::List(items), Form::Many(_) | Form::List(_) | Form::Pairs(_)) => {
            items.iter().map(text).collect::<Result<_, _>>()?
        }
        (Value::Table(_), Form::Pairs(_)) => {
            let pair = |(key, node): &(String, Node)| Ok(format!("{key}={}", text(node)?));
            node.table()?.iter().map(pair).collect::<Result<_, String>>()?
        }
        (Value::Table(_), Form::Many(_) | Form::List(_)) => return Err("must be an array".into()),
        (_, form) => form.items(&text(node)?),
    };
    let (base, environment) = (resolver.project, resolver.environment);
    (setting.set)(target, &RawSetting { items: &items, base, environment })
}

/// The mode that `table` gives a server, which decides what `${caller}` means in its other keys. A
/// wrong value is reported when the keys are applied.
pub fn mode(table: &Node, defaults: &ServerBuilder, resolver: &mut Resolver) -> Mode {
    let given = table.get("mode").and_then(|node| resolver.expand(node.text().ok()?).ok());
    let is_given = |mode: &Mode| {
        given.as_ref().is_some_and(|it| it.trim().eq_ignore_ascii_case(mode.as_str()))
    };
    Mode::ALL.into_iter().find(is_given).unwrap_or(defaults.server.mode)
}

/// `; did you mean "KEY"?` for the nearest of `known`, if `key` looks like a typo of it.
pub fn suggestion<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    if key.len() > 64 || LOOKALIKES.contains(&key) {
        return None;
    }
    let bare = |key: &str| key.to_lowercase().replace(['-', '_', ' '], "");
    let distances = known.map(|known| (strsim::osa_distance(&bare(key), &bare(known)), known));
    let near = distances.filter(|(distance, known)| *distance <= 1 + usize::from(known.len() > 8));
    near.min().map(|(_, known)| format!("; did you mean {known:?}?"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::environment::{BASE, PRIVATE};
    use crate::config::settings;

    #[test]
    fn the_manual_has_every_key_and_variable() {
        let page = include_str!("../../../man/standpipe.5").replace("\\-", "-");
        let terms = page.split(".TP\n").skip(1).filter_map(|item| item.lines().next());
        let terms: Vec<_> = terms.flat_map(str::split_whitespace).collect();
        let containers: Vec<_> = CONTAINERS.iter().map(|path| path.join(".")).collect();
        let theirs = FOREIGN.iter().chain(ALIASES.iter().map(|(alias, _)| alias)).copied();
        for key in theirs.chain(containers.iter().map(String::as_str)) {
            assert!(terms.contains(&key), "{key} is not in man/standpipe.5");
        }
        let ours = settings::gateway_wide().map(|setting| setting.name);
        for key in ours.chain(settings::per_server().map(|setting| setting.name)) {
            assert!(page.contains(&format!("\\fB{key}\\fR:")), "{key} is not in man/standpipe.5");
        }
        let words: Vec<_> = page.split([' ', '\n', ',', '.']).collect();
        for variable in BASE.iter().chain(PRIVATE) {
            assert!(words.contains(variable), "{variable} is not in man/standpipe.5");
        }
    }
}
