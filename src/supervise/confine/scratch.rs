//! The directory that holds one sandbox's home and temporary files, for as long as its child runs.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::paths;
use super::remove::remove_tree;
use crate::sys;

const PREFIX: &str = "standpipe-sandbox-";

/// A directory that is younger may not have been locked yet.
const MIN_AGE: Duration = Duration::from_secs(60);

/// How often a removal is tried, and the time between two tries.
const ATTEMPTS: usize = 50;
const PAUSE: Duration = Duration::from_millis(100);

/// A child can leave any number of files, so they are removed on threads of their own.
static REMOVALS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Dropping it removes the directory.
pub struct Scratch {
    path: PathBuf,
    /// Tells other standpipes that it is in use.
    _lock: File,
}

impl Scratch {
    pub(super) fn new() -> io::Result<Scratch> {
        let parent = std::path::absolute(std::env::temp_dir())?;
        static SWEPT: Once = Once::new();
        SWEPT.call_once(|| {
            let parent = parent.clone();
            in_background(move || sweep(&parent));
        });
        let path = parent.join(format!("{PREFIX}{}", paths::random_name()));
        let made = DirBuilder::new().mode(0o700).create(&path).and_then(|()| lock(&path));
        let failed = |why: io::Error| {
            let message = format!("cannot make the sandbox's home in {parent:?} (TMPDIR): {why}");
            io::Error::new(why.kind(), message)
        };
        Ok(Scratch { _lock: made.map_err(failed)?, path })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.path);
        in_background(move || remove_while_used(&path));
    }
}

/// A process that the child left behind has a few seconds to end, and may make or remove files
/// meanwhile. It cannot make the directory again.
fn remove_while_used(path: &Path) {
    for _ in 0..ATTEMPTS {
        match remove_tree(path) {
            Err(Errno::NOTEMPTY | Errno::NOENT) if path.exists() => std::thread::sleep(PAUSE),
            _ => return,
        }
    }
}

/// Fails if the directory is in use.
pub(super) fn lock(path: &Path) -> io::Result<File> {
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    let directory = File::options().read(true).custom_flags(flags).open(path)?;
    sys::try_lock(&directory)?.then_some(directory).ok_or(io::ErrorKind::WouldBlock.into())
}

/// Removes what a standpipe that was killed has left.
fn sweep(parent: &Path) {
    for path in paths::entries(parent).filter(|path| paths::name(path).starts_with(PREFIX)) {
        let age = path.symlink_metadata().and_then(|it| it.modified()).map(|at| at.elapsed());
        if matches!(age, Ok(Ok(age)) if age > MIN_AGE) && lock(&path).is_ok() {
            let _ = remove_tree(&path);
        }
    }
}

fn in_background(remove: impl FnOnce() + Send + 'static) {
    let mut removals = REMOVALS.lock();
    removals.retain(|thread| !thread.is_finished());
    removals.extend(Builder::new().name("remove".into()).spawn(remove));
}

/// Waits until the directories of the children that have ended are gone.
pub fn finish_removals() {
    std::mem::take(&mut *REMOVALS.lock()).into_iter().for_each(|thread| _ = thread.join());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_goes_though_files_are_made_in_it_during_its_removal() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("home");
        std::fs::create_dir(&path).unwrap();
        let make = |number: usize| File::create(path.join(number.to_string())).is_ok();
        assert!((0..2000).all(make));
        std::thread::scope(|scope| {
            scope.spawn(|| (2000..10_000).all(make));
            remove_while_used(&path);
        });
        assert!(!path.exists());
    }
}
