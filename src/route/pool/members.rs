//! The sessions and listeners that a pool knows, and which child each one stays with.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::queue::Lane;
use crate::access::CallerId;
use crate::mcp::Level;
use crate::route::{ChildId, ClientContext, Map, Owner, Profile, SessionId};

#[derive(Default)]
pub struct Members {
    all: Map<SessionId, Member>,
    /// How many are bound to each child.
    bound: Map<ChildId, usize>,
    /// How many have ever had state, counting those that have left.
    users: usize,
}

pub struct Member {
    caller: CallerId,
    child: Option<ChildId>,
    last_call: Instant,
    pub profile: Option<Arc<Profile>>,
    /// The resources that it subscribes to.
    pub uris: BTreeSet<String>,
    /// A modern client's listener watches every child, not only its own.
    pub is_listener: bool,
    pub level: Option<Level>,
    pub streaming: bool,
    pub input_closed: bool,
    /// It has made a call that may have left something in a child.
    pub has_state: bool,
    /// It has done more than shake hands on the merged endpoint.
    pub is_used: bool,
}

impl Member {
    pub fn caller(&self) -> CallerId {
        self.caller
    }

    pub fn child(&self) -> Option<ChildId> {
        self.child
    }

    /// It subscribes to something, and has no child to watch that.
    pub fn is_stranded(&self) -> bool {
        self.child.is_none() && !self.uris.is_empty()
    }

    pub fn last_call(&self) -> Instant {
        self.last_call
    }
}

impl Members {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, session: SessionId) -> Option<&Member> {
        self.all.get(&session)
    }

    pub fn get_mut(&mut self, session: SessionId) -> Option<&mut Member> {
        self.all.get_mut(&session)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &Member)> {
        self.all.iter().map(|(&session, member)| (session, member))
    }

    /// Notes a call from a session, which becomes a member if it is not one.
    pub fn join(&mut self, id: SessionId, client: &ClientContext, now: Instant) -> &mut Member {
        let member = self.all.entry(id).or_insert_with(|| Member {
            caller: client.caller,
            child: None,
            last_call: now,
            profile: client.profile.clone(),
            uris: BTreeSet::new(),
            is_listener: client.is_modern(),
            level: client.level,
            streaming: client.streaming,
            input_closed: false,
            has_state: false,
            is_used: false,
        });
        member.last_call = now;
        member
    }

    /// The session has done something that may have left state in a child.
    #[cold]
    pub fn note_state(&mut self, id: SessionId) {
        if let Some(member) = self.all.get_mut(&id).filter(|member| !member.has_state) {
            (member.has_state, self.users) = (true, self.users + 1);
        }
    }

    /// The only session that has ever had state or, while none has, the only one that there is.
    pub fn sole_user(&self) -> Option<SessionId> {
        let mut users = self.iter().filter(|(_, member)| member.has_state || self.users == 0);
        let (first, _) = users.next().filter(|_| self.users <= 1)?;
        users.next().is_none().then_some(first)
    }

    pub fn remove(&mut self, session: SessionId) -> Option<Member> {
        let member = self.all.remove(&session)?;
        if let Some(count) = member.child.and_then(|child| self.bound.get_mut(&child)) {
            *count -= 1;
        }
        Some(member)
    }

    pub fn lane(&self, session: SessionId) -> Option<Lane> {
        Some(Lane { caller: self.get(session)?.caller, session: Some(session) })
    }

    pub fn child_of(&self, owner: Owner) -> Option<ChildId> {
        self.get(owner.session()?)?.child
    }

    /// Whether the session is still there to answer a question.
    pub fn can_answer(&self, owner: Owner) -> bool {
        owner.session().and_then(|id| self.get(id)).is_some_and(|member| !member.input_closed)
    }

    /// Makes a member stay with `child`. `None` if it has a child already, or is no member.
    pub fn bind(&mut self, session: SessionId, child: ChildId) -> Option<Lane> {
        let member = self.all.get_mut(&session).filter(|member| member.child.is_none())?;
        member.child = Some(child);
        *self.bound.entry(child).or_default() += 1;
        self.lane(session)
    }

    pub fn unbind_all(&mut self, child: ChildId) {
        self.bound.remove(&child);
        for member in self.all.values_mut() {
            member.child.take_if(|own| *own == child);
        }
    }

    pub fn bound_to(&self, child: ChildId) -> usize {
        self.bound.get(&child).copied().unwrap_or(0)
    }
}
