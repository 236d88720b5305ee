//! One cached list of one server: how fresh it is, and the fetch that is under way.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::fetch::Fetch;
use super::pages::MAX_ENTRIES;
use super::query::Need;
use crate::route::lists::{LastList, List, ListKind, SharedResult};
use crate::route::{Backend, CallId, Cx};
use crate::wire::Raw;

/// A list that failed, or that a call did not find its name in, is not fetched again sooner.
const REFETCH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct CachedList {
    list: Option<Arc<List>>,
    /// Of the pages that it was made from, if this loop made it.
    digest: Option<u64>,
    fetched: Option<Fetched>,
    /// Why the last fetch failed.
    failure: Option<String>,
    expires: Option<Instant>,
    stale: bool,
    /// It came from a child that still runs, and not from what was kept of one.
    is_from_child: bool,
    /// A merged client has been given this list, so a difference must be announced.
    shown: bool,
    /// The last of its child's answers to be repeated to a client, since this list last changed.
    repeated: Weak<Vec<u8>>,
    fetch: Option<Box<Fetch>>,
}

/// When the last fetch began and ended.
#[derive(Clone, Copy)]
struct Fetched {
    /// Ids order events where the clock cannot. `None` if another loop fetched the list.
    began: Option<CallId>,
    ended: Instant,
}

/// What a page's reply leads to.
pub enum Page<'a> {
    Next {
        cursor: Raw<'a>,
    },
    Failed,
    /// `announce` if merged clients hold a list that differs from this one.
    Last {
        list: LastList,
        announce: bool,
    },
}

impl CachedList {
    pub fn list(&self) -> Option<&Arc<List>> {
        self.list.as_ref()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let pages = self.fetch.as_ref().map_or(0, |fetch| fetch.pages.bytes());
        let failure = self.failure.as_ref().map_or(0, String::len);
        self.list.as_ref().map_or(0, |list| list.bytes()) + pages + failure
    }

    /// The request for a page that has had no reply.
    pub fn request(&self) -> Option<CallId> {
        self.fetch.as_ref()?.request
    }

    pub fn page_requested(&mut self, request: CallId) {
        self.fetch.iter_mut().for_each(|fetch| fetch.request = Some(request));
    }

    pub fn failure(&self) -> Option<&String> {
        self.failure.as_ref()
    }

    pub fn failed_at(&self) -> Option<Instant> {
        self.failure.as_ref().and(self.fetched).map(|fetched| fetched.ended)
    }

    pub fn fetch_started(&self) -> Option<Instant> {
        self.fetch.as_ref().map(|fetch| fetch.started)
    }

    pub fn is_stale(&self) -> bool {
        self.stale
    }

    pub fn is_from_child(&self) -> bool {
        self.is_from_child
    }

    pub fn child_gone(&mut self) {
        self.is_from_child = false;
    }

    pub fn fetch_needs_child(&self) -> bool {
        self.fetch.as_ref().is_some_and(|fetch| fetch.needs_child)
    }

    /// Whether the call `reader` should have a newer list. One that was fetched after the call came is
    /// new enough. `must_poll` if the list changes silently.
    pub fn is_outdated(&self, reader: CallId, need: Need, must_poll: bool, now: Instant) -> bool {
        let Some(Fetched { began, ended }) = self.fetched else { return true };
        let min_age = if need == Need::Current { Duration::ZERO } else { REFETCH };
        let expires = if must_poll && need != Need::Known { Some(ended) } else { self.expires };
        let has_expired = |expires: Instant| now >= expires.max(ended + min_age);
        began < Some(reader)
            && match self.failure {
                Some(_) => now >= ended + REFETCH,
                None => self.stale || expires.is_some_and(has_expired),
            }
    }

    /// Takes the list that some loop fetched last.
    pub fn adopt(&mut self, last: LastList, now: Instant) {
        if !self.list.as_ref().is_some_and(|own| Arc::ptr_eq(own, &last.list)) {
            (self.list, self.expires, self.stale) = (Some(last.list), last.expires, last.stale);
            (self.digest, self.is_from_child) = (None, false);
            self.fetched.get_or_insert(Fetched { began: None, ended: now });
        }
    }

