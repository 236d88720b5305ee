//! Coalescing of `list_changed` notifications, each of which may go to every session. The first is
//! sent at once. Those that follow within the interval become one, which is sent at its end.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::table::Table;
use crate::mcp::Method;
use crate::route::{Cx, EndpointId, ListSource, Map, PoolKey, SessionId};

const INTERVAL: Duration = Duration::from_millis(200);

/// Which endpoints' clients are told that a list has changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    Merged,
    MergedAndDirect,
}

/// One kind of change to the lists of one pool, or of one session's child.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Topic {
    server: EndpointId,
    pool: PoolKey,
    session: Option<SessionId>,
    notice: Method,
}

#[derive(Default)]
pub struct Changes {
    /// The topics that were announced less than an interval ago, and who has yet to hear of more.
    recent: Map<Topic, Option<Audience>>,
    /// When their intervals end, soonest first.
    ends: VecDeque<(Instant, Topic)>,
}

impl Changes {
    pub fn notify(
        &mut self,
        source: &ListSource,
        notice: Method,
        to: Audience,
        table: &mut Table,
        cx: &mut Cx,
    ) {
        let ListSource { ref backend, pool, session } = *source;
        let topic = Topic { server: backend.endpoint, pool, session, notice };
        match self.recent.get_mut(&topic) {
            Some(pending) => *pending = Some(to).max(*pending),
            None => self.announce(topic, to, table, cx),
        }
    }

    /// Announces the changes that were put off until now.
    pub fn tick(&mut self, table: &mut Table, cx: &mut Cx) {
        while let Some(&(_, topic)) = self.ends.front().filter(|&&(end, _)| cx.is_due(end)) {
            self.ends.pop_front();
            if let Some(to) = self.recent.remove(&topic).flatten() {
                self.announce(topic, to, table, cx);
            }
        }
    }

    fn announce(&mut self, topic: Topic, to: Audience, table: &mut Table, cx: &mut Cx) {
        let Topic { server, pool, session, notice } = topic;
        let Some(backend) = cx.plan.backend(server).filter(|now| now.id == pool.server) else {
            return;
        };
        self.recent.insert(topic, None);
        self.ends.push_back((cx.after(INTERVAL), topic));
        let direct = (to == Audience::MergedAndDirect).then_some(server);
        for endpoint in direct.into_iter().chain([EndpointId::MERGED]) {
            for id in
                session.map_or_else(|| table.served_by(pool, backend, endpoint), |id| vec![id])
            {
                if let Some(session) = table.get(id).filter(|each| each.endpoint() == endpoint)
                    && session.seen(server, cx.plan).is_some()
                {
                    session.send_list_changed(notice, cx);
                }
            }
        }
    }
}
