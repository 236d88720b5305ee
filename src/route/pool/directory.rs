//! The pools of one loop: finding, making and retiring them.

use std::sync::Arc;
use std::time::Instant;

use super::parked::spent_state;
use super::{Pool, refuse};
use crate::mcp::{Fault, Reason};
use crate::observe::Report;
use crate::route::Map;
use crate::route::mail::{Change, Job, Order, PoolKey, Resume};
use crate::route::plan::Plan;
use crate::route::port::{Cx, Id};
use crate::wire::{Field, Message};

pub struct Pools {
    me: usize,
    /// The current plan, last, after those that some loop may still route by.
    plans: Vec<Arc<Plan>>,
    pools: Map<PoolKey, Box<Pool>>,
    by_child: Map<Id, PoolKey>,
    /// Of pools that are gone, by slug, so that the count never falls.
    restarts: Map<String, u64>,
    stopped: bool,
}

impl Pool {
    /// Publishes its health, and tells whether the directory has something to note.
    #[inline]
    fn after_event(&self, me: usize) -> bool {
        self.publish(me);
        !self.roll.is_empty() || self.is_finished()
    }
}

impl Pools {
    pub fn new(me: usize, plan: Arc<Plan>, now: Instant) -> Pools {
        let (pools, by_child, restarts) = Default::default();
        let mut pools = Pools { me, plans: Vec::new(), pools, by_child, restarts, stopped: false };
        pools.stock(plan, now);
        pools
    }

    /// Makes the pools that `plan` puts on this loop. Those of tenants are made on demand.
    fn stock(&mut self, plan: Arc<Plan>, now: Instant) {
        for served in
            plan.servers.iter().filter(|s| !s.spec.envelope && s.spec.env_from_header.is_empty())
        {
            if let Some(shard) = served.shard(self.me).filter(|_| !self.stopped) {
                let pool = || Box::new(Pool::new(served.clone(), None, shard.size, now));
                self.pools.entry(PoolKey { server: served.id, tenant: None }).or_insert_with(pool);
            }
        }
        self.plans.push(plan);
    }

    pub fn adopt(&mut self, plan: Arc<Plan>, cx: &mut Cx) {
        self.stock(plan, cx.now);
        self.each(cx, Pool::reconsider);
    }

    /// Every loop routes by `generation` or a later one: no new call can come for older servers.
    pub fn agreed(&mut self, generation: u64, cx: &mut Cx) {
        self.plans.retain(|plan| plan.generation >= generation);
        let plans = self.plans.clone();
        self.each(cx, |pool, cx| {
            if plans.iter().all(|plan| plan.with_id(pool.served.id).is_none()) {
                pool.retire(cx);
            }
        });
    }

    pub fn stop(&mut self, cx: &mut Cx) {
        self.stopped = true;
        self.each(cx, Pool::shut);
    }

    pub fn tick(&mut self, cx: &mut Cx) {
        self.each(cx, Pool::tick);
    }

    fn each(&mut self, cx: &mut Cx, run: impl Fn(&mut Pool, &mut Cx)) {
        let mut keys: Vec<_> = self.pools.keys().cloned().collect();
        keys.sort_by_key(|key| key.server);
        for key in keys {
            self.with(&key, cx, &run);
        }
    }

    /// Runs an event on a pool, and notes what it did to its children and to itself.
    #[inline]
    fn with(&mut self, key: &PoolKey, cx: &mut Cx, run: impl FnOnce(&mut Pool, &mut Cx)) {
        let Some(pool) = self.pools.get_mut(key) else { return };
        run(pool, cx);
        if pool.after_event(self.me) {
            self.note(key, cx);
        }
    }

    fn note(&mut self, key: &PoolKey, cx: &mut Cx) {
        let Some(pool) = self.pools.get_mut(key) else { return };
        for (child, started) in pool.roll.drain(..) {
            if started {
                self.by_child.insert(child, key.clone());
            } else {
                self.by_child.remove(&child);
            }
        }
        if pool.is_finished() {
            pool.announce(None, Change::Gone, cx);
            *self.restarts.entry(pool.served.spec.slug.clone()).or_default() += pool.life.restarts;
            self.pools.remove(key);
        }
    }

    #[inline]
    pub fn with_child(&mut self, child: Id, cx: &mut Cx, run: impl FnOnce(&mut Pool, &mut Cx)) {
        if let Some(key) = self.by_child.get(&child).cloned() {
            self.with(&key, cx, run);
        }
    }

