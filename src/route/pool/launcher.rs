//! Asks for one pool's processes, as its tenant's, and keeps them within `max-children`.

use std::sync::Arc;

use super::tenants::LiveChildren;
use crate::config::{Mode, Server};
use crate::route::{Backend, ChildId, Cx, Identity};

#[derive(Default)]
pub struct Launcher {
    /// Who opened the pool, unless it is everybody's.
    tenant: Option<Identity>,
    live: LiveChildren,
    /// In caller mode, the server as this caller's children run it.
    own_spec: Option<Arc<Server>>,
    /// The children that were spawned since [`Launcher::take_spawned`].
    spawned: Vec<ChildId>,
}

impl Launcher {
    pub fn for_tenant(tenant: Option<Identity>, live: LiveChildren) -> Launcher {
        Launcher { tenant, live, own_spec: None, spawned: Vec::new() }
    }

    pub fn tenant(&self) -> Option<&Identity> {
        self.tenant.as_ref()
    }

    /// Starts a child, unless there are too many. Those that are still stopping count.
    pub fn spawn(&mut self, backend: &Backend, cx: &mut Cx) -> Option<ChildId> {
        let spec = &backend.spec;
        if self.live.count() >= spec.max_children {
            return None;
        }
        let id = cx.new_id();
        self.spawned.push(id);
        self.live.spawned();
        if let Some(tenant) = self.tenant.as_ref().filter(|_| spec.mode == Mode::Caller) {
            let expand = || Arc::new(spec.for_caller(&tenant.caller.path_segment()));
            self.own_spec.get_or_insert_with(expand);
        }
        let env = self.tenant().and_then(|tenant| backend.tenant_env(&tenant.credentials));
        cx.out.spawn_child(id, self.own_spec.as_ref().unwrap_or(spec), &env);
        Some(id)
    }

    /// A reload has changed the server's limits.
    pub fn revise(&mut self) {
        self.own_spec = None;
    }

    pub fn take_spawned(&mut self) -> Option<ChildId> {
        self.spawned.pop()
    }

    pub fn child_reaped(&self) {
        self.live.reaped();
    }
}