    pub fn mark_shown(&mut self) {
        self.shown = true;
    }

    pub fn mark_stale(&mut self) {
        self.stale = true;
    }

    /// Has it fetched again, but only once however often the same answer is repeated.
    pub fn note_repeated(&mut self, result: &SharedResult) {
        if self.repeated.as_ptr() != Arc::as_ptr(result) {
            (self.repeated, self.stale) = (Arc::downgrade(result), true);
        }
    }

    /// Drops the list, which came from a child that has gone.
    pub fn forget(&mut self) {
        *self = CachedList { shown: self.shown, fetch: self.fetch.take(), ..CachedList::default() };
    }

    /// The child has announced a change. Clients hear its notification, so we need send none.
    pub fn changed(&mut self) {
        (self.stale, self.shown) = (true, false);
        self.fetch.iter_mut().for_each(|fetch| fetch.overtaken = true);
    }

    /// A new child is ready. A fetch that was waiting for it counts as begun no earlier than
    /// `restarted`. Returns whether to fetch now, to see if a list that clients hold has changed.
    pub fn child_ready(&mut self, restarted: Instant) -> bool {
        self.is_from_child = false;
        if let Some(fetch) = &mut self.fetch {
            fetch.started = fetch.started.max(restarted);
            return false;
        }
        (self.stale, self.failure) = (true, None);
        self.shown
    }

    /// False if a fetch is already under way.
    pub fn begin_fetch(&mut self, needs_child: bool, cx: &mut Cx) -> bool {
        let is_new = self.fetch.is_none();
        if is_new {
            self.fetch.insert(Box::new(Fetch::new(cx.new_id(), cx.now))).needs_child = needs_child;
        }
        is_new
    }

    /// Takes in the reply to a page's request. `is_lacking` if the server seems to have no such list.
    pub fn add_page<'a>(
        &mut self,
        kind: ListKind,
        backend: &Backend,
        reply: Raw<'a>,
        is_lacking: bool,
        now: Instant,
    ) -> Option<Page<'a>> {
        let fetch = self.fetch.as_mut()?;
        let next = match reply.get("error").filter(|error| !error.is_null()) {
            Some(error) => fetch.refused(kind, backend, error, is_lacking).map(|()| None),
            None => fetch.read(kind, backend, reply.get("result").unwrap_or(Raw(b"{}")), now),
        };
        if let Ok(Some(cursor)) = next {
            return Some(Page::Next { cursor });
        }
        let Fetch { began, pages, ttl, overtaken, needs_child, .. } = *self.fetch.take()?;
        self.fetched = Some(Fetched { began: Some(began), ended: now });
        // A list that is merely old is fetched because a client lists. If its changes were announced,
        // one that differs every time would keep its clients listing for ever.
        let is_news = self.stale || self.list.is_none() || self.failure.is_some();
        if let (Err(cause), None) = (&next, &self.failure) {
            log::warn!("server {:?}: {} failed: {cause}", backend.spec.name, kind.method());
        }
        self.failure = next.err();
        // The first pages are better than no list, and worse than an old one.
        let has_part = self.list.is_none() && (1..=MAX_ENTRIES).contains(&pages.entries());
        if self.failure.is_some() && !has_part {
            return Some(Page::Failed);
        }
        let (old, digest) = (self.list.take(), Some(pages.digest()));
        let same = old.clone().filter(|_| self.digest == digest);
        if same.is_none() {
            self.repeated = Weak::new();
        }
        let list = same.unwrap_or_else(|| Arc::new(backend.make_list(kind, pages.items())));
        let old = old.iter().flat_map(|list| list.entries()).map(|entry| &entry.json);
        let differs = is_news && old.ne(list.entries().map(|entry| &entry.json));
        self.expires = ttl.and_then(|ttl| now.checked_add(Duration::from_millis(ttl)));
        (self.list, self.digest, self.stale) = (Some(list.clone()), digest, overtaken);
        self.is_from_child = needs_child;
        let list = LastList { list, expires: self.expires, stale: self.stale };
        Some(Page::Last { list, announce: differs && std::mem::take(&mut self.shown) })
    }
}
