//! One cached list of one server: how fresh it is, and the pages of the fetch that is under way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::Server;
use crate::mcp::{Reason, jsonrpc};
use crate::route::lists::{LastList, List, ListKind};
use crate::route::{CallId, Cx};
use crate::wire::Raw;

const MAX_PAGES: usize = 10_000;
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
    /// The array of each page so far.
    pages: Vec<Vec<u8>>,
    ttl: Option<u64>,
    /// The list changed while this was under way.
    overtaken: bool,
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
    pub fn list(&self) -> Option<&List> {
        self.list.as_deref()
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
            let (began, started, pages) = (cx.new_id(), cx.now, Vec::new());
            self.fetch =
                Some(Box::new(Fetch { began, started, pages, ttl: None, overtaken: false }));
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
            fetch.pages.push(result.get(kind.member()).map_or_else(Vec::new, |all| all.0.to_vec()));
            let ttl = result.get("ttlMs").map(|ttl| ttl.as_u64().unwrap_or(0));
            fetch.ttl = ttl.into_iter().chain(fetch.ttl).min();
            if let Some(cursor) = result.get("nextCursor").filter(|c| c.is_string() && !c.is("")) {
                let (bytes, most) = (fetch.pages.iter().map(Vec::len), server.max_message);
                if fetch.pages.len() < MAX_PAGES && bytes.sum::<usize>() <= most {
                    return Some(Page::Next { cursor });
                }
                let method = kind.method();
                failure = Some(format!(
                    "{method} has more than {MAX_PAGES} pages or {most} bytes (max-message)"
                ));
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
