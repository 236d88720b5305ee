//! The files that a sandbox opens, less those that must stay shut.
//!
//! Landlock can only allow, and a rule for a directory holds for all below it. So a directory that
//! holds a secret gets no such rule: each of its other entries gets one.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::paths::{self, Resolved, is_within, resolve};
use crate::config::{CALLER, Sandbox};
use crate::sys::FileAccess::{self, List, Read, Write};

/// They show other processes, disks and the kernel's settings, so `/` does not stand for them.
const ONLY_BY_NAME: [&str; 3] = ["/proc", "/dev", "/sys"];

/// Every path in it is resolved.
pub struct Grants {
    rules: Vec<(PathBuf, FileAccess)>,
    /// Neither read nor written, with the links that lead to them.
    hidden: Vec<PathBuf>,
    /// Those directories among them in which not even names may be seen.
    unlisted: Vec<PathBuf>,
    read_only: Vec<PathBuf>,
    /// What a child may have written, or has brought with it.
    untrusted: Vec<PathBuf>,
}

/// False for such as /dev/null and /dev/stdout, which are another thing in the child.
fn is_stored(path: &Path) -> bool {
    let is_descriptor = ["/dev/fd", "/proc"].iter().any(|it| path.starts_with(it));
    path.is_absolute() && !is_descriptor && path.parent() != Some(Path::new("/dev"))
}

/// Fails as [`Grants::listed`] would, for the paths that are the same for every caller.
pub fn check(sandbox: &Sandbox) -> Result<(), String> {
    let mut common = sandbox.clone();
    for paths in [&mut common.read, &mut common.write] {
        paths.retain(|path| !path.to_string_lossy().contains(CALLER));
    }
    Grants::listed(&common).map(drop)
}

/// The same sandbox, in which each secret and each denial is its real path and the links on the way.
/// Those links must stay, or standpipe would next read the child's file.
pub fn with_kept_paths_resolved(sandbox: &Sandbox) -> Result<Sandbox, String> {
    let mut sandbox = sandbox.clone();
    sandbox.secrets.retain(|path| is_stored(path));
    let is_anothers = |directory: &Path| {
        directory.metadata().is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw())
    };
    for paths in [&mut sandbox.secrets, &mut sandbox.deny_read, &mut sandbox.deny_write] {
        for path in std::mem::take(paths) {
            let Resolved { real, links, closed } = resolve(&path);
            // A child can change the mode of its user's directories, and so hide a link from us.
            if let Some(closed) = closed.filter(|it| !is_anothers(it)) {
                return Err(format!(
                    "cannot keep {path:?} from the child: the mode of {closed:?} hides where it \
                     leads (sandbox)"
                ));
            }
            paths.extend(links.into_iter().chain([real]));
        }
    }
    Ok(sandbox)
}

impl Grants {
    /// What the user has listed.
    pub fn listed(sandbox: &Sandbox) -> Result<Grants, String> {
        let Sandbox { secrets, deny_read, deny_write, .. } = with_kept_paths_resolved(sandbox)?;
        let real =
            |paths: &[PathBuf]| -> Vec<_> { paths.iter().map(|it| resolve(it).real).collect() };
        let mut grants = Grants {
            rules: Vec::new(),
            unlisted: real(&deny_read).into_iter().filter(|it| it.is_dir()).collect(),
            hidden: [secrets.clone(), deny_read].concat(),
            read_only: deny_write,
            untrusted: real(&sandbox.write),
        };
        for (paths, access, setting) in
            [(&sandbox.read, Read, "sandbox-read"), (&sandbox.write, Write, "sandbox-write")]
        {
            for path in paths {
                let resolved = resolve(path);
                let why = if let Err(error) = resolved.real.metadata() {
                    error.to_string()
                } else if is_within(&resolved.real, &secrets) {
                    "it is standpipe's own, and may hold secrets".to_owned()
                } else if !grants.is_trusted(&resolved) {
                    "the child could change a link in it: give the path that it leads to".to_owned()
                } else {
                    grants.carve(resolved.real, access);
                    continue;
                };
                return Err(format!("cannot open {path:?} to the child: {why} ({setting})"));
            }
        }
        Ok(grants)
    }

    /// Whether no child has had a say in where the path leads.
    pub fn is_trusted(&self, path: &Resolved) -> bool {
        !path.links.iter().any(|link| is_within(link, &self.untrusted))
    }

    /// Whether no child has had a say in what is read at this path.
    pub fn has_trusted_content(&self, path: &Path) -> bool {
        let resolved = resolve(path);
        self.is_trusted(&resolved) && !is_within(&resolved.real, &self.untrusted)
    }

    /// Adds what was found to be needed, if it exists and no child has led the search to it.
    pub fn add(&mut self, path: &Path, access: FileAccess) {
        let resolved = resolve(path);
        if self.is_trusted(&resolved) && resolved.real.exists() {
            self.carve(resolved.real, access);
        }
    }

    /// Adds a directory that standpipe has made for this child, perhaps among its own files.
    pub fn add_own(&mut self, path: &Path, access: FileAccess) {
        let real = resolve(path).real;
        self.untrusted.push(real.clone());
        self.rules.push((real, access));
    }

    pub fn into_rules(mut self) -> Vec<(PathBuf, FileAccess)> {
        self.rules.sort();
        self.rules.dedup();
        self.rules
    }

    fn carve(&mut self, path: PathBuf, access: FileAccess) {
        if is_within(&path, &self.hidden) {
            return;
        }
        let access = if is_within(&path, &self.read_only) { access.min(Read) } else { access };
        let holds =
            |paths: &[PathBuf]| paths.iter().any(|below| below.starts_with(&path)) && path.is_dir();
        let whole = if holds(&self.unlisted) {
            None
        } else if holds(&self.hidden) || path.parent().is_none() {
            Some(List)
        } else if holds(&self.read_only) {
            Some(access.min(Read))
        } else {
            Some(access)
        };
        if whole != Some(access) && access != List {
            for entry in paths::entries(&path) {
                if !ONLY_BY_NAME.iter().any(|it| entry == Path::new(it)) && self.is_plain(&entry) {
                    self.carve(entry, access);
                }
            }
        }
        self.rules.extend(whole.map(|access| (path, access)));
    }

    /// False for a link, and for what may be a secret under another name: a hard link to it, a
    /// rotated log or an editor's copy.
    fn is_plain(&self, entry: &Path) -> bool {
        let Ok(file) = entry.symlink_metadata() else { return false };
        let is_same = |secret: &PathBuf| {
            secret.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (file.dev(), file.ino()))
        };
        let is_copy = |secret: &PathBuf| {
            let name = paths::name(entry).trim_start_matches(['.', '#']);
            let rest = name.strip_prefix(paths::name(secret).trim_start_matches('.'));
            secret.parent() == entry.parent()
                && rest.is_some_and(|rest| rest.starts_with(['.', '-', '~', '#']))
        };
        let may_be_secret = |secret| is_copy(secret) || file.nlink() > 1 && is_same(secret);
        file.is_dir() || !file.is_symlink() && !self.hidden.iter().any(may_be_secret)
    }
}
