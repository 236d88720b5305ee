//! A call's way to a child, and its being cancelled or timed out there.

use std::time::Duration;

use super::{Call, Pool, Stage, State, refuse, reply};
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision, ServerInfo};
use crate::route::mail::{Asker, Ending, Job, Resume, Token};
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Field, Message};

/// How long a child may go on with a call that nobody waits for, and ask about it.
const ABANDONED: Duration = Duration::from_secs(30);

pub(super) fn id_of(request: Message<'_>) -> &[u8] {
    request.get(Field::Id).map_or(b"null", |id| id.0)
}

/// Whether the pool answers it from a child's handshake.
fn is_greeting(method: Method) -> bool {
    matches!(method, Method::Initialize | Method::Discover | Method::Listen)
}

impl Pool {
    #[inline]
    pub(super) fn call(&mut self, job: Job, request: Message, cx: &mut Cx) {
        self.life.last_used = cx.now;
        if let Some(Resume::Parked(round)) = job.resume {
            return self.resume(round, job, request, cx);
        }
        let bound = match job.asker.in_session.then(|| self.join(&job.asker, cx)) {
            Some(Ok(child)) => child,
            Some(Err(fault)) => return refuse(job.id, id_of(request), &fault, cx),
            None => None,
        };
        if let Some(Resume::Child(child)) = job.resume
            && let Some(index) =
                self.index_of(child).filter(|&index| self.children[index].greeting().is_some())
        {
            return self.write(index, job, request, cx);
        }
        if is_greeting(job.method) {
            let own = bound.and_then(|index| self.children[index].greeting());
            let healthy = self.life.failed_starts == 0 || self.served.has_child();
            if let Some(greeting) =
                own.or(self.greeting.as_ref().filter(|_| self.is_shared() && healthy))
            {
                return self.answer_greeting(greeting, &job, request, cx);
            }
        }
        let index = bound.or_else(|| self.least_busy().filter(|_| self.queue.is_empty()));
        match index.filter(|&index| self.has_room(index) && self.children[index].queue.is_empty()) {
            Some(index) if bound.is_some() => self.write(index, job, request, cx),
            Some(index) => self.bind_and_write(index, job, request, cx),
            None => self.enqueue(bound, job, request, cx),
        }
    }

    /// Answers the calls that waited only for a handshake. They take no room.
    pub(super) fn answer_greetings(&mut self, index: usize, cx: &mut Cx) {
        let (Some(greeting), owner) =
            (self.children[index].greeting().cloned(), self.children[index].owner)
        else {
            return;
        };
        let served = |job: &Job| {
            is_greeting(job.method) && owner.is_none_or(|owner| owner == job.asker.owner)
        };
        for waiting in self.take_queued(|waiting| served(&waiting.job)) {
            self.answer_greeting(&greeting, &waiting.job, waiting.request.message(), cx);
        }
    }

    /// `subscriptions/listen` gets what `server/discover` does, for the desk to make its
    /// acknowledgement from. The desk adds the revisions that it serves.
    fn answer_greeting(&self, greeting: &ServerInfo, job: &Job, request: Message, cx: &mut Cx) {
        let result = match job.method {
            Method::Initialize => greeting.initialize_result(job.asker.revision, !self.is_shared()),
            _ => greeting.discover_result(&[Revision::MODERN]),
        };
        reply(job.id, text::result(id_of(request), &result), Ending::OK, cx);
    }

