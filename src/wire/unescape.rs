//! Decodes the text of JSON strings. Nothing here fails: what is invalid reads as U+FFFD.

/// Takes one escape, or a surrogate pair, off `rest`, which begins after the backslash.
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
