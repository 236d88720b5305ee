//! Calls by their session and the id that their client gave them, for cancelling.
//!
//! A plain call must not pay for this, so the index exists only while it is in use. The first
//! cancel builds it, and it is dropped once as many calls have come without one as it then held.
//! Those calls pay for building it again. The calls of batches, which can be very many, are always
//! indexed, so that building it stays short.

use std::collections::BTreeSet;
use std::ops::RangeBounds;

use super::call::{Call, ReplyTo};
use crate::mcp::jsonrpc::SmallBytes;
use crate::route::{Boxed, CallId, Id, Map, SessionId};
use crate::wire::Raw;

type Entry = (SessionId, SmallBytes, CallId);

#[derive(Default)]
pub struct CallIndex {
    entries: Option<BTreeSet<Entry>>,
    batched: BTreeSet<Entry>,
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

fn is_batched(call: &Call) -> bool {
    matches!(call.reply_to, ReplyTo::Batch(_))
}

impl CallIndex {
    pub fn insert(&mut self, call: &Call) {
        match &mut self.entries {
            _ if is_batched(call) => self.batched.extend(entry(call)),
            None => {}
            Some(_) if self.credit == 0 => self.entries = None,
            Some(entries) => {
                self.credit -= 1;
                entries.extend(entry(call));
            }
        }
    }

    pub fn remove(&mut self, call: &Call) {
        let entries =
            if is_batched(call) { Some(&mut self.batched) } else { self.entries.as_mut() };
        if let Some(entries) = entries {
            entry(call).map(|entry| entries.remove(&entry));
        }
    }

    /// The entries in `range`.
    fn find(
        &mut self,
        range: impl RangeBounds<Entry> + Clone,
        all: &Map<CallId, Boxed<Call>>,
    ) -> impl Iterator<Item = &Entry> {
        // Going over a table takes as long as it is wide, however few calls it has now.
        self.credit = all.capacity();
        let plain = || {
            all.values().filter(|call| !is_batched(call)).filter_map(|call| entry(call)).collect()
        };
        self.entries.get_or_insert_with(plain).range(range.clone()).chain(self.batched.range(range))
    }

    /// The session's call with this id, unless it has two.
    pub fn only(
        &mut self,
        session: SessionId,
        id: Raw,
        all: &Map<CallId, Boxed<Call>>,
    ) -> Option<CallId> {
        let id = canonical(id);
        let bound = |number| (session, id.clone(), CallId::from_number(number));
        let mut named = self.find(bound(0)..=bound(u64::MAX), all);
        named.next().filter(|_| named.next().is_none()).map(|&(.., call)| call)
    }

    pub fn of_session(
        &mut self,
        session: SessionId,
        all: &Map<CallId, Boxed<Call>>,
    ) -> Vec<CallId> {
        let first =
            |number| (SessionId::from_number(number), SmallBytes::new(), Id::from_number(0));
        let range = first(session.number())..first(session.number() + 1);
        self.find(range, all).map(|&(.., call)| call).collect()
    }
}
