//! Private directories, temporary files and file locks, which are the same on every system.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Makes the directory and its missing parents, with mode 0700. One that exists is left as it is.
pub fn make_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// False if another has the lock.
pub fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Tries for the lock after each `pause`. False if another has had it throughout `wait`.
pub fn lock_within(file: &File, wait: Duration, pause: Duration) -> io::Result<bool> {
    let deadline = Instant::now() + wait;
    while !try_lock(file)? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        std::thread::sleep(pause);
    }
    Ok(true)
}

/// A new file that only the user can read, for renaming or linking into place once it is whole.
/// Its own name is removed when it is dropped.
pub struct Temporary {
    file: File,
    path: PathBuf,
}

impl Temporary {
    /// Fails if `path` exists. Nothing is synced.
    pub fn write(path: PathBuf, bytes: &[u8]) -> io::Result<Temporary> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let mut temporary = Temporary { file, path };
        temporary.file.write_all(bytes)?;
        Ok(temporary)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
