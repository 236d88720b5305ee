//! Validates one JSON-RPC message and records where its routed members lie, in one pass with no
//! allocation. Only the three levels that hold such members use recursion, so no input can overflow
//! the stack.

use wide::u8x16;

use super::keys::{self, KeyMatch, Table};
use super::{Field, Fields, Span, string};

/// How many arrays and objects may be open at once.
pub const MAX_DEPTH: usize = 1024;

/// Below this length, looking for bytes that are not ASCII is cheaper than starting the UTF-8 check.
const SHORT: usize = 512;
/// How most writers begin a message, up to its second key.
const USUAL_START: &[u8] = br#"{"jsonrpc":"2.0",""#;
const USUAL_VERSION: Span = Span { start: 11, end: 16 };

/// Why bytes are not a message. It never quotes them, as they may hold a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause} at byte {offset}")]
pub struct ScanError {
    cause: Cause,
    offset: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error("invalid UTF-8")]
    Utf8,
    #[error("the JSON ends early")]
    Truncated,
    #[error("expected a JSON value")]
    Value,
    #[error("expected a key in double quotes")]
    Key,
    #[error("expected a colon")]
    Colon,
    #[error("expected a comma or the closing bracket")]
    Comma,
    #[error("expected a digit")]
    Digit,
    #[error("an invalid escape in a string")]
    Escape,
    #[error("an unescaped control character in a string")]
    Control,
    #[error("more follows the end of the JSON")]
    Trailing,
    #[error("expected a JSON object")]
    Scalar,
    #[error("a key that routes the message is given twice")]
    Duplicate,
    #[error("the JSON nests deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("a message cannot pass 4 GiB")]
    TooLong,
}

impl ScanError {
    /// Whether the input is not valid JSON, as opposed to valid JSON that we refuse.
    pub fn is_syntax(&self) -> bool {
        !matches!(self.cause, Cause::Scalar | Cause::Duplicate | Cause::TooDeep | Cause::TooLong)
    }
}

/// On success, the index after what was read.
type ScanResult = Result<usize, ScanError>;

#[cold]
fn fail<T>(bytes: &[u8], at: usize, cause: Cause) -> Result<T, ScanError> {
    let cause = if at < bytes.len() { cause } else { Cause::Truncated };
    Err(ScanError { cause, offset: at as u32 })
}

/// Validates one whole message and fills `fields`. Line breaks between tokens become spaces, so
/// that the message is one frame.
pub fn scan(bytes: &mut [u8], fields: &mut Fields) -> Result<(), ScanError> {
    *fields = Fields::default();
    if bytes.len() > u32::MAX as usize {
        return fail(bytes, u32::MAX as usize, Cause::TooLong);
    }
    if !is_short_ascii(bytes) && simdutf8::basic::from_utf8(bytes).is_err() {
        let valid = str::from_utf8(bytes).map_or_else(|error| error.valid_up_to(), str::len);
        return fail(bytes, valid, Cause::Utf8);
    }
    let (start, first) = next_token(bytes, 0);
    fields.batch = first == b'[';
    let end = if first == b'{' {
        let key = if bytes.starts_with(USUAL_START) {
            fields.spans[Field::Jsonrpc as usize] = USUAL_VERSION;
            (USUAL_START.len() - 1, b'"')
        } else {
            next_token(bytes, start + 1)
        };
        members::<Top>(bytes, key, fields)?
    } else {
        value(bytes, start, 0)?
    };
    let (end, _) = next_token(bytes, end);
    if end < bytes.len() {
        return fail(bytes, end, Cause::Trailing);
    }
    if first != b'{' && first != b'[' {
        return fail(bytes, start, Cause::Scalar);
    }
    Ok(())
}

#[inline(always)]
fn is_short_ascii(bytes: &[u8]) -> bool {
    let Some(&last) = bytes.last_chunk().filter(|_| bytes.len() < SHORT) else { return false };
    let chunks = bytes.as_chunks().0.iter().map(|&chunk| u8x16::new(chunk));
    chunks.fold(u8x16::new(last), |all, chunk| all | chunk).to_bitmask() == 0
}

/// An object with members that we route on. Each is its own type, so that its keys are constants in
/// the code compiled for it.
trait Level {
    const KEYS: Table;
    const DEPTH: usize;
}

