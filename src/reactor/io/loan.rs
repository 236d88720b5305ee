//! Queuing part of a large message without copying it. Its reader offers the buffer before it
//! calls the router. If an output borrows from it, the reader gives the buffer up afterwards.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Buffers;

/// Less is cheaper to copy.
const MIN_LOAN: usize = 16 * 1024;
/// A loan keeps its whole buffer, so it must be a fair part of that.
const MAX_WASTE: usize = 16;

/// Empty until the reader has given the buffer up.
pub type Lent = Arc<OnceLock<Vec<u8>>>;

#[derive(Default)]
pub struct Offer {
    addresses: Range<usize>,
    least: usize,
    lent: Option<Lent>,
}

impl Buffers {
    /// Offers the bytes of `buf` before `end`. [`Buffers::settle`] must follow, before `buf` changes
    /// its length.
    #[inline]
    pub fn offer(&mut self, buf: &Vec<u8>, end: usize) {
        if end >= MIN_LOAN {
            let least = MIN_LOAN.max(buf.capacity() / MAX_WASTE).max(buf.len() - end);
            let start = buf.as_ptr().addr();
            self.offer = Offer { addresses: start..start + end, least, lent: None };
        }
    }

    /// The buffer that `bytes` lie in, and where, if it is on offer.
    pub(super) fn borrow(&mut self, bytes: &[u8]) -> Option<(Lent, Range<usize>)> {
        let Offer { addresses, least, lent } = &mut self.offer;
        let start = bytes.as_ptr().addr().checked_sub(addresses.start)?;
        let place = start..start + bytes.len();
        (bytes.len() >= *least && place.end <= addresses.len())
            .then(|| (lent.get_or_insert_default().clone(), place))
    }

    /// Ends the offer. True means that `buf` was lent, and now holds only a lead and what came
    /// after `end`.
    #[inline]
    pub fn settle(&mut self, buf: &mut Vec<u8>, end: usize) -> bool {
        if end < MIN_LOAN {
            return false;
        }
        let Some(lent) = std::mem::take(&mut self.offer).lent else { return false };
        let mut rest = Vec::new();
        self.reserve_input(&mut rest, buf.len() - end);
        rest.extend_from_slice(&buf[end..]);
        lent.get_or_init(|| std::mem::replace(buf, rest));
        self.repay(lent);
        true
    }

    pub(super) fn repay(&mut self, lent: Lent) {
        if let Some(mut buf) = Arc::into_inner(lent).and_then(OnceLock::into_inner) {
            self.give(&mut buf);
        }
    }
}
