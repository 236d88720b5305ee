//! Reads a file, and replaces it whole or not at all, keeping its links and its permissions.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, XattrFlags, fremovexattr, fsetxattr, getxattr, listxattr};

use crate::config::file::read_exactly;
use crate::sys;

/// The extended attribute that holds a file's access control list on Linux.
const ACL: &[u8] = b"system.posix_acl_access";

/// A file as it was when it was read.
pub struct Snapshot {
    pub text: String,
    /// The file behind any symbolic links.
    pub real: PathBuf,
    path: PathBuf,
    metadata: Metadata,
}

impl Snapshot {
    pub fn take(path: &Path) -> Result<Snapshot, String> {
        let name = path.display();
        let failed = |why: io::Error| match (why.kind(), path.read_link()) {
            (ErrorKind::NotFound, Ok(to)) => {
                format!("{name} is a link to {}, which does not exist", to.display())
            }
            _ => format!("cannot read {name}: {why}"),
        };
        let real = path.canonicalize().map_err(failed)?;
        let metadata = real.metadata().map_err(failed)?;
        if !metadata.is_file() {
            return Err(format!("{name} is not a regular file"));
        }
        Ok(Snapshot { text: read_exactly(path)?, real, path: path.to_owned(), metadata })
    }

    /// Why the file cannot be replaced, or not without losing something.
    pub fn obstacle(&self) -> Option<String> {
        let directory = self.real.parent().unwrap_or(&self.real);
        // The system lets root write anything, whatever the owner meant by the mode.
        let is_read_only = |path: &Path| {
            path.metadata().is_ok_and(|it| it.permissions().readonly())
                || rustix::fs::access(path, Access::WRITE_OK).is_err()
        };
        let (owner, links) = (self.metadata.uid(), self.metadata.nlink());
        if owner != rustix::process::geteuid().as_raw() {
            Some(format!("it belongs to another user (uid {owner})"))
        } else if is_read_only(&self.real) {
            Some("it is read-only".to_owned())
        } else if is_read_only(directory) {
            Some(format!("its directory, {}, is read-only", directory.display()))
        } else if links > 1 {
            Some(format!("it has {links} hard links, and the others would keep the old text"))
        } else {
            None
        }
    }

    /// Gives up if anybody has changed the file since it was read.
    pub fn replace(&self, text: &str) -> io::Result<()> {
        let new = Replacement::beside(&self.real, text.as_bytes())?;
        if new.file().metadata()?.gid() != self.metadata.gid() {
            let lost = |why| io::Error::other(format!("its group cannot be kept: {why}"));
            fchown(new.file(), None, Some(self.metadata.gid())).map_err(lost)?;
        }
        copy_attributes(&self.real, new.file())?;
        new.file().set_permissions(self.metadata.permissions())?;

        // All that is slow comes first, so that the rename follows the last look at once.
        let access = |it: &Metadata| (it.mode(), it.uid(), it.gid(), it.nlink());
        let version = |it: &Metadata| (it.ino(), it.size(), it.ctime(), it.ctime_nsec());
        let is_unchanged = Snapshot::take(&self.path).is_ok_and(|now| {
            (&now.real, &now.text, access(&now.metadata))
                == (&self.real, &self.text, access(&self.metadata))
                && self.real.metadata().is_ok_and(|last| version(&last) == version(&now.metadata))
        });
        if !is_unchanged {
            let advice = "run adopt again, with --yes if a running client keeps writing it";
            return Err(io::Error::other(format!("it has changed since it was read; {advice}")));
        }
        new.rename_to(&self.real)
    }
}

/// Only the access control list must be kept: the system may refuse its own labels.
fn copy_attributes(from: &Path, to: &File) -> io::Result<()> {
    // A new file gets its directory's default list.
    let _ = fremovexattr(to, ACL);
    let (mut names, mut value) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let length = listxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let copied = getxattr(from, name, &mut value[..])
            .and_then(|length| fsetxattr(to, name, &value[..length], XattrFlags::empty()));
        if name == ACL {
            copied?;
        }
    }
    Ok(())
}

/// A file's next content. It is synced before it is renamed, so a crash cannot leave a part of it.
pub struct Replacement(sys::Temporary);

impl Replacement {
    /// Returns once `bytes` are on the disk.
    pub fn beside(other: &Path, bytes: &[u8]) -> io::Result<Replacement> {
        let path = other.with_file_name(format!(".standpipe-{:016x}", random()?));
        let temporary = sys::Temporary::write(path, bytes)?;
        temporary.file().sync_all()?;
        Ok(Replacement(temporary))
    }

    pub fn file(&self) -> &File {
        self.0.file()
    }

    pub fn rename_to(self, path: &Path) -> io::Result<()> {
        fs::rename(self.0.path(), path)?;
        // Not every file system can sync a directory, and the rename has happened either way.
        let _ = File::open(path.parent().unwrap_or(path)).and_then(|it| it.sync_all());
        Ok(())
    }
}

fn random() -> io::Result<u64> {
    getrandom::u64().map_err(|why| io::Error::other(why.to_string()))
}
