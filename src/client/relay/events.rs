//! Reads event streams, paces their reconnection, and drains those that are no longer needed.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::Errors;
use super::framing::{Framed, Framer};
use super::inflow::Room;
use super::threads::spawn_reader;
use crate::client::http::CancelToken;
use crate::mcp::Fault;
use crate::wire::OwnedMessage;
use crate::wire::sse::Event;

/// How long later messages wait for a stream to open. Some servers send no head until they have
/// an event.
pub const STREAM_OPEN_WAIT: Duration = Duration::from_secs(1);
/// How much is read from a response at once.
pub const PIECE: usize = 16 * 1024;

pub struct EventStream {
    body: BufReader<Box<dyn Read + Send>>,
    framer: Framer,
    /// For the event that has begun.
    room: Room,
    cancel: CancelToken,
    max_message: usize,
    errors: Arc<Errors>,
}

impl EventStream {
    pub fn new(
        body: Box<dyn Read + Send>,
        room: Room,
        cancel: CancelToken,
        max_message: usize,
        errors: Arc<Errors>,
    ) -> EventStream {
        let (body, framer) = (BufReader::with_capacity(PIECE, body), Framer::new(max_message));
        EventStream { body, framer, room, cancel, max_message, errors }
    }

    /// The next event that has data, and its room. The stream's end is an error, worded for a
    /// waiting call. After one that is `TooLarge`, [`EventStream::skip`] may go on.
    pub fn next(&mut self, reconnect: &mut Reconnect) -> Result<(Event, Room), Fault> {
        loop {
            let framed = self.read_line()?;
            reconnect.retry = self.framer.retry().or(reconnect.retry);
            if let Some(id) = self.framer.take_id() {
                // No header can hold a control character.
                let is_usable = !id.is_empty() && !id.contains(char::is_control);
                reconnect.last_id = is_usable.then_some(id);
            }
            match framed {
                Some(Framed::Event(event)) if event.data.trim_ascii().is_empty() => {}
                Some(Framed::Event(event)) => return Ok((event, self.room.take())),
                Some(_) => return Err(self.errors.too_large(self.max_message)),
                None => {}
            }
        }
    }

    /// Reads to the end of an event that is too large, and returns the top level of its message.
    pub fn skip(&mut self) -> Result<Option<OwnedMessage>, Fault> {
        loop {
            if let Some(Framed::Skipped(outline)) = self.read_line()? {
                return Ok(outline);
            }
        }
    }

    fn read_line(&mut self) -> Result<Option<Framed>, Fault> {
        match self.framer.held() {
            0 => drop(self.room.take()),
            held if self.room.grow_to(held, &self.cancel) => {}
            _ => return Err(self.errors.cut_short()),
        }
        let mut rest = self.body.fill_buf().map_err(|error| self.errors.disconnected(error))?;
        let len = rest.len();
        if len == 0 {
            return Err(self.errors.disconnected("the event stream ended"));
        }
        let framed = self.framer.feed_line(&mut rest);
        let taken = len - rest.len();
        self.body.consume(taken);
        Ok(framed)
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
    pub fn drain(&self, events: EventStream, cancel: &CancelToken) {
        const MAX_DRAINING: usize = 16;
        const MAX_DRAINED: u64 = 1 << 20;
        let mut rest = events.body.take(MAX_DRAINED);
        if spawn_reader(move || drop(io::copy(&mut rest, &mut io::sink()))).is_ok() {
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