    /// Writes a call to a ready child, unless the answer is known here.
    #[inline]
    pub(super) fn write(&mut self, index: usize, job: Job, request: Message, cx: &mut Cx) {
        if !matches!(job.method, Method::ToolsCall) && self.intercept(index, &job, request, cx) {
            return;
        }
        // Calls that were given up take no room, so `max-in-flight` does not bound what they queue.
        let child = &self.children[index];
        if child.calls.len() > child.load && cx.out.is_behind(child.id) {
            let fault = self.fault(Reason::Overloaded, "the child is not reading its input");
            return refuse(job.id, id_of(request), &fault, cx);
        }
        let modern_child = child.is_modern();
        let bridged = modern_child && !job.asker.revision.is_modern();
        let keep = if bridged { job.method.may_ask() } else { job.method == Method::Subscribe };
        // To a modern client we are the server, and a legacy child would ignore the member.
        if !modern_child
            && job.asker.revision.is_modern()
            && request.get(Field::InputResponses).is_some_and(|answers| {
                !answers.is_object() || answers.members().any(|(_, answer)| !answer.is_object())
            })
        {
            let cause = "inputResponses must be an object whose values are results";
            return refuse(job.id, id_of(request), &Fault::new(Reason::InvalidParams, cause), cx);
        }
        if !modern_child && job.asker.level.is_some() {
            self.tune(index, job.asker.level, cx);
        }
        let call = Call {
            state: State::Live(job.id),
            method: job.method,
            asker: job.asker,
            internal: job.internal,
            id: Token::from_slice(id_of(request)),
            progress: request.get(Field::ProgressToken).map(|token| Token::from_slice(token.0)),
            deadline: cx.now,
            lacked: Capabilities::NONE,
            request: keep.then(|| request.to_owned_message()),
            rename: job.rename,
            rounds: 0,
        };
        self.send(index, job.id, call, request, cx);
    }

    /// Whether the call was answered without the child.
    fn intercept(&mut self, index: usize, job: &Job, request: Message, cx: &mut Cx) -> bool {
        let Some(greeting) = self.children[index].greeting().cloned() else { return false };
        let same_era = greeting.revision.is_modern() == job.asker.revision.is_modern();
        let offers = |capability| greeting.has(&[capability]);
        let answer = match job.method {
            method if is_greeting(method) => {
                self.answer_greeting(&greeting, job, request, cx);
                return true;
            }
            Method::Subscribe | Method::Unsubscribe => self.subscription(index, job, request, cx),
            Method::ToolsList if job.internal && !offers("tools") => Some(Ok(())),
            Method::PromptsList if job.internal && !offers("prompts") => Some(Ok(())),
            Method::ResourcesList | Method::TemplatesList
                if job.internal && !offers("resources") =>
            {
                Some(Ok(()))
            }
            method if method.is_task() && !same_era => Some(Err(
                self.fault(Reason::UnknownMethod, "tasks do not cross between protocol eras")
            )),
            _ => None,
        };
        match answer {
            Some(Ok(())) => reply(job.id, text::result(id_of(request), b"{}"), Ending::OK, cx),
            Some(Err(fault)) => refuse(job.id, id_of(request), &fault, cx),
            None => return false,
        }
        true
    }

    /// A request of standpipe's own. Nobody waits for it, but the child may ask or log about it,
    /// so it counts as another owner's call until it is answered.
    pub(super) fn request(&mut self, index: usize, method: Method, params: &[u8], cx: &mut Cx) {
        let wire = cx.id();
        let (revision, abilities) = (Revision::NEWEST_LEGACY, Capabilities::NONE);
        let call = Call {
            state: State::Abandoned,
            method,
            asker: Asker {
                owner: wire,
                in_session: false,
                revision,
                abilities,
                level: None,
                streaming: false,
                profile: None,
            },
            internal: true,
            id: Token::new(),
            progress: None,
            deadline: cx.after(ABANDONED),
            lacked: abilities,
            request: None,
            rename: None,
            rounds: 0,
        };
        self.children[index].calls.insert(wire, call);
        cx.write(self.children[index].id, &text::request(wire, method, params));
    }

    #[inline]
    pub(super) fn take_call(&mut self, index: usize, wire: Id) -> Option<Call> {
        let child = &mut self.children[index];
        let call = child.calls.remove(&wire)?;
        child.load -= usize::from(call.state != State::Abandoned);
        Some(call)
    }

