//! The two legacy transports, `http` and `sse`: sending in a given session, and reading the stream
//! that it keeps open. It ends a session that it finds lost, and never replaces one.

use std::sync::Arc;

use crossbeam_channel::{Sender, select_biased};

use super::calls::Call;
use super::error::RemoteResult;
use super::events::Reconnect;
use super::inbound::Inbound;
use super::log::log_sparingly;
use super::loss::Loss;
use super::remote::{BACKGROUND_TIMEOUT, Remote};
use super::session::Session;
use crate::client::http::{CancelToken, Response};
use crate::mcp::Method;
use crate::wire::OwnedMessage;

/// How many times the remote may refuse a GET stream that has never worked.
const MAX_REFUSALS: u32 = 3;

#[derive(Clone)]
pub struct Legacy {
    remote: Arc<Remote>,
    inbound: Arc<Inbound>,
}

impl Legacy {
    pub fn new(remote: Arc<Remote>, inbound: Arc<Inbound>) -> Legacy {
        Legacy { remote, inbound }
    }

    /// Sends a call once, and waits for its reply.
    pub fn call(&self, session: &Arc<Session>, call: &Call) -> RemoteResult<OwnedMessage> {
        let body = call.request().bytes;
        let cut = || self.remote.errors().cut_short();
        let unanswered = if session.endpoint().is_some() {
            self.post_only(session, body, call.token())?;
            None
        } else {
            let post = |cancel: &_| self.post(session, body, cancel);
            match self.inbound.exchange(call, Some(session), post) {
                // Some servers accept a request, and reply on the session's stream.
                Err(error)
                    if error.status() == Some(202) && call.method() != Method::Initialize =>
                {
                    Some(error)
                }
                outcome => return outcome,
            }
        };
        select_biased! {
            recv(call.reply()) -> reply => Ok(reply.map_err(|_| cut())??),
            recv(session.token().signal()) -> _ => Err(session.failure().unwrap_or_else(cut).into()),
            recv(session.streamless().signal()) -> _ => {
                Err(unanswered.unwrap_or_else(|| cut().into()))
            }
            recv(call.token().signal()) -> _ => Err(cut().into()),
        }
    }

    fn post(&self, to: &Session, body: &[u8], cancel: &CancelToken) -> RemoteResult<Response> {
        let response = self.remote.post(to.endpoint(), to.headers(), body, cancel)?;
        if to.endpoint().is_none() {
            to.learn_id(&response.head.headers);
        }
        Ok(response)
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
        let mut response = self.post(to, body, cancel)?;
        if !response.is_event_stream() {
            // Read it to its end, so that the connection can be reused.
            let _ = response.read_up_to(1024);
        }
        Ok(())
    }

    /// Keeps the session's stream open. Returns when the session ends, or the remote turns out to
    /// have no GET stream. `opening` is dropped after the first attempt to open it. `suspect` is
    /// given each status that may mean that the session is lost.
    pub fn keep_stream_open(
        &self,
        session: &Arc<Session>,
        opening: Sender<()>,
        suspect: impl Fn(u16),
    ) {
        if session.endpoint().is_some() {
            // The thread that `Opener` started is already reading it.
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
                Err(error) => {
                    match error.status() {
                        Some(405) => return,
                        Some(..429) if has_worked => reconnect.forget_last_id(),
                        Some(..429) => refusals += 1,
                        _ => {}
                    }
                    if has_worked && let Loss::Possible { status, .. } = error.loss() {
                        suspect(status);
                    }
                }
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
