//! The tags of one standpipe's children. Every process that descends from a child carries its tag,
//! so the tag says whose a process is after it has left the group and lost its parent.

use crate::sys::CHILD_TAGS;

/// How many tags one standpipe has. They are used in rotation.
const SPAN: u64 = 1 << 36;

/// A run of tags, placed at random so that two standpipes on one machine do not share it.
#[derive(Clone, Copy)]
pub struct Tags {
    first: u64,
}

impl Tags {
    pub fn random() -> Tags {
        Tags::from_number(u64::from_ne_bytes(crate::access::random()))
    }

    /// Any number gives tags within [`CHILD_TAGS`].
    pub fn from_number(number: u64) -> Tags {
        let (start, end) = (CHILD_TAGS.start, CHILD_TAGS.end);
        Tags { first: (start + number % (end - start)) / SPAN * SPAN }
    }

    pub fn first(self) -> u64 {
        self.first
    }

    pub fn after(self, tag: u64) -> u64 {
        self.first + (tag + 1) % SPAN
    }

    pub fn contains(self, tag: u64) -> bool {
        (self.first..self.first + SPAN).contains(&tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_rotate_within_their_run() {
        for tags in [0, u64::MAX].map(Tags::from_number) {
            let (first, last) = (tags.first(), tags.first() + SPAN - 1);
            assert_eq!([tags.after(first), tags.after(last)], [first + 1, first]);
            let inside = [0, first - 1, first, last, last + 1, u64::MAX].map(|n| tags.contains(n));
            assert_eq!(inside, [false, false, true, true, false, false]);
            assert_eq!(Tags::from_number(first).first(), first);
        }
    }
}
