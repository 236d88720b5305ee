//! Updates to resources that have more subscribers than one slice can write to. An update only says
//! that its resource should be read again, so one that waits stands for any that repeat it.

use std::collections::VecDeque;

use super::session::Session;
use super::table::Table;
use crate::route::slice::steps_for;
use crate::route::{Charge, Cx, Map, SessionId};
use crate::wire::OwnedMessage;

/// How many may wait for one session. With one more, all are sent at once.
const MAX_WAITING: usize = 8;
/// About what waiting takes, besides the update itself.
const ENTRY_BYTES: usize = 256;

#[derive(Default)]
pub struct Updates {
    waiting: Map<SessionId, Vec<(OwnedMessage, Charge)>>,
    /// The same sessions, in the order in which they began to wait.
    turns: VecDeque<SessionId>,
}

impl Updates {
    pub fn send(&mut self, update: OwnedMessage, session: &mut Session, cx: &mut Cx) {
        let (id, bytes) = (session.id(), update.message().bytes);
        if !self.waiting.contains_key(&id) && cx.slice().take(steps_for(bytes.len())) {
            return write(&update, session, cx);
        }
        let waiting = self.waiting.entry(id).or_insert_with(|| {
            self.turns.push_back(id);
            Vec::new()
        });
        if waiting.iter().any(|(earlier, _)| earlier.message().bytes == bytes) {
            return;
        }
        let charge = || cx.shared.budget().charge(session.caller(), ENTRY_BYTES + bytes.len()).ok();
        match (waiting.len() < MAX_WAITING).then(charge).flatten() {
            Some(charge) => waiting.push((update, charge)),
            None => {
                let all = waiting.drain(..).map(|(earlier, _)| earlier).chain([update]);
                all.for_each(|update| write(&update, session, cx));
            }
        }
    }

    pub fn resume(&mut self, table: &mut Table, cx: &mut Cx) {
        while let Some(&id) = self.turns.front() {
            let waiting = self.waiting.get(&id).into_iter().flatten();
            let steps = waiting.map(|(update, _)| steps_for(update.message().bytes.len()));
            if !cx.slice().take(steps.sum::<usize>().max(1)) {
                return;
            }
            self.turns.pop_front();
            if let Some((waiting, session)) = self.waiting.remove(&id).zip(table.get(id)) {
                waiting.into_iter().for_each(|(update, _)| write(&update, session, cx));
            }
        }
    }
}

fn write(update: &OwnedMessage, session: &mut Session, cx: &mut Cx) {
    let update = session.subscriptions().retag(update.message());
    session.send(&update, cx);
}
