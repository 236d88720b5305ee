//! A snapshot of one server and its children. Each loop makes its own, and they are then merged.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Counters, Memory};
use crate::config::Sharing;
use crate::mcp::Revision;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChildState {
    Starting,
    Ready,
    Stopping,
    /// Waiting to restart.
    Waiting,
}

impl ChildState {
    /// In order of precedence: a server's state is the first of these that any of its children is
    /// in.
    pub(super) const ALL: [ChildState; 4] =
        [ChildState::Ready, ChildState::Starting, ChildState::Waiting, ChildState::Stopping];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            ChildState::Starting => "starting",
            ChildState::Ready => "ready",
            ChildState::Stopping => "stopping",
            ChildState::Waiting => "waiting",
        }
    }
}

pub struct ChildReport {
    pub pid: Option<u32>,
    pub state: ChildState,
    pub in_flight: usize,
    pub uptime: Duration,
}

#[derive(Default)]
pub struct ServerReport {
    pub name: String,
    pub mode: &'static str,
    pub revision: Option<Revision>,
    pub children: Vec<ChildReport>,
    pub restarts: u64,
    pub in_flight: usize,
    pub queued: usize,
    /// Whether it has failed to start so often that it is tried again only on demand.
    pub parked: bool,
    pub last_error: Option<String>,
    pub calls: Counters,
    /// The sessions on its own endpoint. They are counted only for the control socket.
    pub clients: usize,
    pub sharing: Option<Arc<Sharing>>,
    pub watch: Vec<PathBuf>,
}

impl ServerReport {
    pub fn merge(&mut self, other: ServerReport) {
        if self.name.is_empty() {
            self.name = other.name;
        }
        if self.mode.is_empty() {
            self.mode = other.mode;
        }
        self.revision = self.revision.or(other.revision);
        self.children.extend(other.children);
        self.restarts += other.restarts;
        self.in_flight += other.in_flight;
        self.queued += other.queued;
        self.parked |= other.parked;
        self.last_error = self.last_error.take().or(other.last_error);
        self.calls.merge(&other.calls);
        self.clients += other.clients;
        self.sharing = self.sharing.take().or(other.sharing);
        if self.watch.is_empty() {
            self.watch = other.watch;
        }
    }

    pub(super) fn children_in(&self, state: ChildState) -> usize {
        self.children.iter().filter(|child| child.state == state).count()
    }

    fn state(&self) -> &'static str {
        match ChildState::ALL.into_iter().find(|&state| self.children_in(state) > 0) {
            Some(state @ (ChildState::Ready | ChildState::Starting)) => state.as_str(),
            _ if self.parked => "parked",
            Some(state) => state.as_str(),
            None => "idle",
        }
    }

    pub(super) fn status(&self, slug: &str, memory: &Memory) -> Value {
        let bytes = |child: &ChildReport| memory.of_child(child.pid).map(|it| it.total);
        let children = self.children.iter().map(|child| {
            json!({
                "pid": child.pid,
                "state": child.state.as_str(),
                "in_flight": child.in_flight,
                "uptime_seconds": child.uptime.as_secs(),
                "memory_bytes": bytes(child),
            })
        });
        json!({
            "name": self.name,
            "slug": slug,
            "mode": self.mode,
            "revision": self.revision.map(Revision::as_str),
            "state": self.state(),
            "restarts": self.restarts,
            "in_flight": self.in_flight,
            "queued": self.queued,
            "calls": self.calls.total(),
            "last_error": self.last_error,
            "memory_bytes": self.children.iter().filter_map(bytes).reduce(|a, b| a + b),
            "children": children.collect::<Value>(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_state_is_that_of_its_best_child() {
        use ChildState::*;
        for (states, parked, expected) in [
            (&[Waiting, Ready, Starting][..], false, "ready"),
            (&[Stopping, Starting], true, "starting"),
            (&[Stopping, Waiting], false, "waiting"),
            (&[Waiting], true, "parked"),
            (&[], false, "idle"),
        ] {
            let child =
                |state| ChildReport { pid: None, state, in_flight: 0, uptime: Duration::ZERO };
            let children = states.iter().copied().map(child).collect();
            assert_eq!(ServerReport { children, parked, ..Default::default() }.state(), expected);
        }
    }
}
