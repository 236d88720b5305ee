//! What a read or a write of a non-blocking descriptor comes to.

use std::io::{self, IoSlice};

use rustix::io::Errno;

/// What a read has shown. Events are edge-triggered: after `Drained`, one comes with more input.
#[derive(Clone, Copy, PartialEq)]
pub enum Read {
    More,
    /// The read did not fill the buffer, so another would find nothing.
    Drained,
    End,
}

impl Read {
    pub(super) fn of(result: Result<usize, Errno>, room: usize) -> io::Result<Read> {
        match result {
            Ok(0) => Ok(Read::End),
            Ok(count) if count == room => Ok(Read::More),
            Ok(_) | Err(Errno::AGAIN) => Ok(Read::Drained),
            Err(errno) => Err(errno.into()),
        }
    }
}

/// Where queued output goes.
pub trait Destination {
    /// How many bytes it took. If that is not all, an event comes when there is room.
    fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize>;
}

pub fn written(result: Result<usize, Errno>) -> io::Result<usize> {
    match result {
        Err(Errno::AGAIN) => Ok(0),
        result => Ok(result?),
    }
}
