//! The pools of one loop: finding, opening and retiring them. Every event reaches a pool from here,
//! and the pool then reconciles itself, unless the event was a call or a line that left it steady.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::child::Conversation;
use super::claims;
use super::envelope::EnvelopePool;
use super::launcher::Launcher;
use super::restart::Departure;
use super::server_pool::Pool;
use super::tenants::Tenants;
use crate::access::CallerId;
use crate::config::Server;
use crate::mcp::{Fault, Reason};
use crate::observe::{Report, Throttle};
use crate::route::bridge::spent_state;
use crate::route::{
    Change, ChildId, ClientContext, Cx, EndpointId, LocalPools, Map, Plan, PoolCall, PoolKey,
    Resume, ServerId, Severity, Tenant, ToPool, faults, has_tenants,
};

#[derive(Default)]
pub struct Pools {
    /// The current plan, last, after those that some loop may still route by.
    plans: Vec<Arc<Plan>>,
    pools: Map<PoolKey, Box<Pool>>,
    tenants: Tenants,
    by_child: Map<ChildId, PoolKey>,
    envelopes: BTreeMap<ServerId, EnvelopePool>,
    /// The restarts of pools that are gone, by endpoint, so that the count never falls.
    past_restarts: Map<EndpointId, u64>,
    stopped: bool,
    warnings: Throttle,
}

impl Pools {
    /// Opens the pools that `plan` puts on this loop. Those of tenants are opened on demand.
    pub fn add_plan(&mut self, plan: Arc<Plan>, loop_id: usize, now: Instant) {
        for backend in plan.backends.iter().filter(|_| !self.stopped) {
            if backend.shard(loop_id).is_none() {
                continue;
            } else if backend.spec.envelope {
                let pool = || EnvelopePool::new(backend.clone(), now);
                self.envelopes.entry(backend.id).or_insert_with(pool);
            } else if !has_tenants(&backend.spec) {
                let key = PoolKey { server: backend.id, tenant: Tenant::Everybody };
                let pool = || Pool::new(backend.clone(), key, Launcher::default(), loop_id, now);
                self.pools.entry(key).or_insert_with(pool);
            }
        }
        self.plans.push(plan);
    }

    /// Goes over to the plan in `cx`.
    pub fn adopt_plan(&mut self, cx: &mut Cx) {
        self.add_plan(cx.plan.clone(), cx.loop_id(), cx.now);
        let plan = cx.plan;
        self.with_each_pool(cx, |key, pool, cx| pool.reloaded(plan.with_id(key.server), cx));
        // An envelope's request is admitted on this very loop, so no other can still send one.
        self.with_each_envelope(cx, |server, pool| match plan.with_id(server) {
            Some(backend) => pool.revise(backend),
            None => pool.retire(),
        });
        let mut past = std::mem::take(&mut self.past_restarts);
        self.past_restarts = plan.endpoints().filter_map(|each| past.remove_entry(&each)).collect();
    }

    /// Every loop routes by `generation` or a later one, so no new call can come for older servers.
    pub fn retire_before(&mut self, generation: u64, cx: &mut Cx) {
        self.plans.retain(|plan| plan.generation >= generation);
        let plans = self.plans.clone();
        self.with_each_pool(cx, |key, pool, _| {
            if plans.iter().all(|plan| plan.with_id(key.server).is_none()) {
                pool.retire();
            }
        });
    }

    pub fn stop(&mut self, cx: &mut Cx) {
        self.stopped = true;
        self.with_each_pool(cx, |_, pool, cx| pool.stop(cx));
        self.with_each_envelope(cx, |_, pool| pool.stop());
    }

    pub fn tick(&mut self, cx: &mut Cx) {
        self.with_each_pool(cx, |_, pool, cx| pool.tick(cx));
        self.with_each_envelope(cx, |_, _| {});
    }

    fn with_each_pool(&mut self, cx: &mut Cx, event: impl Fn(PoolKey, &mut Pool, &mut Cx)) {
        let mut keys: Vec<_> = self.pools.keys().copied().collect();
        keys.sort_unstable();
        for key in keys {
            self.with_pool(key, cx, |pool, cx| event(key, pool, cx));
        }
    }

    fn with_each_envelope(&mut self, cx: &mut Cx, event: impl Fn(ServerId, &mut EnvelopePool)) {
        for server in self.envelopes.keys().copied().collect::<Vec<_>>() {
            self.with_envelope(server, cx, |pool, _| event(server, pool));
        }
    }

