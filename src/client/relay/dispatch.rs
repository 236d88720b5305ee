//! The relay's main thread. It reads stdin, gives each call a thread for as long as its exchange
//! lasts, and queues the other messages. Only a call's worker writes that call's response.

use std::io::{self, BufRead};
use std::sync::Arc;
use std::thread::{self, Scope};

use parking_lot::Mutex;

use super::auto_login::AutoLogin;
use super::calls::{Call, Calls, method_of};
use super::error::{RemoteError, RemoteResult};
use super::inbound::Inbound;
use super::legacy::Legacy;
use super::log::log_sparingly;
use super::manager::SessionManager;
use super::one_way::OneWay;
use super::opener::Opener;
use super::remote::Remote;
use super::session::Session;
use super::stateless::Stateless;
use super::stdout::emit;
use super::threads::spawn_worker;
use crate::access::CallerId;
use crate::client::error::Error;
use crate::client::http::CancelToken;
use crate::client::settings::Settings;
use crate::config::{Launch, RELAY_VARIABLE};
use crate::mcp::{Fault, Method, Reason, Revision, Transport, jsonrpc};
use crate::route::{Budget, Charge};
use crate::sys;
use crate::wire::{Field, Message, OwnedMessage};

/// The relay answers this method itself, so that `probe` can say which transport was found.
pub const WHICH_TRANSPORT: &str = "standpipe/transport";

pub fn relay() -> Result<(), Error> {
    sys::rename_process(c"standpipe");
    sys::tune_allocator();
    Relay::new(&Settings::from_env().map_err(Error::Config)?).map(|relay| relay.run())
}

/// The remote's origin, and the command that starts a relay to it. Fails as that relay would.
pub fn launch(settings: &Settings) -> Result<(String, Launch), Error> {
    let origin = Relay::new(settings)?.remote.origin();
    let program = sys::own_executable()
        .map_err(|error| Error::Unavailable(format!("cannot find this executable: {error}")))?;
    let text = serde_json::to_string(settings).map_err(|error| Error::Usage(error.to_string()))?;
    let mut launch = Launch::inheriting(program.into(), vec!["relay".into()]);
    launch.env.push((RELAY_VARIABLE.into(), text.into()));
    launch.env.sort();
    Ok((origin, launch))
}

struct Relay {
    /// The transport that the user chose, if any. It is never replaced by another.
    forced: Option<Transport>,
    remote: Arc<Remote>,
    calls: Arc<Calls>,
    inbound: Arc<Inbound>,
    sessions: Arc<SessionManager>,
    stateless: Stateless,
    auto_login: Option<AutoLogin>,
    /// A 401 to `server/discover`, until `initialize` shows whether it was about the credential.
    refused_probe: Mutex<Option<RemoteError>>,
    /// For the requests in flight, each of which is kept in case the remote refuses it unrun.
    requests: Arc<Budget>,
    /// Calls wait on answers and cancels, so those never queue behind notifications.
    notifications: OneWay<(Method, OwnedMessage)>,
    cancels: OneWay<(Method, OwnedMessage)>,
    answers: OneWay<(Arc<Session>, Vec<u8>)>,
}

impl Relay {
    fn new(settings: &Settings) -> Result<Relay, Error> {
        let (remote, calls) = (Arc::new(Remote::new(settings)?), Arc::<Calls>::default());
        let unknown = |name: &str| Error::Usage(format!("unknown transport {name}"));
        let parse = |name: &str| Transport::parse(name.as_bytes()).ok_or_else(|| unknown(name));
        let forced = settings.transport.as_deref().map(parse).transpose()?;
        let inbound = Arc::new(Inbound::new(remote.clone(), calls.clone()));
        let legacy = Legacy::new(remote.clone(), inbound.clone());
        let opener = Opener::new(remote.clone(), inbound.clone(), settings.prefers_sse);
        let sessions = SessionManager::new(remote.clone(), calls.clone(), legacy, opener);
        let stateless = Stateless::new(remote.clone(), calls.clone(), inbound.clone());
        let auto_login = AutoLogin::new(&remote, settings)?;
        Ok(Relay {
            auto_login,
            forced,
            remote,
            calls,
            inbound,
            sessions,
            stateless,
            refused_probe: Mutex::default(),
            requests: Budget::new((settings.max_buffered() / 2).max(2 * settings.max_message())),
            notifications: OneWay::new("notifications"),
            cancels: OneWay::new("cancels"),
            answers: OneWay::new("answers"),
        })
    }

    fn run(&self) {
        thread::scope(|scope| {
            let lines = io::stdin().lock().split(b'\n').map_while(Result::ok);
            for line in lines.filter(|line| !line.trim_ascii().is_empty()) {
                match OwnedMessage::scan(line) {
                    Ok(message) => self.dispatch(message, scope),
                    Err(why) => {
                        emit(&Fault::new(Reason::InvalidJson, why.to_string()).render(None))
                    }
                }
            }
            self.sessions.stop_background_renewal();
            self.calls.cancel_subscriptions();
        });
        self.sessions.close();
        self.inbound.close();
    }

