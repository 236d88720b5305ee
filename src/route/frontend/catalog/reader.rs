//! Decides for one request whether a cached list will do, or must be fetched, and how long the
//! request waits for that.

use std::time::Duration;

use super::lists::Lists;
use super::query::{Found, Need, Query, Wait, is_common};
use super::read_only::{self, Verdict};
use super::requests::Requests;
use crate::mcp::Fault;
use crate::route::lists::{ListKind, Name, Part};
use crate::route::{Cx, faults};
use crate::wire::Field;

/// How long a list waits for a newer copy of one that we have, and how long a call waits for a
/// list to check its headers against.
pub const REFRESH_WAIT: Duration = Duration::from_secs(2);
/// How long a handshake waits for a server's. Clients allow as little as 10 s for it.
const INFO_WAIT: Duration = Duration::from_secs(5);

/// A query, with the lists that it names one of.
pub struct Reader<'a> {
    query: Query<'a>,
    lists: &'a mut Lists,
    requests: &'a mut Requests,
}

impl<'a> Reader<'a> {
    pub fn new(query: Query<'a>, lists: &'a mut Lists, requests: &'a mut Requests) -> Reader<'a> {
        Reader { query, lists, requests }
    }

    pub fn refresh_info(self, wait: Duration, cx: &mut Cx) -> Option<Wait> {
        let Reader { query: Query { backend, request, key, .. }, lists, requests } = self;
        if !lists.info.has_failed(request.call.id) {
            requests.ask_info(lists, cx);
        }
        let info = &lists.info;
        let until =
            info.asked_at().map(|since| since.min(request.call.started) + wait.min(INFO_WAIT));
        let until = until.filter(|&until| until > cx.now);
        if until.is_none() && info.get().is_none() && !is_common(key) {
            // Its health says nothing of children that start on demand.
            backend.last_lists.note_start(false);
        }
        until.map(|until| Wait::new((key, None), until))
    }

    pub fn refresh(self, need: Need, wait: Duration, cx: &mut Cx) -> Option<Wait> {
        let Reader { query, lists, requests } = self;
        let Query { backend, request, kind, key } = query;
        let must_poll = lists.must_poll(kind);
        let cached = &mut lists.by_kind[kind as usize];
        if is_common(key)
            && !backend.has_child()
            && let Some(last) = backend.last_lists.get(kind)
        {
            cached.adopt(last, cx.now);
            if backend.kept.is_old(Part::List(kind), cx.now) {
                // The pool answers at once, and has it renewed.
                cached.mark_stale();
            }
        }
        if !cached.is_outdated(request.call.id, need, must_poll, cx.now) {
            return None;
        }
        lists.update_client(request.client);
        requests.fetch(lists, kind, cx);
        let cached = &lists.by_kind[kind as usize];
        let wait = if cached.list().is_some() { wait.min(REFRESH_WAIT) } else { wait };
        let started = cached.fetch_started().unwrap_or(cx.now);
        // What a handshake has waited for a server to start, the list after it does not wait again.
        let since = lists.info.asked_at().unwrap_or(started).min(started).min(request.call.started);
        let mut until = since + wait.min(backend.spec.timeout);
        if lists.seems_to_lack(kind) {
            // Some servers say nothing to a method that they do not know.
            until = until.min(started + REFRESH_WAIT);
        }
        (cached.failure().is_none() && until > cx.now).then(|| query.wait(until))
    }

    pub fn lookup(self, name: Name, cx: &mut Cx) -> Result<Found, Fault> {
        let query @ Query { backend, request, kind, key } = self.query;
        let cached = &self.lists.by_kind[kind as usize];
        let hit = cached.list().is_some_and(|list| list.get(name).is_some());
        if !hit || cached.is_stale() {
            // On the server's own route a call can go without the list. So it waits only briefly,
            // unless it would have to wait for a child to start anyway.
            let optional = matches!(name, Name::Own(_))
                && (cached.failure().is_some() || backend.has_child() || !key.0.is_for_everybody());
            let deadline = request.call.started + backend.spec.timeout;
            let is_outdated = cached.is_outdated(request.call.id, Need::Known, false, cx.now);
            if !hit
                && !optional
                && deadline <= cx.now
                && (is_outdated || cached.failure().is_some())
            {
                return Ok(late(query));
            }
            if is_outdated {
                self.lists.update_client(request.client);
                self.requests.fetch(self.lists, kind, cx);
                let cached = &self.lists.by_kind[kind as usize];
                let started = cached.fetch_started().unwrap_or(cx.now);
                let until = if optional { deadline.min(started + REFRESH_WAIT) } else { deadline };
                if !hit && until > cx.now {
                    return Ok(Found::Wait(query.wait(until)));
                }
            }
        }
        let cached = &self.lists.by_kind[kind as usize];
        let Some(list) = cached.list() else {
            return Ok(cached.failure().cloned().map_or(Found::Missing, Found::Failed));
        };
        let Some(entry) = list.get(name) else { return Ok(Found::Missing) };
        if let Some(headers) = request.params.filter(|_| kind == ListKind::Tools)
            && !entry.params.is_empty()
            && let Err(fault) =
                entry.params.check(request.message.get(Field::Arguments), &headers())
        {
            // The client may know a newer schema than ours.
            return self.refresh(Need::Current, REFRESH_WAIT, cx).map(Found::Wait).ok_or(fault);
        }
        Ok(Found::Here { own: entry.own.clone(), needs_task: entry.needs_task })
    }

    pub fn lookup_read_only(self, name: Name, cx: &mut Cx) -> Result<Found, Fault> {
        let query @ Query { backend, request, kind, .. } = self.query;
        let needs_child = match read_only::judge(self.lists, query, name, cx.now) {
            Verdict::ReadOnly(entry) if request.params.is_none() || entry.params.is_empty() => {
                return Ok(Found::Here { own: entry.own.clone(), needs_task: entry.needs_task });
            }
            Verdict::ReadOnly(_) => return self.lookup(name, cx),
            Verdict::Refused(found) => return Ok(found),
            Verdict::Fetch { needs_child } => needs_child,
        };
        let deadline = request.call.started + backend.spec.timeout;
        if deadline <= cx.now {
            return Ok(late(query));
        }
        self.lists.update_client(request.client);
        self.requests.begin_fetch(self.lists, kind, needs_child, cx);
        Ok(Found::Wait(query.wait(deadline)))
    }
}

fn late(query: Query) -> Found {
    let awaited = format!("complete reply to {}", query.kind.method());
    Found::Late(faults::timeout(&query.backend.spec, &awaited))
}