    /// Runs an event on a pool, and then all that must follow from it.
    fn with_pool(&mut self, key: PoolKey, cx: &mut Cx, event: impl FnOnce(&mut Pool, &mut Cx)) {
        let Some(pool) = self.pools.get_mut(&key) else { return };
        event(pool, cx);
        pool.reconcile(cx);
        while let Some(child) = pool.take_spawned() {
            self.by_child.insert(child, key);
        }
        if pool.is_finished() {
            let source = pool.source();
            *self.past_restarts.entry(source.backend.endpoint).or_default() += pool.restarts();
            cx.send_change(source, Change::PoolRemoved);
            self.pools.remove(&key);
            self.tenants.remove(key);
        }
    }

    /// The same for an envelope server. `None` if its children are not on this loop.
    pub fn with_envelope<T>(
        &mut self,
        server: ServerId,
        cx: &mut Cx,
        event: impl FnOnce(&mut EnvelopePool, &mut Cx) -> T,
    ) -> Option<T> {
        let pool = self.envelopes.get_mut(&server)?;
        let value = event(pool, cx);
        pool.reconcile(cx);
        if pool.is_finished() {
            *self.past_restarts.entry(pool.backend().endpoint).or_default() += pool.restarts();
            self.envelopes.remove(&server);
        }
        Some(value)
    }

    fn envelope_of(&self, child: ChildId) -> Option<ServerId> {
        self.envelopes.iter().find(|(_, pool)| pool.has_child(child)).map(|(&server, _)| server)
    }

    pub fn child_spawned(&mut self, child: ChildId, pid: u32, cx: &mut Cx) {
        if let Some(&key) = self.by_child.get(&child) {
            self.with_pool(key, cx, |pool, cx| pool.child_spawned(child, pid, cx));
        } else if let Some(server) = self.envelope_of(child) {
            self.with_envelope(server, cx, |pool, _| pool.child_spawned(child, pid));
        }
    }

    /// Runs an event on the pool that has this child of an MCP server.
    pub fn with_child(&mut self, id: ChildId, cx: &mut Cx, event: impl FnOnce(&mut Pool, &mut Cx)) {
        if let Some(&key) = self.by_child.get(&id) {
            self.with_pool(key, cx, event);
        }
    }

    /// Gives a line of a child's stdout to its pool.
    pub fn read_line(&mut self, child: ChildId, line: &mut [u8], cx: &mut Cx) {
        let Some(&key) = self.by_child.get(&child) else { return };
        let Some(pool) = self.pools.get_mut(&key) else { return };
        pool.read_line(child, line, cx);
        if !pool.stays_steady(cx) {
            self.reconcile(key, cx);
        }
    }

    #[inline(never)]
    fn reconcile(&mut self, key: PoolKey, cx: &mut Cx) {
        self.with_pool(key, cx, |_, _| {});
    }

    pub fn with_conversation(
        &mut self,
        id: ChildId,
        cx: &mut Cx,
        event: impl Fn(&mut Conversation, &mut Cx),
    ) {
        self.with_child(id, cx, |pool, cx| {
            pool.conversation(id).into_iter().for_each(|it| event(it, cx))
        });
    }

    /// Refuses queued calls of the budget's debtor.
    pub fn shed(&mut self, severity: Severity, cx: &mut Cx) {
        let Some(debtor) = cx.shared.budget().debtor() else { return };
        let least = severity.least_bytes();
        let before = cx.shared.budget().held(debtor);
        self.with_each_pool(cx, |_, pool, cx| pool.shed(debtor, least, cx));
        if let freed @ 1.. = before.saturating_sub(cx.shared.budget().held(debtor)) {
            let what = format_args!("{freed} bytes of queued calls of the caller who holds most");
            self.warnings.warn(cx.now, format_args!("refused {what} (max-buffered)"));
        }
    }

    pub fn child_departed(&mut self, child: ChildId, how: Departure, cx: &mut Cx) {
        if let Some(&key) = self.by_child.get(&child) {
            if how.is_final() {
                self.by_child.remove(&child);
            }
            self.with_pool(key, cx, |pool, cx| pool.child_departed(child, &how, cx));
            if how.is_final() && !key.is_for_everybody() {
                self.offer_place(key, cx);
            }
        } else if let Some(server) = self.envelope_of(child) {
            self.with_envelope(server, cx, |pool, cx| pool.child_departed(child, &how, cx));
        }
    }

    pub fn receive(&mut self, key: PoolKey, message: ToPool, cx: &mut Cx) {
        match message {
            ToPool::Call(call) => self.submit_call(key, call, cx),
            ToPool::IfRunning(call) if !self.pools.contains_key(&key) => {
                cx.send_answer(&call, Err(&faults::removed_by_reload()));
            }
            ToPool::Watch(_, ref client, _) if self.open(key, client, cx).is_err() => {}
            message => self.with_pool(key, cx, |pool, cx| pool.receive(message, cx)),
        }
    }

