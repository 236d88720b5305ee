//! Clients of either era on every transport: how one sends, and what it does with what it gets.

mod acts;

use super::ledger::{Call, Invariant, Pipe, nonces, progress_token};
use super::world::{Sent, World};
use crate::config::Mode;
use crate::mcp::{Fault, Method, Revision, Transport};
use crate::route::{Accepted, Client, EndpointId, Identity, McpHeaders, Routing, Sink, session_id};
use crate::wire::{Field, OwnedMessage, Raw};

/// One client, for the life of at most one session.
pub struct User {
    identity: Identity,
    pub endpoint: EndpointId,
    transport: Transport,
    revision: Revision,
    capabilities: &'static str,
    session: Option<String>,
    /// The one stream of an `sse` or `stdio` client.
    stream: Option<usize>,
    initialized: bool,
    gone: bool,
    /// The id and nonce of each question that it has not answered.
    questions: Vec<(u64, usize)>,
    /// Calls that came back for input, each with the members of its retry.
    retries: Vec<(usize, String)>,
}

/// What a request is, less its id and nonce.
struct Request {
    method: Method,
    /// Its tool, prompt or resource.
    name: String,
    /// Further members of `params`, each with a comma before it.
    more: String,
    root: Option<usize>,
}

fn answer_for(nonce: usize) -> String {
    format!(r#"{{"action":"accept","for":"~{nonce}~"}}"#)
}

impl World {
    /// A new exchange or stream, on the loop that the reactor would move its connection to.
    fn open_pipe(&mut self, user: usize, is_stream: bool) -> usize {
        let loops = self.routers.len();
        let loop_id = match &self.users[user].session {
            Some(id) => session_id::loop_of(id.as_bytes(), loops),
            None => self.rng.usize(..loops),
        };
        let pipe =
            Pipe { client: user, loop_id, handle: None, is_stream, left: false, ended: false };
        self.ledger.pipes.push(pipe);
        self.ledger.pipes.len() - 1
    }

    /// Where the reply to the client's next message goes.
    fn pipe_for(&mut self, user: usize) -> usize {
        self.users[user].stream.unwrap_or_else(|| self.open_pipe(user, false))
    }

    /// A front finds its route in the plan of its own loop.
    fn has_route(&self, pipe: usize) -> bool {
        let Pipe { client, loop_id, .. } = self.ledger.pipes[pipe];
        let User { endpoint, transport, .. } = self.users[client];
        let backend = self.routers[loop_id].plan().backend(endpoint);
        endpoint.is_merged() || transport == Transport::Stdio || backend.is_some()
    }

    /// Gives the pipe's router an event from its client. `call` is what the headers mirror.
    fn front<T>(
        &mut self,
        pipe: usize,
        call: Option<usize>,
        event: impl FnOnce(&mut Routing, &Client) -> Result<T, Fault>,
    ) -> Option<T> {
        let Pipe { client: user, loop_id, .. } = self.ledger.pipes[pipe];
        let User { endpoint, transport, revision, .. } = self.users[user];
        let (identity, session) =
            (self.users[user].identity.clone(), self.users[user].session.clone());
        let call =
            call.map(|call| (self.ledger.calls[call].method, self.ledger.calls[call].name.clone()));
        let headers = McpHeaders {
            version: Some(revision.as_str().as_bytes()),
            method: call.as_ref().map(|(method, _)| method.as_str().as_bytes()),
            name: call.as_ref().map(|(_, name)| name.as_bytes()),
            params: &Vec::new,
        };
        let client = Client {
            endpoint,
            transport,
            identity: &identity,
            session: session.as_deref().map(str::as_bytes),
            sink: Sink(pipe as u64),
            streams: transport != Transport::Http || !self.one_in(12),
            headers: (transport == Transport::Http).then_some(headers),
        };
        if !self.has_route(pipe) || !self.routers[loop_id].plan().knows(endpoint) {
            return None;
        }
        let outcome = self.on(loop_id, |router| event(router, &client));
        let say = |fault: &Fault| self.say(format_args!("refused:"), fault.message.as_bytes());
        outcome.inspect_err(say).ok()
    }

    /// Sends a message, which holds the calls from nonce `first` on.
    fn send(&mut self, pipe: usize, first: usize, body: String) {
        let user = self.ledger.pipes[pipe].client;
        self.say(format_args!("client {user}, sink {pipe} ->"), body.as_bytes());
        let message = OwnedMessage::scan(body.into_bytes()).unwrap();
        let call = (first < self.ledger.calls.len()).then_some(first);
        let accepted = self
            .front(pipe, call, |router, client| router.client_message(client, message.message()));
        let pipe = &mut self.ledger.pipes[pipe];
        match accepted {
            Some(Accepted::Pending(_)) if pipe.is_stream => {}
            Some(Accepted::Pending(handle)) => pipe.handle = Some(handle),
            Some(Accepted::Done) if call.is_some() => panic!("a call was taken for a notification"),
            _ => {
                pipe.ended |= !pipe.is_stream;
                self.ledger.calls[first..].iter_mut().for_each(|call| call.open = false);
            }
        }
    }

    /// Enters a request in the ledger, and gives its text.
    fn compose(&mut self, pipe: usize, request: Request, batched: bool) -> String {
        let (nonce, user) = (self.ledger.calls.len(), self.ledger.pipes[pipe].client);
        let User { revision, capabilities, .. } = self.users[user];
        let Request { method, name, more, root } = request;
        // Ids collide, between clients and within one, and with the router's own.
        let id = match batched || self.one_in(3) {
            true => format!(r#""n{nonce}""#),
            false => self.rng.u8(1..6).to_string(),
        };
        let root = root.unwrap_or(nonce);
        let mut meta = format!(r#""progressToken":{}"#, progress_token(root));
        if revision.is_modern() {
            let key = "io.modelcontextprotocol";
            meta += &format!(
                r#","{key}/protocolVersion":"{revision}","{key}/clientCapabilities":{capabilities},"{key}/logLevel":"info""#
            );
        }
        let key = if name.contains(':') { "uri" } else { "name" };
        let named = match method.may_ask() {
            true => format!(r#","{key}":"{name}","arguments":{{"n":"~{nonce}~"}}"#),
            false => format!(r#","{key}":"{name}""#),
        };
        let text = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{"_meta":{{{meta}}}{named}{more}}}}}"#
        );
        self.ledger.calls.push(Call {
            client: user,
            pipe,
            id,
            method,
            name,
            root,
            modern: revision.is_modern(),
            batched,
            open: true,
            cancelled: false,
            succeeded: false,
        });
        text
    }

    fn call(&mut self, user: usize, request: Request) {
        let (pipe, first) = (self.pipe_for(user), self.ledger.calls.len());
        let body = self.compose(pipe, request, false);
        self.send(pipe, first, body);
    }

    /// Sends an answer or a notification.
    fn tell(&mut self, user: usize, members: &str) {
        let pipe = self.pipe_for(user);
        self.send(pipe, self.ledger.calls.len(), format!(r#"{{"jsonrpc":"2.0",{members}}}"#));
    }

    pub fn receive(&mut self, pipe: usize, sent: Sent) {
        let Pipe { client: user, is_stream, .. } = self.ledger.pipes[pipe];
        let body = match &sent {
            Sent::Reply(body, _) | Sent::Event(body) => &body[..],
            Sent::End => b"the end",
        };
        self.say(format_args!("client {user}, sink {pipe} <-"), body);
        self.ledger.delivered(pipe, body);
        match sent {
            Sent::Reply(body, session) => {
                let Some(reply) = self.scan(body) else { return };
                let reply = Raw(reply.message().bytes);
                if reply.is_array() {
                    self.ledger.note("batch");
                    reply.elements().for_each(|reply| self.take_reply(pipe, reply));
                } else {
                    self.take_reply(pipe, reply);
                }
                if !is_stream {
                    self.users[user].session = self.users[user].session.take().or(session);
                    self.ledger.ended(pipe);
                }
            }
            Sent::Event(body) => {
                let Some(event) = self.scan(body) else { return };
                let event = event.message();
                self.ledger.event(pipe, event);
                let id = event.get(Field::Id).and_then(Raw::as_u64);
                self.users[user].questions.extend(id.zip(nonces(event.bytes).next()));
            }
            Sent::End => {
                self.users[user].gone |= self.users[user].stream.is_some();
                self.ledger.ended(pipe);
            }
        }
    }

    fn take_reply(&mut self, pipe: usize, reply: Raw) {
        let message = reply.get("error").and_then(|error| error.get("message")?.text());
        let denied = message.as_ref().and_then(|message| {
            self.plan.named(message.strip_prefix("unknown tool: ")?.strip_suffix("__t")?)
        });
        let User { identity, revision, .. } = &self.users[self.ledger.pipes[pipe].client];
        let wronged = denied.filter(|_| self.plan.generation == 1).is_some_and(|backend| {
            backend.admits(&identity.caller)
                && backend.missing_header(&identity.credentials).is_none()
                && (backend.spec.mode == Mode::Shared || !revision.is_modern())
        });
        self.ledger.check(!wronged, Invariant::Recovers, "a real tool was denied", reply.0);
        let Some(nonce) = self.ledger.replied(pipe, reply) else { return };
        let Some(result) = reply.get("result") else { return };
        let user = &mut self.users[self.ledger.calls[nonce].client];
        user.initialized = true;
        let Some(state) = result.get("requestState") else { return };
        let asked = result.get("inputRequests").into_iter().flat_map(Raw::members);
        let answers = asked.filter(|_| self.rng.u8(..8) > 0).filter_map(|(key, question)| {
            Some(format!(r#""{}":{}"#, key.text()?, answer_for(nonces(question.0).next()?)))
        });
        let answers = answers.collect::<Vec<_>>().join(",");
        let state = state.text().unwrap_or_default();
        let members = format!(r#","requestState":"{state}","inputResponses":{{{answers}}}"#);
        user.retries.push((nonce, members));
        self.ledger.note("input_required");
    }
}
