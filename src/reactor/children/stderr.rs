//! A child's stderr, which is always drained, and logged under its server's name. In the daemon it
//! is kept for the child's clients too.

use crate::observe::WARNING_PREFIX;
use crate::reactor::io::{Buffers, MAX_AFTER_EXIT, Pipe, Read};
use crate::reactor::turn::Turn;

/// A longer line is logged in pieces.
const MAX_LINE: usize = 8 * 1024;
/// Of what is unread when a child exits, this many lines are logged: the last, which say why.
const LAST_LINES: usize = 4096;
/// How much of its end a client is told, when a child does not start.
const LAST_WORDS: usize = 4096;

#[derive(Default)]
pub struct StderrLog {
    pipe: Option<Pipe>,
    /// What has been read, and how much of that has been logged.
    text: Vec<u8>,
    logged: usize,
    for_clients: Option<Box<ForClients>>,
}

/// Whole lines, each with its newline.
#[derive(Default)]
struct ForClients {
    untaken: Vec<u8>,
    last: Vec<u8>,
}

impl ForClients {
    fn add(&mut self, line: &[u8]) {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        for text in [&mut self.untaken, &mut self.last] {
            text.extend_from_slice(line);
            text.push(b'\n');
        }
        if self.last.len() > 4 * LAST_WORDS {
            self.last.drain(..self.last.len() - LAST_WORDS);
        }
    }

    fn last_words(&self) -> String {
        let end = &self.last[self.last.len().saturating_sub(LAST_WORDS)..];
        String::from_utf8_lossy(end).trim().to_owned()
    }
}

impl StderrLog {
    pub fn new(pipe: Pipe, is_for_clients: bool) -> StderrLog {
        let for_clients = is_for_clients.then(Box::default);
        StderrLog { pipe: Some(pipe), for_clients, ..StderrLog::default() }
    }

    /// The lines for its clients that have been read since this was last asked.
    pub fn take(&mut self) -> Vec<u8> {
        self.for_clients.as_mut().map(|kept| std::mem::take(&mut kept.untaken)).unwrap_or_default()
    }

    /// Logs lines for one allowance. Returns whether there may be more.
    pub fn read(&mut self, server: &str, turn: &mut Turn) -> bool {
        let (allowance, mut readable) = (turn.allowance(), true);
        while !turn.is_spent(allowance) {
            if let Some(line) = self.next_line() {
                turn.spend(line.len());
                log_line(server, line);
            } else if readable {
                readable = self.read_once(&mut turn.buffers);
            } else {
                // A quiet child holds only its unfinished line.
                let rest = self.text[std::mem::take(&mut self.logged)..].to_vec();
                turn.buffers.give(&mut std::mem::replace(&mut self.text, rest));
                return false;
            }
        }
        true
    }

    /// Logs what a child wrote before it exited. Returns the end of that, if it is for its clients.
    pub fn finish(mut self, server: &str, buffers: &mut Buffers) -> String {
        while self.text.len() < MAX_AFTER_EXIT && self.read_once(buffers) {}
        let unread = &self.text[self.logged..];
        if let Some(len) = memchr::memrchr_iter(b'\n', unread).nth(LAST_LINES) {
            log::info!("server {server:?}: skipped {len} bytes of stderr from a child that ended");
            self.logged += len;
        }
        while let Some(line) = self.next_line() {
            log_line(server, line);
        }
        log_line(server, &self.text[self.logged..]);
        self.for_clients.iter_mut().for_each(|kept| kept.add(&self.text[self.logged..]));
        buffers.give(&mut self.text);
        self.for_clients.map(|kept| kept.last_words()).unwrap_or_default()
    }

    fn next_line(&mut self) -> Option<&[u8]> {
        let unread = &self.text[self.logged..];
        let line = &unread[..unread.len().min(MAX_LINE)];
        let len = memchr::memchr(b'\n', line).map(|newline| newline + 1);
        let len = len.or((line.len() == MAX_LINE).then_some(MAX_LINE))?;
        self.logged += len;
        self.for_clients.iter_mut().for_each(|kept| kept.add(&line[..len]));
        Some(&line[..len])
    }

    /// Returns whether there may be more.
    fn read_once(&mut self, buffers: &mut Buffers) -> bool {
        let Some(pipe) = &mut self.pipe else { return false };
        self.text.drain(..std::mem::take(&mut self.logged));
        buffers.reserve(&mut self.text, MAX_LINE);
        let read = pipe.read(&mut self.text);
        if read == Read::End {
            self.pipe = None;
        }
        read == Read::More
    }
}

fn log_line(server: &str, line: &[u8]) {
    let warning = line.strip_prefix(WARNING_PREFIX.as_bytes());
    let level = if warning.is_some() { log::Level::Warn } else { log::Level::Info };
    let line = warning.unwrap_or(line).trim_ascii_end();
    if !line.is_empty() {
        log::log!(level, "server {server:?}: stderr: {}", String::from_utf8_lossy(line));
    }
}
