//! A client's config file, read as it is: where its servers are, and where its mistakes are.

mod dotenv;
mod entry;
mod itself;
pub mod keys;
mod launch;
mod resolver;
mod tree;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use entry::Entry;
use resolver::Resolver;
use tree::{Flaw, Node, Value};

use super::settings::{self, Draft};
use super::{Config, Environment};

const LARGEST: u64 = 64 << 20;

pub struct File<'a> {
    /// As the user gave it.
    path: &'a Path,
    root: Node,
    /// The offset of each line feed.
    breaks: Vec<usize>,
    /// The directory that the file speaks for.
    project: PathBuf,
    inputs: &'a BTreeMap<String, String>,
    environment: &'a Environment,
}

/// An entry, and the project that it belongs to.
struct Found<'a> {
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
        let root = parsed.map_err(|flaw| {
            format!("{}:{}", path.display(), tree::syntax_error(&text, &flaw, is_toml))
        })?;
        let breaks = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        Ok(File { path, root, breaks, project: project(path, environment), inputs, environment })
    }

    /// Applies the top-level `standpipe` key. It is ours alone, so a key that we do not know is
    /// a mistake: it may have been meant to keep someone out.
    pub fn apply_own_key(&self, config: &mut Config, defaults: &mut Draft) -> Result<(), String> {
        let (mut resolver, base) = (self.resolver(&self.project), &self.project);
        for own in self.root.all("standpipe") {
            let members = own.table().map_err(|why| self.place("standpipe", own.flaw(why)))?;
            for (key, node) in members.iter().filter(|(key, _)| !tree::is_comment(key)) {
                let result = if let Some(s) = settings::gateway_wide().find(|s| s.name == key) {
                    keys::apply(s, config, node, &mut resolver, base)
                } else if let Some(s) = settings::SERVER.iter().find(|s| s.name == key) {
                    keys::apply(s, defaults, node, &mut resolver, base)
                } else {
                    let known = settings::gateway_wide().map(|s| s.name);
                    let known = known.chain(settings::SERVER.iter().map(|s| s.name));
                    Err(format!("no such key{}", keys::suggestion(key, known).unwrap_or_default()))
                };
                result
                    .map_err(|why| self.place("standpipe", node.flaw(format!("{key}: {why}"))))?;
            }
        }
        Ok(())
    }

    /// The servers and the warnings, or every server's first mistake.
    pub fn servers(
        &self,
        config: &Config,
        defaults: &Draft,
    ) -> Result<(Vec<Draft>, Vec<String>), Vec<String>> {
        let (mut drafts, mut warnings, mut mistakes) = (Vec::new(), Vec::new(), Vec::new());
        let file = self.path.canonicalize().unwrap_or_default();
        let serving = itself::mark(&file, self.environment).map_err(|one| vec![one])?;
        let mut defaults = defaults.clone();
        defaults.serving = Some(serving);
        let (mut names, mut words) = (HashSet::new(), HashMap::new());
        for Found { name, node, project } in self.entries(&mut warnings).map_err(|one| vec![one])? {
            let (draft, resolver) = (defaults.named(name), self.resolver(project));
            let mut entry = Entry { node, draft, resolver, warnings: vec![], config, file: &file };
            let result = match names.insert(name) {
                true => entry.read(),
                false => Err(node.flaw("the name is repeated")),
            };
            let subject = format!("server {name:?}");
            let notes = entry.warnings.into_iter().map(|flaw| self.place(&subject, flaw));
            match result {
                Ok(false) => warnings.extend(notes),
                Ok(true) => {
                    warnings.extend(notes);
                    let clash = claim(&mut words, &entry.draft).err();
                    mistakes.extend(clash.map(|why| self.place(&subject, node.flaw(why))));
                    drafts.push(entry.draft);
                }
                // A misspelled key is often the cause.
                Err(flaw) => mistakes.extend(notes.chain([self.place(&subject, flaw)])),
            }
        }
        if drafts.is_empty() {
            warnings.push(format!("{}: there is no server to serve", self.path.display()));
        }
        if mistakes.is_empty() { Ok((drafts, warnings)) } else { Err(mistakes) }
    }

    fn entries(&self, warnings: &mut Vec<String>) -> Result<Vec<Found<'_>>, String> {
        let local = self.local_scope(warnings);
        let project = local.map_or(self.project.as_path(), |(_, path)| path);
        let mut containers = Vec::new();
        for path in keys::CONTAINERS {
            let step = |nodes: Vec<_>, key: &&'static str| {
                nodes.into_iter().flat_map(|node| Node::all(node, key)).collect()
            };
            let nodes: Vec<&Node> = path.iter().fold(vec![&self.root], step);
            containers.extend(nodes);
        }
        let local_servers = local.and_then(|(node, _)| node.get("mcpServers"));
        containers.extend(local_servers);

        let stray = |key: &str| keys::suggestion(key, ["mcpServers", "standpipe"].into_iter());
        let read = |key: &str| key == "standpipe" || keys::CONTAINERS.iter().any(|c| c[0] == key);
        let strays = self.root.members().iter().filter(|(key, _)| !read(key));
        warnings.extend(strays.filter_map(|(key, node)| {
            Some(self.place(&format!("{key:?}"), node.flaw(format!("ignored{}", stray(key)?))))
        }));
        if containers.is_empty() {
            let places = "\"mcpServers\", \"servers\" or [mcp_servers.NAME]";
            warnings.push(format!("{}: found no servers under {places}", self.path.display()));
            return Err(warnings.join("; "));
        }

        let off = local.and_then(|(node, _)| node.get("disabledMcpServers")?.list().ok());
        let off: HashSet<_> =
            off.into_iter().flatten().filter_map(|name| name.text().ok()).collect();
        let local_names = local_servers.into_iter().flat_map(Node::members);
        let local_names: HashSet<_> = local_names.map(|(name, _)| name).collect();
        let mut found = Vec::new();
        for container in containers {
            if !matches!(container.value, Value::Table(_)) {
                let why = "must be an object, with a key for each server's name";
                return Err(self.place("the servers", container.flaw(why)));
            }
            let is_local = local_servers.is_some_and(|node| std::ptr::eq(node, container));
            for (name, node) in container.members() {
                let remark = tree::is_comment(name) && node.members().is_empty();
                let shadowed = !is_local && local_names.contains(name);
                if !remark && !shadowed && !off.contains(name.as_str()) {
                    found.push(Found { name, node, project });
                }
            }
        }
        Ok(found)
    }

    /// Claude Code's own file has servers for each project too. As there, those of the project
    /// that we were started in count.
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
                warnings.push(self.place(&format!("project {path:?}"), node.flaw(why)));
            }
        }
        here.map(|(path, node)| (node, Path::new(path)))
    }

    fn resolver<'b>(&'b self, project: &'b Path) -> Resolver<'b> {
        Resolver::new(self.environment, self.inputs, project)
    }

    fn place(&self, subject: &str, flaw: Flaw) -> String {
        let line = self.breaks.partition_point(|at| *at < flaw.at) + 1;
        format!("{}:{line}: {subject}: {}", self.path.display(), flaw.text)
    }
}

/// Takes a server's route and prefix, unless another server has either.
fn claim(taken: &mut HashMap<(&str, String), String>, draft: &Draft) -> Result<(), String> {
    let server = &draft.server;
    for (kind, word) in [("route", &server.slug), ("prefix", &server.prefix)] {
        if let Some(other) = taken.insert((kind, word.clone()), server.name.clone())
            && !word.is_empty()
        {
            return Err(format!("has the same {kind} as server {other:?}, {word:?}: change one"));
        }
    }
    Ok(())
}

/// The file's directory, or the one above where that is an editor's folder in a project.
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

/// With no byte-order mark, and every line end a line feed.
fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let name = path.display();
    std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() as u64 > LARGEST {
        return Err(format!("{name} is larger than {}MiB", LARGEST >> 20));
    }
    let text = String::from_utf8(bytes).map_err(|_| format!("{name} is not UTF-8: save it so"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
