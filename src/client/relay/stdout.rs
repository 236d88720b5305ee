//! The relay's only writer of stdout. Frames from different threads never interleave.

use std::io::{self, Write};

use crate::mcp::jsonrpc;

/// A failure is ignored: if the reader has gone, stdin ends next.
pub fn emit(frame: &[u8]) {
    let _ = io::stdout().lock().write_all(&[frame, b"\n"].concat());
}

/// Sends `list_changed` for each list that `wanted` selects.
pub fn emit_list_changes(params: &str, wanted: impl Fn(&str) -> bool) {
    for list in ["tools", "prompts", "resources"].into_iter().filter(|list| wanted(list)) {
        let method = format!("notifications/{list}/list_changed");
        emit(&jsonrpc::notification(method, Some(params.as_bytes())));
    }
}
