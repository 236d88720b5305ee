//! One config file: its `standpipe` key, its entries, and the line of each error and warning.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::fields::Fields;
use super::location::{self, Location};
use super::resolver::{Origin, Resolver};
use super::restrictions::Restrictions;
use super::tree::{self, Diagnostic, Node, Value, read_text};
use super::{doubts, keys, rules, sandbox};
use crate::config::Mode;
use crate::config::clients::{self, CLIENTS, Client, Container};
use crate::config::environment::Environment;
use crate::config::gateway::Config;
use crate::config::settings::{self, ServerBuilder};

pub struct File<'a> {
    /// The path as the user gave it, for messages.
    path: &'a Path,
    root: Node,
    /// The offset of each line feed.
    line_feeds: Vec<usize>,
    origin: Origin<'a>,
}

/// An entry, and the project that it belongs to.
pub struct RawEntry<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    pub project: &'a Path,
}

impl<'a> File<'a> {
    pub fn read(
        path: &'a Path,
        inputs: &'a BTreeMap<String, String>,
        environment: &'a Environment,
    ) -> Result<File<'a>, String> {
        File::parse(path, &read_text(path)?, inputs, environment)
    }

    /// Reads `text` as the content of `path`. The offsets of its nodes are offsets in `text`.
    pub fn parse(
        path: &'a Path,
        text: &str,
        inputs: &'a BTreeMap<String, String>,
        environment: &'a Environment,
    ) -> Result<File<'a>, String> {
        let text = tree::in_place(text);
        let is_toml = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"));
        let parsed = if is_toml { tree::from_toml(&text) } else { tree::from_json(&text) };
        let root = parsed.map_err(|diagnostic| {
            format!("{}:{}", path.display(), tree::syntax_error(&text, &diagnostic, is_toml))
        })?;
        let line_feeds = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        let mut location = Location::of(path, environment);
        let has = |path: &&str| !root.find(path).is_empty();
        location.client = location.client.or(CLIENTS.iter().find(|it| it.signs.iter().any(has)));
        let origin = Origin { location, environment, inputs, defaults: input_defaults(&root) };
        Ok(File { path, root, line_feeds, origin })
    }

    pub fn path(&self) -> &Path {
        self.path
    }

    pub fn root(&self) -> &Node {
        &self.root
    }

    pub fn client(&self) -> Option<&'static Client> {
        self.origin.location.client
    }

    /// Where its children run.
    pub fn project(&self) -> &Path {
        &self.origin.location.project
    }

    /// The key that makes the client run its children in a sandbox.
    pub fn sandbox(&self) -> Option<String> {
        self.restrictions().sandbox
    }

    pub(super) fn resolver<'b>(&'b self, project: &'b Path) -> Resolver<'b> {
        Resolver::new(&self.origin, project)
    }

    /// Applies the gateway's settings under the top-level `standpipe` key. Their paths do not
    /// follow the project of a user-level file: the tokens must not depend on where one starts.
    pub fn apply_to_gateway(&self, config: &mut Config) -> Result<(), String> {
        let mut resolver = self.resolver(&self.origin.location.root);
        self.each_own(|key, node| match settings::gateway_wide().find(|it| it.name == key) {
            Some(setting) => keys::apply(setting, config, node, &mut resolver),
            None if key == "groups" => {
                rules::add_groups(&mut config.access.groups, node, &mut resolver)
            }
            None => Ok(()),
        })
    }

    /// Applies the servers' defaults under that key.
    pub fn apply_to_servers(&self, defaults: &mut ServerBuilder) -> Result<(), String> {
        let mut resolver = self.resolver(&self.origin.location.project);
        for own in self.root.all("standpipe") {
            resolver.has_caller |= keys::mode(own, defaults, &mut resolver) == Mode::Caller;
        }
        self.each_own(|key, node| match settings::SERVER.iter().find(|it| it.name == key) {
            Some(_) if key == "sandbox" => sandbox::apply(defaults, node, &mut resolver),
            Some(setting) if key == "env" => {
                resolver.with_commands(|resolver| keys::apply(setting, defaults, node, resolver))
            }
            Some(setting) => keys::apply(setting, defaults, node, &mut resolver),
            None if key == "rules" => {
                rules::add_rules(&mut defaults.server.rules, node, &mut resolver)
            }
            None => Ok(()),
        })
    }

    /// No other program writes under `standpipe`, so an unknown key is an error. One that may be a
    /// restriction is left to `doubt` at a reload, where an error would keep its servers running.
    pub fn check_own_keys(&self, is_reload: bool) -> Result<(), String> {
        self.each_own(|key, node| {
            if keys::own().any(|known| known == key)
                || is_reload && doubts::unknown_key(key, node).is_some()
            {
                return Ok(());
            }
            Err(format!("no such key{}", keys::suggestion(key, keys::own()).unwrap_or_default()))
        })
    }

    fn each_own(
        &self,
        mut visit: impl FnMut(&str, &Node) -> Result<(), String>,
    ) -> Result<(), String> {
        let error = |node: &Node, why: String| self.locate("standpipe", node.report(why));
        for own in self.root.all("standpipe") {
            let members = own.table().map_err(|why| error(own, why))?;
            for (key, node) in members.iter().filter(|(key, _)| !tree::is_comment(key)) {
                visit(key, node).map_err(|why| error(node, format!("{key}: {why}")))?;
            }
        }
        Ok(())
    }

    /// What, outside the entries, looks like a restriction and would not be enforced.
    pub(super) fn doubt(&self) -> Option<String> {
        let Diagnostic { at, text } = doubts::at_top(&self.root)?;
        Some(format!("at {}, {text}", self.place(at)))
    }

    pub(super) fn restrictions(&self) -> Restrictions<'_> {
        let local = self.local_scope().map(|(node, _)| node);
        let scopes: Vec<_> = [&self.root].into_iter().chain(local).collect();
        Restrictions::read(&scopes, self.origin.location.client)
    }

    /// Whether this file's restrictions hold for the servers of `other`. A client joins its files,
    /// and a file of no known client could be any client's.
    pub(super) fn binds(&self, other: &File) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.origin.location.client.map(|it| it.name));
        ours.is_none() || ours == theirs
    }

    /// A file that `is_one_of_several` may hold only settings.
    pub(super) fn entries(
        &self,
        is_one_of_several: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<RawEntry<'_>>, String> {
        let mut notes = self.notes();
        let local = self.local_scope();
        let local_servers = local.and_then(|(node, _)| node.get("mcpServers"));
        let project = &self.origin.location.project;
        let mut found = Vec::new();
        let containers = self.containers();
        for (kind, container) in &containers {
            found.extend(self.members(*kind, container, project)?);
        }
        if let Some((container, (_, project))) = local_servers.zip(local) {
            let own = self.members(Container::Own(""), container, project)?;
            let names: HashSet<_> = own.iter().map(|entry| entry.name).collect();
            found.retain(|entry| !names.contains(entry.name));
            found.extend(own);
        } else if containers.is_empty() {
            let has_settings =
                self.origin.location.client.is_some() || self.root.get("standpipe").is_some();
            if !(is_one_of_several && has_settings) {
                let places = "\"mcpServers\", \"servers\" or any other client's key";
                notes.push(format!("{}: found no servers under {places}", self.path.display()));
                return Err(notes.join("; "));
            }
        }
        warnings.extend(notes);
        Ok(found)
    }

    /// The entries of every project, with those that another of the same name replaces.
    pub fn every_entry(&self) -> Vec<RawEntry<'_>> {
        let shared = self.containers().into_iter().map(|(kind, it)| (kind, it, self.project()));
        let local = self.listed_projects().flat_map(|(node, path)| {
            node.all("mcpServers").map(move |it| (Container::Own(""), it, path))
        });
        let members = shared.chain(local).map(|(kind, it, path)| self.members(kind, it, path));
        members.flatten().flatten().collect()
    }

    /// The projects that a user's file says the client has run in, each with its settings.
    pub fn listed_projects(&self) -> impl Iterator<Item = (&Node, &Path)> {
        let projects = self.root.all("projects").flat_map(Node::members);
        projects.map(|(path, node)| (node, Path::new(path)))
    }

    fn containers(&self) -> Vec<(Container, &Node)> {
        let mut found: Vec<(Container, &Node)> = Vec::new();
        for kind in clients::all(|client| client.containers) {
            if found.iter().any(|(seen, _)| seen == kind) {
                continue;
            }
            let holds_entries = |node: &&Node| match kind {
                Container::Own(_) => true,
                Container::Mixed(_) => node.members().iter().any(|(_, it)| is_mixed_entry(it)),
                Container::Bare => is_bare_map(node),
            };
            let nodes = self.root.find(kind.path()).into_iter().filter(holds_entries);
            found.extend(nodes.map(|node| (*kind, node)));
        }
        found
    }

    fn members<'b>(
        &self,
        kind: Container,
        container: &'b Node,
        project: &'b Path,
    ) -> Result<Vec<RawEntry<'b>>, String> {
        if !matches!(container.value, Value::Table(_)) {
            let why = "must be an object, with a key for each server's name";
            return Err(self.locate("the servers", container.report(why)));
        }
        let entries = container.members().iter().filter(|(name, node)| match kind {
            _ if tree::is_comment(name) && node.members().is_empty() => false,
            Container::Own(_) => true,
            Container::Mixed(_) => is_mixed_entry(node),
            Container::Bare => name != "standpipe",
        });
        Ok(entries.map(|(name, node)| RawEntry { name, node, project }).collect())
    }

    /// Warnings about the servers that are not read: another project's, or under a misspelt key.
    fn notes(&self) -> Vec<String> {
        let here = self.local_scope().map(|(_, path)| path);
        let others = self
            .projects()
            .filter(|(node, path)| Some(*path) != here && !node.find("mcpServers/*").is_empty());
        let others = others.map(|(node, path)| {
            let why = "its servers are served only when standpipe starts in that directory";
            self.locate(&format!("project {path:?}"), node.report(why))
        });
        let containers = || clients::all(|client| client.containers);
        let is_read = |key: &str| key == "standpipe" || containers().any(|it| it.path() == key);
        let unknown = self.root.members().iter().filter(|(key, _)| !is_read(key));
        let misspelt = unknown.filter_map(|(key, node)| {
            let hint = keys::suggestion(key, ["mcpServers", "standpipe"].into_iter())?;
            Some(self.locate(&format!("{key:?}"), node.report(format!("ignored{hint}"))))
        });
        others.chain(misspelt).collect()
    }

    /// Claude Code's user file also lists servers for each project.
    fn projects(&self) -> impl Iterator<Item = (&Node, &Path)> {
        // Codex has a `projects` too, which says nothing of servers.
        self.listed_projects().filter(|(node, _)| {
            node.members().iter().any(|(key, _)| keys::bare(key).contains("mcp"))
        })
    }

    /// The nearest project that contains the working directory. The home directory is listed once
    /// the client has run there, and is not the project of everything below it.
    fn local_scope(&self) -> Option<(&Node, &Path)> {
        let start = &self.origin.environment.directory;
        let home = location::home(self.origin.environment).unwrap_or_default();
        let contains =
            |path: &Path| start == path || start.starts_with(path) && !home.starts_with(path);
        let around = self.projects().filter(|(_, path)| contains(path));
        around.max_by_key(|(_, path)| path.as_os_str().len())
    }

    pub(super) fn locate(&self, subject: &str, diagnostic: Diagnostic) -> String {
        format!("{}: {subject}: {}", self.place(diagnostic.at), diagnostic.text)
    }

    fn place(&self, offset: usize) -> String {
        let line = self.line_feeds.partition_point(|at| *at < offset) + 1;
        format!("{}:{line}", self.path.display())
    }
}

