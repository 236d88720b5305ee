//! Bounds the lines that have been read from stdin and not yet dealt with. A thread that reads
//! waits here. A loop never does: it stops reading.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Thread};

const MAX_LINES: usize = 16 * 1024;

pub struct LookAhead {
    lines: AtomicUsize,
    bytes: AtomicUsize,
    max_bytes: usize,
    reader: Thread,
}

/// One line's part of the look-ahead, which is freed when this is dropped.
pub struct Permit {
    of: Arc<LookAhead>,
    bytes: usize,
}

impl LookAhead {
    /// For the calling thread to read with.
    pub fn new(max_bytes: usize) -> Arc<LookAhead> {
        let (lines, bytes) = Default::default();
        Arc::new(LookAhead { lines, bytes, max_bytes, reader: thread::current() })
    }

    pub fn has_room(&self) -> bool {
        !self.is_full(self.lines.load(SeqCst), self.bytes.load(SeqCst))
    }

    pub fn wait_for_room(&self) {
        while !self.has_room() {
            thread::park();
        }
    }

    /// Counts a line that has been read.
    pub fn add(self: &Arc<LookAhead>, bytes: usize) -> Permit {
        self.lines.fetch_add(1, SeqCst);
        self.bytes.fetch_add(bytes, SeqCst);
        Permit { of: self.clone(), bytes }
    }

    fn is_full(&self, lines: usize, bytes: usize) -> bool {
        lines >= MAX_LINES || bytes >= self.max_bytes
    }
}

impl Permit {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// One for a line that standpipe adds.
    pub fn another(&self, bytes: usize) -> Permit {
        self.of.add(bytes)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let of = &self.of;
        if of.is_full(of.lines.fetch_sub(1, SeqCst), of.bytes.fetch_sub(self.bytes, SeqCst)) {
            of.reader.unpark();
        }
    }
}
