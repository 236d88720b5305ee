//! A sandbox holds one thread, so each older kernel's can be tried on this one.

use std::fs::{self, File};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Command;

use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process, prlimit, setrlimit};

use super::*;

/// Which of the attempts succeed, on a thread in the sandbox of `version` or in none.
fn successes(version: Option<ABI>) -> Vec<&'static str> {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().canonicalize().unwrap();
    let [shown, hidden, own] = ["shown", "hidden", "own"].map(|name| root.join(name));
    [&shown, &hidden, &own].iter().for_each(|path| fs::write(path, "text").unwrap());
    let mut other = Command::new("sleep").arg("60").spawn().unwrap();
    let pid = Pid::from_child(&other);
    let grants = [(shown.clone(), FileAccess::Read), (own.clone(), FileAccess::Write)];
    let raw = |call, first: u64| {
        let mut room = [0_u64; 32];
        // SAFETY: the second argument points to more room than any of these calls fills.
        unsafe { libc::syscall(call, first, room.as_mut_ptr()) >= 0 }
    };
    let attempts = || {
        version.inspect(|&version| enter(version, &grants, false).unwrap());
        let name = std::ffi::CString::new(shown.to_str().unwrap()).unwrap();
        let emptying = File::options().read(true).custom_flags(libc::O_TRUNC).open(&shown);
        let limit = getrlimit(Resource::Core);
        vec![
            ("read", fs::read(&shown).is_ok()),
            ("write", fs::write(&own, "").is_ok()),
            ("stream pair", UnixStream::pair().is_ok()),
            ("own limit", setrlimit(Resource::Core, limit).is_ok()),
            ("read elsewhere", fs::read(&hidden).is_ok()),
            ("open to empty", emptying.is_ok()),
            // SAFETY: the name is a C string.
            ("truncate", unsafe { libc::truncate(name.as_ptr(), 0) } == 0),
            ("set-user-ID", fs::set_permissions(&own, fs::Permissions::from_mode(0o4600)).is_ok()),
            ("signal", kill_process(pid, Signal::CONT).is_ok()),
            ("other's limit", prlimit(Some(pid), Resource::Core, limit).is_ok()),
            ("tag", setrlimit(Resource::Locks, getrlimit(Resource::Locks)).is_ok()),
            ("datagram pair", UnixDatagram::pair().is_ok()),
            // Some systems refuse it to everybody.
            ("io_uring", version.is_none() || raw(libc::SYS_io_uring_setup, 1)),
        ]
    };
    let outcomes = std::thread::scope(|scope| scope.spawn(attempts).join());
    other.kill().unwrap();
    other.wait().unwrap();
    outcomes.unwrap().into_iter().filter(|(_, works)| *works).map(|(name, _)| name).collect()
}

#[test]
fn seccomp_makes_up_for_what_an_older_landlock_lacks() {
    assert_eq!(successes(None).len(), 13);
    for version in (1..=landlock_version().unwrap() as i32).map(ABI::from) {
        let allowed = ["read", "write", "stream pair", "own limit"];
        assert_eq!(successes(Some(version)), allowed, "{version:?}");
    }
}
