//! Which of a pool's children each call and each session goes to. It starts no process: what no
//! child can take yet waits in the queue.

use std::sync::Arc;

use super::child::{Child, Clients, Effect, EraHint, describe_server, is_about_server};
use super::children::Children;
use super::members::Members;
use super::queue::{WaitQueue, Waiting};
use crate::config::{Mode, Server};
use crate::mcp::{Fault, Level, Reason, ServerInfo, jsonrpc};
use crate::route::bridge::{Parked, ParkedCalls, forward_reply, spent_state};
use crate::route::{
    Backend, CallId, ChildId, ClientContext, Cx, Owner, PoolCall, Resume, RoundId, SessionId,
    ToFrontend, faults,
};
use crate::wire::Message;

pub struct Scheduler {
    spec: Arc<Server>,
    children: Children,
    members: Members,
    queue: WaitQueue,
    parked: ParkedCalls,
    /// In session mode, how much of `max-children` this pool may use.
    max_sessions: usize,
    /// It serves one tenant, and shares `max-children` with other pools.
    is_tenant: bool,
}

impl Scheduler {
    pub fn new(spec: Arc<Server>, is_tenant: bool) -> Scheduler {
        let (children, members, queue, parked) = Default::default();
        let max_sessions = spec.max_children;
        Scheduler { spec, children, members, queue, parked, max_sessions, is_tenant }
    }

    /// Follows a reload that has left its children running.
    pub fn revise(&mut self, backend: &Arc<Backend>, cx: &mut Cx) {
        self.spec = backend.spec.clone();
        self.max_sessions = self.spec.max_children;
        self.children.iter_mut().for_each(|child| child.revise(backend, cx));
    }

    pub fn children(&self) -> &Children {
        &self.children
    }

    pub fn children_mut(&mut self) -> &mut Children {
        &mut self.children
    }

