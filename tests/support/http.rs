//! An HTTP/1.1 client that sends exactly what it is given and is strict about what it reads.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::Shutdown;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::*;

#[derive(Clone)]
pub struct Request {
    endpoint: Endpoint,
    pub method: String,
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<Vec<u8>>,
}

impl Request {
    pub(super) fn new(endpoint: Endpoint, method: &str, target: &str) -> Request {
        let (method, target) = (method.into(), target.into());
        Request { endpoint, method, target, headers: Vec::new(), body: None }
    }

    /// Sets a header, replacing any of that name.
    pub fn header(self, name: &str, value: &str) -> Request {
        self.without(name).repeat(name, value)
    }

    /// Adds a header, keeping any of that name.
    pub fn repeat(mut self, name: &str, value: &str) -> Request {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn without(mut self, name: &str) -> Request {
        self.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self
    }

    pub fn target(self, target: &str) -> Request {
        Request { target: target.into(), ..self }
    }

    /// Sets the body and its Content-Length.
    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Request {
        let length = self.body.insert(body.into()).len();
        self.header("Content-Length", &length.to_string())
    }

    pub fn head(&self) -> Vec<u8> {
        let lines: String = self.headers.iter().map(|(n, v)| format!("{n}: {v}\r\n")).collect();
        format!("{} {} HTTP/1.1\r\n{lines}\r\n", self.method, self.target).into_bytes()
    }

    pub fn bytes(&self) -> Vec<u8> {
        [&self.head(), self.body.as_deref().unwrap_or_default()].concat()
    }

    /// Writes it on a new connection, and waits for nothing.
    #[track_caller]
    pub fn start(&self) -> Conn {
        let mut conn = self.endpoint.connect();
        // A refusal can close the connection before the whole request is written.
        let _ = conn.try_write(self.bytes());
        conn
    }

    /// Writes it on a new connection and reads the response's head.
    #[track_caller]
    pub fn send(&self) -> Response {
        self.start().response()
    }
}

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Conn {
    stream: BufReader<Box<dyn Stream>>,
    socket: Option<OwnedFd>,
}

impl Conn {
    /// Over any stream, such as TLS. The caller sets its timeouts.
    pub fn over(stream: impl Stream + 'static) -> Conn {
        Conn { stream: BufReader::new(Box::new(stream)), socket: None }
    }

    pub fn socket(stream: impl Stream + AsFd + 'static) -> Conn {
        for timeout in [Timeout::Recv, Timeout::Send] {
            let set = set_socket_timeout(&stream, timeout, Some(DEADLINE));
            // macOS takes no option for a connection that has ended, and on which nothing can wait.
            assert!(matches!(set, Ok(()) | Err(Errno::INVAL)), "{set:?}");
        }
        let socket = stream.as_fd().try_clone_to_owned().ok();
        Conn { socket, ..Conn::over(stream) }
    }

