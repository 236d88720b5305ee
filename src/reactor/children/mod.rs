//! The pipes of a loop's children. Frames are queued as a turn goes on, and each child's are written
//! together at its end.

mod pipes;
mod stderr;

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
pub use pipes::ChildPipes;

use super::io::Buffers;
use super::turn::Turn;
use crate::config::Server;
use crate::route::ChildId;
use crate::wire::Splice;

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

    pub fn queue_frame(&mut self, id: ChildId, frame: &Splice, turn: &mut Turn) {
        if self.get(id).is_some_and(|pipes| pipes.queue_frame(frame, turn)) {
            self.unflushed.push(id);
        }
    }

    pub fn flush_all(&mut self, turn: &mut Turn) {
        while let Some(id) = self.unflushed.pop() {
            self.flush(id, turn);
        }
    }

    pub fn flush(&mut self, id: ChildId, turn: &mut Turn) {
        if let Some(pipes) = self.get(id) {
            pipes.flush_frames(turn);
        }
    }

    /// The children that live on but cannot be spoken to, and have had their time.
    pub fn expired(&self, turn: &mut Turn) -> Vec<ChildId> {
        let mut is_due = |pipes: &ChildPipes| pipes.deadline().is_some_and(|at| turn.is_due(at));
        self.all.iter().filter(|(_, pipes)| is_due(pipes)).map(|(&id, _)| id).collect()
    }
}
