//! Reading an event stream, and the pace at which a dropped one is reopened.

use std::collections::VecDeque;
use std::io::Read;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::miss;
use super::remote::Remote;
use crate::client::http::{CancelToken, Response};
use crate::mcp::Fault;
use crate::wire::sse::{Event, Parser};

pub struct Events {
    body: Box<dyn Read + Send>,
    parser: Parser,
    ready: VecDeque<Event>,
}

/// What outlives one connection of a stream.
#[derive(Default)]
pub struct Cursor {
    pub last_event: Option<String>,
    retry: Option<Duration>,
    failures: u32,
    resumed: Option<Instant>,
}

impl Events {
    pub fn new(reply: Response, remote: &Remote) -> Events {
        Events { body: reply.body, parser: Parser::new(remote.max_message), ready: VecDeque::new() }
    }

    /// The next event that has data. The stream's end is an error, worded for a call that waits.
    pub fn next(&mut self, cursor: &mut Cursor, remote: &Remote) -> Result<Event, Fault> {
        let mut piece = [0; 16 * 1024];
        loop {
            while let Some(mut event) = self.ready.pop_front() {
                if let Some(id) = event.id.take() {
                    cursor.last_event = Some(id).filter(|id| !id.is_empty());
                }
                if !event.data.trim_ascii().is_empty() {
                    return Ok(event);
                }
            }
            let len = self.body.read(&mut piece).map_err(|error| miss::cut(remote, error))?;
            if len == 0 {
                return Err(miss::cut(remote, "the event stream ended"));
            }
            self.ready
                .extend(self.parser.feed(&piece[..len]).map_err(|_| miss::too_large(remote))?);
            cursor.retry = self.parser.retry().or(cursor.retry);
        }
    }
}

impl Cursor {
    /// Waits before the next attempt, for as long as the server asked or else longer each time.
    /// False if aborted.
    pub fn pause(&mut self, cancel: &CancelToken) -> bool {
        const FIRST: Duration = Duration::from_millis(100);
        const LONGEST: Duration = Duration::from_secs(15);
        if self.resumed.is_some_and(|resumed| resumed.elapsed() > LONGEST) {
            self.failures = 0;
        }
        let backoff = LONGEST.min(FIRST * 2u32.pow(self.failures.min(10)));
        self.failures += 1;
        let waited = cancel.sleep(backoff.max(self.retry.unwrap_or_default()));
        self.resumed = Some(Instant::now());
        waited
    }

    /// The stream is working, so the next pause is a short one.
    pub fn progressed(&mut self) {
        self.failures = 0;
    }
}

/// Streams that have given their reply. Reading one to its end lets its connection be used again,
/// but a server need not end it, so only the latest few are waited for.
#[derive(Default)]
pub struct Spent(Mutex<VecDeque<CancelToken>>);

impl Spent {
    pub fn drain(&self, mut events: Events, cancel: &CancelToken) {
        const MAX_WAITING: usize = 16;
        let read = move || std::io::copy(&mut events.body, &mut std::io::sink());
        if std::thread::Builder::new().spawn(read).is_ok() {
            let mut waiting = self.0.lock();
            waiting.push_back(cancel.clone());
            let excess = waiting.len().saturating_sub(MAX_WAITING);
            waiting.drain(..excess).for_each(|oldest| oldest.cancel());
        }
    }

    pub fn close(&self) {
        self.0.lock().drain(..).for_each(|cancel| cancel.cancel());
    }
}
