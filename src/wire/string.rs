//! Finds the end of a JSON string with vector instructions, since strings hold nearly all the bytes
//! of a large message. It can check escapes and control characters, but never checks UTF-8.

use std::num::NonZeroU16;

use wide::u8x16;

use super::simd::{is, within};
use crate::sys::vectors::{Block, Job, Portable, run_widest};

/// With fewer bytes than this left in the message, wider vectors would not repay the call.
const WIDE: usize = 512;

/// The index after the closing quote of the string whose text begins at `at`. A string that never
/// ends is an error. With `CHECK`, so is a control character or a bad escape, at its index.
#[inline(always)]
pub fn end<const CHECK: bool>(bytes: &[u8], at: usize) -> Result<usize, usize> {
    short::<CHECK>(bytes, at).map_or_else(|| long::<CHECK>(bytes, at), Ok)
}

/// The fast path of [`end`], for a string of under 16 bytes with no escape. `None` for any other.
#[inline(always)]
pub fn short<const CHECK: bool>(bytes: &[u8], at: usize) -> Option<usize> {
    let chunk = bytes.get(at..)?.first_chunk()?;
    let stops = NonZeroU16::new(stops::<CHECK>(u8x16::new(*chunk)).to_bitmask() as u16)?;
    let len = stops.trailing_zeros() as usize;
    (chunk[len] == b'"').then_some(at + len + 1)
}

#[inline(never)]
fn long<const CHECK: bool>(bytes: &[u8], at: usize) -> Result<usize, usize> {
    if bytes.len() >= at + WIDE {
        return run_widest(Search::<CHECK> { bytes, at });
    }
    let plain = skip_plain_blocks::<Portable, CHECK>(bytes.get(at..).unwrap_or_default());
    let at = next_stop::<CHECK>(bytes, bytes.len() - plain.len());
    if bytes.get(at) == Some(&b'"') { Ok(at + 1) } else { short_with_escapes::<CHECK>(bytes, at) }
}

#[inline(never)]
fn short_with_escapes<const CHECK: bool>(bytes: &[u8], at: usize) -> Result<usize, usize> {
    Search::<CHECK> { bytes, at }.run::<Portable>()
}

/// The index of the first byte from `at` that is not plain text, or else the length.
#[inline(always)]
fn next_stop<const CHECK: bool>(bytes: &[u8], at: usize) -> usize {
    let find = |chunk| stops::<CHECK>(u8x16::new(chunk)).to_bitmask();
    let mut rest = bytes.get(at..).unwrap_or_default();
    let stops = loop {
        let Some((chunk, after)) = rest.split_first_chunk() else {
            // Fewer than 16 bytes are left. Load the last 16, and shift out those already searched.
            let last = bytes.last_chunk().copied().unwrap_or_else(|| padded(bytes));
            break (find(last) | 1 << 16) >> (16 - rest.len());
        };
        match find(*chunk) {
            0 => rest = after,
            stops => break stops,
        }
    };
    bytes.len() - rest.len() + stops.trailing_zeros() as usize
}

#[cold]
fn padded(short: &[u8]) -> [u8; 16] {
    let mut chunk = [0; 16];
    chunk[16 - short.len()..].copy_from_slice(short);
    chunk
}

#[inline(always)]
fn skip_plain_blocks<B: Block, const CHECK: bool>(mut rest: &[u8]) -> &[u8] {
    while let Some((block, after)) = rest.split_first_chunk()
        && !B::load(block).has_any::<CHECK>(*b"\"\\")
    {
        rest = after;
    }
    rest
}

/// Flipping this bit moves the quote next to the control characters, so one test finds both.
const FLIP: u8x16 = u8x16::new([b'"' ^ 0x20; 16]);

/// The lanes that hold a backslash, a quote or, with `CHECK`, a control character.
#[inline(always)]
fn stops<const CHECK: bool>(lanes: u8x16) -> u8x16 {
    is(lanes, b'\\') | if CHECK { within(lanes ^ FLIP, 0, 0x20) } else { is(lanes, b'"') }
}

/// Reads the rest of a string 64 bytes at a time, so that many escapes do not cost a branch each.
#[derive(Clone, Copy)]
struct Search<'a, const CHECK: bool> {
    bytes: &'a [u8],
    at: usize,
}

