//! Coalescing of `list_changed` notifications, each of which may go to every session. The first is
//! sent at once. Those that follow within the interval become one, which is sent at its end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::table::Table;
use crate::mcp::Method;
use crate::route::frontend::subscriptions::ListSet;
use crate::route::{Backend, Cx, EndpointId, ListSource, Map, Plan, PoolKey, SessionId};

const INTERVAL: Duration = Duration::from_millis(200);

/// Which endpoints' clients are told that a list has changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    Merged,
    Direct,
    MergedAndDirect,
}

/// One kind of change to the lists of one pool, or of one session's child.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Topic {
    server: EndpointId,
    pool: PoolKey,
    session: Option<SessionId>,
    notice: Method,
    /// It is not for the merged endpoint, so it need not wait behind what is.
    is_direct: bool,
}

#[derive(Default)]
pub struct Changes {
    /// The topics that were announced less than an interval ago, and who has yet to hear of more.
    recent: Map<Topic, Option<Audience>>,
    /// When their intervals end, soonest first.
    ends: VecDeque<(Instant, Topic)>,
    /// The announcements that are yet to be finished, oldest first.
    unannounced: VecDeque<(Topic, Audience)>,
    /// Who has yet to hear the first of those, once it has begun.
    untold: Option<Vec<SessionId>>,
    /// What sessions have yet to hear of a reload.
    reloaded: VecDeque<(SessionId, Method)>,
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
        let topic = Topic {
            server: backend.endpoint,
            pool,
            session,
            notice,
            is_direct: to == Audience::Direct,
        };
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

    /// A reload has changed these of the session's lists. It is told from the next `resume` on.
    pub fn reloaded(&mut self, session: SessionId, lists: ListSet) {
        self.reloaded.extend(lists.notices().map(|notice| (session, notice)));
    }

    fn announce(&mut self, topic: Topic, to: Audience, table: &mut Table, cx: &mut Cx) {
        self.recent.insert(topic, None);
        if let Some(session) = topic.session {
            tell(session, topic, to, table, cx);
            return self.ends.push_back((cx.after(INTERVAL), topic));
        }
        self.unannounced.push_back((topic, to));
        self.resume(table, cx);
    }

    /// Tells as many sessions as this slice has time for.
    pub fn resume(&mut self, table: &mut Table, cx: &mut Cx) {
        while let Some(&(id, notice)) = self.reloaded.front().filter(|_| cx.slice().take(1)) {
            self.reloaded.pop_front();
            table.get(id).into_iter().for_each(|session| session.send_list_changed(notice, cx));
        }
        while let Some(&(topic, to)) = self.unannounced.front().filter(|_| cx.slice().take(1)) {
            let untold = self.untold.get_or_insert_with(|| readers(topic, to, table, cx));
            untold.pop().inspect(|&session| tell(session, topic, to, table, cx));
            if untold.is_empty() {
                self.untold = None;
                self.unannounced.pop_front();
                // The interval begins only now, so that a topic is never in the queue twice.
                self.ends.push_back((cx.after(INTERVAL), topic));
            }
        }
    }
}

impl Topic {
    /// `None` once a reload has replaced it.
    fn backend(self, plan: &Plan) -> Option<&Arc<Backend>> {
        plan.backend(self.server).filter(|now| now.id == self.pool.server)
    }

    fn endpoints(self, to: Audience) -> impl Iterator<Item = EndpointId> {
        let direct = (to != Audience::Merged).then_some(self.server);
        direct.into_iter().chain((to != Audience::Direct).then_some(EndpointId::MERGED))
    }
}

fn readers(topic: Topic, to: Audience, table: &Table, cx: &Cx) -> Vec<SessionId> {
    let Some(backend) = topic.backend(cx.plan) else { return Vec::new() };
    topic.endpoints(to).flat_map(|at| table.served_by(topic.pool, backend, at)).collect()
}

fn tell(session: SessionId, topic: Topic, to: Audience, table: &mut Table, cx: &mut Cx) {
    if let Some(session) = topic.backend(cx.plan).and(table.get(session))
        && topic.endpoints(to).any(|endpoint| endpoint == session.endpoint())
        && session.viewer().seen(topic.server, cx.plan).is_some()
    {
        session.send_list_changed(topic.notice, cx);
    }
}