    /// The desk has ended this call already.
    pub(super) fn cancel(&mut self, id: Id, cx: &mut Cx) {
        let live = State::Live(id);
        let first = self
            .children
            .iter()
            .position(|child| child.calls.get(&id).is_some_and(|call| call.state == live));
        if let Some(index) = first {
            self.abandon(index, id, Reason::Cancelled, cx);
        } else if let Some(asking) = self.asking.remove(&id) {
            asking.withdraw(cx);
        } else if self.take_queued(|waiting| waiting.job.id == id).is_empty() {
            // A retry is known to the child by another id than the desk's.
            let retried = self.children.iter().enumerate().find_map(|(index, child)| {
                child
                    .calls
                    .iter()
                    .find(|(_, call)| call.state == live)
                    .map(|(&wire, _)| (index, wire))
            });
            if let Some((index, wire)) = retried {
                self.abandon(index, wire, Reason::Cancelled, cx);
            }
        }
        self.reconcile(cx);
    }

    /// Tells the child to stop work on a call. The call stays a candidate for its questions.
    pub(super) fn abandon(&mut self, index: usize, wire: Id, why: Reason, cx: &mut Cx) {
        let child = &mut self.children[index];
        let Some(call) = child.calls.get_mut(&wire).filter(|call| call.state != State::Abandoned)
        else {
            return;
        };
        (call.state, call.deadline, call.request) = (State::Abandoned, cx.after(ABANDONED), None);
        let owner = call.asker.owner;
        child.load -= 1;
        cx.write(child.id, &text::cancelled(wire, why));
        if child.owner.is_none() && !child.questions.is_empty() {
            let still_calling =
                child.calls.values().any(|c| c.asker.owner == owner && c.state != State::Abandoned);
            if !still_calling {
                self.refuse_questions_of(index, owner, cx);
            }
        }
    }

    pub(super) fn timeout_fault(&self, awaited: &str) -> Fault {
        let timeout = humantime::format_duration(self.served.spec.timeout);
        self.fault(Reason::Timeout, format_args!("no {awaited} in {timeout} (timeout)")).status(200)
    }

    pub(super) fn expire_calls(&mut self, cx: &mut Cx) {
        for waiting in self.take_queued(|waiting| cx.is_due(waiting.deadline)) {
            let own = self.child_of(waiting.job.asker.owner);
            let is_greeting =
                |index: usize| matches!(self.children[index].stage, Stage::Greeting(_));
            let silent = own.map_or_else(
                || {
                    self.is_shared()
                        && self.least_busy().is_none()
                        && (0..self.children.len()).any(is_greeting)
                },
                is_greeting,
            );
            let awaited = if silent { "reply to the handshake" } else { "child was free" };
            refuse(
                waiting.job.id,
                id_of(waiting.request.message()),
                &self.timeout_fault(awaited),
                cx,
            );
        }
        for index in 0..self.children.len() {
            let calls = self.children[index]
                .calls
                .iter()
                .filter(|(_, call)| !matches!(call.state, State::Parked(_)));
            let due: Vec<Id> =
                calls.filter(|(_, call)| cx.is_due(call.deadline)).map(|(&wire, _)| wire).collect();
            for wire in due {
                match self.children[index]
                    .calls
                    .get(&wire)
                    .filter(|call| call.state != State::Abandoned)
                {
                    Some(call) => {
                        let mut questions = self.children[index].questions.iter();
                        let asked = questions.any(|q| q.owner == Some(call.asker.owner));
                        let fault = self.timeout_fault(if asked {
                            "answer from the client"
                        } else {
                            "reply"
                        });
                        log::warn!("{}", fault.message);
                        call.fail(&fault, cx);
                        self.abandon(index, wire, Reason::Timeout, cx);
                    }
                    None => drop(self.take_call(index, wire)),
                }
            }
        }
    }
}
