//! The stdio client's calls that have gone on and not ended. They are kept to what a server can
//! take at once, since a call in a pool's queue may be refused or time out there.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use smallvec::SmallVec;

use super::input::{CallKey, Input, Lane};
use crate::config::{Config, Mode, Server};
use crate::route::{Backend, EndpointId, Plan, places_of_one_session};

/// A call of up to this many bytes never waits for larger ones to end.
const SMALL_CALL: usize = 4096;
/// How many calls that name no server may be on the merged endpoint at once.
const MERGED_PLACES: usize = 1024;

pub struct Started {
    calls: HashMap<CallKey, (Lane, usize)>,
    lanes: HashMap<EndpointId, Load>,
    bytes: usize,
    max_bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Load {
    calls: usize,
    has_replied: bool,
}

impl Started {
    /// `max_bytes` bounds the requests, which a child that does not read leaves with us.
    pub fn new(max_bytes: usize) -> Started {
        Started { calls: HashMap::new(), lanes: HashMap::new(), bytes: 0, max_bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn contains(&self, call: CallKey) -> bool {
        self.calls.contains_key(&call)
    }

    pub fn has_room(&self, input: &Input, plan: &Plan) -> bool {
        let Some(endpoint) = input.lane() else { return true };
        let load = self.lanes.get(&endpoint).copied().unwrap_or_default();
        let places = match plan.backend(endpoint) {
            Some(server) if self.may_be_queued(server, load) => {
                places(&server.spec, input, &plan.config).min(server.spec.max_queue.max(1))
            }
            Some(server) => places(&server.spec, input, &plan.config),
            None => {
                let room = |spec: &Server| spec.max_queue.max(spec.max_in_flight);
                plan.backends.iter().map(|each| room(&each.spec)).fold(MERGED_PLACES, usize::min)
            }
        };
        let fits = self.bytes + input.bytes() <= self.max_bytes;
        load.calls < places && (fits || self.bytes <= SMALL_CALL || input.bytes() <= SMALL_CALL)
    }

    /// Whether calls may wait in the queue though the child has places for them: it is not ready,
    /// or has been sent so much that it may be behind.
    fn may_be_queued(&self, server: &Backend, load: Load) -> bool {
        let is_shared = server.spec.mode == Mode::Shared;
        let is_ready = if is_shared { server.has_child() } else { load.has_replied };
        !is_ready || self.bytes > self.max_bytes / 8
    }

    /// Counts a line's calls, and returns those whose ids were not in use.
    pub fn add(&mut self, input: &Input, plan: &Plan) -> SmallVec<[CallKey; 1]> {
        let mut added = SmallVec::new();
        for &(key, lane) in &input.calls {
            let Entry::Vacant(slot) = self.calls.entry(key) else { continue };
            self.bytes += slot.insert((lane, input.bytes() / input.calls.len())).1;
            added.push(key);
            let Some(endpoint) = lane else { continue };
            if !self.lanes.contains_key(&endpoint) {
                self.lanes.retain(|&old, load| load.calls > 0 || plan.backend(old).is_some());
            }
            self.lanes.entry(endpoint).or_default().calls += 1;
        }
        added
    }

    /// Frees a call's place. Returns whether it had one.
    pub fn end(&mut self, call: CallKey, with_reply: bool) -> bool {
        let Some((lane, bytes)) = self.calls.remove(&call) else { return false };
        self.bytes -= bytes;
        if let Some(load) = lane.and_then(|endpoint| self.lanes.get_mut(&endpoint)) {
            load.calls -= 1;
            load.has_replied |= with_reply;
        }
        true
    }
}

/// How many places a server has for this client, less those that its pool keeps for others.
fn places(server: &Server, input: &Input, config: &Config) -> usize {
    // A session stays with one child.
    let children = if input.is_modern() && server.mode.shares_children() { server.pool } else { 1 };
    places_of_one_session(server, config).saturating_mul(children)
}
