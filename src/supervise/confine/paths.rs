//! Follows the links in a path, and remembers where they lie: whoever can replace one decides
//! where the path leads.

use std::io::ErrorKind::PermissionDenied;
use std::path::{Component, Path, PathBuf};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub struct Resolved {
    /// It has no links. Its last parts need not exist.
    pub real: PathBuf,
    /// Each link on the way, by a path with no other link in it.
    pub links: Vec<PathBuf>,
    /// The first directory on the way that could not be searched. A link in it was not followed.
    pub closed: Option<PathBuf>,
}

/// A relative path starts from the working directory.
pub fn resolve(path: &Path) -> Resolved {
    let start = if path.is_absolute() { None } else { std::env::current_dir().ok() };
    let real = start.unwrap_or_else(|| "/".into());
    let mut resolved = Resolved { real, links: Vec::new(), closed: None };
    resolved.follow(path);
    resolved
}

impl Resolved {
    fn follow(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => _ = self.real.pop(),
                _ => {
                    self.real.push(part);
                    match self.real.read_link() {
                        Ok(target) if self.links.len() < MAX_LINKS => {
                            self.links.push(self.real.clone());
                            self.real.pop();
                            self.follow(&target);
                        }
                        Err(why) if why.kind() == PermissionDenied && self.closed.is_none() => {
                            self.closed = self.real.parent().map(Path::to_owned);
                        }
                        _ => {}
                    }
                }
            }
        }
    }
}

/// Whether `path` is one of `trees`, or lies in one.
pub fn is_within(path: &Path, trees: &[PathBuf]) -> bool {
    trees.iter().any(|tree| path.starts_with(tree))
}

/// The entries of a directory, or none if it cannot be read.
pub fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The last part of a path. It is empty if there is none, or if it is not UTF-8.
pub fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn random_name() -> String {
    format!("{:012x}", u64::from_ne_bytes(crate::access::random()) >> 16)
}