    pub fn call(&mut self, key: &PoolKey, job: Job, request: Message, cx: &mut Cx) {
        // Most calls are for a pool that is always there, and need one look for it.
        if key.tenant.is_none()
            && !self.stopped
            && let Some(pool) = self.pools.get_mut(key)
        {
            pool.call(job, request, cx);
            if pool.after_event(self.me) {
                self.note(key, cx);
            }
            return;
        }
        // A parked call is in a pool that exists, or nowhere.
        let opened = match job.resume {
            Some(Resume::Parked(_)) if self.pools.contains_key(key) => Ok(()),
            Some(Resume::Parked(_)) => Err(spent_state()),
            _ => self.open(key, cx),
        };
        match opened {
            Ok(()) => self.with(key, cx, |pool, cx| pool.call(job, request, cx)),
            Err(fault) => {
                refuse(job.id, request.get(Field::Id).map_or(b"null", |id| id.0), &fault, cx)
            }
        }
    }

    pub fn order(&mut self, key: PoolKey, order: Order, cx: &mut Cx) {
        match order {
            Order::Call(job, request) => self.call(&key, job, request.message(), cx),
            Order::Watch { .. } if self.open(&key, cx).is_err() => {}
            order => self.with(&key, cx, |pool, cx| pool.order(order, cx)),
        }
    }

    /// Sees that the pool exists.
    #[inline]
    fn open(&mut self, key: &PoolKey, cx: &mut Cx) -> Result<(), Fault> {
        if self.stopped {
            return Err(Fault::new(Reason::Draining, "standpipe is stopping"));
        }
        if key.tenant.is_some() || !self.pools.contains_key(key) {
            self.open_tenant(key, cx)?;
        }
        Ok(())
    }

    /// A tenant's pool that is new, or on its way out, needs room under `max-children`.
    fn open_tenant(&mut self, key: &PoolKey, cx: &mut Cx) -> Result<(), Fault> {
        if !self.pools.get(key).is_some_and(|pool| pool.life.awake) {
            let served = self.plans.iter().find_map(|plan| plan.with_id(key.server)).cloned();
            let cause = "the server was removed or changed by a reload";
            let served = served.ok_or_else(|| Fault::new(Reason::Unavailable, cause))?;
            let (size, most) = (served.spec.pool, served.spec.max_children);
            let pool = Pool::new(served, key.tenant.clone(), size.min(most), cx.now);
            if self.taken_by_others(key) + pool.claim() > most {
                let idle =
                    self.others(key).filter_map(|(key, pool)| Some((pool.idle_since()?, key)));
                let Some(idle) = idle.min_by_key(|&(at, _)| at).map(|(_, key)| key.clone()) else {
                    let cause = format_args!("all {most} children are in use (max-children)");
                    return Err(pool.fault(Reason::Overloaded, cause));
                };
                self.with(&idle, cx, Pool::evict);
            }
            self.pools.entry(key.clone()).or_insert_with(|| Box::new(pool));
        }
        // Only a session's first call reads this, and only in session mode.
        if self.pools.get(key).is_some_and(|pool| !pool.is_shared()) {
            let taken = self.taken_by_others(key);
            self.pools.entry(key.clone()).and_modify(|pool| pool.life.taken_by_others = taken);
        }
        Ok(())
    }

    /// The pools of the same server's other tenants.
    fn others(&self, key: &PoolKey) -> impl Iterator<Item = (&PoolKey, &Pool)> {
        let all = self.pools.iter().map(|(other, pool)| (other, &**pool));
        all.filter(move |(other, _)| other.server == key.server && *other != key)
    }

    fn taken_by_others(&self, key: &PoolKey) -> usize {
        self.others(key).map(|(_, pool)| pool.claim()).sum()
    }

    pub fn report(&self, report: &mut Report, now: Instant) {
        for pool in self.pools.values() {
            if let Some(server) = report.servers.get_mut(&pool.served.spec.slug) {
                pool.report(server, now);
            }
        }
        for (slug, restarts) in &self.restarts {
            if let Some(server) = report.servers.get_mut(slug) {
                server.restarts += restarts;
            }
        }
    }

    #[cfg(test)]
    pub fn tables(&self) -> Vec<(&'static str, usize)> {
        let pools = |size: fn(&Pool) -> usize| self.pools.values().map(|pool| size(pool)).sum();
        let all = || self.pools.values().flat_map(|pool| &pool.children);
        let children = |size: fn(&super::Child) -> usize| all().map(size).sum();
        vec![
            (
                "queued",
                pools(|pool| pool.queued + pool.queue.len()) + children(|child| child.queue.len()),
            ),
            ("members", pools(|pool| pool.members.len()) + children(|child| child.members)),
            ("parked", pools(|pool| pool.parked.len())),
            ("asking", pools(|pool| pool.asking.len())),
            ("child calls", children(|child| child.calls.len() + child.load)),
            ("questions", children(|child| child.questions.len())),
            ("watches", children(|child| child.watches.len())),
            ("lost children", self.by_child.len().abs_diff(all().count())),
            ("old plans", self.plans.len() - 1),
        ]
    }
}
