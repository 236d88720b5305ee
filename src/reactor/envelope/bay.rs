//! Starting an envelope server's children, ahead of need where it can, and giving them requests.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Envelopes, FIRST_ID, Passage};
use crate::mcp::{Fault, Reason};
use crate::observe::{ChildReport, ChildState, Report};
use crate::reactor::io::Key;
use crate::reactor::{Ends, Errand, Loop, Source};
use crate::route::{Departure, Health, Id, Outbox, Served, Tenant};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A delegate has no handshake, so one that has lived this long counts as started.
const SETTLED: Duration = Duration::from_secs(1);

pub struct Bay {
    served: Arc<Served>,
    spares: VecDeque<Id>,
    waiting: VecDeque<Key>,
    /// All of its children, until each is reaped and read.
    children: usize,
    /// When it last had a request. A lazy or idle bay has none, and keeps no spare.
    used: Option<Instant>,
    /// Spares that have ended by themselves: in a row, and in all.
    streak: u32,
    restarts: u64,
    retry_at: Instant,
    /// A spare failed to start, and no child has settled or answered since.
    failing: bool,
    last_error: Option<String>,
    /// A reload replaced the server.
    retired: bool,
}

pub struct Delegate {
    bay: u32,
    born: Instant,
    pub client: Option<Key>,
    pub departure: Option<Departure>,
    killed: bool,
}

impl Envelopes {
    pub(super) fn enqueue(
        &mut self,
        key: Key,
        served: &Served,
        ends: &mut Ends,
    ) -> Result<(), Fault> {
        let Some(bay) = self.bays.get_mut(&served.id) else { return Ok(()) };
        let spec = &served.spec;
        if bay.spares.is_empty()
            && bay.children >= spec.max_children
            && bay.waiting.len() >= spec.max_queue
        {
            let message = format!(
                "all {} children are in use (max-children), and {} requests wait (max-queue)",
                bay.children,
                bay.waiting.len()
            );
            return Err(Fault::new(Reason::Overloaded, message));
        }
        bay.used = Some(ends.now);
        bay.waiting.push_back(key);
        self.fill(served.id, ends);
        Ok(())
    }

    /// The passage has ended. `blame` is its child's fault, if it had one.
    pub(super) fn release(
        &mut self,
        key: Key,
        passage: &Passage,
        blame: Option<&Fault>,
        ends: &mut Ends,
    ) {
        let Some(bay) = self.bays.get_mut(&passage.served.id) else { return };
        match blame {
            Some(fault) => bay.last_error = Some(fault.message.clone()),
            None => bay.streak = 0,
        }
        bay.failing &= passage.response.is_none();
        match passage.child {
            Some(child) => self.dismiss(child, ends),
            None => bay.waiting.retain(|&waiting| waiting != key),
        }
        self.fill(passage.served.id, ends);
    }

    fn dismiss(&mut self, id: Id, ends: &mut Ends) {
        let Some(delegate) = self.delegates.get_mut(&id) else { return };
        if delegate.departure.is_none() {
            (delegate.client, delegate.killed) = (None, true);
            return ends.errand(Errand::Kill(id));
        }
        self.bays.entry(delegate.bay).and_modify(|bay| bay.children -= 1);
        self.delegates.remove(&id);
        ends.forget_child(id);
    }

