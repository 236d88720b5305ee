//! A child's stderr, which is always drained, and logged under its server's name.

use super::Child;
use crate::reactor::io::Read;
use crate::reactor::{Ends, Source};
use crate::route::Id;

/// A longer line is logged in pieces.
const MAX_LINE: usize = 8 * 1024;
/// Enough reads to empty a pipe.
const LAST_BUDGET: usize = 64;

impl Ends {
    pub(in crate::reactor) fn read_stderr(&mut self, id: Id) {
        if self.read_stderr_once(id) {
            self.again.push(Source::Stderr(id));
        }
    }

    pub(super) fn read_last_stderr(&mut self, id: Id) {
        let _ = (0..LAST_BUDGET).all(|_| self.read_stderr_once(id));
        if let Some(child) = self.children.get(&id) {
            child.log(&child.complaint);
        }
    }

    /// Tells whether there may be more.
    fn read_stderr_once(&mut self, id: Id) -> bool {
        let Some(child) = self.children.get_mut(&id) else { return false };
        let Some(stderr) = &mut child.stderr else { return false };
        let mut text = self.buffers.take();
        text.extend(std::mem::take(&mut child.complaint));
        let read = stderr.read(&mut text);
        let whole = memchr::memrchr(b'\n', &text).map_or(0, |last| last + 1);
        let (lines, rest) = text.split_at(whole + (text.len() - whole) / MAX_LINE * MAX_LINE);
        lines
            .split(|&byte| byte == b'\n')
            .flat_map(|line| line.chunks(MAX_LINE))
            .for_each(|line| child.log(line));
        child.complaint = rest.to_vec();
        self.buffers.give(&mut text);
        if read == Read::End {
            child.stderr = None;
        }
        read == Read::More
    }
}

impl Child {
    fn log(&self, line: &[u8]) {
        if !line.trim_ascii().is_empty() {
            log::info!(
                "server {:?}: stderr: {}",
                self.server.name,
                String::from_utf8_lossy(line.trim_ascii_end())
            );
        }
    }
}
