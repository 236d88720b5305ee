//! Our end of a child's pipe, which is grown once large messages cross it.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::buffer::spare_capacity;
use rustix::io::retry_on_intr;

use super::{Outlet, Read, written};

/// What a pipe holds until it is grown.
const SIZE: usize = 64 * 1024;
/// Once a user's pipes hold 64 MiB, the kernel makes every new one tiny.
const MAX_GROWN: usize = 24;

static GROWN: AtomicUsize = AtomicUsize::new(0);

pub struct Pipe {
    fd: OwnedFd,
    grown: bool,
}

impl Pipe {
    pub fn new(fd: OwnedFd) -> Pipe {
        Pipe { fd, grown: false }
    }

    /// Appends to `buf`, which must have spare capacity.
    #[inline]
    pub fn read(&mut self, buf: &mut Vec<u8>) -> Read {
        let room = buf.capacity() - buf.len();
        let result = retry_on_intr(|| rustix::io::read(&self.fd, spare_capacity(buf)));
        if !self.grown && buf.len() >= SIZE {
            self.grow();
        }
        Read::of(result, room).unwrap_or(Read::End)
    }

    pub fn is_empty(&self) -> bool {
        rustix::io::ioctl_fionread(&self.fd).unwrap_or(0) == 0
    }

    #[cold]
    fn grow(&mut self) {
        self.grown = GROWN
            .fetch_update(Relaxed, Relaxed, |count| (count < MAX_GROWN).then_some(count + 1))
            .is_ok();
        if self.grown {
            crate::sys::grow_pipe(self.fd.as_fd());
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        if self.grown {
            GROWN.fetch_sub(1, Relaxed);
        }
    }
}

impl Outlet for Pipe {
    #[inline]
    fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        if !self.grown && slices.iter().map(|slice| slice.len()).sum::<usize>() > SIZE {
            self.grow();
        }
        written(retry_on_intr(|| match slices {
            [only] => rustix::io::write(&self.fd, only),
            _ => rustix::io::writev(&self.fd, slices),
        }))
    }
}

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
