//! Keeps a restarted server's new children from starting while an old one is on its way out, since
//! that may hold a lock or a port. It does not wait for one that is still serving calls. No I/O.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::start_queue::Start;
use crate::config::Server;
use crate::route::ChildId;

/// An old child that its loop has not stopped by then is serving calls.
const BUSY_AFTER: Duration = Duration::from_millis(500);
/// Longer than a child has before it is killed. One that outlives that is stuck in the kernel.
const LONGEST: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Handovers {
    /// Every MCP child that runs, and whether it is being stopped.
    children: HashMap<ChildId, (Arc<Server>, bool)>,
    /// By slug.
    open: HashMap<String, Handover>,
}

struct Handover {
    began: Instant,
    held: Vec<Start>,
}

impl Handovers {
    pub fn child_spawned(&mut self, child: ChildId, server: &Arc<Server>) {
        if !server.envelope {
            self.children.insert(child, (server.clone(), false));
        }
    }

    pub fn child_stopping(&mut self, child: ChildId) {
        self.children.entry(child).and_modify(|(_, is_stopping)| *is_stopping = true);
    }

    pub fn child_reaped(&mut self, child: ChildId) {
        self.children.remove(&child);
    }

    /// The server is being restarted, so all the children that it has now are old.
    pub fn begin(&mut self, slug: &str, now: Instant) {
        let new = || Handover { began: now, held: Vec::new() };
        self.open.entry(slug.to_owned()).or_insert_with(new).began = now;
    }

    /// Keeps the start for later, or gives it back.
    pub fn hold(&mut self, start: Start) -> Option<Start> {
        let Some(handover) = self.open.get_mut(&start.server.slug) else { return Some(start) };
        handover.held.push(start);
        None
    }

    pub fn held(&self) -> impl Iterator<Item = ChildId> {
        self.open.values().flat_map(|handover| &handover.held).map(|start| start.child)
    }

    /// Forgets a start, and returns whether it was held.
    pub fn cancel(&mut self, child: ChildId) -> bool {
        let mut all = self.open.values_mut();
        all.any(|it| it.held.extract_if(.., |start| start.child == child).count() > 0)
    }

    /// The starts that need wait no longer, and when to ask again if no child ends before.
    pub fn release(&mut self, now: Instant) -> (Vec<Start>, Option<Instant>) {
        let (mut released, mut deadlines) = (Vec::new(), Vec::new());
        self.open.retain(|slug, handover| {
            let old = self.children.values().filter(|(server, _)| server.slug == *slug);
            let wait = old.map(|&(_, stopping)| if stopping { LONGEST } else { BUSY_AFTER }).max();
            let until = wait.map(|wait| handover.began + wait).filter(|&until| until > now);
            match until {
                Some(until) => deadlines.push(until),
                None => released.append(&mut handover.held),
            }
            until.is_some()
        });
        (released, deadlines.into_iter().min())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Launch;
    use crate::route::Id;

    fn start(name: &str, child: u64) -> Start {
        let server = Arc::new(Server::new(name, Launch::default()));
        Start { child: ChildId::from_number(child), server, env: None }
    }

    /// Child 1 of `a` is old, and child 2 waits for it.
    fn restarting(now: Instant) -> (Handovers, ChildId) {
        let (mut handovers, old) = (Handovers::default(), start("a", 1));
        handovers.child_spawned(old.child, &old.server);
        handovers.begin("a", now);
        assert!(handovers.hold(start("a", 2)).is_none());
        assert!(handovers.hold(start("b", 3)).is_some());
        (handovers, old.child)
    }

    #[test]
    fn a_new_child_waits_for_an_old_one_that_is_being_stopped() {
        let now = Instant::now();
        let (mut handovers, old) = restarting(now);
        handovers.child_stopping(old);
        assert!(handovers.release(now + BUSY_AFTER).0.is_empty());
        handovers.child_reaped(old);
        assert_eq!(handovers.release(now + BUSY_AFTER).0.len(), 1);
        assert!(handovers.hold(start("a", 4)).is_some());
    }

    #[test]
    fn it_waits_only_a_moment_for_one_that_is_busy_and_may_be_cancelled() {
        let now = Instant::now();
        let (mut handovers, _) = restarting(now);
        assert!(handovers.hold(start("a", 4)).is_none());
        assert!(handovers.cancel(ChildId::from_number(4)));
        assert_eq!(handovers.release(now).1, Some(now + BUSY_AFTER));
        let (released, again) = handovers.release(now + BUSY_AFTER);
        assert_eq!(released.iter().map(|it| it.child.number()).collect::<Vec<_>>(), [2]);
        assert_eq!(again, None);
    }
}
