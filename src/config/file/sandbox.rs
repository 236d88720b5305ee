//! Reads `sandbox`, which is a switch or an object. The object has standpipe's members or VS
//! Code's, which go with its `sandboxEnabled`.

use std::path::{Path, PathBuf};

use super::fields::{Field, Fields};
use super::resolver::Resolver;
use super::tree::{Node, Value, is_comment};
use super::{command, keys};
use crate::config::settings::{self, ServerBuilder};
use crate::config::{Environment, units};

/// Each is short for the setting `sandbox-` and its name.
const MEMBERS: [&str; 3] = ["read", "write", "network"];

/// Where a file of VS Code's has the denials for all of its sandboxed servers.
const SHARED: [&str; 4] = ["sandbox", "mcp/sandbox", "mcp.sandbox", "settings/mcp/sandbox"];

fn is_ours(key: &str, node: &Node) -> bool {
    MEMBERS.contains(&key) && !matches!(node.value, Value::Table(_))
}

/// Whether a key at the top of a file asks for standpipe's sandbox. Several clients have a `sandbox`
/// of their own there, as a switch or with other members.
pub fn is_misplaced(name: &str, node: &Node) -> bool {
    let is_like_ours = |(key, node): &(String, Node)| {
        MEMBERS.iter().any(|ours| keys::is_near(key, ours) && is_ours(ours, node))
    };
    let is_on = node.text().and_then(units::switch) == Ok(true);
    keys::is_near(name, "sandbox")
        && (is_on && name != "sandbox" || node.members().iter().any(is_like_ours))
}

/// Whether `sandbox` only describes a sandbox of VS Code's that is turned off.
pub fn is_unused(node: &Node, fields: &Fields) -> bool {
    matches!(&node.value, Value::Table(all) if !all.iter().any(|(key, it)| is_ours(key, it)))
        && fields.get("sandboxEnabled").is_some_and(|field| field.node.is_off())
}

/// The key with which an entry asks for a sandbox.
pub fn asking_key<'a>(fields: &Fields<'a>) -> Option<&'a str> {
    let asks = |field: &Field| match field.name {
        "sandbox" => !field.node.is_off() && !is_unused(field.node, fields),
        "sandboxEnabled" => !field.node.is_off(),
        name => name.starts_with("sandbox-"),
    };
    fields.iter().find(asks).map(|field| field.name)
}

/// Why the value of `sandbox` would not be enforced.
pub fn doubt(node: &Node) -> Option<String> {
    if !matches!(node.value, Value::Table(_)) {
        let is_switch =
            matches!(node.value, Value::Null) || node.text().and_then(units::switch).is_ok();
        return (!is_switch).then(|| "sandbox must be true, false or an object".to_owned());
    }
    let given = |(key, node): &&(String, Node)| !is_comment(key) && !is_empty(node);
    node.members().iter().filter(given).find_map(|(key, node)| match (&**key, &node.value) {
        _ if is_ours(key, node) => None,
        ("filesystem" | "network", Value::Table(rules)) => {
            rules.iter().filter(given).find_map(|(rule, node)| doubt_rule(key, rule, node))
        }
        _ => {
            let hint = keys::suggestion(key, MEMBERS.into_iter()).unwrap_or_default();
            Some(format!("sandbox.{key} is not known, and would not be enforced{hint}"))
        }
    })
}

fn is_empty(node: &Node) -> bool {
    matches!(node.value, Value::Null) || node.list().is_ok_and(<[Node]>::is_empty)
}

fn doubt_rule(group: &str, rule: &str, node: &Node) -> Option<String> {
    let is_path = |item: &Node| item.text().is_ok_and(|text| !text.contains(['*', '?', '[']));
    let why = match (group, rule) {
        ("filesystem", "allowWrite" | "denyRead" | "denyWrite") => {
            let is_plain = node.list().is_ok_and(|items| items.iter().all(is_path));
            (!is_plain).then_some("must be an array of paths, with no globs")?
        }
        ("network", "deniedDomains") => return None,
        ("network", "allowedDomains") => {
            "would not be enforced: standpipe's sandbox has all of the network or none \
             (sandbox-network)"
        }
        _ => "is not known, and would not be enforced",
    };
    Some(format!("sandbox.{group}.{rule} {why}"))
}

