//! The downloads for one command. Each is a directory that never changes once it is whole, so a
//! child goes on with its own while a newer one is fetched.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::supervise::confine::remove::remove_tree;
use crate::supervise::confine::{paths, scratch};
use crate::sys;

/// The first start after this long asks the registry again.
const MAX_AGE: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Package {
    pub directory: PathBuf,
    /// While it is open, the directory is not removed.
    pub lock: Option<File>,
}

pub struct Store {
    directory: PathBuf,
    /// It holds the name of the last whole download, and is locked while the store is open.
    current: File,
}

impl Store {
    /// Waits for any other child that is downloading the same.
    pub fn open(directory: &Path) -> io::Result<Store> {
        sys::make_private_directory(directory)?;
        let current =
            File::options().read(true).append(true).create(true).open(directory.join("current"))?;
        current.lock()?;
        Ok(Store { directory: directory.to_owned(), current })
    }

    /// The last download, or a new one if that is old. `download` fills an empty directory.
    pub fn get(
        self,
        download: impl FnOnce(&Path) -> Result<(), String>,
    ) -> Result<Package, String> {
        let name = io::read_to_string(&self.current).unwrap_or_default();
        let last = Some(self.directory.join(&name)).filter(|it| !name.is_empty() && it.is_dir());
        let age = self.current.metadata().and_then(|it| it.modified()).map(|at| at.elapsed());
        let directory = match last {
            Some(last) if matches!(age, Ok(Ok(age)) if age < MAX_AGE) => last,
            Some(last) => self.renew(Some(&last), download).unwrap_or_else(|why| {
                eprintln!("standpipe: {why}; the last download is used");
                last
            }),
            None => self.renew(None, download)?,
        };
        self.remove_unused(Some(&directory));
        let lock = File::open(&directory).ok().filter(|file| file.try_lock_shared().is_ok());
        Ok(Package { directory, lock })
    }

    fn renew(
        &self,
        last: Option<&Path>,
        download: impl FnOnce(&Path) -> Result<(), String>,
    ) -> Result<PathBuf, String> {
        // This process may be killed while it downloads, and so may the one before have been.
        self.remove_unused(last);
        let _ = self.current.set_modified(SystemTime::now());
        let name = paths::random_name();
        let directory = self.directory.join(&name);
        let failed = |why: io::Error| format!("cannot write in {:?}: {why}", self.directory);
        let made = sys::make_private_directory(&directory).map_err(failed);
        let recorded = made.and_then(|()| download(&directory)).and_then(|()| {
            let emptied = self.current.set_len(0);
            emptied.and_then(|()| (&self.current).write_all(name.as_bytes())).map_err(failed)
        });
        recorded.inspect_err(|_| _ = remove_tree(&directory)).map(|()| directory)
    }

    fn remove_unused(&self, kept: Option<&Path>) {
        for other in paths::entries(&self.directory).filter(|other| Some(&**other) != kept) {
            if scratch::lock(&other).is_ok() {
                let _ = remove_tree(&other);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn downloads_that_are_cut_short_neither_pile_up_nor_keep_the_last_from_being_used() {
        let root = tempfile::tempdir().unwrap();
        let open = || Store::open(root.path()).unwrap();
        let cut_short = || assert!(std::panic::catch_unwind(|| open().get(|_| panic!())).is_err());
        let downloads = || paths::entries(root.path()).filter(|it| it.is_dir()).count();
        (0..3).for_each(|_| cut_short());
        assert_eq!(downloads(), 1);

        let last = open().get(|_| Ok(())).unwrap().directory;
        open().current.set_modified(SystemTime::now() - 2 * MAX_AGE).unwrap();
        cut_short();
        assert_eq!(open().get(|_| Ok(())).unwrap().directory, last);
        assert_eq!(downloads(), 1);
    }
}
