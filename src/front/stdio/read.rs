//! Reads stdin a line at a time, and never keeps much more of one than `max-message`.

use std::io::{self, BufRead, Read};

use super::input::Line;
use crate::front::message::{request_id, scan, too_large};
use crate::mcp::jsonrpc;
use crate::wire::{Field, Fields, Outline, OwnedMessage};

/// A line of this length is scanned again where it lies, since a copy would double its memory.
const LARGE_LINE: usize = 1 << 20;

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
            return Ok(Some(parse_line(line)));
        }
    }
    Ok(None)
}

pub fn parse_line(mut line: Vec<u8>) -> Line {
    let (start, mut fields) = (line.as_ptr().addr(), Fields::default());
    let message = scan(&mut line, &mut fields).map_err(|fault| fault.render(None))?;
    let (skipped, len) = (message.bytes.as_ptr().addr() - start, message.bytes.len());
    if len < LARGE_LINE {
        return Ok(message.to_owned_message());
    }
    line.truncate(skipped + len);
    line.drain(..skipped);
    jsonrpc::scan(line).map_err(|fault| fault.render(None))
}

pub fn refuse_too_long(outline: Option<OwnedMessage>, limit: usize) -> Line {
    let message = outline.as_ref().map(OwnedMessage::message);
    let id = message.and_then(|message| message.get(Field::Id)).map(|id| id.0);
    let error = too_large(limit).render(id);
    // The error takes the place of an answer, and goes to whoever asked.
    let is_answer = id.is_some() && message.and_then(request_id).is_none();
    if is_answer { parse_line(error) } else { Err(error) }
}
