//! Newline framing over a buffer that the caller owns and appends to.

use std::ops::Range;

/// A position in the caller's buffer. Each byte is looked at once, however the input is split.
#[derive(Debug, Default)]
pub struct Lines {
    /// How many bytes at the front of the buffer are not input.
    lead: usize,
    /// Where the unfinished line begins.
    start: usize,
    /// How far it is known to have no line feed.
    searched: usize,
}

impl Lines {
    pub fn after(lead: usize) -> Lines {
        Lines { lead, start: lead, searched: lead }
    }

    /// The next whole line, less its LF or CRLF.
    #[inline]
    pub fn next(&mut self, buf: &[u8]) -> Option<Range<usize>> {
        let Some(found) = memchr::memchr(b'\n', &buf[self.searched..]) else {
            self.searched = buf.len();
            return None;
        };
        let (start, feed) = (self.start, self.searched + found);
        self.start = feed + 1;
        self.searched = feed + 1;
        Some(start..feed - usize::from(buf[start..feed].ends_with(b"\r")))
    }

    /// How many bytes follow the last line returned.
    pub fn pending(&self, buf: &[u8]) -> usize {
        buf.len() - self.start
    }

    /// Drops the lines that were returned from the front of `buf`.
    pub fn compact(&mut self, buf: &mut Vec<u8>) {
        buf.drain(self.lead..self.start);
        self.searched -= self.start - self.lead;
        self.start = self.lead;
    }
}
