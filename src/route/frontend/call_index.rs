//! Calls by their session and the id that their client gave them, for cancelling.
//!
//! A plain call must not pay for this, so the index exists only while it is in use. The first
//! cancel builds it, and it is dropped once as many calls have come without one as it then held.
//! Those calls pay for building it again.

use std::collections::BTreeSet;

use super::call::Call;
use crate::mcp::jsonrpc::SmallBytes;
use crate::route::{CallId, Id, Map, SessionId};
use crate::wire::Raw;

type Entry = (SessionId, SmallBytes, CallId);

#[derive(Default)]
pub struct CallIndex {
    entries: Option<BTreeSet<Entry>>,
    /// How many more calls it takes in before it is dropped.
    credit: usize,
}

/// The same bytes for every spelling of an id.
fn canonical(id: Raw) -> SmallBytes {
    match id.unquoted() {
        Some(text) => b"\"".iter().chain(&*text).copied().collect(),
        None => SmallBytes::from_slice(id.0),
    }
}

fn entry(call: &Call) -> Option<Entry> {
    Some((call.session?, canonical(Raw(&call.client_id)), call.id))
}

impl CallIndex {
    pub fn insert(&mut self, call: &Call) {
        match &mut self.entries {
            None => {}
            Some(_) if self.credit == 0 => self.entries = None,
            Some(entries) => {
                self.credit -= 1;
                entries.extend(entry(call));
            }
        }
    }

    pub fn remove(&mut self, call: &Call) {
        if let Some(entries) = &mut self.entries {
            entry(call).map(|entry| entries.remove(&entry));
        }
    }

    fn open(&mut self, all: &Map<CallId, Call>) -> &BTreeSet<Entry> {
        // Going over a table takes as long as it is wide, however few calls it has now.
        self.credit = all.capacity();
        self.entries.get_or_insert_with(|| all.values().filter_map(entry).collect())
    }

    /// The session's call with this id, unless it has two.
    pub fn only(&mut self, session: SessionId, id: Raw, all: &Map<CallId, Call>) -> Option<CallId> {
        let bound = |number| (session, canonical(id), CallId::from_number(number));
        let mut named = self.open(all).range(bound(0)..=bound(u64::MAX));
        named.next().filter(|_| named.next().is_none()).map(|&(.., call)| call)
    }

    pub fn of_session(&mut self, session: SessionId, all: &Map<CallId, Call>) -> Vec<CallId> {
        let from = self.open(all).range((session, SmallBytes::new(), CallId::from_number(0))..);
        from.take_while(|entry| entry.0 == session).map(|&(.., call)| call).collect()
    }
}
