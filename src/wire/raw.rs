//! Reads and edits JSON that was already validated, without building a tree. Whatever is not edited
//! keeps its exact bytes. On invalid JSON the results are meaningless, but it must never panic.

use std::borrow::Cow;
use std::iter;

use super::string;
use super::unescape::{Chars, unescape};

/// One JSON value, with no space around it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Raw<'a>(pub &'a [u8]);

impl std::fmt::Debug for Raw<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Raw({})", String::from_utf8_lossy(self.0))
    }
}

impl<'a> Raw<'a> {
    /// The value of the member named `key`, even if the name has escapes. The last of several wins,
    /// as it does in the parsers that children use.
    pub fn get(self, key: &str) -> Option<Raw<'a>> {
        self.members().filter(|(name, _)| name.is(key)).last().map(|(_, value)| value)
    }

    /// An object's keys, with their quotes, and values. Empty for any other type.
    pub fn members(self) -> impl Iterator<Item = (Raw<'a>, Raw<'a>)> {
        let mut rest = self.0.strip_prefix(b"{").unwrap_or_default();
        iter::from_fn(move || Some((next_value(&mut rest)?, next_value(&mut rest)?)))
    }

    /// An array's elements. Empty for any other type.
    pub fn elements(self) -> impl Iterator<Item = Raw<'a>> {
        let mut rest = self.0.strip_prefix(b"[").unwrap_or_default();
        iter::from_fn(move || next_value(&mut rest))
    }

    /// A string's text. A lone surrogate becomes U+FFFD.
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self.unquoted()? {
            Cow::Borrowed(bytes) => simdutf8::basic::from_utf8(bytes).ok().map(Cow::Borrowed),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
        }
    }

    /// The same as [`Raw::text`], but as bytes and so without the UTF-8 check.
    #[inline]
    pub fn unquoted(self) -> Option<Cow<'a, [u8]>> {
        let inner = self.inner()?;
        Some(if has_escape(inner) { Cow::Owned(decode(inner)) } else { Cow::Borrowed(inner) })
    }

    /// Whether this is a string with that text.
    #[inline]
    pub fn is(self, text: &str) -> bool {
        // An escape is always longer than what it stands for.
        self.inner().is_some_and(|inner| {
            if inner.len() > text.len() {
                Chars::new(inner).eq(text.chars())
            } else {
                inner == text.as_bytes() && !has_escape(inner)
            }
        })
    }

    #[inline]
    fn inner(self) -> Option<&'a [u8]> {
        self.0.strip_prefix(b"\"")?.strip_suffix(b"\"")
    }

    /// A number written with digits alone.
    #[inline]
    pub fn as_u64(self) -> Option<u64> {
        /// So many digits cannot overflow.
        const SAFE_DIGITS: usize = u64::MAX.ilog10() as usize;
        self.0.first()?;
        let (safe, rest) = self.0.split_at(self.0.len().min(SAFE_DIGITS));
        let value = |digit: &u8| digit.is_ascii_digit().then(|| u64::from(digit & 0xf));
        let sum = safe.iter().try_fold(0, |sum, digit| Some(sum * 10 + value(digit)?))?;
        rest.iter().try_fold(sum, |sum, digit| sum.checked_mul(10)?.checked_add(value(digit)?))
    }

    /// A whole number however a peer has respelt it: `7`, `7.0`, `7e0` or `"7"`.
    #[inline]
    pub fn as_whole_number(self) -> Option<u64> {
        self.as_u64().or_else(|| self.as_respelt_number())
    }

    #[cold]
    fn as_respelt_number(self) -> Option<u64> {
        /// Past this, a float stands for more than one whole number.
        const EXACT: f64 = (1u64 << 53) as f64;
        let number: f64 = str::from_utf8(self.inner().unwrap_or(self.0)).ok()?.parse().ok()?;
        ((0.0..EXACT).contains(&number) && number.fract() == 0.0).then_some(number as u64)
    }

    /// A number written with digits and perhaps a sign.
    pub fn as_i64(self) -> Option<i64> {
        match self.0 {
            [b'-', digits @ ..] => 0i64.checked_sub_unsigned(Raw(digits).as_u64()?),
            _ => self.as_u64()?.try_into().ok(),
        }
    }

    pub fn is_true(self) -> bool {
        self.0 == b"true"
    }

    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }

    pub fn is_object(self) -> bool {
        self.0.first() == Some(&b'{')
    }

    pub fn is_array(self) -> bool {
        self.0.first() == Some(&b'[')
    }

    pub fn is_string(self) -> bool {
        self.0.first() == Some(&b'"')
    }

    pub fn is_number(self) -> bool {
        matches!(self.0.first(), Some(b'-' | b'0'..=b'9'))
    }

    /// Whether this is an object or an array with nothing in it.
    pub fn is_empty(self) -> bool {
        matches!(self.0, [b'{' | b'[', rest @ ..] if matches!(rest.trim_ascii_start(), b"}" | b"]"))
    }

    /// A copy of this object with `changes` applied. `Some` replaces a member in place or appends
    /// it, and `None` removes it. A changed key that was there twice is left at most once.
    pub fn edit(self, changes: &[(&str, Option<&[u8]>)]) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.0.len() + 64);
        out.push(b'{');
        let mut put = |key: &[u8], value: &[u8]| {
            if out.len() > 1 {
                out.push(b',');
            }
            out.extend_from_slice(key);
            out.push(b':');
            out.extend_from_slice(value);
        };
        let mut pending = smallvec::SmallVec::<[_; 8]>::from_slice(changes);
        for (key, value) in self.members() {
            let value = match pending.iter_mut().find(|(name, _)| key.is(name)) {
                Some((_, change)) => change.take(),
                None => Some(value.0),
            };
            if let Some(value) = value {
                put(key.0, value);
            }
        }
        for (name, change) in pending {
            if let Some(value) = change {
                put(quote(name).as_bytes(), value);
            }
        }
        out.push(b'}');
        out
    }
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[inline]
fn has_escape(inner: &[u8]) -> bool {
    inner.contains(&b'\\')
}

fn decode(mut rest: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(rest.len());
    while let Some(at) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..at]);
        rest = &rest[at + 1..];
        out.extend_from_slice(unescape(&mut rest).encode_utf8(&mut [0; 4]).as_bytes());
    }
    out.extend_from_slice(rest);
    out
}

/// Takes the next key or value off the inside of an object or array.
fn next_value<'a>(rest: &mut &'a [u8]) -> Option<Raw<'a>> {
    let is_separator = |byte: &u8| matches!(byte, 0..=b' ' | b',' | b':');
    let bytes = &rest[rest.iter().position(|byte| !is_separator(byte))?..];
    let len = match bytes[0] {
        b'}' | b']' => return None,
        b'"' => string::end::<false>(bytes, 1).ok()?,
        b'{' | b'[' => nested_len(bytes)?,
        _ => bytes.iter().position(|byte| is_separator(byte) || matches!(byte, b'}' | b']'))?,
    };
    *rest = &bytes[len..];
    Some(Raw(&bytes[..len]))
}

/// The length of the object or array that `bytes` begins with.
pub(super) fn nested_len(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (1, 1usize);
    while depth > 0 {
        let byte = *bytes.get(at)?;
        at += 1;
        match byte {
            b'"' => at = string::end::<false>(bytes, at).ok()?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Some(at)
}
