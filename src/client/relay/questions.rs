//! The remote's open questions, under ids that the relay assigns. Each new session numbers its
//! questions from the start, and a late answer must never be taken for the answer to another.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::session::Session;
use crate::wire::{Field, Message};

/// Past this, the oldest is forgotten. It is room for eight times as many as a gateway keeps open.
const MAX_BYTES: usize = 4 << 20;
/// What keeping a question costs, besides its id.
const QUESTION_COST: usize = 500;

#[derive(Default)]
pub struct Questions {
    last: u64,
    open: BTreeMap<u64, (Arc<Session>, Arc<[u8]>)>,
    /// Our ids, by the session's address and the remote's id.
    ours: HashMap<(usize, Arc<[u8]>), u64>,
    bytes: usize,
}

fn key(session: &Arc<Session>, id: Arc<[u8]>) -> (usize, Arc<[u8]>) {
    (Arc::as_ptr(session).addr(), id)
}

impl Questions {
    /// Closes a question. Returns the session that asked it, and the answer under its original id.
    pub fn close(&mut self, answer: Message) -> Option<(Arc<Session>, Vec<u8>)> {
        let (session, id) = self.remove(answer.get(Field::Id)?.as_u64()?)?;
        Some((session, answer.with(Field::Id, &id)))
    }

    /// Gives a question, or its cancellation, the relay's id. `None` means an unknown question.
    pub fn relabel(&mut self, message: Message, session: &Arc<Session>) -> Option<Vec<u8>> {
        if let Some(id) = message.get(Field::Id) {
            let id = Arc::<[u8]>::from(id.0);
            self.last += 1;
            self.bytes += id.len() + QUESTION_COST;
            self.ours.insert(key(session, id.clone()), self.last);
            self.open.insert(self.last, (session.clone(), id));
            return Some(message.with(Field::Id, self.last.to_string().as_bytes()));
        }
        let ours = *self.ours.get(&key(session, message.get(Field::RequestId)?.0.into()))?;
        self.remove(ours);
        Some(message.with(Field::RequestId, ours.to_string().as_bytes()))
    }

    /// Forgets the oldest questions while there are too many. Returns whether it forgot any.
    pub fn trim(&mut self) -> bool {
        let is_over = self.bytes > MAX_BYTES;
        while let Some(&oldest) = self.open.keys().next().filter(|_| self.bytes > MAX_BYTES) {
            self.remove(oldest);
        }
        is_over
    }

    fn remove(&mut self, ours: u64) -> Option<(Arc<Session>, Arc<[u8]>)> {
        let (session, id) = self.open.remove(&ours)?;
        self.bytes -= id.len() + QUESTION_COST;
        let key = key(&session, id.clone());
        // The remote may have used the id again since.
        if self.ours.get(&key) == Some(&ours) {
            self.ours.remove(&key);
        }
        Some((session, id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::http::CancelToken;
    use crate::wire::OwnedMessage;

    #[test]
    fn the_oldest_unanswered_question_is_forgotten_first() {
        let (mut questions, session) =
            (Questions::default(), Session::new(None, CancelToken::new()));
        let scan = |text: String| OwnedMessage::scan(text.into_bytes()).unwrap();
        for n in 1..=10_000 {
            questions.relabel(scan(format!(r#"{{"id":"q{n}","method":"m"}}"#)).message(), &session);
            questions.trim();
        }
        assert!(questions.open.len() < 9000 && questions.ours.len() == questions.open.len());
        let mut answer = |n: u64| questions.close(scan(format!(r#"{{"id":{n}}}"#)).message());
        assert!(answer(1).is_none());
        assert_eq!(answer(10_000).unwrap().1, br#"{"id":"q10000"}"#);
    }
}
