//! What one child has been asked to tell us of: the resources that sessions subscribe to and, for
//! a modern child, changes to its lists. An update goes only to those who subscribed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::channel::Channel;
use crate::access::CallerId;
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision, jsonrpc};
use crate::route::bridge::ChildCall;
use crate::route::pool::members::Members;
use crate::route::{Cx, Id, Map, PoolCall, Profile, RequestId, SessionId, ToFrontend};
use crate::wire::{Field, Message, Raw, quote};

/// The pause before reopening a `subscriptions/listen` that the child closed.
const RELISTEN: Duration = Duration::from_secs(1);
/// An update reaches those who watch a resource that it lies within, up to this deep in the path.
const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub struct Watches {
    by_uri: BTreeMap<Arc<str>, Watch>,
    by_listen: Map<RequestId, Arc<str>>,
    /// A modern child's `subscriptions/listen` for changes to its lists.
    lists: Option<RequestId>,
    /// When to reopen the listens that the child closed.
    reopen_at: Option<Instant>,
}

#[derive(Default)]
struct Watch {
    sessions: BTreeSet<SessionId>,
    /// A modern child's `subscriptions/listen` for this resource.
    listen: Option<RequestId>,
}

impl Watches {
    /// How many resources are watched.
    pub fn len(&self) -> usize {
        self.by_uri.len()
    }

    /// Has the child watch `uri` for a session of `caller`'s, unless it does so already for another.
    pub fn add(
        &mut self,
        (caller, session): (CallerId, SessionId),
        uri: &str,
        channel: &mut Channel,
        cx: &mut Cx,
    ) {
        let uri = Arc::from(uri);
        let watch = self.by_uri.entry(Arc::clone(&uri)).or_default();
        let first = watch.sessions.is_empty();
        watch.sessions.insert(session);
        if first && channel.is_modern() {
            let listen = open_listen(&uri_filter(&uri), caller, channel, cx);
            self.by_listen.insert(*watch.listen.insert(listen), uri);
        } else if first {
            channel.write_own(Method::Subscribe, &uri_params(&uri), caller, cx);
        }
    }

    /// Returns whether a legacy child must now be told that nobody watches `uri`.
    fn remove(&mut self, session: SessionId, uri: &str, channel: &Channel, cx: &mut Cx) -> bool {
        if let Some(watch) = self.by_uri.get_mut(uri) {
            watch.sessions.remove(&session);
            if !watch.sessions.is_empty() {
                return false;
            }
        }
        if let Some(listen) = self.by_uri.remove(uri).and_then(|watch| watch.listen) {
            self.by_listen.remove(&listen);
            cx.write_to_child(channel.id(), &jsonrpc::cancelled(listen, Reason::Cancelled));
        }
        !channel.is_modern()
    }

    /// The session has ended. A child of its own is about to stop, and need not be told.
    pub fn session_left(
        &mut self,
        (caller, id): (CallerId, SessionId),
        uri: &str,
        channel: &mut Channel,
        cx: &mut Cx,
    ) {
        if self.by_uri.contains_key(uri)
            && self.remove(id, uri, channel, cx)
            && channel.session().is_none()
        {
            channel.write_own(Method::Unsubscribe, &uri_params(uri), caller, cx);
        }
    }

    /// A legacy client's `resources/subscribe` or `resources/unsubscribe`. Returns its answer, or
    /// `None` if the child must give that.
    pub fn on_request(
        &mut self,
        session: SessionId,
        call: &PoolCall,
        subscribed: &mut BTreeSet<String>,
        channel: &mut Channel,
        cx: &mut Cx,
    ) -> Option<Result<(), Fault>> {
        let uri = call.request.message().get(Field::Uri).and_then(Raw::text)?.into_owned();
        if call.method == Method::Unsubscribe {
            subscribed.remove(&uri);
            return (!self.remove(session, &uri, channel, cx)).then_some(Ok(()));
        }
        if !channel.is_modern() {
            subscribed.insert(uri.clone());
            self.by_uri.entry(uri.into()).or_default().sessions.insert(session);
            return None;
        }
        if !channel.info()?.has(&["resources", "subscribe"]) {
            let cause = "it offers no resource subscriptions";
            return Some(Err(channel.fault(Reason::UnknownMethod, cause)));
        }
        self.add((call.client.caller, session), &uri, channel, cx);
        subscribed.insert(uri);
        Some(Ok(()))
    }

