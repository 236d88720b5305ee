//! How a client's message gets to a router, on every transport. Each request is entered in the
//! ledger before a router sees it.

use super::request::Request;
use crate::mcp::{Fault, Method, Transport};
use crate::route::sim::driver;
use crate::route::sim::ledger::{Call, Pipe, progress_token};
use crate::route::sim::user::User;
use crate::route::sim::world::World;
use crate::route::{Accepted, Client, McpHeaders, Routing, Sink, session_id};
use crate::wire::OwnedMessage;

/// What a front is to the real routers: it brings them the messages of clients.
pub struct Front<'a> {
    world: &'a mut World,
}

impl<'a> Front<'a> {
    pub fn new(world: &'a mut World) -> Front<'a> {
        Front { world }
    }

    /// A new exchange or stream, on the loop that the reactor would move its connection to.
    pub fn open_pipe(&mut self, user: usize, is_stream: bool) -> usize {
        let loops = self.world.routers.len();
        let loop_id = match &self.world.users[user].session {
            Some(id) => session_id::loop_of(id.as_bytes(), loops),
            None => self.world.rng.usize(..loops),
        };
        let pipe =
            Pipe { client: user, loop_id, handle: None, is_stream, left: false, ended: false };
        self.world.ledger.pipes.push(pipe);
        self.world.ledger.pipes.len() - 1
    }

    /// Where the reply to the client's next message goes.
    pub fn pipe_for(&mut self, user: usize) -> usize {
        self.world.users[user].stream.unwrap_or_else(|| self.open_pipe(user, false))
    }

    /// A front finds its route in the plan of its own loop.
    pub fn has_route(&self, pipe: usize) -> bool {
        let Pipe { client, loop_id, .. } = self.world.ledger.pipes[pipe];
        let User { endpoint, transport, .. } = self.world.users[client];
        let backend = self.world.routers[loop_id].plan().backend(endpoint);
        endpoint.is_merged() || transport == Transport::Stdio || backend.is_some()
    }

    /// Gives the pipe's router an event from its client. `call` is what the headers mirror.
    pub fn submit<T>(
        &mut self,
        pipe: usize,
        call: Option<usize>,
        event: impl FnOnce(&mut Routing, &Client) -> Result<T, Fault>,
    ) -> Option<T> {
        let Pipe { client: user, loop_id, .. } = self.world.ledger.pipes[pipe];
        let User { endpoint, transport, revision, .. } = self.world.users[user];
        let (identity, session) =
            (self.world.users[user].identity.clone(), self.world.users[user].session.clone());
        let call = call.map(|call| {
            (self.world.ledger.calls[call].method, self.world.ledger.calls[call].name.clone())
        });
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
            address: None,
            head: None,
            session: session.as_deref().map(str::as_bytes),
            sink: Sink(pipe as u64),
            streams: transport != Transport::Http || !self.world.one_in(12),
            headers: (transport == Transport::Http).then_some(headers),
        };
        if !self.has_route(pipe) || !self.world.routers[loop_id].plan().knows(endpoint) {
            return None;
        }
        let outcome = driver::on(self.world, loop_id, |router| event(router, &client));
        let say =
            |fault: &Fault| self.world.say(format_args!("refused:"), fault.message.as_bytes());
        outcome.inspect_err(say).ok()
    }

    /// Sends a message, which holds the calls from nonce `first` on.
    pub fn send(&mut self, pipe: usize, first: usize, body: String) -> bool {
        let user = self.world.ledger.pipes[pipe].client;
        self.world.say(format_args!("client {user}, sink {pipe} ->"), body.as_bytes());
        let message = OwnedMessage::scan(body.into_bytes()).unwrap();
        let call = (first < self.world.ledger.calls.len()).then_some(first);
        let accepted = self
            .submit(pipe, call, |router, client| router.client_message(client, message.message()));
        let pipe = &mut self.world.ledger.pipes[pipe];
        let is_accepted = accepted.is_some();
        match accepted {
            Some(Accepted::Pending(_)) if pipe.is_stream => {}
            Some(Accepted::Pending(handle)) => pipe.handle = Some(handle),
            Some(Accepted::Done) if call.is_some() => panic!("a call was taken for a notification"),
            _ => {
                pipe.ended |= !pipe.is_stream;
                self.world.ledger.calls[first..].iter_mut().for_each(|call| call.open = false);
            }
        }
        is_accepted
    }

    /// Enters a request in the ledger, and gives its text.
    pub fn compose(&mut self, pipe: usize, request: Request, batched: bool) -> String {
        let (nonce, user) = (self.world.ledger.calls.len(), self.world.ledger.pipes[pipe].client);
        let User { revision, capabilities, .. } = self.world.users[user];
        let Request { method, name, more, root, task } = request;
        // Ids collide, between clients and within one, and with the router's own.
        let id = match batched || self.world.one_in(3) {
            true => format!(r#""n{nonce}""#),
            false => self.world.rng.u8(1..6).to_string(),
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
        let key = if task.is_some() { "taskId" } else { key };
        let named = match method.may_ask() || task.is_some() {
            true => format!(r#","{key}":"{name}","arguments":{{"n":"~{nonce}~"}}"#),
            false if method.is_list() => String::new(),
            false => format!(r#","{key}":"{name}""#),
        };
        let text = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{"_meta":{{{meta}}}{named}{more}}}}}"#
        );
        let barred = self.is_barred(pipe, method, &name);
        self.world.ledger.calls.push(Call {
            client: user,
            pipe,
            id,
            method,
            name,
            root,
            task,
            sent: self.world.now,
            bytes: text.len(),
            modern: revision.is_modern(),
            batched,
            open: true,
            cancelled: false,
            succeeded: false,
            written: false,
            barred,
        });
        text
    }

    /// Whether the newest plan, which the pipe's loop has, refuses this call on a server's own route.
    fn is_barred(&self, pipe: usize, method: Method, name: &str) -> bool {
        let World { plan, routers, users, ledger, .. } = &*self.world;
        let Pipe { client, loop_id, .. } = ledger.pipes[pipe];
        let Some(backend) = plan.backend(users[client].endpoint) else { return false };
        let (server, caller) = (&backend.spec, users[client].identity.caller.name());
        routers[loop_id].plan().generation == plan.generation
            && (server.allow_callers.as_ref().is_some_and(|all| all.iter().all(|it| it != caller))
                || method == Method::ToolsCall && server.tools.deny.iter().any(|it| it == name))
    }

    pub fn call(&mut self, user: usize, request: Request) {
        let (pipe, first) = (self.pipe_for(user), self.world.ledger.calls.len());
        let body = self.compose(pipe, request, false);
        self.send(pipe, first, body);
    }

    /// Sends an answer or a notification.
    pub fn tell(&mut self, user: usize, members: &str) -> bool {
        let pipe = self.pipe_for(user);
        self.send(pipe, self.world.ledger.calls.len(), format!(r#"{{"jsonrpc":"2.0",{members}}}"#))
    }
}
