//! The resources that members subscribe to, and what a child is asked to watch for them.

use super::{Call, Pool};
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision};
use crate::route::mail::{Asker, Job, Mail, News, Profile};
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Field, Message, Raw, quote};
use std::collections::BTreeSet;
use std::time::Duration;

/// The pause before reopening a `subscriptions/listen` that the child closed.
const RELISTEN: Duration = Duration::from_secs(1);
/// One resource that a child has been asked to watch.
#[derive(Default)]
pub(super) struct Watch {
    owners: BTreeSet<Id>,
    /// A modern child's `subscriptions/listen` for it.
    listen: Option<Id>,
}

pub(super) fn uri_params(uri: &str) -> Vec<u8> {
    text::object(&[("uri", quote(uri).as_bytes())])
}

fn watch_filter(uri: &str) -> String {
    format!(r#""resourceSubscriptions":[{}]"#, quote(uri))
}

fn open_listen(child: Id, filter: &str, cx: &mut Cx) -> Id {
    let id = cx.id();
    let meta = [b"{", &Profile::plain(Revision::NEWEST_LEGACY, Capabilities::NONE).meta[..], b"}"]
        .concat();
    let params =
        text::object(&[("_meta", &meta), ("notifications", format!("{{{filter}}}").as_bytes())]);
    cx.write(child, &text::request(id, Method::Listen, &params));
    id
}

impl Pool {
    /// Has a ready child watch all that the member has subscribed to.
    pub(super) fn watch_for(&mut self, owner: Id, index: usize, cx: &mut Cx) {
        let member = self.members.get(&owner).filter(|_| self.children[index].greeting().is_some());
        for uri in member.map(|member| member.uris.clone()).unwrap_or_default() {
            self.watch(index, owner, uri, cx);
        }
    }

    /// Gives a ready child the subscriptions of members that have lost theirs.
    pub(super) fn renew_watches(&mut self, index: usize, cx: &mut Cx) {
        if let Some(owner) = self.children[index].owner {
            return self.watch_for(owner, index, cx);
        }
        let adrift = self
            .members
            .iter()
            .filter(|(_, member)| member.child.is_none() && !member.uris.is_empty());
        for owner in adrift.map(|(&owner, _)| owner).collect::<Vec<_>>() {
            self.bind(owner, index, cx);
        }
        let listeners = self.members.iter().filter(|(_, member)| member.everywhere);
        for owner in listeners.map(|(&owner, _)| owner).collect::<Vec<_>>() {
            self.watch_for(owner, index, cx);
        }
    }

    pub(super) fn watch_all(&mut self, asker: &Asker, uris: Vec<String>, cx: &mut Cx) {
        (self.life.awake, self.life.last_used) = (true, cx.now);
        let bound = self.join(asker, cx).ok().flatten();
        if let Some(member) = self.members.get_mut(&asker.owner) {
            member.uris.extend(uris);
            match (bound, self.least_busy()) {
                (Some(index), _) => self.watch_for(asker.owner, index, cx),
                (None, Some(index)) => self.bind(asker.owner, index, cx),
                (None, None) if !self.is_shared() => drop(self.own_child(asker.owner, cx)),
                (None, None) => {}
            }
        }
        if asker.revision.is_modern() {
            (0..self.children.len()).for_each(|index| self.watch_for(asker.owner, index, cx));
        }
        self.reconcile(cx);
    }

    fn watch(&mut self, index: usize, owner: Id, uri: String, cx: &mut Cx) {
        let child = &mut self.children[index];
        let watch = child.watches.entry(uri.clone()).or_default();
        let first = watch.owners.is_empty();
        watch.owners.insert(owner);
        if first && child.is_modern() {
            let listen = open_listen(child.id, &watch_filter(&uri), cx);
            child.watches.entry(uri).or_default().listen = Some(listen);
        } else if first {
            self.request(index, Method::Subscribe, &uri_params(&uri), cx);
        }
    }

    /// Whether a legacy child must now be told that nobody watches `uri`.
    pub(super) fn unwatch(&mut self, index: usize, owner: Id, uri: &str, cx: &mut Cx) -> bool {
        let child = &mut self.children[index];
        if let Some(watch) = child.watches.get_mut(uri) {
            watch.owners.remove(&owner);
            if !watch.owners.is_empty() {
                return false;
            }
        }
        if let Some(listen) = child.watches.remove(uri).and_then(|watch| watch.listen) {
            cx.write(child.id, &text::cancelled(listen, Reason::Cancelled));
        }
        !child.is_modern()
    }

    /// A legacy client's `resources/subscribe` or `unsubscribe`. `None` if the child must see it.
    pub(super) fn subscription(
        &mut self,
        index: usize,
        job: &Job,
        request: Message,
        cx: &mut Cx,
    ) -> Option<Result<(), Fault>> {
        let owner = job.asker.owner;
        let uri = request.get(Field::Uri).and_then(Raw::text)?.into_owned();
        let child = &mut self.children[index];
        let Some(member) = self.members.get_mut(&owner) else { return Some(Ok(())) };
        if job.method == Method::Unsubscribe {
            member.uris.remove(&uri);
            return (!self.unwatch(index, owner, &uri, cx)).then_some(Ok(()));
        }
        if !child.is_modern() {
            member.uris.insert(uri.clone());
            child.watches.entry(uri).or_default().owners.insert(owner);
            return None;
        }
        if !child.greeting()?.has(&["resources", "subscribe"]) {
            return Some(Err(
                self.fault(Reason::UnknownMethod, "it offers no resource subscriptions")
            ));
        }
        member.uris.insert(uri.clone());
        self.watch(index, owner, uri, cx);
        Some(Ok(()))
    }

    /// The child refused this `resources/subscribe`.
    pub(super) fn undo_subscription(&mut self, call: &Call) {
        let owner = call.asker.owner;
        let Some(uri) =
            call.request.as_ref().and_then(|request| request.message().get(Field::Uri)?.text())
        else {
            return;
        };
        if let Some(index) = self.child_of(owner) {
            let watches = &mut self.children[index].watches;
            if watches
                .get_mut(&*uri)
                .is_some_and(|watch| watch.owners.remove(&owner) && watch.owners.is_empty())
            {
                watches.remove(&*uri);
            }
        }
        if let Some(member) = self.members.get_mut(&owner) {
            member.uris.remove(&*uri);
        }
    }

    /// An update goes to those who watch the resource, or one that it lies within.
    pub(super) fn updated(&mut self, index: usize, notice: Message, cx: &mut Cx) {
        let child = &self.children[index];
        let Some(uri) = notice.get(Field::Uri).and_then(Raw::text) else { return };
        let ends = uri.match_indices('/').flat_map(|(at, _)| [at, at + 1]).chain([uri.len()]);
        let watches = ends.filter_map(|end| child.watches.get(&uri[..end]));
        // A modern child tells each of its listens, so each tells only its own watchers.
        let listen = notice.get(Field::SubscriptionId).and_then(Raw::as_u64);
        let watches = watches.filter(|watch| listen.is_none() || watch.listen == listen);
        let owners: BTreeSet<Id> =
            watches.flat_map(|watch| &watch.owners).chain(&child.owner).copied().collect();
        for owner in owners {
            cx.send(
                cx.loop_of(owner),
                Mail::News(News::Updated { owner, notice: notice.to_owned_message() }),
            );
        }
    }

    /// Opens whichever of a modern child's listens are not open.
    pub(super) fn listen(&mut self, index: usize, cx: &mut Cx) {
        let child = &mut self.children[index];
        let Some(greeting) = child.greeting().filter(|greeting| greeting.revision.is_modern())
        else {
            return;
        };
        let lists = ["tools", "prompts", "resources"]
            .into_iter()
            .filter(|list| greeting.has(&[list, "listChanged"]));
        let filter =
            lists.map(|list| format!(r#""{list}ListChanged":true"#)).collect::<Vec<_>>().join(",");
        if child.listen.is_none() && !filter.is_empty() {
            child.listen = Some(open_listen(child.id, &filter, cx));
        }
        for (uri, watch) in child.watches.iter_mut().filter(|(_, watch)| watch.listen.is_none()) {
            watch.listen = Some(open_listen(child.id, &watch_filter(uri), cx));
        }
    }

    /// Whether `wire` was one of the child's listens.
    pub(super) fn listen_ended(
        &mut self,
        index: usize,
        wire: Id,
        reopen: bool,
        cx: &mut Cx,
    ) -> bool {
        let child = &mut self.children[index];
        let mut listens =
            child.watches.values_mut().map(|watch| &mut watch.listen).chain([&mut child.listen]);
        let ended = listens.any(|listen| listen.take_if(|id| *id == wire).is_some());
        if ended && reopen {
            child.relisten = Some(cx.after(RELISTEN));
        }
        ended
    }
}
