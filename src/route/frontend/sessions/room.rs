//! Making room for sessions under `max-sessions` and `max-buffered`. Whoever holds most gives way,
//! with its idle sessions first.

use super::removal;
use super::session::Session;
use super::table::Table;
use crate::access::CallerId;
use crate::mcp::{Fault, Reason};
use crate::observe::Throttle;
use crate::route::shared::Eviction;
use crate::route::{Cx, RouterMsg, SessionId, ToFrontend};

pub struct Room<'a> {
    table: &'a mut Table,
    warnings: &'a mut Throttle,
}

impl<'a> Room<'a> {
    pub(super) fn new(table: &'a mut Table, warnings: &'a mut Throttle) -> Room<'a> {
        Room { table, warnings }
    }

    /// Charges for what a session that is in use has grown by, and `more`.
    pub fn reserve(&mut self, id: SessionId, more: usize, cx: &mut Cx) -> Result<(), Fault> {
        let Some(caller) = self.table.get(id).map(|session| session.caller()) else {
            return Ok(());
        };
        let charge = |table: &mut Table| table.get(id).map_or(Ok(()), |own| own.reserve(more));
        self.find_bytes(caller, cx, charge)
            .or_else(|fault| self.table.get(id).and_then(|own| borrow(own, more, cx)).ok_or(fault))
    }

    /// Charges for a session or a listener that is not yet in the table.
    pub(super) fn admit(&mut self, new: &mut Session, cx: &mut Cx) -> Result<(), Fault> {
        self.find_bytes(new.caller(), cx, |_| new.reserve(0))
            .or_else(|fault| borrow(new, 0, cx).ok_or(fault))
    }

    /// Ends the caller's idle sessions until `charge` succeeds, unless something else takes the room.
    fn find_bytes(
        &mut self,
        caller: CallerId,
        cx: &mut Cx,
        mut charge: impl FnMut(&mut Table) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        loop {
            let charged = charge(self.table);
            if charged.is_ok()
                || is_crowded_out(caller, cx)
                || self.shed(caller, false, cx).is_none()
            {
                return charged;
            }
        }
    }

    /// Ends idle sessions of the caller's that take `bytes` together, or all if they take less.
    pub fn free_bytes(&mut self, caller: CallerId, mut bytes: usize, cx: &mut Cx) {
        while bytes > 0
            && let Some(id) = self.table.idlest(caller, cx)
        {
            bytes = bytes.saturating_sub(self.table.get(id).map_or(bytes, |idle| idle.bytes()));
            self.evict(id, "max-buffered", cx);
        }
    }

    /// Ends one of the caller's sessions for the memory that it takes: an idle one, or if
    /// `even_busy` any, or a listener.
    pub fn shed(&mut self, caller: CallerId, even_busy: bool, cx: &mut Cx) -> Option<SessionId> {
        let id = match even_busy {
            true => self.table.evictable(caller).next()?.id(),
            false => self.table.idlest(caller, cx)?,
        };
        self.evict(id, "max-buffered", cx);
        Some(id)
    }

    /// Makes room for one more session under `max-sessions`.
    pub(super) fn find_place(&mut self, newcomer: CallerId, cx: &mut Cx) -> Result<(), Fault> {
        let most = cx.plan.config.max_sessions;
        // A second eviction lets the number come down after a reload has lowered the limit.
        for is_first in [true, false] {
            if cx.shared.sessions() < most {
                break;
            }
            let ways = cx.shared.census().evictions_for(newcomer, cx.loop_id());
            if !ways.into_iter().any(|eviction| self.carry_out(eviction, cx)) && is_first {
                let cause = format!("all {most} sessions are in use (max-sessions)");
                return Err(Fault::new(Reason::Overloaded, cause));
            }
        }
        Ok(())
    }

    /// Ends the session that `eviction` calls for, or has its loop do so. False if there is none.
    pub fn carry_out(&mut self, eviction: Eviction, cx: &mut Cx) -> bool {
        let Eviction { caller, loop_id, even_busy } = eviction;
        if loop_id != cx.loop_id() {
            cx.shared.census().eviction_sent();
            cx.send(loop_id, RouterMsg::ToFrontend(ToFrontend::EvictSession(eviction)));
            return true;
        }
        let id = self.table.idlest(caller, cx).or_else(|| {
            let first = self.table.evictable(caller).next();
            first.filter(|session| even_busy && !session.is_listener()).map(Session::id)
        });
        id.inspect(|&id| self.evict(id, "max-sessions", cx)).is_some()
    }

    fn evict(&mut self, id: SessionId, setting: &str, cx: &mut Cx) {
        let Some(session) = self.table.get(id) else { return };
        let state = if session.idle_since().is_some() { "an idle" } else { "a busy" };
        let caller = session.identity().caller.name();
        self.warnings
            .warn(cx.now, format_args!("evicted {state} session of {caller:?} ({setting})"));
        let cause = format!("the session was ended to make room for others ({setting})");
        removal::take_away(self.table, id, Some(&Fault::new(Reason::Overloaded, cause)), cx);
    }
}

fn is_crowded_out(caller: CallerId, cx: &Cx) -> bool {
    cx.shared.budget().debtor().is_some_and(|debtor| debtor != caller.for_sessions())
}

/// Charges for the session now, and has another loop end as much of its caller's idle sessions.
fn borrow(session: &mut Session, more: usize, cx: &mut Cx) -> Option<()> {
    let caller = session.caller();
    let lender = cx.shared.census().most_streamless(caller, cx.loop_id());
    let lender = lender.filter(|_| !is_crowded_out(caller, cx))?;
    let bytes = session.reserve_ahead(more)?;
    cx.send(lender, RouterMsg::ToFrontend(ToFrontend::FreeBytes(caller, bytes)));
    Some(())
}
