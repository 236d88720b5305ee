//! The calls that wait for a child to be ready or to have room. Callers take turns, and so do a
//! caller's sessions. Each session's calls keep their order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::turns::Turns;
use crate::access::CallerId;
use crate::route::{CallId, Charge, ChildId, ClientContext, Map, PoolCall, SessionId, Tally};

/// The calls that take their turns as one: a session's, or all of a caller's that have no session.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane {
    pub caller: CallerId,
    pub session: Option<SessionId>,
}

impl Lane {
    pub fn of(client: &ClientContext) -> Lane {
        Lane { caller: client.caller, session: client.owner.session() }
    }
}

/// For whom a child is asked whether it has room.
#[derive(Clone, Copy)]
pub enum Holder {
    Anybody,
    Caller(CallerId),
    Lane(Lane),
}

pub struct Waiting {
    pub call: PoolCall<'static>,
    /// The child that it must go to. `None` if any will do.
    pub child: Option<ChildId>,
    pub deadline: Instant,
    /// Nobody will read its reply.
    pub detached: bool,
    pub charge: Charge,
}

/// A call's number, in the order in which they came.
type Ticket = u64;
/// The calls that wait for one child, or for any.
type Line = Turns<CallerId, Turns<Option<SessionId>, BTreeSet<Ticket>>>;

#[derive(Default)]
pub struct WaitQueue {
    calls: BTreeMap<Ticket, Waiting>,
    last_ticket: Ticket,
    by_id: Map<CallId, Ticket>,
    by_lane: BTreeSet<(Lane, Ticket)>,
    lines: Turns<Option<ChildId>, Line>,
    callers: Tally<CallerId>,
    sessions: Map<CallerId, Tally<Option<SessionId>>>,
}

impl WaitQueue {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn has_calls_of(&self, lane: Lane) -> bool {
        self.tickets_of(lane).next().is_some()
    }

    /// The sessions that have a call waiting, and no child.
    pub fn unbound_sessions(&self) -> Vec<SessionId> {
        let callers = self.lines.get(None).into_iter().flat_map(Turns::iter);
        callers.flat_map(|(_, sessions)| sessions.iter().filter_map(|(id, _)| id)).collect()
    }

    pub fn get_mut(&mut self, call: CallId) -> Option<&mut Waiting> {
        self.calls.get_mut(self.by_id.get(&call)?)
    }

    pub fn set_deadlines(&mut self, deadline: Instant) {
        self.calls.values_mut().for_each(|waiting| waiting.deadline = deadline);
    }

    pub fn push(&mut self, waiting: Waiting) {
        self.last_ticket += 1;
        self.insert(self.last_ticket, waiting);
    }

    /// The call whose turn it is, of those that can start, and its child. `place` gives a child that
    /// has room for the holder: the one that it is asked about or, with `None`, any.
    pub fn pop(
        &mut self,
        place: impl Fn(Option<ChildId>, Holder) -> Option<ChildId>,
    ) -> Option<(ChildId, Waiting)> {
        let (child, ticket) = self.lines.iter().find_map(|(to, line)| {
            place(to, Holder::Anybody)?;
            line.iter().find_map(|(caller, sessions)| {
                place(to, Holder::Caller(caller))?;
                sessions.iter().find_map(|(session, tickets)| {
                    Some((place(to, Holder::Lane(Lane { caller, session }))?, *tickets.first()?))
                })
            })
        })?;
        Some((child, self.remove(ticket, true)?))
    }

    /// Takes out the call that must give way to one of `lane`'s in a full queue: the newest of the
    /// caller who holds most or, failing that, of this caller's own session that does.
    pub fn displace_for(&mut self, lane: Lane) -> Option<Waiting> {
        let other = self.callers.gives_way_to(lane.caller);
        let caller = other.unwrap_or(lane.caller);
        let sessions = self.sessions.get(&caller)?;
        let session = match other {
            Some(_) => sessions.ranked().next()?.0,
            None => sessions.gives_way_to(lane.session)?,
        };
        let newest = self.tickets_of(Lane { caller, session }).next_back()?;
        self.remove(newest, false)
    }

