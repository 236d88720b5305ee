//! The frontend's record of one call.

use std::sync::Arc;
use std::time::Instant;

use super::input::ParamHeaders;
use crate::config::Server;
use crate::mcp::jsonrpc::SmallBytes;
use crate::mcp::{Fault, Method, Revision, Transport};
use crate::observe::{Record, Requester, trace};
use crate::route::{
    BatchId, CallId, Charge, ClientContext, Cx, EndpointId, Id, Identity, Outcome, PoolAddress,
    SessionId, Sink,
};
use crate::wire::{Message, OwnedMessage, Raw, Splice};

/// A request that a client waits on.
pub struct Call {
    pub id: CallId,
    pub reply_to: ReplyTo,
    /// The endpoint that it came to.
    pub endpoint: EndpointId,
    /// The endpoint of the server that it was sent to, and is counted under. Until then, `endpoint`.
    pub server: EndpointId,
    pub session: Option<SessionId>,
    pub client_id: SmallBytes,
    pub method: Method,
    /// The tool, prompt, resource or task that it names, decoded. For [`Method::Other`], the method.
    pub name: SmallBytes,
    /// The server's own name for a merged tool or prompt, as a JSON string.
    pub rename: Option<Arc<[u8]>>,
    pub revision: Revision,
    pub transport: Transport,
    pub identity: Identity,
    /// Set under `Config::observes_calls`.
    pub requester: Option<Arc<Requester>>,
    pub span: Option<Arc<trace::Span>>,
    /// Set under `audit-bodies`.
    pub arguments: Option<Box<Arguments>>,
    /// Whether `reply_to` can carry events.
    pub streams: bool,
    /// Its client may have left, so its progress no longer extends its timeout.
    pub detached: bool,
    pub started: Instant,
    pub bytes: usize,
    /// Set once it has been sent to a pool.
    pub pool: Option<PoolAddress>,
    /// For a `tools/list`, its server's settings, which filter the reply if a reload removes the server.
    pub filter: Option<Arc<Server>>,
    /// Set while it waits for a list, and for a listen.
    pub saved: Option<Box<SavedRequest>>,
    /// Set if its id or name is unusually long.
    pub _charge: Option<Box<Charge>>,
}

impl Call {
    /// The call so far, for those who observe it. One that has not ended is given [`Outcome::OK`].
    pub fn record<'a>(
        &'a self,
        reply: Option<&Splice>,
        outcome: Outcome,
        cx: &'a Cx,
    ) -> Record<'a> {
        Record {
            id: self.id.number(),
            server: cx.plan.slug_for(self.server, self.method, &self.name),
            method: self.method,
            name: &self.name,
            caller: self.identity.caller.name(),
            requester: self.requester.as_deref(),
            transport: self.transport,
            duration: cx.now.saturating_duration_since(self.started),
            bytes_in: self.bytes,
            bytes_out: reply.map_or(0, Splice::len),
            outcome: outcome.reason,
            is_forbidden: outcome.is_forbidden,
            tool_error: self.requester.is_some()
                && reply.is_some_and(|reply| is_tool_error(self.method, reply, outcome)),
        }
    }
}

/// Whether the reply carries a tool's result that has `isError: true`.
fn is_tool_error(method: Method, reply: &Splice, outcome: Outcome) -> bool {
    match method {
        Method::ToolsCall | Method::TasksResult => outcome.is_tool_error,
        Method::TasksGet => (["result", "result", "isError"].iter())
            .try_fold(Raw(reply.source()), |within, key| within.get(key))
            .is_some_and(Raw::is_true),
        _ => false,
    }
}

/// The start of a call's arguments, under `audit-bodies`.
pub struct Arguments {
    pub json: Vec<u8>,
    pub _charge: Option<Charge>,
}

#[derive(Clone, Copy)]
pub enum ReplyTo {
    /// An HTTP exchange of its own.
    Exchange(Sink),
    /// The stream that all of its session's messages share.
    Stream(Sink),
    Batch(BatchId),
    /// Its legacy client has left, which does not cancel it.
    Nobody,
}

/// Gives a call's `Mcp-Param-*` headers. `None` where there are none to check.
pub type ParamSource<'a> = Option<&'a dyn Fn() -> ParamHeaders>;

/// A call with all that is needed to route it.
pub struct Request<'a> {
    pub call: &'a Call,
    pub client: &'a ClientContext,
    pub message: Message<'a>,
    pub params: ParamSource<'a>,
}

/// The borrowed parts of a [`Request`], copied so that they outlast the event.
pub struct SavedRequest {
    pub client: ClientContext,
    pub message: OwnedMessage,
    pub params: Option<ParamHeaders>,
    _charge: Charge,
}

impl Request<'_> {
    /// Fails if the caller has no room for the copy.
    pub fn save(&self, cx: &Cx) -> Result<Box<SavedRequest>, Fault> {
        let params = self.params.map(|params| params());
        let headers = params.iter().flatten().map(|(name, value)| name.len() + value.len());
        let fixed = 2 * (size_of::<Call>() + size_of::<SavedRequest>());
        let bytes = fixed + self.message.bytes.len() + headers.sum::<usize>();
        let _charge = cx.shared.budget().charge(self.call.identity.caller.id(), bytes)?;
        let (client, message) = (self.client.clone(), self.message.to_owned_message());
        Ok(Box::new(SavedRequest { client, message, params, _charge }))
    }
}
