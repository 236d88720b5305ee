//! Calls that end because their client cancelled them, deleted its session or left.

use super::{Desk, To, order};
use crate::mcp::{Fault, Method, Reason, Transport};
use crate::route::mail::Order;
use crate::route::port::{Cx, Id, Sink};
use crate::wire::Raw;

impl Desk {
    pub(super) fn cancel(&mut self, id: Id, cx: &mut Cx) {
        let Some(call) = self.calls.remove(&id) else { return };
        match &call.pool {
            Some(address) => order(address, Order::Cancel { call: id }, cx),
            None => self.held.retain(|&held| held != id),
        }
        self.end(id, &call, None, Reason::Cancelled, cx);
    }

    /// `notifications/cancelled`. Where two calls of the session have that id, it names neither.
    pub(super) fn cancel_by_id(&mut self, owner: Id, own_id: Raw, cx: &mut Cx) {
        let Some(session) = self.sessions.get(&owner) else { return };
        let id = if session.transport == Transport::Http {
            let same =
                |id: Raw| id == own_id || (id.is_string() && id.unquoted() == own_id.unquoted());
            let mut named = self
                .calls
                .iter()
                .filter(|(_, call)| call.session == Some(owner) && same(Raw(&call.id)));
            named.next().filter(|_| named.next().is_none()).map(|(&id, _)| id)
        } else {
            session.in_flight.get(own_id.0).copied()
        };
        if let Some(id) =
            id.filter(|id| self.calls.get(id).is_none_or(|call| call.method != Method::Initialize))
        {
            self.cancel(id, cx);
            self.forget_listener(id, cx);
        }
    }

    pub(super) fn cancel_all_of(&mut self, owner: Id, fault: Option<&Fault>, cx: &mut Cx) {
        if self.sessions.get(&owner).is_none_or(|session| session.calls == 0) {
            return;
        }
        let own = self.calls.iter().filter(|(_, call)| call.session == Some(owner));
        for id in own.map(|(&id, _)| id).collect::<Vec<_>>() {
            match fault.and_then(|fault| Some((fault, self.calls.remove(&id)?))) {
                Some((fault, call)) => {
                    call.pool
                        .iter()
                        .for_each(|address| order(address, Order::Cancel { call: id }, cx));
                    self.held.retain(|&held| held != id);
                    self.refuse(id, call, fault, cx);
                }
                None => self.cancel(id, cx),
            }
        }
    }

    /// Closing its stream cancels a modern call. A legacy one runs on.
    pub fn gone(&mut self, id: Id, sink: Sink, cx: &mut Cx) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.to = To::Nobody;
            let unborn = call.session.filter(|_| call.method == Method::Initialize);
            if call.revision.is_modern() || unborn.is_some() {
                self.cancel(id, cx);
                unborn.inspect(|&owner| self.end_session(owner, None, cx));
            }
        } else if let Some(batch) = self.batches.get_mut(&id) {
            batch.to = To::Nobody;
        } else {
            self.stream_closed(id, sink, cx);
        }
    }
}
