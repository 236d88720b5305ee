//! One entry of a file, made into a server.

use std::collections::BTreeMap;
use std::path::Path;

use super::resolver::Resolver;
use super::tree::{Flaw, Node, Value, is_comment};
use super::{dotenv, itself, keys, read_text};
use crate::config::settings::{self, Draft};
use crate::config::{Config, units};

pub struct Entry<'a> {
    pub node: &'a Node,
    pub draft: Draft,
    pub resolver: Resolver<'a>,
    pub warnings: Vec<Flaw>,
    /// The gateway and its file, to tell an entry that leads back to them.
    pub config: &'a Config,
    pub file: &'a Path,
}

impl<'a> Entry<'a> {
    /// Completes `draft`. False for an entry that is not to be served.
    pub fn read(&mut self) -> Result<bool, Flaw> {
        self.node.table().map_err(|why| self.node.flaw(why))?;
        let switch = |_: &mut Self, node: &Node| units::switch(node.text()?);
        if self.with("disabled", switch)? == Some(true)
            || self.with("enabled", switch)? == Some(false)
        {
            return Ok(false);
        }
        if self.with("sandboxEnabled", switch)? == Some(true) {
            return self.skip("it asks for a sandbox (sandboxEnabled), and standpipe has none");
        }
        // Before anything is expanded: it may ask for a token that only the client has.
        let args = self.node.get("args").and_then(|args| args.list().ok()).unwrap_or_default();
        let mut texts = args.iter().chain(self.node.get("url")).filter_map(|node| node.text().ok());
        if texts.any(|text| itself::is_own_url(text, self.config)) {
            return self.skip(ITSELF);
        }
        self.own_keys()?;
        self.variables()?;
        let from_headers = self.draft.server.env_from_header.iter();
        self.resolver.per_caller = from_headers.map(|(_, name)| name.clone()).collect();
        let project = self.resolver.project;
        self.draft.server.launch.cwd.get_or_insert_with(|| project.to_owned());
        let given = |key| self.node.get(key).is_some_and(|node| node.text() != Ok(""));
        let served = match (given("command"), given("url")) {
            (true, true) => return Err(self.node.flaw("has both \"command\" and \"url\"")),
            (true, false) => self.command()?,
            (false, true) => self.remote()?,
            (false, false) => return Err(self.node.flaw("has no \"command\" or \"url\"")),
        };
        self.draft.finish(self.resolver.environment).map_err(|why| self.node.flaw(why))?;
        Ok(served)
    }

    /// Reads the value of `key`, if there is one, and names the key in any error.
    pub(super) fn with<T>(
        &mut self,
        key: &'a str,
        read: impl FnOnce(&mut Self, &Node) -> Result<T, String>,
    ) -> Result<Option<T>, Flaw> {
        let Some(node) = self.node.get(key) else { return Ok(None) };
        read(self, node).map(Some).map_err(|why| node.flaw(format!("{key}: {why}")))
    }

    pub(super) fn skip(&mut self, why: &str) -> Result<bool, Flaw> {
        self.warnings = vec![self.node.flaw(format!("skipped: {why}"))];
        Ok(false)
    }

    fn own_keys(&mut self) -> Result<(), Flaw> {
        let mut allowed_by = None;
        for (key, node) in self.node.members() {
            let alias = keys::ALIASES.iter().find(|(alias, _)| alias == key);
            let name = alias.map_or(key.as_str(), |(_, name)| name);
            let Some(setting) = settings::per_server().find(|setting| setting.name == name) else {
                self.warnings.extend(stray(key).map(|why| node.flaw(why)));
                continue;
            };
            if name == "allow-tools"
                && let Some(other) = allowed_by.replace(key)
            {
                return Err(node.flaw(format!("{key} and {other} say the same thing: keep one")));
            }
            let bare_number = node.text().ok().filter(|text| text.trim().parse::<f64>().is_ok());
            if let ("timeout", Some(n)) = (name, bare_number) {
                self.warnings.push(node.flaw(format!(
                    "timeout {n} is ignored: with no unit it is seconds to one program and \
                     milliseconds to another; write \"{n}s\" or \"{n}ms\""
                )));
            } else if name != "env" && (name, node.text()) != ("cwd", Ok("")) {
                self.with(key, |entry, node| {
                    let base = entry.resolver.project;
                    keys::apply(setting, &mut entry.draft, node, &mut entry.resolver, base)
                })?;
            }
        }
        Ok(())
    }

    /// Later ones win: `env_vars`, `envFile`, `env`.
    fn variables(&mut self) -> Result<(), Flaw> {
        self.with("env_vars", |entry, node| {
            for item in node.list()? {
                let name = item.get("name").unwrap_or(item).text()?;
                if let Some(value) = entry.resolver.environment.get(name)? {
                    entry.draft.set_variable(name, Some(value.to_owned()))?;
                }
            }
            Ok(())
        })?;
        self.with("envFile", |entry, node| {
            let path = entry.resolver.project.join(entry.resolver.expand_path(node.text()?)?);
            let variables = dotenv::parse(&read_text(&path)?)
                .map_err(|(line, why)| format!("{}:{line}: {why}", path.display()))?;
            entry.resolver.own = variables.iter().cloned().collect();
            variables.into_iter().try_for_each(|(k, v)| entry.draft.set_variable(&k, Some(v)))
        })?;
        self.with("env", |entry, node| {
            if matches!(&node.value, Value::List(items) if items.is_empty()) {
                return Ok(());
            }
            for (name, node) in node.table()?.iter().filter(|(name, _)| !is_comment(name)) {
                let value = match node.value {
                    Value::Null => Ok(None),
                    _ => node.text().and_then(|text| entry.resolver.expand_path(text)).map(Some),
                };
                entry.draft.set_variable(name, value.map_err(|why| format!("{name}: {why}"))?)?;
            }
            Ok(())
        })?;
        self.resolver.own = BTreeMap::new();
        self.resolver.used.clear();
        Ok(())
    }
}

pub const ITSELF: &str = "it is this standpipe itself";

/// What to say of a key that is not one of ours, if anything.
fn stray(key: &str) -> Option<String> {
    if keys::BORROWED.contains(&key) {
        return None;
    }
    if settings::gateway_wide().any(|setting| setting.name == key) {
        return Some(format!("{key:?} is ignored here: it goes under the top-level \"standpipe\""));
    }
    let known = settings::per_server().map(|setting| setting.name);
    let known = known.chain(keys::BORROWED.iter().copied());
    let hint = keys::suggestion(key, known.chain(keys::ALIASES.iter().map(|(alias, _)| *alias)))?;
    Some(format!("{key:?} is ignored{hint}"))
}
