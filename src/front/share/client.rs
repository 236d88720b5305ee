//! One client of the daemon. Its lines wait here while it is not known which server they are for,
//! and otherwise go to its session. Answers and pings never wait.

use std::collections::VecDeque;
use std::time::Instant;

use super::profile::Profile;
use super::roots::Roots;
use crate::config::{Scope, Server, ShareRequest};
use crate::front::gateway::Gateway;
use crate::front::message::request_id;
use crate::front::stdio::{CallKey, Line, Permit, Session, write_event};
use crate::mcp::{Fault, Method, Reason, jsonrpc};
use crate::route::{Backend, EndpointId, Sink};
use crate::wire::link::OWN_ID;
use crate::wire::{Field, Message, OwnedMessage, Raw};

pub struct Client {
    request: ShareRequest,
    sink: Sink,
    max_started: usize,
    profile: Option<Profile>,
    roots: Roots,
    /// There is none until it has had a server.
    session: Option<Session>,
    held: VecDeque<(Line, Permit)>,
    /// The servers that the daemon has yet to be asked for, and how many it has yet to give.
    wanted: Vec<Server>,
    unplaced: usize,
    /// The `initialize` or `server/discover` that has had no reply.
    handshake: Option<CallKey>,
    has_probed: bool,
    has_listed: bool,
    is_input_closed: bool,
}

/// What is done with the first of the held lines.
enum Step {
    Wait,
    /// It is looked at again at once.
    Again,
    Pass,
    Drop,
    Reply(Vec<u8>),
    /// It is looked at again in this form.
    Replace(OwnedMessage),
}

impl Client {
    /// The requests in flight may have `max_started` bytes in all.
    pub fn new(request: ShareRequest, sink: Sink, max_started: usize) -> Client {
        let (profile, roots, session, held, wanted, unplaced, handshake) = Default::default();
        Client {
            request,
            sink,
            max_started,
            profile,
            roots,
            session,
            held,
            wanted,
            unplaced,
            handshake,
            has_probed: false,
            has_listed: false,
            is_input_closed: false,
        }
    }

    pub fn request(&self) -> &ShareRequest {
        &self.request
    }

    pub fn session(&mut self) -> Option<&mut Session> {
        self.session.as_mut()
    }

    /// Whether this is its server. One that it has joined only for a handshake has other roots.
    pub fn belongs_to(&self, server: &Backend) -> bool {
        let has_its_roots = |roots| self.roots.answer().is_some_and(|own| own == roots);
        self.session.as_ref().is_some_and(|session| session.endpoint() == server.endpoint)
            && (self.request.scope == Scope::Session
                || server.spec.roots().is_none_or(has_its_roots))
    }

    /// Whether every line that it has sent has been dealt with, and every call has ended.
    pub fn is_idle(&self) -> bool {
        self.held.is_empty()
            && self.unplaced == 0
            && self.session.as_ref().is_none_or(Session::is_idle)
    }

    /// When [`Client::advance`] must be called, though nothing has happened.
    pub fn deadline(&self) -> Option<Instant> {
        self.roots.deadline()
    }

    /// The servers to ask the daemon for. [`Client::place`] must follow for each, in order.
    pub fn take_wanted(&mut self) -> Vec<Server> {
        std::mem::take(&mut self.wanted)
    }

    pub fn place(&mut self, server: EndpointId, gateway: &mut Gateway) -> Result<(), Fault> {
        self.unplaced -= 1;
        match &mut self.session {
            Some(session) => session.move_to(server, self.has_listed, gateway),
            None => {
                self.session = Some(Session::open(server, self.sink, self.max_started, gateway)?)
            }
        }
        Ok(())
    }

    /// A line of its stdin. [`Client::advance`] must follow.
    pub fn receive(&mut self, line: Line, permit: Permit, gateway: &mut Gateway) {
        let message = line.as_ref().ok().map(OwnedMessage::message);
        if let Some(differ) = message.and_then(|message| self.roots.take_answer(message)) {
            return if differ {
                self.want_server()
            };
        }
        let goes_ahead = message.is_some_and(|message| match jsonrpc::method_of(message) {
            Some(Method::Ping) => !self.held.is_empty() || self.is_waiting(),
            Some(_) => false,
            None => !message.fields.batch,
        });
        match &mut self.session {
            Some(session) if goes_ahead => session.receive(line, permit, true, gateway),
            _ => self.held.push_back((line, permit)),
        }
    }

    pub fn call_ended(&mut self, call: CallKey) {
        self.handshake.take_if(|handshake| *handshake == call);
        self.session.iter_mut().for_each(|session| session.call_ended(call));
    }

    pub fn close_input(&mut self) {
        self.is_input_closed = true;
    }

    /// It has gone, so its calls are cancelled.
    pub fn end(self, gateway: &mut Gateway) {
        self.session.into_iter().for_each(|session| session.end(gateway));
    }

    fn is_waiting(&self) -> bool {
        self.unplaced > 0 || self.roots.deadline().is_some()
    }

    /// Deals with the next line whose turn has come, and returns its length. Unless `may_reply`,
    /// its session keeps one that would add to the output.
    pub fn advance(&mut self, may_reply: bool, gateway: &mut Gateway) -> Option<usize> {
        if self.deadline().is_some_and(|at| at <= gateway.now || self.is_input_closed) {
            self.go_without_roots();
        }
        if let Some(bytes) = self.advance_held(may_reply, gateway) {
            return Some(bytes);
        }
        let session = self.session.as_mut()?;
        if self.is_input_closed {
            session.input_closed(gateway);
        }
        if may_reply { session.start_next(gateway) } else { None }
    }

