//! A legacy session over `http` or `sse`: finding which, calling in it, and making it again when
//! the remote has lost it. Only a call that the remote refused unrun is sent in the new session.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use crossbeam_channel::select_biased;

use super::calls::Call;
use super::miss::{self, Miss};
use super::{CHORE_TIME, Relay, announce};
use crate::client::error::log_line;
use crate::client::http::CancelToken;
use crate::config::url::Url;
use crate::mcp::{Fault, Method, Reason, Transport};
use crate::wire::envelope::Headers;
use crate::wire::{Field, OwnedMessage, Raw};

pub struct Session {
    /// Where messages are posted, if the transport is `sse`.
    pub endpoint: Option<Url>,
    /// Fired when the session is lost or closed.
    pub end: CancelToken,
    /// Why an `sse` session's stream ended.
    pub cause: OnceLock<Fault>,
    id: OnceLock<Vec<u8>>,
    revision: OnceLock<String>,
}

impl Session {
    pub fn new(endpoint: Option<Url>, end: CancelToken) -> Arc<Session> {
        Arc::new(Session {
            endpoint,
            end,
            cause: OnceLock::new(),
            id: OnceLock::new(),
            revision: OnceLock::new(),
        })
    }

    pub fn headers(&self) -> Headers {
        let id = self.id.get().map(|id| ("Mcp-Session-Id", id.as_slice()));
        let revision = self.revision.get().map(|text| ("MCP-Protocol-Version", text.as_bytes()));
        id.into_iter().chain(revision).collect()
    }

    /// Whether `miss` says that the remote has forgotten this session.
    pub fn is_lost(&self, miss: &Miss) -> bool {
        (self.id.get().is_some() || self.endpoint.is_some()) && miss.lost_session()
    }
}

/// The session, and what it takes to make it again.
pub struct Established {
    pub session: Arc<Session>,
    initialize: Vec<u8>,
    /// The log level and the subscriptions: the params of the call that set each, by its URI.
    standing: BTreeMap<(Method, String), Vec<u8>>,
}

impl Relay {
    pub(super) fn call_in_session(self: &Arc<Self>, call: &Call) -> Result<OwnedMessage, Miss> {
        if call.method == Method::Initialize {
            return self.initialize(call);
        }
        let session = self.live_session(&call.cancel)?;
        let reply = match self.ask(&session, call) {
            Err(miss) if session.is_lost(&miss) => {
                session.end.cancel();
                if !miss.about_session {
                    return Err(miss);
                }
                self.ask(&self.live_session(&call.cancel)?, call)
            }
            outcome => outcome,
        }?;
        self.remember(call, &reply);
        Ok(reply)
    }

    fn initialize(self: &Arc<Self>, call: &Call) -> Result<OwnedMessage, Miss> {
        let (session, reply) = self.shake_hands(call, self.remote.forced)?;
        if reply.message().get(Field::Result).is_some() {
            let params =
                call.request.message().get(Field::Params).map_or(&b"{}"[..], |params| params.0);
            let established =
                Established { session, initialize: params.to_vec(), standing: BTreeMap::new() };
            if let Some(old) = self.established.lock().replace(established) {
                old.session.end.cancel();
            }
        }
        Ok(reply)
    }

    fn shake_hands(
        self: &Arc<Self>,
        call: &Call,
        transport: Option<Transport>,
    ) -> Result<(Arc<Session>, OwnedMessage), Miss> {
        let session = match transport {
            Some(Transport::HttpStateless) => {
                let cause = "the http-stateless transport has no initialize (transport)";
                return Err(self.remote.fault(Reason::UnknownMethod, cause).into());
            }
            Some(Transport::Sse) => self.open_sse(&call.cancel)?,
            _ => Session::new(None, CancelToken::new()),
        };
        let (session, outcome) = match self.ask(&session, call) {
            Err(refused) if transport.is_none() && refused.suggests_sse() => {
                // If there is no stream either, the POST's refusal says more, as a rule.
                let telling =
                    |miss: Miss| matches!(miss.status, None | Some(401 | 403)).then_some(miss);
                let session =
                    self.open_sse(&call.cancel).map_err(|miss| telling(miss).unwrap_or(refused))?;
                let outcome = self.ask(&session, call);
                (session, outcome)
            }
            outcome => (session, outcome),
        };
        match outcome.as_ref().ok().and_then(|reply| reply.message().get(Field::Result)) {
            Some(result) => {
                let revision = result.get("protocolVersion").and_then(Raw::text);
                revision.map(|revision| session.revision.set(revision.into_owned()));
            }
            None => session.end.cancel(),
        }
        Ok((session, outcome?))
    }