    /// A tenant's child has been reaped. Its place goes to whichever pool has waited longest.
    fn offer_place(&mut self, key: PoolKey, cx: &mut Cx) {
        let pools = self.tenants.beside(key);
        let pools = pools.filter_map(|key| Some((self.pools.get(&key)?.last_used(), key)));
        for (_, key) in pools.collect::<BTreeSet<_>>() {
            self.reconcile(key, cx);
        }
    }

    /// Sees that the pool exists, and has a place for the client under `max-children`.
    fn open(&mut self, key: PoolKey, client: &ClientContext, cx: &mut Cx) -> Result<(), Fault> {
        let backend = match self.pools.get(&key) {
            _ if self.stopped => return Err(faults::draining()),
            Some(pool) if pool.has_place_for(client.owner.session()) => return Ok(()),
            _ => self.plans.iter().rev().find_map(|plan| plan.with_id(key.server)).cloned(),
        };
        let cause = "the server was removed or changed by a reload";
        let backend = backend.ok_or_else(|| Fault::new(Reason::Unavailable, cause))?;
        self.make_room(key, &backend.spec, client.caller, cx)?;
        self.pools.entry(key).or_insert_with(|| {
            let launcher = Launcher::for_tenant(client.tenant.clone(), self.tenants.add(key));
            Pool::new(backend, key, launcher, cx.loop_id(), cx.now)
        });
        Ok(())
    }

    /// Evicts whoever must give way to a new claim of `caller`'s in the pool `key`.
    fn make_room(
        &mut self,
        key: PoolKey,
        spec: &Server,
        caller: CallerId,
        cx: &mut Cx,
    ) -> Result<(), Fault> {
        let (mut claims, mut evicted) = (Vec::new(), Vec::new());
        let pools = self.tenants.beside(key).filter_map(|key| self.pools.get(&key));
        pools.for_each(|pool| pool.add_claims(&mut claims));
        let each = if spec.mode.shares_children() { spec.pool } else { 1 };
        while claims.len() >= spec.max_children / each {
            let at = claims::gives_way(&claims, caller, key);
            evicted.push(claims.swap_remove(at.ok_or_else(|| faults::no_free_child(spec))?));
        }
        for claim in evicted {
            self.with_pool(claim.pool, cx, |pool, cx| pool.evict(&claim, cx));
        }
        Ok(())
    }

    pub fn report(&self, report: &mut Report, now: Instant) {
        for pool in self.pools.values() {
            if let Some(row) = report.servers.get_mut(&pool.backend().spec.slug) {
                pool.report(row, now);
            }
        }
        for pool in self.envelopes.values() {
            if let Some(row) = report.servers.get_mut(&pool.backend().spec.slug) {
                pool.report(row, now);
            }
        }
        for backend in self.plans.last().into_iter().flat_map(|plan| &plan.backends) {
            if let Some(row) = report.servers.get_mut(&backend.spec.slug) {
                row.restarts += self.past_restarts.get(&backend.endpoint).unwrap_or(&0);
            }
        }
    }

    pub fn servers_with_parked_calls(&self) -> impl Iterator<Item = EndpointId> {
        self.pools.values().filter_map(|pool| pool.scheduler().endpoint_if_parked())
    }

    #[cfg(test)]
    pub fn tables(&self) -> Vec<(&'static str, usize)> {
        let schedulers = || self.pools.values().map(|pool| pool.scheduler());
        let children: usize = schedulers().map(|each| each.children().len()).sum();
        let lost = ("lost children", self.by_child.len().abs_diff(children));
        let envelopes = ("envelope pools", self.envelopes.len() * usize::from(self.stopped));
        let own = [lost, envelopes, ("old plans", self.plans.len() - 1)];
        schedulers().flat_map(|each| each.tables()).chain(own).collect()
    }
}

impl LocalPools for Pools {
    fn submit_call(&mut self, key: PoolKey, call: PoolCall, cx: &mut Cx) {
        if let Some(pool) = self.pools.get_mut(&key)
            && pool.is_steady()
            && call.resume.is_none()
        {
            pool.submit(call, cx);
            if !pool.stays_steady(cx) {
                self.reconcile(key, cx);
            }
            return;
        }
        let opened = match call.resume {
            // A parked call is in a pool that exists, or nowhere.
            Some(Resume::Parked(_)) if self.pools.contains_key(&key) => Ok(()),
            Some(Resume::Parked(_)) => Err(spent_state()),
            Some(Resume::Child(child))
                if call.method.is_task() && self.by_child.get(&child) != Some(&key) =>
            {
                Err(faults::lost_task())
            }
            _ => self.open(key, &call.client, cx),
        };
        match opened {
            Ok(()) => self.with_pool(key, cx, |pool, cx| pool.submit(call, cx)),
            Err(fault) => cx.send_answer(&call, Err(&fault)),
        }
    }
}
