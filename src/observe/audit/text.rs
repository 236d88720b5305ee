//! Writes text that a peer chose as one JSON string, of bounded length and safe to show.

use std::io::Write;

use crate::observe::log::{TRUNCATED, must_escape};

/// How many bytes of arguments or of a result are kept.
pub const MAX_BODY: usize = 64 * 1024;
/// The same for any other text.
pub const MAX_TEXT: usize = 1024;

/// What is not UTF-8 becomes U+FFFD.
#[inline]
pub fn write_string(text: &[u8], limit: usize, out: &mut Vec<u8>) {
    let is_plain = |&byte: &u8| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\';
    out.push(b'"');
    if text.len() <= limit && text.iter().all(is_plain) {
        out.extend_from_slice(text);
    } else {
        write_escaped(text, limit, out);
    }
    out.push(b'"');
}

fn write_escaped(text: &[u8], limit: usize, out: &mut Vec<u8>) {
    let is_within_character = |&at: &usize| text.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let end = (limit - 3..=limit).rfind(|at| !is_within_character(at)).unwrap_or(limit);
    for c in String::from_utf8_lossy(&text[..end.min(text.len())]).chars() {
        match c {
            '"' | '\\' => out.extend_from_slice(&[b'\\', c as u8]),
            ' '..='~' => out.push(c as u8),
            _ if must_escape(c) => _ = write!(out, "\\u{:04x}", c as u32),
            _ => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    if text.len() > limit {
        out.extend_from_slice(TRUNCATED.as_bytes());
    }
}
