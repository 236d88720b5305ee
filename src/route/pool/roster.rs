//! A pool's children and its sessions, and which session stays with which child. What a session
//! subscribes to, answers or announces goes from here to the child that it concerns.

use super::child::{Child, Clients, Effect, EraHint, may_leave_state};
use super::children::Children;
use super::members::Members;
use super::queue::{Holder, WaitQueue};
use crate::config::Config;
use crate::mcp::{Fault, Level, jsonrpc};
use crate::route::bridge::ParkedCalls;
use crate::route::{ChildId, ClientContext, Cx, Owner, PoolCall, SessionId};
use crate::wire::Message;

#[derive(Default)]
pub struct Roster {
    children: Children,
    members: Members,
    /// Subscribers have had no child since theirs ended, or since they came.
    has_stranded_subscribers: bool,
}

impl Roster {
    pub fn children(&self) -> &Children {
        &self.children
    }

    pub fn children_mut(&mut self) -> &mut Children {
        &mut self.children
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    /// Whether anybody subscribes to anything. Those whose child has gone count if it `will_restart`.
    pub fn has_subscribers(&self, will_restart: bool) -> bool {
        self.children.iter().any(|child| child.conversation().has_watches())
            || (will_restart && self.has_stranded_subscribers && self.members.len() > 0)
    }

    /// Notes a client's call, and returns the child that it stays with.
    pub fn join(&mut self, call: &PoolCall, cx: &Cx) -> Option<ChildId> {
        let session = call.client.owner.session()?;
        let member = self.members.join(session, &call.client, cx.now);
        member.is_used |= call.is_use();
        let child = member.child();
        if !member.has_state && may_leave_state(call.method) {
            self.members.note_state(session);
        }
        child
    }

    /// A child that has room for `who`: `wanted` or, with `None`, the least busy shared one.
    pub fn place(&self, wanted: Option<ChildId>, who: Holder, config: &Config) -> Option<ChildId> {
        let has_room = |child: &Child| child.has_room(who, config);
        let child = match wanted {
            Some(id) => self.children.get(id).filter(|child| has_room(child)),
            None => self.children.least_busy(&self.members, has_room),
        };
        child.map(Child::id)
    }

    pub fn start_call(&mut self, child: ChildId, call: PoolCall, cx: &mut Cx) {
        if let Some(child) = self.children.get_mut(child) {
            child.conversation_mut().start_call(call, &mut self.members, cx);
        }
    }

    pub fn read_line(
        &mut self,
        child: ChildId,
        line: &mut [u8],
        parked: &mut ParkedCalls,
        cx: &mut Cx,
    ) -> Effect {
        let clients = &mut Clients { members: &mut self.members, parked };
        self.children
            .running_mut(child)
            .map_or(Effect::Nothing, |it| it.read_line(line, clients, cx))
    }

    /// Stops a child, whose calls fail with `fault`. Its sessions are left with none.
    pub fn stop_child(&mut self, id: ChildId, fault: &Fault, cx: &mut Cx) {
        if let Some(child) = self.children.running_mut(id) {
            self.has_stranded_subscribers |=
                child.session().is_none() && child.conversation().has_watches();
            child.stop(fault, cx);
            self.members.unbind_all(id);
        }
    }

    pub fn child_of(&self, session: SessionId) -> Option<ChildId> {
        self.members.child_of(Owner::Session(session))
    }

    /// Makes a session that has no child stay with this one, which takes on its subscriptions and
    /// its queued calls.
    pub fn bind(&mut self, session: SessionId, child: ChildId, queue: &mut WaitQueue, cx: &mut Cx) {
        if let Some(child) = self.children.get_mut(child)
            && let Some(lane) = self.members.bind(session, child.id())
        {
            queue.bind(lane, child.id());
            child.conversation_mut().watch_for(session, &self.members, cx);
        }
    }

    /// In session mode, gives a session a child that no other has had.
    pub fn dedicate(
        &mut self,
        session: SessionId,
        child: ChildId,
        era: EraHint,
        queue: &mut WaitQueue,
        cx: &mut Cx,
    ) {
        self.bind(session, child, queue, cx);
        if let Some(child) = self.children.get_mut(child) {
            child.dedicate(session, &self.members, era, cx);
        }
    }

    /// Adds to a session's subscriptions.
    pub fn watch(
        &mut self,
        session: SessionId,
        client: &ClientContext,
        uris: Vec<String>,
        queue: &mut WaitQueue,
        cx: &mut Cx,
    ) {
        let member = self.members.join(session, client, cx.now);
        let bound = member.child();
        if !uris.is_empty() {
            member.uris.extend(uris);
            self.members.note_state(session);
            self.has_stranded_subscribers |= !self.children.has_shared_ready();
        }
        if let Some(child) =
            self.children.least_busy(&self.members, |_| true).filter(|_| bound.is_none())
        {
            self.bind(session, child.id(), queue, cx);
        }
        let watchers =
            self.children.iter_mut().filter(|c| Some(c.id()) == bound || client.is_modern());
        watchers.for_each(|child| child.conversation_mut().watch_for(session, &self.members, cx));
    }

    /// Gives a ready child, or with `None` the least busy, the subscriptions of the sessions that
    /// have lost their own child, and of the listeners.
    pub fn renew_watches(&mut self, id: Option<ChildId>, queue: &mut WaitQueue, cx: &mut Cx) {
        let id = id.or_else(|| self.children.least_busy(&self.members, |_| true).map(Child::id));
        let Some((id, child)) = id.and_then(|id| Some((id, self.children.get_mut(id)?))) else {
            return;
        };
        self.has_stranded_subscribers = false;
        if let Some(session) = child.session() {
            return child.conversation_mut().watch_for(session, &self.members, cx);
        }
        let listeners = self.members.iter().filter(|(_, member)| member.is_listener);
        listeners.for_each(|(session, _)| {
            child.conversation_mut().watch_for(session, &self.members, cx)
        });
        let stranded = self.members.iter().filter(|(_, member)| member.is_stranded());
        for session in stranded.map(|(session, _)| session).collect::<Vec<_>>() {
            self.bind(session, id, queue, cx);
        }
    }

    /// A session's answer or notification.
    pub fn forward(&mut self, session: SessionId, message: Message, cx: &mut Cx) {
        let owner = Owner::Session(session);
        let Some(method) = jsonrpc::method_of(message) else {
            self.children
                .iter_mut()
                .for_each(|child| child.conversation_mut().forward_answer(owner, message, cx));
            return;
        };
        let Some(member) = self.members.get(session) else { return };
        if let Some(child) = member.child().and_then(|id| self.children.get_mut(id)) {
            child.conversation_mut().forward_notice((member.caller(), owner), method, message, cx);
        }
    }

    pub fn update(&mut self, id: SessionId, level: Option<Level>, streaming: bool, cx: &mut Cx) {
        let Some(member) = self.members.get_mut(id) else { return };
        (member.level, member.streaming) = (level, streaming);
        let child = member.child().and_then(|child| self.children.get_mut(child));
        if let Some((child, level)) = child.zip(level) {
            child.conversation_mut().set_log_level(level, cx);
        }
    }

    pub fn input_closed(&mut self, session: SessionId, cx: &mut Cx) {
        if let Some(member) = self.members.get_mut(session) {
            member.input_closed = true;
        }
        self.children
            .iter_mut()
            .for_each(|child| child.conversation_mut().input_closed(session, cx));
    }

    pub fn leave(&mut self, session: SessionId, cx: &mut Cx) {
        if let Some(member) = self.members.remove(session) {
            self.children.iter_mut().for_each(|child| child.session_left(session, &member, cx));
        }
    }

    pub fn forget_sessions(&mut self) {
        self.members = Members::default();
    }
}
