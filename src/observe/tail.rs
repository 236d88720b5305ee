//! The calls that one `standpipe tail` has yet to be sent. Loops add to a queue of bounded size and
//! never wait for its reader: what does not fit is counted and dropped.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};
use serde_json::json;

use super::Record;
use crate::config::Server;
use crate::mcp::jsonrpc::excerpt;
use crate::wire::{Raw, Splice};

/// How many bytes may wait for one reader.
const MAX_QUEUED: usize = 4 << 20;
/// How much of one body is shown.
const MAX_BODY: usize = 256 << 10;

/// How far a call has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// It cannot be routed until a list has come.
    Waiting,
    Start,
    /// It began before the reader came.
    Running,
    End,
}

pub struct Tail {
    /// The name or slug of the servers to show.
    only: Option<String>,
    has_bodies: bool,
    is_closed: AtomicBool,
    queue: Mutex<Queue>,
    has_lines: Condvar,
}

#[derive(Default)]
struct Queue {
    events: Vec<Event>,
    bytes: usize,
    /// How many were dropped, all of them after the last of `events`.
    missed: u64,
}

/// A copy of what a line needs. The reader's thread does the formatting.
struct Event {
    time: SystemTime,
    phase: Phase,
    call: Option<u64>,
    /// The record without its texts, which follow.
    record: Record<'static>,
    server: String,
    slug: String,
    name: Option<String>,
    caller: String,
    body: Option<Vec<u8>>,
}

impl Tail {
    pub fn new(only: Option<String>, has_bodies: bool) -> Tail {
        let (is_closed, queue, has_lines) = Default::default();
        Tail { only, has_bodies, is_closed, queue, has_lines }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// The reader has gone. Each loop lets go of it at its next call.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        *self.queue.lock() = Queue::default();
    }

    /// `call` pairs the lines of one call. `server` is `None` for the merged endpoint's own calls.
    pub fn push(
        &self,
        (phase, call): (Phase, Option<u64>),
        server: Option<&Server>,
        record: &Record,
        body: Option<&Splice>,
    ) {
        let server = server.map_or(record.server, |server| &server.name);
        if self.only.as_ref().is_some_and(|only| only != server && only != record.server) {
            return;
        }
        let body = body.filter(|_| self.has_bodies);
        let name = record.item().map(excerpt);
        let texts = [server, record.server, name.as_deref().unwrap_or_default(), record.caller];
        let kept = body.map_or(0, |body| body.len().min(MAX_BODY));
        let bytes = size_of::<Event>() + texts.map(str::len).iter().sum::<usize>() + kept;
        let mut queue = self.queue.lock();
        if queue.missed > 0 || queue.bytes + bytes > MAX_QUEUED {
            queue.missed += 1;
            return;
        }
        let copy = |body: &Splice| {
            body.pieces().fold(Vec::with_capacity(kept), |mut copy, piece| {
                copy.extend_from_slice(&piece[..piece.len().min(kept - copy.len())]);
                copy
            })
        };
        queue.bytes += bytes;
        queue.events.push(Event {
            time: SystemTime::now(),
            phase,
            call,
            record: Record { server: "", name: b"", caller: "", requester: None, ..*record },
            server: server.to_owned(),
            slug: record.server.to_owned(),
            name,
            caller: record.caller.to_owned(),
            body: body.map(copy),
        });
        self.has_lines.notify_one();
    }

    /// Takes all that waits, as JSON objects. If nothing does, it waits up to `patience` for some.
    pub fn take(&self, patience: Duration) -> impl Iterator<Item = Vec<u8>> + use<> {
        let mut queue = self.queue.lock();
        if queue.events.is_empty() {
            self.has_lines.wait_for(&mut queue, patience);
        }
        let Queue { events, missed, .. } = std::mem::take(&mut *queue);
        let notice = json!({"time": show(SystemTime::now()), "event": "missed", "lines": missed});
        let notice = (missed > 0).then(|| notice.to_string().into_bytes());
        events.into_iter().map(Event::render).chain(notice)
    }
}

fn show(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

impl Event {
    fn render(self) -> Vec<u8> {
        let Event { phase, record, .. } = &self;
        let event = match phase {
            Phase::Waiting => "waiting",
            Phase::Start => "start",
            Phase::Running => "running",
            Phase::End => "end",
        };
        let mut line = json!({
            "time": show(self.time), "event": event, "call": self.call,
            "server": self.server, "slug": self.slug,
            "method": record.method.as_str(), "name": self.name,
            "caller": self.caller, "transport": record.transport.as_str(),
            "bytes_in": record.bytes_in,
        });
        if matches!(phase, Phase::Running | Phase::End) {
            line["duration_ms"] = json!(record.duration.as_micros() as f64 / 1000.0);
        }
        if *phase == Phase::End {
            line["bytes_out"] = json!(record.bytes_out);
            line["outcome"] = json!(record.outcome.as_str());
        }
        let Some(body) = &self.body else { return line.to_string().into_bytes() };
        let text = String::from_utf8_lossy(body);
        if body.len() < if *phase == Phase::End { record.bytes_out } else { record.bytes_in } {
            line["body_start"] = json!(text);
            return line.to_string().into_bytes();
        }
        // In JSON these can only stand between values.
        let text = text.replace(['\n', '\r', '\t'], " ");
        Raw(line.to_string().as_bytes()).edit(&[("body", Some(text.trim().as_bytes()))])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::mcp::Method;

    fn push(tail: &Tail, call: u64, body: &str) {
        let record = Record {
            server: "git",
            method: Method::ToolsCall,
            name: b"log",
            bytes_in: body.len(),
            ..Record::BLANK
        };
        tail.push((Phase::Start, Some(call)), None, &record, Some(&Splice::new(body.as_bytes())));
    }

    fn take(tail: &Tail) -> Vec<Value> {
        let lines = tail.take(Duration::ZERO).inspect(|line| assert!(!line.contains(&b'\n')));
        lines.map(|line| serde_json::from_slice(&line).unwrap()).collect()
    }

    #[test]
    fn what_does_not_fit_is_counted_where_it_was_dropped() {
        let (tail, large) = (Tail::new(None, true), json!("x".repeat(100_000)).to_string());
        (0..100).for_each(|call| push(&tail, call, &large));
        push(&tail, 100, "{}");
        let mut lines = take(&tail);
        let missed = lines.pop().unwrap()["lines"].as_u64().unwrap();
        assert!(lines.len() * large.len() <= MAX_QUEUED);
        assert!(lines.iter().map(|line| line["call"].as_u64().unwrap()).eq(0..101 - missed));
        push(&tail, 101, "{}");
        assert_eq!(take(&tail).iter().map(|line| &line["call"]).collect::<Vec<_>>(), [101]);
    }

    #[test]
    fn a_body_is_one_line_of_json_or_else_the_start_of_its_text() {
        let tail = Tail::new(None, true);
        push(&tail, 1, "{\r\n\t\"a\": \"\\n\"\n}\n");
        push(&tail, 2, &json!("é".repeat(MAX_BODY)).to_string());
        let lines = take(&tail);
        assert_eq!(lines[0]["body"], json!({"a": "\n"}));
        assert_eq!(lines[1]["body_start"], format!("\"{}\u{fffd}", "é".repeat(MAX_BODY / 2 - 1)));
    }
}
