//! The remote's open questions, under ids that the relay assigns. Each new session numbers its
//! questions from the start, and a late answer must never be taken for the answer to another.

use std::collections::HashMap;
use std::sync::Arc;

use super::session::Session;
use crate::wire::{Field, Message};

#[derive(Default)]
pub struct Questions {
    next: u64,
    open: HashMap<u64, (Arc<Session>, Vec<u8>)>,
}

impl Questions {
    /// Closes a question. Returns the session that asked it, and the answer under its original id.
    pub fn close(&mut self, answer: Message) -> Option<(Arc<Session>, Vec<u8>)> {
        let (session, id) = self.open.remove(&answer.get(Field::Id)?.as_u64()?)?;
        Some((session, answer.with(Field::Id, &id)))
    }

    /// Gives a question, or its cancellation, the relay's id. `None` means an unknown question.
    pub fn relabel(&mut self, message: Message, session: &Arc<Session>) -> Option<Vec<u8>> {
        if let Some(id) = message.get(Field::Id) {
            self.next += 1;
            self.open.insert(self.next, (session.clone(), id.0.to_vec()));
            return Some(message.with(Field::Id, self.next.to_string().as_bytes()));
        }
        let theirs = message.get(Field::RequestId)?.0;
        let mut open = self.open.iter();
        let (&ours, _) =
            open.find(|(_, (owner, id))| Arc::ptr_eq(owner, session) && id == theirs)?;
        self.open.remove(&ours);
        Some(message.with(Field::RequestId, ours.to_string().as_bytes()))
    }
}
