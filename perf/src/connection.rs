//! One blocking HTTP connection, and the JSON-RPC messages in its responses.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use crate::inbox::Inbox;
use crate::response::Response;

/// A call with no answer after this long is unanswered, however many keep-alives it gets.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Connection {
    stream: TcpStream,
    inbox: Inbox,
    pub response: Response,
    complete: bool,
}

impl Connection {
    pub fn open(address: SocketAddr) -> io::Result<Connection> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let (inbox, response) = (Inbox::new(16 << 10), Response::default());
        Ok(Connection { stream, inbox, response, complete: false })
    }

    pub fn send(&mut self, request: &[u8]) -> io::Result<()> {
        if self.response.closes {
            *self = Connection::open(self.stream.peer_addr()?)?;
        }
        self.response.reset();
        self.complete = false;
        self.stream.write_all(request)
    }

    /// Reads until the response is `enough` or complete.
    pub fn read_until(&mut self, enough: impl Fn(&Response) -> bool) -> io::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !self.complete && !enough(&self.response) {
            if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            self.inbox.fill(&mut self.stream)?;
            self.complete = self.response.advance(&mut self.inbox)?;
        }
        Ok(())
    }

    /// The next message of the response: its whole body, or the data of one event.
    pub fn message(&mut self) -> io::Result<Option<Vec<u8>>> {
        let data = |response: &Response| {
            let body = &response.body;
            let start = memchr::memmem::find(body, b"data:")? + "data:".len();
            Some(start..start + memchr::memchr(b'\n', &body[start..])?)
        };
        self.read_until(|response| response.event_stream && data(response).is_some())?;
        if !self.response.event_stream {
            return Ok(
                Some(std::mem::take(&mut self.response.body)).filter(|body| !body.is_empty())
            );
        }
        Ok(data(&self.response).map(|data| {
            let message = self.response.body[data.clone()].trim_ascii().to_vec();
            self.response.body.drain(..data.end);
            message
        }))
    }

    /// Makes the coming close a reset, as when a client's process is killed with data unread.
    pub fn reset_on_close(&self) -> io::Result<()> {
        Ok(rustix::net::sockopt::set_socket_linger(&self.stream, Some(Duration::ZERO))?)
    }
}
