//! Server-sent events: writing one, and reading a stream as the HTML standard defines it.

use std::mem;
use std::time::Duration;

use wide::u8x16;

use super::simd::is;
use super::{Raw, Splice};

/// Appends an event. `data` must have no CR or LF, and must be JSON unless it is all ASCII.
pub fn write_event(out: &mut Vec<u8>, event: &str, data: &Splice) {
    out.reserve(event.len() + data.len() + "event: \ndata: \n\n".len());
    if !event.is_empty() {
        out.extend_from_slice(b"event: ");
        out.extend_from_slice(event.as_bytes());
        out.push(b'\n');
    }
    out.extend_from_slice(b"data: ");
    for piece in data.pieces() {
        write_data(out, piece);
    }
    out.extend_from_slice(b"\n\n");
}

/// Some clients end a line at these characters too, so they are escaped. In JSON they occur only in
/// strings, where the escape means the same.
const SEPARATORS: [(&str, &str); 3] =
    [("\u{2028}", "\\u2028"), ("\u{2029}", "\\u2029"), ("\u{85}", "\\u0085")];

fn write_data(out: &mut Vec<u8>, data: &[u8]) {
    let (mut written, mut at) = (0, 0);
    while let Some(found) = find_separator(data, at) {
        at = found + 1;
        for (separator, escape) in SEPARATORS {
            if data[found..].starts_with(separator.as_bytes()) {
                out.extend_from_slice(&data[written..found]);
                out.extend_from_slice(escape.as_bytes());
                written = found + separator.len();
            }
        }
    }
    out.extend_from_slice(&data[written..]);
}

/// The next index from `at` where a separator may begin. It compares two bytes of each, because
/// curly quotes and dashes have the same first byte and are common.
fn find_separator(data: &[u8], mut at: usize) -> Option<usize> {
    at += memchr::memchr2(0xe2, 0xc2, &data[at..])?;
    while let Some(window) = data[at..].first_chunk::<18>() {
        let lanes = |offset: usize| u8x16::new(std::array::from_fn(|i| window[offset + i]));
        let long = is(lanes(0), 0xe2) & is(lanes(2) | u8x16::splat(1), 0xa9);
        let found = (long | is(lanes(0), 0xc2) & is(lanes(1), 0x85)).to_bitmask();
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize);
        }
        at += 16;
    }
    Some(at + memchr::memchr2(0xe2, 0xc2, &data[at..])?)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// `message` unless the stream names another.
    pub name: String,
    pub data: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event in the stream is too large")]
pub struct TooLarge;

/// An id must fit in a header.
const MAX_ID: usize = 4096;

/// Reads an event stream that arrives in pieces of any size.
#[derive(Debug, Default)]
pub struct Parser {
    max_event: usize,
    /// The unfinished line.
    line: Vec<u8>,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_cr: bool,
    past_first_line: bool,
    name: String,
    /// Each data line so far, with an LF after it.
    data: Vec<u8>,
    /// That of the unfinished block.
    id: Option<String>,
    new_id: Option<String>,
    retry: Option<Duration>,
}

impl Parser {
    /// `max_event` bounds the data of one event.
    pub fn new(max_event: usize) -> Parser {
        Parser { max_event, ..Parser::default() }
    }

    /// The events that `input` completes.
    pub fn feed(&mut self, mut input: &[u8]) -> Result<Vec<Event>, TooLarge> {
        let mut events = Vec::new();
        while let Some(&first) = input.first() {
            if mem::take(&mut self.after_cr) && first == b'\n' {
                input = &input[1..];
                continue;
            }
            let end = memchr::memchr2(b'\r', b'\n', input).unwrap_or(input.len());
            // The extra room is for a field's name, and for an event's other lines when its data is
            // as large as allowed.
            if self.data.len() + self.line.len() + end > self.max_event.saturating_add(2 * MAX_ID) {
                return Err(TooLarge);
            }
            self.line.extend_from_slice(&input[..end]);
            let Some((&ending, rest)) = input[end..].split_first() else { break };
            (self.after_cr, input) = (ending == b'\r', rest);
            events.extend(self.end_line()?);
            self.line.clear();
        }
        Ok(events)
    }

    /// How long the server asked its clients to wait before they reconnect.
    pub fn retry(&self) -> Option<Duration> {
        self.retry
    }

    /// The last event id, if a block has set it since this was last called. The block need have no
    /// data. It is empty if there is none to resume from, as when the id is too long to send back.
    pub fn take_id(&mut self) -> Option<String> {
        self.new_id.take()
    }

    fn end_line(&mut self) -> Result<Option<Event>, TooLarge> {
        let mut line = &self.line[..];
        if !mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        if line.is_empty() {
            return Ok(self.end_event());
        }
        let (field, value) = match memchr::memchr(b':', line) {
            Some(colon) => (&line[..colon], &line[colon + 1..]),
            None => (line, &[][..]),
        };
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"data" if self.data.len() + value.len() > self.max_event => return Err(TooLarge),
            b"data" => {
                self.data.reserve(value.len() + 1);
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => self.name = String::from_utf8_lossy(value).into_owned(),
            b"id" if value.contains(&0) => {}
            b"id" if value.len() > MAX_ID => self.id = Some(String::new()),
            b"id" => self.id = Some(String::from_utf8_lossy(value).into()),
            b"retry" => self.retry = Raw(value).as_u64().map(Duration::from_millis).or(self.retry),
            _ => {}
        }
        Ok(None)
    }

    fn end_event(&mut self) -> Option<Event> {
        self.new_id = self.id.take().or(self.new_id.take());
        let name = mem::take(&mut self.name);
        self.data.pop()?;
        let name = if name.is_empty() { "message".to_owned() } else { name };
        Some(Event { name, data: mem::take(&mut self.data) })
    }
}
