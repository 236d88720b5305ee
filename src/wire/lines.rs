//! Splits input into lines. The caller owns the buffer and appends to it, and no line is copied.

use std::ops::Range;

use crate::sys::vectors::{Block, Portable};

/// Most lines end within this many blocks, where a search in place is cheaper than a call.
const NEAR_BLOCKS: usize = 4;

/// A position in the caller's buffer. Each byte is looked at once, however the input is split.
#[derive(Debug, Default)]
pub struct Lines {
    /// How many bytes at the front of the buffer are not input.
    reserved: usize,
    /// Where the unfinished line begins.
    start: usize,
    /// The search for a line feed resumes here.
    searched: usize,
}

impl Lines {
    /// For a buffer whose first `reserved` bytes are not input.
    pub fn after(reserved: usize) -> Lines {
        Lines { reserved, start: reserved, searched: reserved }
    }

    /// The next complete line, without its LF or CRLF.
    #[inline]
    pub fn next(&mut self, buf: &[u8]) -> Option<Range<usize>> {
        let Some(found) = line_feed(&buf[self.searched..]) else {
            self.searched = buf.len();
            return None;
        };
        let (start, newline) = (self.start, self.searched + found);
        self.start = newline + 1;
        self.searched = newline + 1;
        Some(start..newline - usize::from(buf[start..newline].ends_with(b"\r")))
    }

    /// How many bytes follow the last line returned.
    pub fn pending(&self, buf: &[u8]) -> usize {
        buf.len() - self.start
    }

    /// Drops the lines that were returned from the front of `buf`.
    pub fn compact(&mut self, buf: &mut Vec<u8>) {
        buf.drain(self.reserved..self.start);
        self.searched -= self.start - self.reserved;
        self.start = self.reserved;
    }
}

#[inline(always)]
fn line_feed(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    for block in bytes.as_chunks().0.iter().take(NEAR_BLOCKS) {
        match Portable::load(block).among(*b"\n") {
            0 => at += block.len(),
            found => return Some(at + found.trailing_zeros() as usize),
        }
    }
    memchr::memchr(b'\n', &bytes[at..]).map(|found| at + found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_any_length_ends_at_its_own_line_feed() {
        for len in 0..400 {
            let (input, mut lines) = (format!("{0}\n{0}\nrest", "x".repeat(len)), Lines::default());
            let found = [(); 3].map(|()| lines.next(input.as_bytes()));
            assert_eq!(found, [Some(0..len), Some(len + 1..2 * len + 1), None]);
        }
    }
}
