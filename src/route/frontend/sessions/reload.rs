//! What a reload, or a token with other groups, changes in the lists that a session reads. A reload
//! is worked out once for each kind of reader, so that it does not cost sessions times servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::viewer::Viewer;
use crate::access::{CallerId, View};
use crate::mcp::Method;
use crate::route::frontend::subscriptions::ListSet;
use crate::route::{Backend, EndpointId, Plan, PoolKey};

/// All that decides which servers a merged session sees: the caller, the headers that it sent, and
/// whether it is a listener. Two tokens of one caller's may differ in groups.
type Reader = (CallerId, Vec<String>, bool);

pub struct Reload<'a> {
    old: &'a Plan,
    new: &'a Plan,
    /// The servers that were added, removed or changed.
    changed: Vec<EndpointId>,
    merged: BTreeMap<Reader, ListSet>,
}

impl<'a> Reload<'a> {
    pub fn new(old: &'a Plan, new: &'a Plan) -> Reload<'a> {
        let removed = old.backends.iter().filter(|each| new.backend(each.endpoint).is_none());
        let is_kept = |each: &Arc<Backend>| {
            old.backend(each.endpoint).is_some_and(|before| Arc::ptr_eq(before, each))
        };
        let changed = new.backends.iter().filter(|each| !is_kept(each)).chain(removed);
        let changed = changed.map(|backend| backend.endpoint).collect();
        Reload { old, new, changed, merged: BTreeMap::new() }
    }

    pub fn changes_servers(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The lists that are no longer what the session was given.
    pub fn changed_lists(&mut self, viewer: Viewer) -> ListSet {
        if !viewer.endpoint.is_merged() {
            return self.changed_at(viewer.endpoint, viewer);
        }
        let identity = viewer.identity;
        let headers = identity.credentials.iter().flat_map(|sent| sent.iter());
        let headers = headers.map(|(header, _)| header.clone()).collect();
        let reader = (identity.caller.id_with_groups(), headers, viewer.is_listener);
        if let Some(&known) = self.merged.get(&reader) {
            return known;
        }
        let each = self.changed.iter().map(|&server| self.changed_at(server, viewer));
        let lists = each.fold(ListSet::default(), ListSet::union);
        self.merged.insert(reader, lists);
        lists
    }

    fn changed_at(&self, server: EndpointId, viewer: Viewer) -> ListSet {
        let mut lists = ListSet::default();
        match (viewer.seen(server, self.old), viewer.seen(server, self.new)) {
            (None, None) => {}
            (Some(old), Some(new)) if old.id == new.id => {
                let renamed = viewer.endpoint.is_merged() && old.spec.prefix != new.spec.prefix;
                let [was, is] = [old, new].map(|it| View::of(&it.spec, &viewer.identity.caller));
                if renamed || !is.is_like(&new.spec, (was, &old.spec)) {
                    lists.add(Method::ToolsChanged);
                }
                if renamed {
                    lists.add(Method::PromptsChanged);
                }
            }
            _ => lists = ListSet::ALL,
        }
        lists
    }

    pub fn was_serving(&self, server: EndpointId, pool: PoolKey) -> bool {
        self.old.backend(server).is_some_and(|backend| backend.id == pool.server)
    }

    /// Whether the server's pool has yet to hear what the session subscribes to.
    pub fn is_new_to(&self, server: EndpointId, viewer: Viewer) -> bool {
        let id_in = |plan| viewer.seen(server, plan).map(|backend| backend.id);
        id_in(self.old) != id_in(self.new)
    }
}

/// The servers that a session reads under one plan, with its view of each.
#[derive(PartialEq)]
pub struct Reach(BTreeMap<EndpointId, View>);

impl Reach {
    pub fn of(viewer: Viewer, plan: &Plan) -> Reach {
        let caller = &viewer.identity.caller;
        let seen = plan.backends.iter().filter_map(|each| viewer.seen(each.endpoint, plan));
        Reach(seen.map(|each| (each.endpoint, View::of(&each.spec, caller))).collect())
    }

    pub fn has(&self, server: EndpointId) -> bool {
        self.0.contains_key(&server)
    }

    pub fn changed_since(&self, old: &Reach) -> ListSet {
        let mut lists = ListSet::default();
        if self.0.keys().ne(old.0.keys()) {
            lists = ListSet::ALL;
        } else if self != old {
            lists.add(Method::ToolsChanged);
        }
        lists
    }
}
