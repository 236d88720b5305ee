//! What a file's path says of it: whose it is, and which directory is its project.

use std::path::{Path, PathBuf};

use crate::config::clients::{CLIENTS, Client};
use crate::config::environment::Environment;

pub struct Location {
    pub client: Option<&'static Client>,
    /// The directory that holds the file.
    pub directory: PathBuf,
    /// That directory, or the one above a client's folder such as `.vscode`.
    pub root: PathBuf,
    /// Where children run. It is `root`, or for a user-level file where standpipe starts.
    pub project: PathBuf,
    /// It has the name of a project's file, so it may have come with a repository.
    pub is_in_project: bool,
}

impl Location {
    pub fn of(path: &Path, environment: &Environment) -> Location {
        let start = &environment.directory;
        let path = start.join(path);
        let Some(directory) = path.parent().filter(|up| path.is_file() && !up.starts_with("/dev"))
        else {
            let [directory, root, project] = [(); 3].map(|()| start.clone());
            return Location { client: None, directory, root, project, is_in_project: false };
        };
        let directory = real(directory);
        // A client's folder may be a link to elsewhere, or be reached by one.
        let paths = [path.clone(), directory.join(path.file_name().unwrap_or_default())];

        let in_project = |client: &'static Client| {
            let patterns = client.project_files.iter();
            let pairs = patterns.flat_map(|pattern| paths.iter().map(move |path| (pattern, path)));
            pairs.filter(|(pattern, path)| fits(path, Path::new(pattern))).filter_map(
                move |(pattern, path)| {
                    let depth = pattern.split('/').count();
                    Some((depth, client, real(path.ancestors().nth(depth)?)))
                },
            )
        };
        let deepest = CLIENTS.iter().flat_map(in_project).max_by_key(|(depth, ..)| *depth);
        let (owner, root) = deepest.map(|(_, client, root)| (client, root)).unzip();

        let user = CLIENTS.iter().find(|client| {
            let mut patterns = client.user_files.iter().filter_map(|it| anchored(it, environment));
            patterns.any(|pattern| paths.iter().any(|path| fits(path, &pattern)))
        });
        let is_user_level = user.is_some() || root.is_some() && root == home(environment);
        let root = root.unwrap_or_else(|| directory.clone());
        let project = if is_user_level { start.clone() } else { root.clone() };
        Location {
            client: user.or(owner),
            directory,
            root,
            project,
            is_in_project: owner.is_some(),
        }
    }
}

/// The home directory, with its links resolved.
pub fn home(environment: &Environment) -> Option<PathBuf> {
    anchored("$HOME/", environment)
}

/// Replaces a leading `$VARIABLE`. `None` if that is not set.
fn anchored(pattern: &str, environment: &Environment) -> Option<PathBuf> {
    let Some((variable, rest)) = pattern.strip_prefix('$').and_then(|it| it.split_once('/')) else {
        return Some(pattern.into());
    };
    let directory = environment.get(variable).ok()?.filter(|value| !value.is_empty())?;
    Some(real(Path::new(directory)).join(rest))
}

fn fits(path: &Path, pattern: &Path) -> bool {
    let folder = pattern.parent().unwrap_or(pattern);
    let mut above = path.ancestors().skip(1);
    match pattern.file_name().and_then(|name| name.to_str()) {
        Some("*") => above.next().is_some_and(|directory| directory.ends_with(folder)),
        Some("**") => above.any(|directory| directory.ends_with(folder)),
        _ => path.ends_with(pattern),
    }
}

fn real(directory: &Path) -> PathBuf {
    directory.canonicalize().unwrap_or_else(|_| directory.to_owned())
}
