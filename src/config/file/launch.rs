//! What an entry runs: its `command` and `args`, or a relay to its `url`.

use std::path::{Path, PathBuf};

use super::entry::{Entry, ITSELF};
use super::itself;
use super::tree::{Flaw, Node, Value};
use crate::config::units;
use crate::config::url::http_setting;

impl Entry<'_> {
    pub(super) fn command(&mut self) -> Result<bool, Flaw> {
        let cwd = self.draft.server.launch.cwd.clone().unwrap_or_default();
        let own = self.draft.variables.keys().chain(&self.resolver.per_caller);
        self.resolver.deferred = own.cloned().collect();

        let command = self.with("command", |entry, node| entry.words(node.text()?.trim(), &cwd))?;
        let args = self.with("args", |entry, node| {
            let args = node.list()?.iter().map(|arg| entry.resolver.expand_path(arg.text()?));
            args.collect::<Result<Vec<_>, _>>()
        })?;
        let words: Vec<_> = command.into_iter().chain(args).flatten().collect();
        let Some((program, args)) = words.split_first().filter(|(first, _)| !first.is_empty())
        else {
            return Err(self.node.flaw("has an empty \"command\""));
        };
        if itself::is_own_command(&words, &cwd, self.file, self.config) {
            return self.skip(ITSELF);
        }
        let launch = &mut self.draft.server.launch;
        launch.program = match program.contains('/') {
            true => cwd.join(program).components().collect::<PathBuf>().into(),
            false => program.into(),
        };
        launch.args = args.iter().map(Into::into).collect();
        self.draft.substituted = std::mem::take(&mut self.resolver.used);
        Ok(true)
    }

    /// A program's path, or, as Cursor allows, a whole command line.
    fn words(&mut self, text: &str, cwd: &Path) -> Result<Vec<String>, String> {
        let whole = self.resolver.expand_path(text)?;
        let outside_references =
            text.split("${").map(|part| part.rsplit('}').next().unwrap_or(part));
        if !outside_references.into_iter().any(|part| part.contains(' '))
            || cwd.join(&whole).exists()
        {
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

    pub(super) fn remote(&mut self) -> Result<bool, Flaw> {
        // No program of the user's is there to expand the entry's own variables.
        let own = self.draft.variables.clone().into_iter();
        self.resolver.own = own.filter_map(|(name, value)| Some((name, value?))).collect();

        let url = self.with("url", |entry, node| entry.resolver.expand(node.text()?))?;
        let url = url.unwrap_or_default();
        if itself::is_own_url(&url, self.config) {
            return self.skip(ITSELF);
        }
        if let Some((scheme @ ("ws" | "wss" | "unix" | "pipe"), _)) = url.split_once("://") {
            return self.skip(&format!("a {scheme}:// url is not supported"));
        }
        self.draft.remote.url = self.with("url", |_, _| http_setting(&url))?;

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
            self.warnings.extend(self.node.get(key).map(|node| node.flaw(advice)));
        }
        self.draft.substituted = std::mem::take(&mut self.resolver.used);
        Ok(true)
    }

    fn headers(
        &mut self,
        node: &Node,
        value: fn(&mut Self, &str) -> Result<Option<String>, String>,
    ) -> Result<(), String> {
        for (name, node) in node.table()?.iter().filter(|(_, n)| !matches!(n.value, Value::Null)) {
            if !units::is_header_name(name) {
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
        let headers = &mut self.draft.remote.headers;
        headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        headers.push((name.to_owned(), value.to_owned()));
        Ok(())
    }
}
