//! A read buffer that is never zeroed twice, and that keeps room before its first byte so that a
//! message can be given a new beginning without being copied.

use std::io::{self, ErrorKind, Read};

/// The bytes that may be overwritten before `start`.
pub const HEADROOM: usize = 256;

pub struct Inbox {
    pub bytes: Vec<u8>,
    /// `start..end` has been read and not yet consumed.
    pub start: usize,
    pub end: usize,
}

impl Inbox {
    pub fn new(capacity: usize) -> Inbox {
        Inbox { bytes: vec![0; HEADROOM + capacity], start: HEADROOM, end: HEADROOM }
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Reads once. `Ok(true)` means that the buffer filled up, so that more may be waiting; a
    /// short read has drained the source, and needs no second call to prove it.
    pub fn fill(&mut self, source: &mut impl Read) -> io::Result<bool> {
        if self.start == self.end || (self.end == self.bytes.len() && self.start > HEADROOM) {
            self.bytes.copy_within(self.start..self.end, HEADROOM);
            (self.start, self.end) = (HEADROOM, HEADROOM + self.end - self.start);
        }
        if self.end == self.bytes.len() {
            self.bytes.resize(self.end * 2, 0);
        }
        loop {
            match source.read(&mut self.bytes[self.end..]) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => {
                    self.end += count;
                    return Ok(self.end == self.bytes.len());
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Reads all that a non-blocking source has.
    pub fn drain(&mut self, source: &mut impl Read) -> io::Result<()> {
        loop {
            match self.fill(source) {
                Ok(true) => {}
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ => return Ok(()),
            }
        }
    }
}
