//! Finds the body of an HTTP request with as little work as possible. It checks nothing.

use std::ops::Range;

use memchr::memmem::Finder;

pub struct Bodies {
    blank_line: Finder<'static>,
    length: Finder<'static>,
}

impl Default for Bodies {
    fn default() -> Bodies {
        Bodies { blank_line: Finder::new("\r\n\r\n"), length: Finder::new("Content-Length: ") }
    }
}

impl Bodies {
    /// Where the first request's body lies, once all of it has arrived.
    pub fn find(&self, bytes: &[u8]) -> Option<Range<usize>> {
        let start = self.blank_line.find(bytes)? + 4;
        let at = self.length.find(&bytes[..start]);
        let length = at.map_or(0, |at| number(&bytes[at + self.length.needle().len()..]));
        (start + length <= bytes.len()).then_some(start..start + length)
    }
}

/// The decimal number that `bytes` begins with.
pub fn number(bytes: &[u8]) -> usize {
    let digits = bytes.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0'))
}
