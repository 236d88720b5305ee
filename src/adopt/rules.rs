//! Finds what a client enforces on its servers' commands, and would not on `standpipe share`: lists
//! that allow or deny by command, and a sandbox around the whole client.
//!
//! A list is never evaluated. While one is in use it may come to name any command, so every entry
//! that it covers is left alone.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::places;
use super::user::User;
use crate::config::clients::{Client, Place, SERVER_COMMAND};
use crate::config::file::File;
use crate::config::units;

pub struct Rules<'a> {
    user: &'a User,
    /// What has been found for a client, in a project or outside all.
    known: HashMap<(&'static str, Option<PathBuf>), Option<String>>,
}

impl<'a> Rules<'a> {
    pub fn new(user: &'a User) -> Rules<'a> {
        Rules { user, known: HashMap::new() }
    }

    /// Why `client` must go on seeing its servers' own commands, in any of `projects`.
    pub fn of(&mut self, client: &'static Client, projects: &[&Path]) -> Option<String> {
        [None].into_iter().chain(projects.iter().copied().map(Some)).find_map(|project| {
            let known = self.known.entry((client.name, project.map(Path::to_owned)));
            known.or_insert_with(|| search(client, project, self.user)).clone()
        })
    }
}

fn search(client: &Client, project: Option<&Path>, user: &User) -> Option<String> {
    let is_on = |name: &&str| {
        user.variable(name).is_some_and(|it| units::switch(&it.to_string_lossy()) != Ok(false))
    };
    if let Some(name) = client.sandbox_variable.filter(is_on) {
        return Some(format!("the client runs in a sandbox ({name})"));
    }
    client.places.iter().find_map(|place| {
        let (pattern, mark) = match *place {
            Place::Added(pattern) | Place::Managed(pattern) => (pattern, None),
            Place::Rules(pattern, mark) => (pattern, Some(mark)),
            Place::Bundled(_) => return None,
        };
        places::files(pattern, project, user).iter().find_map(|path| {
            // Reading a pipe would wait for a writer.
            if path.metadata().is_ok_and(|it| !it.is_file()) {
                return None;
            }
            let text = match std::fs::read(path) {
                Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
                Err(why) if why.kind() == ErrorKind::NotFound => return None,
                Err(why) => return Some(format!("{} may restrict it: {why}", user.show(path))),
            };
            match mark {
                Some(mark) => text.contains(mark).then(|| by_command(path, user)),
                None => in_config(path, &text, user),
            }
        })
    })
}

/// The same, for the settings beside the servers in one config file.
pub fn in_config(path: &Path, text: &str, user: &User) -> Option<String> {
    if text.contains(&format!("\"{SERVER_COMMAND}\"")) {
        return Some(by_command(path, user));
    }
    if !text.contains("sandbox") {
        return None;
    }
    let key = File::parse(path, text, &BTreeMap::new(), &user.environment).ok()?.sandbox()?;
    Some(format!("the client runs in a sandbox ({key} in {})", user.show(path)))
}

/// The same, for a file of a client that Flatpak or Snap confines.
pub fn in_package(path: &Path, user: &User) -> Option<String> {
    let homes = [(".var/app", "Flatpak"), ("snap", "Snap")];
    let (_, system) = homes.iter().find(|(home, _)| path.starts_with(user.home.join(home)))?;
    Some(format!("the client runs in a sandbox ({system})"))
}

fn by_command(path: &Path, user: &User) -> String {
    format!("{} allows or denies servers by their commands", user.show(path))
}