    /// Takes a subscription back if the child's `reply` to its `resources/subscribe` refuses it.
    pub fn on_reply(&mut self, call: &ChildCall, reply: Message, members: &mut Members) {
        let refused = reply.get(Field::Error).is_some_and(|error| !error.is_null());
        let request = call.request.as_ref().filter(|_| refused);
        let uri = request.and_then(|request| request.message().get(Field::Uri)?.text());
        let Some((session, uri)) = call.owner().session().zip(uri) else { return };
        let watch = self.by_uri.get_mut(&*uri);
        if watch.is_some_and(|watch| watch.sessions.remove(&session) && watch.sessions.is_empty()) {
            self.by_uri.remove(&*uri);
        }
        members.get_mut(session).map(|member| member.uris.remove(&*uri));
    }

    /// Sends an update to those who watch the resource, or one that it lies within.
    pub fn forward_update(&self, update: Message, channel: &Channel, cx: &mut Cx) {
        let Some(uri) = update.get(Field::Uri).and_then(Raw::text) else { return };
        let ends = uri
            .match_indices('/')
            .take(MAX_DEPTH)
            .flat_map(|(at, _)| [at, at + 1])
            .chain([uri.len()]);
        let watches = ends.filter_map(|end| self.by_uri.get(&uri[..end]));
        // A modern child repeats an update on each listen, so each reaches only its own watchers.
        let listen = update.get(Field::SubscriptionId).and_then(Id::from_echo);
        let watches = watches.filter(|watch| listen.is_none() || watch.listen == listen);
        let sessions = watches.flat_map(|watch| &watch.sessions).copied().chain(channel.session());
        let mut shared = None;
        for session in sessions.collect::<BTreeSet<_>>() {
            let update = shared.get_or_insert_with(|| update.to_owned_message()).clone();
            cx.send_to_frontend(session, ToFrontend::ResourceUpdated(session, update));
        }
    }

    /// Opens whichever of a modern child's listens are not open.
    pub fn open_listens(&mut self, channel: &Channel, cx: &mut Cx) {
        let Some(info) = channel.info().filter(|info| info.revision.is_modern()) else { return };
        let lists = ["tools", "prompts", "resources"].into_iter();
        let lists = lists.filter(|list| info.has(&[list, "listChanged"]));
        let filter: Vec<_> = lists.map(|list| format!(r#""{list}ListChanged":true"#)).collect();
        if self.lists.is_none() && !filter.is_empty() {
            self.lists = Some(open_listen(&filter.join(","), CallerId::NOBODY, channel, cx));
        }
        for (uri, watch) in self.by_uri.iter_mut().filter(|(_, watch)| watch.listen.is_none()) {
            let listen = open_listen(&uri_filter(uri), CallerId::NOBODY, channel, cx);
            self.by_listen.insert(*watch.listen.insert(listen), uri.clone());
        }
    }

    /// The child has ended request `id`. Returns whether that was one of its listens.
    pub fn listen_ended(&mut self, id: RequestId, reopen: bool, cx: &mut Cx) -> bool {
        let watch = self.by_listen.remove(&id).and_then(|uri| self.by_uri.get_mut(&uri));
        let listen = watch.map_or(&mut self.lists, |watch| &mut watch.listen);
        let ended = listen.take_if(|own| *own == id).is_some();
        if ended && reopen {
            self.reopen_at = Some(cx.after(RELISTEN));
        }
        ended
    }

    pub fn tick(&mut self, channel: &Channel, cx: &mut Cx) {
        if self.reopen_at.take_if(|at| cx.is_due(*at)).is_some() {
            self.open_listens(channel, cx);
        }
    }
}

fn uri_params(uri: &str) -> Vec<u8> {
    jsonrpc::object(&[("uri", quote(uri).as_bytes())])
}

fn uri_filter(uri: &str) -> String {
    format!(r#""resourceSubscriptions":[{}]"#, quote(uri))
}

/// `filter` is the members of the listen's `notifications`.
fn open_listen(filter: &str, caller: CallerId, channel: &Channel, cx: &mut Cx) -> RequestId {
    let id = cx.new_id();
    let ours = Profile::plain(Revision::NEWEST_LEGACY, Capabilities::NONE);
    let (meta, filter) = ([b"{", &ours.meta[..], b"}"].concat(), format!("{{{filter}}}"));
    let params = jsonrpc::object(&[("_meta", &meta), ("notifications", filter.as_bytes())]);
    cx.write_for(caller, channel.id(), &jsonrpc::request(id, Method::Listen, &params));
    id
}
