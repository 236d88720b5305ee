//! What frontends and pools say to each other, on one loop or across two.

use std::sync::Arc;

use super::backend::Backend;
use super::client::ClientContext;
use super::ids::{CallId, ChildId, EndpointId, PoolAddress, PoolKey, RoundId, SessionId, Sink};
use super::lists::{ListKind, SharedResult};
use super::plan::Plan;
use super::shared::Eviction;
use crate::access::{Caller, CallerId};
use crate::mcp::{Fault, Level, Method, Reason, jsonrpc};
use crate::observe::trace;
use crate::wire::{CowMessage, OwnedMessage};

/// Messages from one loop to another arrive in the order in which they were sent.
pub enum RouterMsg {
    ToPool(PoolKey, ToPool),
    ToFrontend(ToFrontend),
    /// Loop `from` routes by this plan from now on. So a loop gets a plan before any call made
    /// under it, and knows when the last call under the old one has come.
    Plan {
        from: usize,
        plan: Arc<Plan>,
    },
}

impl RouterMsg {
    /// The bytes that it carries, and whom they count against on their way to another loop. Those
    /// that many messages share count against no one.
    pub fn payload(&self) -> (usize, Option<CallerId>) {
        use {ToFrontend::*, ToPool::*};
        match self {
            RouterMsg::ToPool(_, Call(call)) => {
                (call.request.message().bytes.len(), Some(call.client.caller))
            }
            RouterMsg::ToFrontend(Reply(_, body, _) | Event(_, _, body)) => {
                (body.len(), Some(CallerId::NOBODY))
            }
            RouterMsg::ToPool(_, Forward(_, shared))
            | RouterMsg::ToFrontend(ResourceUpdated(_, shared)) => {
                (shared.message().bytes.len(), None)
            }
            _ => (0, None),
        }
    }
}

pub enum ToPool {
    Call(PoolCall<'static>),
    /// A call of our own that starts no child, and fails if none is ready.
    IfRunning(PoolCall<'static>),
    /// The frontend has ended this call, and wants no reply.
    Cancel(CallId),
    /// Nobody will read this call's reply. It runs on, but nothing starts its timeout again.
    Detach(CallId),
    /// A session's answer to a question, or its notification.
    Forward(SessionId, OwnedMessage),
    /// The session's log level, and whether it has a stream.
    Update(SessionId, Option<Level>, bool),
    /// The session subscribes to these resources.
    Watch(SessionId, ClientContext, Vec<String>),
    /// The session can answer no more questions.
    InputClosed(SessionId),
    /// The session has ended.
    Leave(SessionId),
}

/// A call as it is given to a pool.
pub struct PoolCall<'a> {
    pub id: CallId,
    pub request: CowMessage<'a>,
    pub method: Method,
    pub client: ClientContext,
    /// The child's own name for a merged tool or prompt, as a JSON string.
    pub rename: Option<Arc<[u8]>>,
    pub resume: Option<Resume>,
    /// Its tool runs only as a legacy task, and its client wants a plain result.
    pub as_task: bool,
    /// The parent of the child's spans.
    pub span: Option<Arc<trace::Span>>,
    /// It is standpipe's own request, whose reply is not translated.
    pub internal: bool,
    /// A list that was kept from an earlier child will not do for an answer.
    pub needs_child: bool,
    /// `None` for standpipe's own request.
    pub permit: Option<Permit>,
}

impl PoolCall<'_> {
    /// standpipe's own request, from a client that can answer no question.
    pub fn internal(id: CallId, method: Method, params: &[u8]) -> Option<PoolCall<'static>> {
        let request = CowMessage::Owned(jsonrpc::scan(jsonrpc::request(id, method, params)).ok()?);
        let client = ClientContext::gateway(id);
        Some(PoolCall {
            id,
            request,
            method,
            client,
            rename: None,
            resume: None,
            as_task: false,
            span: None,
            internal: true,
            needs_child: false,
            permit: None,
        })
    }

    /// False if it only asks what the server says of itself, for the catalog.
    pub fn is_use(&self) -> bool {
        !self.internal || self.method != Method::Discover
    }

    pub fn into_owned(self) -> PoolCall<'static> {
        PoolCall {
            id: self.id,
            request: CowMessage::Owned(self.request.into_owned()),
            method: self.method,
            client: self.client,
            rename: self.rename,
            resume: self.resume,
            as_task: self.as_task,
            span: self.span,
            internal: self.internal,
            needs_child: self.needs_child,
            permit: self.permit,
        }
    }
}

