//! The requests that a child has not answered and that nobody waits for: abandoned calls, and
//! standpipe's own. A question or a log message may still come of one, so each counts for a time.

use std::time::{Duration, Instant};

use crate::access::CallerId;
use crate::route::{Cx, Map, Owner, RequestId, Tally};

/// How long a request counts among one caller's own sessions. Between callers it counts for the
/// server's `timeout`, and never for less than this.
pub const RECENT: Duration = Duration::from_secs(30);
/// Past this many, a caller's requests are kept as one, which no reply can end.
const MAX_KNOWN: usize = 16 * 1024;

#[derive(Default)]
pub struct Unawaited {
    all: Map<Key, Entry>,
    /// Of all of them, but for standpipe itself.
    callers: Tally<CallerId>,
    /// Of the recent abandoned calls.
    owners: Tally<Owner>,
    /// How many recent ones are [`Kind::ForClient`], and how many [`Kind::LogLevel`].
    for_clients: usize,
    log_levels: usize,
    /// A caller's request has stopped counting without ever being answered.
    has_forgotten: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Request(RequestId),
    Overflow(CallerId),
    Tasks(CallerId),
}

struct Entry {
    caller: CallerId,
    /// `None` once it is no longer recent.
    kind: Option<Kind>,
    since: Instant,
    /// Its place among all the requests that the child was sent.
    sequence: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A call that was cancelled or timed out.
    Abandoned(Owner),
    /// Our own request about a client's subscription or task.
    ForClient,
    /// Our own `logging/setLevel`, which holds nothing of any client's.
    LogLevel,
}

impl Unawaited {
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// Whether the child has answered every request that nobody waits for, however old.
    pub fn is_answered(&self) -> bool {
        self.all.is_empty() && !self.has_forgotten
    }

    pub fn callers(&self) -> impl Iterator<Item = CallerId> {
        self.callers.ranked().map(|(caller, _)| caller)
    }

    pub fn has(&self, id: RequestId) -> bool {
        self.all.contains_key(&Key::Request(id))
    }

    pub fn caller_of(&self, id: RequestId) -> CallerId {
        self.all.get(&Key::Request(id)).map_or(CallerId::NOBODY, |entry| entry.caller)
    }

    /// The owners of the calls that were abandoned lately.
    pub fn owners(&self) -> impl Iterator<Item = Owner> {
        self.owners.ranked().map(|(owner, _)| owner)
    }

    /// How many of our own recent requests are unanswered.
    pub fn own(&self) -> usize {
        self.for_clients + self.log_levels
    }

    pub fn has_any_for_clients(&self) -> bool {
        self.for_clients > 0
    }

    pub fn add(&mut self, id: RequestId, sequence: u64, caller: CallerId, kind: Kind, cx: &mut Cx) {
        let (key, kind) = match self.all.len() {
            ..MAX_KNOWN => (Key::Request(id), kind),
            // It stands for calls of any owner, so it gets one that no other call has.
            _ => (Key::Overflow(caller), Kind::Abandoned(Owner::Call(cx.new_id()))),
        };
        self.insert(key, Entry { caller, kind: Some(kind), since: cx.now, sequence }, cx);
    }

    /// The child has a task of `caller`'s, on which it works after its reply.
    pub fn add_task(&mut self, caller: CallerId, cx: &mut Cx) {
        let entry = Entry { caller, kind: None, since: cx.now, sequence: 0 };
        self.insert(Key::Tasks(caller), entry, cx);
    }

    /// The child has answered request `id`. Returns its sequence number if it was a recent one of
    /// our own, and `None` if it was not here at all.
    pub fn answered(&mut self, id: RequestId) -> Option<Option<u64>> {
        let entry = self.remove(Key::Request(id))?;
        let is_own = matches!(entry.kind, Some(Kind::ForClient | Kind::LogLevel));
        Some(is_own.then_some(entry.sequence))
    }

    pub fn expire(&mut self, timeout: Duration, cx: &mut Cx) {
        let is_due = |(&key, entry): (&Key, &Entry)| {
            let life = if entry.kind.is_some() { RECENT } else { timeout.max(RECENT) };
            cx.is_due(entry.since + life).then_some(key)
        };
        for key in self.all.iter().filter_map(is_due).collect::<Vec<_>>() {
            let entry = self.remove(key).filter(|entry| entry.caller != CallerId::NOBODY);
            match entry {
                Some(entry) if !cx.is_due(entry.since + timeout) => {
                    self.callers.add(entry.caller);
                    self.all.insert(key, Entry { kind: None, ..entry });
                }
                Some(_) => self.has_forgotten = true,
                None => {}
            }
        }
    }

    fn insert(&mut self, key: Key, entry: Entry, cx: &mut Cx) {
        self.remove(key);
        cx.after(RECENT);
        if entry.caller != CallerId::NOBODY {
            self.callers.add(entry.caller);
        }
        match entry.kind {
            Some(Kind::Abandoned(owner)) => self.owners.add(owner),
            Some(Kind::ForClient) => self.for_clients += 1,
            Some(Kind::LogLevel) => self.log_levels += 1,
            None => {}
        }
        self.all.insert(key, entry);
    }

    fn remove(&mut self, key: Key) -> Option<Entry> {
        let entry = self.all.remove(&key)?;
        self.callers.remove(entry.caller);
        match entry.kind {
            Some(Kind::Abandoned(owner)) => self.owners.remove(owner),
            Some(Kind::ForClient) => self.for_clients -= 1,
            Some(Kind::LogLevel) => self.log_levels -= 1,
            None => {}
        }
        Some(entry)
    }
}
