//! Removes a directory that a child has filled. The standard library would need a stack frame and
//! a descriptor for each level, and the child decides how many levels there are.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmodat, fchmod, openat, renameat, unlinkat};
use rustix::io::{Errno, Result};

use super::paths::random_name;

/// A directory that lies deeper is moved to the top, and emptied from there.
const MAX_DEPTH: usize = 16;

/// Follows no link, even if a process that is still running puts one in.
pub fn remove_tree(path: &Path) -> Result<()> {
    let top = open(CWD, path)?;
    while empty(&top, &top, 0)? {}
    unlinkat(CWD, path, AtFlags::REMOVEDIR)
}

/// The child may have taken its own rights to the directory away.
fn open(parent: BorrowedFd, name: impl rustix::path::Arg + Copy) -> Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = openat(parent, name, flags, Mode::empty()).or_else(|error| match error {
        Errno::ACCESS => chmodat(parent, name, Mode::RWXU, AtFlags::empty())
            .and_then(|()| openat(parent, name, flags, Mode::empty())),
        _ => Err(error),
    })?;
    fchmod(&directory, Mode::RWXU).map(|()| directory)
}

/// Returns whether anything was moved to `top`.
fn empty(top: &OwnedFd, directory: &OwnedFd, depth: usize) -> Result<bool> {
    let mut has_moved = false;
    for entry in Dir::read_from(directory)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." || unlinkat(directory, name, AtFlags::empty()).is_ok() {
            continue;
        }
        let below = open(directory.as_fd(), name)?;
        if depth == MAX_DEPTH {
            renameat(directory, name, top, random_name())?;
            has_moved = true;
        } else {
            has_moved |= empty(top, &below, depth + 1)?;
            unlinkat(directory, name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(has_moved)
}

#[cfg(test)]
mod tests {
    use rustix::fs::{mkdirat, symlinkat};

    use super::*;

    #[test]
    fn a_deep_tree_with_closed_directories_goes_and_what_it_links_to_stays() {
        let root = tempfile::tempdir().unwrap();
        let [tree, other] = ["tree", "other"].map(|name| root.path().join(name));
        [&tree, &other].iter().for_each(|path| std::fs::create_dir(path).unwrap());
        std::fs::write(other.join("file"), "").unwrap();
        let mut directory = open(CWD, &*tree).unwrap();
        for _ in 0..3000 {
            symlinkat(&other, &directory, "link").unwrap();
            mkdirat(&directory, "below", Mode::RWXU).unwrap();
            let below = open(directory.as_fd(), "below").unwrap();
            fchmod(std::mem::replace(&mut directory, below), Mode::empty()).unwrap();
        }
        // One frame for each level would not fit.
        let small = std::thread::Builder::new().stack_size(128 << 10);
        std::thread::scope(|scope| {
            small.spawn_scoped(scope, || remove_tree(&tree)).unwrap().join().unwrap().unwrap()
        });
        assert_eq!([tree.exists(), other.join("file").exists()], [false, true]);
    }
}
