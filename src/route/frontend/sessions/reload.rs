//! What a reload changes in the lists that a session reads. It is worked out once for each kind of
//! reader, so that a reload does not cost the number of sessions times the number of servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::session::Session;
use crate::access::Caller;
use crate::mcp::Method;
use crate::route::frontend::subscriptions::ListSet;
use crate::route::{Backend, EndpointId, Plan, PoolKey};

/// All that decides which servers a merged session sees: the caller, the headers that it sent, and
/// whether it is a listener. The caller goes by address, since two tokens of one may differ in groups.
type Reader = (*const Caller, Vec<String>, bool);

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
    pub fn changed_lists(&mut self, session: &Session) -> ListSet {
        if !session.endpoint().is_merged() {
            return self.changed_at(session.endpoint(), session);
        }
        let identity = session.identity();
        let headers = identity.credentials.iter().flat_map(|sent| sent.iter());
        let headers = headers.map(|(header, _)| header.clone()).collect();
        let reader = (Arc::as_ptr(&identity.caller), headers, session.is_listener());
        if let Some(&known) = self.merged.get(&reader) {
            return known;
        }
        let each = self.changed.iter().map(|&server| self.changed_at(server, session));
        let lists = each.fold(ListSet::default(), ListSet::union);
        self.merged.insert(reader, lists);
        lists
    }

    fn changed_at(&self, server: EndpointId, session: &Session) -> ListSet {
        let mut lists = ListSet::default();
        match (session.seen(server, self.old), session.seen(server, self.new)) {
            (None, None) => {}
            (Some(old), Some(new)) if old.id == new.id => {
                let renamed = session.endpoint().is_merged() && old.spec.prefix != new.spec.prefix;
                if renamed || old.spec.tools != new.spec.tools {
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
    pub fn is_new_to(&self, server: EndpointId, session: &Session) -> bool {
        let id_in = |plan| session.seen(server, plan).map(|backend| backend.id);
        id_in(self.old) != id_in(self.new)
    }
}
