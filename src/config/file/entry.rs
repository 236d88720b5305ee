//! Makes a server of one entry of a file: its settings, its variables, and what it runs, which is
//! a `command` or a relay to a `url`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::fields::{Field, Fields};
use super::resolver::Resolver;
use super::tree::{Diagnostic, Node, Value, is_comment, read_text};
use super::{command, dotenv, doubts, headers, helper, keys, oauth, self_reference};
use crate::config::clients::Key;
use crate::config::model::{Config, Mode};
use crate::config::settings::{self, ServerBuilder};
use crate::config::{COMMAND, units, url};

pub enum Outcome {
    Served(Box<ServerBuilder>),
    Skipped,
    /// It leads back to this standpipe.
    Itself,
}

pub struct Entry<'a> {
    node: &'a Node,
    fields: Fields<'a>,
    builder: ServerBuilder,
    resolver: Resolver<'a>,
    warnings: Vec<Diagnostic>,
    /// This gateway's settings and files, used to detect an entry that points back at it.
    config: &'a Config,
    files: &'a [PathBuf],
}

impl<'a> Entry<'a> {
    pub fn new(
        node: &'a Node,
        fields: Fields<'a>,
        builder: ServerBuilder,
        resolver: Resolver<'a>,
        config: &'a Config,
        files: &'a [PathBuf],
    ) -> Entry<'a> {
        Entry { node, fields, builder, resolver, warnings: Vec::new(), config, files }
    }

    /// Returns the warnings too.
    pub fn read(mut self) -> (Result<Outcome, Diagnostic>, Vec<Diagnostic>) {
        let unserved = self.build();
        (unserved.map(|it| it.unwrap_or(Outcome::Served(Box::new(self.builder)))), self.warnings)
    }

    /// Like `command` and `remote`, returns an outcome only if the entry is not to be served.
    fn build(&mut self) -> Result<Option<Outcome>, Diagnostic> {
        self.node.table().map_err(|why| self.node.report(why))?;
        let switch = |_: &mut Self, node: &Node| units::switch(node.text()?);
        if self.with("disabled", switch)? == Some(true)
            || self.with("enabled", switch)? == Some(false)
        {
            return Ok(Some(Outcome::Skipped));
        }
        if let Some(doubt) = doubts::in_entry(&self.fields) {
            return self.skip(doubt);
        }
        // Checked before expanding: such an entry may refer to a token that only the client has.
        let lists = ["command", "args"].into_iter().filter_map(|key| self.fields.get(key));
        let words = lists.flat_map(|field| field.node.list().unwrap_or_default());
        let mut texts = words.filter_map(|node| node.text().ok()).chain(self.fields.text("url"));
        if texts.any(|text| self_reference::is_own_url(text, self.config)) {
            return self.skip_itself();
        }
        let adjusts = self.fields.iter().any(|field| field.meaning == Some(Key::Adjusts))
            || matches!(self.node.members(), [(key, _)] if key == "enabled");
        if adjusts && !self.fields.has_target() {
            return self.skip(self.node.report("only the client knows its command"));
        }
        self.resolver.has_caller =
            keys::mode(self.node, &self.builder, &mut self.resolver) == Mode::Caller;
        self.settings()?;
        self.variables()?;
        let from_headers = self.builder.server.env_from_header.iter();
        self.resolver.per_caller = from_headers.map(|(_, name)| name.clone()).collect();
        let project = self.resolver.project;
        self.builder.server.launch.cwd.get_or_insert_with(|| project.to_owned());
        let unserved = match (self.fields.get("command"), self.fields.get("url")) {
            (Some(_), Some(Field { name: "url", .. })) => {
                return Err(self.node.report("has both \"command\" and \"url\""));
            }
            (Some(_), url) => {
                let ignored = |Field { name, node, .. }| {
                    node.report(format!("{name} is ignored: the entry has a command"))
                };
                self.warnings.extend(url.map(ignored));
                self.command()?
            }
            (None, Some(_)) => self.remote()?,
            (None, None) => return Err(self.node.report("has no \"command\" or \"url\"")),
        };
        self.builder.substituted = std::mem::take(&mut self.resolver.substituted);
        if let Some((name, root)) = self.resolver.plugin_root() {
            self.builder.variables.entry(name.to_owned()).or_insert(Some(root));
        }
        keys::keep_for_client(self.node, self.resolver.client(), &mut self.builder.in_client);
        self.builder.finish(self.resolver.environment).map_err(|why| self.node.report(why))?;
        Ok(unserved)
    }

    /// Reads the value of `key`, if there is one.
    fn with<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&mut Self, &Node) -> Result<T, String>,
    ) -> Result<Option<T>, Diagnostic> {
        self.fields.get(key).map(|field| self.read_field(field, read)).transpose()
    }

    /// Names the field in any error or warning.
    fn read_field<T>(
        &mut self,
        Field { name, node, .. }: Field,
        read: impl FnOnce(&mut Self, &Node) -> Result<T, String>,
    ) -> Result<T, Diagnostic> {
        let value = read(self, node).map_err(|why| node.report(format!("{name}: {why}")))?;
        self.resolver.notes.dedup();
        let notes = self.resolver.notes.drain(..);
        self.warnings.extend(notes.map(|note| node.report(format!("{name}: {note}"))));
        Ok(value)
    }

    fn skip(&mut self, why: Diagnostic) -> Result<Option<Outcome>, Diagnostic> {
        self.warnings = vec![Diagnostic { text: format!("skipped: {}", why.text), ..why }];
        Ok(Some(Outcome::Skipped))
    }

    fn skip_itself(&mut self) -> Result<Option<Outcome>, Diagnostic> {
        self.skip(self.node.report("it is this standpipe itself"))?;
        Ok(Some(Outcome::Itself))
    }

    fn settings(&mut self) -> Result<(), Diagnostic> {
        if let [first, second, ..] = self.fields.all("allow-tools").collect::<Vec<_>>()[..] {
            let why = format!("{} and {} say the same thing: keep one", second.name, first.name);
            return Err(second.node.report(why));
        }
        // A client's time limit is applied first, so that standpipe's own replaces it.
        let mut fields: Vec<_> = self.fields.iter().collect();
        fields.sort_by_key(|field| match field.meaning {
            Some(Key::Timeout(_)) => 0,
            Some(Key::OnlyTools) => 2,
            _ => 1,
        });
        for field in fields {
            let (key, node) = (field.key(), field.node);
            let setting = settings::per_server().find(|setting| setting.name == key);
            let server = &mut self.builder.server;
            let unit = match field.meaning {
                Some(Key::Timeout(unit)) => Some(unit),
                _ => self.resolver.client().and_then(|client| client.timeout_unit),
            };
            match (field.meaning, setting) {
                _ if field.is_bare_timeout() => match field.duration(unit) {
                    Ok(time) => server.timeout = time,
                    Err(warning) => self.warnings.push(warning),
                },
                (Some(Key::OnlyTools), _) => {
                    field.names().iter().for_each(|it| server.tools.narrow(it))
                }
                _ if key == "env" || (key, node.text()) == ("cwd", Ok("")) => {}
                (_, Some(setting)) => self.read_field(field, |entry, node| {
                    keys::apply(setting, &mut entry.builder, node, &mut entry.resolver)
                })?,
                (Some(_), None) => {}
                (None, None) => self.warnings.extend(keys::ignored(key).map(|it| node.report(it))),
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
        // `environment` may be only a label, such as "production".
        let is_label = |field: &Field| field.meaning.is_some() && field.node.text().is_ok();
        for field in self.fields.all("env").filter(|it| !is_label(it)).collect::<Vec<_>>() {
            self.read_field(field, Self::env)?;
        }
        self.resolver.fallback = BTreeMap::new();
        self.resolver.substituted.clear();
        Ok(())
    }

    fn env(&mut self, node: &Node) -> Result<(), String> {
        if matches!(&node.value, Value::List(items) if items.is_empty()) {
            return Ok(());
        }
        for (name, node) in node.table()?.iter().filter(|(name, _)| !is_comment(name)) {
            let value = match node.value {
                Value::Null => Ok(None),
                _ => self.resolver.with_commands(|it| it.expand_path(node.text()?)).map(Some),
            };
            self.builder.set_variable(name, value.map_err(|why| format!("{name}: {why}"))?)?;
        }
        Ok(())
    }

    fn command(&mut self) -> Result<Option<Outcome>, Diagnostic> {
        let cwd = self.builder.server.launch.cwd.clone().unwrap_or_default();
        let own = self.builder.variables.keys().chain(&self.resolver.per_caller);
        self.resolver.deferred = Some(own.cloned().collect());

        let command =
            self.with("command", |it, node| command::words(node, &cwd, &mut it.resolver))?;
        let args = self.with("args", |it, node| command::arguments(node, &mut it.resolver))?;
        let words: Vec<_> = command.into_iter().chain(args).flatten().collect();
        let words = command::within_share(&words).unwrap_or(&words);
        let inner = command::within_cmd(words);
        self.warnings.extend(inner.map(|_| self.node.report("cmd /c is for Windows: left out")));
        let words = inner.unwrap_or(words);
        let Some((program, args)) = words.split_first().filter(|(first, _)| !first.is_empty())
        else {
            return Err(self.node.report("has an empty \"command\""));
        };
        if self_reference::is_own_command(words, &cwd, self.files, self.config) {
            return self.skip_itself();
        }
        let launch = &mut self.builder.server.launch;
        launch.program = match program.contains('/') {
            true => cwd.join(program).components().collect::<PathBuf>().into(),
            false => program.into(),
        };
        launch.args = args.iter().map(Into::into).collect();
        Ok(None)
    }

    fn remote(&mut self) -> Result<Option<Outcome>, Diagnostic> {
        // A relay does not expand variables, so the entry's own are substituted here.
        let own = self.builder.variables.clone().into_iter();
        self.resolver.fallback = own.filter_map(|(name, value)| Some((name, value?))).collect();

        let url = self.with("url", |entry, node| entry.resolver.expand_secret(node.text()?))?;
        let url = url.unwrap_or_default();
        if self_reference::is_own_url(&url, self.config) {
            return self.skip_itself();
        }
        if let Some((scheme @ ("ws" | "wss" | "unix" | "pipe"), _)) = url.split_once("://") {
            return self.skip(self.node.report(format!("a {scheme}:// url is not supported")));
        }
        self.builder.remote.url = match url.trim_start().starts_with(COMMAND) {
            true => Some(url),
            false => self.with("url", |_, _| url::http_setting(&url))?,
        };
        if let Err(why) = helper::read(&self.fields, &mut self.builder, &self.resolver) {
            return self.skip(why);
        }
        self.builder.remote.prefers_sse =
            self.fields.text("type").is_some_and(|kind| kind.eq_ignore_ascii_case("sse"));
        self.builder.remote.max_buffered = self.config.max_buffered;

        for field in self.fields.all("headers").collect::<Vec<_>>() {
            self.read_field(field, |Entry { builder, resolver, .. }, node| {
                let value = |text: &str| resolver.expand_secret(text).map(Some);
                headers::set_all(&mut builder.remote, node, value)
            })?;
        }
        let environment = self.resolver.environment;
        self.with("env_http_headers", |entry, node| {
            let value = |name: &str| Ok(environment.get(name)?.map(Into::into));
            headers::set_all(&mut entry.builder.remote, node, value)
        })?;
        self.with("bearer_token_env_var", |entry, node| {
            let name = node.text()?;
            if !units::is_variable_name(name) {
                return Err("must be the name of a variable, not the token".to_owned());
            }
            let value = format!("Bearer {}", environment.require(name)?.trim());
            headers::set(&mut entry.builder.remote, "Authorization", &value)
        })?;
        let oauth_fields = self.fields.iter().filter(|field| field.meaning == Some(Key::OAuth));
        for field in oauth_fields.collect::<Vec<_>>() {
            self.read_field(field, |entry, _| {
                oauth::read(&mut entry.builder.remote.login, field, &mut entry.resolver)
            })?;
        }
        let logins = self.fields.iter().filter(|field| field.meaning == Some(Key::Login));
        // Gemini's name for the usual login.
        let logins = logins.filter(|field| field.node.text() != Ok("dynamic_discovery"));
        self.warnings.extend(logins.filter(|field| !field.node.is_off()).map(|field| {
            let advice = "is not supported: give the credential in \"headers\"";
            field.node.report(format!("{} {advice}", field.name))
        }));
        Ok(None)
    }
}
