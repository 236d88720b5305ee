//! The cache's files: a key, and entries whose age is their time of modification. Any number of
//! processes may share them. Nothing is synced, since a torn entry is found out when it is opened.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::access::random;
use crate::config::units::hex;
use crate::sys;

const KEY: &str = "lists.key";
const ENTRY: &str = ".list";
const MAX_ENTRIES: usize = 4096;
const MAX_BYTES: u64 = 128 << 20;
/// A larger entry is not kept.
const MAX_ENTRY: u64 = MAX_BYTES / 4;

pub struct Directory {
    path: PathBuf,
    /// The entries and bytes at the last count, and all that this process has written since.
    usage: Option<(usize, u64)>,
}

impl Directory {
    pub fn new(path: &Path) -> Directory {
        Directory { path: path.to_owned(), usage: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn entry(&self, name: &str) -> PathBuf {
        self.path.join(format!("{name}{ENTRY}"))
    }

    /// `None` if it is missing or damaged. It is read each time, since a cache may be emptied.
    pub fn key(&self) -> io::Result<Option<[u8; 32]>> {
        Ok(read(&self.path.join(KEY))?.and_then(|(key, _)| key.try_into().ok()))
    }

    pub fn make_key(&self) -> io::Result<[u8; 32]> {
        if let Some(key) = self.key()? {
            return Ok(key);
        }
        sys::make_private_directory(&self.path)?;
        let path = self.path.join(KEY);
        // A link never replaces a file, so of those that start together one wins. A damaged key is
        // replaced, as is none on a file system without links.
        self.put(&random::<32>(), |new| match fs::hard_link(new, &path) {
            Err(_) if self.key()?.is_none() => fs::rename(new, &path),
            _ => Ok(()),
        })?;
        self.key()?.ok_or_else(|| io::Error::other(format!("{KEY} does not keep its content")))
    }

    /// An entry and its age.
    pub fn read(&self, name: &str) -> io::Result<Option<(Vec<u8>, Duration)>> {
        read(&self.entry(name))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        unless_missing(fs::remove_file(self.entry(name))).map(drop)
    }

    pub fn clear(&self) -> io::Result<()> {
        unless_missing(self.prune(0, 0)).map(drop)
    }

    pub fn write(&mut self, name: &str, content: &[u8]) -> io::Result<()> {
        let (path, length) = (self.entry(name), content.len() as u64);
        if length > MAX_ENTRY {
            return self.remove(name);
        }
        // What could not be replaced is known to be out of date.
        self.put(content, |new| fs::rename(new, &path)).inspect_err(|_| drop(self.remove(name)))?;
        let usage = self.usage.map(|(entries, bytes)| (entries + 1, bytes + length));
        self.usage = match usage {
            Some((..=MAX_ENTRIES, ..=MAX_BYTES)) => usage,
            _ => Some(self.prune(MAX_ENTRIES / 8 * 7, MAX_BYTES / 8 * 7)?),
        };
        Ok(())
    }

    /// Writes a file of its own for `publish` to put in place. One that a crash leaves is pruned.
    fn put(&self, content: &[u8], publish: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        publish(sys::Temporary::write(self.entry(&hex(&random::<16>())), content)?.path())
    }

    /// Removes the oldest entries until the rest are within these bounds, and counts the rest.
    /// Files that are not ours stay.
    fn prune(&self, most_entries: usize, most_bytes: u64) -> io::Result<(usize, u64)> {
        let describe = |file: fs::DirEntry| {
            let name = file.file_name();
            let name = name.to_str()?.strip_suffix(ENTRY)?;
            let is_ours = name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
            let about = file.metadata().ok().filter(|_| is_ours)?;
            Some((age(&about), about.len(), file.path()))
        };
        let mut all: Vec<_> = fs::read_dir(&self.path)?.flatten().filter_map(describe).collect();
        all.sort_unstable();
        let mut bytes: u64 = all.iter().map(|entry| entry.1).sum();
        while all.len() > most_entries || bytes > most_bytes {
            let Some((_, length, path)) = all.pop() else { break };
            unless_missing(fs::remove_file(path))?;
            bytes -= length;
        }
        Ok((all.len(), bytes))
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A file from the future is as old as can be: the clock has gone backwards.
fn age(file: &fs::Metadata) -> Duration {
    file.modified().ok().and_then(|at| at.elapsed().ok()).unwrap_or(Duration::MAX)
}

fn read(path: &Path) -> io::Result<Option<(Vec<u8>, Duration)>> {
    // A FIFO in a file's place must not stop the main thread.
    let opened = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let Some(file) = unless_missing(opened)? else { return Ok(None) };
    let (age, mut content) = (age(&file.metadata()?), Vec::new());
    file.take(MAX_ENTRY).read_to_end(&mut content)?;
    Ok(Some((content, age)))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn fifty_that_start_together_make_one_key() {
        let home = tempfile::tempdir().unwrap();
        let (path, start) = (home.path().join("cache"), std::sync::Barrier::new(50));
        let keys = std::thread::scope(|scope| {
            let make = || {
                start.wait();
                Directory::new(&path).make_key().unwrap()
            };
            [(); 50].map(|()| scope.spawn(make)).map(|thread| thread.join().unwrap())
        });
        assert!(keys.iter().all(|key| *key == keys[0]));
        assert_eq!(fs::read_dir(path).unwrap().count(), 1);
    }

    #[test]
    fn past_either_bound_the_oldest_entries_go_and_no_other_file() {
        for (count, length, left) in [(MAX_ENTRIES, 1, MAX_ENTRIES / 8 * 7), (8, 16 << 20, 7)] {
            let home = tempfile::tempdir().unwrap();
            let (mut directory, name) = (Directory::new(home.path()), |n| format!("{n:032x}"));
            for (n, name) in (0..).zip(["notes".to_owned()].into_iter().chain((0..count).map(name)))
            {
                let file = fs::File::create(directory.entry(&name)).unwrap();
                file.set_len(length).unwrap();
                file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(n)).unwrap();
            }
            directory.write(&name(count), b"new").unwrap();
            let kept: Vec<_> =
                (0..=count).filter(|&n| directory.entry(&name(n)).exists()).collect();
            assert_eq!(kept, Vec::from_iter(count + 1 - left..=count));
            assert!(directory.entry("notes").exists());
        }
    }
}
