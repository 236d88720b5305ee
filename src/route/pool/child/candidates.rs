//! Who could have caused a question or a log message. Neither names its call, and we never guess:
//! every client's request that the child had not answered when the message arrived is a candidate.

use super::channel::Channel;
use crate::access::CallerId;
use crate::route::pool::members::Members;
use crate::route::{Owner, SessionId, Tally};

/// The owners that one question may still have.
#[derive(Default)]
pub struct Candidates {
    /// The sequence number of the last request that was sent before the question came.
    last: u64,
    /// With how many of their calls are candidates.
    owners: Tally<Owner>,
    /// How many of standpipe's own requests are.
    own: usize,
}

/// The owner of each call that the child is working on for a client.
fn in_flight(channel: &Channel) -> impl Iterator<Item = Owner> {
    let calls = channel.iter().map(|(_, request)| &request.call);
    calls.filter(|call| !call.is_for_nobody()).map(|call| call.owner())
}

/// The one caller who could have caused a message that arrives now, or `None` if several could.
pub fn sole_caller(channel: &Channel) -> Option<CallerId> {
    let in_flight = channel.iter().map(|(_, request)| request.call.client.caller);
    let all = channel.unawaited().callers().chain(in_flight);
    let mut callers = all.filter(|&caller| caller != CallerId::NOBODY);
    let first = callers.next().unwrap_or(CallerId::NOBODY);
    callers.all(|caller| caller == first).then_some(first)
}

/// The one owner who could have caused a log message that arrives now.
pub fn sole_owner(channel: &Channel) -> Option<Owner> {
    let mut owners = channel.unawaited().owners().chain(in_flight(channel));
    let first = owners.next().filter(|_| !channel.unawaited().has_any_for_clients())?;
    (owners.all(|owner| owner == first) && sole_caller(channel).is_some()).then_some(first)
}

/// The session to which all that the child says belongs, even between calls: in session mode its
/// own, and in the daemon the only one that has ever used it.
pub fn sole_session(channel: &Channel, members: &Members) -> Option<SessionId> {
    if channel.spec().sharing.is_none() {
        return channel.session();
    }
    let clients = channel.iter().filter(|(_, request)| !request.call.internal);
    let mut owners = channel.unawaited().owners().chain(clients.map(|(_, it)| it.call.owner()));
    members.sole_user().filter(|&session| owners.all(|owner| owner == Owner::Session(session)))
}

impl Candidates {
    /// For a question that arrives now.
    pub fn new(channel: &Channel) -> Candidates {
        // No reply removes an abandoned call, so two owners of those say as much as more would.
        let owners = channel.unawaited().owners().take(2).chain(in_flight(channel)).collect();
        Candidates { last: channel.sent(), owners, own: channel.unawaited().own() }
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        96 * self.owners.ranked().len()
    }

    pub fn are_several(&self) -> bool {
        self.owners.ranked().len() + usize::from(self.own > 0) > 1
    }

    pub fn includes(&self, sequence: u64) -> bool {
        sequence <= self.last
    }

    /// The child has finished a call of `owner`'s or, with `None`, a request of our own. Returns
    /// whether that has left no more than one candidate owner.
    pub fn exclude(&mut self, sequence: u64, owner: Option<Owner>) -> bool {
        match owner {
            _ if !self.includes(sequence) || !self.are_several() => return false,
            Some(owner) => self.owners.remove(owner),
            None => self.own = self.own.saturating_sub(1),
        }
        !self.are_several()
    }
}
