//! Finds the files at the clients' places: the user's, the current project's and the system's.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::user::User;
use super::vcs;
use crate::config::clients::{CLIENTS, Client, Place};

/// The directories of VS Code and of the editors made from it, under `$CONFIG`.
const EDITORS: &[&str] =
    &["Code", "Code - Insiders", "Code - OSS", "VSCodium", "Cursor", "Windsurf"];

/// A file that may hold servers.
pub struct Found {
    pub path: PathBuf,
    /// The clients that are known to read it.
    pub clients: Vec<&'static Client>,
    /// `None` if the user named the file, or `adopt` has changed it before.
    pub place: Option<Place>,
}

impl Found {
    fn is(&self, path: &Path) -> bool {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        real(&self.path) == real(path)
    }
}

/// The files of `clients` and the `named` files, or with neither, every client's. A file that has
/// several paths is listed once.
pub fn find(clients: &[String], named: &[PathBuf], user: &User) -> Vec<Found> {
    let mut all: Vec<Found> = Vec::new();
    for path in named.iter().map(|path| user.environment.directory.join(path)) {
        if !all.iter().any(|found| found.is(&path)) {
            all.push(Found { path, clients: Vec::new(), place: None });
        }
    }
    let projects = projects(user);
    for (client, place) in CLIENTS.iter().flat_map(|it| it.places.iter().map(move |p| (it, *p))) {
        let (Place::Added(pattern) | Place::Bundled(pattern) | Place::Managed(pattern)) = place
        else {
            continue;
        };
        for path in everywhere(pattern, &projects, user) {
            match all.iter_mut().find(|found| found.is(&path)) {
                Some(found) => found.clients.push(client),
                None => all.push(Found { path, clients: vec![client], place: Some(place) }),
            }
        }
    }
    let is_asked = |client: &&Client| {
        clients.is_empty() && named.is_empty() || clients.iter().any(|name| name == client.name)
    };
    all.retain(|found| found.place.is_none() || found.clients.iter().any(is_asked));
    all.iter_mut().for_each(|found| found.clients.dedup_by_key(|client| client.name));
    all
}

/// Adds the files that `adopt` has changed before. Wherever they lie, the entries are the user's.
pub fn add_changed(all: &mut Vec<Found>, changed: impl IntoIterator<Item = PathBuf>) {
    for path in changed {
        match all.iter_mut().find(|found| found.is(&path)) {
            Some(found) => found.place = None,
            None => all.push(Found { path, clients: Vec::new(), place: None }),
        }
    }
}

/// The working directory, and those above it in its working tree or below the home directory.
pub fn projects(user: &User) -> Vec<&Path> {
    let start = user.environment.directory.as_path();
    let fallback = if start.starts_with(&user.home) { &user.home } else { start };
    let top = vcs::tree_around(start, user).map_or(fallback, |(top, _)| top);
    start.ancestors().take_while(|it| it.starts_with(top) && *it != user.home).collect()
}

/// What lies at a place's `pattern`, outside the `projects` or in any of them.
pub fn everywhere(pattern: &str, projects: &[&Path], user: &User) -> Vec<PathBuf> {
    let scopes = [None].into_iter().chain(projects.iter().copied().map(Some));
    scopes.flat_map(|project| files(pattern, project, user)).collect()
}

/// What lies at a place's `pattern`, dangling links included. With a `project` only a pattern that
/// is in a project matches, and without one only the others do.
pub fn files(pattern: &str, project: Option<&Path>, user: &User) -> Vec<PathBuf> {
    let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
    let is_anchored = first.is_empty() || first.starts_with(['~', '$']);
    let (mut paths, rest) = match project {
        None if is_anchored => (anchors(first, user), rest),
        Some(project) if !is_anchored => (vec![project.to_owned()], pattern),
        _ => return Vec::new(),
    };
    for part in rest.split_terminator('/') {
        paths = paths.iter().flat_map(|directory| step(directory, part)).collect();
    }
    // What an administrator hides from the user may be a rule all the same.
    let is_hidden = |kind| first.is_empty() && kind == ErrorKind::PermissionDenied;
    paths.retain(|path| path.symlink_metadata().map_or_else(|why| is_hidden(why.kind()), |_| true));
    paths
}

fn anchors(first: &str, user: &User) -> Vec<PathBuf> {
    match first {
        "" => vec![user.directory("STANDPIPE_SYSROOT").unwrap_or_else(|| "/".into())],
        "~" => vec![user.home.clone()],
        "$CONFIG" => {
            let usual = [".config", "Library/Application Support"].map(|it| user.home.join(it));
            user.directory("XDG_CONFIG_HOME").into_iter().chain(usual).collect()
        }
        "$VSCODE" => {
            let editors = |config: PathBuf| EDITORS.iter().map(move |editor| config.join(editor));
            let local = anchors("$CONFIG", user).into_iter().flat_map(editors);
            local.chain([user.home.join(".vscode-server/data")]).map(|it| it.join("User")).collect()
        }
        variable => user.directory(&variable[1..]).into_iter().collect(),
    }
}

fn step(directory: &Path, part: &str) -> Vec<PathBuf> {
    let Some(end) = part.strip_prefix('*') else { return vec![directory.join(part)] };
    let names = directory.read_dir().into_iter().flatten().flatten().map(|it| it.file_name());
    // An editor's lock, such as `.#a.json`, is not a config.
    let fits = |name: &str| name.ends_with(end) && !name.starts_with('.');
    let names = names.filter(|name| fits(&name.to_string_lossy()));
    let mut paths: Vec<_> = names.map(|name| directory.join(name)).collect();
    paths.sort();
    paths
}
