//! Subscriptions as the desk keeps them: modern listeners, and the resources of any session.

use std::sync::Arc;

use super::catalog::Reader;
use super::merged::is_visible;
use super::notices::Lists;
use super::sessions::Session;
use super::steer::Target;
use super::{Call, Desk, MERGED, To, order};
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision, Transport};
use crate::route::mail::{Address, Asker, Order, PoolKey, Token};
use crate::route::plan::Served;
use crate::route::port::{Cx, Id, Out};
use crate::route::text::{self, SUBSCRIPTION_ID};
use crate::wire::{Field, Message, Raw, Splice, quote};

/// For one session or listener.
const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_URI: usize = 8 * 1024;
/// On one `sse` or `stdio` stream. Over HTTP each takes a connection.
const MAX_LISTENERS: usize = 256;

pub(super) struct Listen {
    /// The client's id for its request, which tags every notification.
    id: Token,
    pub lists: Lists,
    /// The `sse` or `stdio` session whose stream it shares.
    parent: Option<Id>,
}

impl Listen {
    fn meta(&self) -> Vec<u8> {
        text::object(&[(SUBSCRIPTION_ID, &self.id)])
    }

    pub fn notice(&self, method: Method) -> Vec<u8> {
        text::notification(method, Some(&text::object(&[("_meta", &self.meta())])))
    }
}

impl Desk {
    /// Turns a `subscriptions/listen` call into a listener. `discovered` is a reply with the
    /// server's capabilities, which decide how much of the filter is honoured.
    pub(super) fn acknowledge(&mut self, id: Id, call: Call, discovered: &[u8], cx: &mut Cx) {
        let (Some(kept), To::Exchange(sink) | To::Stream(sink), true) =
            (&call.kept, call.to, call.streams)
        else {
            let fault = Fault::new(
                Reason::InvalidRequest,
                "subscriptions/listen needs a stream: accept text/event-stream",
            )
            .status(406);
            return self.refuse(id, call, &fault, cx);
        };
        if self.draining {
            return self.refuse(id, call, &super::stopping(), cx);
        }
        let parent = call.session.and_then(|parent| self.sessions.get(&parent));
        if parent.is_some_and(|parent| parent.in_flight.len() >= parent.calls + MAX_LISTENERS) {
            let cause = format!("{MAX_LISTENERS} listens are open on this stream");
            return self.refuse(id, call, &Fault::new(Reason::Overloaded, cause), cx);
        }
        let is_shown = |served: &Arc<Served>| is_visible(served, &call.identity, call.revision);
        if call.slot != MERGED && !self.plan.at(call.slot).is_some_and(is_shown) {
            return self.refuse(id, call, &super::reloaded_away(), cx);
        }
        let Some(filter) = kept
            .request
            .message()
            .get(Field::Params)
            .and_then(|p| p.get("notifications"))
            .filter(|f| f.is_object())
        else {
            return self.refuse(
                id,
                call,
                &Fault::new(
                    Reason::InvalidParams,
                    "subscriptions/listen lacks params.notifications",
                ),
                cx,
            );
        };
        let capabilities =
            Raw(discovered).get("result").and_then(|result| result.get("capabilities"));
        let offers = |what, how| {
            capabilities.and_then(|all| all.get(what)?.get(how)).is_some_and(Raw::is_true)
        };
        let mut session = Session::new(call.slot, call.identity.clone(), call.transport, cx.now);
        let (mut lists, mut honoured) = (Lists::NONE, b"{}".to_vec());
        for (what, notice) in Lists::NAMES {
            let key = format!("{what}ListChanged");
            if filter.get(&key).is_some_and(Raw::is_true) && offers(what, "listChanged") {
                lists.add(notice);
                honoured = Raw(&honoured).edit(&[(&key, Some(b"true"))]);
            }
        }
        if let Some(uris) =
            filter.get("resourceSubscriptions").filter(|_| offers("resources", "subscribe"))
        {
            let reader = Reader {
                call: id,
                since: call.started,
                identity: &call.identity,
                asker: &kept.asker,
            };
            let mut taken = Vec::new();
            for uri in uris
                .elements()
                .filter_map(Raw::text)
                .take(MAX_SUBSCRIPTIONS)
                .filter(|uri| uri.len() <= MAX_URI)
            {
                let slot = if call.slot == MERGED {
                    self.owner_of(&uri, &reader, false).map(|s| s.slot)
                } else {
                    Some(call.slot)
                };
                if slot.is_some_and(|slot| session.uris.insert(uri.to_string(), slot).is_none()) {
                    taken.push(quote(&uri));
                }
            }
            let taken = text::array(taken.iter().map(String::as_bytes));
            honoured = Raw(&honoured).edit(&[("resourceSubscriptions", Some(&taken))]);
        }
        let listen = Listen { id: call.id.clone(), lists, parent: call.session };
        let params = text::object(&[("_meta", &listen.meta()), ("notifications", &honoured)]);
        session.listen = Some(Box::new(listen));
        session.streams.push(sink);
        self.sessions.insert(id, session);
        self.renew_uris(id, |_| true, cx);
        cx.out.client(
            sink,
            Out::Event(&Splice::new(&text::notification(Method::Acknowledged, Some(&params)))),
        );
        let call = Call { to: To::Nobody, ..call };
        self.end(id, &call, None, Reason::Ok, cx);
        match call.session.map(|parent| self.sessions.get_mut(&parent)) {
            Some(Some(parent)) => drop(parent.in_flight.insert(call.id, id)),
            Some(None) => self.forget_listener(id, cx),
            None => {}
        }
    }

