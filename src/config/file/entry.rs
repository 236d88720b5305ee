//! Makes a server of one entry of a file: its settings, its variables, and what it runs, which is
//! a `command` or a relay to a `url`.

use std::path::PathBuf;

use super::draft::Draft;
use super::fields::{Field, Fields};
use super::resolver::Resolver;
use super::tree::{Diagnostic, Node};
use super::{
    command, credentials, doubts, helper, keys, rules, sandbox, self_reference, variables,
};
use crate::config::clients::Key;
use crate::config::gateway::Config;
use crate::config::server::Mode;
use crate::config::settings::{self, RawSetting, ServerBuilder};
use crate::config::{COMMAND, units, url};

pub enum Outcome {
    Served(Box<ServerBuilder>),
    Skipped,
    /// It leads back to this standpipe.
    Itself,
}

pub struct Entry<'a> {
    node: &'a Node,
    draft: Draft<'a>,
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
        Entry {
            node,
            draft: Draft { fields, builder, resolver, warnings: Vec::new() },
            config,
            files,
        }
    }

    /// Returns the warnings too. `root` is the whole file.
    pub fn read(mut self, root: &Node) -> (Result<Outcome, Diagnostic>, Vec<Diagnostic>) {
        let unserved = self.build(root);
        (
            unserved.map(|it| it.unwrap_or(Outcome::Served(Box::new(self.draft.builder)))),
            self.draft.warnings,
        )
    }

    /// Like `command` and `remote`, returns an outcome only if the entry is not to be served.
    fn build(&mut self, root: &Node) -> Result<Option<Outcome>, Diagnostic> {
        self.node.table().map_err(|why| self.node.report(why))?;
        let switch = |_: &mut Draft, node: &Node| units::switch(node.text()?);
        if self.draft.with("disabled", switch)? == Some(true)
            || self.draft.with("enabled", switch)? == Some(false)
        {
            return Ok(Some(Outcome::Skipped));
        }
        if let Some(doubt) = doubts::in_entry(&self.draft.fields) {
            return self.skip(doubt);
        }
        // Checked before expanding: such an entry may refer to a token that only the client has.
        let lists = ["command", "args"].into_iter().filter_map(|key| self.draft.fields.get(key));
        let words = lists.flat_map(|field| field.node.list().unwrap_or_default());
        let mut texts =
            words.filter_map(|node| node.text().ok()).chain(self.draft.fields.text("url"));
        if texts.any(|text| self_reference::is_own_url(text, self.config)) {
            return self.skip_itself();
        }
        let adjusts = self.draft.fields.iter().any(|field| field.meaning == Some(Key::Adjusts))
            || matches!(self.node.members(), [(key, _)] if key == "enabled");
        if adjusts && !self.draft.fields.has_target() {
            return self.skip(self.node.report("only the client knows its command"));
        }
        self.draft.resolver.has_caller =
            keys::mode(self.node, &self.draft.builder, &mut self.draft.resolver) == Mode::Caller;
        if let Some(why) = sandbox::doubt_entry(&self.draft.fields, root) {
            return self.skip(self.node.report(why));
        }
        sandbox::apply_enabled(
            &mut self.draft.builder,
            &self.draft.fields,
            root,
            &mut self.draft.resolver,
        )
        .map_err(|why| self.node.report(why))?;
        self.settings()?;
        // Of two keys that disagree, the one that confines wins.
        self.draft.builder.is_sandboxed |= sandbox::asking_key(&self.draft.fields).is_some();
        variables::read(&mut self.draft)?;
        let from_headers = self.draft.builder.server.env_from_header.iter();
        self.draft.resolver.per_caller = from_headers.map(|(_, name)| name.clone()).collect();
        let project = self.draft.resolver.project;
        self.draft.builder.server.launch.cwd.get_or_insert_with(|| project.to_owned());
        let unserved = match (self.draft.fields.get("command"), self.draft.fields.get("url")) {
            (Some(_), Some(Field { name: "url", .. })) => {
                return Err(self.node.report("has both \"command\" and \"url\""));
            }
            (Some(_), url) => {
                let ignored = |Field { name, node, .. }| {
                    node.report(format!("{name} is ignored: the entry has a command"))
                };
                self.draft.warnings.extend(url.map(ignored));
                self.command()?
            }
            (None, Some(_)) => self.remote()?,
            (None, None) => return Err(self.node.report("has no \"command\" or \"url\"")),
        };
        self.draft.builder.substituted = std::mem::take(&mut self.draft.resolver.substituted);
        if let Some((name, root)) = self.draft.resolver.plugin_root() {
            self.draft.builder.variables.entry(name.to_owned()).or_insert(Some(root));
        }
        keys::keep_for_client(
            self.node,
            self.draft.resolver.client(),
            &mut self.draft.builder.in_client,
        );
        self.draft
            .builder
            .finish(self.draft.resolver.environment)
            .map_err(|why| self.node.report(why))?;
        Ok(unserved)
    }

    fn skip(&mut self, why: Diagnostic) -> Result<Option<Outcome>, Diagnostic> {
        self.draft.warnings = vec![Diagnostic { text: format!("skipped: {}", why.text), ..why }];
        Ok(Some(Outcome::Skipped))
    }

    fn skip_itself(&mut self) -> Result<Option<Outcome>, Diagnostic> {
        self.skip(self.node.report("it is this standpipe itself"))?;
        Ok(Some(Outcome::Itself))
    }

    fn settings(&mut self) -> Result<(), Diagnostic> {
        if let [first, second, ..] = self.draft.fields.all("allow-tools").collect::<Vec<_>>()[..] {
            let why = format!("{} and {} say the same thing: keep one", second.name, first.name);
            return Err(second.node.report(why));
        }
        // A client's time limit is applied first, so that standpipe's own replaces it.
        let mut fields: Vec<_> = self.draft.fields.iter().collect();
        fields.sort_by_key(|field| match field.meaning {
            Some(Key::Timeout(_)) => 0,
            Some(Key::OnlyTools) => 2,
            _ => 1,
        });
        for field in fields {
            let (key, node) = (field.key(), field.node);
            let setting = settings::per_server().find(|setting| setting.name == key);
            let server = &mut self.draft.builder.server;
            let unit = match field.meaning {
                Some(Key::Timeout(unit)) => Some(unit),
                _ => self.draft.resolver.client().and_then(|client| client.timeout_unit),
            };
            match (field.meaning, setting) {
                _ if field.is_bare_timeout() => match field.duration(unit) {
                    Ok(time) => server.timeout = time,
                    Err(warning) => self.draft.warnings.push(warning),
                },
                (Some(Key::OnlyTools), _) => {
                    field.names().iter().for_each(|it| server.tools.narrow(it))
                }
                _ if key == "env" || (key, node.text()) == ("cwd", Ok("")) => {}
                _ if key == "rules" => self.draft.read_field(field, |draft, node| {
                    rules::add_rules(&mut draft.builder.server.rules, node, &mut draft.resolver)
                })?,
                _ if key == "sandbox" && sandbox::is_unused(node, &self.draft.fields) => {}
                _ if key == "sandbox" => self.draft.read_field(field, |draft, node| {
                    sandbox::apply(&mut draft.builder, node, &mut draft.resolver)
                })?,
                (_, Some(setting)) => self.draft.read_field(field, |draft, node| {
                    keys::apply(setting, &mut draft.builder, node, &mut draft.resolver)
                })?,
                (Some(_), None) => {}
                (None, None) => {
                    self.draft.warnings.extend(keys::ignored(key).map(|it| node.report(it)))
                }
            }
        }
        Ok(())
    }

    fn command(&mut self) -> Result<Option<Outcome>, Diagnostic> {
        let cwd = self.draft.builder.server.launch.cwd.clone().unwrap_or_default();
        let own = self.draft.builder.variables.keys().chain(&self.draft.resolver.per_caller);
        self.draft.resolver.deferred = Some(own.cloned().collect());

        let command =
            self.draft.with("command", |it, node| command::words(node, &cwd, &mut it.resolver))?;
        let args =
            self.draft.with("args", |it, node| command::arguments(node, &mut it.resolver))?;
        let words: Vec<_> = command.into_iter().chain(args).flatten().collect();
        if command::within_share(&words).is_some() {
            let Draft { builder, resolver, .. } = &mut self.draft;
            sandbox::apply_share_flags(builder, &words, &cwd, resolver.environment)
                .and_then(|()| self.apply_share_limit(&words))
                .map_err(|why| self.node.report(why))?;
        }
        let words = command::within_share(&words).unwrap_or(&words);
        let inner = command::within_cmd(words);
        self.draft
            .warnings
            .extend(inner.map(|_| self.node.report("cmd /c is for Windows: left out")));
        let words = inner.unwrap_or(words);
        let Some((program, args)) = words.split_first().filter(|(first, _)| !first.is_empty())
        else {
            return Err(self.node.report("has an empty \"command\""));
        };
        if self_reference::is_own_command(words, &cwd, self.files, self.config) {
            return self.skip_itself();
        }
        let launch = &mut self.draft.builder.server.launch;
        launch.program = match program.contains('/') {
            true => cwd.join(program).components().collect::<PathBuf>().into(),
            false => program.into(),
        };
        launch.args = args.iter().map(Into::into).collect();
        Ok(None)
    }

    /// Keeps the memory limit of a `standpipe share` whose command is served without it, unless the
    /// entry has a lower one.
    fn apply_share_limit(&mut self, words: &[String]) -> Result<(), String> {
        const FLAG: &str = "--max-child-memory";
        let Some((_, size)) = command::share_flags(words).find(|(flag, _)| *flag == FLAG) else {
            return Ok(());
        };
        let (base, environment) = (self.draft.resolver.project, self.draft.resolver.environment);
        let given = RawSetting { items: &[size.to_owned()], base, environment };
        let bytes = given.unless_off(units::memory).map_err(|why| format!("{FLAG}: {why}"))?;
        let limit = &mut self.draft.builder.server.max_child_memory;
        *limit = bytes.into_iter().chain(*limit).min();
        Ok(())
    }

    fn remote(&mut self) -> Result<Option<Outcome>, Diagnostic> {
        // A relay does not expand variables, so the entry's own are substituted here.
        let own = self.draft.builder.variables.clone().into_iter();
        self.draft.resolver.fallback =
            own.filter_map(|(name, value)| Some((name, value?))).collect();

        let url =
            self.draft.with("url", |draft, node| draft.resolver.expand_secret(node.text()?))?;
        let url = url.unwrap_or_default();
        if self_reference::is_own_url(&url, self.config) {
            return self.skip_itself();
        }
        if let Some((scheme @ ("ws" | "wss" | "unix" | "pipe"), _)) = url.split_once("://") {
            return self.skip(self.node.report(format!("a {scheme}:// url is not supported")));
        }
        self.draft.builder.remote.url = match url.trim_start().starts_with(COMMAND) {
            true => Some(url),
            false => self.draft.with("url", |_, _| url::http_setting(&url))?,
        };
        if let Err(why) =
            helper::read(&self.draft.fields, &mut self.draft.builder, &self.draft.resolver)
        {
            return self.skip(why);
        }
        self.draft.builder.remote.prefers_sse =
            self.draft.fields.text("type").is_some_and(|kind| kind.eq_ignore_ascii_case("sse"));
        self.draft.builder.remote.max_buffered = self.config.max_buffered;
        credentials::read(&mut self.draft)?;
        Ok(None)
    }
}
