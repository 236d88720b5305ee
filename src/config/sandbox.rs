//! What a sandboxed child may reach.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Every path is absolute. A member that this version does not know may be a restriction, so it is
/// an error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sandbox {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: bool,
    /// VS Code's exceptions to the paths above.
    pub deny_read: Vec<PathBuf>,
    pub deny_write: Vec<PathBuf>,
    /// standpipe's own files, which are neither read nor written.
    pub secrets: Vec<PathBuf>,
    /// Those of the paths above that are one caller's own, and are made if they are missing.
    pub made: Vec<PathBuf>,
}

impl Sandbox {
    /// One for each directory that is listed for writing, and in which the child can add nothing.
    pub fn warnings(&self) -> Vec<String> {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let kept = self.secrets.iter().chain(&self.deny_read).chain(&self.deny_write);
        let kept: Vec<_> = kept.map(|path| real(path)).collect();
        let warning = |listed: &PathBuf| {
            let listed = real(listed);
            let within = kept.iter().find(|path| path.starts_with(&listed) && **path != listed)?;
            Some(format!(
                "the sandbox keeps {within:?} from the child, which therefore cannot add or remove \
                 files in {listed:?} itself, only in its other directories (sandbox-write)"
            ))
        };
        self.write.iter().filter_map(warning).collect()
    }
}

/// Whether a variable names one of the user's own directories. A child that is sandboxed, or that
/// runs as another user, cannot use those.
pub fn names_own_directory(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    ["HOME", "TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR"].contains(&&*name)
        || name.starts_with("XDG_") && name.ends_with("_HOME")
}
