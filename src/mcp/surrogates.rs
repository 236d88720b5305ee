//! Half a surrogate pair in a JSON string. JavaScript writes one when it cuts a text within an emoji,
//! and strict parsers then refuse the whole document.

/// A copy with U+FFFD for each such escape, if there is any. No offset moves.
pub fn without_lone_surrogates(json: &[u8]) -> Option<Vec<u8>> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut repaired, mut next) = (None, 0);
    for at in memchr::memchr_iter(b'\\', json) {
        match unit(at) {
            _ if at < next => {}
            Some(0xD800..0xDC00) if matches!(unit(at + 6), Some(0xDC00..0xE000)) => next = at + 12,
            Some(0xD800..0xE000) => {
                let copy = repaired.get_or_insert_with(|| json.to_vec());
                copy[at..at + 6].copy_from_slice(br"\ufffd");
            }
            _ => next = at + 2,
        }
    }
    repaired
}
