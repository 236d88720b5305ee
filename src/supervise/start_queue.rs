//! The order in which children start. Servers take turns, and so do the tenants of one server. It
//! does no I/O, and no operation costs more than a logarithm of what it holds.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::config::Server;
use crate::route::{ChildId, TenantEnv};

pub struct Start {
    pub child: ChildId,
    pub server: Arc<Server>,
    pub env: TenantEnv,
}

/// Whose start it is. Each caller's pool has its own copy of the server's settings, at its own
/// address, and each credential has its own variables.
type Tenant = (usize, TenantEnv);

impl Start {
    fn tenant(&self) -> Tenant {
        (Arc::as_ptr(&self.server).addr(), self.env.clone())
    }
}

/// One server's waiting starts. They go in rounds, and a tenant has one start in each round.
#[derive(Default)]
struct Rounds {
    starts: BTreeMap<(u64, ChildId), Start>,
    /// For each tenant, the round of its last start and how many of them wait.
    tenants: HashMap<Tenant, (u64, usize)>,
    current: u64,
}

impl Rounds {
    /// Returns the round that the start has joined.
    fn push(&mut self, start: Start) -> u64 {
        let (round, count) = self.tenants.entry(start.tenant()).or_default();
        (*round, *count) = ((*round).max(self.current) + 1, *count + 1);
        self.starts.insert((*round, start.child), start);
        *round
    }

    fn pop(&mut self) -> Option<Start> {
        let &(round, child) = self.starts.keys().next()?;
        self.current = round;
        self.remove(round, child)
    }

    fn remove(&mut self, round: u64, child: ChildId) -> Option<Start> {
        let start = self.starts.remove(&(round, child))?;
        let tenant = start.tenant();
        match self.tenants.get_mut(&tenant) {
            Some((_, count @ 2..)) => *count -= 1,
            _ => drop(self.tenants.remove(&tenant)),
        }
        Some(start)
    }
}

/// A server with children that wait or are starting.
#[derive(Default)]
struct Lane {
    waiting: Rounds,
    starting: usize,
    /// When it began to wait for its next start, by [`StartQueue::clock`].
    since: u64,
}

/// A child is starting from when `pop` returns it until it is given to `finish`.
pub struct StartQueue {
    at_once: usize,
    /// By slug.
    lanes: HashMap<Arc<str>, Lane>,
    /// The lanes in which something waits: that with the fewest starting first, then the oldest.
    order: BTreeMap<(usize, u64), Arc<str>>,
    /// The lane and the round of each child that waits.
    waiting: HashMap<ChildId, (Arc<str>, u64)>,
    starting: HashMap<ChildId, Arc<str>>,
    /// How many lanes have a child that is starting.
    busy_lanes: usize,
    clock: u64,
}

impl StartQueue {
    /// `at_once` children may be starting. So that one server cannot take every place, a server
    /// with none may start one beyond that, unless `at_once` servers are starting.
    pub fn new(at_once: usize) -> StartQueue {
        let (lanes, order, waiting, starting) = Default::default();
        StartQueue { at_once, lanes, order, waiting, starting, busy_lanes: 0, clock: 0 }
    }

    pub fn push(&mut self, start: Start) {
        let (child, slug) = (start.child, Arc::from(start.server.slug.as_str()));
        let round = self.change(&slug, |lane| lane.waiting.push(start));
        self.waiting.insert(child, (slug, round));
    }

    /// The next child, if one may start now.
    pub fn pop(&mut self) -> Option<Start> {
        let slug = self.next_lane()?.clone();
        self.clock += 1;
        let since = self.clock;
        let start = self.change(&slug, |lane| {
            (lane.starting, lane.since) = (lane.starting + 1, since);
            lane.waiting.pop()
        })?;
        self.waiting.remove(&start.child);
        self.starting.insert(start.child, slug);
        Some(start)
    }

    pub fn can_pop(&self) -> bool {
        self.next_lane().is_some()
    }

    /// Frees the child's place, if it has one.
    pub fn finish(&mut self, child: ChildId) {
        if let Some(slug) = self.starting.remove(&child) {
            self.change(&slug, |lane| lane.starting -= 1);
        }
    }

    /// Forgets a child that waits, and returns whether it did wait.
    pub fn cancel(&mut self, child: ChildId) -> bool {
        let Some((slug, round)) = self.waiting.remove(&child) else { return false };
        self.change(&slug, |lane| lane.waiting.remove(round, child)).is_some()
    }

    pub fn waiting(&self) -> impl ExactSizeIterator<Item = ChildId> {
        self.waiting.keys().copied()
    }

    fn next_lane(&self) -> Option<&Arc<str>> {
        let (&(starting, _), slug) = self.order.first_key_value()?;
        let taken = if starting == 0 { self.busy_lanes } else { self.starting.len() };
        (taken < self.at_once).then_some(slug)
    }

