//! What one session or listener wants to hear of: updates to resources, and changes to lists.
//!
//! A listener is a modern client's `subscriptions/listen` that has been acknowledged. It is kept
//! as a session that makes no calls, and all that it is sent is tagged with its request's id.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::call::Call;
use crate::mcp::jsonrpc::{self, MAX_SUBSCRIPTIONS, SUBSCRIPTION_ID, SmallBytes};
use crate::mcp::{Fault, Method, Reason};
use crate::route::{EndpointId, SessionId};
use crate::wire::{Field, Message, Raw, quote};

const MAX_URI: usize = 8 * 1024;

/// What a subscription takes: its URI and a table's entry, here and three times in its pool.
fn cost_of(uri: &str) -> usize {
    4 * (uri.len() + 96)
}

/// The lists that can change, each with its capability and its notification.
const LISTS: [(&str, Method); 3] = [
    ("tools", Method::ToolsChanged),
    ("prompts", Method::PromptsChanged),
    ("resources", Method::ResourcesChanged),
];

/// A set of [`LISTS`].
#[derive(Clone, Copy, Default)]
pub struct ListSet(u8);

impl ListSet {
    pub const ALL: ListSet = ListSet((1 << LISTS.len()) - 1);

    pub fn union(self, other: ListSet) -> ListSet {
        ListSet(self.0 | other.0)
    }

    pub fn add(&mut self, notice: Method) {
        self.0 |= LISTS.iter().position(|&(_, each)| each == notice).map_or(0, |bit| 1 << bit);
    }

    pub fn notices(self) -> impl Iterator<Item = Method> {
        (0..LISTS.len()).filter(move |bit| self.0 & (1 << bit) != 0).map(|bit| LISTS[bit].1)
    }
}

#[derive(Default)]
pub struct Subscriptions {
    /// Each URI, with the server that has it.
    uris: BTreeMap<String, EndpointId>,
    /// What those cost together.
    bytes: usize,
    /// The lists that changed while the session had no stream.
    missed: ListSet,
    listen: Option<Box<Listen>>,
}

pub struct Listen {
    client_id: SmallBytes,
    lists: ListSet,
    parent: Option<SessionId>,
}

impl Listen {
    pub fn client_id(&self) -> &[u8] {
        &self.client_id
    }

    /// The `sse` or `stdio` session whose stream it shares.
    pub fn parent(&self) -> Option<SessionId> {
        self.parent
    }

    fn meta(&self) -> Vec<u8> {
        jsonrpc::object(&[(SUBSCRIPTION_ID, &self.client_id)])
    }

    /// The notification that a list has changed, if the listener asked for it.
    pub fn list_changed(&self, notice: Method) -> Option<Vec<u8>> {
        let params = || jsonrpc::object(&[("_meta", &self.meta())]);
        let wanted = self.lists.notices().any(|wanted| wanted == notice);
        wanted.then(|| jsonrpc::notification(notice, Some(&params())))
    }

    pub fn cancellation(&self) -> Vec<u8> {
        let params = jsonrpc::object(&[("requestId", &self.client_id), ("_meta", &self.meta())]);
        jsonrpc::notification(Method::Cancelled, Some(&params))
    }

    /// The result that tells the client that its subscription has ended in good order.
    pub fn last_reply(&self) -> Vec<u8> {
        let result = jsonrpc::object(&[("resultType", b"\"complete\""), ("_meta", &self.meta())]);
        jsonrpc::result(&self.client_id, &result)
    }
}

