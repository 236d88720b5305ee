//! What has been read from a child's stdout, or the stdin of a `share`, and not yet passed on. A long
//! line counts in the budget while it is unfinished. One that cannot be kept is skipped as it comes.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::access::CallerId;
use crate::reactor::io::{Buffers, PADDING};
use crate::reactor::turn::Turn;
use crate::route::{Budget, Charge, SMALL, Skipped};
use crate::wire::{Lines, Outline, OwnedMessage};

const MIN_READ: usize = 8 * 1024;
/// A buffer that has held this much is not kept for the start of the next line.
const LARGE: usize = 256 * 1024;
/// How long a line waits for those who hold more of the budget to give way, and how often it asks.
const ROOM_WAIT: Duration = Duration::from_secs(1);
const ROOM_RETRY: Duration = Duration::from_millis(10);

pub struct Input {
    /// Empty, or padding and then input.
    buf: Vec<u8>,
    lines: Lines,
    /// Set only while `buf` has no whole line.
    charge: Option<Charge>,
    state: State,
}

/// What is being done with the unfinished line.
enum State {
    Keeping,
    /// Since then it has had no room in the budget, and the child has not been read.
    Waiting(Instant),
    Skipping(Box<Skip>),
}

struct Skip {
    outline: Outline,
    why: Skipped,
    since: Instant,
}

pub enum Line {
    /// Where it lies, for [`Input::lend`].
    Kept(Range<usize>),
    Skipped(Option<OwnedMessage>, Skipped),
}

impl Default for Input {
    fn default() -> Input {
        Input { buf: Vec::new(), lines: Lines::after(PADDING), charge: None, state: State::Keeping }
    }
}

impl Input {
    /// Whether it holds nothing, not even the start of a line.
    pub fn is_empty(&self) -> bool {
        self.buf.is_empty() && self.skipping_since().is_none()
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting(_))
    }

    pub fn skipping_since(&self) -> Option<Instant> {
        if let State::Skipping(skip) = &self.state { Some(skip.since) } else { None }
    }

    /// How much of the budget it holds in this account.
    pub fn held_for(&self, account: CallerId) -> Option<usize> {
        self.charge.as_ref().filter(|charge| charge.caller() == account).map(Charge::bytes)
    }

    /// Has `read` append to the buffer, and returns how much it added.
    pub fn fill(&mut self, buffers: &mut Buffers, read: impl FnOnce(&mut Vec<u8>)) -> usize {
        buffers.reserve_input(&mut self.buf, MIN_READ);
        let before = self.buf.len();
        read(&mut self.buf);
        self.buf.len() - before
    }

    /// The next whole line. `limit` is `max-message`.
    pub fn next_line(&mut self, limit: usize) -> Option<Line> {
        if self.buf.is_empty() {
            return None;
        }
        let line = self.lines.next(&self.buf)?;
        self.charge = None;
        let (mut outline, why) = match std::mem::replace(&mut self.state, State::Keeping) {
            State::Skipping(skip) => (skip.outline, skip.why),
            _ if line.len() > limit => (Outline::default(), Skipped::TooLarge),
            _ => return Some(Line::Kept(line)),
        };
        outline.feed(&self.buf[line]);
        Some(Line::Skipped(outline.message(), why))
    }

    /// The line that was just found.
    pub fn get(&self, line: Range<usize>) -> &[u8] {
        &self.buf[line]
    }

    /// Gives the line that was just found to `handle`, whose output may share it and not copy it.
    pub fn lend<T: AsMut<Buffers>>(
        &mut self,
        line: Range<usize>,
        to: &mut T,
        handle: impl FnOnce(&mut T, &mut [u8]),
    ) {
        let end = self.buf.len() - self.rest().len();
        to.as_mut().offer(&self.buf, end);
        handle(to, &mut self.buf[line]);
        if to.as_mut().end_offer(&mut self.buf, end) {
            self.lines = Lines::after(PADDING);
        }
    }

    /// What follows the last line that was found.
    pub fn rest(&mut self) -> &mut [u8] {
        let len = if self.buf.is_empty() { 0 } else { self.lines.pending(&self.buf) };
        let start = self.buf.len() - len;
        &mut self.buf[start..]
    }

    /// No whole line is left. Keeps the unfinished one in `account`, waits for room, or skips it.
    pub fn settle(&mut self, limit: usize, account: CallerId, turn: &mut Turn) {
        let len = self.rest().len();
        // The last byte may be the CR of a CRLF.
        if len > limit + 1 || self.skipping_since().is_some() {
            return self.skip(Skipped::TooLarge, turn);
        } else if len == 0 {
            return self.clear(&mut turn.buffers);
        }
        self.compact(&mut turn.buffers);
        if len > SMALL {
            self.find_room(len, account, turn);
        }
    }

    fn compact(&mut self, buffers: &mut Buffers) {
        if self.buf.len() - self.rest().len() < LARGE {
            return self.lines.compact(&mut self.buf);
        }
        let mut rest = Vec::new();
        buffers.reserve_input(&mut rest, self.rest().len());
        rest.extend_from_slice(self.rest());
        self.clear(buffers);
        self.buf = rest;
    }

    fn find_room(&mut self, len: usize, account: CallerId, turn: &mut Turn) {
        let account = self.charge.as_ref().map_or(account, Charge::caller);
        let since = if let State::Waiting(since) = self.state { since } else { turn.now };
        self.state = State::Keeping;
        if self.charge(len, account, &turn.budget) {
            return;
        }
        let others_must_give_way = turn.budget.debtor().is_some_and(|debtor| debtor != account);
        if others_must_give_way && turn.now < since + ROOM_WAIT {
            self.state = State::Waiting(since);
            turn.sweep_by(turn.now + ROOM_RETRY);
        // They may have done so on another loop since the first try.
        } else if !self.charge(len, account, &turn.budget) {
            self.skip(Skipped::NoRoom, turn);
        }
    }

    fn charge(&mut self, len: usize, account: CallerId, budget: &Arc<Budget>) -> bool {
        match &mut self.charge {
            Some(charge) => charge.resize(len).is_ok(),
            None => budget.charge(account, len).map(|charge| self.charge = Some(charge)).is_ok(),
        }
    }

    /// Drops what has come of the unfinished line. The first `why` that it is given stands.
    pub fn skip(&mut self, why: Skipped, turn: &mut Turn) {
        let mut skip = match std::mem::replace(&mut self.state, State::Keeping) {
            State::Skipping(skip) => skip,
            _ => Box::new(Skip { outline: Outline::default(), why, since: turn.now }),
        };
        skip.outline.feed(self.rest());
        self.clear(&mut turn.buffers);
        self.state = State::Skipping(skip);
    }

    pub fn clear(&mut self, buffers: &mut Buffers) {
        buffers.give(&mut self.buf);
        *self = Input::default();
    }
}