macro_rules! levels {
    ($($level:ident: $keys:expr, $depth:expr;)*) => {$(
        struct $level;
        impl Level for $level {
            const KEYS: Table = $keys;
            const DEPTH: usize = $depth;
        }
    )*};
}

levels! {
    Top: keys::TOP, 1;
    InParams: keys::PARAMS, 2;
    InResult: keys::RESULT, 2;
    InError: keys::ERROR, 2;
    InMeta: keys::META, 3;
}

/// Reads the object whose brace is at `at`.
fn object<L: Level>(bytes: &mut [u8], at: usize, fields: &mut Fields) -> ScanResult {
    let first = next_token(bytes, at + 1);
    members::<L>(bytes, first, fields)
}

/// Reads the rest of an object from a token that begins a member, or that closes it with none.
#[inline(always)]
fn members<L: Level>(bytes: &mut [u8], first: (usize, u8), fields: &mut Fields) -> ScanResult {
    let (mut at, mut opener) = first;
    if opener == b'}' {
        return Ok(at + 1);
    }
    loop {
        if opener != b'"' {
            return fail(bytes, at, Cause::Key);
        }
        let (after_key, field) = routed_key::<L>(bytes, at, fields)?;
        let after_colon = colon(bytes, after_key)?;
        let (start, first) = next_token(bytes, after_colon);
        let end = match (first, field) {
            (b'"', _) => quoted(bytes, start)?,
            (b'{', Some(Field::Params)) => object::<InParams>(bytes, start, fields)?,
            (b'{', Some(Field::Result)) => object::<InResult>(bytes, start, fields)?,
            (b'{', Some(Field::Error)) => object::<InError>(bytes, start, fields)?,
            (b'{', Some(Field::Meta)) => object::<InMeta>(bytes, start, fields)?,
            (b'0'..=b'9', _) => number(bytes, start)?,
            (b'n' | b'[', _) => {
                fields.has_null_or_array = true;
                value(bytes, start, L::DEPTH)?
            }
            _ => value(bytes, start, L::DEPTH)?,
        };
        if let Some(field) = field {
            let span = &mut fields.spans[field as usize];
            if span.end != 0 && field != Field::IsError {
                return fail(bytes, at, Cause::Duplicate);
            }
            *span = Span { start: start as u32, end: end as u32 };
        }
        if L::DEPTH == InMeta::DEPTH {
            fields.meta_members += 1;
        }
        match next_token(bytes, end) {
            (comma, b',') => (at, opener) = next_token(bytes, comma + 1),
            (brace, b'}') => return Ok(brace + 1),
            (other, _) => return fail(bytes, other, Cause::Comma),
        }
    }
}

/// Reads the key whose quote is at `at`. Gives the index after it, and its field if it is routed.
#[inline(always)]
fn routed_key<L: Level>(
    bytes: &[u8],
    at: usize,
    fields: &mut Fields,
) -> Result<(usize, Option<Field>), ScanError> {
    let rest = &bytes[at + 1..];
    for &(name, field) in L::KEYS {
        if rest.get(name.len()) == Some(&b'"') && rest.starts_with(name.as_bytes()) {
            return Ok((at + name.len() + 2, Some(field)));
        }
    }
    // This level has no guarded keys, so a key with no escape that did not match above is not
    // routed.
    if const { !keys::guards_any(L::KEYS) }
        && let Some(end) = string::short::<true>(bytes, at + 1)
    {
        return Ok((end, None));
    }
    let end = quoted(bytes, at)?;
    let key = &bytes[at + 1..end - 1];
    let differs_by_case = |&(name, field): &(&str, Field)| {
        keys::is_guarded(field) && key.eq_ignore_ascii_case(name.as_bytes())
    };
    if key.iter().all(|&byte| byte.is_ascii() && byte != b'\\') {
        fields.lookalike |= L::KEYS.iter().any(differs_by_case);
        return Ok((end, None));
    }
    match keys::classify(L::KEYS, key) {
        KeyMatch::Routed(field) => return Ok((end, Some(field))),
        KeyMatch::Lookalike => fields.lookalike = true,
        KeyMatch::Other => {}
    }
    Ok((end, None))
}

