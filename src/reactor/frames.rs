//! Reads an MCP child's stdout, and gives its lines to the router where they lie. It stops when the
//! child has had its allowance of work, and keeps the lines that are left for the next turn.

use super::children::{Input, Line};
use super::outbox::Io;
use super::source::Source;
use crate::route::{ChildId, Departure, Router};
use crate::wire::{mend, salvage_id};

/// Why the reading stopped.
#[derive(PartialEq)]
enum Stopped {
    Drained,
    Spent,
    /// The unfinished line waits for room in the budget. A sweep has it try again.
    NoRoom,
}

/// Once a child has exited and all that it wrote has been read, this tells the router of its exit.
pub fn read_frames(id: ChildId, router: &mut Router, io: &mut Io) {
    let Some(pipes) = io.children.get(id) else { return };
    if !pipes.has_exited() && io.stdout.holds_back(id) {
        return;
    }
    let mut input = std::mem::take(pipes.input());
    let stopped = read_lines(id, &mut input, router, io);
    io.conns.send_gathered(&mut io.turn);
    let Some(pipes) = io.children.get(id) else { return };
    if stopped == Stopped::Drained
        && let Some(mut how) = pipes.take_exit()
    {
        let last_words = pipes.release(&mut io.turn.buffers);
        if let Departure::Exited { stderr, .. } = &mut how {
            *stderr = last_words;
        }
        give_last_line(id, input.rest(), router, io);
        input.clear(&mut io.turn.buffers);
        // The router may still ask whether it had read its input.
        io.route(router).child_departed(id, how);
        return io.children.remove(id, &mut io.turn.buffers);
    }
    pipes.keep_input(input, &mut io.turn);
    match stopped {
        Stopped::Spent => io.turn.revisit(Source::Stdout(id)),
        Stopped::Drained if pipes.stdout_ended() => pipes.note_closed(&mut io.turn),
        Stopped::Drained | Stopped::NoRoom => {}
    }
}

fn read_lines(id: ChildId, input: &mut Input, router: &mut Router, io: &mut Io) -> Stopped {
    let allowance = io.turn.allowance();
    let Some(limit) = io.children.get(id).map(|pipes| pipes.server().max_message) else {
        return Stopped::Drained;
    };
    loop {
        while let Some(line) = input.next_line(limit) {
            give_line(id, line, input, router, io);
            if io.turn.is_spent(allowance) {
                return Stopped::Spent;
            }
        }
        io.conns.send_gathered(&mut io.turn);
        let Some(pipes) = io.children.get(id) else { return Stopped::Drained };
        input.settle(limit, pipes.account(), &mut io.turn);
        if input.is_waiting() {
            return Stopped::NoRoom;
        } else if !pipes.is_readable() {
            return Stopped::Drained;
        } else if io.turn.is_spent(allowance) {
            return Stopped::Spent;
        }
        pipes.read_into(input, &mut io.turn);
    }
}

fn give_line(id: ChildId, line: Line, input: &mut Input, router: &mut Router, io: &mut Io) {
    match line {
        Line::Kept(line) => {
            io.turn.spend(line.len());
            input.lend(line, io, |io, line| io.route(router).child_frame(id, line));
        }
        Line::Skipped(outline, why) => {
            io.turn.spend(0);
            let outline = outline.as_ref().map(|outline| outline.message());
            io.route(router).child_frame_skipped(id, outline, why);
        }
    }
}

/// The last line before an exit need not end in a newline.
fn give_last_line(id: ChildId, line: &mut [u8], router: &mut Router, io: &mut Io) {
    // A reply that was cut short fails because of the exit, and not as a bad reply.
    if salvage_id(line).is_none() || mend(line).is_ok() {
        io.route(router).child_frame(id, line);
    }
}
