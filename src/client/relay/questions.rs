//! The remote's open questions, under ids that the relay assigns. Each new session numbers its
//! questions from the start, and a late answer must never be taken for the answer to another.

use std::collections::HashMap;
use std::sync::Arc;

use super::session::Session;
use crate::wire::{Field, OwnedMessage, Splice};

#[derive(Default)]
pub struct Questions {
    next: u64,
    open: HashMap<u64, (Arc<Session>, Vec<u8>)>,
}

impl Questions {
    /// Closes a question. Returns the session that asked it, and the answer under its original id.
    pub fn close(&mut self, answer: &OwnedMessage) -> Option<(Arc<Session>, Vec<u8>)> {
        let (session, id) = self.open.remove(&answer.message().get(Field::Id)?.as_u64()?)?;
        Some((session, replace_field(answer, Field::Id, &id)))
    }

    /// Gives a question, or its cancellation, the relay's id. `None` means an unknown question.
    pub fn relabel(&mut self, message: &OwnedMessage, session: &Arc<Session>) -> Option<Vec<u8>> {
        if let Some(id) = message.message().get(Field::Id) {
            self.next += 1;
            self.open.insert(self.next, (session.clone(), id.0.to_vec()));
            return Some(replace_field(message, Field::Id, self.next.to_string().as_bytes()));
        }
        let theirs = message.message().get(Field::RequestId)?.0;
        let mut open = self.open.iter();
        let (&ours, _) =
            open.find(|(_, (owner, id))| Arc::ptr_eq(owner, session) && id == theirs)?;
        self.open.remove(&ours);
        Some(replace_field(message, Field::RequestId, ours.to_string().as_bytes()))
    }
}

fn replace_field(original: &OwnedMessage, field: Field, value: &[u8]) -> Vec<u8> {
    let message = original.message();
    let mut splice = Splice::new(message.bytes);
    if let Some(span) = message.span(field) {
        splice.replace(span, value);
    }
    splice.to_vec()
}
