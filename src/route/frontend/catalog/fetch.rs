//! One fetch of a list: what each of the server's replies means, and when to give up.

use std::time::Instant;

use super::pages::{MAX_ENTRIES, Next, Pages};
use crate::config::Server;
use crate::mcp::{Reason, jsonrpc};
use crate::route::lists::ListKind;
use crate::route::{Backend, CallId, faults};
use crate::wire::Raw;

const MAX_PAGES: usize = 10_000;

pub struct Fetch {
    pub began: CallId,
    /// A call that waits for this fetch counts its wait from here.
    pub started: Instant,
    /// The same, but never put off by a child's start. The server's `timeout` counts from here.
    first_asked: Instant,
    /// The request for the next page.
    pub request: Option<CallId>,
    pub pages: Pages,
    pub ttl: Option<u64>,
    /// The list changed while this was under way.
    pub overtaken: bool,
    /// A child must answer it, and not its pool with a list that was kept.
    pub needs_child: bool,
}

impl Fetch {
    pub fn new(began: CallId, now: Instant) -> Fetch {
        let (request, pages, ttl, overtaken, needs_child) = Default::default();
        Fetch { began, started: now, first_asked: now, request, pages, ttl, overtaken, needs_child }
    }

    /// Why it must stop short, if it must. `has_more` if the last page named another.
    fn excess(&self, has_more: bool, server: &Server, now: Instant) -> Option<String> {
        let most = server.max_message;
        if self.pages.entries() > MAX_ENTRIES {
            Some(format!("has more than {MAX_ENTRIES} entries"))
        } else if has_more && (self.pages.count() >= MAX_PAGES || self.pages.bytes() > most) {
            Some(format!("has more than {MAX_PAGES} pages or {most} bytes (max-message)"))
        } else if has_more && now >= self.first_asked + server.timeout {
            let timeout = humantime::format_duration(server.timeout);
            Some(format!("has more pages after {timeout} (timeout)"))
        } else {
            None
        }
    }

    /// Takes in a page. Gives the next one's cursor, if there is one to ask for.
    pub fn read<'a>(
        &mut self,
        kind: ListKind,
        backend: &Backend,
        result: Raw<'a>,
        now: Instant,
    ) -> Result<Option<Raw<'a>>, String> {
        let (method, ttl) =
            (kind.method(), result.get("ttlMs").map(|ttl| ttl.as_u64().unwrap_or(0)));
        self.ttl = ttl.into_iter().chain(self.ttl).min();
        let cursor = match self.pages.push(kind, result) {
            Next::Cursor(cursor) => Some(cursor),
            Next::End => None,
            Next::Repeat => {
                let cause = format_args!("{method} repeats a nextCursor, so the list ends there");
                backend.warn_once(("cursor", kind), cause);
                None
            }
        };
        let excess = self.excess(cursor.is_some(), &backend.spec, now);
        excess.map_or(Ok(cursor), |excess| Err(format!("{method} {excess}")))
    }

    /// Takes in an error. That is no failure if it says only that there is nothing more to list.
    pub fn refused(
        &mut self,
        kind: ListKind,
        backend: &Backend,
        error: Raw,
        is_lacking: bool,
    ) -> Result<(), String> {
        let (method, ours) = (kind.method(), jsonrpc::own_reason(error));
        if self.pages.may_be_whole() {
            let cause =
                format_args!("{method} refuses its empty nextCursor, so the list ends there");
            backend.warn_once(("cursor", kind), cause);
        } else if is_lacking && self.pages.count() == 0 {
            if ours.is_some_and(Reason::is_child_failure) {
                backend.last_lists.mark_harmful(kind);
                let cause = "which it does not declare, and is not asked for again";
                backend.warn_once(("harmful", kind), format_args!("no reply to {method}, {cause}"));
            } else if ours.is_some() {
                // The question did not reach the server, so it is still open.
                self.ttl = Some(0);
            }
        } else if !faults::has_code(error, Reason::UnknownMethod) {
            return Err(jsonrpc::error_message(error));
        }
        Ok(())
    }
}
