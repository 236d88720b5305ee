//! The mark on a handshake or a list that only stands in for a server's own, as during a login.
//! It is in `_meta`, so it passes through `connect` to a gateway that would keep the result.

use crate::wire::Raw;

const KEY: &str = "standpipe/provisional";

/// `result` must have no `_meta`.
pub fn mark(result: &[u8]) -> Vec<u8> {
    Raw(result).edit(&[("_meta", Some(format!(r#"{{"{KEY}":true}}"#).as_bytes()))])
}

pub fn is_marked(result: Raw) -> bool {
    result.get("_meta").and_then(|meta| meta.get(KEY)).is_some_and(Raw::is_true)
}
