//! Finds the frames in a line that holds other bytes too. Only an outermost object can be one, so
//! nothing is found inside another message. The time is linear in the line's length.

use std::ops::Range;

use super::Raw;
use super::raw::nested_len;

/// The rest of a line that has more is not searched.
const MAX_FRAMES: usize = 1024;

/// What looks like a message or a batch. It has not been validated.
#[derive(Debug, PartialEq)]
pub struct Embedded<'a> {
    pub frame: &'a [u8],
    /// The text before or after it, if there is any. It may then be a log's copy of a message.
    pub text: Option<&'a [u8]>,
}

/// A carriage return between frames begins a new row, as on a terminal. A row's frames are found if
/// they stand together at its start or its end. With text on both sides they are a quotation.
#[cold]
pub fn find_embedded(line: &[u8]) -> Vec<Embedded<'_>> {
    let (mut found, mut frames) = (Vec::new(), Vec::new());
    let (mut row, mut at) = (0, 0);
    while let Some(&byte) = line.get(at)
        && found.len() + frames.len() < MAX_FRAMES
    {
        let rest = &line[at..];
        if byte == b'{' || rest.starts_with(b"[{") {
            let Some(len) = nested_len(rest) else { break };
            let value = Raw(&rest[..len]);
            if value.elements().next().unwrap_or(value).get("jsonrpc").is_some() {
                frames.push(at..at + len);
            }
            at += len;
            continue;
        } else if byte == b'\r' {
            end_row(line, row..at, &mut frames, &mut found);
            row = at;
        }
        at += 1;
    }
    end_row(line, row..line.len(), &mut frames, &mut found);
    found
}

fn end_row<'a>(
    line: &'a [u8],
    row: Range<usize>,
    frames: &mut Vec<Range<usize>>,
    found: &mut Vec<Embedded<'a>>,
) {
    let frames = std::mem::take(frames);
    let (Some(first), Some(last)) = (frames.first(), frames.last()) else { return };
    let sides = [&line[row.start..first.start], &line[last.end..row.end]];
    let [before, after] = sides.map(|side| has_text(side).then_some(side));
    let are_apart = frames.windows(2).any(|pair| has_text(&line[pair[0].end..pair[1].start]));
    if !are_apart && before.and(after).is_none() {
        let text = before.or(after);
        found.extend(frames.into_iter().map(|frame| Embedded { frame: &line[frame], text }));
    }
}

/// Whether a terminal would show anything: more than space, control characters, escape sequences
/// and byte-order marks.
pub(super) fn has_text(bytes: &[u8]) -> bool {
    let shows = |c: char| !c.is_whitespace() && !c.is_control() && c != '\u{feff}';
    anstream::adapter::strip_str(&String::from_utf8_lossy(bytes)).any(|text| text.contains(shows))
}
