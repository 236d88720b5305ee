//! The daemon's socket and its log, whose lock says that the socket has an owner. `share` makes
//! both, and the daemon removes them when it stops taking clients.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use crate::access;
use crate::reactor::is_dead_socket;

pub struct Files {
    /// With the device and inode of each. A file that has taken its place is another daemon's.
    paths: [(PathBuf, Option<(u64, u64)>); 2],
    /// It makes this daemon's other files differ from those of one that is still stopping.
    unique: PathBuf,
    /// False while the socket and the log are those of the other daemon of an upgrade.
    is_owned: bool,
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|file| (file.dev(), file.ino()))
}

impl Files {
    pub fn inherit(listener: OwnedFd) -> io::Result<(Files, UnixListener)> {
        let listener = UnixListener::from(listener);
        let socket =
            listener.local_addr()?.as_pathname().ok_or(io::ErrorKind::InvalidInput)?.to_owned();
        listener.set_nonblocking(true)?;
        let unique =
            socket.with_file_name(format!("{:07x}", u32::from_ne_bytes(access::random()) >> 4));
        remove_dead_control_sockets(&socket);
        let paths = [socket.clone(), socket.with_extension("log")];
        let paths = paths.map(|path| (path.clone(), identity(&path)));
        Ok((Files { paths, unique, is_owned: false }, listener))
    }

    pub fn set_owned(&mut self, is_owned: bool) {
        self.is_owned = is_owned;
    }

    /// Its path is as long as that of the clients' socket, so it fits if that one does.
    pub fn control_socket(&self) -> PathBuf {
        self.unique.with_extension("control")
    }

    /// Where a child starts whose project has been deleted.
    pub fn spare_directory(&self) -> PathBuf {
        self.unique.with_extension("spare")
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.spare_directory());
        for (path, _) in
            self.paths.iter().filter(|(path, own)| self.is_owned && identity(path) == *own)
        {
            let _ = fs::remove_file(path);
        }
    }
}

/// A daemon that is killed leaves its control socket behind.
fn remove_dead_control_sockets(beside: &Path) {
    let entries = beside.parent().and_then(|directory| fs::read_dir(directory).ok());
    let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.extension().is_some_and(|kind| kind == "control")) {
        if is_dead_socket(&path) {
            let _ = fs::remove_dir_all(path.with_extension("spare"));
            let _ = fs::remove_file(path);
        }
    }
}
