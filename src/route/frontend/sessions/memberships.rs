//! The pools that one session has called, which must hear when it changes or ends.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::access::CallerId;
use crate::mcp::{Fault, Method, Reason};
use crate::route::backlog::ENTRY_BYTES;
use crate::route::slice::steps_for;
use crate::route::{Cx, EndpointId, Plan, PoolAddress, SessionId, ToPool};
use crate::wire::{Field, Message};

/// How many of a session's messages may wait for one pool. Its next call there sends them all.
const MAX_WAITING: usize = 1024;

#[derive(Default)]
pub struct Memberships {
    /// Sorted by server id and loop.
    pools: SmallVec<[(EndpointId, PoolAddress); 1]>,
    /// The servers whose child it has lost and not yet been told of, with what to tell it.
    lost: Vec<(EndpointId, Box<Fault>)>,
}

impl Memberships {
    pub fn len(&self) -> usize {
        self.pools.len()
    }

    /// Whether it is new to the pool.
    pub fn join(&mut self, server: EndpointId, pool: PoolAddress) -> bool {
        let order = |(_, known): &(EndpointId, PoolAddress)| (known.key.server, known.loop_id);
        let place = self.pools.binary_search_by_key(&order(&(server, pool)), order);
        place.inspect_err(|&at| self.pools.insert(at, (server, pool))).is_err()
    }

    /// Whether it has called a server that gives each session a child.
    pub fn has_own_child(&self, plan: &Plan) -> bool {
        let mut called = self.pools.iter().filter_map(|&(server, _)| plan.backend(server));
        called.any(|backend| !backend.spec.mode.shares_children())
    }

    pub fn send(&self, session: SessionId, message: impl Fn() -> ToPool, cx: &mut Cx) {
        self.pools.iter().for_each(|&(_, pool)| cx.send_in_order(session, pool, message()));
    }

    /// Gives each pool a notification or an answer: now if that is little work, and else in slices.
    pub fn forward(
        &self,
        (session, caller): (SessionId, CallerId),
        message: Message,
        cx: &mut Cx,
    ) -> Result<(), Fault> {
        let (shared, bytes) = (message.to_owned_message(), message.bytes.len());
        let copy = || ToPool::Forward(session, shared.clone());
        let pools = self.pools.iter().map(|&(_, pool)| pool);
        let waiting = pools.clone().map(|pool| cx.backlog().waiting(session, pool)).max();
        // An answer is written only to the child that asked.
        let is_one_write = self.len() <= 1 || message.span(Field::Id).is_some();
        if waiting <= Some(0)
            && (is_one_write || cx.slice().take_whole(self.len() * steps_for(bytes)))
        {
            self.send(session, copy, cx);
            return Ok(());
        }
        if waiting >= Some(MAX_WAITING) {
            let cause =
                format!("{MAX_WAITING} of the session's notifications wait to be passed on");
            return Err(Fault::new(Reason::Overloaded, cause));
        }
        let charge = Arc::new(cx.charge(caller, bytes + self.len() * ENTRY_BYTES)?);
        pools.for_each(|pool| cx.backlog().push((session, pool), copy(), Some(charge.clone())));
        cx.slice().put_off();
        Ok(())
    }

    pub fn leave_unless(
        &mut self,
        session: SessionId,
        stays: impl Fn(EndpointId, PoolAddress) -> bool,
        cx: &mut Cx,
    ) {
        self.lost.retain(|&(server, _)| cx.plan.backend(server).is_some());
        self.pools.retain(|&mut (server, pool)| {
            let stays = stays(server, pool);
            if !stays {
                cx.send_in_order(session, pool, ToPool::Leave(session));
            }
            stays
        });
    }

    pub fn child_lost(&mut self, server: EndpointId, fault: Box<Fault>) {
        if self.lost.iter().all(|&(each, _)| each != server) {
            self.lost.push((server, fault));
        }
    }

    /// The error for the first call to `server` since its child was lost. What a client asks by
    /// itself does not take it, since the model would then never hear of the loss.
    pub fn take_loss(&mut self, server: EndpointId, method: Method) -> Option<Box<Fault>> {
        use Method::*;
        let at = self.lost.iter().position(|&(each, _)| each == server)?;
        let is_routine = method.is_list() || matches!(method, Ping | Initialize | Discover);
        (!is_routine).then(|| self.lost.swap_remove(at).1)
    }
}
