//! Which of a pool's children each call goes to, and when. It starts no process: what no child can
//! take yet waits in the queue.

use std::sync::Arc;

use super::child::{
    Child, Conversation, Effect, EraHint, describe_server, is_about_server, may_leave_state,
};
use super::children::Children;
use super::claims::{Claim, Usage};
use super::queue::{Holder, Lane, WaitQueue, Waiting};
use super::roster::Roster;
use crate::access::CallerId;
use crate::config::Server;
use crate::mcp::{Fault, Reason, ServerInfo};
use crate::route::bridge::{Parked, ParkedCalls, forward_reply, spent_state};
use crate::route::{
    Backend, CallId, ChildId, Cx, EndpointId, Owner, PoolCall, PoolKey, Resume, RoundId, SessionId,
    ToFrontend, ToPool, faults, permit,
};

pub struct Scheduler {
    spec: Arc<Server>,
    endpoint: EndpointId,
    roster: Roster,
    queue: WaitQueue,
    parked: ParkedCalls,
}

impl Scheduler {
    pub fn new(backend: &Backend) -> Scheduler {
        let (spec, endpoint) = (backend.spec.clone(), backend.endpoint);
        let (roster, queue, parked) = Default::default();
        Scheduler { spec, endpoint, roster, queue, parked }
    }

