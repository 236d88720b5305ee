//! What the frontends of all loops share: the signing key, the number of sessions, and the ids
//! that clients have deleted. A call in a known session touches none of it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::input::Client;
use crate::access::Signer;
use crate::config::Mode;
use crate::mcp::Transport;
use crate::route::client::Profile;
use crate::route::context::Cx;
use crate::route::plan::Plan;
use crate::route::session_id;

/// How many deleted ids are remembered.
const MAX_DELETED: usize = 1 << 18;

pub struct SharedState {
    signer: Signer,
    boot: u64,
    loads: Vec<LoopLoad>,
    /// Digests of deleted ids, and the order in which they came.
    deleted: Mutex<(HashSet<u64>, VecDeque<u64>)>,
}

#[derive(Default)]
struct LoopLoad {
    sessions: AtomicUsize,
    /// The sessions that have no stream, and so might be evicted.
    streamless: AtomicUsize,
}

impl SharedState {
    /// `boot` tells this process from an earlier one, and from a replica.
    pub fn new(signer: Signer, boot: u64, loops: usize) -> SharedState {
        let loads = (0..loops).map(|_| LoopLoad::default()).collect();
        SharedState { signer, boot, loads, deleted: Mutex::default() }
    }

    pub fn boot(&self) -> u64 {
        self.boot
    }

    pub(super) fn signer(&self) -> &Signer {
        &self.signer
    }

    pub(super) fn publish(&self, loop_id: usize, sessions: usize, streamless: usize) {
        self.loads[loop_id].sessions.store(sessions, Relaxed);
        self.loads[loop_id].streamless.store(streamless, Relaxed);
    }

    pub(super) fn sessions(&self) -> usize {
        self.loads.iter().map(|load| load.sessions.load(Relaxed)).sum()
    }

    /// A loop other than `except` that may have a session to evict.
    pub(super) fn loop_with_streamless(&self, except: usize) -> Option<usize> {
        (0..self.loads.len())
            .find(|&at| at != except && self.loads[at].streamless.load(Relaxed) > 0)
    }

    pub(super) fn mint_id(&self, client: &Client, profile: Option<&Profile>, cx: &Cx) -> Arc<str> {
        let known = profile.filter(|_| is_resumable(client, cx.plan));
        let known = known.map(|profile| (profile.revision, profile.capabilities));
        let binding = binding(client, cx.plan);
        session_id::mint(&self.signer, &binding, cx.loop_id(), known, cx.unix_seconds()).into()
    }

    /// The profile in the id of a session that is no longer in memory, if it may be resumed.
    pub(super) fn open_id(&self, client: &Client, id: &[u8], cx: &Cx) -> Option<Arc<Profile>> {
        let binding = binding(client, cx.plan);
        let (revision, capabilities) =
            session_id::open(&self.signer, &binding, id, cx.unix_seconds())?;
        (is_resumable(client, cx.plan) && !self.deleted.lock().0.contains(&digest(id)))
            .then(|| Profile::plain(revision, capabilities))
    }

    /// Keeps the client's session from being resumed.
    pub(super) fn revoke_id(&self, client: &Client, plan: &Plan) {
        let Some(id) = client.session.filter(|_| is_resumable(client, plan)) else { return };
        let (set, order) = &mut *self.deleted.lock();
        if set.insert(digest(id)) {
            order.push_back(digest(id));
        }
        if order.len() > MAX_DELETED {
            order.pop_front().map(|oldest| set.remove(&oldest));
        }
    }
}

/// What a session id's signature covers besides its own bytes.
fn binding<'a>(client: &'a Client, plan: &'a Plan) -> Vec<&'a [u8]> {
    client.identity.binding(&[b"session", plan.slug(client.endpoint).as_bytes()])
}

/// A session cannot outlive its stream on `sse` and `stdio`, nor its child in session mode.
fn is_resumable(client: &Client, plan: &Plan) -> bool {
    client.transport == Transport::Http
        && plan.backend(client.endpoint).is_none_or(|backend| backend.spec.mode == Mode::Shared)
}

/// Only ids that we signed are digested, so nobody can choose a collision.
fn digest(id: &[u8]) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), id)
}