    pub(super) fn fill_all(&mut self, ends: &mut Ends) {
        self.bays
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|server| self.fill(server, ends));
    }

    /// Gives children to the requests that wait, and then keeps as many spares as are wanted.
    fn fill(&mut self, server: u32, ends: &mut Ends) {
        let Some(bay) = self.bays.get_mut(&server) else { return };
        let spec = bay.served.spec.clone();
        let mut spawn = |bay: &mut Bay, tenant: &Tenant, client, ends: &mut Ends| {
            let loops = ends.shared.loops.len() as u64;
            self.spawned += 1;
            let id = (FIRST_ID / loops + self.spawned) * loops + ends.me as u64;
            bay.children += 1;
            ends.spawn(id, &spec, tenant);
            (id, Delegate { bay: server, born: ends.now, client, departure: None, killed: false })
        };
        while !self.stopped
            && (!bay.spares.is_empty() || bay.children < spec.max_children)
            && let Some(key) = bay.waiting.pop_front()
            && let Some(passage) = self.passages.get_mut(&key)
        {
            let id = bay.spares.pop_front().unwrap_or_else(|| {
                let tenant = bay.served.tenant(&passage.request.identity).unwrap_or_default();
                let (id, delegate) = spawn(bay, &tenant, None, ends);
                self.delegates.insert(id, delegate);
                id
            });
            self.delegates.entry(id).and_modify(|delegate| delegate.client = Some(key));
            passage.child = Some(id);
            ends.conns.get(key).into_iter().for_each(|conn| conn.since = ends.now);
            ends.again.push(Source::Conn(key));
        }

        bay.used = bay.used.filter(|&used| spec.idle.is_none_or(|idle| !ends.is_due(used + idle)));
        // A tenant's child cannot start before its variables are known.
        let wanted = if bay.used.is_some() && !bay.retired && spec.env_from_header.is_empty() {
            spec.pool
        } else {
            0
        };
        while bay.spares.len() < wanted
            && bay.children < spec.max_children
            && ends.is_due(bay.retry_at)
        {
            let (id, delegate) = spawn(bay, &None, None, ends);
            self.delegates.insert(id, delegate);
            bay.spares.push_back(id);
        }
        let has_settled = |id: &Id| {
            let runs = ends.children.get(id).is_some_and(|child| child.pid.is_some());
            self.delegates.get(id).is_some_and(|spare| ends.is_due(spare.born + SETTLED) && runs)
        };
        bay.failing = bay.failing && wanted > 0 && !bay.spares.iter().any(has_settled);
        bay.served.shards[0].publish(if bay.failing { Health::Down } else { Health::Asleep });
        let surplus = bay.spares.split_off(wanted.min(bay.spares.len()));
        surplus.into_iter().for_each(|id| self.dismiss(id, ends));
        if self.bays.get(&server).is_some_and(|bay| bay.retired && bay.children == 0) {
            self.bays.remove(&server);
        }
    }

    pub(super) fn report_bays(&self, report: &mut Report, ends: &Ends) {
        for (&server, bay) in &self.bays {
            let Some(row) = report.servers.get_mut(&bay.served.spec.slug) else { continue };
            for (id, delegate) in
                self.delegates.iter().filter(|(_, delegate)| delegate.bay == server)
            {
                let pid = ends.children.get(id).and_then(|child| child.pid);
                let state = match pid {
                    _ if delegate.killed => ChildState::Stopping,
                    Some(_) => ChildState::Ready,
                    None => ChildState::Starting,
                };
                let (in_flight, uptime) =
                    (usize::from(delegate.client.is_some()), ends.now - delegate.born);
                row.children.push(ChildReport { pid, state, in_flight, uptime });
                row.in_flight += in_flight;
            }
            if bay.children == 0 && bay.retry_at > ends.now {
                let (state, uptime) = (ChildState::Waiting, Duration::ZERO);
                row.children.push(ChildReport { pid: None, state, in_flight: 0, uptime });
            }
            row.queued += bay.waiting.len();
            row.restarts += bay.restarts;
            row.last_error = row.last_error.take().or(bay.last_error.clone());
        }
    }
}

impl Loop {
    /// Has a bay for each envelope server that the plan puts on this loop, and retires the rest.
    pub(in crate::reactor) fn stock_envelopes(&mut self) {
        let (Envelopes { bays, stopped, .. }, now) = (&mut self.envelopes, self.ends.now);
        bays.values_mut().for_each(|bay| bay.retired = true);
        let servers = self.router.plan().servers.iter().filter(|_| !*stopped);
        for served in
            servers.filter(|served| served.spec.envelope && served.shards[0].home == self.ends.me)
        {
            let bay = bays.entry(served.id).or_insert_with(|| Bay {
                served: served.clone(),
                spares: VecDeque::new(),
                waiting: VecDeque::new(),
                children: 0,
                used: (!served.spec.lazy).then_some(now),
                streak: 0,
                restarts: 0,
                retry_at: now,
                failing: false,
                last_error: None,
                retired: false,
            });
            bay.retired = false;
        }
        self.envelopes.fill_all(&mut self.ends);
    }

    pub(in crate::reactor) fn delegate_departed(&mut self, id: Id, how: Departure) {
        let Some(delegate) = self.envelopes.delegates.get_mut(&id) else { return };
        let Some((child, bay)) =
            self.ends.children.get_mut(&id).zip(self.envelopes.bays.get_mut(&delegate.bay))
        else {
            return;
        };
        child.readable = true;
        let (server, spare) = (delegate.bay, delegate.client.is_none() && !delegate.killed);
        // What a spare wrote before it exited is the response to the next request.
        let has_answered = matches!(how, Departure::Exited { code: Some(0), .. })
            && child.stdout.as_ref().is_some_and(|pipe| !pipe.is_empty());
        if spare && !has_answered {
            let cause = super::passage::cause(&how);
            log::warn!("server {:?}: before any request, {cause}", bay.served.spec.name);
            bay.spares.retain(|&spare| spare != id);
            bay.failing = child.pid.is_none() || self.ends.now < delegate.born + SETTLED;
            bay.retry_at =
                self.ends.now + (FIRST_BACKOFF * (1 << bay.streak.min(16))).min(MAX_BACKOFF);
            (bay.streak, bay.restarts, bay.last_error) =
                (bay.streak.saturating_add(1), bay.restarts + 1, Some(cause));
        }
        delegate.departure = Some(how);
        match delegate.client {
            Some(key) => self.advance(key),
            None if spare && has_answered => {}
            None => {
                self.envelopes.dismiss(id, &mut self.ends);
                self.envelopes.fill(server, &mut self.ends);
            }
        }
    }
}
