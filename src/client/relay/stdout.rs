//! The relay's only writer of stdout. Frames from different threads never interleave.

use std::io::{self, Write};

use crate::mcp::jsonrpc;

/// Waits for the reader, and so holds back the stream that the frame came on.
/// A failure is ignored: if the reader has gone, stdin ends next.
pub fn emit(frame: &[u8]) {
    let mut stdout = io::stdout().lock();
    let _ = stdout.write_all(frame).and_then(|()| stdout.write_all(b"\n"));
}

/// Sends `list_changed` for each list that `wanted` selects.
pub fn emit_list_changes(params: &str, wanted: impl Fn(&str) -> bool) {
    for list in ["tools", "prompts", "resources"].into_iter().filter(|list| wanted(list)) {
        let method = format!("notifications/{list}/list_changed");
        emit(&jsonrpc::notification(method, Some(params.as_bytes())));
    }
}