    /// Ends a listener whose client has cancelled it or left, with no last word.
    pub(super) fn forget_listener(&mut self, id: Id, cx: &mut Cx) {
        if let Some(session) = self.sessions.get_mut(&id).filter(|session| session.listen.is_some())
        {
            session.streams.clear();
            self.end_session(id, None, cx);
        }
    }

    /// A result tells the client that its subscription ended in good order.
    pub(super) fn close_listen(&mut self, listen: &Listen, session: &Session, cx: &mut Cx) {
        if let Some(parent) = listen.parent.and_then(|parent| self.sessions.get_mut(&parent)) {
            parent.in_flight.remove(&listen.id);
        }
        if let Some(&sink) = session.streams.last() {
            let body = text::result(
                &listen.id,
                &text::object(&[("resultType", b"\"complete\""), ("_meta", &listen.meta())]),
            );
            if listen.parent.is_some() && session.transport == Transport::Stdio {
                let params = text::object(&[("requestId", &listen.id), ("_meta", &listen.meta())]);
                cx.out.client(
                    sink,
                    Out::Event(&Splice::new(&text::notification(Method::Cancelled, Some(&params)))),
                );
            }
            cx.out
                .client(sink, Out::Reply { status: 200, session: None, body: &Splice::new(&body) });
        }
    }

    pub(super) fn note_uri(&mut self, owner: Id, slot: usize, uri: &[u8]) -> Result<(), Fault> {
        let Some(session) = self.sessions.get_mut(&owner) else { return Ok(()) };
        let uri = String::from_utf8_lossy(uri);
        if uri.len() > MAX_URI
            || (session.uris.len() >= MAX_SUBSCRIPTIONS && !session.uris.contains_key(&*uri))
        {
            let limit = format!(
                "a session has at most {MAX_SUBSCRIPTIONS} subscriptions, to URIs of at most {MAX_URI} bytes"
            );
            return Err(Fault::new(Reason::InvalidParams, limit));
        }
        session.uris.insert(uri.into_owned(), slot);
        Ok(())
    }

    pub(super) fn forget_uri(&mut self, owner: Id, call: &Call) {
        if let Some(session) = self.sessions.get_mut(&owner) {
            session.uris.remove(&*String::from_utf8_lossy(&call.name));
        }
    }

    /// Tells the pools of the servers that `which` picks, by slot, what the session subscribes to.
    pub(super) fn renew_uris(&mut self, owner: Id, which: impl Fn(usize) -> bool, cx: &mut Cx) {
        let Some(session) = self.sessions.get_mut(&owner) else { return };
        let mut slots: Vec<_> =
            session.uris.values().copied().filter(|&slot| which(slot)).collect();
        slots.sort_unstable();
        slots.dedup();
        let revision =
            session.profile.as_ref().map_or(Revision::MODERN, |profile| profile.revision);
        for served in slots.into_iter().filter_map(|slot| self.plan.at(slot)) {
            let target = Target::new(served, &session.identity, true, cx).ok();
            let Some(target) = target.filter(|_| is_visible(served, &session.identity, revision))
            else {
                continue;
            };
            let uris: Vec<_> = session
                .uris
                .iter()
                .filter(|&(_, &slot)| slot == served.slot)
                .map(|(uri, _)| uri.clone())
                .collect();
            let (level, streaming, profile) =
                (session.level, session.is_streaming(), session.profile.clone());
            let asker = Asker {
                owner,
                in_session: true,
                revision,
                abilities: Capabilities::NONE,
                level,
                streaming,
                profile,
            };
            // A modern client's calls go to any child, so its listen watches them all.
            let homes = served.shards.iter().map(|shard| shard.home);
            for home in homes.filter(|&home| revision.is_modern() || home == target.home) {
                let pool = PoolKey { server: target.server, tenant: target.tenant.clone() };
                let address = Address { home, pool };
                session.note_pool(&address);
                order(&address, Order::Watch { asker: asker.clone(), uris: uris.clone() }, cx);
            }
        }
    }

    /// A resource update, under this subscriber's own tag or none.
    pub(super) fn updated(&mut self, owner: Id, notice: Message, cx: &mut Cx) {
        let Some(session) = self.sessions.get_mut(&owner) else { return };
        let tag = session.listen.as_ref().map(|listen| &listen.id[..]);
        if tag.is_none() && notice.span(Field::SubscriptionId).is_none() {
            return session.push(notice.bytes.to_vec(), cx);
        }
        let meta = notice
            .get(Field::Meta)
            .filter(|meta| meta.is_object())
            .unwrap_or(Raw(b"{}"))
            .edit(&[(SUBSCRIPTION_ID, tag)]);
        let meta = Some(&meta[..]).filter(|meta| !Raw(meta).is_empty());
        session.push(text::edit(notice.bytes, "params", &[("_meta", meta)]), cx);
    }
}
