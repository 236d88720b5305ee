//! Descriptors and buffers, with no knowledge of what passes through them.

mod buffers;
mod output;
mod pipe;
mod shared_buf;
mod slots;
mod socket;
mod transfer;

use std::io;
use std::os::fd::{AsFd, AsRawFd};

pub use buffers::{Buffers, PADDING};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
pub use output::Output;
pub use pipe::Pipe;
pub use slots::{Key, Slots};
pub use socket::Socket;
pub use transfer::Read;

/// Watches a descriptor until it is closed.
pub fn watch(
    registry: &Registry,
    fd: impl AsFd,
    token: Token,
    interest: Interest,
) -> io::Result<()> {
    registry.register(&mut SourceFd(&fd.as_fd().as_raw_fd()), token, interest)
}

pub fn unwatch(registry: &Registry, fd: impl AsFd) {
    let _ = registry.deregister(&mut SourceFd(&fd.as_fd().as_raw_fd()));
}
