//! The `stdio` transport, on standpipe's own stdin and stdout: one session, and a message a line.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use super::gateway::Gateway;
use super::message::{request_id, scan, too_large};
use crate::access::Caller;
use crate::mcp::{Fault, Transport};
use crate::route::{Client, EndpointId, Identity, SessionId, Sink};
use crate::wire::{Field, Fields, Outline, OwnedMessage};

/// The sink of all that goes to stdout.
pub const STDOUT: Sink = Sink(u64::MAX);

/// A line of input: a message, or else the error that must be written back.
pub type Line = Result<OwnedMessage, Vec<u8>>;

pub struct Session {
    endpoint: EndpointId,
    identity: Identity,
    id: SessionId,
    signed_id: Arc<str>,
}

fn client<'a>(endpoint: EndpointId, identity: &'a Identity, id: Option<&'a str>) -> Client<'a> {
    let (transport, session) = (Transport::Stdio, id.map(str::as_bytes));
    Client { endpoint, transport, identity, session, sink: STDOUT, streams: true, headers: None }
}

impl Session {
    pub fn open(gateway: &mut Gateway) -> Result<Session, Fault> {
        let endpoint =
            gateway.router.plan().lone().map_or(EndpointId::MERGED, |lone| lone.endpoint);
        let identity = Identity { caller: Caller::anonymous(), credentials: None };
        let client = client(endpoint, &identity, None);
        let (id, signed_id) = gateway.route().open_session(&client)?;
        Ok(Session { endpoint, identity, id, signed_id })
    }

    /// Returns the error to write back, if the line is refused.
    pub fn receive(&self, line: Line, gateway: &mut Gateway) -> Option<Vec<u8>> {
        let message = match &line {
            Ok(message) => message.message(),
            Err(_) => return line.err(),
        };
        let client = client(self.endpoint, &self.identity, Some(&self.signed_id));
        let fault = gateway.submit(&client, message).err()?;
        // JSON-RPC never responds to a notification or an answer.
        let has = |field| message.span(field).is_some();
        (has(Field::Id) == has(Field::Method)).then(|| fault.render(request_id(message)))
    }

    pub fn input_closed(&self, gateway: &mut Gateway) {
        gateway.route().input_closed(self.id);
    }
}

/// The next line that is not blank. Of one longer than `limit`, little more than that is kept.
pub fn read_line(input: &mut impl BufRead, limit: usize) -> io::Result<Option<Line>> {
    // With room for CRLF.
    let room = limit.saturating_add(2);
    let mut read = |piece: &mut Vec<u8>| {
        piece.clear();
        input.by_ref().take(room as u64).read_until(b'\n', piece)
    };
    let goes_on = |piece: &[u8]| piece.len() == room && !piece.ends_with(b"\n");
    let mut line = Vec::new();
    while read(&mut line)? > 0 {
        if goes_on(&line) || line.trim_ascii_end().len() > limit {
            let mut outline = Outline::default();
            outline.feed(&line);
            while goes_on(&line) {
                read(&mut line)?;
                outline.feed(&line);
            }
            return Ok(Some(refuse_too_long(outline.message(), limit)));
        } else if !line.trim_ascii().is_empty() {
            return Ok(Some(parse(line)));
        }
    }
    Ok(None)
}

fn parse(mut line: Vec<u8>) -> Line {
    let scanned = scan(&mut line, &mut Fields::default()).map(|found| found.to_owned_message());
    scanned.map_err(|fault| fault.render(None))
}

fn refuse_too_long(outline: Option<OwnedMessage>, limit: usize) -> Line {
    let message = outline.as_ref().map(OwnedMessage::message);
    let id = message.and_then(|message| message.get(Field::Id)).map(|id| id.0);
    let error = too_large(limit).render(id);
    // The error takes the place of an answer, and goes to whoever asked.
    let is_answer = id.is_some() && message.and_then(request_id).is_none();
    if is_answer { parse(error) } else { Err(error) }
}
