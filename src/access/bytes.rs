//! Reading the files that hold tokens, keys and secrets as editors save them.

/// A file's bytes, less the byte-order mark that some editors put first.
pub(super) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)
}
