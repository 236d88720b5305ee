//! A child's errors that have no id. One ends a call only if nothing else that the child has read
//! can have caused it. Many servers answer a notification in this way, and then the call after it.

use super::channel::Channel;
use crate::mcp::{Method, Reason, handshake, jsonrpc};
use crate::route::{Cx, Id, RequestId};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// A longer error is not kept while the child is pinged.
const MAX_HELD: usize = 64 * 1024;
/// It means nothing, so only a child that answers notifications says anything to it.
const EMPTY_NOTICE: &[u8] = br#"{"jsonrpc":"2.0","method":"notifications/standpipe/probe"}"#;

#[derive(Default)]
pub struct Unaddressed {
    /// How many requests the child had been sent before our own last notification.
    own_notice: Option<u64>,
    /// The same for a client's last notification or answer, which the error could quote.
    for_client: Option<u64>,
    held: Option<Held>,
}

/// An error that a notification may have caused. The child is sent another notification and a ping.
/// The error is the call's if the ping's reply comes before the call's, and no second error does.
struct Held {
    ping: RequestId,
    request: RequestId,
    /// `None` once a second error has shown that the child answers notifications.
    error: Option<OwnedMessage>,
}

/// A request, and the reply that ends it.
type Addressed = (RequestId, OwnedMessage);

impl Unaddressed {
    pub fn wrote_own_notice(&mut self, channel: &Channel) {
        self.own_notice = Some(channel.sent());
    }

    pub fn wrote_for_client(&mut self, channel: &Channel) {
        self.for_client = Some(channel.sent());
    }

    /// `has_others` if the child has unanswered requests of which `channel` does not know.
    pub fn on_error(
        &mut self,
        reply: Message,
        has_others: bool,
        channel: &Channel,
        cx: &mut Cx,
    ) -> Option<Addressed> {
        let code = reply.get(Field::Code).and_then(Raw::as_i64).unwrap_or_default();
        let message = reply.get(Field::Error).map(jsonrpc::error_message).unwrap_or_default();
        let cause = format_args!(
            "it sent error {code} with no id, which ends a call only if no other can own it: {message}"
        );
        channel.backend().warn_once(("no id", code), cause);

        // A child whose errors have no id answers the ping in that way too.
        let is_unknown_method = code == i64::from(Reason::UnknownMethod.code());
        if is_unknown_method && let Some(held) = self.release(channel) {
            return Some(held);
        }
        self.held.iter_mut().for_each(|held| held.error = None);
        if channel.load() == 0 {
            // No call can own it, so our notification has had its answer.
            self.own_notice = None;
        }
        let is_alone = channel.load() == 1 && channel.unawaited().is_answered() && !has_others;
        let (request, sole) = channel.iter().next().filter(|_| is_alone)?;
        // Every other request has had its reply, so the child is past all that came before one.
        let is_unread = |at: Option<u64>| {
            at.is_some_and(|at| channel.sent() - at <= u64::from(sole.sequence > at))
        };
        if is_unread(self.for_client) && channel.session().is_none() {
            return None;
        }
        let id = request.to_string();
        let error = jsonrpc::scan(Raw(reply.bytes).edit(&[("id", Some(id.as_bytes()))])).ok()?;
        if !is_unread(self.own_notice.max(self.for_client)) {
            return Some((request, error));
        } else if is_unknown_method {
            // That is the usual answer to a notification, and it is given only once.
            self.own_notice = None;
        } else if reply.bytes.len() <= MAX_HELD
            && self.held.as_ref().is_none_or(|held| held.request != request)
        {
            cx.write_to_child(channel.id(), EMPTY_NOTICE);
            self.wrote_own_notice(channel);
            self.held = Some(Held { ping: write_ping(channel, cx), request, error: Some(error) });
        }
        None
    }

    /// Takes in a reply to no call, which may be to the ping.
    pub fn on_reply(&mut self, id: RequestId, channel: &Channel) -> Option<Addressed> {
        self.held.as_ref().filter(|held| held.ping == id)?;
        self.release(channel)
    }

    /// The ping has been answered, so the child is past our notifications.
    fn release(&mut self, channel: &Channel) -> Option<Addressed> {
        let Held { request, error, .. } = self.held.take()?;
        channel.get(request)?;
        self.own_notice = None;
        Some((request, error?))
    }
}

/// The modern era has no `ping`, and `server/discover` does as well.
fn write_ping(channel: &Channel, cx: &mut Cx) -> RequestId {
    let id: RequestId = cx.new_id();
    let request = match channel.is_modern() {
        true => handshake::discover(id.number()),
        false => jsonrpc::request(id, Method::Ping, b"{}"),
    };
    cx.write_to_child(channel.id(), &request);
    id
}
