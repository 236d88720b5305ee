//! One loop's spare buffers. Nothing that is idle holds a buffer, and a warm loop allocates none.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::shared_buf::{MIN_SHARE, Offer, Share, SharedBuf};

const SMALL: usize = 32 * 1024;
/// A buffer past this size is handed out only to those who need one.
pub const LARGE: usize = 256 * 1024;
/// Small buffers that are kept however idle the loop is.
const RESERVE: usize = 4;
/// Input begins this far into its buffer. malloc puts a large one 16 bytes into a page, and there
/// the kernel's copy runs at a third of its speed on AMD's Zen 3.
pub const PADDING: usize = 64;
/// A loop may always keep this much in spares, which is enough for one batch of small calls.
const OWN_SPARES: usize = 1536 * 1024;
/// What all loops together may keep beyond that, at most. Spares count against no caller.
const SHARED_SPARES: usize = 32 << 20;
/// malloc keeps a freed buffer of up to this size, until it is told to give pages back.
const MAX_IN_HEAP: usize = 1 << 20;
/// malloc is told to give pages back each time that this much has been freed.
const MAX_FREED: usize = 8 << 20;

static SHARED_IN_USE: AtomicUsize = AtomicUsize::new(0);

pub struct Buffers {
    small: Stack,
    large: Stack,
    /// The capacity of all the spares.
    kept: usize,
    /// Bytes that malloc has had back, and the system has not.
    freed: usize,
    /// What all loops together may keep beyond their own spares.
    max_shared: usize,
    offer: Offer,
}

impl Default for Buffers {
    fn default() -> Buffers {
        let (small, large, kept, freed, offer) = Default::default();
        Buffers { small, large, kept, freed, max_shared: SHARED_SPARES, offer }
    }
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

    /// The latest spare that holds `size` bytes, and would waste no more than that.
    fn pop_fitting(&mut self, size: usize) -> Option<Vec<u8>> {
        let at = self.spare.iter().rposition(|buf| (size..=2 * size).contains(&buf.capacity()))?;
        self.unused -= usize::from(at < self.unused);
        Some(self.spare.remove(at))
    }

    /// Returns how many bytes it freed.
    fn trim(&mut self, reserve: usize) -> usize {
        let surplus = self.unused.min(self.spare.len().saturating_sub(reserve));
        let bytes = self.spare.drain(..surplus).map(|buf| buf.capacity()).sum();
        self.unused = self.spare.len();
        bytes
    }
}

impl Buffers {
    /// Keeps fewer spares under a small `max-buffered`, which is then often full.
    pub fn fit_to(&mut self, max_buffered: usize) {
        self.max_shared = SHARED_SPARES.min(max_buffered / 8);
    }

    pub fn take(&mut self) -> Vec<u8> {
        let spare = self.small.pop();
        self.hand_out(spare).unwrap_or_else(|| Vec::with_capacity(SMALL))
    }

    /// A buffer for `size` bytes that may be held for long, and so is not much larger.
    pub fn take_fitting(&mut self, size: usize) -> Vec<u8> {
        if size <= LARGE {
            let mut buf = self.take();
            buf.reserve_exact(size);
            return buf;
        }
        let spare = self.large.pop_fitting(size);
        self.hand_out(spare).unwrap_or_else(|| Vec::with_capacity(size))
    }

    fn hand_out(&mut self, spare: Option<Vec<u8>>) -> Option<Vec<u8>> {
        spare.inspect(|buf| self.keep_less(buf.capacity()))
    }

    fn keep_less(&mut self, bytes: usize) {
        if self.kept > OWN_SPARES {
            SHARED_IN_USE.fetch_sub(bytes.min(self.kept - OWN_SPARES), Relaxed);
        }
        self.kept -= bytes;
    }

    fn try_keep(&mut self, bytes: usize) -> bool {
        let shared = bytes.min((self.kept + bytes).saturating_sub(OWN_SPARES));
        let add = |used| Some(used + shared).filter(|&sum| sum <= self.max_shared);
        let has_room = shared == 0 || SHARED_IN_USE.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.kept += if has_room { bytes } else { 0 };
        has_room
    }

    #[cold]
    fn free(&mut self, buf: Vec<u8>) {
        self.freed += if buf.capacity() <= MAX_IN_HEAP { buf.capacity() } else { 0 };
        drop(buf);
        if self.freed >= MAX_FREED {
            self.freed = 0;
            crate::sys::release_memory();
        }
    }

    /// Takes back what `buf` has, and leaves it with no capacity.
    pub fn give(&mut self, buf: &mut Vec<u8>) {
        let mut buf = std::mem::take(buf);
        buf.clear();
        match buf.capacity() {
            0 => {}
            size if size < SMALL || !self.try_keep(size) => self.free(buf),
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
            let spare = self.large.pop();
            let mut large = self.hand_out(spare).unwrap_or_default();
            large.reserve_exact(size);
            large.extend_from_slice(buf);
            self.give(&mut std::mem::replace(buf, large));
        } else {
            buf.reserve_exact(size - buf.len());
        }
    }

    /// Gives `buf` room for `size` bytes in all, as [`Buffers::take_fitting`] would.
    pub fn grow_to(&mut self, buf: &mut Vec<u8>, size: usize) {
        if size <= LARGE || buf.capacity() > LARGE {
            return buf.reserve_exact(size.saturating_sub(buf.len()));
        }
        let mut large = self.take_fitting(size);
        large.extend_from_slice(buf);
        self.give(&mut std::mem::replace(buf, large));
    }

    /// Lets outputs keep a reference to the bytes of `buf` before `end`, so that a large message is
    /// not copied. [`Buffers::end_offer`] must follow before `buf` changes its length.
    pub fn offer(&mut self, buf: &Vec<u8>, end: usize) {
        if end >= MIN_SHARE {
            self.offer = Offer::new(buf, end);
        }
    }

    pub(super) fn share(&mut self, bytes: &[u8]) -> Option<Share> {
        self.offer.share(bytes)
    }

    /// True means that `buf` was shared, and now holds only padding and what came after `end`.
    pub fn end_offer(&mut self, buf: &mut Vec<u8>, end: usize) -> bool {
        let offer = (end >= MIN_SHARE).then(|| std::mem::take(&mut self.offer));
        let Some((shared, size)) = offer.and_then(Offer::end) else { return false };
        let mut rest = Vec::new();
        self.reserve_input(&mut rest, buf.len() - end);
        rest.extend_from_slice(&buf[end..]);
        buf.shrink_to(size);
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
        let bytes = self.small.trim(RESERVE) + self.large.trim(0);
        self.keep_less(bytes);
        if bytes > 0 {
            self.freed = 0;
            crate::sys::release_memory();
        }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        self.keep_less(self.kept);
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

    #[test]
    fn a_buffer_past_the_cap_on_spares_is_freed_at_once() {
        let mut buffers = Buffers::default();
        buffers.give(&mut Vec::with_capacity(OWN_SPARES + SHARED_SPARES + 1));
        assert!(!buffers.has_surplus());
    }

    #[test]
    fn what_may_be_held_for_long_gets_no_spare_that_is_far_too_large() {
        let mut buffers = Buffers::default();
        buffers.give(&mut Vec::with_capacity(4 << 20));
        assert_eq!(buffers.take_fitting(1 << 20).capacity(), 1 << 20);
        assert_eq!(buffers.take_fitting(3 << 20).capacity(), 4 << 20);
    }
}
