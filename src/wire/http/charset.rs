//! The bytes that HTTP allows in a token and in a header's value, for text that httparse does not
//! read: chunk extensions, trailers, envelopes, and names from a tool's schema.

/// Whether `word` can be a method or a header's name.
pub fn is_token(word: &[u8]) -> bool {
    let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    !word.is_empty() && word.iter().all(allowed)
}

/// Whether a header's value may hold `byte`: any but a control character, apart from a tab.
pub fn is_value_byte(byte: u8) -> bool {
    byte == b'\t' || !byte.is_ascii_control()
}
