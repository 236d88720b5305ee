//! Copies the lists of a server that starts on demand while it has a child, for its pool to answer
//! with when it has none. It never starts a child, and no client waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::fetch::Fetch;
use super::lists::own_profile;
use crate::mcp::{Fault, Reason, ServerInfo, jsonrpc};
use crate::route::lists::{Answer, ListKind};
use crate::route::{
    Backend, CallId, Change, Cx, ListSource, Map, Plan, PoolAddress, PoolCall, PoolKey, Tenant,
    ToPool, faults,
};
use crate::wire::{Raw, Splice};

/// How often a list is fetched for a child's notices alone. A child that sends them for ever must
/// still fall idle.
const MAX_NOTICES: u8 = 8;
/// How long a child has for each page. A request that it ignores keeps it from falling idle.
const PAGE_WAIT: Duration = Duration::from_secs(30);
/// How long the fetches that are under way may hold up a server's removal, or standpipe's exit.
const LAST_WAIT: Duration = Duration::from_secs(1);

type ListId = (PoolKey, ListKind);

#[derive(Default)]
pub struct Keeper {
    lists: Map<ListId, State>,
    /// The requests that have had no reply.
    requests: Map<CallId, Job>,
    /// Set once standpipe is stopping.
    last_deadline: Option<Instant>,
}

