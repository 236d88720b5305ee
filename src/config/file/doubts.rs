//! Recognizes a restriction that would not be enforced: one that is misspelt, in the wrong place,
//! or beyond standpipe. Each function returns why the servers that it covers must not be served.

use super::fields::{Field, Fields};
use super::keys::{self, suggestion};
use super::rules::{self, are_rules};
use super::sandbox;
use super::tree::{Diagnostic, Node, Value};
use crate::config::clients::Restriction::{self, *};
use crate::config::clients::{self, Key};
use crate::config::{settings, units};

/// standpipe's keys that keep callers from a server, from its tools or from each other.
const OURS: &[&str] = &["allow-tools", "deny-tools", "allow-callers", "env-from-header"];

/// Keys of the whole gateway without which it lets anybody in.
const GATEWAY: &[&str] = &["token-file", "jwks"];

/// Keys that turn an entry on or off, with the value that leaves it on.
const SWITCHES: &[(&str, bool)] =
    &[("disabled", false), ("enabled", true), ("active", true), ("isActive", true)];

/// Restrictions whose names are common words, so that only another case or separator is a typo.
const COMMON: &[&str] = &["rules", "user"];

/// Keys that confine a child, and that no client has at the top of its file.
const CONFINING: &[&str] =
    &["sandbox-read", "sandbox-write", "sandbox-network", "sandboxEnabled", "max-child-memory"];

/// How the names of restrictions start.
const ALLOWING: &[&str] = &["allow", "include", "restrict", "whitelist"];
const DENYING: &[&str] = &["blacklist", "block", "denied", "deny", "disallow", "exclude", "forbid"];

pub fn in_entry(fields: &Fields) -> Option<Diagnostic> {
    fields.iter().find_map(|field| {
        let (name, node) = (field.name, field.node);
        let why = match field.meaning {
            Some(Key::Unenforced(_)) => unenforced(field),
            Some(Key::Confines) if name == "sandbox" && !sandbox::is_unused(node, fields) => {
                sandbox::doubt(node)
            }
            // In Codex this is an object, with an object of settings for each tool.
            Some(Key::OnlyTools) => {
                let is_off = |tool: &Node| {
                    tool.get("enabled").is_some_and(Node::is_off)
                        || tool.get("disabled").is_some_and(|it| !it.is_off())
                };
                let is_settings =
                    |tool: &Node| matches!(tool.value, Value::Table(_)) && !is_off(tool);
                let is_read = node.members().iter().all(|(_, tool)| is_settings(tool))
                    && !node.list().unwrap_or_default().iter().any(is_off);
                (!is_read)
                    .then(|| format!("{name} must be an array of the names of the tools to allow"))
            }
            Some(_) => None,
            None if is_foreign(name, node) => Some(not_enforced(name, ": it has another form")),
            None if keys::is_known(name) => None,
            None => unknown_key(name, node),
        };
        why.map(|why| node.report(why))
    })
}

/// Whether another program has written a key that has the name of one of ours. An error for it
/// would take the file's other servers away.
fn is_foreign(name: &str, node: &Node) -> bool {
    match name {
        "rules" => rules::are_foreign(node),
        "user" => matches!(node.value, Value::Table(_) | Value::List(_)),
        _ => false,
    }
}

/// For a key that has the client run its child elsewhere.
pub fn unenforced(Field { name, meaning, node }: Field) -> Option<String> {
    let Some(Key::Unenforced(what)) = meaning else { return None };
    (!node.is_off() && node.text() != Ok("local"))
        .then(|| format!("it asks for {what} ({name}), and standpipe has none"))
}

/// For a key of an entry or of `standpipe` that is not read there.
pub fn unknown_key(name: &str, node: &Node) -> Option<String> {
    if is_vacuous(name, node) {
        return None;
    }
    let switch = SWITCHES.iter().find(|(key, _)| keys::is_near(name, key));
    let hint = if let Some((_, on)) = switch {
        let is_on = node.text().and_then(units::switch) == Ok(*on);
        (!is_on).then(|| suggestion(name, ["disabled", "enabled"].into_iter()))?
    } else if settings::gateway_wide().any(|setting| setting.name == name) {
        let restricts = GATEWAY.contains(&name) || sounds_restrictive(name, node);
        restricts.then(|| Some(": it goes under the top-level \"standpipe\"".to_owned()))?
    } else if let Some(hint) = near_ours(name, node) {
        Some(hint)
    } else if keys::is_near(name, "tools") && node.list().is_ok() {
        suggestion(name, ["tools"].into_iter())
    } else if keys::is_near(name, "standpipe") || keys::is_near(name, "permissions") {
        holds_restriction(node).then_some(None)?
    } else {
        let confines = COMMON.iter().any(|key| *key == keys::bare(name))
            || CONFINING.iter().chain(&["sandbox"]).any(|key| keys::is_near(name, key))
            || keys::bare(name).starts_with("sandbox");
        (sounds_restrictive(name, node) || confines && !node.is_off()).then_some(None)?
    };
    Some(not_enforced(name, &hint.unwrap_or_default()))
}

fn holds_restriction(table: &Node) -> bool {
    table.members().iter().any(|(name, node)| unknown_key(name, node).is_some())
}

