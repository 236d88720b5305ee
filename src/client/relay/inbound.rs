//! What comes from the remote: replies go to their calls, and everything else to stdout.

use std::collections::HashMap;
use std::sync::Arc;

use super::calls::{Call, method_of};
use super::events::{Cursor, Events};
use super::miss::{self, Miss};
use super::session::Session;
use super::{Relay, emit};
use crate::client::error::log_line;
use crate::client::http::{CancelToken, Response};
use crate::mcp::{Method, Reason};
use crate::wire::sse::Event;
use crate::wire::{Field, OwnedMessage, Raw, Splice, salvage_id};

/// How often in a row the resuming of a call's stream may fail to connect.
const MAX_RESUME_FAILURES: u32 = 5;

/// The remote's questions, under ids of ours. Each new session numbers its own from the start, and
/// a late answer must not be taken for the answer to another.
#[derive(Default)]
pub struct Questions {
    next: u64,
    open: HashMap<u64, (Arc<Session>, Vec<u8>)>,
}

impl Questions {
    /// The session that asked, and the answer with that session's id.
    pub fn answer(&mut self, answer: &OwnedMessage) -> Option<(Arc<Session>, Vec<u8>)> {
        let (session, id) = self.open.remove(&answer.message().get(Field::Id)?.as_u64()?)?;
        Some((session, with(answer, Field::Id, &id)))
    }

    /// Rewrites a question, or the cancelling of one. `None` is for nobody.
    fn relabel(&mut self, message: &OwnedMessage, session: &Arc<Session>) -> Option<Vec<u8>> {
        if let Some(id) = message.message().get(Field::Id) {
            self.next += 1;
            self.open.insert(self.next, (session.clone(), id.0.to_vec()));
            return Some(with(message, Field::Id, self.next.to_string().as_bytes()));
        }
        let theirs = message.message().get(Field::RequestId)?.0;
        let (&ours, _) = self
            .open
            .iter()
            .find(|(_, (asker, id))| Arc::ptr_eq(asker, session) && id == theirs)?;
        self.open.remove(&ours);
        Some(with(message, Field::RequestId, ours.to_string().as_bytes()))
    }
}

fn with(parcel: &OwnedMessage, field: Field, value: &[u8]) -> Vec<u8> {
    let message = parcel.message();
    let mut splice = Splice::new(message.bytes);
    if let Some(span) = message.span(field) {
        splice.replace(span, value);
    }
    splice.to_vec()
}

impl Relay {
    /// Posts `call` by way of `post`, and reads the response up to the call's reply.
    pub(super) fn exchange(
        &self,
        call: &Call,
        session: Option<&Arc<Session>>,
        post: impl FnOnce(&CancelToken) -> Result<Response, Miss>,
    ) -> Result<OwnedMessage, Miss> {
        // The response may outlive the call, and be cut without the call's other work being cut.
        let cancel = CancelToken::new();
        let linked = cancel.clone();
        let _hook = call.cancel.on_cancel(move || linked.cancel());
        let mut reply = post(&cancel)?;
        if reply.has_type("text/event-stream") {
            return self.follow(reply, call, session, &cancel);
        }
        let body = reply.read_up_to(self.remote.max_message);
        let body = body.map_err(|error| miss::cut(&self.remote, error))?;
        let body = body.ok_or_else(|| miss::too_large(&self.remote))?;
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii_start();
        if matches!(json, [b'{' | b'[', ..]) {
            self.receive(json, session);
        }
        match call.reply.try_recv() {
            Ok(settled) => Ok(settled?),
            Err(_) => Err(miss::describe(&self.remote, &reply, body)),
        }
    }

    /// Reads a call's stream. A legacy server that numbers its events lets a dropped one resume.
    fn follow(
        &self,
        reply: Response,
        call: &Call,
        session: Option<&Arc<Session>>,
        cancel: &CancelToken,
    ) -> Result<OwnedMessage, Miss> {
        let mut cursor = Cursor::default();
        let mut events = Events::new(reply, &self.remote);
        loop {
            let event = events
                .next(&mut cursor, &self.remote)
                .map(|event| self.receive_event(&event, session));
            if let Ok(settled) = call.reply.try_recv() {
                self.spent.drain(events, cancel);
                return Ok(settled?);
            }
            let Err(fault) = event else { continue };
            let resumable =
                session.filter(|_| cursor.last_event.is_some() && fault.reason != Reason::TooLarge);
            let resumed = resumable.and_then(|session| self.resume(session, &mut cursor, cancel));
            events = Events::new(resumed.ok_or(fault)?, &self.remote);
        }
    }

    fn resume(
        &self,
        session: &Session,
        cursor: &mut Cursor,
        cancel: &CancelToken,
    ) -> Option<Response> {
        cursor.progressed();
        for _ in 0..MAX_RESUME_FAILURES {
            if !cursor.pause(cancel) {
                break;
            }
            match self.remote.stream(session.headers(), cursor.last_event.as_deref(), cancel) {
                Ok(reply) => return Some(reply),
                Err(Miss { status: Some(..500), .. }) => break,
                Err(_) => {}
            }
        }
        None
    }

    pub(super) fn receive_event(&self, event: &Event, session: Option<&Arc<Session>>) {
        match event.name.as_str() {
            "" | "message" => self.receive(&event.data, session),
            "error" => {
                let said = self.remote.quote(&String::from_utf8_lossy(&event.data));
                log_line(&format!("{}: its stream reported an error: {said}", self.remote.origin));
            }
            _ => {}
        }
    }

    fn receive(&self, bytes: &[u8], session: Option<&Arc<Session>>) {
        let parcel = match OwnedMessage::scan(bytes.trim_ascii().to_vec()) {
            Ok(parcel) => parcel,
            Err(error) => {
                let fault =
                    self.remote.fault(Reason::BadReply, format!("a message is not valid: {error}"));
                return match salvage_id(bytes) {
                    Some(id) => self.calls.settle(id.to_string().as_bytes(), Err(fault)),
                    None => log_line(&fault.message),
                };
            }
        };
        let message = parcel.message();
        if message.fields.batch {
            let members = Raw(message.bytes).elements().filter(|member| member.is_object());
            return members.for_each(|member| self.receive(member.0, session));
        }
        let id = message.get(Field::Id);
        match (method_of(&parcel), session) {
            (None, _) => {
                if let Some(id) = id.map(|id| id.0.to_vec()) {
                    self.calls.settle(&id, Ok(parcel));
                }
            }
            (Some(method), Some(session)) if id.is_some() || method == Method::Cancelled => {
                let relabelled = self.questions.lock().relabel(&parcel, session);
                relabelled.inspect(|frame| emit(frame));
            }
            (Some(_), _) => emit(message.bytes),
        }
    }
}
