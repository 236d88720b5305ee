//! Opens legacy sessions, and finds which of `http` and `sse` the remote speaks.

use std::iter;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::calls::Call;
use super::error::{RemoteError, RemoteResult};
use super::events::Reconnect;
use super::inbound::Inbound;
use super::legacy::Legacy;
use super::remote::{BACKGROUND_TIMEOUT, Remote};
use super::session::Session;
use super::threads::spawn_reader;
use crate::client::http::CancelToken;
use crate::mcp::{Reason, Transport};
use crate::wire::envelope::Headers;
use crate::wire::{Field, OwnedMessage, Raw};

/// How long a remote that may well speak `http` has to show that it speaks `sse`. One that speaks
/// `http` may hold a GET open in silence.
const SHORT_TRY: Duration = Duration::from_secs(3);

/// A new session, and the reply to its `initialize`.
type Opened = (Arc<Session>, OwnedMessage);

pub struct Opener {
    remote: Arc<Remote>,
    inbound: Arc<Inbound>,
    legacy: Legacy,
    prefers_sse: bool,
    /// The session that the first try of `sse` gave, until `initialize` takes it.
    first_try: OnceLock<Mutex<Option<Arc<Session>>>>,
}

impl Opener {
    pub fn new(remote: Arc<Remote>, inbound: Arc<Inbound>, prefers_sse: bool) -> Opener {
        let legacy = Legacy::new(remote.clone(), inbound.clone());
        Opener { remote, inbound, legacy, prefers_sse, first_try: OnceLock::new() }
    }

    /// Whether the remote is said to speak `sse`, and does.
    pub fn has_sse_ready(&self, cancel: &CancelToken) -> bool {
        self.first_try(cancel).lock().is_some()
    }

    fn first_try(&self, cancel: &CancelToken) -> &Mutex<Option<Arc<Session>>> {
        let open = || self.prefers_sse.then(|| self.open_sse(SHORT_TRY, cancel).ok())?;
        self.first_try.get_or_init(|| Mutex::new(open()))
    }

    /// Sends `initialize` in a new session, over `transport` or else the one that works.
    pub fn open(&self, initialize: &Call, transport: Option<Transport>) -> RemoteResult<Opened> {
        let sse = |limit| self.open_sse(limit, initialize.token());
        let over_http = || self.initialize(Session::new(None, CancelToken::new()), initialize);
        match transport {
            Some(Transport::Sse) => return self.initialize(sse(BACKGROUND_TIMEOUT)?, initialize),
            Some(_) => return over_http(),
            None => {}
        }
        let ready = self.first_try(initialize.token()).lock().take();
        if let Some(Ok(opened)) = ready.map(|session| self.initialize(session, initialize)) {
            return Ok(opened);
        }
        match over_http() {
            Err(refusal) if refusal.suggests_sse() => {
                // Another status, such as 403, more often means just what it says.
                let is_likely = matches!(refusal.status(), Some(..=400 | 404 | 405));
                let limit = if is_likely { BACKGROUND_TIMEOUT } else { SHORT_TRY };
                // If the GET fails too, the POST's error is reported, unless `sse` is likely and
                // the GET needs credentials or failed with no status.
                let session = sse(limit).map_err(|error| {
                    let says_more = matches!(error.status(), None | Some(401 | 403));
                    if is_likely && says_more { error } else { refusal }
                })?;
                self.initialize(session, initialize)
            }
            outcome => outcome,
        }
    }

    /// Opens the stream of an `sse` session, reads its endpoint, and starts a thread for the rest.
    fn open_sse(&self, limit: Duration, cancel: &CancelToken) -> RemoteResult<Arc<Session>> {
        let (remote, token) = (&self.remote, CancelToken::new());
        let mut reconnect = Reconnect::default();
        let (events, endpoint) = cancel.with_timeout(limit, |cancel| {
            let _guard = cancel.propagate_to(&token);
            let mut events = remote.open_stream(Headers::default(), None, &token)?;
            // Some servers begin with a greeting or a keep-alive.
            let first = iter::from_fn(|| Some(events.next(&mut reconnect).ok()?.0))
                .find(|event| event.name == "endpoint");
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
        let outcome = self.legacy.call(&session, call);
        let result = outcome.as_ref().ok().and_then(|reply| reply.message().get(Field::Result));
        match result.map(|result| result.get("protocolVersion").and_then(Raw::text)) {
            Some(Some(revision)) => session.set_revision(&revision),
            Some(None) => {}
            None => session.end(),
        }
        Ok((session, outcome?))
    }
}
