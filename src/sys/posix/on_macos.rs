//! What only macOS's own calls can tell. It is the one file here that does not run on Linux, so it
//! holds as little logic as it can.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::time::SystemTime;

use super::arguments;
use crate::sys::{Footprint, Process};

/// Room for the processes that start between counting them and listing them.
const SPARE_PIDS: usize = 1024;

pub fn pids() -> io::Result<impl Iterator<Item = u32>> {
    // These calls give a count of pids, and report a failure as none or fewer.
    let count = |n: c_int| if n > 0 { Ok(n as usize) } else { Err(io::Error::last_os_error()) };
    // SAFETY: with no buffer, the call only counts.
    let mut pids =
        vec![0u32; count(unsafe { libc::proc_listallpids(null_mut(), 0) })? + SPARE_PIDS];
    let size = size_of_val(&pids[..]) as c_int;
    // SAFETY: the call writes at most `size` bytes, as pids of 32 bits.
    let listed = count(unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size) })?;
    Ok(pids.into_iter().take(listed))
}

/// The live processes of this user or, for root, of all.
pub fn processes() -> io::Result<Vec<Process>> {
    Ok(pids()?.filter_map(row).collect())
}

fn row(pid: u32) -> Option<Process> {
    const SIZE: c_int = size_of::<libc::proc_bsdinfo>() as c_int;
    // SAFETY: all zeroes is a valid `proc_bsdinfo`, and the call writes at most `SIZE` bytes to it.
    // `getsid` takes no pointer.
    let (info, session) = unsafe {
        let mut info: libc::proc_bsdinfo = std::mem::zeroed();
        let buffer = (&raw mut info).cast();
        let written = libc::proc_pidinfo(pid as c_int, libc::PROC_PIDTBSDINFO, 0, buffer, SIZE);
        (Some(info).filter(|_| written == SIZE)?, libc::getsid(pid as c_int))
    };
    Some(Process {
        pid,
        parent: info.pbi_ppid,
        group: info.pbi_pgid,
        session: session.try_into().ok()?,
        started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
    })
}

/// The physical footprint, which Activity Monitor shows. It leaves out clean pages of files.
pub fn footprint(pid: u32) -> Option<Footprint> {
    // SAFETY: all zeroes is a valid `rusage_info_v0`, which is what the call writes for this flavour.
    let bytes = unsafe {
        let mut info: libc::rusage_info_v0 = std::mem::zeroed();
        let buffer = (&raw mut info).cast();
        let status = libc::proc_pid_rusage(pid as c_int, libc::RUSAGE_INFO_V0, buffer);
        (status == 0).then_some(info.ri_phys_footprint)?
    };
    Some(Footprint { total: bytes, private: bytes })
}

/// The footprint is as quick to read as any bound on it.
pub fn resident(pid: u32) -> Option<u64> {
    footprint(pid).map(|footprint| footprint.private)
}

/// The time of day in microseconds, which is how the kernel says when a process started.
pub fn ticks() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// The variables that a process started with, each ended by a zero byte. The kernel refuses a zombie
/// and another user's process, and gives none for a program that it protects.
pub fn environment(pid: u32) -> io::Result<Vec<u8>> {
    let name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid as c_int];
    let mut block = vec![0; sysctl(name, None)?];
    let len = sysctl(name, Some(&mut block))?;
    block.truncate(len);
    Ok(arguments::variables(&block).unwrap_or_default().to_vec())
}

/// How many bytes wait in a pipe, given either end. `FIONREAD` would give 0 for the writer's.
/// Once the reader has closed it there are none, whether or not they were read.
pub fn unread_in_pipe(pipe: BorrowedFd) -> u64 {
    rustix::fs::fstat(pipe).map_or(0, |stat| stat.st_size as u64)
}

/// The effective user of the process at the other end of a Unix socket.
pub fn peer_user(socket: BorrowedFd) -> io::Result<u32> {
    let (mut user, mut group) = (0, 0);
    // SAFETY: the call writes the two numbers, and nothing else.
    let status = unsafe { libc::getpeereid(socket.as_raw_fd(), &mut user, &mut group) };
    if status == 0 { Ok(user) } else { Err(io::Error::last_os_error()) }
}

/// The process at the other end of a Unix socket.
pub fn peer_process(socket: BorrowedFd) -> Option<u32> {
    let (fd, mut pid, mut len) = (socket.as_raw_fd(), 0u32, size_of::<u32>() as libc::socklen_t);
    // SAFETY: the call writes at most `len` bytes to `pid`.
    let status = unsafe {
        libc::getsockopt(fd, libc::SOL_LOCAL, libc::LOCAL_PEERPID, (&raw mut pid).cast(), &mut len)
    };
    (status == 0).then_some(pid)
}

/// No public call says what a sandbox allows.
pub fn confinement() -> Vec<u8> {
    Vec::new()
}

/// `kern.maxfilesperproc`, which holds whatever `ulimit -n` says.
pub fn descriptor_cap() -> Option<u64> {
    let mut value = [0; size_of::<c_int>()];
    sysctl([libc::CTL_KERN, libc::KERN_MAXFILESPERPROC], Some(&mut value)).ok()?;
    c_int::from_ne_bytes(value).try_into().ok()
}

/// Reads a value and returns its length. With no buffer, it returns the length that one needs.
fn sysctl<const N: usize>(mut name: [c_int; N], buffer: Option<&mut [u8]>) -> io::Result<usize> {
    let (buffer, mut len) = buffer.map_or((null_mut(), 0), |it| (it.as_mut_ptr(), it.len()));
    // SAFETY: the call reads `N` numbers of the name, and writes at most `len` bytes to the buffer.
    let status =
        unsafe { libc::sysctl(name.as_mut_ptr(), N as _, buffer.cast(), &mut len, null_mut(), 0) };
    if status == 0 { Ok(len) } else { Err(io::Error::last_os_error()) }
}
