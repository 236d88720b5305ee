//! Finds the servers in a config file, and gives each error and warning its file and line.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::entry::Entry;
use super::resolver::Resolver;
use super::tree::{self, Diagnostic, Node, Value, read_text};
use super::{keys, self_reference};
use crate::config::Mode;
use crate::config::environment::Environment;
use crate::config::model::{Config, Server};
use crate::config::settings::{self, ServerBuilder};

pub struct File<'a> {
    /// The path as the user gave it, for messages.
    path: &'a Path,
    root: Node,
    /// The offset of each line feed.
    line_feeds: Vec<usize>,
    /// The project's directory, which relative paths start from.
    project: PathBuf,
    inputs: &'a BTreeMap<String, String>,
    environment: &'a Environment,
}

/// An entry, and the project that it belongs to.
struct RawEntry<'a> {
    name: &'a str,
    node: &'a Node,
    project: &'a Path,
}

impl<'a> File<'a> {
    pub fn read(
        path: &'a Path,
        inputs: &'a BTreeMap<String, String>,
        environment: &'a Environment,
    ) -> Result<File<'a>, String> {
        let text = read_text(path)?;
        let is_toml = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"));
        let parsed = if is_toml { tree::from_toml(&text) } else { tree::from_json(&text) };
        let root = parsed.map_err(|diagnostic| {
            format!("{}:{}", path.display(), tree::syntax_error(&text, &diagnostic, is_toml))
        })?;
        let line_feeds = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        let project = project(path, environment);
        Ok(File { path, root, line_feeds, project, inputs, environment })
    }

    /// Applies the top-level `standpipe` key. No other program writes there, so an unknown key is
    /// an error: it may be a misspelled restriction.
    pub fn apply_own_key(
        &self,
        config: &mut Config,
        defaults: &mut ServerBuilder,
    ) -> Result<(), String> {
        let mut resolver = Resolver::new(self.environment, self.inputs, &self.project);
        let error = |node: &Node, why: String| self.locate("standpipe", node.report(why));
        for own in self.root.all("standpipe") {
            resolver.has_caller = keys::mode(own, defaults, &mut resolver) == Mode::Caller;
            let members = own.table().map_err(|why| error(own, why))?;
            for (key, node) in members.iter().filter(|(key, _)| !tree::is_comment(key)) {
                let result = if let Some(s) = settings::gateway_wide().find(|s| s.name == key) {
                    keys::apply(s, config, node, &mut resolver)
                } else if let Some(s) = settings::SERVER.iter().find(|s| s.name == key) {
                    keys::apply(s, defaults, node, &mut resolver)
                } else {
                    let known = settings::gateway_wide().map(|s| s.name);
                    let known = known.chain(settings::SERVER.iter().map(|s| s.name));
                    Err(format!("no such key{}", keys::suggestion(key, known).unwrap_or_default()))
                };
                result.map_err(|why| error(node, format!("{key}: {why}")))?;
            }
        }
        Ok(())
    }

    /// Returns the servers and the warnings, or else the first error of every faulty entry.
    pub fn servers(
        &self,
        config: &Config,
        defaults: &ServerBuilder,
    ) -> Result<(Vec<ServerBuilder>, Vec<String>), Vec<String>> {
        let (mut builders, mut warnings, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        let file = self.path.canonicalize().unwrap_or_default();
        let serving =
            self_reference::serving_list(&file, self.environment).map_err(|one| vec![one])?;
        let mut defaults = defaults.clone();
        defaults.serving = Some(serving);
        let (mut names, mut taken) = (HashSet::new(), HashMap::new());
        let entries = self.entries(&mut warnings).map_err(|one| vec![one])?;
        for RawEntry { name, node, project } in entries {
            let resolver = Resolver::new(self.environment, self.inputs, project);
            let entry = Entry::new(node, defaults.named(name), resolver, config, &file);
            let (result, notes) = match names.insert(name) {
                true => entry.read(),
                false => (Err(node.report("the name is repeated")), Vec::new()),
            };
            let subject = format!("server {name:?}");
            let notes = notes.into_iter().map(|note| self.locate(&subject, note));
            match result {
                Ok(None) => warnings.extend(notes),
                Ok(Some(builder)) => {
                    warnings.extend(notes);
                    let clash = claim(&mut taken, &builder.server).err();
                    errors.extend(clash.map(|why| self.locate(&subject, node.report(why))));
                    builders.push(builder);
                }
                // The warnings go with the error, because a misspelled key is often its cause.
                Err(error) => errors.extend(notes.chain([self.locate(&subject, error)])),
            }
        }
        if builders.is_empty() {
            warnings.push(format!("{}: there is no server to serve", self.path.display()));
        }
        if errors.is_empty() { Ok((builders, warnings)) } else { Err(errors) }
    }

    fn entries(&self, warnings: &mut Vec<String>) -> Result<Vec<RawEntry<'_>>, String> {
        let local = self.local_scope(warnings);
        let project = local.map_or(self.project.as_path(), |(_, path)| path);
        let mut containers = Vec::new();
        for path in keys::CONTAINERS {
            let mut nodes = vec![&self.root];
            for key in *path {
                nodes = nodes.into_iter().flat_map(|node| node.all(key)).collect();
            }
            containers.extend(nodes);
        }
        let local_servers = local.and_then(|(node, _)| node.get("mcpServers"));
        containers.extend(local_servers);

        let hint = |key: &str| keys::suggestion(key, ["mcpServers", "standpipe"].into_iter());
        let read = |key: &str| key == "standpipe" || keys::CONTAINERS.iter().any(|c| c[0] == key);
        let unknown = self.root.members().iter().filter(|(key, _)| !read(key));
        warnings.extend(unknown.filter_map(|(key, node)| {
            Some(self.locate(&format!("{key:?}"), node.report(format!("ignored{}", hint(key)?))))
        }));
        if containers.is_empty() {
            let places = "\"mcpServers\", \"servers\" or [mcp_servers.NAME]";
            warnings.push(format!("{}: found no servers under {places}", self.path.display()));
            return Err(warnings.join("; "));
        }

        let disabled = local.and_then(|(node, _)| node.get("disabledMcpServers")?.list().ok());
        let disabled: HashSet<_> =
            disabled.into_iter().flatten().filter_map(|name| name.text().ok()).collect();
        let local_names = local_servers.into_iter().flat_map(Node::members);
        let local_names: HashSet<_> = local_names.map(|(name, _)| name).collect();
        let mut found = Vec::new();
        for container in containers {
            if !matches!(container.value, Value::Table(_)) {
                let why = "must be an object, with a key for each server's name";
                return Err(self.locate("the servers", container.report(why)));
            }
            let is_local = local_servers.is_some_and(|node| std::ptr::eq(node, container));
            for (name, node) in container.members() {
                let is_comment = tree::is_comment(name) && node.members().is_empty();
                let shadowed = !is_local && local_names.contains(name);
                if !is_comment && !shadowed && !disabled.contains(name.as_str()) {
                    found.push(RawEntry { name, node, project });
                }
            }
        }
        Ok(found)
    }

    /// Claude Code's user file also lists servers for each project. As in Claude Code, only those
    /// of the project that contains the working directory are used.
    fn local_scope(&self, warnings: &mut Vec<String>) -> Option<(&Node, &Path)> {
        // Codex has a `projects` too, which says nothing of servers.
        let projects = self.root.get("projects")?.members().iter();
        let projects = projects.filter(|(_, node)| node.get("mcpServers").is_some());
        let here =
            projects.clone().filter(|(path, _)| self.environment.directory.starts_with(path));
        let here = here.max_by_key(|(path, _)| path.len());
        for (path, node) in projects.clone().filter(|(path, _)| Some(path) != here.map(|h| &h.0)) {
            if node.get("mcpServers").is_some_and(|servers| !servers.members().is_empty()) {
                let why = "its servers are served only when standpipe starts in that directory";
                warnings.push(self.locate(&format!("project {path:?}"), node.report(why)));
            }
        }
        here.map(|(path, node)| (node, Path::new(path)))
    }

    fn locate(&self, subject: &str, diagnostic: Diagnostic) -> String {
        let line = self.line_feeds.partition_point(|at| *at < diagnostic.at) + 1;
        format!("{}:{line}: {subject}: {}", self.path.display(), diagnostic.text)
    }
}

/// Reserves a server's route and prefix. Fails if another server has either.
fn claim(taken: &mut HashMap<(&str, String), String>, server: &Server) -> Result<(), String> {
    for (kind, word) in [("route", &server.slug), ("prefix", &server.prefix)] {
        if let Some(other) = taken.insert((kind, word.clone()), server.name.clone())
            && !word.is_empty()
        {
            return Err(format!("has the same {kind} as server {other:?}, {word:?}: change one"));
        }
    }
    Ok(())
}

/// The file's directory, or its parent if the file is in an editor's folder such as `.vscode`.
fn project(path: &Path, environment: &Environment) -> PathBuf {
    let absolute = environment.directory.join(path);
    let directory = absolute.parent().filter(|up| absolute.is_file() && !up.starts_with("/dev"));
    let Some(directory) = directory else { return environment.directory.clone() };
    let mut directory = directory.to_owned();
    let folders = [".vscode", ".cursor", ".codex", ".claude"];
    if folders.iter().any(|folder| directory.ends_with(folder)) {
        directory.pop();
    }
    directory.canonicalize().unwrap_or(directory)
}