impl Subscriptions {
    /// As much of a listen's `filter` as the server's `capabilities` allow, and the notification
    /// that acknowledges it. `server_of` finds the server that has a URI.
    pub fn for_listen(
        call: &Call,
        filter: Raw,
        capabilities: Option<Raw>,
        server_of: impl Fn(&str) -> Option<EndpointId>,
    ) -> (Subscriptions, Vec<u8>) {
        let offers = |what, how| {
            capabilities.and_then(|all| all.get(what)?.get(how)).is_some_and(Raw::is_true)
        };
        let (mut lists, mut honoured) = (ListSet::default(), b"{}".to_vec());
        for (what, notice) in LISTS {
            let key = format!("{what}ListChanged");
            if filter.get(&key).is_some_and(Raw::is_true) && offers(what, "listChanged") {
                lists.add(notice);
                honoured = Raw(&honoured).edit(&[(&key, Some(b"true"))]);
            }
        }
        let mut uris = BTreeMap::new();
        let asked = filter.get("resourceSubscriptions");
        if let Some(asked) = asked.filter(|_| offers("resources", "subscribe")) {
            let mut taken = Vec::new();
            let asked = asked.elements().filter_map(Raw::text).take(MAX_SUBSCRIPTIONS);
            for uri in asked.filter(|uri| uri.len() <= MAX_URI) {
                if server_of(&uri).is_some_and(|at| uris.insert(uri.to_string(), at).is_none()) {
                    taken.push(quote(&uri));
                }
            }
            let taken = jsonrpc::array(taken.iter().map(String::as_bytes));
            honoured = Raw(&honoured).edit(&[("resourceSubscriptions", Some(&taken))]);
        }
        let listen = Listen { client_id: call.client_id.clone(), lists, parent: call.session };
        let params = jsonrpc::object(&[("_meta", &listen.meta()), ("notifications", &honoured)]);
        let bytes = uris.keys().map(|uri| cost_of(uri)).sum::<usize>() + 2 * call.client_id.len();
        let wants =
            Subscriptions { uris, bytes, listen: Some(Box::new(listen)), ..Default::default() };
        (wants, jsonrpc::notification(Method::Acknowledged, Some(&params)))
    }

    /// `None` unless this is a listener.
    pub fn listen(&self) -> Option<&Listen> {
        self.listen.as_deref()
    }

    pub fn subscribe(&mut self, uri: &[u8], server: EndpointId) -> Result<(), Fault> {
        let uri = String::from_utf8_lossy(uri);
        let is_full = self.uris.len() >= MAX_SUBSCRIPTIONS && !self.uris.contains_key(&*uri);
        if uri.len() > MAX_URI || is_full {
            let limit = format!(
                "a session has at most {MAX_SUBSCRIPTIONS} subscriptions, to URIs of at most \
                 {MAX_URI} bytes"
            );
            return Err(Fault::new(Reason::InvalidParams, limit));
        }
        let cost = cost_of(&uri);
        if self.uris.insert(uri.into_owned(), server).is_none() {
            self.bytes += cost;
        }
        Ok(())
    }

    pub fn unsubscribe(&mut self, uri: &[u8]) {
        if let Some((uri, _)) = self.uris.remove_entry(&*String::from_utf8_lossy(uri)) {
            self.bytes -= cost_of(&uri);
        }
    }

    /// About how much memory they take, in all.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn server_of(&self, uri: &str) -> Option<EndpointId> {
        self.uris.get(uri).copied()
    }

    /// The URIs of each server that `which` picks.
    pub fn grouped(&self, which: impl Fn(EndpointId) -> bool) -> BTreeMap<EndpointId, Vec<String>> {
        let mut by_server = BTreeMap::<_, Vec<_>>::new();
        for (uri, &server) in self.uris.iter().filter(|(_, server)| which(**server)) {
            by_server.entry(server).or_default().push(uri.clone());
        }
        by_server
    }

    pub fn move_to(&mut self, server: EndpointId) {
        self.uris.values_mut().for_each(|at| *at = server);
    }

    pub fn note_missed(&mut self, notice: Method) {
        self.missed.add(notice);
    }

    pub fn take_missed(&mut self) -> impl Iterator<Item = Method> + use<> {
        std::mem::take(&mut self.missed).notices()
    }

    /// A child's resource update, with this listener's tag or, for a session, with none.
    pub fn retag<'a>(&self, update: Message<'a>) -> Cow<'a, [u8]> {
        let tag = self.listen().map(Listen::client_id);
        if tag.is_none() && update.span(Field::SubscriptionId).is_none() {
            return update.bytes.into();
        }
        let meta = update.get(Field::Meta).filter(|meta| meta.is_object()).unwrap_or(Raw(b"{}"));
        let meta = meta.edit(&[(SUBSCRIPTION_ID, tag)]);
        let meta = Some(&meta[..]).filter(|meta| !Raw(meta).is_empty());
        jsonrpc::edit(update.bytes, "params", &[("_meta", meta)]).into()
    }
}
