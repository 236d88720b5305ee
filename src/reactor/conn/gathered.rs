//! Small replies and events that wait to be sent until a child's pipe has been read. A system call
//! pushes our code out of the processor's caches, so this is cheaper than alternating the two. The
//! events that one client gets in a row also leave in one call.

use crate::reactor::io::Key;

const MAX_GATHERED: usize = 32 * 1024;

#[derive(Default)]
pub struct Gathered {
    bytes: Vec<u8>,
    parts: Vec<Part>,
}

struct Part {
    key: Key,
    end: usize,
    ends_response: bool,
}

impl Gathered {
    /// Adds what `write` appends for a connection. It returns whether that ends the response.
    #[inline]
    pub fn add(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>) -> bool) {
        let ends_response = write(&mut self.bytes);
        let part = Part { key, end: self.bytes.len(), ends_response };
        match self.parts.last_mut() {
            Some(last) if last.key == key && !last.ends_response => *last = part,
            _ => self.parts.push(part),
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() > MAX_GATHERED
    }

    /// Each connection's bytes in order, with whether they end its response.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &[u8], bool)> {
        self.parts.iter().scan(0, |start, part| {
            let bytes = &self.bytes[std::mem::replace(start, part.end)..part.end];
            Some((part.key, bytes, part.ends_response))
        })
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.parts.clear();
    }
}
