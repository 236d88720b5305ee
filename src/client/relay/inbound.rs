//! Reads what the remote sends. A reply goes to its call, and anything else goes to stdout. A
//! dropped stream may be resumed with GET, but its call is never posted again.

use std::sync::Arc;

use parking_lot::Mutex;

use super::calls::{Call, Calls, error_of, method_of};
use super::error::{RemoteError, RemoteResult};
use super::events::{Drainer, EventStream, Reconnect, STREAM_OPEN_WAIT};
use super::inflow::Room;
use super::log::log_sparingly;
use super::questions::Questions;
use super::remote::Remote;
use super::session::Session;
use super::stdout::emit;
use crate::client::http::{CancelToken, Response};
use crate::mcp::{Fault, Method, Reason, jsonrpc};
use crate::wire::sse::Event;
use crate::wire::{Field, OwnedMessage, Raw, ScanError, mend, salvage_id};

/// How many attempts in a row to resume a call's stream may fail.
const MAX_RESUME_FAILURES: u32 = 5;

pub struct Inbound {
    remote: Arc<Remote>,
    calls: Arc<Calls>,
    questions: Mutex<Questions>,
    drainer: Drainer,
}

impl Inbound {
    pub fn new(remote: Arc<Remote>, calls: Arc<Calls>) -> Inbound {
        Inbound { remote, calls, questions: Mutex::default(), drainer: Drainer::default() }
    }

    /// Sends `call` by running `post`, and reads the response up to the call's reply.
    pub fn exchange(
        &self,
        call: &Call,
        session: Option<&Arc<Session>>,
        post: impl FnOnce(&CancelToken) -> RemoteResult<Response>,
    ) -> RemoteResult<OwnedMessage> {
        // The response has its own token: the drainer may cancel it while the call's token, which
        // other exchanges share, is still in use.
        let cancel = CancelToken::new();
        let _guard = call.token().propagate_to(&cancel);
        let mut response = post(&cancel)?;
        if response.is_event_stream() {
            let events = self.remote.events(response, &cancel)?;
            return self.read_until_reply(events, call, session, &cancel);
        }
        let (body, room) = self.remote.read_body(&mut response, &cancel)?;
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii_start();
        if matches!(json, [b'{' | b'[', ..]) {
            self.receive(json, &Arc::new(room), session, None);
        }
        let no_reply = |_| self.remote.errors().describe(&response, body);
        Ok(call.reply().try_recv().map_err(no_reply)??)
    }

    /// Reads a call's stream. If it drops, it is resumed, provided a legacy server gave event ids.
    fn read_until_reply(
        &self,
        mut events: EventStream,
        call: &Call,
        session: Option<&Arc<Session>>,
        cancel: &CancelToken,
    ) -> RemoteResult<OwnedMessage> {
        let (mut reconnect, mut give_up) = (Reconnect::default(), None);
        let is_handshake = matches!(call.method(), Method::Initialize | Method::Discover);
        loop {
            let read = events.next(&mut reconnect).map(|event| {
                // An `sse` server may take a POST for the opening of its stream, and never reply.
                if is_handshake && event.0.name == "endpoint" {
                    give_up.get_or_insert_with(|| cancel.cancel_after(STREAM_OPEN_WAIT));
                }
                self.receive_event(event, session, Some(call));
            });
            if let Ok(reply) = call.reply().try_recv() {
                self.drainer.drain(events, cancel);
                return Ok(reply?);
            }
            let Err(fault) = read else { continue };
            if give_up.is_some() {
                let cause = "it answers a POST with the stream of the sse transport";
                let fault = self.remote.errors().fault(Reason::BadReply, cause);
                return Err(RemoteError::from(fault).with_status(200));
            }
            let can_resume = reconnect.last_id().is_some() && fault.reason != Reason::TooLarge;
            let Some(session) = session.filter(|_| can_resume) else { return Err(fault.into()) };
            events = self.resume(session, &mut reconnect, cancel).ok_or(fault)?;
        }
    }

    /// Reads a stream that is no one call's until it ends, and returns why it did. A message that
    /// is too large fails only the call that it answers.
    pub fn read_shared(
        &self,
        mut events: EventStream,
        reconnect: &mut Reconnect,
        session: &Arc<Session>,
    ) -> Fault {
        loop {
            match events.next(reconnect) {
                Ok(event) => self.receive_event(event, Some(session), None),
                Err(fault) if fault.reason == Reason::TooLarge => match events.skip() {
                    Ok(outline) => self.skipped(outline, fault),
                    Err(ended) => return ended,
                },
                Err(ended) => return ended,
            }
            reconnect.reset_backoff();
        }
    }

