//! Makes a server of one entry of a file: its settings, its variables, and what it runs, which is
//! a `command` or a relay to a `url`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::resolver::Resolver;
use super::tree::{Diagnostic, Node, Value, is_comment, read_text};
use super::{dotenv, keys, self_reference};
use crate::config::model::{Config, Mode};
use crate::config::settings::{self, ServerBuilder};
use crate::config::{units, url};
use crate::wire::http::is_token;

const ITSELF: &str = "it is this standpipe itself";

pub struct Entry<'a> {
    node: &'a Node,
    builder: ServerBuilder,
    resolver: Resolver<'a>,
    warnings: Vec<Diagnostic>,
    /// This gateway's settings and file, used to detect an entry that points back at it.
    config: &'a Config,
    file: &'a Path,
}

impl<'a> Entry<'a> {
    pub fn new(
        node: &'a Node,
        builder: ServerBuilder,
        resolver: Resolver<'a>,
        config: &'a Config,
        file: &'a Path,
    ) -> Entry<'a> {
        Entry { node, builder, resolver, warnings: Vec::new(), config, file }
    }

    /// Returns the server, or `None` if the entry is disabled or skipped, and the warnings.
    pub fn read(mut self) -> (Result<Option<ServerBuilder>, Diagnostic>, Vec<Diagnostic>) {
        (self.build().map(|served| served.then_some(self.builder)), self.warnings)
    }

    /// Like `command`, `remote` and `skip`, returns whether the entry is to be served.
    fn build(&mut self) -> Result<bool, Diagnostic> {
        self.node.table().map_err(|why| self.node.report(why))?;
        let switch = |_: &mut Self, node: &Node| units::switch(node.text()?);
        if self.with("disabled", switch)? == Some(true)
            || self.with("enabled", switch)? == Some(false)
        {
            return Ok(false);
        }
        if self.with("sandboxEnabled", switch)? == Some(true) {
            return self.skip("it asks for a sandbox (sandboxEnabled), and standpipe has none");
        }
        // Checked before expanding: such an entry may refer to a token that only the client has.
        let args = self.node.get("args").and_then(|args| args.list().ok()).unwrap_or_default();
        let mut texts = args.iter().chain(self.node.get("url")).filter_map(|node| node.text().ok());
        if texts.any(|text| self_reference::is_own_url(text, self.config)) {
            return self.skip(ITSELF);
        }
        self.resolver.has_caller =
            keys::mode(self.node, &self.builder, &mut self.resolver) == Mode::Caller;
        self.settings()?;
        self.variables()?;
        let from_headers = self.builder.server.env_from_header.iter();
        self.resolver.per_caller = from_headers.map(|(_, name)| name.clone()).collect();
        let project = self.resolver.project;
        self.builder.server.launch.cwd.get_or_insert_with(|| project.to_owned());
        let has = |key| self.node.get(key).is_some_and(|node| node.text() != Ok(""));
        let served = match (has("command"), has("url")) {
            (true, true) => return Err(self.node.report("has both \"command\" and \"url\"")),
            (true, false) => self.command()?,
            (false, true) => self.remote()?,
            (false, false) => return Err(self.node.report("has no \"command\" or \"url\"")),
        };
        self.builder.finish(self.resolver.environment).map_err(|why| self.node.report(why))?;
        Ok(served)
    }

    /// Reads the value of `key`, if there is one, and names the key in any error.
    fn with<T>(
        &mut self,
        key: &'a str,
        read: impl FnOnce(&mut Self, &Node) -> Result<T, String>,
    ) -> Result<Option<T>, Diagnostic> {
        let Some(node) = self.node.get(key) else { return Ok(None) };
        read(self, node).map(Some).map_err(|why| node.report(format!("{key}: {why}")))
    }

    fn skip(&mut self, why: &str) -> Result<bool, Diagnostic> {
        self.warnings = vec![self.node.report(format!("skipped: {why}"))];
        Ok(false)
    }

    fn settings(&mut self) -> Result<(), Diagnostic> {
        let mut allowed_by = None;
        for (key, node) in self.node.members() {
            let alias = keys::ALIASES.iter().find(|(alias, _)| alias == key);
            let name = alias.map_or(key.as_str(), |(_, name)| name);
            let Some(setting) = settings::per_server().find(|setting| setting.name == name) else {
                self.warnings.extend(unknown_key_warning(key).map(|why| node.report(why)));
                continue;
            };
            if name == "allow-tools"
                && let Some(other) = allowed_by.replace(key)
            {
                return Err(node.report(format!("{key} and {other} say the same thing: keep one")));
            }
            let bare_number = node.text().ok().filter(|text| text.trim().parse::<f64>().is_ok());
            if let ("timeout", Some(n)) = (name, bare_number) {
                self.warnings.push(node.report(format!(
                    "timeout {n} is ignored: with no unit it is seconds to one program and \
                     milliseconds to another; write \"{n}s\" or \"{n}ms\""
                )));
            } else if name != "env" && (name, node.text()) != ("cwd", Ok("")) {
                self.with(key, |entry, node| {
                    keys::apply(setting, &mut entry.builder, node, &mut entry.resolver)
                })?;
            }
        }
        Ok(())
    }

    /// Applies `env_vars`, then `envFile`, then `env`. A later one overrides an earlier one.
    fn variables(&mut self) -> Result<(), Diagnostic> {
        self.with("env_vars", |entry, node| {
            for item in node.list()? {
                let name = item.get("name").unwrap_or(item).text()?;
                if let Some(value) = entry.resolver.environment.get(name)? {
                    entry.builder.set_variable(name, Some(value.to_owned()))?;
                }
            }
            Ok(())
        })?;
        self.with("envFile", |entry, node| {
            let path = entry.resolver.project.join(entry.resolver.expand_path(node.text()?)?);
            let variables = dotenv::parse(&read_text(&path)?)
                .map_err(|(line, why)| format!("{}:{line}: {why}", path.display()))?;
            entry.resolver.fallback = variables.iter().cloned().collect();
            variables.into_iter().try_for_each(|(k, v)| entry.builder.set_variable(&k, Some(v)))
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
                entry.builder.set_variable(name, value.map_err(|why| format!("{name}: {why}"))?)?;
            }
            Ok(())
        })?;
        self.resolver.fallback = BTreeMap::new();
        self.resolver.substituted.clear();
        Ok(())
    }

    fn command(&mut self) -> Result<bool, Diagnostic> {
        let cwd = self.builder.server.launch.cwd.clone().unwrap_or_default();
        let own = self.builder.variables.keys().chain(&self.resolver.per_caller);
        self.resolver.deferred = own.cloned().collect();

        let command = self.with("command", |entry, node| entry.words(node.text()?.trim(), &cwd))?;
        let args = self.with("args", |entry, node| {
            let args = node.list()?.iter().map(|arg| entry.resolver.expand_path(arg.text()?));
            args.collect::<Result<Vec<_>, _>>()
        })?;
        let words: Vec<_> = command.into_iter().chain(args).flatten().collect();
        let Some((program, args)) = words.split_first().filter(|(first, _)| !first.is_empty())
        else {
            return Err(self.node.report("has an empty \"command\""));
        };
        if self_reference::is_own_command(&words, &cwd, self.file, self.config) {
            return self.skip(ITSELF);
        }
        let launch = &mut self.builder.server.launch;
        launch.program = match program.contains('/') {
            true => cwd.join(program).components().collect::<PathBuf>().into(),
            false => program.into(),
        };
        launch.args = args.iter().map(Into::into).collect();
        self.builder.substituted = std::mem::take(&mut self.resolver.substituted);
        Ok(true)
    }

    /// Reads `command`, which is a program's path or, as Cursor allows, a whole command line.
    fn words(&mut self, text: &str, cwd: &Path) -> Result<Vec<String>, String> {
        let whole = self.resolver.expand_path(text)?;
        let mut literals = text.split("${").map(|part| part.rsplit('}').next().unwrap_or(part));
        if !literals.any(|part| part.contains(' ')) || cwd.join(&whole).exists() {
            return Ok(vec![whole]);
        }
        if text.contains(['"', '\'', '\\', '|', '&', ';', '<', '>']) {
            return Err("is not run by a shell: put each argument in \"args\"".to_owned());
        }
        let words = text.split_whitespace().map(|word| self.resolver.expand_path(word));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let is_program = |word: &String| !word.contains('/') || cwd.join(word).is_file();
        Ok(if words.first().is_some_and(is_program) { words } else { vec![whole] })
    }

    fn remote(&mut self) -> Result<bool, Diagnostic> {
        // A relay does not expand variables, so the entry's own are substituted here.
        let own = self.builder.variables.clone().into_iter();
        self.resolver.fallback = own.filter_map(|(name, value)| Some((name, value?))).collect();

        let url = self.with("url", |entry, node| entry.resolver.expand(node.text()?))?;
        let url = url.unwrap_or_default();
        if self_reference::is_own_url(&url, self.config) {
            return self.skip(ITSELF);
        }
        if let Some((scheme @ ("ws" | "wss" | "unix" | "pipe"), _)) = url.split_once("://") {
            return self.skip(&format!("a {scheme}:// url is not supported"));
        }
        self.builder.remote.url = self.with("url", |_, _| url::http_setting(&url))?;

        self.builder.remote.max_buffered = self.config.max_buffered;

        for key in ["headers", "http_headers"] {
            self.with(key, |entry, node| {
                entry.headers(node, |entry, text| entry.resolver.expand(text).map(Some))
            })?;
        }
        self.with("env_http_headers", |entry, node| {
            entry.headers(node, |entry, name| {
                Ok(entry.resolver.environment.get(name)?.map(Into::into))
            })
        })?;
        self.with("bearer_token_env_var", |entry, node| {
            let name = node.text()?;
            if !units::is_variable_name(name) {
                return Err("must be the name of a variable, not the token".to_owned());
            }
            let token = entry.resolver.environment.require(name)?;
            entry.header("Authorization", &format!("Bearer {}", token.trim()))
        })?;
        for key in ["oauth", "headersHelper"] {
            let advice = format!("{key} is not supported: give the credential in \"headers\"");
            self.warnings.extend(self.node.get(key).map(|node| node.report(advice)));
        }
        self.builder.substituted = std::mem::take(&mut self.resolver.substituted);
        Ok(true)
    }

    fn headers(
        &mut self,
        node: &Node,
        value: fn(&mut Self, &str) -> Result<Option<String>, String>,
    ) -> Result<(), String> {
        for (name, node) in node.table()?.iter().filter(|(_, n)| !matches!(n.value, Value::Null)) {
            if !is_token(name.as_bytes()) {
                return Err("a key is not the name of a header".to_owned());
            }
            let value = node.text().and_then(|text| value(self, text));
            if let Some(value) = value.map_err(|why| format!("{name}: {why}"))? {
                self.header(name, &value)?;
            }
        }
        Ok(())
    }

    fn header(&mut self, name: &str, value: &str) -> Result<(), String> {
        let value = value.trim();
        if value.contains(|c: char| c.is_control() && c != '\t') {
            return Err(format!("the value of {name} holds a line break or control character"));
        }
        let headers = &mut self.builder.remote.headers;
        headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        headers.push((name.to_owned(), value.to_owned()));
        Ok(())
    }
}

/// The warning, if one is due, for a key that is not one of standpipe's per-server settings.
fn unknown_key_warning(key: &str) -> Option<String> {
    if keys::FOREIGN.contains(&key) {
        return None;
    }
    if settings::gateway_wide().any(|setting| setting.name == key) {
        return Some(format!("{key:?} is ignored here: it goes under the top-level \"standpipe\""));
    }
    let known = settings::per_server().map(|setting| setting.name);
    let known = known.chain(keys::FOREIGN.iter().copied());
    let hint = keys::suggestion(key, known.chain(keys::ALIASES.iter().map(|(alias, _)| *alias)))?;
    Some(format!("{key:?} is ignored{hint}"))
}
