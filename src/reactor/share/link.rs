//! The descriptors of one `share` process, and what waits to be written to them. It keeps the
//! process's notes in step with what its client has been sent.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use mio::Interest;
use mio::event::Event;
use smallvec::SmallVec;

use crate::front::stdio::{CallKey, errors_for, reply_ids};
use crate::mcp::jsonrpc::SmallBytes;
use crate::mcp::{Fault, Reason};
use crate::reactor::io::{Key, Output, Pipe, Read, Slots};
use crate::reactor::source::Source;
use crate::reactor::turn::Turn;
use crate::route::{Reply, Sink, ToClient};
use crate::sys;
use crate::wire::Raw;
use crate::wire::link::{Note, OWN_ID};

/// With this much unread, no call starts, and notifications are dropped.
const BEHIND: usize = 8 << 20;
/// With this much, an error takes the place of a reply.
const FULL: usize = 64 << 20;
/// With this much of its notes unread, a child's stderr is dropped and stdin is left unread.
const NOTES_BEHIND: usize = 256 * 1024;
/// A key has 61 bits, so no connection's sink has this one.
const SINK_BIT: u64 = 1 << 62;

pub type Links = Slots<Link>;

/// The link that a sink leads to, unless it is a connection's. standpipe's own stdout has a key
/// that no link has.
#[inline]
pub fn link_of(Sink(sink): Sink) -> Option<Key> {
    (sink & SINK_BIT != 0).then_some(sink ^ SINK_BIT)
}

pub fn sink_of(key: Key) -> Sink {
    Sink(key | SINK_BIT)
}

pub struct Link {
    stdin: Pipe,
    readable: bool,
    hung_up: bool,
    stdout: Outlet,
    socket: Outlet,
    /// The lines that have not been written whole: where each ends, and the requests that it answers.
    lines: VecDeque<(u64, SmallVec<[SmallBytes; 1]>)>,
    /// How many bytes have been queued for stdout, and where the last whole line that it took ends.
    queued: u64,
    line_start: u64,
    is_mid_line: bool,
    /// The calls whose replies have come since the session was last told.
    replied: Vec<CallKey>,
    has_session_ended: bool,
}

/// A socket wakes its writer at each read of its peer's, so it is watched for room only once it has
/// been full.
struct Outlet {
    pipe: Pipe,
    output: Output,
    is_watched: bool,
    is_closed: bool,
}

impl Outlet {
    fn new(fd: OwnedFd) -> Outlet {
        Outlet {
            pipe: Pipe::new(fd),
            output: Output::default(),
            is_watched: false,
            is_closed: false,
        }
    }

    fn flush(&mut self, source: Source, interest: Interest, turn: &mut Turn) {
        if !self.output.is_empty() {
            self.is_closed |= self.output.flush(&mut self.pipe, &mut turn.buffers).is_err();
        }
        if !self.output.is_empty() {
            self.watch(source, interest, turn);
        }
    }

    fn watch(&mut self, source: Source, interest: Interest, turn: &Turn) {
        if !std::mem::replace(&mut self.is_watched, true) {
            turn.unwatch(&self.pipe);
            self.is_closed |= turn.watch(&self.pipe, source, interest).is_err();
        }
    }
}

impl Link {
    pub fn new(socket: OwnedFd, stdin: OwnedFd, stdout: OwnedFd) -> Box<Link> {
        Box::new(Link {
            stdin: Pipe::new(stdin),
            readable: true,
            hung_up: false,
            stdout: Outlet::new(stdout),
            socket: Outlet::new(socket),
            lines: VecDeque::new(),
            queued: 0,
            line_start: 0,
            is_mid_line: false,
            replied: Vec::new(),
            has_session_ended: false,
        })
    }

    pub fn watch(&self, key: Key, turn: &Turn) -> io::Result<()> {
        turn.watch(&self.stdin, Source::ShareStdin(key), Interest::READABLE)?;
        turn.watch(&self.socket.pipe, Source::ShareSocket(key), Interest::READABLE)
    }

    pub fn on_event(&mut self, source: Source, event: &Event) {
        match source {
            Source::ShareStdin(_) => {
                self.readable = true;
                self.hung_up |= event.is_read_closed();
            }
            Source::ShareStdout(_) => {
                self.stdout.is_closed |= event.is_error() || event.is_write_closed();
            }
            _ => self.socket.is_closed |= event.is_error() || event.is_read_closed(),
        }
    }

    /// Whether the `share` process has gone, or nobody reads its stdout.
    pub fn is_closed(&self) -> bool {
        self.socket.is_closed || self.stdout.is_closed
    }

