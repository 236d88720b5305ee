//! Keeps each file as it was before a change. The copies hold secrets, so they lie in the state
//! directory, out of every project, where only the user can read them. Nothing reads them back.

use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use super::disk::{self, Snapshot, Temporary};
use super::user::User;
use crate::config::directories;

/// The backups of one run.
pub struct Backups {
    pub directory: PathBuf,
}

impl Backups {
    pub fn new(user: &User) -> Backups {
        let state = directories::state().unwrap_or_else(|| user.home.clone());
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        Backups { directory: state.join("backups").join(now.replace(':', "")) }
    }

    /// The copy has the file's whole path below the directory.
    pub fn keep(&self, file: &Snapshot) -> io::Result<()> {
        let path = self.directory.join(file.real.strip_prefix("/").unwrap_or(&file.real));
        disk::make_private_directory(path.parent().unwrap_or(&path))?;
        Temporary::beside(&path, file.text.as_bytes())?.rename_to(&path)
    }
}
