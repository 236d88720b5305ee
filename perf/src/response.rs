//! Reads one HTTP response from however many pieces it arrives in.

use std::io;

use httparse::Status;

use crate::inbox::Inbox;

#[derive(Default)]
pub struct Response {
    /// Zero until the head has arrived.
    pub status: u16,
    pub session: Option<String>,
    pub event_stream: bool,
    /// Whether the server will close the connection after this response.
    pub closes: bool,
    /// The body so far, without chunk framing.
    pub body: Vec<u8>,
    next: Next,
}

#[derive(Clone, Copy, Default)]
enum Next {
    #[default]
    Head,
    Body(usize),
    ChunkSize,
    Chunk(usize),
    ChunkEnd {
        last: bool,
    },
}

impl Response {
    /// Makes ready for the next response, keeping the body's memory.
    pub fn reset(&mut self) {
        self.body.clear();
        *self = Response { body: std::mem::take(&mut self.body), ..Response::default() };
    }

    /// Consumes what belongs to this response, and says whether it is complete.
    pub fn advance(&mut self, inbox: &mut Inbox) -> io::Result<bool> {
        loop {
            let bytes = inbox.unread();
            let (used, next) = match self.next {
                Next::Head => match self.head(bytes)? {
                    Some(step) => step,
                    None => return Ok(false),
                },
                Next::Body(0) => return Ok(true),
                _ if bytes.is_empty() => return Ok(false),
                Next::Body(due) => {
                    let used = self.take(bytes, due);
                    (used, Next::Body(due - used))
                }
                Next::ChunkSize => match httparse::parse_chunk_size(bytes) {
                    Ok(Status::Complete((used, 0))) => (used, Next::ChunkEnd { last: true }),
                    Ok(Status::Complete((used, size))) => (used, Next::Chunk(size as usize)),
                    Ok(Status::Partial) => return Ok(false),
                    Err(_) => return Err(io::Error::other("a chunk's size is not valid")),
                },
                Next::Chunk(due) => match self.take(bytes, due) {
                    used if used == due => (used, Next::ChunkEnd { last: false }),
                    used => (used, Next::Chunk(due - used)),
                },
                Next::ChunkEnd { last } => match bytes {
                    b"\r" => return Ok(false),
                    [b'\r', b'\n', ..] => (2, if last { Next::Body(0) } else { Next::ChunkSize }),
                    _ => return Err(io::Error::other("a chunk does not end in CRLF")),
                },
            };
            inbox.start += used;
            self.next = next;
        }
    }

    fn take(&mut self, bytes: &[u8], due: usize) -> usize {
        let used = due.min(bytes.len());
        self.body.extend_from_slice(&bytes[..used]);
        used
    }

    fn head(&mut self, bytes: &[u8]) -> io::Result<Option<(usize, Next)>> {
        let mut headers = [httparse::EMPTY_HEADER; 24];
        let mut head = httparse::Response::new(&mut headers);
        let Status::Complete(used) = head.parse(bytes).map_err(io::Error::other)? else {
            return Ok(None);
        };
        self.status = head.code.unwrap_or_default();
        // With no framing, the body lasts as long as the connection.
        let mut next = Next::Body(if self.status == 204 { 0 } else { usize::MAX });
        for header in head.headers {
            let is = |name| header.name.eq_ignore_ascii_case(name);
            if is("content-length") {
                next = Next::Body(crate::request::number(header.value));
            } else if is("transfer-encoding") {
                next = Next::ChunkSize;
            } else if is("content-type") {
                self.event_stream = header.value.starts_with(b"text/event-stream");
            } else if is("connection") {
                self.closes = header.value.eq_ignore_ascii_case(b"close");
            } else if is("mcp-session-id") {
                self.session = Some(String::from_utf8_lossy(header.value).into_owned());
            }
        }
        Ok(Some((used, next)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_ends_at_its_last_byte_however_it_is_split() {
        let sized = "HTTP/1.1 200 OK\r\ncontent-length: 12\r\n\r\nhello, world";
        let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n\
                       1\r\nh\r\nb\r\nello, world\r\n0\r\n\r\n";
        for whole in [sized, chunked] {
            for split in 1..whole.len() {
                let (mut inbox, mut response) = (Inbox::new(8), Response::default());
                let (first, second) = whole.as_bytes().split_at(split);
                for (mut piece, complete) in [(first, false), (second, true)] {
                    while !piece.is_empty() {
                        inbox.fill(&mut piece).unwrap();
                    }
                    assert_eq!(response.advance(&mut inbox).unwrap(), complete);
                }
                assert_eq!((response.status, &response.body[..]), (200, &b"hello, world"[..]));
                assert_eq!(inbox.unread(), b"");
            }
        }
    }
}
