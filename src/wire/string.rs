//! Finds the end of a JSON string with vector instructions, since strings hold nearly all the bytes
//! of a large message. It can check escapes and control characters, but never checks UTF-8.

use std::num::NonZeroU16;

use wide::u8x16;

use super::simd::{is, letter, within};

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
    let at = next_stop::<CHECK>(bytes, at);
    if bytes.get(at) == Some(&b'"') { Ok(at + 1) } else { with_escapes::<CHECK>(bytes, at) }
}

/// The index of the first byte from `at` that is not plain text, or else the length.
#[inline(always)]
fn next_stop<const CHECK: bool>(bytes: &[u8], at: usize) -> usize {
    let find = |chunk| stops::<CHECK>(u8x16::new(chunk)).to_bitmask();
    let mut rest = skip_plain_blocks::<CHECK>(bytes.get(at..).unwrap_or_default());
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
fn skip_plain_blocks<const CHECK: bool>(mut rest: &[u8]) -> &[u8] {
    while let Some((block, after)) = rest.split_first_chunk()
        && Block::load(block).is_plain::<CHECK>()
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

#[derive(Clone, Copy)]
struct Block([u8x16; 4]);

impl Block {
    #[inline(always)]
    fn load(bytes: &[u8; 64]) -> Block {
        let (chunks, _) = bytes.as_chunks();
        Block([0, 1, 2, 3].map(|i| u8x16::new(chunks[i])))
    }

    #[inline(always)]
    fn is_plain<const CHECK: bool>(self) -> bool {
        let [a, b, c, d] = self.0;
        let any = |byte| is(a, byte) | is(b, byte) | is(c, byte) | is(d, byte);
        let others = if CHECK { within(self.min_bytes(FLIP), 0, 0x20) } else { any(b'"') };
        !(any(b'\\') | others).any()
    }

    /// The minimum of each lane over the block's four vectors, after XOR with `flip`.
    #[inline(always)]
    fn min_bytes(self, flip: u8x16) -> u8x16 {
        let [a, b, c, d] = self.0;
        (a ^ flip).min(b ^ flip).min(c ^ flip).min(d ^ flip)
    }

    /// A mask of the bytes that pass `test`. The first byte is the lowest bit.
    #[inline(always)]
    fn mask(self, test: impl Fn(u8x16) -> u8x16) -> u64 {
        let bits = |i: usize| u64::from(test(self.0[i]).to_bitmask()) << (16 * i);
        bits(0) | bits(1) | bits(2) | bits(3)
    }
}

/// Reads the rest of a string 64 bytes at a time, so that many escapes do not cost a branch each.
#[inline(never)]
fn with_escapes<const CHECK: bool>(bytes: &[u8], at: usize) -> Result<usize, usize> {
    let mut rest = bytes.get(at..).unwrap_or_default();
    // 1 when the block before ended in a backslash that escapes this block's first byte.
    let mut carry = 0;
    while let Some((chunk, after)) = rest.split_first_chunk() {
        let block = Block::load(chunk);
        let backslashes = block.mask(|lanes| is(lanes, b'\\'));
        let quotes = block.mask(|lanes| is(lanes, b'"'));
        let (escaped, next_carry) = escaped(backslashes, carry);
        let closing = quotes & !escaped;
        if CHECK {
            let inside = closing.wrapping_sub(1) & !closing;
            let controls = |lanes| within(lanes, 0, 0x1f);
            if controls(block.min_bytes(u8x16::ZERO)).any() && block.mask(controls) & inside != 0
                || !escapes_are_valid(block, escaped & inside & !(backslashes | quotes), rest)
            {
                break;
            }
        }
        if closing != 0 {
            return Ok(bytes.len() - rest.len() + closing.trailing_zeros() as usize + 1);
        }
        (rest, carry) = (after, next_carry);
        if backslashes == 0 {
            rest = skip_plain_blocks::<CHECK>(rest);
        }
    }
    // Go from stop to stop through the last few bytes, or through a block that has an error, to
    // find its exact index.
    let mut at = bytes.len() - rest.len() - carry as usize;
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

/// Whether every byte in the mask `letters`, each of which follows a backslash, begins a valid
/// escape. `block` is the start of `bytes`. The commonest escapes are cleared from the mask first.
#[inline(always)]
fn escapes_are_valid(block: Block, mut letters: u64, bytes: &[u8]) -> bool {
    if letters == 0 {
        return true;
    }
    letters &= !block.mask(|lanes| is(lanes, b'n') | is(lanes, b't') | is(lanes, b'r'));
    if letters == 0 {
        return true;
    }
    let hex = block.mask(|lanes| within(lanes, b'0', b'9') | letter(lanes, b'f'));
    letters &= !(block.mask(|lanes| is(lanes, b'u')) & hex >> 1 & hex >> 2 & hex >> 3 & hex >> 4);
    // What remains is a rare letter, or a `\u` whose digits reach into the next block.
    while letters != 0 {
        if escape_len(&bytes[letters.trailing_zeros() as usize..]).is_none() {
            return false;
        }
        letters &= letters - 1;
    }
    true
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
