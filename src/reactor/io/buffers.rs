//! One loop's spare buffers. Nothing that is idle holds a buffer, and a warm loop allocates none.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::shared_buf::{MIN_SHARE, Offer, SharedBuf};

const SMALL: usize = 32 * 1024;
/// A buffer past this size is handed out only to those who need one.
const LARGE: usize = 256 * 1024;
/// Small buffers that are kept however idle the loop is.
const RESERVE: usize = 4;
/// Input begins this far into its buffer. malloc puts a large one 16 bytes into a page, and there
/// the kernel's copy runs at a third of its speed on AMD's Zen 3.
pub const PADDING: usize = 64;

#[derive(Default)]
pub struct Buffers {
    small: Stack,
    large: Stack,
    offer: Offer,
}

#[derive(Default)]
struct Stack {
    spare: Vec<Vec<u8>>,
    /// How many at the bottom have not been taken since the last trim.
    unused: usize,
}

impl Stack {
    fn pop(&mut self) -> Option<Vec<u8>> {
        let buf = self.spare.pop();
        self.unused = self.unused.min(self.spare.len());
        buf
    }

    fn trim(&mut self, reserve: usize) -> bool {
        let surplus = self.unused.min(self.spare.len().saturating_sub(reserve));
        self.spare.drain(..surplus);
        self.unused = self.spare.len();
        surplus > 0
    }
}

impl Buffers {
    pub fn take(&mut self) -> Vec<u8> {
        self.small.pop().unwrap_or_else(|| Vec::with_capacity(SMALL))
    }

    /// Takes back what `buf` has, and leaves it with no capacity.
    pub fn give(&mut self, buf: &mut Vec<u8>) {
        let mut buf = std::mem::take(buf);
        buf.clear();
        match buf.capacity() {
            ..SMALL => {}
            SMALL..=LARGE => self.small.spare.push(buf),
            _ => self.large.spare.push(buf),
        }
    }

    /// Makes room in `buf` for at least `more` bytes.
    pub fn reserve(&mut self, buf: &mut Vec<u8>, more: usize) {
        if buf.capacity() == 0 {
            *buf = self.take();
        }
        if buf.capacity() - buf.len() < more {
            self.grow(buf, more);
        }
    }

    /// The same for a buffer of input, which gets its padding of spaces if it is new.
    pub fn reserve_input(&mut self, buf: &mut Vec<u8>, more: usize) {
        if buf.is_empty() {
            self.reserve(buf, PADDING + more);
            buf.extend_from_slice(&[b' '; PADDING]);
        }
        self.reserve(buf, more);
    }

    #[cold]
    fn grow(&mut self, buf: &mut Vec<u8>, more: usize) {
        let size = (buf.len() + more).max(2 * buf.capacity());
        if size > LARGE && buf.capacity() <= LARGE {
            let mut large = self.large.pop().unwrap_or_default();
            large.reserve_exact(size);
            large.extend_from_slice(buf);
            self.give(&mut std::mem::replace(buf, large));
        } else {
            buf.reserve_exact(size - buf.len());
        }
    }

    /// Lets outputs keep a reference to the bytes of `buf` before `end`, so that a large message is
    /// not copied. [`Buffers::end_offer`] must follow before `buf` changes its length.
    pub fn offer(&mut self, buf: &Vec<u8>, end: usize) {
        if end >= MIN_SHARE {
            self.offer = Offer::new(buf, end);
        }
    }

    pub(super) fn share(&mut self, bytes: &[u8]) -> Option<(SharedBuf, Range<usize>)> {
        self.offer.share(bytes)
    }

    /// True means that `buf` was shared, and now holds only padding and what came after `end`.
    pub fn end_offer(&mut self, buf: &mut Vec<u8>, end: usize) -> bool {
        let offer = (end >= MIN_SHARE).then(|| std::mem::take(&mut self.offer));
        let Some(shared) = offer.and_then(Offer::end) else { return false };
        let mut rest = Vec::new();
        self.reserve_input(&mut rest, buf.len() - end);
        rest.extend_from_slice(&buf[end..]);
        shared.get_or_init(|| std::mem::replace(buf, rest));
        self.give_shared(shared);
        true
    }

    /// Takes a shared buffer back, if this was its last share.
    pub(super) fn give_shared(&mut self, shared: SharedBuf) {
        if let Some(mut buf) = Arc::into_inner(shared).and_then(OnceLock::into_inner) {
            self.give(&mut buf);
        }
    }

    pub fn has_surplus(&self) -> bool {
        self.small.spare.len() > RESERVE || !self.large.spare.is_empty()
    }

    /// Frees the buffers that nothing has needed since the last trim.
    pub fn trim(&mut self) {
        if self.small.trim(RESERVE) | self.large.trim(0) {
            crate::sys::release_memory();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_buffer_is_reused_while_it_is_needed_and_then_freed() {
        let (mut buffers, mut buf) = (Buffers::default(), b"kept".to_vec());
        buffers.reserve(&mut buf, 1 << 20);
        assert!(buf == b"kept" && buf.capacity() > 1 << 20);
        let address = buf.as_ptr();
        for _ in 0..3 {
            buffers.give(&mut buf);
            buffers.trim();
            assert!(buffers.take().capacity() <= LARGE);
            buffers.reserve(&mut buf, 1 << 20);
            assert_eq!(buf.as_ptr(), address);
        }
        buffers.give(&mut buf);
        (0..2).for_each(|_| buffers.trim());
        assert!(!buffers.has_surplus());
    }
}
