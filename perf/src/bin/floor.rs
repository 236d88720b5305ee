//! `floor ADDRESS PROGRAM`: the least that a relay between HTTP clients and one stdio child can do.
//!
//! A call costs one `recv` and one `send`. Each turn adds one `epoll_wait`, one write to the child
//! and one read from it, shared by the calls of that turn. Messages leave from the buffer that they
//! were read into. The first `"id":` is swapped for the connection's number and back, since no
//! relay can do without that. Nothing is validated, limited, timed, counted or logged.
//!
//! With `--close` last, it closes each connection after one reply, which must be small.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::ops::Range;
use std::process::{Command, Stdio};

use memchr::memmem::Finder;
use mio::net::{TcpListener, TcpStream};
use mio::unix::pipe::{Receiver, Sender};
use mio::{Events, Interest, Poll, Registry, Token};
use standpipe_perf::inbox::{HEADROOM, Inbox};
use standpipe_perf::request::{Bodies, number};

const LISTENER: Token = Token(usize::MAX);
const TO_CHILD: Token = Token(usize::MAX - 1);
const FROM_CHILD: Token = Token(usize::MAX - 2);

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: ";
const CLOSE: &[u8] = b"\r\nConnection: close";
const ACCEPTED: &[u8] = b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n";
const BEFORE_ID: &[u8] = br#"{"jsonrpc":"2.0","id":"#;

struct Connection {
    /// `None` once it is closed.
    stream: Option<TcpStream>,
    request: Inbox,
    /// What the socket has yet to take of a large reply.
    backlog: Inbox,
    /// The client's own id, while its call is in flight.
    id: Vec<u8>,
}

struct Relay {
    connections: Vec<Connection>,
    to_child: Sender,
    from_child: Receiver,
    /// The lines that the child has yet to take, each in its connection's `request`.
    queue: VecDeque<(usize, Range<usize>)>,
    pipe_full: bool,
    replies: Inbox,
    bodies: Bodies,
    id_key: Finder<'static>,
    closes: bool,
}

impl Relay {
    fn accept(&mut self, listener: &TcpListener, registry: &Registry) -> io::Result<()> {
        while let Ok((mut stream, _)) = listener.accept() {
            let free =
                self.connections.iter().position(|it| it.stream.is_none() && it.id.is_empty());
            let slot = free.unwrap_or(self.connections.len());
            registry.register(&mut stream, Token(slot), Interest::READABLE | Interest::WRITABLE)?;
            if let Some(old) = self.connections.get_mut(slot) {
                (old.request.start, old.backlog.start) = (old.request.end, old.backlog.end);
                old.stream = Some(stream);
            } else {
                let (request, backlog) = (Inbox::new(4096), Inbox::new(0));
                let (stream, id) = (Some(stream), Vec::new());
                self.connections.push(Connection { stream, request, backlog, id });
            }
        }
        Ok(())
    }

    fn read_request(&mut self, slot: usize) -> io::Result<()> {
        let Connection { stream: Some(stream), request, id, .. } = &mut self.connections[slot]
        else {
            return Ok(());
        };
        request.drain(stream)?;
        let Some(body) = self.bodies.find(request.unread()) else { return Ok(()) };
        let (mut start, end) = (request.start + body.start, request.start + body.end);
        request.start = end;
        if let Some(theirs) = find_id(&self.id_key, &request.bytes, start..end) {
            id.extend_from_slice(&request.bytes[theirs.clone()]);
            let mut ours = itoa::Buffer::new();
            let parts = [BEFORE_ID, ours.format(slot).as_bytes()];
            start = prepend(&mut request.bytes, theirs.end, &parts);
        } else {
            stream.write_all(ACCEPTED)?;
            // This client may send again before the line is written, over the same buffer.
            self.to_child.write_all(&[&request.bytes[start..end], b"\n"].concat())?;
            return Ok(());
        }
        // `drain` stops only at a short read, so there is room for the newline.
        request.bytes[end] = b'\n';
        self.queue.push_back((slot, start..end + 1));
        Ok(())
    }

    fn write_child(&mut self) -> io::Result<()> {
        while !self.queue.is_empty() && !self.pipe_full {
            let mut slices = [IoSlice::new(&[]); 64];
            let count = slices.len().min(self.queue.len());
            for (slice, (slot, line)) in slices.iter_mut().zip(&self.queue) {
                *slice = IoSlice::new(&self.connections[*slot].request.bytes[line.clone()]);
            }
            let mut written = match slices[..count] {
                [only] => write_some(self.to_child.write(&only))?,
                _ => write_some(self.to_child.write_vectored(&slices[..count]))?,
            };
            for _ in 0..count {
                let line = &mut self.queue[0].1;
                if written < line.len() {
                    line.start += written;
                    self.pipe_full = true;
                    break;
                }
                written -= line.len();
                self.queue.pop_front();
            }
        }
        Ok(())
    }