    /// Every change to a lane goes through here, which keeps the order and the count in step.
    fn change<T>(&mut self, slug: &Arc<str>, change: impl FnOnce(&mut Lane) -> T) -> T {
        let lane = self.lanes.entry(slug.clone()).or_default();
        if self.order.remove(&(lane.starting, lane.since)).is_none() {
            self.clock += 1;
            lane.since = self.clock;
        }
        self.busy_lanes -= usize::from(lane.starting > 0);
        let result = change(lane);
        self.busy_lanes += usize::from(lane.starting > 0);
        if !lane.waiting.starts.is_empty() {
            self.order.insert((lane.starting, lane.since), slug.clone());
        } else if lane.starting == 0 {
            self.lanes.remove(slug);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::config::Launch;
    use crate::route::Id;

    fn server(name: &str) -> Arc<Server> {
        Arc::new(Server::new(name, Launch::default()))
    }

    fn push(queue: &mut StartQueue, server: &Arc<Server>, token: &str, children: Range<u64>) {
        for child in children.map(ChildId::from_number) {
            let env = Some(Arc::from([("TOKEN".to_owned(), token.to_owned())]));
            queue.push(Start { child, server: server.clone(), env });
        }
    }

    /// Those that may start now.
    fn begin(queue: &mut StartQueue) -> Vec<u64> {
        std::iter::from_fn(|| queue.pop()).map(|start| start.child.number()).collect()
    }

    /// All of them, when each finishes at once.
    fn drain(queue: &mut StartQueue) -> Vec<u64> {
        let next = || queue.pop().map(|start| start.child).inspect(|&child| queue.finish(child));
        std::iter::from_fn(next).map(Id::number).collect()
    }

    #[test]
    fn a_server_that_holds_every_place_keeps_no_other_from_starting() {
        let mut queue = StartQueue::new(4);
        push(&mut queue, &server("slow"), "", 0..60);
        assert_eq!(begin(&mut queue), [0, 1, 2, 3]);
        push(&mut queue, &server("other"), "", 100..103);
        assert_eq!(begin(&mut queue), [100]);
        // Places that come free go to the server that has fewer.
        (0..2).for_each(|child| queue.finish(ChildId::from_number(child)));
        assert_eq!(begin(&mut queue), [101]);
    }

    #[test]
    fn many_servers_start_a_few_at_a_time_in_the_order_that_they_asked() {
        let mut queue = StartQueue::new(4);
        (0..9).for_each(|n| push(&mut queue, &server(&format!("s{n}")), "", n..n + 1));
        assert_eq!(begin(&mut queue), [0, 1, 2, 3]);
        queue.finish(ChildId::from_number(2));
        assert_eq!(begin(&mut queue), [4]);
    }

    #[test]
    fn servers_take_turns_and_so_do_the_callers_and_credentials_of_each() {
        let mut queue = StartQueue::new(1);
        let (anns, bobs) = (server("a"), server("a"));
        push(&mut queue, &anns, "x", 10..13);
        push(&mut queue, &anns, "y", 20..22);
        push(&mut queue, &bobs, "x", 30..31);
        push(&mut queue, &server("b"), "x", 40..42);
        assert_eq!(drain(&mut queue), [10, 40, 20, 41, 30, 11, 21, 12]);
    }

    #[test]
    fn a_tenant_that_asks_for_one_at_a_time_starves_nobody() {
        let (mut queue, server) = (StartQueue::new(1), server("a"));
        push(&mut queue, &server, "many", 0..3);
        let mut order = Vec::new();
        for child in 10..13 {
            push(&mut queue, &server, "one", child..child + 1);
            while order.last() != Some(&child) {
                order.extend(begin(&mut queue));
                queue.finish(ChildId::from_number(order[order.len() - 1]));
            }
        }
        assert_eq!(order, [0, 10, 1, 11, 2, 12]);
    }

    #[test]
    fn only_a_child_that_waits_is_cancelled_and_nothing_is_left_behind() {
        let mut queue = StartQueue::new(1);
        push(&mut queue, &server("a"), "", 0..3);
        push(&mut queue, &server("b"), "", 3..4);
        assert_eq!(begin(&mut queue), [0]);
        let cancelled = [0, 1, 1, 3].map(|child| queue.cancel(ChildId::from_number(child)));
        assert_eq!(cancelled, [false, true, false, true]);
        queue.finish(ChildId::from_number(0));
        assert_eq!(drain(&mut queue), [2]);
        assert!(queue.lanes.is_empty() && queue.order.is_empty() && queue.waiting.is_empty());
        assert_eq!((queue.starting.len(), queue.busy_lanes), (0, 0));
    }
}