    pub fn queue(&mut self) -> &mut WaitQueue {
        &mut self.queue
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    fn is_shared(&self) -> bool {
        self.spec.mode.shares_children()
    }

    pub fn child_of(&self, session: SessionId) -> Option<ChildId> {
        self.members.child_of(Owner::Session(session))
    }

    /// Whether any call is queued, in flight or parked.
    pub fn has_calls(&self) -> bool {
        self.queue.len() + self.parked.len() > 0 || self.children.iter().any(|c| c.calls() > 0)
    }

    /// Whether anything needs the children. `will_restart` is whether a lost one will be replaced.
    pub fn is_in_use(&self, will_restart: bool) -> bool {
        let mut members = self.members.iter().map(|(_, member)| member);
        self.has_calls()
            || self.children.iter().any(Child::has_watches)
            || match self.spec.mode {
                // Subscribers hold no watch while their child is being replaced.
                Mode::Shared | Mode::Caller
                    if will_restart && !self.children.has_shared_ready() =>
                {
                    members.any(|member| !member.uris.is_empty())
                }
                Mode::Shared | Mode::Caller => false,
                Mode::Session => members.any(|member| member.streaming),
            }
    }

    /// In session mode, how many children are spoken for. One that is finishing the calls of an
    /// ended session counts only among tenants. Elsewhere the next session waits for it.
    pub fn claimed_children(&self) -> usize {
        let orphans = self.children.iter().filter(|child| self.is_tenant && child.is_orphan());
        self.members.len() + orphans.count()
    }

    pub fn set_max_sessions(&mut self, most: usize) {
        self.max_sessions = most;
    }

    /// Writes a call to a child, answers it, refuses it or queues it. `last_info` is from an
    /// earlier handshake, and describes the server for a client that has no ready child.
    pub fn submit(&mut self, call: PoolCall, last_info: Option<&ServerInfo>, cx: &mut Cx) {
        if let Some(Resume::Parked(round)) = call.resume {
            return self.resume_parked(round, call, cx);
        }
        let bound = match call.client.owner.session().map(|id| self.join(id, &call.client, cx)) {
            Some(Ok(child)) => child,
            Some(Err(fault)) => return cx.send_answer(&call, Err(&fault)),
            None => None,
        };
        if let Some(Resume::Child(child)) = call.resume
            && let Some(child) = self.children.get_mut(child).filter(|c| c.info().is_some())
        {
            return child.start_call(call, &mut self.members, cx);
        }
        if is_about_server(call.method) {
            let own = bound.and_then(|child| self.children.get(child)?.info());
            if let Some(info) = own.map(|info| &**info).or(last_info) {
                return cx.send_answer(&call, Ok(&describe_server(info, !self.is_shared(), &call)));
            }
        }
        let child = match bound {
            Some(child) => self.children.get(child),
            None if self.queue.has_calls_for(None) => None,
            None => self.children.least_busy(&self.members),
        };
        match child.filter(|child| child.has_room() && !self.queue.has_calls_for(Some(child.id())))
        {
            Some(child) => self.start_call(child.id(), bound.is_some(), call, cx),
            None => self.enqueue_call(bound, call, cx),
        }
    }

    fn start_call(&mut self, child: ChildId, is_bound: bool, call: PoolCall, cx: &mut Cx) {
        if let Some(session) = call.client.owner.session().filter(|_| !is_bound) {
            self.bind(session, child, cx);
        }
        if let Some(child) = self.children.get_mut(child) {
            child.start_call(call, &mut self.members, cx);
        }
    }

    fn enqueue_call(&mut self, child: Option<ChildId>, call: PoolCall, cx: &mut Cx) {
        // Even with `max-queue` 0, a server that starts on demand needs one call to start it.
        let most = self.spec.max_queue.max(usize::from(!self.children.has_shared_ready()));
        if self.queue.len() >= most && !call.internal {
            let cause = format_args!("{} calls are waiting (max-queue)", self.queue.len());
            let fault = faults::of_server(&self.spec, Reason::Overloaded, cause);
            return cx.send_answer(&call, Err(&fault));
        }
        let deadline = cx.after(self.spec.timeout);
        self.queue.push(child, Waiting { call: call.into_owned(), deadline });
    }

    /// Gives queued calls to the children that have room, oldest first.
    pub fn start_queued(&mut self, cx: &mut Cx) {
        while self.queue.len() > 0 {
            let free = self.children.least_busy(&self.members).filter(|child| child.has_room());
            let has_room = |id| self.children.get(id).is_some_and(Child::has_room);
            let Some((child, waiting)) = self.queue.pop(has_room, free.map(Child::id)) else {
                return;
            };
            match self.members.child_of(waiting.owner()) {
                // An earlier call has bound its session to another child.
                Some(bound) if bound != child => self.queue.push(Some(bound), waiting),
                bound => self.start_call(child, bound.is_some(), waiting.call, cx),
            }
        }
    }

    /// The retry of a parked call.
    fn resume_parked(&mut self, round: RoundId, retry: PoolCall, cx: &mut Cx) {
        let Some(Parked { child, request, reply, .. }) = self.parked.take(round) else {
            return cx.send_answer(&retry, Err(&spent_state()));
        };
        if let Some((mut call, reply, info)) = reply {
            call.take_over(retry);
            // A legacy child's reply can always be translated.
            let _ = forward_reply(&call, reply.message(), child, &info, &self.spec, cx);
        } else if let Some(child) = self.children.get_mut(child).filter(|c| c.has_request(request))
        {
            child.unpark(request, retry, &mut self.parked, cx);
        } else {
            let cause = "the child ended while the call waited for answers";
            let fault = faults::of_server(&self.spec, Reason::ChildExited, cause);
            cx.send_answer(&retry, Err(&fault.status(200)));
        }
    }

    pub fn cancel(&mut self, call: CallId, cx: &mut Cx) {
        if !self.children.iter_mut().any(|child| child.cancel(call, cx))
            && self.queue.take(|waiting| waiting.call.id == call).is_empty()
        {
            self.children.iter_mut().for_each(|child| child.cancel_retry(call, cx));
        }
    }

    pub fn read_line(&mut self, child: ChildId, line: &mut [u8], cx: &mut Cx) -> Effect {
        let clients = &mut Clients { members: &mut self.members, parked: &mut self.parked };
        let child = self.children.get_mut(child).filter(|child| !child.is_stopping());
        child.map_or(Effect::Nothing, |child| child.read_line(line, clients, cx))
    }

    /// Notes a session's call, and returns the child that it stays with.
    fn join(
        &mut self,
        session: SessionId,
        client: &ClientContext,
        cx: &mut Cx,
    ) -> Result<Option<ChildId>, Fault> {
        if let Some(member) = self.members.touch(session, cx.now) {
            return Ok(member.child());
        }
        if !self.is_shared() && self.claimed_children() >= self.max_sessions {
            let idlest = self.idlest_session().ok_or_else(|| faults::no_free_child(&self.spec))?;
            cx.send_to_frontend(idlest, ToFrontend::Evicted(idlest));
            self.leave(idlest, cx);
        }
        self.members.add(session, client, cx.now);
        Ok(None)
    }

    /// In session mode, the session with no stream and no call that has gone longest without one.
    fn idlest_session(&self) -> Option<SessionId> {
        let is_busy =
            |child: &Child| child.calls() > 0 || self.queue.has_calls_for(Some(child.id()));
        let idle = self.members.iter().filter(|&(session, member)| {
            !member.streaming
                && !member.child().and_then(|child| self.children.get(child)).is_some_and(is_busy)
                && !self.queue.has_unbound_call_of(Owner::Session(session))
        });
        Some(idle.min_by_key(|&(session, member)| (member.last_call(), session))?.0)
    }

    /// Makes a session that has no child stay with this one, which takes on its subscriptions.
    fn bind(&mut self, session: SessionId, child: ChildId, cx: &mut Cx) {
        if let Some(child) = self.children.get_mut(child)
            && self.members.bind(session, child.id())
        {
            child.watch_for(session, &self.members, cx);
        }
    }

    /// In session mode, gives a session a child that no other has had.
    pub fn dedicate(&mut self, session: SessionId, child: ChildId, era: EraHint, cx: &mut Cx) {
        self.bind(session, child, cx);
        if let Some(child) = self.children.get_mut(child) {
            child.dedicate(session, &self.members, era, cx);
        }
    }

    /// Adds to a session's subscriptions. False if it could not join the pool.
    pub fn watch(
        &mut self,
        session: SessionId,
        client: &ClientContext,
        uris: Vec<String>,
        cx: &mut Cx,
    ) -> bool {
        let Ok(bound) = self.join(session, client, cx) else { return false };
        if let Some(member) = self.members.get_mut(session) {
            member.uris.extend(uris);
        }
        if let Some(child) = self.children.least_busy(&self.members).filter(|_| bound.is_none()) {
            self.bind(session, child.id(), cx);
        }
        let watchers =
            self.children.iter_mut().filter(|c| Some(c.id()) == bound || client.is_modern());
        watchers.for_each(|child| child.watch_for(session, &self.members, cx));
        true
    }

    /// Gives a ready child the subscriptions of the sessions that have lost their own child, and of
    /// the listeners.
    fn renew_watches(&mut self, id: ChildId, cx: &mut Cx) {
        let Scheduler { children, members, .. } = self;
        let Some(child) = children.get_mut(id) else { return };
        if let Some(session) = child.session() {
            return child.watch_for(session, members, cx);
        }
        let adrift =
            members.iter().filter(|(_, each)| each.child().is_none() && !each.uris.is_empty());
        for session in adrift.map(|(session, _)| session).collect::<Vec<_>>() {
            members.bind(session, id);
            child.watch_for(session, members, cx);
        }
        let listeners = members.iter().filter(|(_, member)| member.is_listener);
        listeners.for_each(|(session, _)| child.watch_for(session, members, cx));
    }

    /// Answers the queued calls that waited only for this child's handshake. They need no room.
    pub fn child_ready(&mut self, id: ChildId, cx: &mut Cx) {
        self.renew_watches(id, cx);
        let Some((child, info)) = self.children.get(id).and_then(|c| Some((c, c.info()?))) else {
            return;
        };
        let own = child.session().map(Owner::Session);
        let answered = self.queue.take(|waiting| {
            is_about_server(waiting.call.method) && own.is_none_or(|own| own == waiting.owner())
        });
        for Waiting { call, .. } in answered {
            cx.send_answer(&call, Ok(&describe_server(info, own.is_some(), &call)));
        }
    }

    /// Stops a child, and fails its calls with `fault`. Those that only waited for it wait for another.
    fn fail_child(&mut self, id: ChildId, fault: &Fault, cx: &mut Cx) {
        if let Some(child) = self.children.get_mut(id).filter(|child| !child.is_stopping()) {
            child.stop(fault, cx);
            self.queue.unbind(id);
            self.members.unbind_all(id);
        }
    }

    /// The same for a child that has crashed. A sibling takes over its sessions' subscriptions.
    pub fn child_crashed(&mut self, id: ChildId, fault: &Fault, cx: &mut Cx) {
        self.fail_child(id, fault, cx);
        if let Some(sibling) = self.children.least_busy(&self.members) {
            self.renew_watches(sibling.id(), cx);
        }
    }

    pub fn stop_children(&mut self, which: impl Fn(&Child) -> bool, cx: &mut Cx) {
        let picked = self.children.iter().filter(|child| !child.is_stopping() && which(child));
        for id in picked.map(Child::id).collect::<Vec<_>>() {
            let cause = "the child was stopped";
            self.fail_child(id, &faults::of_server(&self.spec, Reason::ChildExited, cause), cx);
        }
    }

    /// Stops the children whose sessions have ended, once they have finished their calls.
    pub fn stop_orphans(&mut self, cx: &mut Cx) {
        self.stop_children(|child| child.is_orphan() && child.load() == 0, cx);
    }

    /// A session's answer or notification.
    pub fn forward(&mut self, session: SessionId, message: Message, cx: &mut Cx) {
        let owner = Owner::Session(session);
        let Some(method) = jsonrpc::method_of(message) else {
            self.children.iter_mut().for_each(|child| child.forward_answer(owner, message, cx));
            return;
        };
        if let Some(child) = self.child_of(session).and_then(|id| self.children.get_mut(id)) {
            child.forward_notice(owner, method, message, cx);
        }
    }

    pub fn update(&mut self, id: SessionId, level: Option<Level>, streaming: bool, cx: &mut Cx) {
        let Some(member) = self.members.get_mut(id) else { return };
        (member.level, member.streaming) = (level, streaming);
        let child = member.child().and_then(|child| self.children.get_mut(child));
        if let Some((child, level)) = child.zip(level) {
            child.set_log_level(level, cx);
        }
    }

    pub fn input_closed(&mut self, session: SessionId, cx: &mut Cx) {
        if let Some(member) = self.members.get_mut(session) {
            member.input_closed = true;
        }
        self.children.iter_mut().for_each(|child| child.input_closed(session, cx));
    }

    /// The session has ended. Calls that a child has already are left to finish.
    pub fn leave(&mut self, session: SessionId, cx: &mut Cx) {
        let uris = self.members.remove(session).map(|member| member.uris).unwrap_or_default();
        self.children.iter_mut().for_each(|child| child.session_left(session, &uris, cx));
        if !self.is_shared() {
            let cause = "the session ended before its child was ready";
            let fault = faults::of_server(&self.spec, Reason::Unavailable, cause);
            self.queue.refuse(Some(Owner::Session(session)), &fault, cx);
            self.stop_orphans(cx);
        }
    }

    /// Stops every child, and forgets every session and parked call. Calls fail with `fault`.
    pub fn stop(&mut self, fault: &Fault, cx: &mut Cx) {
        for id in self.children.iter().map(Child::id).collect::<Vec<_>>() {
            self.fail_child(id, fault, cx);
        }
        self.queue.refuse(None, fault, cx);
        (self.members, self.parked) = Default::default();
    }

    /// Times out queued and parked calls.
    pub fn expire(&mut self, cx: &mut Cx) {
        for waiting in self.queue.take(|waiting| cx.is_due(waiting.deadline)) {
            let is_silent = |child: &Child| child.handshake().is_some();
            let awaits_handshake = match self.members.child_of(waiting.owner()) {
                Some(own) => self.children.get(own).is_some_and(is_silent),
                None if !self.is_shared() || self.children.has_shared_ready() => false,
                None => self.children.iter().any(is_silent),
            };
            let awaited =
                if awaits_handshake { "reply to the handshake" } else { "child was free" };
            cx.send_answer(&waiting.call, Err(&faults::timeout(&self.spec, awaited)));
        }
        for Parked { child, request, .. } in self.parked.take_expired(cx) {
            if let Some(child) = self.children.get_mut(child) {
                child.abandon(request, Reason::Timeout, cx);
            }
        }
    }

    #[cfg(test)]
    pub fn tables(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let bound: usize =
            self.children.iter().map(|child| self.members.bound_to(child.id())).sum();
        let members = ("members", self.members.len() + bound);
        let own = [("queued", self.queue.len()), members, ("parked", self.parked.len())];
        own.into_iter().chain(self.children.iter().flat_map(Child::tables))
    }
}