    /// The pid of the `share` process.
    pub fn process(&self) -> Option<u32> {
        sys::peer_process(self.socket.pipe.as_fd())
    }

    pub fn has_session_ended(&self) -> bool {
        self.has_session_ended
    }

    pub fn is_readable(&self) -> bool {
        self.readable && self.socket.output.len() < NOTES_BEHIND
    }

    /// Reads stdin once. Returns whether it has ended.
    pub fn read(&mut self, buf: &mut Vec<u8>) -> bool {
        let read = self.stdin.read(buf);
        // After a hang-up the end of file is still to be read, and no new event will say so.
        self.readable = read == Read::More || (read == Read::Drained && self.hung_up);
        read == Read::End
    }

    /// Once stdin has ended, no write may come to show that the client has gone.
    pub fn watch_for_close(&mut self, key: Key, turn: &Turn) {
        self.stdout.watch(Source::ShareStdout(key), Interest::WRITABLE, turn);
    }

    /// Whether the client has read enough that another of its calls may start.
    pub fn has_room(&self) -> bool {
        self.stdout.output.len() < BEHIND
    }

    pub fn is_flushed(&self) -> bool {
        self.stdout.output.is_empty() && self.socket.output.is_empty()
    }

    pub fn take_replied(&mut self) -> impl Iterator<Item = CallKey> {
        self.replied.drain(..)
    }

    pub fn note(&mut self, note: Note, turn: &mut Turn) {
        let (pieces, notes) = (note.pieces(), &mut self.socket.output);
        if !matches!(note, Note::Stderr(_)) || notes.len() < NOTES_BEHIND / 2 {
            notes.compose(pieces.iter().map(|piece| piece.len()).sum(), &mut turn.buffers, |out| {
                pieces.iter().for_each(|piece| out.extend_from_slice(piece))
            });
        }
    }

    /// Queues what the router has for the client. [`Link::flush`] must follow.
    pub fn write(&mut self, message: &ToClient) {
        let (body, ends_call) = match *message {
            ToClient::Reply(Reply { body, .. }) => (body, true),
            ToClient::Event(body) => (body, false),
            ToClient::End(_) => return self.has_session_ended = true,
        };
        let mut line = Vec::with_capacity(body.len() + 1);
        body.write_to(&mut line);
        let has = |name| Raw(&line).members().any(|(key, _)| key.is(name));
        let is_reply = ends_call || !has("method");
        let ids = is_reply.then(|| reply_ids(&line)).into_iter().flatten();
        let ids: SmallVec<[_; 1]> = ids.map(|id| SmallBytes::from_slice(id.0)).collect();
        if ends_call {
            self.replied.extend(ids.iter().map(|id| CallKey::of(Raw(id))));
        }
        let is_full = self.stdout.output.len() >= FULL;
        let is_dropped = match is_reply {
            true => ids.first().is_some_and(|id| id.starts_with(OWN_ID.as_bytes())),
            false => is_full || (!self.has_room() && !has("id")),
        };
        if is_dropped {
            return;
        } else if is_full {
            let cause = "the reply was dropped, because the client is not reading its input";
            line = errors_for(line, &Fault::new(Reason::SlowClient, cause));
        }
        line.push(b'\n');
        self.queued += line.len() as u64;
        self.lines.push_back((self.queued, ids));
        self.stdout.output.queue_owned(line);
    }

    /// Writes what stdout will take, and then the notes that say so.
    pub fn flush(&mut self, key: Key, turn: &mut Turn) {
        self.stdout.flush(Source::ShareStdout(key), Interest::WRITABLE, turn);
        let written = self.queued - self.stdout.output.len() as u64;
        while self.lines.front().is_some_and(|&(end, _)| end <= written)
            && let Some((end, ids)) = self.lines.pop_front()
        {
            self.line_start = end;
            ids.iter().for_each(|id| self.note(Note::Ended(id), turn));
        }
        if self.is_mid_line != (written > self.line_start) {
            self.is_mid_line = !self.is_mid_line;
            self.note(Note::MidLine(self.is_mid_line), turn);
        }
        self.socket.flush(Source::ShareSocket(key), Interest::READABLE | Interest::WRITABLE, turn);
    }

    /// `share` keeps its own stdin and stdout open, so closing ours would not end their events.
    pub fn close(mut self, key: Key, turn: &mut Turn) {
        self.flush(key, turn);
        turn.unwatch(&self.stdin);
        turn.unwatch(&self.stdout.pipe);
        self.stdout.output.clear(&mut turn.buffers);
        self.socket.output.clear(&mut turn.buffers);
    }
}
