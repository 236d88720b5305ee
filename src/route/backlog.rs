//! What sessions have said to their pools and no slice has had time to send. Each session has a lane
//! to each pool, which keeps its messages in order, and the lanes take turns.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::slice::steps_for;
use super::{Charge, PoolAddress, SessionId, ToPool};

/// About what one message takes in a lane, apart from the bytes that it shares with other lanes.
pub const ENTRY_BYTES: usize = 2 * size_of::<Entry>();

type Lane = (SessionId, PoolAddress);
type Entry = (ToPool, Option<Arc<Charge>>);

#[derive(Default)]
pub struct Backlog {
    /// None is empty.
    lanes: BTreeMap<Lane, VecDeque<Entry>>,
    last_served: Option<Lane>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// How many of the session's messages wait for this pool.
    pub fn waiting(&self, session: SessionId, pool: PoolAddress) -> usize {
        self.lanes.get(&(session, pool)).map_or(0, VecDeque::len)
    }

    pub fn push(&mut self, lane: Lane, message: ToPool, charge: Option<Arc<Charge>>) {
        let lane = self.lanes.entry(lane).or_default();
        // Nobody is charged for updates, and each says all that the one before it did.
        if matches!((&message, lane.back()), (ToPool::Update(..), Some((ToPool::Update(..), _)))) {
            lane.pop_back();
        }
        lane.push_back((message, charge));
    }

    /// Empties one lane.
    pub fn take(&mut self, lane: Lane) -> impl Iterator<Item = ToPool> + use<> {
        self.lanes.remove(&lane).into_iter().flatten().map(|(message, _)| message)
    }

    /// The oldest message of the next lane, if `has_time` agrees to the steps that it takes.
    pub fn pop(&mut self, has_time: impl FnOnce(usize) -> bool) -> Option<(PoolAddress, ToPool)> {
        let after = self.last_served.map_or(Unbounded, Excluded);
        let (&lane, waiting) = self.lanes.range((after, Unbounded)).chain(&self.lanes).next()?;
        let bytes = match waiting.front()? {
            (ToPool::Forward(_, shared), _) => shared.message().bytes.len(),
            _ => 0,
        };
        let waiting = self.lanes.get_mut(&lane).filter(|_| has_time(steps_for(bytes)))?;
        let (message, _) = waiting.pop_front()?;
        if waiting.is_empty() {
            self.lanes.remove(&lane);
        }
        self.last_served = Some(lane);
        Some((lane.1, message))
    }
}
