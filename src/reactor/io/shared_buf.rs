//! Queuing part of a large message without copying it. Its reader offers the buffer before it calls
//! the router. If an output takes a share of it, the reader gives the buffer up afterwards.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// Less is cheaper to copy.
pub const MIN_SHARE: usize = 16 * 1024;
/// A share keeps its whole buffer alive, so it must be at least this fraction of it.
const MAX_WASTE: usize = 16;
/// A buffer that is more than this many times too large is cut down when it is given up.
const MAX_SLACK: usize = 4;

/// Empty until the reader has given the buffer up.
pub type SharedBuf = Arc<OnceLock<Vec<u8>>>;

pub struct Share {
    pub buf: SharedBuf,
    pub range: Range<usize>,
    /// The capacity of the buffer that it keeps alive.
    pub size: usize,
}

#[derive(Default)]
pub struct Offer {
    addresses: Range<usize>,
    least: usize,
    size: usize,
    shared: Option<SharedBuf>,
}

impl Offer {
    /// Offers the bytes of `buf` before `end`.
    pub fn new(buf: &Vec<u8>, end: usize) -> Offer {
        let least = MIN_SHARE.max(buf.capacity() / MAX_WASTE).max(buf.len() - end);
        let start = buf.as_ptr().addr();
        let is_slack = buf.capacity() > MAX_SLACK * buf.len();
        let size = if is_slack { buf.len() } else { buf.capacity() };
        Offer { addresses: start..start + end, least, size, shared: None }
    }

    /// The buffer that `bytes` lie in, and where, if they are on offer and worth sharing.
    pub fn share(&mut self, bytes: &[u8]) -> Option<Share> {
        let start = bytes.as_ptr().addr().checked_sub(self.addresses.start)?;
        let range = start..start + bytes.len();
        (bytes.len() >= self.least && range.end <= self.addresses.len()).then(|| Share {
            buf: self.shared.get_or_insert_default().clone(),
            range,
            size: self.size,
        })
    }

    /// What the reader must put its buffer in, and at what capacity, if a share was taken.
    pub fn end(self) -> Option<(SharedBuf, usize)> {
        Some((self.shared?, self.size))
    }
}
