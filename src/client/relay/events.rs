//! Reads event streams, paces their reconnection, and drains those that are no longer needed.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::Errors;
use super::threads::spawn_reader;
use crate::client::http::CancelToken;
use crate::mcp::Fault;
use crate::wire::sse::{Event, Parser};

/// How long later messages wait for a stream to open. Some servers send no head until they have
/// an event.
pub const STREAM_OPEN_WAIT: Duration = Duration::from_secs(1);

pub struct EventStream {
    body: Box<dyn Read + Send>,
    parser: Parser,
    ready: VecDeque<Event>,
    max_message: usize,
    errors: Arc<Errors>,
}

impl EventStream {
    pub fn new(body: Box<dyn Read + Send>, max_message: usize, errors: Arc<Errors>) -> EventStream {
        let (parser, ready) = (Parser::new(max_message), VecDeque::new());
        EventStream { body, parser, ready, max_message, errors }
    }

    /// The next event that has data. The stream's end is an error, worded for a waiting call.
    pub fn next(&mut self, reconnect: &mut Reconnect) -> Result<Event, Fault> {
        let mut piece = [0; 16 * 1024];
        loop {
            while let Some(mut event) = self.ready.pop_front() {
                if let Some(id) = event.id.take() {
                    reconnect.last_id = Some(id).filter(|id| !id.is_empty());
                }
                if !event.data.trim_ascii().is_empty() {
                    return Ok(event);
                }
            }
            let len =
                self.body.read(&mut piece).map_err(|error| self.errors.disconnected(error))?;
            if len == 0 {
                return Err(self.errors.disconnected("the event stream ended"));
            }
            let events = self.parser.feed(&piece[..len]);
            self.ready.extend(events.map_err(|_| self.errors.too_large(self.max_message))?);
            reconnect.retry = self.parser.retry().or(reconnect.retry);
        }
    }
}

/// The state that a stream keeps across connections: where to resume, and how long to back off.
#[derive(Default)]
pub struct Reconnect {
    last_id: Option<String>,
    retry: Option<Duration>,
    failures: u32,
    resumed: Option<Instant>,
}

impl Reconnect {
    pub fn last_id(&self) -> Option<&str> {
        self.last_id.as_deref()
    }

    pub fn forget_last_id(&mut self) {
        self.last_id = None;
    }

    /// Sleeps before the next attempt, for an exponential backoff or the server's `retry`,
    /// whichever is longer. Returns false if cancelled.
    pub fn wait(&mut self, cancel: &CancelToken) -> bool {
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

    pub fn reset_backoff(&mut self) {
        self.failures = 0;
    }
}

/// Reads to their end the streams that have given their reply, so that their connections can be
/// reused. A server need not end such a stream, so all but the latest few are cancelled.
#[derive(Default)]
pub struct Drainer(Mutex<VecDeque<CancelToken>>);

impl Drainer {
    pub fn drain(&self, mut events: EventStream, cancel: &CancelToken) {
        const MAX_DRAINING: usize = 16;
        if spawn_reader(move || drop(io::copy(&mut events.body, &mut io::sink()))).is_ok() {
            let mut draining = self.0.lock();
            draining.push_back(cancel.clone());
            let excess = draining.len().saturating_sub(MAX_DRAINING);
            draining.drain(..excess).for_each(|oldest| oldest.cancel());
        }
    }

    pub fn close(&self) {
        self.0.lock().drain(..).for_each(|token| token.cancel());
    }
}
