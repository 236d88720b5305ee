//! Asks for one pool's processes, as its tenant's, and keeps them within `max-children`.

use std::sync::Arc;

use super::tenants::LiveChildren;
use crate::config::Mode;
use crate::route::{Backend, ChildId, Cx, Identity};

#[derive(Default)]
pub struct Launcher {
    /// Who opened the pool, unless it is everybody's.
    tenant: Option<Identity>,
    live: LiveChildren,
    /// The children that were spawned since [`Launcher::take_spawned`].
    spawned: Vec<ChildId>,
}

impl Launcher {
    pub fn for_tenant(tenant: Option<Identity>, live: LiveChildren) -> Launcher {
        Launcher { tenant, live, spawned: Vec::new() }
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
        let caller = self.tenant().filter(|_| spec.mode == Mode::Caller).map(|it| &it.caller);
        let own = caller.map(|caller| Arc::new(spec.for_caller(&caller.path_segment())));
        let env = self.tenant().and_then(|tenant| backend.tenant_env(&tenant.credentials));
        cx.out.spawn_child(id, own.as_ref().unwrap_or(spec), &env);
        Some(id)
    }

    pub fn take_spawned(&mut self) -> Option<ChildId> {
        self.spawned.pop()
    }

    pub fn child_reaped(&self) {
        self.live.reaped();
    }
}
