//! The keys that a file may hold: standpipe's, read by the flags' parsers, and other programs'.

use super::resolver::Resolver;
use super::tree::{Node, Value};
use crate::config::clients::{self, Client, Key};
use crate::config::server::Mode;
use crate::config::settings::{self, ClientSettings, Form, RawSetting, ServerBuilder, Setting};

/// The keys of an entry that are read as they are spelt, and are not settings of standpipe's.
const USUAL: &[&str] = &[
    "command",
    "args",
    "envFile",
    "env_vars",
    "type",
    "url",
    "headers",
    "env_http_headers",
    "bearer_token_env_var",
    "disabled",
    "enabled",
];

/// Other programs' keys that resemble ours, and must not be reported as typos.
const LOOKALIKES: &[&str] = &["dev", "id", "name", "model", "icon", "roles", "readOnly"];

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

/// The keys under the top-level `standpipe`.
pub fn own() -> impl Iterator<Item = &'static str> {
    let gateway = settings::gateway_wide().map(|setting| setting.name);
    gateway.chain(settings::SERVER.iter().map(|setting| setting.name)).chain(["groups", "rules"])
}

/// The keys that are read in an entry.
fn known() -> impl Iterator<Item = &'static str> {
    let theirs = clients::all(|client| client.keys).filter(|(_, key)| *key != Key::Adjusts);
    let ours = settings::per_server().map(|setting| setting.name).chain(["rules"]);
    ours.chain(USUAL.iter().copied()).chain(theirs.map(|(name, _)| *name))
}

pub fn is_known(key: &str) -> bool {
    known().any(|known| known == key)
}

/// The warning, if one is due, for a key of an entry that no setting takes.
pub fn ignored(key: &str) -> Option<String> {
    if is_known(key) {
        return None;
    }
    if key == "groups" || settings::gateway_wide().any(|setting| setting.name == key) {
        return Some(format!("{key:?} is ignored here: it goes under the top-level \"standpipe\""));
    }
    Some(format!("{key:?} is ignored{}", suggestion(key, known())?))
}

/// Copies what only `client` can act on, for `--emit` to give back to it.
pub fn keep_for_client(entry: &Node, client: Option<&Client>, kept: &mut ClientSettings) {
    let Some((name, style)) = client.and_then(|it| Some((it.name, it.emit.as_ref()?))) else {
        return;
    };
    kept.client = name;
    for (key, node) in style.kept.iter().filter_map(|key| Some((*key, entry.get(key)?))) {
        // With a unit, a `timeout` is standpipe's own, and a client would refuse it.
        let Some(value) = node.to_json().filter(|it| key != "timeout" || it.is_number()) else {
            continue;
        };
        let mut values = node.find("*/*").into_iter().chain([node]).flat_map(Node::text);
        if values.any(|text| style.asks.contains(&text)) {
            kept.rule = Some(key.to_owned());
        }
        kept.kept.insert(key.to_owned(), value);
    }
}

/// A key without what people vary: case, and the marks between words.
pub fn bare(key: &str) -> String {
    key.to_lowercase().replace(['-', '_', ' '], "")
}

/// How far `key` is from `known`, if it is near enough to be a typo of it.
fn distance(key: &str, known: &str) -> Option<usize> {
    if key.len() > 64 || LOOKALIKES.contains(&key) {
        return None;
    }
    let distance = strsim::osa_distance(&bare(key), &bare(known));
    (distance <= 1 + usize::from(known.len() > 8)).then_some(distance)
}

pub fn is_near(key: &str, known: &str) -> bool {
    distance(key, known).is_some()
}

/// `; did you mean "KEY"?` for the nearest of `known`, if `key` looks like a typo of it.
pub fn suggestion<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let near = known.filter_map(|known| Some((distance(key, known)?, known)));
    near.min().map(|(_, known)| format!("; did you mean {known:?}?"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::inheritance::{BASE, PRIVATE};

    #[test]
    fn the_manual_has_every_key_and_variable() {
        let page = include_str!("../../../man/standpipe.5").replace("\\-", "-");
        let terms = page.split(".TP\n").skip(1).filter_map(|item| item.lines().next());
        let terms: Vec<_> = terms.flat_map(str::split_whitespace).collect();
        let paths = (clients::all(|client| client.containers).map(|container| container.path()))
            .chain(clients::all(|client| client.keys).map(|(path, _)| *path))
            .chain(clients::all(|client| client.restrictions).map(|(path, _)| *path));
        for key in paths.chain(USUAL.iter().copied()).filter(|path| !path.is_empty()) {
            assert!(terms.contains(&&*key.replace('/', ".")), "{key} is not in man/standpipe.5");
        }
        let files = clients::all(|it| it.user_files).chain(clients::all(|it| it.project_files));
        for text in files.chain(clients::all(|client| client.variables).map(|(name, _)| name)) {
            assert!(page.contains(text.trim_end_matches('*')), "{text} is not in man/standpipe.5");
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
