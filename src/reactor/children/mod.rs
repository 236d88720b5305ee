//! The pipes of a loop's children. Frames are queued as a turn goes on, and each child's are written
//! together at its end.

mod backlog;
mod pipes;
mod stderr;
mod stdin;

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
pub use pipes::ChildPipes;

use super::io::Buffers;
use super::source::Source;
use super::turn::Turn;
use crate::access::CallerId;
use crate::config::Server;
use crate::route::ChildId;
use crate::wire::Splice;

/// This many bytes may wait in a buffer without a look at the budget, which takes a lock.
const SMALL: usize = 64 * 1024;

#[derive(Default)]
pub struct Children {
    all: HashMap<ChildId, ChildPipes>,
    /// Those with frames queued in this turn.
    unflushed: Vec<ChildId>,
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
        self.all.remove(&id).into_iter().for_each(|pipes| pipes.release(buffers));
    }

    pub fn is_behind(&self, id: ChildId) -> bool {
        self.all.get(&id).is_some_and(ChildPipes::is_behind)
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

    /// The children that live on but cannot be spoken to, and have had their time.
    pub fn expired(&mut self, turn: &mut Turn) -> Vec<ChildId> {
        let mut expired = Vec::new();
        for (&id, pipes) in &mut self.all {
            // What is free in the budget has changed since the child was last written to.
            pipes.stdin().check_pace(&turn.budget);
            if pipes.stdin().has_caught_up() {
                turn.revisit(Source::Stdin(id));
            }
            if pipes.deadline().is_some_and(|at| turn.is_due(at)) {
                expired.push(id);
            }
        }
        expired
    }
}