    fn ask(&self, session: &Arc<Session>, call: &Call) -> Result<OwnedMessage, Miss> {
        let body = call.request.message().bytes;
        if session.endpoint.is_none() {
            return self.exchange(call, Some(session), |cancel| {
                let reply = self.remote.post(&self.remote.url, session.headers(), body, cancel)?;
                if call.method == Method::Initialize {
                    reply.head.headers.get("mcp-session-id").map(|id| session.id.set(id.to_vec()));
                }
                Ok(reply)
            });
        }
        self.post_only(session, body, &call.cancel)?;
        let cut = || miss::cut(&self.remote, "the wait for it was cut short");
        select_biased! {
            recv(call.reply) -> settled => Ok(settled.map_err(|_| cut())??),
            recv(session.end.signal()) -> _ => Err(session.cause.get().cloned().unwrap_or_else(cut).into()),
            recv(call.cancel.signal()) -> _ => Err(cut().into()),
        }
    }

    /// Posts a message whose response carries nothing.
    fn post_only(&self, session: &Session, body: &[u8], cancel: &CancelToken) -> Result<(), Miss> {
        let url = session.endpoint.as_ref().unwrap_or(&self.remote.url);
        let mut reply = self.remote.post(url, session.headers(), body, cancel)?;
        if !reply.has_type("text/event-stream") {
            // Read to its end, so that the connection can be used again.
            let _ = reply.read_up_to(1024);
        }
        Ok(())
    }

    /// Sends a notification or an answer. Neither has an id to report a failure to.
    pub(super) fn tell(&self, session: &Session, body: &[u8]) {
        match session.end.with_timeout(CHORE_TIME, |cancel| self.post_only(session, body, cancel)) {
            Err(miss) if session.is_lost(&miss) => session.end.cancel(),
            Err(miss) if !session.end.is_cancelled() => {
                log_line(&format!("a message was lost: {}", miss.fault.message))
            }
            _ => {}
        }
    }

    pub(super) fn current_session(&self) -> Option<Arc<Session>> {
        self.established.lock().as_ref().map(|established| established.session.clone())
    }

    /// The session, made again first if it was lost. Other calls wait on the lock meanwhile.
    pub(super) fn live_session(
        self: &Arc<Self>,
        cancel: &CancelToken,
    ) -> Result<Arc<Session>, Fault> {
        let mut established = self.established.lock();
        let established = established.as_mut().ok_or_else(|| {
            self.remote.fault(Reason::InvalidRequest, "there is no session: initialize comes first")
        })?;
        if established.session.end.is_cancelled() {
            cancel.with_timeout(CHORE_TIME, |cancel| self.renew(established, cancel)).map_err(
                |fault| {
                    // Whatever became of the handshake, the call that waits for it has not run.
                    let reason = if fault.reason == Reason::Unauthorized {
                        fault.reason
                    } else {
                        Reason::Unavailable
                    };
                    let message =
                        format!("the session was lost, and a new one failed: {}", fault.message);
                    Fault { data: fault.data, ..Fault::new(reason, message) }
                },
            )?;
        }
        Ok(established.session.clone())
    }

    fn renew(
        self: &Arc<Self>,
        established: &mut Established,
        cancel: &CancelToken,
    ) -> Result<(), Fault> {
        let transport =
            if established.session.endpoint.is_some() { Transport::Sse } else { Transport::Http };
        let call = self.calls.open_own(Method::Initialize, &established.initialize, cancel);
        let (session, reply) =
            self.shake_hands(&call, Some(transport)).map_err(|miss| miss.fault)?;
        let result = reply.message().get(Field::Result);
        let result = result
            .ok_or_else(|| self.remote.fault(Reason::Unavailable, "it refused initialize"))?;
        established.session = session.clone();
        self.begin(&session, br#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        for ((method, _), params) in &established.standing {
            if let Err(miss) = self.ask(&session, &self.calls.open_own(*method, params, cancel)) {
                log_line(&format!("{method} was not renewed: {}", miss.fault.message));
            }
        }
        log_line(&format!("{}: the session was lost, and has been made again", self.remote.origin));
        // The remote may have restarted with other lists.
        let changes = |list: &str| result.get("capabilities")?.get(list)?.get("listChanged");
        announce("{}", |list| changes(list).is_some_and(Raw::is_true));
        Ok(())
    }

    fn remember(&self, call: &Call, reply: &OwnedMessage) {
        let request = call.request.message();
        let standing =
            matches!(call.method, Method::SetLevel | Method::Subscribe | Method::Unsubscribe);
        if standing
            && reply.message().get(Field::Result).is_some()
            && let Some(params) = request.get(Field::Params)
            && let Some(established) = self.established.lock().as_mut()
        {
            let uri = request.get(Field::Uri).and_then(Raw::text).unwrap_or_default().into_owned();
            match call.method {
                Method::Unsubscribe => established.standing.remove(&(Method::Subscribe, uri)),
                method => established.standing.insert((method, uri), params.0.to_vec()),
            };
        }
    }

    pub(super) fn end_session(&self) {
        let Some(session) = self.current_session() else { return };
        let live = !session.end.is_cancelled();
        session.end.cancel();
        if live && session.id.get().is_some() {
            // A remote that refuses, or is gone, will expire the session itself.
            let delete = |cancel: &CancelToken| {
                self.remote.send("DELETE", &self.remote.url, session.headers(), &[], cancel)
            };
            let _ = CancelToken::new().with_timeout(CHORE_TIME, delete);
        }
    }
}
