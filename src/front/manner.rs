//! The heads and framing of a response, in the manner that its request asked for.

use std::io::Write;

use crate::access::HttpResponse;
use crate::wire::http::{self, Head, Header, Verb};
use crate::wire::{Splice, sse};

#[derive(Default)]
pub struct Manner {
    pub keep_alive: bool,
    /// What the client accepts. At least one is true.
    pub json: bool,
    pub events: bool,
    /// CORS lines, each ending in CRLF.
    pub headers: Vec<u8>,
    http11: bool,
    head_only: bool,
}

impl Manner {
    #[inline]
    pub fn of(head: &Head, buf: &[u8]) -> Manner {
        let (json, events) = match head.get(buf, Header::Accept) {
            None | Some(b"application/json, text/event-stream" | b"*/*") => (true, true),
            Some(_) => accepted(head, buf),
        };
        let (keep_alive, http11, head_only) =
            (head.keep_alive, head.http11, head.verb == Verb::Head);
        Manner { keep_alive, json, events, headers: Vec::new(), http11, head_only }
    }

    #[inline]
    pub fn json_head(&self, out: &mut Vec<u8>, status: u16, session: Option<&str>, length: usize) {
        if status == 200 {
            out.extend_from_slice(
                b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: ",
            );
        } else {
            status_line(out, status);
            out.extend_from_slice(if status == 503 { b"Retry-After: 1\r\n" } else { b"" });
            out.extend_from_slice(b"Content-Type: application/json\r\nContent-Length: ");
        }
        out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        out.extend_from_slice(b"\r\n");
        self.end_head(out, session);
    }

    pub fn answer(&self, out: &mut Vec<u8>, answer: &HttpResponse) {
        status_line(out, answer.status);
        out.extend_from_slice(&answer.headers);
        if answer.status != 204 {
            let _ = write!(out, "Content-Length: {}\r\n", answer.body.len());
        }
        self.end_head(out, None);
        if !self.head_only {
            out.extend_from_slice(&answer.body);
        }
    }

    pub fn open_stream(&mut self, out: &mut Vec<u8>, session: Option<&str>) {
        out.extend_from_slice(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\
              Cache-Control: no-cache, no-transform\r\nX-Accel-Buffering: no\r\n",
        );
        if self.http11 {
            out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
        }
        self.keep_alive &= self.http11;
        self.end_head(out, session);
    }

    pub fn event(&self, out: &mut Vec<u8>, name: &str, data: &Splice) {
        self.chunk(out, |out| sse::write_event(out, name, data));
    }

    pub fn comment(&self, out: &mut Vec<u8>) {
        self.chunk(out, |out| out.extend_from_slice(b": keep-alive\n\n"));
    }

    pub fn end_stream(&self, out: &mut Vec<u8>) {
        if self.http11 {
            out.extend_from_slice(b"0\r\n\r\n");
        }
    }

    /// The size is known only afterwards, so it has a fixed width.
    fn chunk(&self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        if !self.http11 {
            return write(out);
        }
        let size_line = out.len()..out.len() + 10;
        out.resize(size_line.end, 0);
        write(out);
        let size = out.len() - size_line.end;
        let _ = write!(&mut out[size_line], "{size:08x}\r\n");
        out.extend_from_slice(b"\r\n");
    }

    #[inline]
    fn end_head(&self, out: &mut Vec<u8>, session: Option<&str>) {
        if let Some(session) = session {
            let _ = write!(out, "Mcp-Session-Id: {session}\r\n");
        }
        if !self.headers.is_empty() {
            out.extend_from_slice(&self.headers);
        }
        match (self.keep_alive, self.http11) {
            (true, true) => out.extend_from_slice(b"\r\n"),
            (true, false) => out.extend_from_slice(b"Connection: keep-alive\r\n\r\n"),
            (false, _) => out.extend_from_slice(b"Connection: close\r\n\r\n"),
        }
    }
}

fn status_line(out: &mut Vec<u8>, status: u16) {
    let _ = write!(out, "HTTP/1.1 {status} {}\r\n", http::phrase(status));
}

/// Whether JSON and event streams are accepted. A client that names neither has misstated it.
fn accepted(head: &Head, buf: &[u8]) -> (bool, bool) {
    let lines = head.headers(buf).filter(|(name, _)| name.eq_ignore_ascii_case("accept"));
    let (mut json, mut events) = (false, false);
    for range in lines.flat_map(|(_, value)| value.split(|&byte| byte == b',')) {
        let kind = range.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
        let is = |names: [&[u8]; 3]| names.iter().any(|name| kind.eq_ignore_ascii_case(name));
        json |= is([b"application/json", b"application/*", b"*/*"]);
        events |= is([b"text/event-stream", b"text/*", b"*/*"]);
    }
    (json || !events, events)
}
