//! Linux's answers to what `on_macos.rs` asks of macOS.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use crate::sys::procfs::{
    confinement, footprint, peer_process, peer_user, pids, processes, resident, ticks,
};

/// The variables that a process started with, each ended by a zero byte.
pub fn environment(pid: u32) -> io::Result<Vec<u8>> {
    std::fs::read(format!("/proc/{pid}/environ"))
}

/// As on macOS, nothing waits in a pipe that has no reader.
pub fn unread_in_pipe(pipe: BorrowedFd) -> u64 {
    let mut fds = [PollFd::new(&pipe, PollFlags::empty())];
    let _ = poll(&mut fds, Some(&Timespec::default()));
    let has_reader = !fds[0].revents().contains(PollFlags::ERR);
    if has_reader { rustix::io::ioctl_fionread(pipe).unwrap_or(0) } else { 0 }
}

pub fn descriptor_cap() -> Option<u64> {
    None
}
