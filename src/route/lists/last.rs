//! What every loop knows of a server's lists.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::{List, ListKind};
use crate::mcp::ServerInfo;

/// The newest lists that any loop has fetched from a shared pool. A loop takes one while the
/// server has no child, so that its clients neither lose the tools nor wake an idle server.
#[derive(Default)]
pub struct LastLists(Mutex<Known>);

#[derive(Clone, Default)]
struct Known {
    lists: [Option<LastList>; 4],
    info: Option<Arc<ServerInfo>>,
    /// A child hung or ended when asked for this list, which it had not declared.
    harmful: [bool; 4],
    /// Whether any tenant's or session's child has shaken hands. `None` until one has, or a client
    /// has waited for that in vain.
    starts: Option<bool>,
}

#[derive(Clone)]
pub struct LastList {
    pub list: Arc<List>,
    pub expires: Option<Instant>,
    pub stale: bool,
}

impl LastLists {
    pub fn get(&self, kind: ListKind) -> Option<LastList> {
        self.0.lock().lists[kind as usize].clone()
    }

    pub fn set(&self, kind: ListKind, list: LastList) {
        self.0.lock().lists[kind as usize] = Some(list);
    }

    pub fn info(&self) -> Option<Arc<ServerInfo>> {
        self.0.lock().info.clone()
    }

    pub fn set_info(&self, info: Arc<ServerInfo>) {
        self.0.lock().info = Some(info);
    }

    /// Whether it has been waited for, and no child has ever got through its handshake. One tenant
    /// whose child fails cannot make this true of a server that works for another.
    pub fn never_starts(&self) -> bool {
        self.0.lock().starts == Some(false)
    }

    pub fn note_start(&self, succeeded: bool) {
        let starts = &mut self.0.lock().starts;
        *starts = Some(succeeded).max(*starts);
    }

    pub fn is_harmful(&self, kind: ListKind) -> bool {
        self.0.lock().harmful[kind as usize]
    }

    pub fn mark_harmful(&self, kind: ListKind) {
        self.0.lock().harmful[kind as usize] = true;
    }

    /// Takes what it lacks from the same server under its former settings.
    pub fn inherit(&self, old: &LastLists) {
        let old = old.0.lock().clone();
        let own = &mut *self.0.lock();
        own.info = own.info.take().or(old.info);
        own.starts = own.starts.max(old.starts);
        for (at, list) in old.lists.into_iter().enumerate() {
            own.lists[at] = own.lists[at].take().or(list);
            own.harmful[at] |= old.harmful[at];
        }
    }

    pub fn mark_stale(&self, kind: ListKind) {
        self.0.lock().lists[kind as usize].iter_mut().for_each(|last| last.stale = true);
    }
}
