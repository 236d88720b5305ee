//! What the loops tell loop 0 of their connections when memory or places run short, and what it
//! answers. So the choice of who gives way is made among all connections, wherever they are.

use std::time::Instant;

use crate::access::CallerId;
use crate::reactor::io::Key;

/// It goes once round the loops, and ends at loop 0.
pub struct UsageRequest {
    /// It lists every connection, and not only those that hold or want memory.
    pub for_places: bool,
    /// A router has freed memory since the last survey, when told to shed.
    pub has_freed: bool,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub loop_id: usize,
    pub key: Key,
    pub standing: Standing,
}

#[derive(Clone, Copy)]
pub struct Standing {
    pub caller: CallerId,
    pub activity: Activity,
    /// When that activity began, or last showed itself.
    pub since: Instant,
    /// It is within `max-connections`.
    pub has_place: bool,
    /// It has begun TLS and had no response, so its first request may be round trips away.
    pub is_shaking_hands: bool,
    /// The bytes that it is charged for.
    pub held: usize,
    /// `None` if it is busy and has no bytes waiting.
    pub stalled_since: Option<Instant>,
    /// The bytes that its body waits for, or 0.
    pub wants: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    /// No request of its has been let in, other than a health check.
    Stranger,
    /// Its request has been let in, and waits for a place.
    Applying,
    /// Between requests.
    Idle,
    Busy,
}

impl Activity {
    /// Whether no request that has been let in depends on it.
    pub fn is_silent(self) -> bool {
        matches!(self, Activity::Stranger | Activity::Idle)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// It must give up its memory.
    Shed,
    /// It must give up its place.
    Evict,
    /// It has the place that it applied for.
    Admit,
    Refuse,
}

#[cfg(test)]
impl Entry {
    /// A connection that has a place, and holds and wants no memory.
    pub fn plain(key: Key, caller: &str, activity: Activity, since: Instant) -> Entry {
        let caller = crate::access::Caller::named(caller).id();
        let (has_place, stalled_since) = (activity != Activity::Applying, Some(since));
        let standing = Standing {
            caller,
            activity,
            since,
            has_place,
            is_shaking_hands: false,
            held: 0,
            stalled_since,
            wants: 0,
        };
        Entry { loop_id: 0, key, standing }
    }
}
