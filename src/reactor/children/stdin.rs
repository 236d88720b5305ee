//! A child's stdin: what waits to be written to it, and whether the child keeps up with that.

use std::io::IoSlice;
use std::time::Instant;

use super::backlog::Backlog;
use crate::access::CallerId;
use crate::reactor::io::{Buffers, Output, Pipe};
use crate::reactor::turn::Turn;
use crate::route::{Budget, SMALL};
use crate::wire::Splice;

/// A frame of this size is queued piece by piece, so that its bulk need not be copied.
const LARGE_FRAME: usize = 16 * 1024;
/// A child is behind when more waits for it than one part in this many of `max-buffered`, or of
/// what is free there. The second keeps any number of children from filling it together.
const PART_OF_LIMIT: usize = 16;
const PART_OF_FREE: usize = 8;

pub struct Stdin {
    pipe: Option<Pipe>,
    output: Output,
    backlog: Backlog,
    /// The pipe is full.
    blocked: bool,
    /// When the child last took input, or had none to take.
    fed: Instant,
    pace: Pace,
    /// The child had not read all its input when the pipe was closed.
    left_unread: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    KeepingUp,
    Behind,
    /// It was behind, and the router has not been told that it is so no longer.
    CaughtUp,
}

impl Stdin {
    pub fn new(pipe: Option<Pipe>, now: Instant) -> Stdin {
        let (output, backlog, blocked, left_unread) = Default::default();
        Stdin { pipe, output, backlog, blocked, fed: now, pace: Pace::KeepingUp, left_unread }
    }

    pub fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    pub fn has_unsent(&self) -> bool {
        !self.output.is_empty()
    }

    /// Whether the child has yet to read something that was queued for it. It takes a system call.
    pub fn has_unread(&self) -> bool {
        self.has_unsent() || self.pipe.as_ref().map_or(self.left_unread, |pipe| !pipe.is_empty())
    }

    pub fn is_behind(&self) -> bool {
        self.pace == Pace::Behind
    }

    pub fn has_caught_up(&self) -> bool {
        self.pace == Pace::CaughtUp
    }

    /// Whether it has caught up since this last said so.
    pub fn take_caught_up(&mut self) -> bool {
        let caught_up = self.has_caught_up();
        if caught_up {
            self.pace = Pace::KeepingUp;
        }
        caught_up
    }

    /// If it is behind, since when it has read nothing.
    pub fn deaf_since(&self) -> Option<Instant> {
        self.is_behind().then_some(self.fed)
    }

    pub fn note_room(&mut self) {
        self.blocked = false;
    }

    /// Queues a frame and its newline. Returns whether [`Stdin::flush_frames`] must now follow.
    pub fn queue_frame(&mut self, frame: &Splice, from: CallerId, turn: &mut Turn) -> bool {
        if !self.is_open() {
            return false;
        }
        if self.output.is_empty() {
            self.fed = turn.now;
        }
        if frame.len() < LARGE_FRAME {
            self.output.compose(frame.len() + 1, &mut turn.buffers, |out| {
                frame.write_to(out);
                out.push(b'\n');
            });
        } else {
            let pieces = frame.pieces().chain([&b"\n"[..]]);
            pieces.for_each(|piece| self.output.queue(piece, &mut turn.buffers));
        }
        let is_first = self.backlog.uncharged() == 0;
        self.backlog.push(from, frame.len() + 1);
        if self.backlog.uncharged() > SMALL {
            self.backlog.charge(&turn.budget);
            self.check_pace(&turn.budget);
        }
        is_first
    }

    /// Writes queued frames, and charges for those that the child does not take.
    pub fn flush_frames(&mut self, turn: &mut Turn) {
        if self.flush(&mut turn.buffers) {
            self.fed = turn.now;
        }
        self.backlog.release(self.output.len());
        self.backlog.charge(&turn.budget);
        self.check_pace(&turn.budget);
    }

    /// A child that has closed its stdin stays as it was: calls do better to wait for its successor.
    pub fn check_pace(&mut self, budget: &Budget) {
        let unsent = self.output.len();
        if unsent > SMALL && unsent > most_unsent(budget) {
            self.pace = Pace::Behind;
        } else if self.is_behind() && self.is_open() {
            self.pace = Pace::CaughtUp;
        }
    }

    /// Writes at once what the pipe will take. A child that has closed its stdin gets nothing.
    pub fn send(&mut self, slices: &[IoSlice], buffers: &mut Buffers) {
        let Some(pipe) = &mut self.pipe else { return };
        if self.output.send(slices, pipe, buffers).is_err() {
            self.close(buffers);
        }
        self.blocked = self.has_unsent();
    }

    /// Returns whether the child took anything.
    pub fn flush(&mut self, buffers: &mut Buffers) -> bool {
        let Some(pipe) = self.pipe.as_mut().filter(|_| !self.blocked) else { return false };
        let took = self.output.flush(pipe, buffers);
        if took.is_err() {
            self.close(buffers);
        }
        self.blocked = self.has_unsent();
        took.unwrap_or(true)
    }

    pub fn close(&mut self, buffers: &mut Buffers) {
        self.left_unread = self.has_unread();
        (self.pipe, self.backlog) = Default::default();
        self.output.clear(buffers);
    }
}

fn most_unsent(budget: &Budget) -> usize {
    let limit = budget.limit();
    (limit / PART_OF_LIMIT).min(limit.saturating_sub(budget.used()) / PART_OF_FREE)
}
