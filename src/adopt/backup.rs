//! Keeps each file as it was before a change. The copies hold secrets, so they lie in the state
//! directory, out of every project, where only the user can read them. Only their paths are read
//! back, which tell `--undo` where `adopt` has been.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::disk::{Replacement, Snapshot};
use super::user::User;
use crate::config::directories;
use crate::sys;

/// The backups of one run.
pub struct Backups {
    pub directory: PathBuf,
}

impl Backups {
    pub fn new(user: &User) -> Backups {
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        Backups { directory: root(user).join(now.replace(':', "")) }
    }

    /// The copy has the file's whole path below the directory.
    pub fn keep(&self, file: &Snapshot) -> io::Result<()> {
        let path = self.directory.join(file.real.strip_prefix("/").unwrap_or(&file.real));
        sys::make_private_directory(path.parent().unwrap_or(&path))?;
        Replacement::beside(&path, file.text.as_bytes())?.rename_to(&path)
    }
}

fn root(user: &User) -> PathBuf {
    directories::state().unwrap_or_else(|| user.home.clone()).join("backups")
}

/// The files that have a backup and still exist.
pub fn originals(user: &User) -> BTreeSet<PathBuf> {
    let inside = |directory: &Path| directory.read_dir().into_iter().flatten().flatten();
    let runs = inside(&root(user)).map(|run| (run.path(), PathBuf::from("/")));
    let (mut pending, mut found): (Vec<_>, _) = (runs.collect(), BTreeSet::new());
    while let Some((copies, directory)) = pending.pop() {
        for copy in inside(&copies) {
            let original = directory.join(copy.file_name());
            if copy.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push((copy.path(), original));
            } else if original.is_file() {
                found.insert(original);
            }
        }
    }
    found
}
