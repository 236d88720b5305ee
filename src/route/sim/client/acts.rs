//! What clients do: come, call, answer, subscribe, cancel, impersonate and leave.
//! They choose what to send, and leave the sending to `Front`.

use super::front::Front;
use super::request::{Request, uri};
use crate::mcp::{Method, Revision, Transport};
use crate::route::sim::driver;
use crate::route::sim::ledger::Pipe;
use crate::route::sim::sabotage::Sabotage;
use crate::route::sim::setup::{self, CALLERS, pick};
use crate::route::sim::user::{User, answer_for};
use crate::route::sim::world::World;
use crate::route::{EndpointId, Handle, Sink};

/// Every capability that a question can need, and tasks.
const FULL: &str =
    r#"{"sampling":{},"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}}}"#;

/// The clients of a world, about to act.
pub struct Clients<'a> {
    world: &'a mut World,
}

impl<'a> Clients<'a> {
    pub fn new(world: &'a mut World) -> Clients<'a> {
        Clients { world }
    }

    fn front(&mut self) -> Front<'_> {
        Front::new(self.world)
    }

    /// `key` is the value of its `env-from-header` header.
    pub fn add_user(
        &mut self,
        (caller, key): (&'static str, Option<&'static str>),
        endpoint: EndpointId,
        transport: Transport,
        revision: Revision,
    ) -> usize {
        let user = self.world.users.len();
        let who = format!("{caller}, {key:?}, {endpoint:?}, {transport}, {revision}");
        self.world.say(format_args!("client {user}: {who}"), b"");
        self.world.ledger.owners.add_client(caller, key);
        let is_merged = self.world.sabotage == Some(Sabotage::MergeCallers);
        self.world.users.push(User {
            identity: setup::identity(if is_merged { CALLERS[0] } else { caller }, key),
            endpoint,
            transport,
            revision,
            capabilities: pick(
                &mut self.world.rng,
                &[FULL, FULL, FULL, r#"{"sampling":{}}"#, "{}"],
            ),
            session: None,
            stream: None,
            initialized: revision.is_modern(),
            gone: false,
            questions: Vec::new(),
            retries: Vec::new(),
            tasks: Vec::new(),
        });
        if transport != Transport::Http {
            let pipe = self.front().open_pipe(user, true);
            let opened =
                self.front().submit(pipe, None, |router, client| router.open_session(client));
            (self.world.users[user].gone, self.world.ledger.pipes[pipe].ended) =
                (opened.is_none(), opened.is_none());
            if let Some((id, session)) = opened {
                self.world.ledger.pipes[pipe].handle = Some(Handle::Stream(id));
                self.world.users[user].session = Some(session.to_string());
                self.world.users[user].stream = Some(pipe);
            }
        }
        user
    }

    /// A client that every server admits.
    pub fn newcomer(&mut self, endpoint: EndpointId) -> usize {
        self.add_user((CALLERS[0], Some("k1")), endpoint, Transport::Http, Revision::NEWEST_LEGACY)
    }

    /// One of at most `crowd` clients, or a new one from one of `callers`.
    fn some_user(&mut self, crowd: usize, callers: &[&'static str]) -> usize {
        let present: Vec<_> =
            (0..self.world.users.len()).filter(|&user| !self.world.users[user].gone).collect();
        present.get(self.world.rng.usize(..crowd)).copied().unwrap_or_else(|| {
            use Transport::*;
            let identity =
                (pick(&mut self.world.rng, callers), setup::any_key(&mut self.world.rng));
            let own =
                self.world.rng.choice(&self.world.plan.backends).map(|backend| backend.endpoint);
            let endpoint = own.filter(|_| !self.world.one_in(3)).unwrap_or(EndpointId::MERGED);
            let transport = pick(&mut self.world.rng, &[Http, Http, Http, Http, Sse, Stdio]);
            let revision = pick(&mut self.world.rng, Revision::ALL);
            let revision = if self.world.one_in(4) { Revision::MODERN } else { revision };
            self.add_user(identity, endpoint, transport, revision)
        })
    }

    fn waits(&self, user: usize) -> bool {
        self.world.ledger.calls.iter().any(|call| call.client == user && call.open)
    }

    pub fn some_user_lists(&mut self, crowd: usize, callers: &[&'static str]) {
        let user = self.some_user(crowd, callers);
        let User { gone, initialized, .. } = self.world.users[user];
        match self.world.rng.u8(..16) {
            _ if gone || !initialized && self.waits(user) => {}
            _ if !initialized => self.plain_call(user),
            0 => self.leave(user),
            1 => self.cancel(user),
            2 | 3 => self.front().call(user, Request::new(Method::ResourcesList, "", "")),
            4 => self.front().call(user, Request::new(Method::ToolsList, "", r#","cursor":"2""#)),
            _ => self.front().call(user, Request::new(Method::ToolsList, "", "")),
        }
    }

    pub fn some_user_acts(&mut self, crowd: usize, callers: &[&'static str]) {
        let user = self.some_user(crowd, callers);
        let User { gone, initialized, revision, ref questions, ref retries, .. } =
            self.world.users[user];
        let (asked, may_retry) = (!questions.is_empty(), !retries.is_empty());
        let has_task = !self.world.users[user].tasks.is_empty();
        match self.world.rng.u32(..100) {
            _ if gone => {}
            0..2 => self.leave(user),
            2..6 => self.hang_up(user),
            6..12 => self.cancel(user),
            _ if !initialized && self.waits(user) => {}
            _ if !initialized => self.plain_call(user),
            12..60 if asked => self.answer(user),
            12..60 if may_retry => self.retry(user),
            12..45 if has_task => self.ask_about_task(user),
            12..72 => self.plain_call(user),
            72..76 => self.impersonate(user),
            76..88 if revision.is_modern() => self.listen(user),
            _ if revision.is_modern() => self.other_call(user),
            76..81 => self.open_stream(user),
            81..88 => self.subscribe(user),
            88..93 => self.batch(user),
            _ => self.other_call(user),
        }
    }

    /// A tool call or, if the client has yet to send it, `initialize`.
    pub fn plain_call(&mut self, user: usize) {
        let padding = setup::padding(&self.world.plan.config, &mut self.world.rng);
        self.padded_call(user, Method::ToolsCall, if self.world.calm { 0 } else { padding });
    }

    pub fn padded_call(&mut self, user: usize, method: Method, padding: usize) {
        let request = match self.world.users[user].initialized {
            true => Request::named(self.world, user, method, padding),
            false => Request::initialize(self.world, user, padding),
        };
        self.front().call(user, request);
    }

    fn ask_about_task(&mut self, user: usize) {
        let Some(task) = self.world.rng.choice(&self.world.users[user].tasks).cloned() else {
            return;
        };
        let root = Some(self.world.ledger.calls[task.0].root);
        let request = Request { root, ..Request::about_task(self.world, task) };
        self.front().call(user, request);
    }

    fn other_call(&mut self, user: usize) {
        let request = Request::other(self.world, user);
        self.front().call(user, request);
    }

    fn batch(&mut self, user: usize) {
        let (pipe, first) = (self.front().pipe_for(user), self.world.ledger.calls.len());
        let parts = (0..self.world.rng.usize(1..4)).map(|_| {
            let request = match self.world.one_in(3) {
                true => Request::other(self.world, user),
                false => Request::named(self.world, user, Method::ToolsCall, 0),
            };
            self.front().compose(pipe, request, true)
        });
        let body = format!("[{}]", parts.collect::<Vec<_>>().join(","));
        self.front().send(pipe, first, body);
    }

    fn subscribe(&mut self, user: usize) {
        let uri = uri(self.world, user);
        if self.world.one_in(4) {
            return self.front().call(user, Request::new(Method::Unsubscribe, &uri, ""));
        }
        self.world.ledger.watched.insert((user, uri.clone()));
        self.front().call(user, Request::new(Method::Subscribe, &uri, ""));
    }

    fn listen(&mut self, user: usize) {
        let uri = uri(self.world, user);
        let filter = format!(
            r#","notifications":{{"toolsListChanged":true,"resourceSubscriptions":["{uri}"]}}"#
        );
        self.world.ledger.watched.insert((user, uri.clone()));
        self.front().call(user, Request::new(Method::Listen, &uri, &filter));
    }

    fn open_stream(&mut self, user: usize) {
        if let Some(pipe) = self.world.users[user].stream {
            if let Pipe { handle: Some(Handle::Stream(id)), loop_id, .. } =
                self.world.ledger.pipes[pipe]
                && self.world.users[user].transport == Transport::Stdio
                && self.world.one_in(3)
            {
                driver::on(self.world, loop_id, |router| router.input_closed(id));
            }
            return;
        }
        let pipe = self.front().open_pipe(user, true);
        self.world.say(format_args!("client {user}, sink {pipe} -> GET"), b"");
        match self.front().submit(pipe, None, |router, client| router.open_stream(client)) {
            Some(id) => self.world.ledger.pipes[pipe].handle = Some(Handle::Stream(id)),
            None => self.world.ledger.pipes[pipe].ended = true,
        }
    }

    fn answer(&mut self, user: usize) {
        let at = self.world.rng.usize(..self.world.users[user].questions.len());
        let (id, nonce) = self.world.users[user].questions[at];
        if !self.world.one_in(8) {
            self.world.users[user].questions.remove(at);
        }
        let outcome = match self.world.one_in(6) {
            true => r#""error":{"code":1,"message":"no"}"#.to_owned(),
            false => format!(r#""result":{}"#, answer_for(nonce)),
        };
        self.front().tell(user, &format!(r#""id":{id},{outcome}"#));
    }

    fn retry(&mut self, user: usize) {
        let at = self.world.rng.usize(..self.world.users[user].retries.len());
        let (nonce, more) = self.world.users[user].retries[at].clone();
        if !self.world.one_in(8) {
            self.world.users[user].retries.remove(at);
        }
        let call = &self.world.ledger.calls[nonce];
        let retry =
            Request { root: Some(call.root), ..Request::new(call.method, &call.name, &more) };
        self.world.ledger.note("retry");
        self.front().call(user, retry);
    }

    /// Answers another client's question, or retries another caller's call or asks about its task.
    fn impersonate(&mut self, user: usize) {
        let (own, others) = (&self.world.users[user], self.world.users.iter().enumerate());
        let mut others = others.filter(|&(other, _)| other != user).map(|(_, other)| other);
        if own.revision.is_modern() {
            let mut strangers = others.filter(|other| !other.identity.is(&own.identity));
            let task = strangers.clone().find_map(|other| other.tasks.last()).cloned();
            if let Some((nonce, more)) = strangers.find_map(|other| other.retries.last()) {
                let call = &self.world.ledger.calls[*nonce];
                let request = Request::new(call.method, &call.name, more);
                self.front().call(user, request);
            } else if let Some(task) = task {
                let request = Request::about_task(self.world, task);
                self.world.ledger.note("stolen task");
                self.front().call(user, request);
            }
        } else if let Some(&(id, _)) = others.find_map(|other| other.questions.last()) {
            let nonce =
                self.world.ledger.calls.iter().position(|call| call.client == user).unwrap_or(0);
            self.front().tell(user, &format!(r#""id":{id},"result":{}"#, answer_for(nonce)));
        }
    }

    /// The client of the newest call that is open stops waiting for it.
    pub fn some_user_gives_up(&mut self) {
        let call = self.world.ledger.calls.iter().rfind(|call| call.open && call.written);
        let Some(user) = call.map(|call| call.client) else { return };
        if self.world.rng.bool() { self.cancel(user) } else { self.hang_up(user) }
    }

    /// Cancels one of its calls, which may have ended.
    fn cancel(&mut self, user: usize) {
        let own = self.world.ledger.calls.iter().rev().filter(|call| call.client == user);
        let Some(id) = own.map(|call| call.id.clone()).nth(self.world.rng.usize(..3)) else {
            return;
        };
        let User { stream, revision, .. } = self.world.users[user];
        let certain = stream.is_some_and(|pipe| self.front().has_route(pipe));
        let takes_effect = certain || stream.is_none() && !revision.is_modern();
        let mut closed = Vec::new();
        for (nonce, call) in self.world.ledger.calls.iter_mut().enumerate() {
            if call.client == user
                && call.id == id
                && takes_effect
                && call.method != Method::Initialize
            {
                call.cancelled = true;
                // A stream has no way to show that a call ended, but no reply may follow.
                if certain && !call.batched && std::mem::take(&mut call.open) {
                    closed.push(nonce);
                }
            }
        }
        let method = Method::Cancelled;
        let members = format!(r#""method":"{method}","params":{{"requestId":{id}}}"#);
        // A session that is being ended takes no cancel, and its calls are still to be failed.
        if !self.front().tell(user, &members) {
            closed.into_iter().for_each(|nonce| self.world.ledger.calls[nonce].open = true);
        }
    }

    fn close(&mut self, pipe: usize) {
        let Pipe { client, loop_id, handle, .. } = self.world.ledger.pipes[pipe];
        self.world.say(format_args!("client {client} closes sink {pipe}"), b"");
        self.world.ledger.pipes[pipe].left = true;
        self.world.ledger.give_up(pipe);
        let Some(handle) = handle else { return };
        driver::on(self.world, loop_id, |router| router.client_left(handle, Sink(pipe as u64)));
    }

    fn open_pipes(&self, user: usize) -> Vec<usize> {
        let is_own = |pipe: &Pipe| pipe.client == user && pipe.is_open();
        (0..self.world.ledger.pipes.len())
            .filter(|&at| is_own(&self.world.ledger.pipes[at]))
            .collect()
    }

    /// Drops one of an HTTP client's connections.
    fn hang_up(&mut self, user: usize) {
        let pipe = self.world.rng.choice(self.open_pipes(user));
        pipe.filter(|_| self.world.users[user].stream.is_none()).inspect(|&pipe| self.close(pipe));
    }

    pub fn leave(&mut self, user: usize) {
        let User { gone, stream, ref session, .. } = self.world.users[user];
        if !gone && stream.is_none() && session.is_some() && self.world.one_in(3) {
            self.world.say(format_args!("client {user} -> DELETE"), b"");
            let pipe = self.front().open_pipe(user, false);
            self.world.ledger.pipes[pipe].ended = true;
            self.front().submit(pipe, None, |router, client| router.delete_session(client));
        }
        self.world.users[user].gone = true;
        self.open_pipes(user).into_iter().for_each(|pipe| self.close(pipe));
    }
}
