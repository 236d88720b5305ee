//! Deciding what a client's message is, which era it speaks, and whether it may come in.

use super::{Accepted, Call, Client, Desk, To, order};
use crate::mcp::{Fault, Method, Reason, Revision, Transport, mirror};
use crate::route::mail::{Order, Token};
use crate::route::pool::Pools;
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Field, Message, Raw};

pub(super) fn invalid(message: &str) -> Fault {
    Fault::new(Reason::InvalidRequest, message)
}

/// The method of a well-formed request or notification, or `None` for an answer.
#[inline]
pub(super) fn check_shape(message: Message) -> Result<Option<Method>, Fault> {
    if message.fields.lookalike {
        return Err(invalid("a key differs only by case from one that the message is routed on"));
    }
    if !message.get(Field::Jsonrpc).is_some_and(|version| version.is("2.0")) {
        return Err(invalid(r#"the message lacks "jsonrpc": "2.0""#));
    }
    let is_id = |id: Raw| id.is_string() || id.is_number();
    let is_reply = message.span(Field::Result).or(message.span(Field::Error)).is_some();
    match (message.span(Field::Method), text::method_of(message)) {
        (None, _) if is_reply => Ok(None),
        (None, _) => Err(invalid("the message has no method, result or error")),
        (Some(_), None) => Err(invalid("method must be a string")),
        // A child that took it for an answer would take it for another client's.
        _ if is_reply => Err(invalid("the message has both a method and a result or error")),
        _ if !message.get(Field::Id).is_none_or(is_id) => {
            Err(invalid("id must be a string or a number"))
        }
        _ if !message.get(Field::Params).is_none_or(|p| p.is_object() || p.is_null()) => {
            Err(invalid("params must be an object"))
        }
        // As a call it would reach the child unchecked, and could name another client's call.
        (_, Some(method))
            if method != Method::ToolsCall
                && message.span(Field::Id).is_some()
                && is_notification(message) =>
        {
            Err(invalid("a notification has no id"))
        }
        (_, method) => Ok(method),
    }
}

fn is_notification(message: Message) -> bool {
    let method = message.get(Field::Method).and_then(Raw::unquoted);
    method.is_some_and(|method| method.starts_with(b"notifications/"))
}

#[inline]
pub(super) fn is_modern(client: &Client, message: Message, method: Option<Method>) -> bool {
    let has_session = client.session.is_some() && client.transport == Transport::Http;
    match message.get(Field::ProtocolVersion) {
        Some(version) => {
            !has_session
                || version
                    .unquoted()
                    .and_then(|v| Revision::parse(&v))
                    .is_none_or(Revision::is_modern)
        }
        None if matches!(method, Some(Method::Discover | Method::Listen)) => true,
        None => {
            !has_session
                && client
                    .mirror
                    .and_then(|m| Revision::parse(m.version?))
                    .is_some_and(Revision::is_modern)
        }
    }
}

impl Desk {
    #[inline]
    pub fn message(
        &mut self,
        client: &Client,
        message: Message,
        pools: &mut Pools,
        cx: &mut Cx,
    ) -> Result<Accepted, Fault> {
        if message.fields.batch {
            return self.batch(client, message, pools, cx);
        }
        let method = check_shape(message)?;
        let to = if client.transport == Transport::Http {
            To::Exchange(client.sink)
        } else {
            To::Stream(client.sink)
        };
        self.admit(client, message, method, to, pools, cx)
    }

    #[inline]
    pub(super) fn admit(
        &mut self,
        client: &Client,
        message: Message,
        method: Option<Method>,
        to: To,
        pools: &mut Pools,
        cx: &mut Cx,
    ) -> Result<Accepted, Fault> {
        let over_http = client.transport == Transport::Http;
        let modern = is_modern(client, message, method);
        let Some((method, own_id)) = method.zip(message.get(Field::Id)) else {
            if !(modern && over_http) {
                let owner = self.find_session(client, cx)?;
                self.tell(owner, method, message, cx);
            }
            return Ok(Accepted::Done);
        };
        let id = cx.id();
        let mut session = match over_http && (modern || method == Method::Initialize) {
            true => None,
            false => Some(self.find_session(client, cx)?),
        };
        let shared = session.filter(|_| !over_http).and_then(|owner| self.sessions.get(&owner));
        if shared.is_some_and(|session| session.in_flight.contains_key(own_id.0)) {
            return Err(Fault::new(
                Reason::DuplicateId,
                "a call with this id is in flight on this stream",
            ));
        }
        let asker = if modern {
            self.modern_asker(id, client, message, method)
        } else {
            self.legacy_asker(&mut session, client, message, method, cx)
        };
        let to = match (to, session.and_then(|owner| self.sessions.get(&owner))) {
            (To::Stream(_), Some(session)) => {
                session.streams.last().map_or(To::Nobody, |&sink| To::Stream(sink))
            }
            (to, _) => to,
        };
        let named = mirror::named_field(method).or(matches!(
            method,
            Method::Subscribe | Method::Unsubscribe
        )
        .then_some(Field::Uri));
        let name = named.and_then(|field| message.get(field)?.unquoted());
        let call = Call {
            to,
            slot: client.slot,
            counted: client.slot,
            session,
            id: Token::from_slice(own_id.0),
            method,
            name: name.map_or_else(Token::new, |name| Token::from_slice(&name)),
            revision: asker.as_ref().map_or(Revision::MODERN, |asker| asker.revision),
            transport: if modern && over_http {
                Transport::HttpStateless
            } else {
                client.transport
            },
            identity: client.identity.clone(),
            streams: client.streams,
            started: cx.now,
            bytes: message.bytes.len(),
            pool: None,
            kept: None,
        };
        let asker = match asker {
            Err(fault) if over_http => return Err(fault),
            asker => asker,
        };
        self.enter(id, &call, cx);
        match asker {
            Ok(asker) => self.start(
                id,
                call,
                asker,
                message,
                client.mirror.filter(|_| modern).map(|m| m.params),
                Some(pools),
                cx,
            ),
            Err(fault) => self.refuse(id, call, &fault, cx),
        }
        Ok(Accepted::Pending(id))
    }

    /// A session's answer or notification. Only the pools that it has called can have use for it.
    fn tell(&mut self, owner: Id, method: Option<Method>, message: Message, cx: &mut Cx) {
        match method {
            Some(Method::Cancelled) => {
                message.get(Field::RequestId).inspect(|&id| self.cancel_by_id(owner, id, cx));
            }
            Some(Method::Initialized) => {}
            // A request without an id would slip past the tool filter.
            Some(_) if !is_notification(message) => {}
            _ => {
                let message = message.to_owned_message();
                for address in self.sessions.get(&owner).iter().flat_map(|session| &session.pools) {
                    order(address, Order::Tell { owner, message: message.clone() }, cx);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notification_with_an_id_is_refused() {
        let shape = |members: &str| {
            let text = format!(r#"{{"jsonrpc":"2.0",{members}}}"#);
            check_shape(text::parcel(text.into_bytes()).unwrap().message())
        };
        assert_eq!(shape(r#""method":"notifications/cancelled""#), Ok(Some(Method::Cancelled)));
        for method in ["notifications/cancelled", r"notifications\/progress", "notifications/x"] {
            let refusal = invalid("a notification has no id");
            assert_eq!(shape(&format!(r#""id":7,"method":"{method}""#)), Err(refusal));
        }
    }
}
