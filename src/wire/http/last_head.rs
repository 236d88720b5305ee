//! A cache of the last head on one connection. Heads nearly always differ only in Content-Length
//! and `traceparent` or, from a proxy, in the session and the token. Comparing in place of parsing
//! saves 4% of a small call's CPU. It must never give another result than parsing would.

use std::ops::Range;

use wide::u8x16;

use super::head::{Framing, Head, Header, content_length};
use super::status::HttpError;
use crate::wire::Span;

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
            // `reuse` may have changed the bytes, so the old head must not outlast an error.
            self.head = None;
            self.head = Head::parse(buf, seen)?;
            let cached = self
                .head
                .as_ref()
                .filter(|it| it.keep_alive && it.length.end != 0 && it.len <= MAX_CACHED);
            buf[..cached.map_or(0, |head| head.len)].clone_into(&mut self.bytes);
        }
        Ok(self.head.as_ref())
    }

    /// Makes the last head stand for the one in `buf`, if only those values differ.
    fn reuse(&mut self, buf: &[u8]) -> Option<()> {
        let last = self.head.as_mut().filter(|last| last.len == self.bytes.len())?;
        let buf = buf.get(..last.len)?;
        let length = content_length(last.length.of(buf))?;
        self.bytes[range(last.length)].copy_from_slice(last.length.of(buf));
        if !is_same(buf, &self.bytes) {
            let known = |header| last.known[header as usize];
            for span in [last.trace, known(Header::SessionId), known(Header::Authorization)] {
                let (old, new) = (&mut self.bytes[range(span)], span.of(buf));
                // A visible character cannot end a value, nor move where it begins or ends.
                let fits =
                    |all, (old, new): (&u8, &u8)| all & (new.is_ascii_graphic() | (old == new));
                old.iter().zip(new).fold(true, fits).then(|| old.copy_from_slice(new))?;
            }
            (!last.has_repeats && is_same(buf, &self.bytes)).then_some(())?;
        }
        last.framing = Framing::Length(length);
        Some(())
    }
}

fn range(span: Span) -> Range<usize> {
    span.start as usize..span.end as usize
}

/// Compares two heads of one length in constant time: a proxy's connection carries many callers'
/// tokens, and timing must not reveal where two of them differ.
#[inline]
fn is_same(one: &[u8], other: &[u8]) -> bool {
    let differences = |(a, b): (&[u8; 16], &[u8; 16])| u8x16::new(*a) ^ u8x16::new(*b);
    let Some(last) = one.last_chunk().zip(other.last_chunk()) else { return false };
    let pairs = one.as_chunks().0.iter().zip(other.as_chunks().0);
    pairs.map(differences).fold(differences(last), |sum, more| sum | more) == u8x16::ZERO
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_byte_changes_the_result_is_that_of_parsing_afresh() {
        let start = "POST /mcp HTTP/1.1\r\nHost: h\r\nContent-Length: 120\r\ntraceparent: 0-a\r\n\
                     Authorization: Bearer t\r\nMcp-Session-Id: s.1\r\n";
        for end in ["X-API-Key: k\r\n\r\n{}", "Mcp-Session-Id: s.1\r\n\r\n{}"] {
            assert_as_afresh([start, end].concat().as_bytes());
        }
    }

    fn assert_as_afresh(first: &[u8]) {
        for (at, byte) in (0..first.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let (mut last, mut next) = (LastHead::default(), first.to_vec());
            next[at] = byte;
            for buf in [first, &next, &next, &next[..at], &next, first] {
                let cached = last.parse(buf, 0).map(Option::<&Head>::cloned);
                assert_eq!(cached, Head::parse(buf, 0), "{}", buf.escape_ascii());
            }
        }
    }

    #[test]
    fn another_length_trace_session_and_token_is_a_repeat() {
        let head = |length, id| {
            format!(
                "POST / HTTP/1.1\r\nContent-Length: {length}\r\ntraceparent: 00-{id}\r\n\
                 Mcp-Session-Id: {id}\r\nAuthorization: Bearer {id}\r\n\r\n"
            )
        };
        let mut last = LastHead::default();
        last.parse(head(12, "ab").as_bytes(), 0).unwrap();
        last.reuse(head(97, "9f").as_bytes()).unwrap();
        assert_eq!(last.head.unwrap().framing, Framing::Length(97));
    }
}
