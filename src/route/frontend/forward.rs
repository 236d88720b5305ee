//! A client's messages that get no reply: notifications, and answers to questions.

use super::calls::Calls;
use super::input::Client;
use super::sessions::Sessions;
use super::shape;
use crate::mcp::{Fault, Method, Reason, Transport, jsonrpc};
use crate::route::Cx;
use crate::wire::{Field, Message};

/// The longest notification from a merged session, each of whose servers is sent a copy.
const MAX_MERGED_NOTICE: usize = 64 * 1024;

/// A session's notification, or with no `method` its answer to a question. Only the pools that
/// it has called can have use for either.
pub fn forward(
    client: &Client,
    message: Message,
    method: Option<Method>,
    sessions: &mut Sessions,
    calls: &mut Calls,
    cx: &mut Cx,
) -> Result<(), Fault> {
    if client.transport == Transport::Http && shape::is_modern(client, message, method) {
        return Ok(());
    }
    let id = sessions.find(client, cx)?;
    match (method, message.get(Field::RequestId), sessions.get(id)) {
        // No call has so long an id, even with each character spelt as an escape.
        (Some(Method::Cancelled), Some(call), _) if call.0.len() <= 6 * shape::MAX_ID => {
            calls.cancel_by_client_id(id, call, sessions, cx);
        }
        (Some(Method::Cancelled | Method::Initialized), ..) | (.., None) => {}
        // A request without an id would slip past the policy.
        (Some(_), ..) if !jsonrpc::is_notification(message) => {}
        (Some(_), ..) if client.endpoint.is_merged() && message.bytes.len() > MAX_MERGED_NOTICE => {
            let cause = format!(
                "a notification on the merged endpoint is longer than {MAX_MERGED_NOTICE} \
                    bytes; use /servers/NAME/mcp"
            );
            return Err(Fault::new(Reason::TooLarge, cause));
        }
        (.., Some(session)) => {
            session.pools().forward((id, client.identity.caller.id()), message, cx)?;
        }
    }
    Ok(())
}
