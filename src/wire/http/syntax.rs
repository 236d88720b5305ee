//! Cuts a request's head into its first line and its headers. The grammar is RFC 9112's, with a
//! bare LF allowed to end a line. What a header means is not known here.

use wide::u8x16;

use crate::wire::lanes::{is, letter, within};

/// Why reading stopped.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    /// All is well so far, and more is needed.
    Partial,
    RequestLine,
    Version,
    Name,
    Value,
}

pub struct RequestLine<'b> {
    pub method: &'b [u8],
    /// It is UTF-8.
    pub target: &'b [u8],
    pub http11: bool,
}

/// A name and its trimmed value.
type Header<'b> = (&'b [u8], &'b [u8]);

/// Takes the first line that is not blank off `rest`.
#[inline(always)]
pub fn request_line<'b>(rest: &mut &'b [u8]) -> Result<RequestLine<'b>, Stop> {
    const BAD: Stop = Stop::RequestLine;
    while let [b'\r' | b'\n', ..] = rest {
        line_end(rest, BAD)?;
    }
    let method;
    (method, *rest) = match rest.strip_prefix(b"POST ") {
        Some(after) => (&rest[..4], after),
        None => (word(rest, is_token_byte, b' ', BAD)?, *rest),
    };
    let target = word(rest, |byte| byte > b' ' && byte != 0x7f, b' ', BAD)?;
    if !target.is_ascii() && str::from_utf8(target).is_err() {
        return Err(BAD);
    }
    let http11 = rest.starts_with(b"HTTP/1.1");
    if !http11 && !rest.starts_with(b"HTTP/1.0") {
        return Err(match rest {
            _ if b"HTTP/1.".starts_with(rest) => Stop::Partial,
            _ if rest.starts_with(b"HTTP/") => Stop::Version,
            _ => BAD,
        });
    }
    *rest = &rest[8..];
    line_end(rest, BAD)?;
    Ok(RequestLine { method, target, http11 })
}

/// Takes one line off `rest`: a header, or else the blank line that ends the head.
#[inline(always)]
pub fn header<'b>(rest: &mut &'b [u8]) -> Result<Option<Header<'b>>, Stop> {
    if let [b'\r' | b'\n', ..] = rest {
        return line_end(rest, Stop::Name).map(|()| None);
    }
    let header;
    (header, *rest) = match usual_header(rest) {
        Some(found) => found,
        None => any_header(rest)?,
    };
    Ok(Some(header))
}

/// A header spelled as nearly all are, read 16 bytes at a time, and what follows it.
#[inline(always)]
fn usual_header(line: &[u8]) -> Option<(Header<'_>, &[u8])> {
    let (name, rest) = split_run(line, |lanes| letter(lanes, b'z') | is(lanes, b'-'))?;
    let (value, rest) = split_run(rest.strip_prefix(b": ")?, |lanes| within(lanes, b' ', b'~'))?;
    let tidy = !name.is_empty() && *value.first()? != b' ' && *value.last()? != b' ';
    tidy.then_some(((name, value), rest.strip_prefix(b"\r\n")?))
}

/// Splits before the first byte that fails `test`, if that lies in a whole chunk.
#[inline(always)]
fn split_run(bytes: &[u8], test: impl Fn(u8x16) -> u8x16) -> Option<(&[u8], &[u8])> {
    let mut at = 0;
    loop {
        let chunk = bytes.get(at..at + 16)?.try_into().ok()?;
        match !(test(u8x16::new(chunk)).to_bitmask() as u16) {
            0 => at += 16,
            failed => return bytes.split_at_checked(at + failed.trailing_zeros() as usize),
        }
    }
}

#[cold]
fn any_header(mut rest: &[u8]) -> Result<(Header<'_>, &[u8]), Stop> {
    let name = word(&mut rest, is_token_byte, b':', Stop::Name)?;
    let value = run(&mut rest, is_value_byte);
    line_end(&mut rest, Stop::Value)?;
    Ok(((name, value.trim_ascii()), rest))
}

/// Takes one or more `allowed` bytes, and the `delimiter` after them.
#[inline(always)]
fn word<'b>(
    rest: &mut &'b [u8],
    allowed: impl Fn(u8) -> bool,
    delimiter: u8,
    bad: Stop,
) -> Result<&'b [u8], Stop> {
    let word = run(rest, allowed);
    let &after = rest.split_off_first().ok_or(Stop::Partial)?;
    if after == delimiter && !word.is_empty() { Ok(word) } else { Err(bad) }
}

#[inline(always)]
fn run<'b>(rest: &mut &'b [u8], allowed: impl Fn(u8) -> bool) -> &'b [u8] {
    let run;
    (run, *rest) = rest.split_at(rest.iter().take_while(|&&byte| allowed(byte)).count());
    run
}

#[inline(always)]
fn line_end(rest: &mut &[u8], bad: Stop) -> Result<(), Stop> {
    *rest = match *rest {
        [b'\r', b'\n', after @ ..] | [b'\n', after @ ..] => after,
        [] | [b'\r'] => return Err(Stop::Partial),
        _ => return Err(bad),
    };
    Ok(())
}

#[inline(always)]
pub fn is_token_byte(byte: u8) -> bool {
    matches!(byte, b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9' | b'!' | b'#'..=b'\'')
        || matches!(byte, b'*' | b'+' | b'-' | b'.' | b'^' | b'_' | b'`' | b'|' | b'~')
}

#[inline(always)]
pub fn is_value_byte(byte: u8) -> bool {
    byte == b'\t' || !byte.is_ascii_control()
}
