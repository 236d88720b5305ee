//! Our end of a child's pipe, which is grown once large messages cross it.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::buffer::spare_capacity;
use rustix::io::retry_on_intr;

use super::transfer::{Destination, Read, written};
use crate::sys::{self, GrownPipe, PIPE_SIZE};

/// More than a pipe holds. A grandchild could go on filling one for ever after the child's exit.
pub const MAX_AFTER_EXIT: usize = 2 << 20;

static OPEN: AtomicUsize = AtomicUsize::new(0);

pub struct Pipe {
    fd: OwnedFd,
    grown: Option<GrownPipe>,
}

impl Pipe {
    pub fn new(fd: OwnedFd) -> Pipe {
        OPEN.fetch_add(1, Relaxed);
        Pipe { fd, grown: None }
    }

    /// How many descriptors the pipes of all loops hold.
    pub fn count() -> usize {
        OPEN.load(Relaxed)
    }

    /// Appends to `buf`, which must have spare capacity.
    pub fn read(&mut self, buf: &mut Vec<u8>) -> Read {
        let room = buf.capacity() - buf.len();
        let result = retry_on_intr(|| rustix::io::read(&self.fd, spare_capacity(buf)));
        if self.grown.is_none() && buf.len() >= PIPE_SIZE {
            self.grown = sys::grow_pipe(self.fd.as_fd());
        }
        Read::of(result, room).unwrap_or(Read::End)
    }

    pub fn is_empty(&self) -> bool {
        sys::unread_in_pipe(self.fd.as_fd()) == 0
    }
}

impl Destination for Pipe {
    fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        if self.grown.is_none() && slices.iter().map(|slice| slice.len()).sum::<usize>() > PIPE_SIZE
        {
            self.grown = sys::grow_pipe(self.fd.as_fd());
        }
        written(retry_on_intr(|| match slices {
            [only] => rustix::io::write(&self.fd, only),
            _ => rustix::io::writev(&self.fd, slices),
        }))
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