#[derive(Default)]
struct State {
    is_fetching: bool,
    /// What has happened since the fetch began, so that another must follow.
    again: Option<Cause>,
    /// Since a client listed or a child started.
    notices: u8,
    /// The last fetch has succeeded, and no child has started or announced a change since.
    is_current: bool,
    /// A child hung or ended in the last fetch, so only a client's success leads to another.
    is_harmful: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Cause {
    /// A client has been given the list by a child.
    Listed,
    /// The child has said that the list changed.
    Notice,
    /// The child or its roots are new. Only then are clients told of a difference, or a list that
    /// differs every time would keep them listing for ever.
    NewChild,
}

struct Job {
    /// As it was when the fetch began, so that the list is kept under the key of that time.
    backend: Arc<Backend>,
    pool: PoolAddress,
    kind: ListKind,
    cause: Cause,
    fetch: Fetch,
    first_result: Option<Vec<u8>>,
    deadline: Instant,
}

impl Keeper {
    pub fn is_quiet(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn awaits(&self, id: CallId) -> bool {
        self.requests.contains_key(&id)
    }

    /// Every loop hears of this, and each asks the children that it runs itself.
    pub fn child_ready(&mut self, key: PoolKey, cx: &mut Cx) {
        for kind in ListKind::ALL {
            self.begin(PoolAddress { loop_id: cx.loop_id(), key }, kind, Cause::NewChild, cx);
        }
    }

    pub fn list_changed(&mut self, key: PoolKey, kind: ListKind, cx: &mut Cx) {
        let pool = PoolAddress { loop_id: cx.loop_id(), key };
        if let Some(backend) = served(pool, cx.plan) {
            backend.kept.changed(kind);
            self.begin(pool, kind, Cause::Notice, cx);
        }
    }

    /// The server has answered this list, for a client or for the merged endpoint.
    pub fn listed(&mut self, pool: PoolAddress, kind: ListKind, cx: &mut Cx) {
        let Some(backend) = served(pool, cx.plan) else { return };
        backend.kept.note_asked(kind);
        let Some(info) = backend.kept.info().filter(|_| backend.has_child()) else { return };
        let state = self.lists.entry((pool.key, kind)).or_default();
        (state.notices, state.is_harmful) = (0, false);
        let may_change = info.has(&[kind.capability()])
            && match kind {
                // Servers promise to announce new resources, and often cannot know of them.
                ListKind::Resources => backend.kept.has_answer(kind),
                _ => !info.has(&[kind.capability(), "listChanged"]),
            };
        if may_change && state.is_current {
            backend.kept.may_have_changed(kind);
        }
        if may_change || !(state.is_current || state.is_fetching) {
            self.begin(pool, kind, Cause::Listed, cx);
        }
        // In the daemon, the others have waited for a client to show that its roots are known.
        for kind in ListKind::ALL {
            if !self.lists.contains_key(&(pool.key, kind)) {
                self.begin(pool, kind, Cause::NewChild, cx);
            }
        }
    }

    /// Fetches again the lists of a server whose roots have changed, and forgets those that are gone.
    pub fn adopt_plan(&mut self, old: &Plan, cx: &mut Cx) {
        let plan = cx.plan;
        self.lists
            .retain(|(key, _), state| state.is_fetching || plan.with_id(key.server).is_some());
        for job in self.requests.values_mut().filter(|job| served(job.pool, plan).is_none()) {
            job.deadline = job.deadline.min(cx.after(LAST_WAIT));
        }
        for new in plan.backends.iter().filter(|new| new.has_child()) {
            let was = old.with_id(new.id).map(|old| &old.kept);
            if was.is_some_and(|was| !was.is_on() || !was.has_lists_of(&new.kept)) {
                self.child_ready(PoolKey { server: new.id, tenant: Tenant::Everybody }, cx);
            }
        }
    }

    fn begin(&mut self, pool: PoolAddress, kind: ListKind, cause: Cause, cx: &mut Cx) {
        let Some(backend) = served(pool, cx.plan).filter(|it| it.kept.may_fetch(kind)) else {
            return;
        };
        let state = self.lists.entry((pool.key, kind)).or_default();
        state.is_current = false;
        if state.is_fetching {
            state.again = state.again.filter(|&other| other > cause).or(Some(cause));
            return;
        }
        state.notices = if cause == Cause::Notice { state.notices.saturating_add(1) } else { 0 };
        if state.is_harmful || state.notices > MAX_NOTICES {
            return;
        }
        state.is_fetching = true;
        let (backend, fetch) = (backend.clone(), Fetch::new(cx.new_id(), cx.now));
        let job = Job { backend, pool, kind, cause, fetch, first_result: None, deadline: cx.now };
        self.request(job, None, cx);
    }

    fn request(&mut self, mut job: Job, cursor: Option<Raw>, cx: &mut Cx) {
        let (id, params) = (cx.new_id(), Raw(b"{}").edit(&[("cursor", cursor.map(|it| it.0))]));
        let call = PoolCall::internal(id, job.kind.method(), &params);
        job.deadline = self.last_deadline.unwrap_or_else(|| cx.after(PAGE_WAIT));
        let Some(mut call) = call.filter(|_| job.deadline > cx.now) else {
            self.lists.remove(&(job.pool.key, job.kind));
            return;
        };
        call.client.profile = Some(own_profile(&job.backend.spec));
        cx.send_to_pool(job.pool, ToPool::IfRunning(call));
        self.requests.insert(id, job);
    }

    pub fn add_page(&mut self, id: CallId, reply: &Splice, cx: &mut Cx) {
        let Some(mut job) = self.requests.remove(&id) else { return };
        let (reply, (pool, kind)) = (reply.to_vec(), (job.pool, job.kind));
        let error = Raw(&reply).get("error").filter(|error| !error.is_null());
        let result = Raw(&reply).get("result").unwrap_or(Raw(b"{}"));
        let mut is_whole = error.is_some() && job.fetch.pages.may_be_whole();
        if error.is_none() && result.get(kind.member()).is_some_and(Raw::is_array) {
            job.first_result.get_or_insert_with(|| result.0.to_vec());
            match job.fetch.read(kind, &job.backend, result, cx.now) {
                Ok(Some(_)) if kind == ListKind::Resources => {}
                Ok(Some(cursor)) => return self.request(job, Some(cursor), cx),
                read => is_whole = read.is_ok(),
            }
        }
        let ours = error.and_then(jsonrpc::own_reason);
        let Some(state) = self.lists.get_mut(&(pool.key, kind)) else { return };
        let again = state.again.take();
        state.is_fetching = false;
        state.is_harmful = ours.is_some_and(Reason::is_child_failure);
        // Other roots or a restart may have come meanwhile. A server that was only removed, as the
        // daemon's are when their clients leave, will want the list when it comes back.
        let now = cx.plan.backend(job.backend.endpoint);
        let is_overtaken = again > Some(Cause::Listed)
            || now.is_some_and(|now| !now.kept.has_lists_of(&job.backend.kept));
        if let Some(info) = job.backend.kept.info().filter(|_| ours.is_none() && !is_overtaken) {
            state.is_current = true;
            let answer = if is_whole { job.list(&info) } else { job.refusal(error, &info) };
            job.finish(answer, cx);
        }
        if cx.plan.with_id(pool.key.server).is_none() {
            self.lists.remove(&(pool.key, kind));
        } else if let Some(again) = again {
            let owes_news = !state.is_current && job.cause == Cause::NewChild;
            let cause = if owes_news && again != Cause::Notice { job.cause } else { again };
            self.begin(pool, kind, cause, cx);
        }
    }

    /// standpipe is stopping, and waits only a moment for what is being fetched.
    pub fn drain(&mut self, cx: &mut Cx) {
        let last = *self.last_deadline.get_or_insert_with(|| cx.after(LAST_WAIT));
        self.requests.values_mut().for_each(|job| job.deadline = job.deadline.min(last));
    }

    pub fn expire(&mut self, cx: &mut Cx) {
        let late = self.requests.iter().filter(|(_, job)| cx.is_due(job.deadline));
        for (id, pool) in late.map(|(&id, job)| (id, job.pool)).collect::<Vec<_>>() {
            cx.send_to_pool(pool, ToPool::Cancel(id));
            let timeout = Fault::new(Reason::Timeout, "no reply").render(None);
            self.add_page(id, &Splice::new(&timeout), cx);
        }
    }

    #[cfg(test)]
    pub fn unfinished(&self) -> usize {
        self.requests.len()
    }
}

impl Job {
    /// All the pages as one. Resources may be private, so only their absence is kept.
    fn list(&self, info: &ServerInfo) -> Option<Answer> {
        let (first, pages) = (Raw(self.first_result.as_ref()?), &self.fetch.pages);
        if self.kind == ListKind::Resources && pages.entries() > 0 {
            return None;
        }
        if first.get("nextCursor").is_none_or(Raw::is_null) {
            return Some(Answer::new(info.revision, "result", first.0));
        }
        let items = jsonrpc::array(pages.items().map(|item| item.0));
        let ttl = self.fetch.ttl.map(|ttl| ttl.to_string().into_bytes());
        let changes = [
            (self.kind.member(), Some(&items[..])),
            ("nextCursor", None),
            ("ttlMs", ttl.as_deref()),
        ];
        Some(Answer::new(info.revision, "result", &first.edit(&changes)))
    }

