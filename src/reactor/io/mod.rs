//! Descriptors and buffers, with no knowledge of what passes through them.

mod buffers;
mod loan;
mod output;
mod pipe;
mod slots;
mod socket;

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd};

pub use buffers::{Buffers, LEAD};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
pub use output::Output;
pub use pipe::Pipe;
use rustix::io::Errno;
pub use slots::{Key, Slots};
pub use socket::Socket;

/// What a read has shown. Events are edge-triggered: after `Drained`, one comes with more input.
#[derive(Clone, Copy, PartialEq)]
pub enum Read {
    More,
    /// It was short, which saves asking again only to be told to wait.
    Drained,
    End,
}

impl Read {
    #[inline]
    fn of(result: Result<usize, Errno>, room: usize) -> io::Result<Read> {
        match result {
            Ok(0) => Ok(Read::End),
            Ok(count) if count == room => Ok(Read::More),
            Ok(_) | Err(Errno::AGAIN) => Ok(Read::Drained),
            Err(errno) => Err(errno.into()),
        }
    }
}

/// Where an [`Output`] goes.
pub trait Outlet {
    /// How many bytes it took. If that is not all, an event comes when there is room.
    fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize>;
}

#[inline]
fn written(result: Result<usize, Errno>) -> io::Result<usize> {
    match result {
        Err(Errno::AGAIN) => Ok(0),
        result => Ok(result?),
    }
}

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
