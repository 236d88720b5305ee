//! The lines of the audit log. The format is stored, so a member never changes its name or meaning
//! without a new version.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, SystemTime};

use super::text::{MAX_BODY, MAX_TEXT, write_string};
use crate::mcp::{Method, Reason};
use crate::observe::requester::fingerprint;
use crate::observe::{Record, Requester};
use crate::wire::{Raw, Splice};

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    /// A call is running.
    Start,
    /// A call has ended.
    Call,
    /// A request did not become a call.
    Refusal,
    Login,
}

/// All that one line says.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub event: Event,
    pub record: &'a Record<'a>,
    pub route: Option<&'static str>,
    pub status: Option<u16>,
    /// This and `reply` are given only under `audit-bodies`.
    pub arguments: Option<&'a [u8]>,
    pub reply: Option<&'a Splice<'a>>,
}

/// A time in RFC 3339, to the millisecond.
#[derive(Clone, Copy)]
pub struct Stamp([u8; 24]);

impl Stamp {
    pub fn new(time: SystemTime) -> Stamp {
        let (mut text, time) = ([b'0'; 24], time.max(SystemTime::UNIX_EPOCH));
        let _ = write!(&mut text[..], "{}", humantime::format_rfc3339_millis(time));
        Stamp(text)
    }
}

impl<'a> Entry<'a> {
    pub fn new(event: Event, record: &'a Record<'a>) -> Entry<'a> {
        Entry { event, record, route: None, status: None, arguments: None, reply: None }
    }

    pub(super) fn write(&self, time: &Stamp, process: &str, out: &mut Vec<u8>) {
        let (Entry { event, record, .. }, mut line) = (*self, Members(out));
        line.begin(time);
        line.word("event", event.as_str());
        if matches!(event, Event::Start | Event::Call) {
            line.name("id");
            line.put(["\"", process, "-", itoa::Buffer::new().format(record.id), "\""]);
        }
        if let Some(requester) = record.requester {
            line.0.extend_from_slice(requester.audited(members_of));
        }
        line.word("transport", record.transport.as_str());
        self.route.inspect(|route| line.word("route", route));
        line.text("server", record.server.as_bytes());
        line.method_and_name(record);
        if event != Event::Start {
            line.word("outcome", record.true_outcome().as_str());
        }
        self.status.inspect(|&status| line.number("status", status));
        if event == Event::Call {
            line.name("tool_error");
            line.put([if record.tool_error { "true" } else { "false" }]);
            line.milliseconds("duration_ms", record.duration);
        }
        if event == Event::Call || record.bytes_in > 0 {
            line.number("bytes_in", record.bytes_in);
        }
        if event == Event::Call {
            line.number("bytes_out", record.bytes_out);
        }
        self.arguments.inspect(|arguments| line.body("arguments", arguments));
        self.reply.inspect(|reply| line.reply(reply));
        line.put(["}\n"]);
    }
}

impl Event {
    fn as_str(self) -> &'static str {
        match self {
            Event::Start => "start",
            Event::Call => "call",
            Event::Refusal => "refusal",
            Event::Login => "login",
        }
    }
}

pub fn write_gap(time: &Stamp, since: &Stamp, counts: &BTreeMap<Reason, u64>, out: &mut Vec<u8>) {
    let mut line = Members(out);
    line.begin(time);
    line.word("event", "gap");
    line.text("since", &since.0);
    let counts: Vec<_> = counts.iter().map(|(why, count)| format!(r#""{why}":{count}"#)).collect();
    line.name("refusals");
    line.put(["{", &counts.join(","), "}}\n"]);
}

fn members_of(requester: &Requester) -> Vec<u8> {
    let Requester { caller, client, session, .. } = requester;
    let (mut out, address) = (Vec::new(), requester.address.map(|address| address.to_string()));
    for (name, value) in [
        ("caller", caller),
        ("address", &address),
        ("client", &client.name),
        ("client_version", &client.version),
        ("session", session),
    ] {
        Members(&mut out).text(name, value.as_deref().unwrap_or_default().as_bytes());
    }
    out
}

/// Appends members to an object. The methods are inlined, so that each name is a fixed-size copy.
struct Members<'a>(&'a mut Vec<u8>);

impl Members<'_> {
    #[inline(always)]
    fn put<const N: usize>(&mut self, pieces: [&str; N]) {
        for piece in pieces {
            self.0.extend_from_slice(piece.as_bytes());
        }
    }

    #[inline(always)]
    fn name(&mut self, name: &str) {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
    }

    fn begin(&mut self, time: &Stamp) {
        self.0.extend_from_slice(br#"{"v":1,"time":""#);
        self.0.extend_from_slice(&time.0);
        self.0.push(b'"');
    }

    /// One of our own fixed names, which needs no escaping.
    #[inline(always)]
    fn word(&mut self, name: &str, value: &'static str) {
        self.name(name);
        self.0.push(b'"');
        self.0.extend_from_slice(value.as_bytes());
        self.0.push(b'"');
    }

    /// It is left out if it is empty.
    #[inline(always)]
    fn text(&mut self, name: &str, value: &[u8]) {
        if !value.is_empty() {
            self.name(name);
            write_string(value, MAX_TEXT, self.0);
        }
    }

    #[inline(always)]
    fn number(&mut self, name: &str, value: impl itoa::Integer) {
        self.name(name);
        self.put([itoa::Buffer::new().format(value)]);
    }

    #[inline(always)]
    fn milliseconds(&mut self, name: &str, duration: Duration) {
        self.number(name, duration.as_millis() as u64);
        let digit = |unit| b'0' + (duration.subsec_micros() / unit % 10) as u8;
        self.0.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
    }

    fn method_and_name(&mut self, record: &Record) {
        if record.method == Method::Other {
            return self.text("method", record.name);
        }
        self.word("method", record.method.as_str());
        match record.item() {
            // Where callers have no tokens, whoever knows a task's id can read its result.
            Some(id) if record.method.is_task() => self.text("name", fingerprint(id).as_bytes()),
            _ => self.text("name", record.name),
        }
    }

    fn body(&mut self, name: &str, json: &[u8]) {
        self.name(name);
        write_string(json, MAX_BODY, self.0);
    }

    fn reply(&mut self, reply: &Splice) {
        let reply = reply.to_vec();
        for (key, value) in Raw(&reply).members() {
            if let Some(name) = ["result", "error"].into_iter().find(|name| key.is(name)) {
                return self.body(name, value.0);
            }
        }
    }
}