impl<const CHECK: bool> Job for Search<'_, CHECK> {
    type Output = Result<usize, usize>;

    #[inline(always)]
    fn run<B: Block>(self) -> Result<usize, usize> {
        let Search { bytes, at } = self;
        let mut rest = bytes.get(at..).unwrap_or_default();
        // What an escape that began in the block before needs of this one: `carry` is 1 if the first
        // byte is its letter, and `owed` is a mask of the digits that its `\u` still lacks.
        let (mut carry, mut owed) = (0, 0);
        while let Some((chunk, after)) = rest.split_first_chunk() {
            let block = B::load(chunk);
            let (backslashes, quotes) = (block.among(*b"\\"), block.among(*b"\""));
            let (escaped, next_carry) = escaped(backslashes, carry);
            let (faults, next_owed) =
                if CHECK { faults(block, escaped & !(backslashes | quotes), owed) } else { (0, 0) };
            let closing = quotes & !escaped;
            if closing | faults != 0 {
                let end = closing.trailing_zeros();
                if faults.trailing_zeros() > end {
                    return Ok(bytes.len() - rest.len() + end as usize + 1);
                }
                break;
            }
            (rest, carry, owed) = (after, next_carry, next_owed);
            if backslashes == 0 {
                rest = skip_plain_blocks::<B, CHECK>(rest);
            }
        }
        let begun =
            if owed == 0 { carry as usize } else { r"\u0000".len() - owed.count_ones() as usize };
        by_stops::<CHECK>(bytes, bytes.len() - rest.len() - begun)
    }
}

/// Goes from stop to stop through the last few bytes, or through a block that has an error, to find
/// its exact index.
#[inline(never)]
fn by_stops<const CHECK: bool>(bytes: &[u8], mut at: usize) -> Result<usize, usize> {
    loop {
        at = next_stop::<CHECK>(bytes, at);
        match bytes.get(at) {
            Some(b'"') => return Ok(at + 1),
            Some(b'\\') if CHECK => at += 1 + escape_len(&bytes[at + 1..]).ok_or(at)?,
            Some(b'\\') => at += 2,
            _ => return Err(at),
        }
    }
}

/// A mask of the bytes that a backslash escapes, and 1 if the next block's first byte is escaped.
#[inline(always)]
fn escaped(backslashes: u64, carry: u64) -> (u64, u64) {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    // In a run of backslashes every second one escapes, so what matters is whether the run
    // starts on an even bit. Adding its first bit to a run clears it, which picks those out.
    let runs = backslashes & !carry;
    let starts = runs & !(runs << 1);
    let odd_runs = runs & runs.wrapping_add(starts & EVEN);
    let escaping = (runs & EVEN) ^ odd_runs;
    (escaping << 1 | carry, escaping >> 63)
}

/// A mask of the bytes that no string may have where they stand, and the digits that the next block
/// owes. `letters` are the bytes that follow a backslash, less quotes and backslashes.
#[inline(always)]
fn faults(block: impl Block, letters: u64, owed: u64) -> (u64, u64) {
    let mut faults = block.controls();
    if letters | owed == 0 {
        return (faults, 0);
    }
    let unknown = letters & !block.among_distinct(*b"/fnrtu");
    if unknown != 0 {
        faults |= unknown & !block.among(*b"b");
    }
    // The product marks the four bytes after each `u`. Where two such runs overlap, the second's
    // backslash lies in the first and below any carry, so that it is found to be no digit.
    let marked = u128::from(letters & block.among(*b"u")) * 0b11110;
    let digits = marked as u64 | owed;
    if digits != 0 {
        faults |= digits & !block.hex_digits();
    }
    (faults, (marked >> 64) as u64)
}

/// The length of the escape that `rest` begins with, not counting the backslash before it.
#[inline]
fn escape_len(rest: &[u8]) -> Option<usize> {
    match rest {
        [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(1),
        [b'u', digits @ ..] if digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => Some(5),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::vectors::run_each;

    #[test]
    fn every_kind_of_block_ends_a_string_where_going_from_stop_to_stop_does() {
        let long = "x".repeat(70);
        let good = ["text, ", "é", r"\\", r#"\""#, r"\n\f", r"\/", r"\b", r"\u00e9", &long];
        let last = ["\"", "\n", r"\x", r"\u00g9", r"\u1\u1234", r#"\u12""#, r"\u", "\\", ""];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..6000 {
            let mut pieces = || {
                let count = random.usize(..40);
                (0..count).map(|_| good[random.usize(..good.len())]).collect::<String>()
            };
            let text = [pieces(), pieces()].join(last[random.usize(..last.len())]);
            let bytes = text.as_bytes();
            for found in run_each(Search::<true> { bytes, at: 0 }) {
                assert_eq!(found, by_stops::<true>(bytes, 0), "{text}");
            }
            for found in run_each(Search::<false> { bytes, at: 0 }) {
                assert_eq!(found.ok(), by_stops::<false>(bytes, 0).ok(), "{text}");
            }
        }
    }
}
