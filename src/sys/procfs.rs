//! What Linux tells of other processes, mostly through /proc.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::common::{Footprint, Process, clock};

/// Every process that we can see.
pub fn processes() -> io::Result<Vec<Process>> {
    let row = |pid| parse_stat(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?);
    Ok(pids()?.filter_map(row).collect())
}

pub fn pids() -> io::Result<impl Iterator<Item = u32>> {
    check()?;
    Ok(fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// Fails unless /proc shows the processes that we can signal.
pub fn check() -> io::Result<()> {
    match fs::read_link("/proc/self") {
        Ok(own) if own.as_os_str() == std::process::id().to_string().as_str() => Ok(()),
        Ok(_) => Err(io::Error::other("/proc belongs to another PID namespace")),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot read /proc: {error}"))),
    }
}

/// The effective user of the process at the other end of a Unix socket.
pub fn peer_user(socket: BorrowedFd) -> io::Result<u32> {
    Ok(peer(socket)?.uid)
}

/// The process that connected the other end, if we can see it.
pub fn peer_process(socket: BorrowedFd) -> Option<u32> {
    Some(peer(socket).ok()?.pid as u32).filter(|&pid| pid != 0)
}

/// A peer outside our PID namespace has pid 0, which rustix's type cannot hold.
fn peer(socket: BorrowedFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (fd, mut len) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the call writes at most `len` bytes to `peer`.
    let status = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    if status == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}

/// The proportional set size. It may block, and gives `None` for another user's process.
pub fn footprint(pid: u32) -> Option<Footprint> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    let bytes = |key| bytes_in(&rollup, key);
    let swapped = bytes("SwapPss:").unwrap_or(0);
    // Linux has the first two since 5.3.
    let private = bytes("Pss_Anon:").zip(bytes("Pss_Shmem:")).map(|(own, shared)| own + shared);
    let private = private.or_else(|| bytes("Private_Dirty:"))?;
    Some(Footprint { total: bytes("Pss:")? + swapped, private: private + swapped })
}

/// No less than the private part of the footprint, since shared pages count in full. It is quick,
/// and is known even of a process that hides its memory.
pub fn resident(pid: u32) -> Option<u64> {
    let of_task = |task: &Path| {
        let status = fs::read(task.join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        ["RssAnon:", "RssShmem:", "VmSwap:"].iter().map(|key| bytes_in(&status, key)).sum()
    };
    let process = PathBuf::from(format!("/proc/{pid}"));
    // Once its first thread has ended, only the others show a process's memory.
    let of_threads =
        || process.join("task").read_dir().ok()?.find_map(|it| of_task(&it.ok()?.path()));
    of_task(&process).or_else(of_threads)
}

fn bytes_in(table: &str, key: &str) -> Option<u64> {
    let value = table.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}

/// What this process passes on to its descendants that limits what they can reach: its root,
/// namespaces, groups, capabilities and filters.
pub fn confinement() -> Vec<u8> {
    const LIMITS: [&str; 6] = ["Gid:", "Groups:", "CapEff:", "CapBnd:", "NoNewPrivs:", "Seccomp"];
    let status = fs::read("/proc/self/status").unwrap_or_default();
    let is_limit = |line: &&[u8]| LIMITS.iter().any(|key| line.starts_with(key.as_bytes()));
    let mut all = status.split(|&byte| byte == b'\n').filter(is_limit).collect::<Vec<_>>().concat();
    for kind in ["ipc", "mnt", "net", "pid", "user"] {
        let namespace = fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default();
        all.extend(namespace.as_os_str().as_encoded_bytes());
    }
    all.extend(fs::read("/proc/self/attr/current").unwrap_or_default());
    all.extend(fs::metadata("/").map_or(0, |root| root.ino()).to_le_bytes());
    all
}

fn parse_stat(pid: u32, stat: &[u8]) -> Option<Process> {
    // A process chooses its own name, which may hold spaces and parentheses.
    let after_name = str::from_utf8(&stat[memchr::memrchr(b')', stat)? + 1..]).ok()?;
    let mut fields = after_name.split_ascii_whitespace().skip(1);
    Some(Process {
        pid,
        parent: fields.next()?.parse().ok()?,
        group: fields.next()?.parse().ok()?,
        session: fields.next()?.parse().ok()?,
        started: fields.nth(15)?.parse().ok()?,
    })
}

/// The time since boot, in the unit in which the kernel says when a process started.
pub fn ticks() -> u64 {
    // SAFETY: it takes no pointer.
    let per_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) } as u128;
    (clock(libc::CLOCK_BOOTTIME).as_nanos() * per_second / 1_000_000_000) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_forge_its_row_with_its_name() {
        let stat = b"7 (a\xff) S 1 1 (b) S 3 4 5 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 999 0 0\n";
        let row = Process { pid: 7, parent: 3, group: 4, session: 5, started: 999 };
        assert_eq!(parse_stat(7, stat), Some(row));
    }
}
