//! What the daemon writes to a `share` process, a line at a time.
//!
//! The daemon reads and writes the client's own stdin and stdout, so `share` sees no message. These
//! notes tell it enough to answer for a daemon that dies, and to carry on with the next one.

/// The daemon's first line. `share` then sends its request as a line of JSON, with its stdin and
/// stdout attached. A daemon that says anything else is of another version, and is sent nothing.
pub const GREETING: &[u8] = b"standpipe share 2\n";

/// What a `share` expects that starts a daemon and sets no [`GREETING_VARIABLE`].
pub const FIRST_GREETING: &[u8] = b"standpipe share 1\n";

/// Holds the greeting that a daemon's clients expect. A later daemon that takes over from it inherits
/// that, so each must go on reading the requests of every earlier version.
pub const GREETING_VARIABLE: &str = "STANDPIPE_GREETING";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Note<'a> {
    /// A request with this id has been read.
    Began(&'a [u8]),
    /// It has been cancelled, or the whole of its reply has been written.
    Ended(&'a [u8]),
    /// A request whose effect lasts, which the next daemon must be sent again.
    Lasting(&'a [u8]),
    /// Whether what has been written to stdout ends in the middle of a line.
    MidLine(bool),
    /// A line of the child's stderr.
    Stderr(&'a [u8]),
    /// Stdin has ended and every reply has been written, or stdout has been closed.
    Done,
    /// Another daemon has taken over, and the client has no call here. A `share` that does not know
    /// this note goes there at its client's next message.
    Moved,
}

impl<'a> Note<'a> {
    /// Its line, in pieces. No payload has a newline.
    pub fn pieces(self) -> [&'a [u8]; 3] {
        let (tag, payload): (&[u8], &[u8]) = match self {
            Note::Began(id) => (b"+", id),
            Note::Ended(id) => (b"-", id),
            Note::Lasting(request) => (b"=", request),
            Note::MidLine(true) => (b"(", b""),
            Note::MidLine(false) => (b")", b""),
            Note::Stderr(line) => (b"!", line),
            Note::Done => (b".", b""),
            Note::Moved => (b">", b""),
        };
        [tag, payload, b"\n"]
    }

    /// `None` for a line that the daemon's death cut short.
    pub fn parse(line: &'a [u8]) -> Option<Note<'a>> {
        Some(match line.strip_suffix(b"\n")?.split_first()? {
            (b'+', id) => Note::Began(id),
            (b'-', id) => Note::Ended(id),
            (b'=', request) => Note::Lasting(request),
            (b'(', _) => Note::MidLine(true),
            (b')', _) => Note::MidLine(false),
            (b'!', line) => Note::Stderr(line),
            (b'.', _) => Note::Done,
            (b'>', _) => Note::Moved,
            _ => return None,
        })
    }
}

/// How the id of a request begins that standpipe makes in the client's place. Its reply is dropped.
pub const OWN_ID: &str = "\"standpipe-own-";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_note_is_read_as_it_was_written_and_none_from_part_of_a_line() {
        use Note::*;
        let all = [Began(b"\"a\""), Ended(b"7"), Lasting(b"{}"), Stderr(b"+1"), Done, Moved];
        for note in all.into_iter().chain([MidLine(true), MidLine(false)]) {
            let line = note.pieces().concat();
            assert_eq!(Note::parse(&line), Some(note));
            assert_eq!(Note::parse(&line[..line.len() - 1]), None);
        }
    }
}
