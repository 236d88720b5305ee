//! Fetching one list from its pool, page by page.

use super::{Catalog, Fetch, Key, Shelf, is_common};
use crate::mcp::{Capabilities, Reason, Revision};
use crate::route::desk::{Desk, order};
use crate::route::lists::{Kind, LastList, List};
use crate::route::mail::{Address, Asker, Job, Order, Profile};
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Raw, Splice};
use std::sync::Arc;
use std::time::Duration;

const MAX_PAGES: usize = 10_000;

impl Catalog {
    pub(super) fn fetch(&mut self, key: &Key, kind: Kind, cx: &mut Cx) {
        let Some(slot) = self.shelves.get_mut(key).map(|shelf| &mut shelf.slots[kind as usize])
        else {
            return;
        };
        if slot.fetch.is_none() {
            let fetch = Fetch {
                first: cx.id(),
                started: cx.now,
                pages: Vec::new(),
                ttl: None,
                overtaken: false,
            };
            slot.fetch = Some(Box::new(fetch));
            self.request_page(key, kind, None, cx);
        }
    }

    fn request_page(&mut self, key: &Key, kind: Kind, cursor: Option<Raw>, cx: &mut Cx) {
        let Some(Shelf { served, asker, .. }) = self.shelves.get(key).map(|shelf| &**shelf) else {
            return;
        };
        let id = cx.id();
        let params = Raw(b"{}").edit(&[("cursor", cursor.map(|cursor| cursor.0))]);
        let Ok(request) = text::parcel(text::request(id, kind.method(), &params)) else { return };
        let asker = asker.clone().unwrap_or_else(|| {
            let (revision, abilities) = (Revision::NEWEST_LEGACY, Capabilities::NONE);
            // Some servers choose their tools by the capabilities declared to them.
            let profile = Some(Profile::plain(revision, served.spec.capabilities));
            Asker {
                owner: id,
                in_session: false,
                revision,
                abilities,
                level: None,
                streaming: false,
                profile,
            }
        });
        let job =
            Job { id, method: kind.method(), asker, rename: None, resume: None, internal: true };
        // Every page comes from one shard, whose child made the cursor.
        let address = Address { home: served.home_of_session(cx.post.me), pool: key.0.clone() };
        order(&address, Order::Call(job, request), cx);
        self.requests.insert(id, (key.clone(), kind));
    }

    /// Takes a page in. If that ends the fetch, gives whether merged clients must hear of it.
    fn take_page(&mut self, key: &Key, kind: Kind, reply: Raw, cx: &mut Cx) -> Option<bool> {
        let shelf = self.shelves.get_mut(key)?;
        let (spec, slot) = (&shelf.served.spec, &mut shelf.slots[kind as usize]);
        let fetch = slot.fetch.as_mut()?;
        let error = reply.get("error").filter(|error| !error.is_null());
        let unknown = Some(i64::from(Reason::UnknownMethod.code()));
        let mut failure = error
            .filter(|error| error.get("code").and_then(Raw::as_i64) != unknown)
            .map(text::complaint);
        if let Some(result) = reply.get("result") {
            fetch
                .pages
                .push(result.get(kind.member()).map_or_else(Vec::new, |items| items.0.to_vec()));
            fetch.ttl = result
                .get("ttlMs")
                .map(|ttl| ttl.as_u64().unwrap_or(0))
                .into_iter()
                .chain(fetch.ttl)
                .min();
            if let Some(cursor) =
                result.get("nextCursor").filter(|cursor| cursor.is_string() && !cursor.is(""))
            {
                if fetch.pages.len() < MAX_PAGES
                    && fetch.pages.iter().map(Vec::len).sum::<usize>() <= spec.max_message
                {
                    self.request_page(key, kind, Some(cursor), cx);
                    return None;
                }
                failure = Some(format!(
                    "{} has more than {MAX_PAGES} pages or {} bytes (max-message)",
                    kind.method(),
                    spec.max_message
                ));
            }
        }
        let fetch = slot.fetch.take()?;
        slot.last = Some((fetch.first, cx.now));
        if let Some(cause) = failure.as_ref().filter(|_| slot.failure.is_none()) {
            log::warn!("server {:?}: {} failed: {cause}", spec.name, kind.method());
        }
        slot.failure = failure;
        if slot.failure.is_some() {
            cx.after(spec.session_idle);
            return Some(false);
        }
        let list = List::new(kind, spec, fetch.pages.iter().flat_map(|page| Raw(page).elements()));
        let old = slot.list.iter().flat_map(|list| list.entries());
        let differs = old.map(|entry| &entry.json).ne(list.entries().map(|entry| &entry.json));
        slot.expires = fetch.ttl.and_then(|ttl| cx.now.checked_add(Duration::from_millis(ttl)));
        let last = LastList { list: Arc::new(list), expires: slot.expires, stale: fetch.overtaken };
        (slot.list, slot.stale) = (Some(last.list.clone()), last.stale);
        if is_common(key) {
            shelf.served.last_lists.0.lock()[kind as usize] = Some(last);
        }
        Some(differs && std::mem::take(&mut slot.shown))
    }
}

impl Desk {
    /// A reply that no client waits for: a page of a list, or one that came after a cancel.
    pub fn fetched(&mut self, id: Id, body: &Splice, cx: &mut Cx) {
        let Some((key, kind)) = self.catalog.requests.remove(&id) else { return };
        let Some(announce) = self.catalog.take_page(&key, kind, Raw(&body.to_vec()), cx) else {
            return;
        };
        if let Some(served) =
            self.catalog.shelves.get(&key).map(|shelf| shelf.served.clone()).filter(|_| announce)
        {
            self.notify(&served, &key.0.tenant, key.1, kind.notice(), false, cx);
        }
        self.release_held(cx);
    }
}
