//! What a package manager must do to be run in two steps, and what all of them share.

use std::io;
use std::path::{Path, PathBuf};

use crate::supervise::confine::grants::Grants;
use crate::supervise::confine::job::Target;

/// One package manager's part.
pub trait Manager {
    /// What is to be installed, with the options that decide where it comes from.
    fn request(&self) -> Vec<String>;

    /// The start of the names of its own variables, in upper case.
    fn variable_prefix(&self) -> &'static str;

    /// Completes the command that installs the request in `directory`, where it will run. Returns
    /// the files that it reads.
    fn prepare(&self, directory: &Path, command: &mut Target) -> io::Result<Vec<PathBuf>>;

    /// What is to run after that, to make the program start faster. It may fail.
    fn speed_up(&self, _directory: &Path) -> Option<Target> {
        None
    }

    /// Makes `target` run the program in `directory`.
    fn run(&self, directory: &Path, target: &mut Target) -> Result<(), String>;
}

/// What a manager is told of the sandbox that the package is for.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub home: Option<&'a Path>,
    /// If not, the package's own code must not run while it is installed.
    pub has_network: bool,
    pub grants: &'a Grants,
}

impl Context<'_> {
    /// A file of settings, unless the child could have written it to send its data away.
    pub fn settings(&self, path: PathBuf) -> Option<PathBuf> {
        let is_trusted = self.has_network || self.grants.has_trusted_content(&path);
        if path.is_file() && !is_trusted {
            eprintln!("standpipe: {path:?} is not used: the child can write it (sandbox-write)");
        }
        Some(path).filter(|path| is_trusted && path.is_file())
    }
}

/// Splits `--flag=value`, or else takes the value from `words`.
pub fn value<'a>(word: &'a str, words: &mut impl Iterator<Item = &'a str>) -> Option<String> {
    word.split_once('=').map(|(_, value)| value).or_else(|| words.next()).map(str::to_owned)
}

/// Whether a package is named by a path, which the download could not read.
pub fn is_path(package: &str) -> bool {
    package.starts_with(['.', '/', '~', '-']) || package.contains("file:")
}
