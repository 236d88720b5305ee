//! One cached list of one server: how fresh it is, and the pages of the fetch that is under way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::Server;
use crate::mcp::{Reason, jsonrpc};
use crate::route::lists::{LastList, List, ListKind};
use crate::route::{CallId, Cx};
use crate::wire::Raw;

const MAX_PAGES: usize = 10_000;
const MAX_ENTRIES: usize = 250_000;
/// A list that failed, or that a call did not find its name in, is not fetched again sooner.
pub const REFETCH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct CachedList {
    list: Option<Arc<List>>,
    fetched: Option<Fetched>,
    /// Why the last fetch failed.
    failure: Option<String>,
    expires: Option<Instant>,
    stale: bool,
    /// A merged client has been given this list, so a difference must be announced.
    shown: bool,
    fetch: Option<Box<Fetch>>,
}

/// When the last fetch began and ended.
#[derive(Clone, Copy)]
struct Fetched {
    /// Ids order events where the clock cannot. `None` if another loop fetched the list.
    began: Option<CallId>,
    ended: Instant,
}

struct Fetch {
    began: CallId,
    /// A call that waits for this fetch counts its wait from here.
    started: Instant,
    /// The same, but never put off by a child's start. The server's `timeout` counts from here.
    first_asked: Instant,
    /// The request for the next page.
    request: Option<CallId>,
    /// The array of each page so far, and their sizes together.
    pages: Vec<Vec<u8>>,
    bytes: usize,
    entries: usize,
    ttl: Option<u64>,
    /// The list changed while this was under way.
    overtaken: bool,
}

impl Fetch {
    fn push(&mut self, page: Option<Raw>) {
        let page = page.unwrap_or(Raw(b"[]"));
        self.bytes += page.0.len();
        self.entries += page.elements().take(MAX_ENTRIES + 1).count();
        self.pages.push(page.0.to_vec());
    }

    /// Why it must stop short, if it must. `has_more` if the last page named another.
    fn excess(&self, has_more: bool, server: &Server, now: Instant) -> Option<String> {
        let most = server.max_message;
        if self.entries > MAX_ENTRIES {
            Some(format!("has more than {MAX_ENTRIES} entries"))
        } else if has_more && (self.pages.len() >= MAX_PAGES || self.bytes > most) {
            Some(format!("has more than {MAX_PAGES} pages or {most} bytes (max-message)"))
        } else if has_more && now >= self.first_asked + server.timeout {
            let timeout = humantime::format_duration(server.timeout);
            Some(format!("has more pages after {timeout} (timeout)"))
        } else {
            None
        }
    }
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
        let pages = self.fetch.as_ref().map_or(0, |fetch| fetch.bytes);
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

    /// Whether the call `reader` should have a newer list. A list that was fetched after the call
    /// came is new enough, and so is one that is only past its `ttlMs` and younger than `min_age`.
    pub fn is_outdated(&self, reader: CallId, min_age: Duration, now: Instant) -> bool {
        let Some(Fetched { began, ended }) = self.fetched else { return true };
        let has_expired = |expires: Instant| now >= expires.max(ended + min_age);
        began < Some(reader)
            && match self.failure {
                Some(_) => now >= ended + REFETCH,
                None => self.stale || self.expires.is_some_and(has_expired),
            }
    }

    /// Takes the list that some loop fetched last.
    pub fn adopt(&mut self, last: LastList, now: Instant) {
        if !self.list.as_ref().is_some_and(|own| Arc::ptr_eq(own, &last.list)) {
            (self.list, self.expires, self.stale) = (Some(last.list), last.expires, last.stale);
            self.fetched.get_or_insert(Fetched { began: None, ended: now });
        }
    }

    pub fn mark_shown(&mut self) {
        self.shown = true;
    }

    pub fn mark_stale(&mut self) {
        self.stale = true;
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
        if let Some(fetch) = &mut self.fetch {
            fetch.started = fetch.started.max(restarted);
            return false;
        }
        (self.stale, self.failure) = (true, None);
        self.shown
    }

    /// False if a fetch is already under way.
    pub fn begin_fetch(&mut self, cx: &mut Cx) -> bool {
        let is_new = self.fetch.is_none();
        if is_new {
            self.fetch = Some(Box::new(Fetch {
                began: cx.new_id(),
                started: cx.now,
                first_asked: cx.now,
                request: None,
                pages: Vec::new(),
                bytes: 0,
                entries: 0,
                ttl: None,
                overtaken: false,
            }));
        }
        is_new
    }

    /// Takes in the reply to a page's request. A server that lacks the method has an empty list.
    pub fn add_page<'a>(
        &mut self,
        kind: ListKind,
        server: &Server,
        reply: Raw<'a>,
        now: Instant,
    ) -> Option<Page<'a>> {
        let fetch = self.fetch.as_mut()?;
        let unknown_method = Some(i64::from(Reason::UnknownMethod.code()));
        let error = reply.get("error").filter(|error| {
            !error.is_null() && error.get("code").and_then(Raw::as_i64) != unknown_method
        });
        let mut failure = error.map(jsonrpc::error_message);
        if let Some(result) = reply.get("result") {
            fetch.push(result.get(kind.member()));
            let ttl = result.get("ttlMs").map(|ttl| ttl.as_u64().unwrap_or(0));
            fetch.ttl = ttl.into_iter().chain(fetch.ttl).min();
            let cursor = result.get("nextCursor").filter(|c| c.is_string() && !c.is(""));
            match (fetch.excess(cursor.is_some(), server, now), cursor) {
                (Some(excess), _) => failure = Some(format!("{} {excess}", kind.method())),
                (None, Some(cursor)) => return Some(Page::Next { cursor }),
                (None, None) => {}
            }
        }
        let fetch = self.fetch.take()?;
        self.fetched = Some(Fetched { began: Some(fetch.began), ended: now });
        if let Some(cause) = failure.as_ref().filter(|_| self.failure.is_none()) {
            log::warn!("server {:?}: {} failed: {cause}", server.name, kind.method());
        }
        self.failure = failure;
        if self.failure.is_some() {
            return Some(Page::Failed);
        }
        let items = fetch.pages.iter().flat_map(|page| Raw(page).elements());
        let list = Arc::new(List::new(kind, server, items));
        let old = self.list.iter().flat_map(|list| list.entries());
        let differs = old.map(|entry| &entry.json).ne(list.entries().map(|entry| &entry.json));
        self.expires = fetch.ttl.and_then(|ttl| now.checked_add(Duration::from_millis(ttl)));
        (self.list, self.stale) = (Some(list.clone()), fetch.overtaken);
        let list = LastList { list, expires: self.expires, stale: self.stale };
        Some(Page::Last { list, announce: differs && std::mem::take(&mut self.shown) })
    }
}