/// Applies the value of `sandbox`. What is in doubt is passed over, since its server is skipped.
pub fn apply(
    builder: &mut ServerBuilder,
    node: &Node,
    resolver: &mut Resolver,
) -> Result<(), String> {
    if matches!(node.value, Value::Null) {
        return Ok(());
    }
    builder.is_sandboxed = !node.is_off();
    for (key, node) in node.members().iter().filter(|(key, node)| is_ours(key, node)) {
        let named = |name: &str| name.strip_prefix("sandbox-") == Some(key);
        for setting in settings::SERVER.iter().filter(|setting| named(setting.name)) {
            keys::apply(setting, builder, node, resolver).map_err(|why| format!("{key}: {why}"))?;
        }
    }
    builder.sandbox.write.extend(paths(node, "filesystem/allowWrite", resolver)?);
    deny(builder, node, resolver)
}

/// Applies `sandboxEnabled`. It asks for no network and no writing but what its entry lists, so
/// the defaults for those are dropped. `root` is the file's.
pub fn apply_enabled(
    builder: &mut ServerBuilder,
    fields: &Fields,
    root: &Node,
    resolver: &mut Resolver,
) -> Result<(), String> {
    if !is_enabled(fields) {
        return Ok(());
    }
    builder.sandbox.write.clear();
    builder.sandbox.network = false;
    builder.sandbox.read.push(resolver.project.to_owned());
    shared(root).try_for_each(|node| deny(builder, node, resolver))
}

fn is_enabled(fields: &Fields) -> bool {
    fields.all("sandboxEnabled").any(|field| !field.node.is_off())
}

/// Why an entry would not be confined as it asks, for a cause outside its `sandbox`.
pub fn doubt_entry(fields: &Fields, root: &Node) -> Option<String> {
    if fields.get("command").is_none() && fields.get("url").is_some() {
        // VS Code ignores its own key there.
        let key = asking_key(fields).filter(|_| !is_enabled(fields));
        let user = fields.get("user").filter(|field| field.node.text() != Ok("false"));
        let key = key.or(user.map(|field| field.name))?;
        return Some(format!("{key} would not be enforced: it needs a command, not a url"));
    }
    if !is_enabled(fields) {
        return None;
    }
    // VS Code ignores what is allowed there.
    shared(root).flat_map(|node| node.find("filesystem")).flat_map(Node::members).find_map(
        |(rule, node)| doubt_rule("filesystem", rule, node).filter(|_| rule.starts_with("deny")),
    )
}

fn shared(root: &Node) -> impl Iterator<Item = &Node> {
    SHARED.into_iter().flat_map(|path| root.find(path))
}

fn deny(builder: &mut ServerBuilder, node: &Node, resolver: &mut Resolver) -> Result<(), String> {
    builder.sandbox.deny_read.extend(paths(node, "filesystem/denyRead", resolver)?);
    builder.sandbox.deny_write.extend(paths(node, "filesystem/denyWrite", resolver)?);
    builder.denies_domains |= !node.find("network/deniedDomains").into_iter().all(is_empty);
    Ok(())
}

fn paths(node: &Node, at: &str, resolver: &mut Resolver) -> Result<Vec<PathBuf>, String> {
    let items = node.find(at).into_iter().flat_map(|list| list.list().unwrap_or_default());
    let path = |item: &Node| Ok(resolver.project.join(resolver.expand_path(item.text()?)?));
    let paths: Result<_, String> = items.map(path).collect();
    paths.map_err(|why| format!("{}: {why}", at.replace('/', ".")))
}

/// Applies the flags of a `standpipe share` whose command is served without it. Its paths are
/// relative to `cwd`.
pub fn apply_share_flags(
    builder: &mut ServerBuilder,
    words: &[String],
    cwd: &Path,
    environment: &Environment,
) -> Result<(), String> {
    for (flag, value) in command::share_flags(words) {
        let path = || {
            let path = environment.expand_tilde(value).map_err(|why| format!("{flag}: {why}"));
            path.map(|path| cwd.join(path))
        };
        match flag {
            "--sandbox-read" => builder.sandbox.read.push(path()?),
            "--sandbox-write" => builder.sandbox.write.push(path()?),
            "--sandbox-network" => builder.sandbox.network = true,
            _ => {}
        }
        builder.is_sandboxed |= flag.starts_with("--sandbox");
    }
    Ok(())
}
