//! `standpipe relay`: a stdio server whose messages are a remote server's. It does transport only.
//! Handshakes pass through, so whoever runs it finds the remote's era as for any other child.
//!
//! The main thread reads stdin, and each message gets a thread for as long as its exchange lasts.
//! Every call that is not cancelled gets one response, and one that may have run is never repeated.

mod calls;
mod events;
mod inbound;
mod miss;
mod remote;
mod session;
mod settings;
mod stateless;
mod streams;

use std::io::{self, BufRead, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::Duration;

use parking_lot::Mutex;

use self::calls::{Call, Calls, method_of};
use self::remote::Remote;
pub use self::settings::Settings;
use super::error::{Error, log_line};
use super::http::CancelToken;
use crate::mcp::{Fault, Method, Reason, Transport};
use crate::wire::{Field, OwnedMessage};

/// Answered by the relay itself, so that `probe` can say which transport was found.
pub const WHICH_TRANSPORT: &str = "standpipe/transport";

/// The limit on an exchange that no caller times: a notification, a renewal, a DELETE.
const CHORE_TIME: Duration = Duration::from_secs(30);
/// How long later messages wait for a stream to open. Some servers send no head until they have
/// an event.
const HEAD_WAIT: Duration = Duration::from_secs(1);

struct Relay {
    remote: Remote,
    calls: Calls,
    questions: Mutex<inbound::Questions>,
    established: Mutex<Option<session::Established>>,
    tools: stateless::Tools,
    spent: events::Spent,
    /// Fired at the end of input.
    closing: CancelToken,
}

pub fn relay() -> ExitCode {
    super::error::exit("standpipe", run())
}

fn run() -> Result<(), Error> {
    let relay = Arc::new(Relay {
        remote: Remote::new(&Settings::from_env().map_err(Error::Config)?)?,
        calls: Calls::default(),
        questions: Mutex::default(),
        established: Mutex::default(),
        tools: stateless::Tools::default(),
        spent: events::Spent::default(),
        closing: CancelToken::new(),
    });
    thread::scope(|scope| {
        let lines = io::stdin().lock().split(b'\n').map_while(Result::ok);
        for line in lines.filter(|line| !line.trim_ascii().is_empty()) {
            match OwnedMessage::scan(line) {
                Ok(parcel) => relay.dispatch(parcel, scope),
                Err(error) => {
                    emit(&Fault::new(Reason::InvalidJson, error.to_string()).render(None))
                }
            }
        }
        relay.closing.cancel();
        relay.calls.cancel_subscriptions();
    });
    relay.end_session();
    relay.spent.close();
    Ok(())
}

impl Relay {
    fn dispatch<'scope>(
        self: &'scope Arc<Self>,
        parcel: OwnedMessage,
        scope: &'scope Scope<'scope, '_>,
    ) {
        let id = parcel.message().get(Field::Id).map(|id| id.0.to_vec());
        let method = method_of(&parcel);
        let work: Box<dyn FnOnce() + Send> = match (method, &id) {
            (Some(_), Some(id)) => match self.calls.open(id, parcel, CancelToken::new()) {
                Some(call) => Box::new(|| self.perform(call)),
                None => {
                    let fault = Fault::new(Reason::DuplicateId, "a call with this id is in flight");
                    return emit(&fault.render(Some(id)));
                }
            },
            // On this thread, so that no later call overtakes it.
            (Some(Method::Initialized), None) => {
                self.current_session()
                    .inspect(|session| self.begin(session, parcel.message().bytes));
                return;
            }
            (Some(method), None) => {
                if method == Method::Cancelled
                    && let Some(id) = parcel.message().get(Field::RequestId)
                {
                    self.calls.cancel(id.0);
                }
                Box::new(move || self.notify(method, &parcel))
            }
            (None, _) => match self.questions.lock().answer(&parcel) {
                Some((session, answer)) => Box::new(move || self.tell(&session, &answer)),
                None => return,
            },
        };
        match (thread::Builder::new().spawn_scoped(scope, work).map_err(no_thread), method.and(id))
        {
            (Err(fault), Some(id)) => emit(&fault.render(Some(&id))),
            (Err(fault), None) => log_line(&fault.message),
            (Ok(_), _) => {}
        }
    }

    fn perform(self: &Arc<Self>, call: Call) {
        let request = call.request.message();
        let outcome = if request.get(Field::Method).is_some_and(|name| name.is(WHICH_TRANSPORT)) {
            let (id, name) = (String::from_utf8_lossy(&call.id), self.transport());
            return emit(
                format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"transport":"{name}"}}}}"#)
                    .as_bytes(),
            );
        } else if is_modern(&call.request) {
            self.call_stateless(&call)
        } else {
            self.call_in_session(&call)
        };
        let (id, cancelled) = (call.id.clone(), call.cancel.is_cancelled());
        // The id is free again before its reply can be read.
        drop(call);
        match outcome {
            _ if cancelled => {}
            Ok(reply) => emit(reply.message().bytes),
            Err(miss) => emit(&miss.render(&id)),
        }
    }

    fn notify(&self, method: Method, notification: &OwnedMessage) {
        let (remote, body) = (&self.remote, notification.message().bytes);
        if let Some(session) = self.current_session() {
            self.tell(&session, body);
        } else if is_modern(notification) && method != Method::Cancelled {
            let post = |cancel: &CancelToken| {
                remote.post(&remote.url, self.mirrored(notification), body, cancel)
            };
            if let Err(miss) = CancelToken::new().with_timeout(CHORE_TIME, post) {
                log_line(&format!("a message was lost: {}", miss.fault.message));
            }
        }
    }

    fn transport(&self) -> Transport {
        match self.current_session() {
            Some(session) if session.endpoint.is_some() => Transport::Sse,
            Some(_) => Transport::Http,
            None => Transport::HttpStateless,
        }
    }
}

fn is_modern(message: &OwnedMessage) -> bool {
    method_of(message) != Some(Method::Initialize)
        && message.message().get(Field::ProtocolVersion).is_some()
}

fn no_thread(error: io::Error) -> Fault {
    Fault::new(Reason::Overloaded, format!("cannot start a thread: {error}"))
}

/// The only writer of stdout. If the reader has gone, the end of stdin follows.
fn emit(frame: &[u8]) {
    let _ = io::stdout().lock().write_all(&[frame, b"\n"].concat());
}

/// Says that each list for which `wanted` holds has changed.
fn announce(params: &str, wanted: impl Fn(&str) -> bool) {
    for list in ["tools", "prompts", "resources"].into_iter().filter(|list| wanted(list)) {
        let method = format!("notifications/{list}/list_changed");
        emit(format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{params}}}"#).as_bytes());
    }
}