    fn skipped(&self, outline: Option<OwnedMessage>, fault: Fault) {
        let reply = outline.filter(|outline| method_of(outline).is_none());
        match reply.as_ref().and_then(|reply| reply.message().get(Field::Id)) {
            Some(id) => _ = self.calls.deliver_reply(id.0, Err(fault), None),
            None => log_sparingly(&fault.message),
        }
    }

    fn resume(
        &self,
        session: &Session,
        reconnect: &mut Reconnect,
        cancel: &CancelToken,
    ) -> Option<EventStream> {
        reconnect.reset_backoff();
        for _ in 0..MAX_RESUME_FAILURES {
            if !reconnect.wait(cancel) {
                break;
            }
            match self.remote.open_stream(session.headers(), reconnect.last_id(), cancel) {
                Ok(events) => return Some(events),
                Err(error) if matches!(error.status(), Some(..500)) => break,
                Err(_) => {}
            }
        }
        None
    }

    /// Returns the session whose question this answers, and the answer as that session expects it.
    pub fn match_answer(&self, answer: &OwnedMessage) -> Option<(Arc<Session>, Vec<u8>)> {
        self.questions.lock().close(answer.message())
    }

    /// Cancels the streams that are still being drained.
    pub fn close(&self) {
        self.drainer.close();
    }

    /// `owner` is the call whose own stream this event came on.
    pub fn receive_event(
        &self,
        (event, room): (Event, Room),
        session: Option<&Arc<Session>>,
        owner: Option<&Call>,
    ) {
        match event.name.as_str() {
            "" | "message" => self.receive(&event.data, &Arc::new(room), session, owner),
            "error" => {
                let text = self.remote.errors().redact(&String::from_utf8_lossy(&event.data));
                let origin = self.remote.origin();
                log_sparingly(&format!("{origin}: its stream reported an error: {text}"));
            }
            _ => {}
        }
    }

    fn receive(
        &self,
        bytes: &[u8],
        room: &Arc<Room>,
        session: Option<&Arc<Session>>,
        owner: Option<&Call>,
    ) {
        let owned = match self.scan(bytes.trim_ascii()) {
            Ok(owned) => owned,
            Err(error) => {
                let cause = format!("a message is not valid: {error}");
                let fault = self.remote.errors().fault(Reason::BadReply, cause);
                return match salvage_id(bytes) {
                    Some(id) => {
                        self.calls.deliver_reply(id.to_string().as_bytes(), Err(fault), None);
                    }
                    None => log_sparingly(&fault.message),
                };
            }
        };
        let message = owned.message();
        if message.fields.batch {
            let members = Raw(message.bytes).elements().filter(|member| member.is_object());
            return members.for_each(|member| self.receive(member.0, room, session, owner));
        }
        let id = message.get(Field::Id);
        match (method_of(&owned), session) {
            (None, _) => self.receive_reply(&owned, room, owner),
            (Some(method), Some(session)) if id.is_some() || method == Method::Cancelled => {
                let relabelled = self.questions.lock().relabel(message, session);
                relabelled.inspect(|frame| emit(frame));
                if self.questions.lock().trim() {
                    log_sparingly("too many questions are unanswered; the oldest is forgotten");
                }
            }
            (Some(_), _) => emit(message.bytes),
        }
    }

    fn scan(&self, bytes: &[u8]) -> Result<OwnedMessage, ScanError> {
        OwnedMessage::scan(bytes.to_vec()).or_else(|_| {
            let (message, repairs) = mend(bytes)?;
            for repair in repairs {
                self.remote.warn_once(repair, format_args!("{repair}"));
            }
            Ok(message)
        })
    }

    fn receive_reply(&self, reply: &OwnedMessage, room: &Arc<Room>, owner: Option<&Call>) {
        let (message, room) = (reply.message(), Some(room));
        let id = message.get(Field::Id).filter(|id| !id.is_null());
        if id.is_some_and(|id| self.calls.deliver_reply(id.0, Ok(reply.clone()), room)) {
            return;
        }
        let (own, habit) = match (id, error_of(message), owner) {
            (Some(id), ..) => (
                id.as_whole_number().map(|n| n.to_string().into_bytes()),
                "it changes how an id is written",
            ),
            (None, Some(_), Some(call)) => {
                (Some(call.id().to_vec()), "it leaves the id out of an error")
            }
            (None, Some(error), None) => {
                let text = self.remote.errors().redact(&jsonrpc::error_message(error));
                return self.remote.warn_once("error", format_args!("an error has no id: {text}"));
            }
            (None, None, _) => return,
        };
        let Some(own) = own else { return };
        let mended = jsonrpc::scan(Raw(message.bytes).edit(&[("id", Some(&own))]));
        if self.calls.deliver_reply(&own, mended, room) {
            self.remote.warn_once(habit, format_args!("{habit}; the reply goes to its call"));
        }
    }
}
