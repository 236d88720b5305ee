//! Finds the servers whose command and arguments may come from different files. Codex joins
//! entries of one name key by key, so wrapping either would give a program the other's arguments.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::disk::Snapshot;
use super::places;
use super::user::User;
use crate::config::clients::{Client, Place};
use crate::config::file::{File, WrittenEntry};

pub const SPLIT: &str = "the client may join its command to the args of another file's entry";

/// The names that are in several of the client's files, in one with a command or args but not both.
pub fn split_names(client: &Client, projects: &[&Path], user: &User) -> BTreeSet<String> {
    let patterns = client.places.iter().filter(|_| client.joins_entries);
    let paths = patterns.flat_map(|place| match place {
        Place::Added(pattern) | Place::Managed(pattern) => {
            places::everywhere(pattern, projects, user)
        }
        _ => Vec::new(),
    });
    let by_real = |path: PathBuf| Snapshot::take(&path).ok().map(|it| (it.real, (path, it.text)));
    let files: BTreeMap<_, _> = paths.filter_map(by_real).collect();
    let (mut halves, inputs) = (BTreeMap::<String, Vec<bool>>::new(), BTreeMap::new());
    for (path, text) in files.values() {
        let Ok(file) = File::parse(path, text, &inputs, &user.environment) else { continue };
        for entry in WrittenEntry::all(&file) {
            let has = ["command", "args"].map(|key| entry.has(key));
            if has.contains(&true) {
                halves.entry(entry.name.to_owned()).or_default().push(has.contains(&false));
            }
        }
    }
    halves.retain(|_, is_half| is_half.len() > 1 && is_half.contains(&true));
    halves.into_keys().collect()
}
