//! The heads and framing of a response, in the HTTP version that its request used.

use std::io::Write;

use crate::access::HttpResponse;
use crate::route::Reply;
use crate::wire::http::{self, DateLine, Head, Verb};
use crate::wire::{Splice, sse};

/// CORS lines repeat the Origin, and are longer than this only if no browser sent it.
const USUAL_CORS: usize = 1024;

#[derive(Default)]
pub struct ResponseWriter {
    keep_alive: bool,
    is_last_request: bool,
    /// Lines that each end in CRLF.
    cors_headers: Vec<u8>,
    http11: bool,
    head_only: bool,
}

impl ResponseWriter {
    pub fn new(head: &Head) -> ResponseWriter {
        let (keep_alive, http11, head_only) =
            (head.keep_alive, head.http11, head.verb == Verb::Head);
        let (is_last_request, cors_headers) = (!keep_alive, Vec::new());
        ResponseWriter { keep_alive, is_last_request, cors_headers, http11, head_only }
    }

    /// Whether the connection stays open after this response.
    pub fn keeps_alive(&self) -> bool {
        self.keep_alive
    }

    /// Whether the client has said that it sends no more, and we have no reason of our own to close,
    /// such as a body that was left unread.
    pub fn is_last_request(&self) -> bool {
        self.is_last_request
    }

    pub fn close(&mut self) {
        self.close_unless(false);
    }

    pub fn close_unless(&mut self, condition: bool) {
        self.keep_alive &= condition;
        self.is_last_request &= condition;
    }

    pub fn cors_headers(&self) -> &[u8] {
        &self.cors_headers
    }

    /// The memory that it holds, if that is more than usual.
    pub fn held(&self) -> usize {
        if self.cors_headers.len() > USUAL_CORS { self.cors_headers.capacity() } else { 0 }
    }

    pub(super) fn set_cors_headers(&mut self, lines: Vec<u8>) {
        self.cors_headers = lines;
    }

    pub fn json_head(&self, out: &mut Vec<u8>, reply: Reply, date: &DateLine) {
        let Reply { status, session, body } = reply;
        if status == 200 {
            out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
        } else {
            status_line(out, status);
            out.extend_from_slice(if status == 503 { b"Retry-After: 1\r\n" } else { b"" });
        }
        out.extend_from_slice(b"Content-Type: application/json\r\nContent-Length: ");
        out.extend_from_slice(itoa::Buffer::new().format(body.len()).as_bytes());
        out.extend_from_slice(b"\r\n");
        self.end_head(out, session, date);
    }

    pub fn response(&self, out: &mut Vec<u8>, response: &HttpResponse, date: &DateLine) {
        status_line(out, response.status);
        out.extend_from_slice(&response.headers);
        if response.status != 204 {
            let _ = write!(out, "Content-Length: {}\r\n", response.body.len());
        }
        self.end_head(out, None, date);
        if !self.head_only {
            out.extend_from_slice(&response.body);
        }
    }

    pub(super) fn stream_head(
        &mut self,
        out: &mut Vec<u8>,
        session: Option<&str>,
        date: &DateLine,
    ) {
        out.extend_from_slice(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\
              Cache-Control: no-cache, no-transform\r\nX-Accel-Buffering: no\r\n",
        );
        if self.http11 {
            out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
        }
        self.keep_alive &= self.http11;
        self.end_head(out, session, date);
    }

    pub(super) fn event(&self, out: &mut Vec<u8>, name: &str, data: &Splice) {
        self.chunk(out, |out| sse::write_event(out, name, data));
    }

    pub(super) fn comment(&self, out: &mut Vec<u8>) {
        self.chunk(out, |out| out.extend_from_slice(b": keep-alive\n\n"));
    }

    pub(super) fn end_stream(&self, out: &mut Vec<u8>) {
        if self.http11 {
            out.extend_from_slice(b"0\r\n\r\n");
        }
    }

    /// The chunk's size is filled in afterwards, so it is written with a fixed width.
    fn chunk(&self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        if !self.http11 {
            return write(out);
        }
        let digits = out.len()..out.len() + 8;
        out.extend_from_slice(b"00000000\r\n");
        let start = out.len();
        write(out);
        let size = out.len() - start;
        for (place, digit) in out[digits].iter_mut().rev().enumerate() {
            *digit = b"0123456789abcdef"[size >> (4 * place) & 0xf];
        }
        out.extend_from_slice(b"\r\n");
    }

    fn end_head(&self, out: &mut Vec<u8>, session: Option<&str>, date: &DateLine) {
        out.extend_from_slice(date);
        if let Some(session) = session {
            let _ = write!(out, "Mcp-Session-Id: {session}\r\n");
        }
        out.extend_from_slice(&self.cors_headers);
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
