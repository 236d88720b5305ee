//! The system's users, and becoming one.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Room for one record of the user or group database. A group's lists all its members.
const RECORD: usize = 1 << 20;

pub struct User {
    pub uid: u32,
    pub gid: u32,
    /// `None` for a number that has no account, which then has no other groups.
    pub name: Option<OsString>,
    pub home: PathBuf,
}

impl User {
    /// Finds `USER` or `USER:GROUP`, each a name or a number. It may wait for a directory service.
    pub fn find(text: &str) -> io::Result<User> {
        let (user, group) = text.split_once(':').map_or((text, None), |(u, g)| (u, Some(g)));
        let missing = |what: &str| io::Error::new(io::ErrorKind::NotFound, what);
        let gid = group.map(|name| group_id(name)?.ok_or_else(|| missing("no such group")));
        match (account(user)?, number(user), gid.transpose()?) {
            (Some(found), _, gid) => Ok(User { gid: gid.unwrap_or(found.gid), ..found }),
            (None, Some(uid), Some(gid)) => Ok(User { uid, gid, name: None, home: "/".into() }),
            (None, Some(_), None) => Err(missing("no such user: give its group too, as UID:GID")),
            (None, None, _) => Err(missing("no such user")),
        }
    }

    /// Makes this process the user's for good. It leaves root's terminal first, into which it
    /// could otherwise type. No descriptor but the first three will outlast an `exec`.
    pub fn assume(&self) -> io::Result<()> {
        for fd in super::common::further_descriptors() {
            // SAFETY: it only sets a flag, so every descriptor stays valid for its owner.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        if let Ok(terminal) = std::fs::File::open("/dev/tty") {
            // SAFETY: the request takes no argument.
            check(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY as _) })?;
        }
        let name = self.name.as_ref().map(|name| CString::new(name.as_bytes())).transpose()?;
        // SAFETY: the name is a C string, and the list of one group is as long as it is said to be.
        unsafe {
            check(match name {
                Some(name) => libc::initgroups(name.as_ptr(), self.gid as _),
                None => libc::setgroups(1, &self.gid),
            })?;
            check(libc::setgid(self.gid))?;
            check(libc::setuid(self.uid))
        }
    }
}

fn check(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The largest number means "unchanged" to some calls.
fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

fn account(user: &str) -> io::Result<Option<User>> {
    let (name, mut room, mut found) = (CString::new(user)?, vec![0; RECORD], std::ptr::null_mut());
    // SAFETY: all zeroes is a valid record. The call fills it with pointers to C strings in `room`,
    // which outlives them, and they are read only if it says that it has found the user.
    unsafe {
        let (mut record, at) = (std::mem::zeroed::<libc::passwd>(), room.as_mut_ptr());
        match number(user) {
            Some(uid) => libc::getpwuid_r(uid, &mut record, at, RECORD, &mut found),
            None => libc::getpwnam_r(name.as_ptr(), &mut record, at, RECORD, &mut found),
        };
        let text = |at| OsStr::from_bytes(CStr::from_ptr(at).to_bytes()).to_owned();
        Ok((!found.is_null()).then(|| User {
            uid: record.pw_uid,
            gid: record.pw_gid,
            name: Some(text(record.pw_name)),
            home: text(record.pw_dir).into(),
        }))
    }
}

fn group_id(group: &str) -> io::Result<Option<u32>> {
    if let Some(gid) = number(group) {
        return Ok(Some(gid));
    }
    let (name, mut room, mut found) = (CString::new(group)?, vec![0; RECORD], std::ptr::null_mut());
    // SAFETY: all zeroes is a valid record, and `room` is as long as it is said to be.
    unsafe {
        let mut record = std::mem::zeroed::<libc::group>();
        libc::getgrnam_r(name.as_ptr(), &mut record, room.as_mut_ptr(), RECORD, &mut found);
        Ok((!found.is_null()).then_some(record.gr_gid))
    }
}
