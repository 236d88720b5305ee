//! The pipes of a loop's children. Frames are queued as a turn goes on, and each child's are written
//! together at its end.

mod backlog;
mod input;
mod pipes;
mod stderr;
mod stdin;

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
pub use input::{Input, Line};
pub use pipes::ChildPipes;

use super::io::Buffers;
use super::source::Source;
use super::turn::Turn;
use crate::access::CallerId;
use crate::config::Server;
use crate::route::{ChildId, Departure, Skipped};
use crate::wire::Splice;

#[derive(Default)]
pub struct Children {
    all: HashMap<ChildId, ChildPipes>,
    /// Those with frames queued in this turn.
    unflushed: Vec<ChildId>,
    /// How many of the budget's alarms have been acted on.
    alarms: u64,
}

impl Children {
    pub fn add(&mut self, id: ChildId, server: Arc<Server>, now: Instant) {
        self.all.insert(id, ChildPipes::new(server, now));
    }

    pub fn get(&mut self, id: ChildId) -> Option<&mut ChildPipes> {
        self.all.get_mut(&id)
    }

    /// Logs what is left of its stderr, and closes its pipes.
    pub fn remove(&mut self, id: ChildId, buffers: &mut Buffers) {
        self.all.remove(&id).into_iter().for_each(|mut pipes| drop(pipes.release(buffers)));
    }

    pub fn remove_all(&mut self, buffers: &mut Buffers) {
        self.all.drain().for_each(|(_, mut pipes)| drop(pipes.release(buffers)));
    }

    pub fn is_behind(&self, id: ChildId) -> bool {
        self.all.get(&id).is_some_and(ChildPipes::is_behind)
    }

    pub fn has_unread_stdin(&self, id: ChildId) -> bool {
        self.all.get(&id).is_some_and(ChildPipes::has_unread_stdin)
    }

    /// Gives a running child the limits of a new plan.
    pub fn update(&mut self, id: ChildId, server: &Arc<Server>, turn: &mut Turn) {
        if let Some(pipes) = self.get(id) {
            pipes.set_server(server.clone());
            turn.sweep_by(turn.now);
        }
    }

    /// Returns whether the child is now behind.
    pub fn queue_frame(
        &mut self,
        id: ChildId,
        frame: &Splice,
        from: CallerId,
        turn: &mut Turn,
    ) -> bool {
        let Some(pipes) = self.all.get_mut(&id) else { return false };
        if pipes.queue_frame(frame, from, turn) {
            self.unflushed.push(id);
        }
        pipes.is_behind()
    }

    pub fn flush_all(&mut self, turn: &mut Turn) {
        while let Some(id) = self.unflushed.pop() {
            let Some(pipes) = self.get(id) else { continue };
            pipes.flush_frames(turn);
            if pipes.stdin().has_caught_up() {
                turn.revisit(Source::Stdin(id));
            }
        }
    }

    /// Returns whether the child was behind and has caught up, which the router must be told.
    pub fn flush(&mut self, id: ChildId, turn: &mut Turn) -> bool {
        let Some(pipes) = self.get(id) else { return false };
        pipes.flush_frames(turn);
        pipes.stdin().take_caught_up()
    }

    /// Skips unfinished lines, the longest first, while their account must give way in the budget.
    pub fn shed(&mut self, turn: &mut Turn) {
        let alarms = turn.budget.alarms();
        if std::mem::replace(&mut self.alarms, alarms) == alarms {
            return;
        }
        while let Some(debtor) = turn.budget.debtor() {
            let inputs = self.all.iter_mut().map(|(&id, pipes)| (id, pipes.input()));
            let held = inputs.filter_map(|(id, input)| Some((input.held_for(debtor)?, id, input)));
            let Some((_, id, input)) = held.max_by_key(|&(bytes, ..)| bytes) else { return };
            input.skip(Skipped::NoRoom, turn);
            turn.revisit(Source::Stdout(id));
        }
    }

    /// Has the children that wait for room try again. Returns those that live on but cannot be
    /// spoken to, and have had their time.
    pub fn sweep(&mut self, turn: &mut Turn) -> Vec<(ChildId, Departure)> {
        let mut expired = Vec::new();
        for (&id, pipes) in &mut self.all {
            // What is free in the budget has changed since the child was last written to.
            pipes.stdin().check_pace(&turn.budget);
            if pipes.stdin().has_caught_up() {
                turn.revisit(Source::Stdin(id));
            }
            if pipes.input().is_waiting() {
                turn.revisit(Source::Stdout(id));
            }
            expired.extend(pipes.check_deadlines(turn).map(|how| (id, how)));
        }
        expired
    }
}
