//! The stream that a legacy session keeps open: the GET stream of `http`, or the only stream of
//! `sse`. Each has a thread, which reopens it, and makes the session again if that is lost.

use std::sync::Arc;

use crossbeam_channel::{Sender, bounded};

use super::events::{Cursor, Events};
use super::miss::Miss;
use super::session::Session;
use super::{CHORE_TIME, HEAD_WAIT, Relay};
use crate::client::error::log_line;
use crate::client::http::CancelToken;
use crate::mcp::Reason;
use crate::wire::envelope::Headers;

const MAX_REFUSALS: u32 = 3;

impl Relay {
    /// Opens the stream of an `sse` session, and learns from it where to post.
    pub(super) fn open_sse(self: &Arc<Self>, cancel: &CancelToken) -> Result<Arc<Session>, Miss> {
        let (remote, end) = (&self.remote, CancelToken::new());
        let mut cursor = Cursor::default();
        let (mut events, endpoint) = cancel.with_timeout(CHORE_TIME, |cancel| {
            let linked = end.clone();
            let _hook = cancel.on_cancel(move || linked.cancel());
            let mut events = Events::new(remote.stream(Headers::default(), None, &end)?, remote);
            match events.next(&mut cursor, remote) {
                Ok(event) if event.name == "endpoint" => {
                    let reference = String::from_utf8_lossy(&event.data);
                    Ok((
                        events,
                        remote.follow(&remote.url, reference.trim(), "its endpoint event")?,
                    ))
                }
                _ => Err(Miss::from(
                    remote.fault(Reason::BadReply, "its event stream gave no endpoint"),
                )),
            }
        })?;
        let session = Session::new(Some(endpoint), end);
        let (relay, reading) = (self.clone(), session.clone());
        let read = move || {
            let cause = loop {
                match events.next(&mut cursor, &relay.remote) {
                    Ok(event) => relay.receive_event(&event, Some(&reading)),
                    Err(fault) => break fault,
                }
            };
            let _ = reading.cause.set(cause);
            reading.end.cancel();
        };
        std::thread::Builder::new().spawn(read).map_err(super::no_thread)?;
        Ok(session)
    }

    /// Starts to keep the session, then sends `initialized`. In that order, because a server may
    /// ask for roots at once, and drops what it has no stream for.
    pub(super) fn begin(self: &Arc<Self>, session: &Arc<Session>, initialized: &[u8]) {
        let (opening, opened) = bounded(0);
        let (relay, kept) = (self.clone(), session.clone());
        if let Err(error) = std::thread::Builder::new().spawn(move || relay.keep(&kept, opening)) {
            log_line(&super::no_thread(error).message);
        }
        let _ = opened.recv_timeout(HEAD_WAIT);
        self.tell(session, initialized);
    }

    fn keep(self: &Arc<Self>, session: &Arc<Session>, opening: Sender<()>) {
        if session.endpoint.is_some() {
            drop(opening);
            let _ = session.end.signal().recv();
        } else {
            self.read_get_stream(session, opening);
        }
        // Without waiting for a call, or the client would miss notifications until it made one.
        let mut cursor = Cursor::default();
        while session.end.is_cancelled() && cursor.pause(&self.closing) {
            if self.live_session(&self.closing).is_ok() {
                break;
            }
        }
    }

    /// Returns when the session has ended, or the remote proves to have no such stream.
    fn read_get_stream(&self, session: &Arc<Session>, opening: Sender<()>) {
        let mut opening = Some(opening);
        let mut cursor = Cursor::default();
        let (mut has_worked, mut refusals) = (false, 0);
        loop {
            let opened =
                self.remote.stream(session.headers(), cursor.last_event.as_deref(), &session.end);
            opening.take();
            match opened {
                Ok(reply) => {
                    has_worked = true;
                    let mut events = Events::new(reply, &self.remote);
                    let ended = loop {
                        match events.next(&mut cursor, &self.remote) {
                            Ok(event) => self.receive_event(&event, Some(session)),
                            Err(fault) => break fault,
                        }
                        cursor.progressed();
                    };
                    if ended.reason == Reason::TooLarge {
                        log_line(&ended.message);
                        // Resuming would fetch the same message again.
                        cursor.last_event = None;
                    }
                }
                // Before it has worked, a 404 may only mean that GET has no route.
                Err(miss) if has_worked && session.is_lost(&miss) => return session.end.cancel(),
                Err(Miss { status: Some(405), .. }) => return,
                Err(Miss { status: Some(..429), .. }) if has_worked => cursor.last_event = None,
                Err(Miss { status: Some(..429), .. }) => refusals += 1,
                Err(_) => {}
            }
            if (refusals == MAX_REFUSALS && !has_worked) || !cursor.pause(&session.end) {
                return;
            }
        }
    }
}
