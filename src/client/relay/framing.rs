//! Splits an event stream into events, and passes over one that is too long to keep. Many calls may
//! share a stream, so such an event must not end it.

use std::mem;
use std::time::Duration;

use crate::wire::sse::{Event, Parser};
use crate::wire::{Outline, OwnedMessage};

const DATA: &[u8] = b"data:";

pub enum Framed {
    Event(Event),
    /// The event that has begun is too long. `Skipped` comes at its end.
    TooLarge,
    /// With the top level of its message, if that could be read.
    Skipped(Option<OwnedMessage>),
}

pub struct Framer {
    max_event: usize,
    /// `None` while an event is passed over.
    parser: Option<Parser>,
    outline: Outline,
    /// The first bytes of the unfinished line, as many as tell its field.
    field: Vec<u8>,
    line_len: usize,
    data_len: usize,
    after_cr: bool,
}

impl Framer {
    pub fn new(max_event: usize) -> Framer {
        let (outline, field, line_len, data_len, after_cr) = Default::default();
        let parser = Some(Parser::new(max_event));
        Framer { max_event, parser, outline, field, line_len, data_len, after_cr }
    }

    /// How many bytes of an unfinished event it holds.
    pub fn held(&self) -> usize {
        if self.parser.is_some() { self.data_len + self.line_len } else { 0 }
    }

    pub fn retry(&self) -> Option<Duration> {
        self.parser.as_ref()?.retry()
    }

    pub fn take_id(&mut self) -> Option<String> {
        self.parser.as_mut()?.take_id()
    }

    /// Takes a line, or as much of one as there is, from the front of `input`.
    pub fn feed_line(&mut self, input: &mut &[u8]) -> Option<Framed> {
        let end = memchr::memchr2(b'\r', b'\n', input);
        let (text, (line, rest)) = (
            &input[..end.unwrap_or(input.len())],
            input.split_at(end.map_or(input.len(), |at| at + 1)),
        );
        *input = rest;
        let ends_crlf = mem::replace(&mut self.after_cr, line.ends_with(b"\r")) && line == b"\n";
        self.note(text);
        let ends_event = end.is_some() && !ends_crlf && self.end_line();
        let framed = match self.parser.as_mut().map(|parser| parser.feed(line)) {
            Some(Ok(mut events)) => events.pop().map(Framed::Event),
            Some(Err(_)) => self.parser.take().map(|_| Framed::TooLarge),
            None if ends_event => {
                self.parser = Some(Parser::new(self.max_event));
                Some(Framed::Skipped(mem::take(&mut self.outline).message()))
            }
            None => None,
        };
        if ends_event {
            (self.outline, self.data_len) = Default::default();
        }
        framed
    }

    fn note(&mut self, text: &[u8]) {
        let (field, value) = text.split_at(text.len().min(DATA.len() - self.field.len()));
        self.field.extend_from_slice(field);
        self.line_len += text.len();
        if self.field == DATA {
            self.outline.feed(value);
        }
    }

    /// Returns whether the line was blank.
    fn end_line(&mut self) -> bool {
        let len = mem::take(&mut self.line_len);
        self.data_len += if self.field == DATA { len } else { 0 };
        self.field.clear();
        len == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Field;

    #[test]
    fn an_oversized_event_is_skipped_with_its_id_wherever_the_stream_is_split() {
        let long = format!(r#"data: {{"result":["{}"],"#, "x".repeat(40));
        for (ending, size) in
            ["\n", "\r", "\r\n"].into_iter().flat_map(|e| (1..9).map(move |n| (e, n)))
        {
            let lines = ["data: 1", "", &long, ": note", r#"data:"id":7}"#, "", "data: 2", "", ""];
            let (mut framer, mut seen) = (Framer::new(20), Vec::new());
            for mut piece in lines.join(ending).as_bytes().chunks(size) {
                while !piece.is_empty() {
                    seen.extend(framer.feed_line(&mut piece).map(|framed| match framed {
                        Framed::Event(event) => event.data,
                        Framed::TooLarge => b"!".to_vec(),
                        Framed::Skipped(it) => {
                            it.unwrap().message().get(Field::Id).unwrap().0.into()
                        }
                    }));
                }
            }
            assert_eq!((seen.concat(), framer.held()), (b"1!72".to_vec(), 0));
        }
    }
}