/// The facts on which the frontend allowed a call.
pub struct Permit {
    pub caller: Arc<Caller>,
    /// Of the plan that let it in.
    pub generation: u64,
    /// Its tool was found to declare `readOnlyHint: true`.
    pub is_read_only: bool,
    /// For a request about a task, the child's name for the tool that made it, as a JSON string.
    pub task_tool: Option<Box<[u8]>>,
}

/// Where a modern client's next request must go.
#[derive(Clone, Copy)]
pub enum Resume {
    /// To the modern child that made the state or the task.
    Child(ChildId),
    /// To a legacy child's call that waits for answers.
    Parked(RoundId),
}

pub enum ToFrontend {
    Reply(CallId, Vec<u8>, Outcome),
    /// The result of a list, which its child has given before.
    Repeated(CallId, SharedResult),
    /// Progress, a log message or a question, for the call's stream or else the session's.
    Event(Option<CallId>, Option<SessionId>, Vec<u8>),
    ResourceUpdated(SessionId, OwnedMessage),
    Changed(ListSource, Change),
    /// The session's child was taken for another session, under `max-children`.
    Evicted(SessionId),
    /// The session's child at this server has gone, and what it knew with it. The session's next
    /// call there must fail with this, once.
    ChildLost(SessionId, EndpointId, Box<Fault>),
    /// From a frontend to itself: its catalog has called this pool for a session.
    Joined(SessionId, EndpointId, PoolAddress),
    /// From a frontend to itself, so that its catalog drops this session's lists.
    SessionEnded(SessionId),
    /// From a frontend to itself: an `sse` or `stdio` session has ended while it had calls. They
    /// must fail with this, and then its stream must end.
    EndStream(SessionId, Sink, Box<Fault>),
    /// From another frontend, which needs room under `max-sessions`.
    EvictSession(Eviction),
    /// From another frontend, which has taken this many bytes that the caller's idle sessions must
    /// give up under `max-buffered`.
    FreeBytes(CallerId, usize),
}

/// How a call ended.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub reason: Reason,
    /// The HTTP status of the response.
    pub status: u16,
    /// Set where the result holds a state or a task id that the frontend must sign.
    pub resume: Option<Resume>,
    /// A restriction refused the call, though `reason` may tell the client something else.
    pub is_forbidden: bool,
    /// The child's result has `isError: true`.
    pub is_tool_error: bool,
}

impl Outcome {
    pub const OK: Outcome = Outcome {
        reason: Reason::Ok,
        status: 200,
        resume: None,
        is_forbidden: false,
        is_tool_error: false,
    };

    pub fn of(fault: &Fault) -> Outcome {
        let Fault { reason, status, is_forbidden, .. } = *fault;
        Outcome { reason, status, is_forbidden, ..Outcome::OK }
    }

    pub fn succeeded(self) -> bool {
        matches!(self.reason, Reason::Ok | Reason::InputRequired)
    }
}

/// The children that give one set of lists.
#[derive(Clone)]
pub struct ListSource {
    pub backend: Arc<Backend>,
    pub pool: PoolKey,
    /// In session mode, the session whose child it is.
    pub session: Option<SessionId>,
}

#[derive(Clone, Copy)]
pub enum Change {
    /// A child sent this `list_changed` notification.
    List(Method),
    /// A new child is ready, and its lists may differ.
    ChildReady,
    /// A child that was ready has gone, so the next call may meet another.
    ChildGone,
    /// A new child's list differs from the one that was kept. The notification is for the clients of
    /// the server's own route, if they hold another.
    Renewed(ListKind, Option<Method>),
    PoolRemoved,
}