    /// An error is kept if it says that the server has no such list.
    fn refusal(&self, error: Option<Raw>, info: &ServerInfo) -> Option<Answer> {
        let is_lacking =
            faults::has_code(error?, Reason::UnknownMethod) || !info.has(&[self.kind.capability()]);
        let error = error.filter(|_| is_lacking && self.first_result.is_none())?;
        Some(Answer::new(info.revision, "error", error.0))
    }

    fn finish(&self, answer: Option<Answer>, cx: &mut Cx) {
        let answer = answer.filter(|it| it.stored().len() <= self.backend.spec.max_message);
        let (differs, unsaved) = self.backend.kept.set_list(self.kind, answer, cx.now);
        cx.save(&self.backend.kept, unsaved);
        if self.cause == Cause::NewChild && (differs.from_kept || differs.from_held) {
            let (backend, pool) = (self.backend.clone(), self.pool.key);
            let notice = differs.from_held.then(|| self.kind.notice());
            let source = ListSource { backend, pool, session: None };
            cx.send_change(source, Change::Renewed(self.kind, notice));
        }
    }
}

/// The pool's server, if its lists are kept and it has children on that loop.
fn served(pool: PoolAddress, plan: &Plan) -> Option<&Arc<Backend>> {
    plan.with_id(pool.key.server).filter(|it| it.kept.is_on() && it.shard(pool.loop_id).is_some())
}