    pub fn try_write(&mut self, bytes: impl AsRef<[u8]>) -> std::io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())?;
        self.stream.get_mut().flush()
    }

    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_write(bytes).unwrap();
    }

    /// Ends our half of the connection, unless the peer has ended both.
    pub fn shut_write(&self) {
        let shut = rustix::net::shutdown(self.socket.as_ref().unwrap(), Shutdown::Write);
        assert!(matches!(shut, Ok(()) | Err(Errno::NOTCONN)), "{shut:?}");
    }

    /// What has arrived, waiting for some. Empty once the peer has closed.
    #[track_caller]
    fn fill(&mut self) -> &[u8] {
        loop {
            match self.stream.fill_buf().map_err(|error| error.kind()) {
                Err(ErrorKind::Interrupted) => {}
                Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => panic!("gave up reading"),
                _ => return self.stream.buffer(),
            }
        }
    }

    #[track_caller]
    fn take(&mut self, most: usize) -> Vec<u8> {
        let ready = self.fill();
        let bytes = ready[..most.min(ready.len())].to_vec();
        self.stream.consume(bytes.len());
        bytes
    }

    #[track_caller]
    fn line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            line.push(*self.take(1).first()?);
        }
        let line = String::from_utf8_lossy(&line);
        Some(line.strip_suffix("\r\n").expect("a line of HTTP ends with CRLF").to_string())
    }

    /// Reads until the peer closes.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let pieces = std::iter::repeat_with(|| self.take(usize::MAX));
        pieces.take_while(|piece| !piece.is_empty()).collect::<Vec<_>>().concat()
    }

    /// Reads a response's head, or `None` if the peer closes first.
    #[track_caller]
    pub fn try_response(mut self) -> Option<Response> {
        let first = self.line()?;
        let status = first.strip_prefix("HTTP/1.").and_then(|rest| rest.get(2..5)?.parse().ok());
        let status = status.unwrap_or_else(|| panic!("not a status line: {first:?}"));
        let lines = std::iter::from_fn(|| self.line().filter(|line| !line.is_empty()));
        let pair = |line: String| line.split_once(':').map(|(n, v)| (n.into(), v.trim().into()));
        let headers = lines.map(|line| pair(line).expect("a header")).collect();
        let (left, buffer) = (Left::UntilClose, Vec::new());
        let mut response = Response { status, headers, conn: self, left, buffer };
        if matches!(status, 100..200 | 204 | 304) {
            response.left = Left::Bytes(0);
        } else if response.header("transfer-encoding") == Some("chunked") {
            response.left = Left::Chunk(0);
        } else if let Some(length) = response.header("content-length") {
            response.left = Left::Bytes(length.parse().unwrap());
        }
        Some(response)
    }

    #[track_caller]
    pub fn response(self) -> Response {
        self.try_response().expect("the connection closed with no response")
    }

    /// Writes a request on this connection. [`Response::into_conn`] gives the connection back.
    #[track_caller]
    pub fn send(mut self, request: &Request) -> Response {
        self.write(request.bytes());
        self.response()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Left {
    Bytes(usize),
    Chunk(usize),
    UntilClose,
    CutShort,
}

/// One event of a stream. A comment is an event named `:`.
#[derive(Debug, Default)]
pub struct Event {
    pub name: String,
    pub data: String,
}

/// A head, and a body that is read on demand. Dropping it closes the connection.
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    conn: Conn,
    left: Left,
    buffer: Vec<u8>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(n, _)| n.eq_ignore_ascii_case(name)).map(|(_, v)| v.as_str())
    }

    /// Shows the body if the status is another.
    #[track_caller]
    pub fn assert_status(&mut self, expected: u16) {
        let status = self.status;
        assert_eq!(
            status,
            expected,
            "{}",
            if self.is_stream() { "a stream".into() } else { self.text() }
        );
    }

    pub fn is_stream(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"))
    }

    /// The next piece of the body, or `None` at its end.
    #[track_caller]
    pub fn piece(&mut self) -> Option<Vec<u8>> {
        if self.left == Left::Chunk(0) {
            let size = self.conn.line().map(|line| usize::from_str_radix(&line, 16).unwrap());
            self.left = size.map_or(Left::CutShort, Left::Chunk);
            if size == Some(0) {
                while self.conn.line().is_some_and(|trailer| !trailer.is_empty()) {}
                self.left = Left::Bytes(0);
            }
        }
        let piece = match self.left {
            Left::Bytes(0) | Left::CutShort => return None,
            Left::Bytes(left) | Left::Chunk(left) => self.conn.take(left),
            Left::UntilClose => self.conn.take(usize::MAX),
        };
        self.left = match self.left {
            Left::UntilClose if piece.is_empty() => Left::Bytes(0),
            _ if piece.is_empty() => Left::CutShort,
            Left::Bytes(left) => Left::Bytes(left - piece.len()),
            Left::Chunk(left) => Left::Chunk(left - piece.len()),
            other => other,
        };
        if self.left == Left::Chunk(0) {
            assert_eq!(self.conn.line().unwrap_or_default(), "", "a chunk is longer than its size");
        }
        Some(piece).filter(|piece| !piece.is_empty())
    }

    /// Reads the body to its end, and says whether that came before the connection's.
    #[track_caller]
    pub fn is_complete(&mut self) -> bool {
        while let Some(piece) = self.piece() {
            self.buffer.extend(piece);
        }
        self.left != Left::CutShort
    }

    /// The whole body, less any events already read.
    #[track_caller]
    pub fn bytes(&mut self) -> &[u8] {
        assert!(self.is_complete(), "the body was cut short");
        &self.buffer
    }

    #[track_caller]
    pub fn text(&mut self) -> String {
        String::from_utf8(self.bytes().to_vec()).unwrap()
    }

    /// The body as JSON; of an event stream, its last message.
    #[track_caller]
    pub fn json(&mut self) -> Value {
        if self.is_stream() {
            return std::iter::from_fn(|| self.message()).last().expect("an empty stream");
        }
        let (status, body) = (self.status, self.text());
        let json = serde_json::from_str(&body).unwrap_or_else(|e| panic!("{e}: {status} {body:?}"));
        traffic::record_refusal(&json);
        json
    }

    /// The next event or comment, or `None` at the end of the stream.
    #[track_caller]
    pub fn event(&mut self) -> Option<Event> {
        let mut seen = 0;
        let end = loop {
            if let Some(at) = memchr::memmem::find(&self.buffer[seen..], b"\n\n") {
                break seen + at + 2;
            }
            seen = self.buffer.len().saturating_sub(1);
            let piece = self.piece()?;
            self.buffer.extend(piece);
        };
        let rest = self.buffer.split_off(end);
        let block = String::from_utf8(std::mem::replace(&mut self.buffer, rest)).unwrap();
        assert!(!block.contains('\r'), "a CR ends a line of an event: {block:?}");
        let (mut name, mut data) = (None, Vec::new());
        for (field, value) in block.lines().filter_map(|line| line.split_once(':')) {
            match (field, value.strip_prefix(' ').unwrap_or(value)) {
                ("event", value) => name = Some(value),
                ("data", value) => data.push(value),
                _ => {}
            }
        }
        let name = name.unwrap_or(if data.is_empty() { ":" } else { "message" });
        Some(Event { name: name.into(), data: data.join("\n") })
    }

    /// The next JSON-RPC message of a stream, or of a plain body its only one.
    #[track_caller]
    pub fn message(&mut self) -> Option<Value> {
        let start = std::time::Instant::now();
        let data = loop {
            if !self.is_stream() {
                let body = self.text();
                self.buffer.clear();
                break Some(body).filter(|body| !body.is_empty())?;
            }
            let event = self.event()?;
            if event.name == "message" && !event.data.is_empty() {
                break event.data;
            }
            assert!(start.elapsed() < DEADLINE, "gave up waiting for a message");
        };
        Some(serde_json::from_str(&data).unwrap_or_else(|error| panic!("{error}: {data:?}")))
    }

    /// Reads the rest of the body and gives the connection back.
    #[track_caller]
    pub fn into_conn(mut self) -> Conn {
        self.bytes();
        self.conn
    }
}
