//! Makes a message of what the scan refuses and an official SDK reads. It works on a copy, in a few
//! passes, so it is only for what has failed the scan.

use std::borrow::Cow;
use std::{fmt, iter};

use serde::de::IgnoredAny;

use super::keys::{self, Table};
use super::scan::MAX_DEPTH;
use super::{Field, Fields, OwnedMessage, Raw, ScanError, scan, string};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Repair {
    Utf8,
    NotFinite,
    Duplicate,
    ResultAndError,
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Repair::Utf8 => "a message has invalid UTF-8, which becomes U+FFFD",
            Repair::NotFinite => "a message has NaN or Infinity, which becomes null",
            Repair::Duplicate => "a message gives a key twice, and the last counts",
            Repair::ResultAndError => "a reply has both a result and an error, and one is cut",
        })
    }
}

/// A server's message, and what had to be changed in it. The error is about what is wrong still.
#[cold]
pub fn mend(bytes: &[u8]) -> Result<(OwnedMessage, Vec<Repair>), ScanError> {
    let text = String::from_utf8_lossy(bytes.trim_ascii());
    let mut repairs = Vec::from_iter(matches!(text, Cow::Owned(_)).then_some(Repair::Utf8));
    let mut bytes = text.into_owned().into_bytes();
    let mut apply = |repair, edited: Option<Vec<u8>>, bytes: &mut Vec<u8>| {
        if let Some(edited) = edited {
            *bytes = edited;
            repairs.push(repair);
        }
    };
    apply(Repair::NotFinite, with_finite_numbers(&bytes), &mut bytes);
    // What follows reads the JSON loosely, and must not make a message of one that is broken.
    if serde_json::from_slice::<IgnoredAny>(&bytes).is_err() {
        return OwnedMessage::scan(bytes).map(|message| (message, repairs));
    }
    apply(Repair::Duplicate, without_duplicates(Raw(&bytes), keys::TOP), &mut bytes);
    apply(Repair::ResultAndError, with_one_outcome(Raw(&bytes)), &mut bytes);
    Ok((scan_at_any_depth(bytes)?, repairs))
}

/// The index of each byte that is not part of a string.
fn outside_strings(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let mut next = 0;
    iter::from_fn(move || {
        while *bytes.get(next)? == b'"' {
            next = string::end::<false>(bytes, next + 1).ok()?;
        }
        next += 1;
        Some(next - 1)
    })
}

/// Python's `json` writes these words. Both SDKs write null for the numbers that they stand for.
fn with_finite_numbers(bytes: &[u8]) -> Option<Vec<u8>> {
    const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    let (mut out, mut copied) = (Vec::new(), 0);
    for at in outside_strings(bytes) {
        if let Some(word) = WORDS.iter().find(|word| at >= copied && bytes[at..].starts_with(word))
        {
            out.extend_from_slice(&bytes[copied..at]);
            out.extend_from_slice(b"null");
            copied = at + word.len();
        }
    }
    (copied > 0).then(|| [&out, &bytes[copied..]].concat())
}

/// Leaves the last value of each routed key, as both SDKs do. Two ids that differ are left for the
/// scan to refuse: a server that pastes text into its JSON could be made to write the second.
fn without_duplicates(object: Raw, table: Table) -> Option<Vec<u8>> {
    let mut changes = Vec::new();
    for &(name, field) in table.iter().filter(|(_, field)| *field != Field::IsError) {
        let values = || object.members().filter(|(key, _)| key.is(name)).map(|(_, value)| value);
        let Some((earlier, last)) = values().enumerate().last() else { continue };
        if field == Field::Id && values().any(|id| id != last) {
            return None;
        }
        let inner = keys::inside(field).and_then(|table| without_duplicates(last, table));
        changes.extend(inner.or((earlier > 0).then(|| last.0.to_vec())).map(|value| (name, value)));
    }
    let changes: Vec<_> = changes.iter().map(|(name, value)| (*name, Some(&value[..]))).collect();
    (!changes.is_empty()).then(|| object.edit(&changes))
}

/// The Python SDK reads the error if that is an object, and otherwise the result.
fn with_one_outcome(reply: Raw) -> Option<Vec<u8>> {
    let error = reply.get("result").and(reply.get("error"))?;
    Some(reply.edit(&[(if error.is_object() { "result" } else { "error" }, None)]))
}

/// Scans valid JSON. A tool's result is only passed on, so it may nest past the scan's limit: its
/// members are found in a copy, in which what lies deeper is blank.
fn scan_at_any_depth(mut bytes: Vec<u8>) -> Result<OwnedMessage, ScanError> {
    if Raw(&bytes).get("result").and_then(|result| result.get("content")).is_none() {
        return OwnedMessage::scan(bytes);
    }
    bytes.iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')).for_each(|byte| *byte = b' ');
    let (mut shallow, mut depth, mut opened) = (bytes.clone(), 0, 0);
    for at in outside_strings(&bytes) {
        match bytes[at] {
            b'{' | b'[' => {
                depth += 1;
                if depth == MAX_DEPTH {
                    opened = at;
                }
            }
            b'}' | b']' => {
                if depth == MAX_DEPTH {
                    shallow[opened + 1..at].fill(b' ');
                }
                depth -= 1;
            }
            _ => {}
        }
    }
    let mut fields = Fields::default();
    scan(&mut shallow, &mut fields)?;
    Ok(OwnedMessage::scanned(bytes, fields))
}
