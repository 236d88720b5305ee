//! The user's environment, and the directories that follow from it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::config::Environment;

pub struct User {
    pub environment: Environment,
    /// With its links resolved.
    pub home: PathBuf,
}

impl User {
    pub fn new(environment: Environment) -> Result<User, String> {
        let mut user = User { environment, home: PathBuf::new() };
        let home = user.directory("HOME").ok_or("HOME must be set to an absolute path")?;
        user.home =
            home.canonicalize().map_err(|why| format!("{}: {why} (HOME)", home.display()))?;
        Ok(user)
    }

    /// The variable's value, unless that is empty.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        let value = self.environment.variables.get(OsStr::new(name));
        value.map(|value| value.as_os_str()).filter(|value| !value.is_empty())
    }

    /// The variable's value, if that is an absolute path.
    pub fn directory(&self, name: &str) -> Option<PathBuf> {
        self.variable(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// `path` and the directories above it. A walk that reaches the home directory ends there.
    pub fn upwards<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        let is_inside = path.starts_with(&self.home);
        path.ancestors().take_while(move |above| !is_inside || above.starts_with(&self.home))
    }

    /// `path`, with `~` for the home directory.
    pub fn show(&self, path: &Path) -> String {
        let inside = path.strip_prefix(&self.home).map(|rest| Path::new("~").join(rest));
        inside.as_deref().unwrap_or(path).components().as_path().display().to_string()
    }
}
