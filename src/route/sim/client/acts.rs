//! What clients do: come, call, answer, subscribe, cancel, impersonate and leave.

use super::{Request, User, answer_for};
use crate::mcp::{Method, Revision, Transport};
use crate::route::sim::ledger::Pipe;
use crate::route::sim::setup::{self, NAMES, pick};
use crate::route::sim::world::World;
use crate::route::{EndpointId, Handle, Identity, Sink};

/// Every capability that a question can need.
const FULL: &str = r#"{"sampling":{},"elicitation":{}}"#;

fn request(method: Method, name: &str, more: &str) -> Request {
    Request { method, name: name.to_owned(), more: more.to_owned(), root: None }
}

impl World {
    fn add_user(
        &mut self,
        identity: Identity,
        endpoint: EndpointId,
        transport: Transport,
        revision: Revision,
    ) -> usize {
        let user = self.users.len();
        self.say(format_args!("client {user}: {endpoint:?}, {transport}, {revision}"), b"");
        self.ledger.keys.push(identity.credentials.as_ref().map(|sent| sent[0].1.clone()));
        self.users.push(User {
            identity,
            endpoint,
            transport,
            revision,
            capabilities: pick(&mut self.rng, &[FULL, FULL, FULL, r#"{"sampling":{}}"#, "{}"]),
            session: None,
            stream: None,
            initialized: revision.is_modern(),
            gone: false,
            questions: Vec::new(),
            retries: Vec::new(),
        });
        if transport != Transport::Http {
            let pipe = self.open_pipe(user, true);
            let opened = self.front(pipe, None, |router, client| router.open_session(client));
            (self.users[user].gone, self.ledger.pipes[pipe].ended) =
                (opened.is_none(), opened.is_none());
            if let Some((id, session)) = opened {
                self.ledger.pipes[pipe].handle = Some(Handle::Stream(id));
                self.users[user].session = Some(session.to_string());
                self.users[user].stream = Some(pipe);
            }
        }
        user
    }

    /// A client that every server admits.
    pub fn newcomer(&mut self, endpoint: EndpointId) -> usize {
        let identity = setup::identity("ada", Some("k1"));
        self.add_user(identity, endpoint, Transport::Http, Revision::NEWEST_LEGACY)
    }

    pub fn some_user_acts(&mut self, crowd: usize) {
        let present: Vec<_> =
            (0..self.users.len()).filter(|&user| !self.users[user].gone).collect();
        let user = present.get(self.rng.usize(..crowd)).copied().unwrap_or_else(|| {
            use Transport::*;
            let identity = setup::any_identity(&mut self.rng);
            let own = self.rng.choice(&self.plan.backends).map(|backend| backend.endpoint);
            let endpoint = own.filter(|_| !self.one_in(3)).unwrap_or(EndpointId::MERGED);
            let transport = pick(&mut self.rng, &[Http, Http, Http, Http, Sse, Stdio]);
            let revision = pick(&mut self.rng, Revision::ALL);
            let revision = if self.one_in(4) { Revision::MODERN } else { revision };
            self.add_user(identity, endpoint, transport, revision)
        });
        let User { gone, initialized, revision, ref questions, ref retries, .. } = self.users[user];
        let (asked, may_retry) = (!questions.is_empty(), !retries.is_empty());
        let waits = self.ledger.calls.iter().any(|call| call.client == user && call.open);
        match self.rng.u32(..100) {
            _ if gone => {}
            0..2 => self.leave(user),
            2..6 => self.hang_up(user),
            6..12 => self.cancel(user),
            _ if !initialized && waits => {}
            _ if !initialized => self.plain_call(user),
            12..60 if asked => self.answer(user),
            12..60 if may_retry => self.retry(user),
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

    /// The name of a server behind the client's endpoint, or of one that may have been.
    fn server_name(&mut self, user: usize) -> String {
        match self.users[user].endpoint {
            EndpointId::MERGED => {
                self.rng.choice(&self.plan.backends).map_or(NAMES[0], |s| &s.spec.name).to_owned()
            }
            endpoint => self.plan.slug(endpoint).to_owned(),
        }
    }

    fn tool(&mut self, user: usize) -> String {
        let is_merged = self.users[user].endpoint.is_merged();
        if is_merged { format!("{}__t", self.server_name(user)) } else { "t".into() }
    }

    fn uri(&mut self, user: usize) -> String {
        format!("{}://{}", self.server_name(user), self.rng.u8(..2))
    }

    /// A tool call or, if the client has yet to send it, `initialize`.
    pub fn plain_call(&mut self, user: usize) {
        let User { initialized, revision, capabilities, .. } = self.users[user];
        let params = format!(r#","protocolVersion":"{revision}","capabilities":{capabilities}"#);
        let request = match initialized {
            true => request(Method::ToolsCall, &self.tool(user), ""),
            false => request(Method::Initialize, "", &params),
        };
        self.call(user, request);
    }

    fn other_request(&mut self, user: usize) -> Request {
        match self.rng.u8(..8) {
            0 | 1 => request(Method::ToolsList, "", ""),
            2 => request(Method::ResourcesList, "", ""),
            3 => request(Method::ResourcesRead, &self.uri(user), ""),
            4 => request(Method::PromptsGet, &self.tool(user), ""),
            5 => request(Method::ToolsCall, "a__missing", ""),
            _ if self.users[user].revision.is_modern() => request(Method::Discover, "", ""),
            6 => request(Method::SetLevel, "", r#","level":"info""#),
            _ => request(Method::Ping, "", ""),
        }
    }

    fn other_call(&mut self, user: usize) {
        let request = self.other_request(user);
        self.call(user, request);
    }

    fn batch(&mut self, user: usize) {
        let (pipe, first) = (self.pipe_for(user), self.ledger.calls.len());
        let parts = (0..self.rng.usize(1..4)).map(|_| {
            let request = match self.one_in(3) {
                true => self.other_request(user),
                false => request(Method::ToolsCall, &self.tool(user), ""),
            };
            self.compose(pipe, request, true)
        });
        let body = format!("[{}]", parts.collect::<Vec<_>>().join(","));
        self.send(pipe, first, body);
    }

    fn subscribe(&mut self, user: usize) {
        let uri = self.uri(user);
        if self.one_in(4) {
            return self.call(user, request(Method::Unsubscribe, &uri, ""));
        }
        self.ledger.watched.insert((user, uri.clone()));
        self.call(user, request(Method::Subscribe, &uri, ""));
    }

    fn listen(&mut self, user: usize) {
        let uri = self.uri(user);
        let filter = format!(
            r#","notifications":{{"toolsListChanged":true,"resourceSubscriptions":["{uri}"]}}"#
        );
        self.ledger.watched.insert((user, uri.clone()));
        self.call(user, request(Method::Listen, &uri, &filter));
    }

    fn open_stream(&mut self, user: usize) {
        if let Some(pipe) = self.users[user].stream {
            if let Pipe { handle: Some(Handle::Stream(id)), loop_id, .. } = self.ledger.pipes[pipe]
                && self.users[user].transport == Transport::Stdio
                && self.one_in(3)
            {
                self.on(loop_id, |router| router.input_closed(id));
            }
            return;
        }
        let pipe = self.open_pipe(user, true);
        self.say(format_args!("client {user}, sink {pipe} -> GET"), b"");
        match self.front(pipe, None, |router, client| router.open_stream(client)) {
            Some(id) => self.ledger.pipes[pipe].handle = Some(Handle::Stream(id)),
            None => self.ledger.pipes[pipe].ended = true,
        }
    }

    fn answer(&mut self, user: usize) {
        let at = self.rng.usize(..self.users[user].questions.len());
        let (id, nonce) = self.users[user].questions[at];
        if !self.one_in(8) {
            self.users[user].questions.remove(at);
        }
        let outcome = match self.one_in(6) {
            true => r#""error":{"code":1,"message":"no"}"#.to_owned(),
            false => format!(r#""result":{}"#, answer_for(nonce)),
        };
        self.tell(user, &format!(r#""id":{id},{outcome}"#));
    }

    fn retry(&mut self, user: usize) {
        let at = self.rng.usize(..self.users[user].retries.len());
        let (nonce, more) = self.users[user].retries[at].clone();
        if !self.one_in(8) {
            self.users[user].retries.remove(at);
        }
        let call = &self.ledger.calls[nonce];
        let retry = Request { root: Some(call.root), ..request(call.method, &call.name, &more) };
        self.ledger.note("retry");
        self.call(user, retry);
    }

    /// Answers another client's question, or retries another caller's call.
    fn impersonate(&mut self, user: usize) {
        let (own, others) = (&self.users[user], self.users.iter().enumerate());
        let mut others = others.filter(|&(other, _)| other != user).map(|(_, other)| other);
        if own.revision.is_modern() {
            let mut strangers = others.filter(|other| !other.identity.is(&own.identity));
            if let Some((nonce, more)) = strangers.find_map(|other| other.retries.last()) {
                let call = &self.ledger.calls[*nonce];
                self.call(user, request(call.method, &call.name, more));
            }
        } else if let Some(&(id, _)) = others.find_map(|other| other.questions.last()) {
            let nonce = self.ledger.calls.iter().position(|call| call.client == user).unwrap_or(0);
            self.tell(user, &format!(r#""id":{id},"result":{}"#, answer_for(nonce)));
        }
    }

    /// Cancels one of its calls, which may have ended.
    fn cancel(&mut self, user: usize) {
        let own = self.ledger.calls.iter().rev().filter(|call| call.client == user);
        let Some(id) = own.map(|call| call.id.clone()).nth(self.rng.usize(..3)) else { return };
        let User { stream, revision, .. } = self.users[user];
        let certain = stream.is_some_and(|pipe| self.has_route(pipe));
        let takes_effect = certain || stream.is_none() && !revision.is_modern();
        for call in self.ledger.calls.iter_mut().filter(|c| c.client == user && c.id == id) {
            if takes_effect && call.method != Method::Initialize {
                call.cancelled = true;
                // A stream has no way to show that a call ended, but no reply may follow.
                call.open &= call.batched || !certain;
            }
        }
        let method = Method::Cancelled;
        self.tell(user, &format!(r#""method":"{method}","params":{{"requestId":{id}}}"#));
    }

    fn close(&mut self, pipe: usize) {
        let Pipe { client, loop_id, handle, .. } = self.ledger.pipes[pipe];
        self.say(format_args!("client {client} closes sink {pipe}"), b"");
        self.ledger.pipes[pipe].left = true;
        self.ledger.give_up(pipe);
        let Some(handle) = handle else { return };
        self.on(loop_id, |router| router.client_left(handle, Sink(pipe as u64)));
    }

    fn open_pipes(&self, user: usize) -> Vec<usize> {
        let is_own = |pipe: &Pipe| pipe.client == user && pipe.is_open();
        (0..self.ledger.pipes.len()).filter(|&at| is_own(&self.ledger.pipes[at])).collect()
    }

    /// Drops one of an HTTP client's connections.
    fn hang_up(&mut self, user: usize) {
        let pipe = self.rng.choice(self.open_pipes(user));
        pipe.filter(|_| self.users[user].stream.is_none()).inspect(|&pipe| self.close(pipe));
    }

    pub fn leave(&mut self, user: usize) {
        let User { gone, stream, ref session, .. } = self.users[user];
        if !gone && stream.is_none() && session.is_some() && self.one_in(3) {
            self.say(format_args!("client {user} -> DELETE"), b"");
            let pipe = self.open_pipe(user, false);
            self.ledger.pipes[pipe].ended = true;
            self.front(pipe, None, |router, client| router.delete_session(client));
        }
        self.users[user].gone = true;
        self.open_pipes(user).into_iter().for_each(|pipe| self.close(pipe));
    }
}