    /// Follows a reload that has left its children running.
    pub fn revise(&mut self, backend: &Arc<Backend>, cx: &mut Cx) {
        self.spec = backend.spec.clone();
        self.roster.children_mut().iter_mut().for_each(|child| child.revise(backend, cx));
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn children(&self) -> &Children {
        self.roster.children()
    }

    pub fn children_mut(&mut self) -> &mut Children {
        self.roster.children_mut()
    }

    pub fn queue(&self) -> &WaitQueue {
        &self.queue
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    fn is_shared(&self) -> bool {
        self.spec.mode.shares_children()
    }

    /// Its server, if any call is parked.
    pub fn endpoint_if_parked(&self) -> Option<EndpointId> {
        (self.parked.len() > 0).then_some(self.endpoint)
    }

    /// Whether any call is queued, in flight or parked.
    pub fn has_calls(&self) -> bool {
        self.queue.len() + self.parked.len() > 0
            || self.children().iter().any(|c| c.conversation().calls() > 0)
    }

    /// Whether anything needs the children. `will_restart` is whether a lost one will be replaced.
    pub fn is_in_use(&self, will_restart: bool) -> bool {
        self.has_calls()
            || self.roster.has_subscribers(will_restart && self.is_shared())
            || !self.is_shared() && self.roster.members().iter().any(|(_, member)| member.streaming)
    }

    /// In session mode, each session's claim to a child.
    pub fn claims(&self, pool: PoolKey) -> impl Iterator<Item = Claim> {
        self.roster.members().iter().map(move |(id, member)| {
            let (caller, session) = (member.caller(), Some(id));
            let child = member.child().and_then(|child| self.children().get(child));
            let usage = match child.is_some_and(|child| child.conversation().calls() > 0) {
                false if !self.queue.has_calls_of(Lane { caller, session }) => {
                    match member.streaming {
                        _ if !member.is_used && member.uris.is_empty() => Usage::Unused,
                        true => Usage::Listening,
                        false => Usage::Idle,
                    }
                }
                _ => Usage::Calling,
            };
            Claim { pool, session, caller, usage, last_used: member.last_call() }
        })
    }

    /// Writes a call to a child, answers it, refuses it or queues it. `last_info` is from an
    /// earlier handshake, and describes the server for a client that has no ready child.
    pub fn submit(&mut self, call: PoolCall, last_info: Option<&ServerInfo>, cx: &mut Cx) {
        let (lane, bound) = (Lane::of(&call.client), self.roster.join(&call, cx));
        let is_ready = |id| self.children().get(id).is_some_and(|child| child.info().is_some());
        let wanted = match call.resume {
            None => bound,
            Some(Resume::Parked(round)) => return self.resume_parked(round, call, cx),
            Some(Resume::Child(child)) if is_ready(child) => Some(child),
            Some(_) if call.method.is_task() => {
                return cx.send_answer(&call, Err(&faults::lost_task()));
            }
            // A `requestState` holds all that its retry needs.
            Some(_) => bound,
        };
        if is_about_server(call.method) {
            let own = bound.and_then(|child| self.children().get(child)?.info());
            if let Some(info) = own.map(|info| &**info).or(last_info) {
                return cx.send_answer(&call, Ok(&describe_server(info, !self.is_shared(), &call)));
            }
        }
        // No queued call could start now, so one that can overtakes none of its own session's.
        match self.roster.place(wanted, Holder::Lane(lane), &cx.plan.config) {
            Some(child) if !(self.is_settling() && may_leave_state(call.method)) => {
                self.start_call(child, bound.is_some(), call, cx)
            }
            _ => self.enqueue_call(wanted, call, cx),
        }
    }

    fn is_settling(&self) -> bool {
        self.spec.sharing.is_some()
            && self.children().iter().any(|child| child.conversation().is_settling())
    }

    fn start_call(&mut self, child: ChildId, is_bound: bool, call: PoolCall, cx: &mut Cx) {
        if let Some(session) = call.client.owner.session().filter(|_| !is_bound) {
            self.roster.bind(session, child, &mut self.queue, cx);
        }
        self.roster.start_call(child, call, cx);
    }

    fn enqueue_call(&mut self, child: Option<ChildId>, call: PoolCall, cx: &mut Cx) {
        // Even with `max-queue` 0, a server that starts on demand needs one call to start it.
        let most = self.spec.max_queue.max(usize::from(!self.children().has_shared_ready()));
        let (lane, queued) = (Lane::of(&call.client), self.queue.len());
        if queued >= most && !call.internal {
            let cause = format_args!("{queued} calls are waiting (max-queue)");
            let fault = faults::of_server(&self.spec, Reason::Overloaded, cause);
            match self.queue.displace_for(lane) {
                Some(displaced) => cx.send_answer(&displaced.call, Err(&fault)),
                None => return cx.send_answer(&call, Err(&fault)),
            }
        }
        match cx.charge(lane.caller, call.request.message().bytes.len()) {
            Ok(charge) => {
                let (call, deadline) = (call.into_owned(), cx.after(self.spec.timeout));
                self.queue.push(Waiting { call, child, deadline, detached: false, charge });
            }
            Err(fault) => cx.send_answer(&call, Err(&fault)),
        }
    }

    /// Gives queued calls to the children that have room, in turn.
    pub fn start_queued(&mut self, cx: &mut Cx) {
        let config = &cx.plan.config;
        if self.is_settling() {
            return;
        }
        while let Some((child, Waiting { call, detached, charge, .. })) =
            self.queue.pop(|wanted, who| self.roster.place(wanted, who, config))
        {
            // Its bytes now count as what the child has yet to read.
            drop(charge);
            let id = call.id;
            self.start_call(child, false, call, cx);
            self.roster
                .children_mut()
                .get_mut(child)
                .filter(|_| detached)
                .map(|child| child.conversation_mut().detach(id, false));
        }
    }

    /// Refuses the queued calls of a session, or with `None` all of them.
    pub fn refuse_queued(&mut self, of: Option<SessionId>, fault: &Fault, cx: &mut Cx) {
        let refused = match of.map(|session| self.roster.members().lane(session)) {
            Some(lane) => lane.map_or_else(Vec::new, |lane| self.queue.take_lane(lane)),
            None => self.queue.take(|_| true),
        };
        refused.iter().for_each(|waiting| cx.send_answer(&waiting.call, Err(fault)));
    }

    /// Refuses the queued calls that a reload has denied.
    pub fn refuse_denied(&mut self, cx: &mut Cx) {
        let plan = cx.plan;
        let refusal = |waiting: &Waiting| permit::refusal(&waiting.call, self.endpoint, plan);
        for waiting in self.queue.take(|waiting| refusal(waiting).is_some()) {
            refusal(&waiting).inspect(|fault| cx.send_answer(&waiting.call, Err(fault)));
        }
    }

    /// Refuses `debtor`'s queued calls that hold more than `least` bytes, until it has given enough.
    pub fn shed(&mut self, debtor: CallerId, least: usize, cx: &mut Cx) {
        for (call, _) in self.queue.held_by(debtor).into_iter().filter(|held| held.1 > least) {
            if cx.shared.budget().debtor() != Some(debtor) {
                return;
            } else if let Some(waiting) = self.queue.take_call(call) {
                cx.send_answer(&waiting.call, Err(&cx.shared.budget().fault()));
            }
        }
    }

    /// The retry of a parked call.
    fn resume_parked(&mut self, round: RoundId, retry: PoolCall, cx: &mut Cx) {
        let Some(Parked { child, request, reply, .. }) = self.parked.take(round) else {
            return cx.send_answer(&retry, Err(&spent_state()));
        };
        if let Some(Err(fault)) = reply {
            cx.send_answer(&retry, Err(&fault.status(200)));
        } else if let Some(Ok((mut call, reply, info, _))) = reply {
            call.take_over(retry);
            // A legacy child's reply can always be translated.
            let _ = forward_reply(&call, reply.message(), child, &info, &self.spec, cx);
        } else if let Some(child) =
            self.roster.children_mut().get_mut(child).map(Child::conversation_mut)
            && child.has_request(request)
        {
            child.unpark(request, retry, &mut self.parked, cx);
        } else {
            let cause = "the child ended while the call waited for answers";
            let fault = faults::of_server(&self.spec, Reason::ChildExited, cause);
            cx.send_answer(&retry, Err(&fault.status(200)));
        }
    }

    fn cancel(&mut self, call: CallId, cx: &mut Cx) {
        if self.queue.take_call(call).is_none() {
            self.roster.children_mut().find_call(|child, search| child.cancel(call, search, cx));
        }
    }

    fn detach(&mut self, call: CallId) {
        match self.queue.get_mut(call) {
            Some(waiting) => waiting.detached = true,
            None => {
                self.roster.children_mut().find_call(|child, search| child.detach(call, search))
            }
        }
    }

    pub fn read_line(&mut self, child: ChildId, line: &mut [u8], cx: &mut Cx) -> Effect {
        self.roster.read_line(child, line, &mut self.parked, cx)
    }

    pub fn receive(&mut self, message: ToPool, cx: &mut Cx) {
        let Scheduler { roster, queue, .. } = self;
        match message {
            ToPool::Call(call) => self.submit(call, None, cx),
            ToPool::IfRunning(call) if roster.children().has_shared_ready() => {
                self.submit(call, None, cx)
            }
            ToPool::IfRunning(call) => {
                let fault = faults::of_server(&self.spec, Reason::Unavailable, "no child runs");
                cx.send_answer(&call, Err(&fault));
            }
            ToPool::Cancel(call) => self.cancel(call, cx),
            ToPool::Detach(call) => self.detach(call),
            ToPool::Forward(id, message) => roster.forward(id, message.message(), cx),
            ToPool::Update(id, level, streaming) => roster.update(id, level, streaming, cx),
            ToPool::Watch(id, client, uris) => roster.watch(id, &client, uris, queue, cx),
            ToPool::InputClosed(id) => roster.input_closed(id, cx),
            ToPool::Leave(id) => self.leave(id, cx),
        }
    }

    pub fn dedicate(&mut self, session: SessionId, child: ChildId, era: EraHint, cx: &mut Cx) {
        self.roster.dedicate(session, child, era, &mut self.queue, cx);
    }

    /// Answers the queued calls that waited only for this child's handshake. They need no room.
    pub fn child_ready(&mut self, id: ChildId, cx: &mut Cx) {
        self.roster.renew_watches(Some(id), &mut self.queue, cx);
        let Some((child, info)) = self.roster.children().get(id).and_then(|c| Some((c, c.info()?)))
        else {
            return;
        };
        let own = child.session().map(Owner::Session);
        let answered = self.queue.take(|waiting| {
            is_about_server(waiting.call.method)
                && own.is_none_or(|own| own == waiting.call.client.owner)
        });
        for Waiting { call, .. } in answered {
            cx.send_answer(&call, Ok(&describe_server(info, own.is_some(), &call)));
        }
    }

    /// Stops a child, and fails its calls with `fault`. Those that only waited for it wait for
    /// another, unless they need what it knew.
    fn fail_child(&mut self, id: ChildId, fault: &Fault, cx: &mut Cx) {
        let Some(child) = self.children_mut().running_mut(id).map(Child::conversation_mut) else {
            return;
        };
        let uninformed = child.take_state().filter(|_| !child.is_awaited());
        self.roster.stop_child(id, fault, cx);
        uninformed.into_iter().for_each(|session| self.report_loss(session, fault, cx));
        let is_lost = |each: &Waiting| {
            each.child == Some(id) && each.call.resume.is_some() && each.call.method.is_task()
        };
        for waiting in self.queue.take(is_lost) {
            cx.send_answer(&waiting.call, Err(&faults::lost_task()));
        }
        self.queue.unbind(id);
    }

    /// Fails the session's queued calls that rely on its lost child, or else its next.
    fn report_loss(&mut self, session: SessionId, cause: &Fault, cx: &mut Cx) {
        let relying = self.queue.take(|Waiting { call, .. }| {
            call.client.owner.session() == Some(session) && may_leave_state(call.method)
        });
        relying.iter().for_each(|it| cx.send_answer(&it.call, Err(&faults::lost_state(cause))));
        if relying.iter().all(|waiting| waiting.detached) {
            self.tell_lost(session, cause, cx);
        }
    }

    /// Has the session's next call to this server fail, so that it learns of its loss.
    fn tell_lost(&self, session: SessionId, cause: &Fault, cx: &mut Cx) {
        let fault = Box::new(faults::lost_state(cause));
        cx.send_to_frontend(session, ToFrontend::ChildLost(session, self.endpoint, fault));
    }

    /// A reload has replaced the server, so each session's next call goes to a new child.
    pub fn announce_replacement(&mut self, cx: &mut Cx) {
        let cause = faults::of_server(&self.spec, Reason::Unavailable, "a reload replaced it");
        let all = self.children_mut().iter_mut().map(Child::conversation_mut);
        for session in all.filter_map(Conversation::take_state).collect::<Vec<_>>() {
            self.tell_lost(session, &cause, cx);
        }
    }

    /// Takes a session's child for another, or with `None` all the children of a tenant.
    pub fn evict(&mut self, session: Option<SessionId>, fault: &Fault, cx: &mut Cx) {
        let Some(session) = session else {
            let users = self.roster.members().iter().filter(|(_, member)| member.has_state);
            users.for_each(|(session, _)| self.tell_lost(session, fault, cx));
            return self.stop(fault, cx);
        };
        self.roster
            .child_of(session)
            .into_iter()
            .for_each(|child| self.fail_child(child, fault, cx));
        self.refuse_queued(Some(session), fault, cx);
        cx.send_to_frontend(session, ToFrontend::Evicted(session));
        self.leave(session, cx);
    }

    /// Stops a child that has crashed. A sibling takes over its sessions' subscriptions.
    pub fn child_crashed(&mut self, id: ChildId, fault: &Fault, cx: &mut Cx) {
        self.fail_child(id, fault, cx);
        self.roster.renew_watches(None, &mut self.queue, cx);
    }

    pub fn stop_children(&mut self, which: impl Fn(&Child) -> bool, cx: &mut Cx) {
        let picked = self.children().iter().filter(|child| !child.is_stopping() && which(child));
        for id in picked.map(Child::id).collect::<Vec<_>>() {
            let cause = "the child was stopped";
            self.fail_child(id, &faults::of_server(&self.spec, Reason::ChildExited, cause), cx);
        }
    }

    /// Stops the children that are no longer wanted, once they have finished their calls.
    pub fn stop_orphans(&mut self, cx: &mut Cx) {
        self.stop_children(|child| child.is_orphan() && child.load() == 0, cx);
    }

    /// The session has ended. Calls that a child has already are left to finish.
    fn leave(&mut self, session: SessionId, cx: &mut Cx) {
        if !self.is_shared() {
            let cause = "the session ended before its child was ready";
            let fault = faults::of_server(&self.spec, Reason::Unavailable, cause);
            self.refuse_queued(Some(session), &fault, cx);
        }
        self.roster.leave(session, cx);
        self.stop_orphans(cx);
    }

    /// Stops every child, and forgets every session and parked call. Calls fail with `fault`.
    pub fn stop(&mut self, fault: &Fault, cx: &mut Cx) {
        for id in self.children().iter().map(Child::id).collect::<Vec<_>>() {
            self.fail_child(id, fault, cx);
        }
        self.refuse_queued(None, fault, cx);
        self.roster.forget_sessions();
        self.parked = ParkedCalls::default();
    }

    /// Times out queued and parked calls.
    pub fn expire(&mut self, cx: &mut Cx) {
        // The one client of stdio waits only for its own calls, each of which has a timeout.
        if cx.plan.config.has_one_client() && self.children().iter().any(|child| child.load() > 0) {
            self.queue.set_deadlines(cx.after(self.spec.timeout));
        }
        for waiting in self.queue.take(|waiting| cx.is_due(waiting.deadline)) {
            let is_silent = |child: &Child| child.handshake().is_some();
            let awaits_handshake = match waiting.child {
                Some(own) => self.children().get(own).is_some_and(is_silent),
                None if !self.is_shared() || self.children().has_shared_ready() => false,
                None => self.children().iter().any(is_silent),
            };
            let awaited =
                if awaits_handshake { "reply to the handshake" } else { "child was free" };
            cx.send_answer(&waiting.call, Err(&faults::timeout(&self.spec, awaited)));
        }
        for Parked { child, request, .. } in self.parked.take_expired(cx) {
            if let Some(child) = self.roster.children_mut().get_mut(child) {
                child.conversation_mut().abandon(request, Reason::Timeout, cx);
            }
        }
    }

    #[cfg(test)]
    pub fn tables(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let bound: usize =
            self.children().iter().map(|child| self.roster.members().bound_to(child.id())).sum();
        let members = ("members", self.roster.members().len() + bound);
        let own = [("queued", self.queue.len()), members, ("parked", self.parked.len())];
        own.into_iter()
            .chain(self.children().iter().flat_map(|child| child.conversation().tables()))
    }
}