    fn advance_held(&mut self, may_reply: bool, gateway: &mut Gateway) -> Option<usize> {
        if self.is_waiting() {
            return None;
        }
        let (line, permit) = self.held.pop_front()?;
        let step = match &line {
            Ok(line) => self.prepare(line.message(), &permit, gateway),
            Err(_) if self.session.is_some() => Step::Pass,
            Err(error) => Step::Reply(error.clone()),
        };
        let bytes = permit.bytes();
        match step {
            Step::Wait => {
                self.held.push_front((line, permit));
                return None;
            }
            Step::Again => self.held.push_front((line, permit)),
            Step::Replace(message) => self.held.push_front((Ok(message), permit)),
            Step::Pass => self.session.as_mut()?.receive(line, permit, may_reply, gateway),
            Step::Reply(reply) => write_event(self.sink, &reply, gateway),
            Step::Drop => {}
        }
        Some(bytes)
    }

    fn prepare(&mut self, message: Message, permit: &Permit, gateway: &mut Gateway) -> Step {
        let (method, id) = (jsonrpc::method_of(message), request_id(message));
        let is_modern = message.span(Field::ProtocolVersion).is_some();
        let introduced = match (method, id) {
            (Some(Method::Initialize), Some(_)) => Some(Profile::legacy(message)),
            (_, Some(_)) if is_modern && self.profile.is_none() => Some(Profile::modern(message)),
            _ => None,
        };
        if introduced.is_some() && introduced != self.profile {
            self.profile = introduced;
            self.has_listed = false;
            self.roots.reset(self.has_roots());
            self.want_server();
            return Step::Wait;
        }
        let step = match (&self.profile, method, id) {
            (None, Some(Method::Ping), Some(id)) => Step::Reply(jsonrpc::result(id, b"{}")),
            (None, _, Some(_)) => {
                Step::Reply(Fault::new(Reason::InvalidRequest, "send initialize first").render(id))
            }
            (None, _, None) => Step::Drop,
            (_, Some(Method::Initialize | Method::Discover), Some(id)) => {
                self.handshake = Some(CallKey::of(Raw(id)));
                return Step::Pass;
            }
            (Some(profile), ..) if profile.is_modern() => {
                self.prepare_modern(message, permit, gateway)
            }
            (Some(_), ..) => self.prepare_legacy(method, gateway),
        };
        self.has_listed |= matches!(step, Step::Pass) && method.is_some_and(Method::is_list);
        step
    }

    /// A client may be asked nothing until it has had the reply to `initialize`.
    fn prepare_legacy(&mut self, method: Option<Method>, gateway: &mut Gateway) -> Step {
        let have_changed = method == Some(Method::RootsChanged) && self.has_roots();
        let needs_none = matches!(method, Some(Method::Ping | Method::Cancelled));
        if !have_changed && (needs_none || !self.roots.is_due()) {
            return Step::Pass;
        } else if self.handshake.is_some() {
            return Step::Wait;
        }
        let request = self.roots.request(gateway.now);
        match self.is_input_closed {
            true => self.go_without_roots(),
            false => write_event(self.sink, &request, gateway),
        }
        if have_changed { Step::Drop } else { Step::Again }
    }

    /// A modern child asks for roots in each call that needs them, and keeps none. Only for a
    /// legacy child must the client be asked by us.
    fn prepare_modern(&mut self, call: Message, permit: &Permit, gateway: &mut Gateway) -> Step {
        if let Some((first, differ)) = self.roots.take_retry(call) {
            if differ {
                self.want_server();
            }
            return Step::Replace(first);
        }
        let may_ask = request_id(call).and(jsonrpc::method_of(call)).is_some_and(Method::may_ask);
        let Some(session) = self.session.as_mut().filter(|_| may_ask && self.roots.is_due()) else {
            return Step::Pass;
        };
        let server = gateway.router.plan().backend(session.endpoint());
        let revision = server.and_then(|server| server.known_revision());
        if revision.is_none()
            && self.handshake.is_none()
            && !std::mem::replace(&mut self.has_probed, true)
            && let Some(probe) = probe_like(call)
        {
            self.handshake = probe.message().get(Field::Id).map(CallKey::of);
            session.receive(Ok(probe), permit.another(0), true, gateway);
        }
        match revision {
            None if self.handshake.is_some() => Step::Wait,
            Some(revision) if revision.is_modern() => {
                self.roots.set_due(false);
                Step::Pass
            }
            _ => Step::Reply(Roots::input_required(call)),
        }
    }

    fn has_roots(&self) -> bool {
        self.profile.as_ref().is_some_and(|profile| profile.has_roots(self.request.scope))
    }

    /// No answer has come. A client whose roots were never known shares its child with nobody.
    fn go_without_roots(&mut self) {
        self.roots.stop_waiting();
        if self.roots.answer().is_none() && self.request.scope != Scope::Session {
            log::info!(
                "server {:?}: a client gave no roots, so it gets its own child",
                self.request.name
            );
            self.request.scope = Scope::Session;
            self.want_server();
        }
    }

    fn want_server(&mut self) {
        let roots = self.roots.answer().cloned();
        self.wanted.extend(self.profile.as_ref().map(|it| it.server(&self.request, roots)));
        self.unplaced += usize::from(self.profile.is_some());
    }
}

/// A `server/discover` of our own, from the client that made this call.
fn probe_like(call: Message) -> Option<OwnedMessage> {
    let params = jsonrpc::object(&[("_meta", call.get(Field::Meta)?.0)]);
    jsonrpc::scan(jsonrpc::request(format!("{OWN_ID}probe\""), Method::Discover, &params)).ok()
}