/// Tells an entry from the settings beside it, and from an object of entries.
fn is_mixed_entry(node: &Node) -> bool {
    let keys = ["type", "command", "url", "enabled"];
    keys.iter().filter_map(|key| node.get(key)).any(|it| !matches!(it.value, Value::Table(_)))
}

/// A hook or a status line has a `command` too, and says so in its `type`.
fn is_bare_map(root: &Node) -> bool {
    let is_entry = |node: &Node| {
        let fields = Fields::of(node);
        let is_value = |key| fields.get(key).is_some_and(|it| it.node.members().is_empty());
        (is_value("command") || is_value("url")) && fields.text("type") != Some("command")
    };
    let members = root.members().iter();
    let mut members =
        members.filter(|(key, _)| key != "standpipe" && !tree::is_comment(key)).peekable();
    members.peek().is_some() && members.all(|(_, node)| is_entry(node))
}

fn input_defaults(root: &Node) -> BTreeMap<String, String> {
    let text = |input: &Node, key| Some(input.get(key)?.text().ok()?.to_owned());
    let mut defaults = BTreeMap::new();
    for inputs in clients::all(|client| client.inputs).flat_map(|path| root.find(path)) {
        let listed = inputs.list().unwrap_or_default().iter().map(|it| (text(it, "id"), it));
        let named = inputs.members().iter().map(|(id, it)| (Some(id.clone()), it));
        defaults.extend(listed.chain(named).filter_map(|(id, it)| id.zip(text(it, "default"))));
    }
    defaults
}
