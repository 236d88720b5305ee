//! Reading a child's stdout, and giving its frames to the router where they lie.

use crate::reactor::io::LEAD;
use crate::reactor::{Loop, Source};
use crate::route::{Departure, Id};
use crate::wire::{Fields, Lines, salvage_id, scan};

/// Reads of one child in one turn.
const BUDGET: usize = 8;
/// Enough reads to empty a pipe. A grandchild could go on filling it for ever.
const LAST_BUDGET: usize = 512;
const MIN_READ: usize = 8 * 1024;

impl Loop {
    #[inline]
    pub(in crate::reactor) fn read_frames(&mut self, id: Id) {
        if (0..BUDGET).all(|_| self.read_once(id)) {
            self.ends.again.push(Source::Stdout(id));
        }
    }

    /// Reads what a child wrote before it exited. Its last line need not have an end.
    pub(super) fn read_last_frames(&mut self, id: Id) {
        let Some(child) = self.ends.children.get_mut(&id) else { return };
        child.readable = true;
        let _ = (0..LAST_BUDGET).all(|_| self.read_once(id));
        let Some(child) = self.ends.children.get_mut(&id) else { return };
        let mut last = std::mem::take(&mut child.input);
        // A reply that was cut short fails for the exit, and not as a bad one.
        if scan(&mut last, &mut Fields::default()).is_ok() || salvage_id(&last).is_none() {
            self.router.frame(id, &mut last, self.ends.now, &mut self.ends);
        }
    }

    /// Tells whether there may be more.
    #[inline]
    fn read_once(&mut self, id: Id) -> bool {
        let ends = &mut self.ends;
        let Some(child) = ends.children.get_mut(&id).filter(|child| child.readable) else {
            return false;
        };
        let mut input = std::mem::take(&mut child.input);
        let mut lines = std::mem::replace(&mut child.lines, Lines::after(LEAD));
        ends.buffers.reserve_input(&mut input, MIN_READ);
        child.read(&mut input);
        let (limit, more, closed) =
            (child.server.max_message, child.readable, child.stdout.is_none());

        let too_large = loop {
            match lines.next(&input) {
                Some(line) if line.len() > limit => break Some(line),
                Some(line) => {
                    let end = input.len() - lines.pending(&input);
                    ends.buffers.offer(&input, end);
                    self.router.frame(id, &mut input[line], ends.now, ends);
                    if ends.buffers.settle(&mut input, end) {
                        lines = Lines::after(LEAD);
                    }
                }
                // The last byte may be the CR of a CRLF.
                None => {
                    break Some(input.len() - lines.pending(&input)..input.len())
                        .filter(|line| line.len() > limit + 1);
                }
            }
        };
        ends.send_replies();
        if let Some(line) = too_large {
            let call = salvage_id(&input[line]);
            ends.buffers.give(&mut input);
            ends.children.entry(id).and_modify(|child| child.stdout = None);
            self.router.departed(id, Departure::TooLarge(call), ends.now, ends);
            return false;
        }
        if lines.pending(&input) == 0 {
            ends.buffers.give(&mut input);
        } else if let Some(child) = ends.children.get_mut(&id) {
            lines.compact(&mut input);
            (child.input, child.lines) = (input, lines);
        }
        if closed {
            ends.note_closed(id);
        }
        more
    }
}
