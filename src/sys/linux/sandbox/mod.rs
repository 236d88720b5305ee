//! Confines the calling thread and all that it starts. Landlock decides which files they reach,
//! and keeps them from other processes; seccomp refuses the calls that Landlock does not cover.

mod calls;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope,
};
use rustix::fs::{Mode, OFlags, open, openat};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use crate::sys::FileAccess;

/// The last version of Landlock whose rights are used.
const NEWEST: ABI = ABI::V9;

/// Fails if this kernel cannot enforce a sandbox.
pub fn check_sandbox() -> io::Result<()> {
    landlock_version().map(drop)
}

fn landlock_version() -> io::Result<ABI> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no attributes and makes no descriptor.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0usize,
            ASK_VERSION,
        )
    };
    if version > 0 {
        return Ok(ABI::from((version as i32).min(NEWEST as i32)));
    }
    let why = match io::Error::last_os_error().raw_os_error() {
        Some(libc::EOPNOTSUPP) => "Landlock is turned off: add it to the kernel's lsm= parameter",
        Some(libc::ENOSYS) => "this kernel has no Landlock, which came with Linux 5.13",
        _ => "a container's or a service's filter of system calls refuses Landlock",
    };
    Err(io::Error::new(io::ErrorKind::Unsupported, why))
}

/// From here on only `grants` can be reached. Their paths must have no links in them. One that
/// cannot be opened is left out. No descriptor but the first three will outlast an `exec`.
pub fn enter_sandbox(grants: &[(PathBuf, FileAccess)], network: bool) -> io::Result<()> {
    // SAFETY: it only sets a flag, so every descriptor stays valid for its owner.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } != 0
    {
        return Err(io::Error::last_os_error());
    }
    enter(landlock_version()?, grants, network)
}

fn enter(version: ABI, grants: &[(PathBuf, FileAccess)], network: bool) -> io::Result<()> {
    restrict_files(version, grants)
        .map_err(|error| io::Error::other(format!("Landlock: {error}")))?;
    // With no new privileges, which Landlock has required, not even root regains these at `exec`.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    calls::restrict(version, network).map_err(|error| io::Error::other(format!("seccomp: {error}")))
}

fn restrict_files(
    version: ABI,
    grants: &[(PathBuf, FileAccess)],
) -> Result<(), Box<dyn std::error::Error>> {
    let mut rules = Ruleset::default().handle_access(AccessFs::from_all(version))?;
    if version >= ABI::V6 {
        rules = rules.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    let mut rules = rules.create()?;
    for (path, access) in grants {
        let Ok(file) = open_without_links(path) else { continue };
        let is_directory = rustix::fs::fstat(&file)?.st_mode & libc::S_IFMT == libc::S_IFDIR;
        let possible = if is_directory { AccessFs::from_all } else { AccessFs::from_file };
        let rights = rights(*access) & possible(version);
        if !rights.is_empty() {
            rules = rules.add_rule(PathBeneath::new(&file, rights))?;
        }
        // A rule names an inode, and /proc makes a new one for a name that nothing holds open.
        if path.parent() == Some(Path::new("/proc")) {
            fcntl_setfd(&file, FdFlags::empty())?;
            let _ = file.into_raw_fd();
        }
    }
    match rules.restrict_self()? {
        status if status.ruleset == RulesetStatus::FullyEnforced && status.no_new_privs => Ok(()),
        _ => Err("the kernel has not taken every rule".into()),
    }
}

fn rights(access: FileAccess) -> BitFlags<AccessFs> {
    let never = AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::ResolveUnix;
    match access {
        FileAccess::List => AccessFs::ReadDir.into(),
        FileAccess::Read => AccessFs::from_read(NEWEST),
        FileAccess::Write => AccessFs::from_all(NEWEST) & !never,
    }
}

/// Another child may have put a link in the path since it was resolved. `openat2` would do this in
/// one call, but systemd's `RestrictSUIDSGID` refuses it.
fn open_without_links(path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let root = open("/", flags, Mode::empty())?;
    path.iter().skip(1).try_fold(root, |parent, name| openat(parent, name, flags, Mode::empty()))
}
