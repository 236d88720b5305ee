//! Reads an MCP child's stdout, and gives its lines to the router where they lie.

use super::io::PADDING;
use super::outbox::Io;
use super::source::Source;
use crate::route::{ChildId, Departure, Router};
use crate::wire::{Fields, Lines, salvage_id, scan};

/// How often one child is read in one turn.
const BUDGET: usize = 8;
/// Enough reads to empty a pipe. A grandchild could go on filling it for ever.
const LAST_BUDGET: usize = 512;
const MIN_READ: usize = 8 * 1024;

pub fn read_frames(id: ChildId, router: &mut Router, io: &mut Io) {
    if (0..BUDGET).all(|_| read_once(id, router, io)) {
        io.turn.revisit(Source::Stdout(id));
    }
}

/// Reads what a child wrote before it exited. Its last line need not end in a newline.
pub fn read_last_frames(id: ChildId, router: &mut Router, io: &mut Io) {
    let _ = (0..LAST_BUDGET).all(|_| read_once(id, router, io));
    let Some((mut last, _)) = io.children.get(id).map(|pipes| pipes.take_input()) else { return };
    // A reply that was cut short fails because of the exit, and not as a bad reply.
    if scan(&mut last, &mut Fields::default()).is_ok() || salvage_id(&last).is_none() {
        io.route(router).child_frame(id, &mut last);
    }
}

/// Returns whether there may be more.
fn read_once(id: ChildId, router: &mut Router, io: &mut Io) -> bool {
    let Some(pipes) = io.children.get(id).filter(|pipes| pipes.is_readable()) else { return false };
    let (mut input, mut lines) = pipes.take_input();
    io.turn.buffers.reserve_input(&mut input, MIN_READ);
    pipes.read(&mut input);
    let limit = pipes.server().max_message;
    let too_large = loop {
        let (line, end) = (lines.next(&input), input.len() - lines.pending(&input));
        match line {
            Some(line) if line.len() > limit => break Some(line),
            Some(line) => {
                io.turn.buffers.offer(&input, end);
                io.route(router).child_frame(id, &mut input[line]);
                if io.turn.buffers.end_offer(&mut input, end) {
                    lines = Lines::after(PADDING);
                }
            }
            // The last byte may be the CR of a CRLF.
            None => break Some(end..input.len()).filter(|line| line.len() > limit + 1),
        }
    };
    io.conns.send_gathered(&mut io.turn);
    let Some(pipes) = io.children.get(id) else { return false };
    if let Some(line) = too_large {
        let how = Departure::TooLarge(salvage_id(&input[line]));
        io.turn.buffers.give(&mut input);
        pipes.close_stdout();
        io.route(router).child_departed(id, how);
        return false;
    }
    if lines.pending(&input) == 0 {
        io.turn.buffers.give(&mut input);
    } else {
        lines.compact(&mut input);
        pipes.keep_input(input, lines);
    }
    if pipes.stdout_ended() {
        pipes.note_closed(&mut io.turn);
    }
    pipes.is_readable()
}