/// Reads any value that begins at `at`, inside `outer` open objects.
fn value(bytes: &mut [u8], mut at: usize, outer: usize) -> ScanResult {
    // `closer` is the bracket that ends the innermost open value. `objects` is a stack with one bit
    // for each value around that one, set if it is an object.
    let mut closer = 0;
    let mut objects = [0u64; MAX_DEPTH / 64];
    let mut depth = 0;
    loop {
        let first;
        (at, first) = next_token(bytes, at);
        at = match first {
            b'"' => quoted(bytes, at)?,
            b'{' | b'[' => {
                if outer + depth >= MAX_DEPTH {
                    return fail(bytes, at, Cause::TooDeep);
                }
                let (inner, next) = next_token(bytes, at + 1);
                // In ASCII each closing bracket comes two after its opening one.
                if next != first + 2 {
                    let word = &mut objects[depth / 64];
                    *word = *word << 1 | u64::from(closer == b'}');
                    depth += 1;
                    closer = first + 2;
                    at = if first == b'{' { key(bytes, inner)? } else { inner };
                    continue;
                }
                inner + 1
            }
            b'-' => number(bytes, at + 1)?,
            b'0'..=b'9' => number(bytes, at)?,
            b't' if bytes[at..].starts_with(b"true") => at + 4,
            b'f' if bytes[at..].starts_with(b"false") => at + 5,
            b'n' if bytes[at..].starts_with(b"null") => at + 4,
            _ => return fail(bytes, at, Cause::Value),
        };
        loop {
            if depth == 0 {
                return Ok(at);
            }
            let (mark, byte) = next_token(bytes, at);
            at = mark + 1;
            if byte == b',' {
                break;
            }
            if byte != closer {
                return fail(bytes, mark, Cause::Comma);
            }
            depth -= 1;
            let word = &mut objects[depth / 64];
            closer = if *word & 1 == 1 { b'}' } else { b']' };
            *word >>= 1;
        }
        if closer == b'}' {
            at = key(bytes, at)?;
        }
    }
}

/// Reads a key and its colon.
#[inline(always)]
fn key(bytes: &mut [u8], at: usize) -> ScanResult {
    match next_token(bytes, at) {
        (at, b'"') => colon(bytes, quoted(bytes, at)?),
        (at, _) => fail(bytes, at, Cause::Key),
    }
}

#[inline(always)]
fn colon(bytes: &mut [u8], at: usize) -> ScanResult {
    if bytes.get(at) == Some(&b':') {
        return Ok(at + 1);
    }
    match next_token(bytes, at) {
        (at, b':') => Ok(at + 1),
        (at, _) => fail(bytes, at, Cause::Colon),
    }
}

/// Reads the string whose quote is at `at`.
#[inline(always)]
fn quoted(bytes: &[u8], at: usize) -> ScanResult {
    string::end::<true>(bytes, at + 1).or_else(|at| {
        fail(bytes, at, if bytes.get(at) == Some(&b'\\') { Cause::Escape } else { Cause::Control })
    })
}

/// Reads a number, from after its sign.
#[inline(always)]
fn number(bytes: &[u8], mut at: usize) -> ScanResult {
    at = if bytes.get(at) == Some(&b'0') { at + 1 } else { digits(bytes, at)? };
    if bytes.get(at) == Some(&b'.') {
        at = digits(bytes, at + 1)?;
    }
    if let Some(b'e' | b'E') = bytes.get(at) {
        let signed = matches!(bytes.get(at + 1), Some(b'+' | b'-'));
        at = digits(bytes, at + 1 + usize::from(signed))?;
    }
    Ok(at)
}

#[inline(always)]
fn digits(bytes: &[u8], start: usize) -> ScanResult {
    let mut at = start;
    while bytes.get(at).is_some_and(u8::is_ascii_digit) {
        at += 1;
    }
    if at == start { fail(bytes, at, Cause::Digit) } else { Ok(at) }
}

/// The index and value of the next byte that is not whitespace. The value is 0 at the end of input.
/// Line breaks on the way are overwritten with spaces.
#[inline(always)]
fn next_token(bytes: &mut [u8], at: usize) -> (usize, u8) {
    if let Some(&byte @ b'!'..) = bytes.get(at) {
        return (at, byte);
    }
    skip_whitespace(bytes, at)
}

#[cold]
fn skip_whitespace(bytes: &mut [u8], mut at: usize) -> (usize, u8) {
    while let Some(byte) = bytes.get_mut(at) {
        match *byte {
            b' ' | b'\t' => {}
            b'\r' | b'\n' => *byte = b' ',
            _ => return (at, *byte),
        }
        at += 1;
    }
    (at, 0)
}
