//! A connection's place under `max-connections`, which it holds on whichever loop it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// How many connections past the limit may be open to be told so. Any more are closed unread.
const MAX_EXCESS: usize = 1024;

/// The connections within the limit, and those past it.
#[derive(Default)]
pub struct ConnCounts([AtomicUsize; 2]);

impl ConnCounts {
    pub fn any(&self) -> bool {
        self.0.iter().any(|count| count.load(Relaxed) > 0)
    }
}

pub struct ConnPermit {
    counts: Arc<ConnCounts>,
    excess: bool,
}

impl ConnPermit {
    /// Only one loop takes permits, so none is taken between the count and the claim.
    pub fn take(counts: &Arc<ConnCounts>, most: usize) -> Option<ConnPermit> {
        let [within, past] = counts.0.each_ref().map(|count| count.load(Relaxed));
        let excess = within >= most;
        if excess && past >= MAX_EXCESS {
            return None;
        }
        counts.0[usize::from(excess)].fetch_add(1, Relaxed);
        Some(ConnPermit { counts: counts.clone(), excess })
    }

    pub fn is_excess(&self) -> bool {
        self.excess
    }
}

impl Drop for ConnPermit {
    fn drop(&mut self) {
        self.counts.0[usize::from(self.excess)].fetch_sub(1, Relaxed);
    }
}