    fn read_child(&mut self) -> io::Result<()> {
        loop {
            let mut searched = self.replies.unread().len();
            let more = match self.replies.fill(&mut self.from_child) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => false,
                other => other?,
            };
            while let Some(at) = memchr::memchr(b'\n', &self.replies.unread()[searched..]) {
                let line = self.replies.start..self.replies.start + searched + at;
                (self.replies.start, searched) = (line.end + 1, 0);
                self.reply(line);
            }
            if !more {
                return Ok(());
            }
        }
    }

    fn reply(&mut self, line: Range<usize>) {
        let replies = &mut self.replies;
        let Some(ours) = find_id(&self.id_key, &replies.bytes, line.clone()) else { return };
        let client = &mut self.connections[number(&replies.bytes[ours.clone()])];
        let mut length = itoa::Buffer::new();
        let length = length.format(BEFORE_ID.len() + client.id.len() + line.end - ours.end);
        let close = if self.closes { CLOSE } else { b"" };
        let parts = [OK, length.as_bytes(), close, b"\r\n\r\n", BEFORE_ID, &client.id];
        let start = prepend(&mut replies.bytes, ours.end, &parts);
        client.id.clear();
        let Some(stream) = &mut client.stream else { return };
        match write_some(stream.write(&replies.bytes[start..line.end])) {
            Ok(written) if start + written < line.end => {
                // Trading buffers copies only what follows this reply.
                let backlog = &mut client.backlog;
                std::mem::swap(replies, backlog);
                (replies.start, replies.end) = (HEADROOM, HEADROOM + backlog.unread().len());
                replies.bytes.resize(replies.bytes.len().max(backlog.bytes.len()), 0);
                replies.bytes[HEADROOM..replies.end].copy_from_slice(backlog.unread());
                (backlog.start, backlog.end) = (start + written, line.end);
            }
            Ok(_) if !self.closes => {}
            _ => client.stream = None,
        }
    }

    fn serve(&mut self, slot: usize, readable: bool) -> io::Result<()> {
        let Connection { stream, backlog, .. } = &mut self.connections[slot];
        if let (Some(stream), false) = (stream, backlog.unread().is_empty()) {
            backlog.start += write_some(stream.write(backlog.unread()))?;
        }
        if readable { self.read_request(slot) } else { Ok(()) }
    }
}

/// The value of the message's id, which the benchmark's clients and child put second.
fn find_id(key: &Finder, bytes: &[u8], message: Range<usize>) -> Option<Range<usize>> {
    let start = message.start + key.find(&bytes[message.clone()])? + key.needle().len();
    Some(start..start + bytes[start..message.end].iter().position(|&byte| byte == b',')?)
}

/// Writes `parts` so that they end at `end`, over bytes already dealt with, and gives their start.
fn prepend(bytes: &mut [u8], end: usize, parts: &[&[u8]]) -> usize {
    parts.iter().rev().fold(end, |end, part| {
        bytes[end - part.len()..end].copy_from_slice(part);
        end - part.len()
    })
}

fn write_some(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        other => other,
    }
}

fn main() -> io::Result<()> {
    let [_, address, program, flags @ ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(io::Error::other("usage: floor ADDRESS PROGRAM [--close]"));
    };
    let child = Command::new(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut to_child = Sender::from(child.stdin.expect("piped"));
    let mut from_child = Receiver::from(child.stdout.expect("piped"));
    to_child.set_nonblocking(true)?;
    from_child.set_nonblocking(true)?;
    rustix::pipe::fcntl_setpipe_size(&to_child, 1 << 20)?;
    rustix::pipe::fcntl_setpipe_size(&from_child, 1 << 20)?;

    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    let mut listener = TcpListener::bind(address.parse().map_err(io::Error::other)?)?;
    // Each connection inherits this.
    rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    poll.registry().register(&mut to_child, TO_CHILD, Interest::WRITABLE)?;
    poll.registry().register(&mut from_child, FROM_CHILD, Interest::READABLE)?;
    let mut relay = Relay {
        connections: Vec::new(),
        to_child,
        from_child,
        queue: VecDeque::new(),
        pipe_full: false,
        replies: Inbox::new(1 << 20),
        bodies: Bodies::default(),
        id_key: Finder::new(r#""id":"#),
        closes: flags == ["--close"],
    };
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            other => other?,
        }
        let mut arrivals = false;
        for event in &events {
            match event.token() {
                LISTENER => arrivals = true,
                TO_CHILD => relay.pipe_full = false,
                FROM_CHILD => relay.read_child()?,
                Token(slot) => {
                    if event.is_read_closed() || relay.serve(slot, event.is_readable()).is_err() {
                        relay.connections[slot].stream = None;
                    }
                }
            }
        }
        relay.write_child()?;
        // Last, so that no event of this turn can land on a slot that has changed hands.
        if arrivals {
            relay.accept(&listener, poll.registry())?;
        }
    }
}
