//! Crossing and decoding JSON strings, where nearly all the bytes of a large message are.
//! UTF-8 is not checked here.

use wide::u8x16;

/// The index after the closing quote of the string whose text begins at `at`. With `CHECK`,
/// a control character or a bad escape is an error at its index; without, only running out is.
#[inline(always)]
pub fn end<const CHECK: bool>(bytes: &[u8], mut at: usize) -> Result<usize, usize> {
    // Most strings are short and have no escape.
    for _ in 0..3 {
        let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) else { break };
        let stops = stops::<CHECK>(u8x16::new(*chunk)).to_bitmask();
        if stops != 0 {
            at += stops.trailing_zeros() as usize;
            if bytes[at] == b'"' {
                return Ok(at + 1);
            }
            break;
        }
        at += 16;
    }
    by_blocks::<CHECK>(bytes, at)
}

#[inline(always)]
fn is(lanes: u8x16, byte: u8) -> u8x16 {
    lanes.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
fn within(lanes: u8x16, low: u8, high: u8) -> u8x16 {
    let offset = lanes - u8x16::splat(low);
    offset.min(u8x16::splat(high - low)).simd_eq(offset)
}

/// The lanes that are not plain text.
#[inline(always)]
fn stops<const CHECK: bool>(lanes: u8x16) -> u8x16 {
    let marks = is(lanes, b'"') | is(lanes, b'\\');
    if CHECK { marks | within(lanes, 0, 0x1f) } else { marks }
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
    fn any(self, test: impl Fn(u8x16) -> u8x16) -> bool {
        let [a, b, c, d] = self.0;
        (test(a) | test(b) | test(c) | test(d)).any()
    }

    /// One bit a byte, the first byte lowest.
    #[inline(always)]
    fn mask(self, test: impl Fn(u8x16) -> u8x16) -> u64 {
        let bits = |i: usize| u64::from(test(self.0[i]).to_bitmask()) << (16 * i);
        bits(0) | bits(1) | bits(2) | bits(3)
    }
}

#[inline(never)]
fn by_blocks<const CHECK: bool>(bytes: &[u8], mut at: usize) -> Result<usize, usize> {
    // 1 when the block before ended in a backslash that escapes this block's first byte.
    let mut carry = 0;
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let block = Block::load(chunk);
        if carry == 0 && !block.any(stops::<CHECK>) {
            at += 64;
            continue;
        }
        let backslashes = block.mask(|lanes| is(lanes, b'\\'));
        let quotes = block.mask(|lanes| is(lanes, b'"'));
        let (escaped, next_carry) = escaped(backslashes, carry);
        let closing = quotes & !escaped;
        if CHECK {
            let inside = closing.wrapping_sub(1) & !closing;
            let letters = escaped & inside & !(backslashes | quotes);
            if block.mask(|lanes| within(lanes, 0, 0x1f)) & inside != 0
                || !escapes_hold(block, letters, &bytes[at..])
            {
                break;
            }
        }
        if closing != 0 {
            return Ok(at + closing.trailing_zeros() as usize + 1);
        }
        carry = next_carry;
        at += 64;
    }
    // The last few bytes, or a block with a fault whose place is wanted.
    by_bytes::<CHECK>(bytes, at - carry as usize)
}

/// The bytes that a backslash escapes, and whether the next block's first is one.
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

/// Whether each of `letters`, the bytes after a backslash, begins a valid escape. The block is
/// the start of `bytes`. The commonest kinds are struck off first.
#[inline(always)]
fn escapes_hold(block: Block, mut letters: u64, bytes: &[u8]) -> bool {
    if letters == 0 {
        return true;
    }
    letters &= !block.mask(|lanes| is(lanes, b'n') | is(lanes, b't') | is(lanes, b'r'));
    if letters == 0 {
        return true;
    }
    let hex = block
        .mask(|lanes| within(lanes, b'0', b'9') | within(lanes | u8x16::splat(0x20), b'a', b'f'));
    letters &= !(block.mask(|lanes| is(lanes, b'u')) & hex >> 1 & hex >> 2 & hex >> 3 & hex >> 4);
    // Left are the rare letters, and a `\u` whose digits reach into the next block.
    while letters != 0 {
        if escape_len(&bytes[letters.trailing_zeros() as usize..]).is_none() {
            return false;
        }
        letters &= letters - 1;
    }
    true
}

/// The length of the escape that `rest` begins with, its backslash being already taken.
#[inline]
fn escape_len(rest: &[u8]) -> Option<usize> {
    match rest {
        [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(1),
        [b'u', digits @ ..] if digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => Some(5),
        _ => None,
    }
}

fn by_bytes<const CHECK: bool>(bytes: &[u8], mut at: usize) -> Result<usize, usize> {
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => return Ok(at + 1),
            b'\\' if CHECK => at += 1 + escape_len(&bytes[at + 1..]).ok_or(at)?,
            b'\\' => at += 2,
            ..0x20 if CHECK => return Err(at),
            _ => at += 1,
        }
    }
    Err(bytes.len())
}

/// Takes one escape off `rest`, which begins after the backslash. A lone surrogate, like
/// anything invalid, reads as U+FFFD.
pub fn unescape(rest: &mut &[u8]) -> char {
    match rest.split_off_first() {
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{c}',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(&byte @ (b'"' | b'\\' | b'/')) => byte.into(),
        Some(b'u') => code_point(rest).unwrap_or(char::REPLACEMENT_CHARACTER),
        _ => char::REPLACEMENT_CHARACTER,
    }
}

fn code_point(rest: &mut &[u8]) -> Option<char> {
    let unit = |digits: &[u8]| {
        digits.get(..4)?.iter().try_fold(0, |sum, &d| Some(sum << 4 | char::from(d).to_digit(16)?))
    };
    let first = unit(rest)?;
    *rest = &rest[4..];
    if !(0xd800..0xdc00).contains(&first) {
        return char::from_u32(first);
    }
    let second = unit(rest.strip_prefix(b"\\u")?).filter(|low| (0xdc00..0xe000).contains(low))?;
    *rest = &rest[6..];
    char::from_u32(0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00))
}

/// The characters of a string's text, decoded without allocating.
pub struct Chars<'a>(&'a [u8]);

impl<'a> Chars<'a> {
    pub fn new(text: &'a [u8]) -> Chars<'a> {
        Chars(text)
    }
}

impl Iterator for Chars<'_> {
    type Item = char;

    fn next(&mut self) -> Option<char> {
        let (&first, rest) = self.0.split_first()?;
        if first.is_ascii() {
            self.0 = rest;
            return Some(if first == b'\\' { unescape(&mut self.0) } else { first.into() });
        }
        let (encoded, rest) = self.0.split_at(self.0.len().min(first.leading_ones() as usize));
        self.0 = rest;
        str::from_utf8(encoded).map_or(Some(char::REPLACEMENT_CHARACTER), |c| c.chars().next())
    }
}