    fn dispatch<'s>(&'s self, message: OwnedMessage, scope: &'s Scope<'s, '_>) {
        let (id, len) = (message.message().get(Field::Id), message.message().bytes.len());
        let queued = match (method_of(&message), id.map(|id| id.0.to_vec())) {
            (Some(_), Some(id)) => {
                let started = self.start_call(&id, message, scope);
                return started.unwrap_or_else(|fault| emit(&fault.render(Some(&id))));
            }
            // Sent on this thread, so that no later call overtakes it.
            (Some(Method::Initialized), None) => return self.sessions.initialized(&message),
            (Some(method), None) => {
                let call = message.message().get(Field::RequestId);
                let cancelled = call.filter(|_| method == Method::Cancelled);
                cancelled.inspect(|id| self.calls.cancel(id.0));
                let queue = if cancelled.is_some() { &self.cancels } else { &self.notifications };
                let send = |(method, message)| self.forward_notification(method, &message);
                queue.push(((method, message), len), scope, send)
            }
            (None, _) => {
                let Some((session, answer)) = self.inbound.match_answer(&message) else { return };
                let len = answer.len();
                self.answers.push(((session, answer), len), scope, |(session, answer)| {
                    self.sessions.send_one_way(&session, &answer)
                })
            }
        };
        if let Err(fault) = queued {
            log_sparingly(&fault.message);
        }
    }

    /// It refuses a request for which there is no room. Waiting would keep back the cancels that
    /// free some, and everybody's small calls.
    fn start_call<'s>(
        &'s self,
        id: &[u8],
        request: OwnedMessage,
        scope: &'s Scope<'s, '_>,
    ) -> Result<(), Fault> {
        const DUPLICATE: &str = "a call with this id is in flight";
        const FULL: &str = "the requests in flight to it are too large in all (max-buffered)";
        let charge = self.requests.charge(CallerId::NOBODY, request.message().bytes.len());
        let charge = charge.map_err(|_| self.remote.errors().fault(Reason::Overloaded, FULL))?;
        let call = self.calls.open(id, request, CancelToken::new());
        let call = call.ok_or_else(|| Fault::new(Reason::DuplicateId, DUPLICATE))?;
        spawn_worker(scope, || self.forward_call(call, charge))
    }

    fn forward_call(&self, call: Call, charge: Charge) {
        if call.request().get(Field::Method).is_some_and(|name| name.is(WHICH_TRANSPORT)) {
            let name = self.sessions.current().map_or(Transport::HttpStateless, |s| s.transport());
            let result = format!(r#"{{"transport":"{name}"}}"#);
            return emit(&jsonrpc::result(call.id(), result.as_bytes()));
        }
        let route = || self.route(&call);
        let outcome = self.auto_login.as_ref().map_or_else(route, |it| it.send(&call, route));
        let (id, cancelled) = (call.id().to_vec(), call.token().is_cancelled());
        // Free these before writing the reply, since its reader may use them again at once.
        let _room = call.close();
        drop(charge);
        match outcome {
            _ if cancelled => {}
            Ok(reply) => emit(reply.message().bytes),
            Err(error) => emit(&error.render(&id)),
        }
    }

    /// Sends a call statelessly or in a session. Fails if the forced transport cannot carry it.
    fn route(&self, call: &Call) -> RemoteResult<OwnedMessage> {
        let refuse = |cause| Err(self.remote.errors().fault(Reason::UnknownMethod, cause).into());
        match (call.method(), self.forced) {
            (Method::Initialize, Some(Transport::HttpStateless)) => {
                refuse("the http-stateless transport has no initialize (transport)")
            }
            (Method::Initialize, _) => self.initialize(call),
            (method, _) if !is_stateless(method, call.request()) => self.sessions.call(call),
            (_, Some(Transport::Sse)) => refuse("the sse transport needs initialize (transport)"),
            (Method::Discover, None) if self.sessions.opener().has_sse_ready(call.token()) => {
                refuse("the sse transport needs initialize (type)")
            }
            (Method::Discover, None | Some(Transport::Http)) => self.discover(call),
            _ => self.stateless.call(call),
        }
    }

    /// Some servers say 401 to any method that they do not know. The gateway gives a server up at
    /// `unauthorized`, so it is told that only once `initialize` has been refused too.
    fn discover(&self, call: &Call) -> RemoteResult<OwnedMessage> {
        self.refused_probe.lock().take();
        let mut outcome = self.stateless.call(call);
        // A client is to ask again in a revision that the error lists, and it may list ours.
        if outcome.as_ref().is_err_and(|error| error.lists(Revision::MODERN)) {
            outcome = self.stateless.call(call);
        }
        outcome.map_err(|error| {
            if error.status() != Some(401) && !error.wants_login() {
                return error;
            }
            *self.refused_probe.lock() = Some(error.clone());
            let logs_in = self.auto_login.as_ref().is_some_and(AutoLogin::is_challenged);
            match logs_in && error.wants_login() {
                true => error,
                false => Fault::new(Reason::Unavailable, error.to_string()).into(),
            }
        })
    }

    fn initialize(&self, call: &Call) -> RemoteResult<OwnedMessage> {
        let outcome = self.sessions.initialize(call, self.forced);
        let Some(refusal) = self.refused_probe.lock().take() else { return outcome };
        match outcome {
            // A modern server may refuse the method before it looks at the credential.
            Err(error) if matches!(error.status(), Some(400 | 404 | 405)) => Err(refusal),
            outcome => outcome.inspect(|_| {
                let habit = format_args!("it answers 401 to server/discover, so it is legacy");
                self.remote.warn_once("discover", habit);
            }),
        }
    }

    fn forward_notification(&self, method: Method, notification: &OwnedMessage) {
        let message = notification.message();
        if let Some(session) = self.sessions.current() {
            self.sessions.send_one_way(&session, message.bytes);
        } else if is_stateless(method, message) && method != Method::Cancelled {
            self.stateless.notify(method, message);
        }
    }
}

fn is_stateless(method: Method, message: Message) -> bool {
    method != Method::Initialize && message.get(Field::ProtocolVersion).is_some()
}
