//! A child's stderr, which is always drained, and logged under its server's name.

use crate::reactor::io::{Buffers, Pipe, Read};

/// A longer line is logged in pieces.
const MAX_LINE: usize = 8 * 1024;
/// Enough reads to empty a pipe.
const LAST_BUDGET: usize = 64;

#[derive(Default)]
pub struct StderrLog {
    pipe: Option<Pipe>,
    unfinished: Vec<u8>,
}

impl StderrLog {
    pub fn new(pipe: Pipe) -> StderrLog {
        StderrLog { pipe: Some(pipe), unfinished: Vec::new() }
    }

    /// Reads once. Returns whether there may be more.
    pub fn read(&mut self, server: &str, buffers: &mut Buffers) -> bool {
        let Some(pipe) = &mut self.pipe else { return false };
        let mut text = buffers.take();
        text.extend(std::mem::take(&mut self.unfinished));
        let read = pipe.read(&mut text);
        let whole = memchr::memrchr(b'\n', &text).map_or(0, |last| last + 1);
        let (lines, rest) = text.split_at(whole + (text.len() - whole) / MAX_LINE * MAX_LINE);
        let lines = lines.split(|&byte| byte == b'\n').flat_map(|line| line.chunks(MAX_LINE));
        lines.for_each(|line| log_line(server, line));
        self.unfinished = rest.to_vec();
        buffers.give(&mut text);
        if read == Read::End {
            self.pipe = None;
        }
        read == Read::More
    }

    /// Logs all that a child wrote before it exited.
    pub fn finish(mut self, server: &str, buffers: &mut Buffers) {
        let _ = (0..LAST_BUDGET).all(|_| self.read(server, buffers));
        log_line(server, &self.unfinished);
    }
}

fn log_line(server: &str, line: &[u8]) {
    if !line.trim_ascii().is_empty() {
        log::info!("server {server:?}: stderr: {}", String::from_utf8_lossy(line.trim_ascii_end()));
    }
}
