//! Linux's answers to what `on_macos.rs` asks of macOS.

use std::io;
use std::os::fd::BorrowedFd;

pub use crate::sys::procfs::{pids, processes, ticks};

/// The variables that a process started with, each ended by a zero byte.
pub fn environment(pid: u32) -> io::Result<Vec<u8>> {
    std::fs::read(format!("/proc/{pid}/environ"))
}

pub fn unread_in_pipe(pipe: BorrowedFd) -> u64 {
    rustix::io::ioctl_fionread(pipe).unwrap_or(0)
}

pub fn descriptor_cap() -> Option<u64> {
    None
}
