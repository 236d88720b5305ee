//! Making a call of a client's request: finding its session, and settling its revision.

use super::call::{Call, ReplyTo};
use super::input::Incoming;
use super::sessions::Sessions;
use super::{negotiate, shape};
use crate::mcp::jsonrpc::{self, SmallBytes};
use crate::mcp::{Fault, Method, Reason, Revision, Transport};
use crate::route::{Boxed, ClientContext, Cx, Spares};
use crate::wire::{Field, Message};

/// A call whose id, progress token and name are no longer than this together is not charged for.
/// The limits on the number of calls bound those.
const UNCHARGED: usize = 256;

/// Makes the call, and counts it in its session.
///
/// The outer `Err` refuses the request, and its front responds. The inner one is a refusal on
/// `sse` or `stdio`, which must go down the session's stream as the call's reply.
#[inline(always)]
pub fn begin_call(
    incoming: Incoming,
    spares: &mut Spares<Call>,
    sessions: &mut Sessions,
    cx: &mut Cx,
) -> Result<(Boxed<Call>, Result<ClientContext, Fault>), Fault> {
    let Incoming { client, message, method, batch } = incoming;
    let (id, client_id) = (cx.new_id(), jsonrpc::id_of(message));
    let mut charge = None;
    if message.bytes.len() > UNCHARGED
        && let kept = shape::kept_bytes(message, method)?
        && kept > UNCHARGED
    {
        // Its pool and the index for cancelling may each have a copy.
        charge = Some(Box::new(cx.shared.budget().charge(client.identity.caller.id(), 3 * kept)?));
    }
    let over_http = client.transport == Transport::Http;
    let modern = shape::is_modern(client, message, Some(method));
    let mut session = match over_http && (modern || method == Method::Initialize) {
        true => None,
        false => Some(sessions.find(client, cx)?),
    };
    let mut reply_to = ReplyTo::Exchange(client.sink);
    if let Some(session) = session.filter(|_| !over_http).and_then(|id| sessions.get(id)) {
        if session.call_with_id(client_id).is_some() || session.listeners().contains_key(client_id)
        {
            let cause = "a call with this id is in flight on this stream";
            return Err(Fault::new(Reason::DuplicateId, cause));
        }
        reply_to = session.shared_stream();
    }
    let mut context = match modern {
        true => negotiate::modern(id, incoming, cx.plan),
        false => negotiate::legacy(&mut session, incoming, sessions, cx),
    };
    if let Ok(ClientContext { revision, .. }) = context
        && let Err(fault) = shape::check_call(message, method, revision)
    {
        context = Err(fault);
    }
    if over_http && let Err(fault) = context {
        return Err(fault);
    }
    let call = spares.boxed(|| Call {
        id,
        reply_to: batch.map_or(reply_to, ReplyTo::Batch),
        endpoint: client.endpoint,
        server: client.endpoint,
        session,
        client_id: SmallBytes::from_slice(client_id),
        method,
        name: name_in(message, method),
        revision: context.as_ref().map_or(Revision::MODERN, |context| context.revision),
        transport: if modern && over_http { Transport::HttpStateless } else { client.transport },
        identity: client.identity.clone(),
        requester: None,
        span: None,
        rename: None,
        arguments: None,
        streams: client.streams,
        detached: false,
        started: cx.now,
        bytes: message.bytes.len(),
        pool: None,
        filter: None,
        saved: None,
        _charge: charge,
    });
    if let Some(session) = session.and_then(|id| sessions.get(id)) {
        session.call_began(&call, cx);
    }
    Ok((call, context))
}

/// The tool, prompt, resource or task that a request names, or the start of an unknown method.
#[inline(always)]
pub fn name_in(request: Message, method: Method) -> SmallBytes {
    let (field, most) = match method {
        Method::Other => (Some(Field::Method), UNCHARGED),
        _ => (shape::name_field(method), usize::MAX),
    };
    let name = field.and_then(|field| request.get(field)?.unquoted()).unwrap_or_default();
    SmallBytes::from_slice(&name[..name.len().min(most)])
}