/// A file's top level holds all of a client's settings, so only near misses count there.
pub fn at_top(root: &Node) -> Option<Diagnostic> {
    let own = root.all("standpipe").flat_map(Node::members);
    let mut own = own.filter(|(name, _)| !keys::own().any(|known| known == name));
    own.find_map(|(name, node)| Some(node.report(unknown_key(name, node)?)))
        .or_else(|| {
            let mut all = root.find("standpipe/sandbox").into_iter();
            all.find_map(|node| Some(node.report(sandbox::doubt(node)?)))
        })
        .or_else(|| root.members().iter().find_map(|(name, node)| misplaced(name, node)))
        .or_else(|| restrictions().find_map(|(path, kind)| misspelt(root, path, *kind)))
}

fn restrictions() -> impl Iterator<Item = &'static (&'static str, Restriction)> {
    clients::all(|client| client.restrictions)
}

fn is_read(path: &str) -> bool {
    path == "standpipe" || restrictions().any(|(known, _)| *known == path)
}

/// A restriction of standpipe's that lies at the top of the file, or under a misspelt key there.
fn misplaced(name: &str, node: &Node) -> Option<Diagnostic> {
    const PLACE: &str = ": it goes in an entry, or under \"standpipe\"";
    let confines = CONFINING.iter().any(|key| keys::is_near(name, key)) && !node.is_off()
        || sandbox::is_misplaced(name, node);
    // At the top, Gemini and Claude Code list under `allowedTools` what needs no approval.
    let hint = if confines {
        PLACE
    } else if is_read(name) || name == "allowedTools" || is_vacuous(name, node) {
        return None;
    } else if keys::is_near(name, "standpipe") && holds_restriction(node) {
        "; did you mean \"standpipe\"?"
    } else if denies(name) && keys::bare(name).contains("server") && node.list().is_ok() {
        "; did you mean \"disabledMcpServers\"?"
    } else {
        near_ours(name, node).map(|_| PLACE)?
    };
    Some(node.report(not_enforced(name, hint)))
}

/// A key beside the client's restriction at `path` that has its shape and nearly its name.
fn misspelt(root: &Node, path: &str, kind: Restriction) -> Option<Diagnostic> {
    let (parent, last) = path.rsplit_once('/').unwrap_or(("", path));
    let has_shape = |node: &Node| match kind {
        Profiles | Sandbox | AskTools(_) | ListedTools(_) | AgentRules(_) => false,
        ToolRules(_) => matches!(node.value, Value::Table(_)),
        _ => node.list().is_ok(),
    };
    // An object that is only about servers has no other use for a word such as `blocked`.
    let is_about_servers = !parent.is_empty() && kind == NotServers;
    let siblings = root.find(parent).into_iter().flat_map(Node::members);
    siblings.filter(|(name, node)| has_shape(node) && !is_vacuous(name, node)).find_map(
        |(name, node)| {
            let hint = suggestion(name, [last].into_iter()).or_else(|| {
                (is_about_servers && sounds_restrictive(name, node)).then(String::new)
            })?;
            let path = if parent.is_empty() { name.clone() } else { format!("{parent}/{name}") };
            (!is_read(&path)).then(|| node.report(not_enforced(&path.replace('/', "."), &hint)))
        },
    )
}

/// The hint for a key that is, or nearly is, a restriction that standpipe enforces somewhere.
fn near_ours(name: &str, node: &Node) -> Option<String> {
    let aliases = clients::all(|client| client.keys).filter_map(|(name, key)| {
        matches!(key, Key::Is(ours) if OURS.contains(ours)).then_some(*name)
    });
    if are_rules(name, node) {
        return Some("; did you mean \"rules\"?".to_owned());
    } else if keys::is_near(&keys::bare(name), "read-only") && !node.is_off() {
        return Some("; did you mean \"read-only\"?".to_owned());
    }
    let isolates = matches!(node.text(), Ok("caller" | "session")).then_some("mode");
    suggestion(name, OURS.iter().chain(GATEWAY).copied().chain(aliases).chain(isolates))
}

fn sounds_restrictive(name: &str, node: &Node) -> bool {
    let name = keys::bare(name);
    let starts = |words: &[&str]| words.iter().any(|word| name.starts_with(word));
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    // What needs the user's approval is the client's to decide.
    if starts(&["always"])
        || has(&["autoapprove"])
        || starts(&["allow", "include", "enable"]) && node.text() == Ok("true")
    {
        return false;
    }
    let narrows =
        has(ALLOWING) || has(DENYING) || has(&["enable", "disable", "filter", "only", "hidden"]);
    starts(ALLOWING)
        || starts(DENYING)
        || (starts(&["enable", "disable"]) || has(&["caller"])) && node.list().is_ok()
        || has(&["tool", "caller"]) && narrows
}

fn denies(name: &str) -> bool {
    let name = keys::bare(name);
    DENYING.iter().chain(&["disable"]).any(|word| name.starts_with(word))
}

/// Whether a restriction denies nothing or allows everything, as programs write their defaults.
fn is_vacuous(name: &str, node: &Node) -> bool {
    match node.list() {
        Ok([]) => denies(name),
        Ok([only]) => keys::bare(name).starts_with("allow") && only.text() == Ok("*"),
        _ => denies(name) && node.is_off(),
    }
}

fn not_enforced(name: &str, hint: &str) -> String {
    format!("{name:?} looks like a restriction, and would not be enforced{hint}")
}
