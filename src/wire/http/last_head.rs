//! A cache of the last head on one connection. A client's heads nearly always differ only in
//! Content-Length, and comparing in place of parsing saves 4% of a small call's CPU. It must never
//! give another result than parsing would.

use super::head::{Framing, Head, content_length};
use super::status::HttpError;

/// A longer head is not cached.
const MAX_CACHED: usize = 2048;

#[derive(Default)]
pub struct LastHead {
    head: Option<Head>,
    bytes: Vec<u8>,
}

impl LastHead {
    /// The same as [`Head::parse`].
    pub fn parse(&mut self, buf: &[u8], seen: usize) -> Result<Option<&Head>, HttpError> {
        if seen != 0 || self.reuse(buf).is_none() {
            self.head = Head::parse(buf, seen)?;
            let cached = self.head.as_ref().filter(|it| it.length.end != 0 && it.len <= MAX_CACHED);
            buf[..cached.map_or(0, |head| head.len)].clone_into(&mut self.bytes);
        }
        Ok(self.head.as_ref())
    }

    /// Makes the last head stand for the one in `buf`, if only the digits of their lengths differ.
    fn reuse(&mut self, buf: &[u8]) -> Option<()> {
        let last = self.head.as_mut().filter(|last| last.len == self.bytes.len())?;
        let buf = buf.get(..last.len)?;
        let length = content_length(last.length.of(buf))?;
        let (start, end) = (last.length.start as usize, last.length.end as usize);
        // Compares in constant time: a proxy's connection carries many callers' tokens, and timing
        // must not reveal where two of them differ.
        let differences = |a: &[u8], b: &[u8]| a.iter().zip(b).fold(0, |sum, (a, b)| sum | (a ^ b));
        let before = differences(&buf[..start], &self.bytes);
        let after = differences(&buf[end..], &self.bytes[end..]);
        (before | after == 0).then(|| last.framing = Framing::Length(length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_byte_changes_the_result_is_that_of_parsing_afresh() {
        let first =
            b"POST /mcp HTTP/1.1\r\nHost: h\r\nContent-Length: 120\r\nX-API-Key: k\r\n\r\n{}";
        for (at, byte) in (0..first.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let (mut last, mut next) = (LastHead::default(), *first);
            next[at] = byte;
            for buf in [&first[..], &next, &next[..at], &next, first] {
                let cached = last.parse(buf, 0).map(Option::<&Head>::cloned);
                assert_eq!(cached, Head::parse(buf, 0), "{}", buf.escape_ascii());
            }
        }
    }

    #[test]
    fn another_length_is_a_repeat() {
        let mut last = LastHead::default();
        last.parse(b"POST / HTTP/1.1\r\nContent-Length: 12\r\n\r\n", 0).unwrap();
        last.reuse(b"POST / HTTP/1.1\r\nContent-Length: 97\r\n\r\n").unwrap();
        assert_eq!(last.head.unwrap().framing, Framing::Length(97));
    }
}