    /// The calls of `caller`, newest first, with the bytes that each holds.
    pub fn held_by(&self, caller: CallerId) -> Vec<(CallId, usize)> {
        let sessions = self.sessions.get(&caller).into_iter().flat_map(Tally::ranked);
        let tickets =
            sessions.flat_map(|(id, _)| self.tickets_of(Lane { caller, session: id }).rev());
        let calls = tickets.filter_map(|ticket| self.calls.get(&ticket));
        calls.map(|waiting| (waiting.call.id, waiting.charge.bytes())).collect()
    }

    /// A session now stays with `child`, so its calls wait for that.
    pub fn bind(&mut self, lane: Lane, child: ChildId) {
        self.redirect(self.tickets_of(lane).collect(), Some(child));
    }

    /// The child is gone. The calls that waited for it wait for any other.
    pub fn unbind(&mut self, child: ChildId) {
        let callers = self.lines.get(Some(child)).into_iter().flat_map(Turns::iter);
        let lanes = callers.flat_map(|(_, sessions)| sessions.iter());
        self.redirect(lanes.flat_map(|(_, tickets)| tickets).copied().collect(), None);
    }

    pub fn take_call(&mut self, call: CallId) -> Option<Waiting> {
        self.remove(*self.by_id.get(&call)?, false)
    }

    pub fn take_lane(&mut self, lane: Lane) -> Vec<Waiting> {
        self.remove_all(self.tickets_of(lane).collect())
    }

    /// Takes out the calls that `which` picks. It looks at every one.
    pub fn take(&mut self, mut which: impl FnMut(&Waiting) -> bool) -> Vec<Waiting> {
        let picked = self.calls.iter().filter(|(_, waiting)| which(waiting));
        self.remove_all(picked.map(|(&ticket, _)| ticket).collect())
    }

    fn tickets_of(&self, lane: Lane) -> impl DoubleEndedIterator<Item = Ticket> {
        self.by_lane.range((lane, 0)..=(lane, Ticket::MAX)).map(|&(_, ticket)| ticket)
    }

    fn redirect(&mut self, tickets: Vec<Ticket>, child: Option<ChildId>) {
        for ticket in tickets {
            if let Some(waiting) = self.remove(ticket, false) {
                self.insert(ticket, Waiting { child, ..waiting });
            }
        }
    }

    fn insert(&mut self, ticket: Ticket, waiting: Waiting) {
        let lane = Lane::of(&waiting.call.client);
        self.lines.entry(waiting.child).entry(lane.caller).entry(lane.session).insert(ticket);
        self.by_id.insert(waiting.call.id, ticket);
        self.by_lane.insert((lane, ticket));
        self.callers.add(lane.caller);
        self.sessions.entry(lane.caller).or_default().add(lane.session);
        self.calls.insert(ticket, waiting);
    }

    fn remove_all(&mut self, tickets: Vec<Ticket>) -> Vec<Waiting> {
        tickets.into_iter().filter_map(|ticket| self.remove(ticket, false)).collect()
    }

    /// A call that is `served` uses up the turn of its line, its caller and its session.
    fn remove(&mut self, ticket: Ticket, served: bool) -> Option<Waiting> {
        let waiting = self.calls.remove(&ticket)?;
        let lane = Lane::of(&waiting.call.client);
        self.lines.take_from(waiting.child, served, |line| {
            line.take_from(lane.caller, served, |sessions| {
                sessions
                    .take_from(lane.session, served, |all| all.remove(&ticket) && all.is_empty())
            })
        });
        self.by_id.remove(&waiting.call.id);
        self.by_lane.remove(&(lane, ticket));
        self.callers.remove(lane.caller);
        match self.callers.get(lane.caller) {
            0 => drop(self.sessions.remove(&lane.caller)),
            _ => self.sessions.entry(lane.caller).or_default().remove(lane.session),
        }
        Some(waiting)
    }
}
