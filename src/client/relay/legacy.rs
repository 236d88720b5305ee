//! The two legacy transports, `http` and `sse`: sending in a given session, and reading the stream
//! that it keeps open. It ends a session that it finds lost, and never replaces one.

use std::sync::Arc;

use crossbeam_channel::{Sender, select_biased};

use super::calls::Call;
use super::error::{RemoteError, RemoteResult};
use super::events::Reconnect;
use super::inbound::Inbound;
use super::log::log_sparingly;
use super::remote::{BACKGROUND_TIMEOUT, Remote};
use super::session::Session;
use super::threads::spawn_reader;
use crate::client::http::CancelToken;
use crate::mcp::{Method, Reason, Transport};
use crate::wire::envelope::Headers;
use crate::wire::{Field, OwnedMessage, Raw};

/// How many times the remote may refuse a GET stream that has never worked.
const MAX_REFUSALS: u32 = 3;

/// A new session, and the reply to its `initialize`.
type Opened = (Arc<Session>, OwnedMessage);

pub struct Legacy {
    remote: Arc<Remote>,
    inbound: Arc<Inbound>,
}

impl Legacy {
    pub fn new(remote: Arc<Remote>, inbound: Arc<Inbound>) -> Legacy {
        Legacy { remote, inbound }
    }

    /// Sends `initialize` in a new session. With no transport given, it tries `http`, then `sse`.
    pub fn open(&self, initialize: &Call, transport: Option<Transport>) -> RemoteResult<Opened> {
        let session = match transport {
            Some(Transport::Sse) => self.open_sse(initialize.token())?,
            _ => Session::new(None, CancelToken::new()),
        };
        match self.initialize(session, initialize) {
            Err(refusal) if transport.is_none() && refusal.suggests_sse() => {
                // If the GET fails too, the POST's error is reported. The exceptions are a GET that
                // needs credentials, and one that failed with no status.
                let session = self.open_sse(initialize.token()).map_err(|error| {
                    if matches!(error.status(), None | Some(401 | 403)) { error } else { refusal }
                })?;
                self.initialize(session, initialize)
            }
            outcome => outcome,
        }
    }

    /// Opens the stream of an `sse` session, reads its endpoint, and starts a thread for the rest.
    fn open_sse(&self, cancel: &CancelToken) -> RemoteResult<Arc<Session>> {
        let (remote, token) = (&self.remote, CancelToken::new());
        let mut reconnect = Reconnect::default();
        let (events, endpoint) = cancel.with_timeout(BACKGROUND_TIMEOUT, |cancel| {
            let _guard = cancel.propagate_to(&token);
            let mut events = remote.open_stream(Headers::default(), None, &token)?;
            let first = events.next(&mut reconnect).ok().map(|(event, _)| event);
            let first = first.filter(|event| event.name == "endpoint");
            let none =
                || remote.errors().fault(Reason::BadReply, "its event stream gave no endpoint");
            let endpoint = remote.endpoint(&first.ok_or_else(none)?.data)?;
            Ok::<_, RemoteError>((events, endpoint))
        })?;
        let session = Session::new(Some(endpoint), token);
        let (inbound, shared) = (self.inbound.clone(), session.clone());
        spawn_reader(move || shared.fail(inbound.read_shared(events, &mut reconnect, &shared)))?;
        Ok(session)
    }

    /// Sends `initialize` in a new session, and ends the session unless the reply has a result.
    fn initialize(&self, session: Arc<Session>, call: &Call) -> RemoteResult<Opened> {
        let outcome = self.call(&session, call);
        let result = outcome.as_ref().ok().and_then(|reply| reply.message().get(Field::Result));
        match result.map(|result| result.get("protocolVersion").and_then(Raw::text)) {
            Some(Some(revision)) => session.set_revision(&revision),
            Some(None) => {}
            None => session.end(),
        }
        Ok((session, outcome?))
    }

    /// Sends a call once, and waits for its reply.
    pub fn call(&self, session: &Arc<Session>, call: &Call) -> RemoteResult<OwnedMessage> {
        let body = call.request().bytes;
        if session.endpoint().is_none() {
            return self.inbound.exchange(call, Some(session), |cancel| {
                let response = self.remote.post(None, session.headers(), body, cancel)?;
                if call.method() == Method::Initialize {
                    response.head.headers.get("mcp-session-id").inspect(|id| session.set_id(id));
                }
                Ok(response)
            });
        }
        self.post_only(session, body, call.token())?;
        let cut = || self.remote.errors().cut_short();
        select_biased! {
            recv(call.reply()) -> reply => Ok(reply.map_err(|_| cut())??),
            recv(session.token().signal()) -> _ => Err(session.failure().unwrap_or_else(cut).into()),
            recv(call.token().signal()) -> _ => Err(cut().into()),
        }
    }

    /// Sends a notification or an answer. Neither gets a response, so a failure is only logged.
    pub fn send_one_way(&self, session: &Session, body: &[u8]) {
        let post = |cancel: &CancelToken| self.post_only(session, body, cancel);
        match session.token().with_timeout(BACKGROUND_TIMEOUT, post) {
            Err(error) if session.is_lost(&error) => session.end(),
            Err(error) if !session.has_ended() => {
                log_sparingly(&format!("a message was lost: {error}"))
            }
            _ => {}
        }
    }

    /// Posts a message whose HTTP response carries no reply.
    fn post_only(&self, to: &Session, body: &[u8], cancel: &CancelToken) -> RemoteResult<()> {
        let mut response = self.remote.post(to.endpoint(), to.headers(), body, cancel)?;
        if !response.is_event_stream() {
            // Read it to its end, so that the connection can be reused.
            let _ = response.read_up_to(1024);
        }
        Ok(())
    }

    /// Keeps the session's stream open. Returns when the session ends, or the remote turns out to
    /// have no GET stream. `opening` is dropped after the first attempt to open it.
    pub fn keep_stream_open(&self, session: &Arc<Session>, opening: Sender<()>) {
        if session.endpoint().is_some() {
            // The thread that `open_sse` started is already reading it.
            drop(opening);
            let _ = session.token().signal().recv();
            return;
        }
        let (mut opening, mut reconnect) = (Some(opening), Reconnect::default());
        let (mut has_worked, mut refusals) = (false, 0);
        loop {
            let opened =
                self.remote.open_stream(session.headers(), reconnect.last_id(), session.token());
            opening.take();
            match opened {
                Ok(events) => {
                    has_worked = true;
                    self.inbound.read_shared(events, &mut reconnect, session);
                }
                // Before the stream has worked, a 404 may only mean that GET has no route.
                Err(error) if has_worked && session.is_lost(&error) => return session.end(),
                Err(error) => match error.status() {
                    Some(405) => return,
                    Some(..429) if has_worked => reconnect.forget_last_id(),
                    Some(..429) => refusals += 1,
                    _ => {}
                },
            }
            if (refusals == MAX_REFUSALS && !has_worked) || !reconnect.wait(session.token()) {
                return;
            }
        }
    }

    /// Ends the session here, and then at the remote if it is live and has an id.
    pub fn close(&self, session: &Session) {
        let was_live = !session.has_ended();
        session.end();
        if was_live && session.has_id() {
            self.remote.delete_session(session.headers());
        }
    }
}
