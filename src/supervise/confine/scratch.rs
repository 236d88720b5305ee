//! The directory that holds one sandbox's home and temporary files, for as long as its child runs.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::paths;
use super::remove::remove_tree;
use crate::sys;

const PREFIX: &str = "standpipe-sandbox-";

/// A directory that is younger may not have been locked yet.
const MIN_AGE: Duration = Duration::from_secs(60);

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
        in_background(move || _ = remove_tree(&path));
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
