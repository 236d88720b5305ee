//! A connection's place under `max-connections`, which it holds on whichever loop it is.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::reactor::Shared;

/// Connections past the limit that may be open to be told so. Any more are closed unread.
const MAX_EXCESS: usize = 1024;

pub struct Seat {
    shared: Arc<Shared>,
    pub excess: bool,
}

impl Seat {
    /// Only one loop takes seats, so none is taken between the count and the claim.
    pub fn take(shared: &Arc<Shared>, most: usize) -> Option<Seat> {
        let [seated, standing] = shared.connections.each_ref().map(|count| count.load(Relaxed));
        let excess = seated >= most;
        if excess && standing >= MAX_EXCESS {
            return None;
        }
        shared.connections[usize::from(excess)].fetch_add(1, Relaxed);
        Some(Seat { shared: shared.clone(), excess })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.shared.connections[usize::from(self.excess)].fetch_sub(1, Relaxed);
    }
}

impl Shared {
    pub(in crate::reactor) fn has_connections(&self) -> bool {
        self.connections.iter().any(|count| count.load(Relaxed) > 0)
    }
}
