//! The frontend's record of one call.

use std::sync::Arc;
use std::time::Instant;

use super::input::ParamHeaders;
use crate::config::Server;
use crate::mcp::jsonrpc::SmallBytes;
use crate::mcp::{Fault, Method, Reason, Revision, Transport};
use crate::observe::Record;
use crate::route::{
    BatchId, CallId, Charge, ClientContext, Cx, EndpointId, Identity, PoolAddress, SessionId, Sink,
};
use crate::wire::{Message, OwnedMessage, Splice};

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
    /// The tool, prompt, resource or task that it names, decoded.
    pub name: SmallBytes,
    pub revision: Revision,
    pub transport: Transport,
    pub identity: Identity,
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
    /// The call so far, for the access log and `tail`.
    pub fn record<'a>(
        &'a self,
        tool: Option<&'a str>,
        reply: Option<&Splice>,
        outcome: Reason,
        cx: &'a Cx,
    ) -> Record<'a> {
        Record {
            server: cx.plan.slug(self.server),
            method: self.method,
            tool,
            caller: self.identity.caller.name(),
            transport: self.transport,
            duration: cx.now.saturating_duration_since(self.started),
            bytes_in: self.bytes,
            bytes_out: reply.map_or(0, Splice::len),
            outcome,
        }
    }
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
