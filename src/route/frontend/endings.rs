//! Ending all the calls of a session that has ended, a slice at a time. Until its turn comes, a call
//! may still end in any other way.

use std::collections::{BinaryHeap, VecDeque};

use super::calls::Calls;
use super::sessions::{Memberships, Sessions};
use crate::mcp::Fault;
use crate::route::{CallId, Cx, SessionId, Sink, ToClient, ToPool};

#[derive(Default)]
pub struct Endings(VecDeque<Ending>);

struct Ending {
    session: SessionId,
    /// The newest go first, so that no queued call starts in the place of one that was in flight.
    calls: BinaryHeap<CallId>,
    /// What they fail with. There is none if their client has left, and then they get no reply.
    fault: Option<Fault>,
    /// The stream that must end after them.
    stream: Option<Sink>,
    /// They hear last that the session has left, since a pool may refuse its whole queue at that.
    pools: Memberships,
}

impl Endings {
    /// If the session is still in its table, it must be ended in this event.
    pub fn begin(
        &mut self,
        session: SessionId,
        (fault, stream): (Option<Fault>, Option<Sink>),
        calls: &mut Calls,
        sessions: &mut Sessions,
        cx: &mut Cx,
    ) {
        let count = sessions.get(session).map(|own| own.calls());
        let (own, pools) = (calls.of_session(session, count).into(), Memberships::default());
        let mut ending = Ending { session, calls: own, fault, stream, pools };
        if !ending.advance(calls, sessions, cx) {
            if ending.fault.is_none() {
                ending.calls.iter().for_each(|&id| calls.mute(id));
            }
            ending.pools =
                sessions.get(session).map(|own| std::mem::take(own.pools())).unwrap_or_default();
            self.0.push_back(ending);
        }
    }

    /// The sessions take turns.
    pub fn resume(&mut self, calls: &mut Calls, sessions: &mut Sessions, cx: &mut Cx) {
        while let Some(mut ending) = self.0.pop_front() {
            if !ending.advance(calls, sessions, cx) {
                return self.0.push_back(ending);
            }
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Ending {
    /// Whether it is done.
    fn advance(&mut self, calls: &mut Calls, sessions: &mut Sessions, cx: &mut Cx) -> bool {
        while let Some(&id) = self.calls.peek() {
            if !cx.slice().take(1) {
                return false;
            }
            self.calls.pop();
            match &self.fault {
                Some(fault) => calls.fail(id, fault, sessions, cx),
                None => calls.cancel(id, sessions, cx),
            }
        }
        self.stream
            .inspect(|&sink| cx.out.write_to_client(sink, ToClient::End(self.fault.as_ref())));
        self.pools.send(self.session, || ToPool::Leave(self.session), cx);
        true
    }
}
