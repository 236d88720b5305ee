//! One connection: its buffers, what is known of its socket, and how far its request has come.

use std::io::IoSlice;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use super::{Seat, Step};
use crate::access::Caller;
use crate::front::{Manner, Request};
use crate::reactor::io::{Buffers, LEAD, Output, Read, Socket};
use crate::route::{Id, Sink};
use crate::wire::http::{Chunked, LastHead};

pub const MIN_READ: usize = 4096;

pub struct Conn {
    pub socket: Socket,
    pub peer: Option<IpAddr>,
    pub loopback: bool,
    pub seat: Seat,
    pub phase: Phase,
    pub manner: Manner,
    pub last_head: LastHead,
    /// It has capacity only while bytes from `start` on are unread.
    pub input: Vec<u8>,
    pub start: usize,
    pub output: Output,
    /// The socket may have more.
    pub readable: bool,
    /// The client has shut its sending half, or closed. Input may still be unread.
    pub hung_up: bool,
    /// All input has been read.
    pub ended: bool,
    pub broken: bool,
    /// It has had no response yet.
    pub fresh: bool,
    /// What its phase's deadline counts from.
    pub since: Instant,
    /// When the client last took output, or had none to take.
    pub wrote: Instant,
}

#[allow(clippy::large_enum_variant, reason = "a body that comes after its head allocates nothing")]
pub enum Phase {
    /// `seen` bytes have been searched for the head's end.
    Head {
        seen: usize,
    },
    Body(Upload),
    Exchange(Exchange),
    /// Its reply is among those that will be sent in this turn.
    Replied,
    /// `Envelopes` has the rest.
    Envelope,
    /// Input is discarded until the client closes: closing on it would reset the last response.
    Closing {
        shut: bool,
    },
}

pub struct Upload {
    pub request: Request,
    pub chunked: Chunked,
    /// The length of the head and of the chunks that have been decoded.
    pub decoded: usize,
}

/// A request whose response is the router's to give.
pub struct Exchange {
    pub sink: Sink,
    /// What the router knows it by.
    pub id: Option<Id>,
    /// The head of an event stream has been written.
    pub streaming: bool,
    pub may_stream: bool,
    /// A reply does not end it: it is the stream of `/sse`.
    pub shared: bool,
    /// A legacy call outlives its client, who may only have shut its sending half.
    pub patient: bool,
    /// For a stream that no call bounds, who opened it.
    pub opener: Option<Arc<Caller>>,
}

impl Exchange {
    #[inline]
    pub fn new(sink: Sink) -> Exchange {
        Exchange {
            sink,
            id: None,
            streaming: false,
            may_stream: false,
            shared: false,
            patient: false,
            opener: None,
        }
    }
}

impl Conn {
    pub fn new(
        socket: Socket,
        peer: Option<IpAddr>,
        loopback: bool,
        seat: Seat,
        now: Instant,
    ) -> Box<Conn> {
        Box::new(Conn {
            socket,
            peer,
            loopback,
            seat,
            phase: Phase::Head { seen: 0 },
            manner: Manner::default(),
            last_head: LastHead::default(),
            input: Vec::new(),
            start: 0,
            output: Output::default(),
            readable: false,
            hung_up: false,
            ended: false,
            broken: false,
            fresh: true,
            since: now,
            wrote: now,
        })
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.input[self.start..]
    }

    #[inline]
    pub fn consume(&mut self, count: usize, buffers: &mut Buffers) {
        self.start += count;
        if self.start == self.input.len() {
            self.start = 0;
            buffers.give(&mut self.input);
        }
    }

    /// Reads once, with room for `room` bytes. `Again` means that it was worth trying.
    #[inline]
    pub fn fill(&mut self, room: usize, buffers: &mut Buffers) -> Step {
        if self.ended {
            return Step::Close;
        } else if !self.readable {
            return Step::Wait;
        }
        if self.start > LEAD {
            self.input.drain(LEAD..self.start);
        }
        self.start = LEAD;
        buffers.reserve_input(&mut self.input, room);
        match self.socket.read(&mut self.input) {
            Ok(Read::More) => {}
            // The end follows, and has had its event.
            Ok(Read::Drained) => self.readable = self.hung_up,
            Ok(Read::End) => (self.ended, self.hung_up) = (true, true),
            Err(_) => return Step::Close,
        }
        self.consume(0, buffers);
        Step::Again
    }

    /// Reads more of a request's head.
    #[inline]
    pub fn fill_head(&mut self, buffers: &mut Buffers, now: Instant) -> Step {
        let was_idle = self.input.is_empty() && !self.fresh;
        let step = self.fill(MIN_READ, buffers);
        if was_idle && !self.input.is_empty() {
            self.since = now;
        }
        step
    }

    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.output.is_empty() && self.socket.is_flushed()
    }

    /// Whether its client has begun a request and not had all of the response.
    pub fn is_busy(&self) -> bool {
        !self.is_flushed() || matches!(self.phase, Phase::Body(_) | Phase::Envelope)
    }

    #[inline]
    pub fn send(&mut self, slices: &[IoSlice], buffers: &mut Buffers, now: Instant) {
        if self.is_flushed() {
            self.wrote = now;
        }
        self.broken = self.broken || self.output.send(slices, &mut self.socket, buffers).is_err();
    }

    /// Sends what `write` composes.
    #[inline]
    pub fn write(
        &mut self,
        buffers: &mut Buffers,
        now: Instant,
        write: impl FnOnce(&mut Manner, &mut Vec<u8>),
    ) {
        self.write_in(buffers.take(), buffers, now, write);
    }

    /// The same, in a buffer that the caller has made large enough.
    pub fn write_in(
        &mut self,
        mut out: Vec<u8>,
        buffers: &mut Buffers,
        now: Instant,
        write: impl FnOnce(&mut Manner, &mut Vec<u8>),
    ) {
        write(&mut self.manner, &mut out);
        if !out.is_empty() {
            self.send(&[IoSlice::new(&out)], buffers, now);
        }
        buffers.give(&mut out);
    }

    /// The socket has room again.
    pub fn flush(&mut self, buffers: &mut Buffers, now: Instant) {
        match self.socket.flush().and_then(|()| self.output.flush(&mut self.socket, buffers)) {
            Ok(took) if took || self.is_flushed() => {
                self.wrote = now;
                // The time that a response took to leave is not the next request's.
                if !self.fresh {
                    self.since = now;
                }
            }
            Ok(_) => {}
            Err(_) => self.broken = true,
        }
    }

    /// Ends the response. Tells whether there is more to do, for which no event will come.
    #[inline]
    pub fn finish(&mut self, now: Instant) -> bool {
        (self.since, self.fresh) = (now, false);
        self.phase = if self.manner.keep_alive {
            Phase::Head { seen: 0 }
        } else {
            Phase::Closing { shut: false }
        };
        self.readable || self.broken || !self.input.is_empty() || !self.manner.keep_alive
    }

    pub(super) fn linger(&mut self, buffers: &mut Buffers, now: Instant) -> Step {
        if self.is_flushed() && matches!(self.phase, Phase::Closing { shut: false }) {
            self.phase = Phase::Closing { shut: true };
            self.socket.finish();
        }
        // Even before the response has left: a client may read nothing until it has sent all.
        self.consume(self.unread().len(), buffers);
        match self.fill(MIN_READ, buffers) {
            Step::Close if self.ended && !self.is_flushed() => Step::Wait,
            Step::Again if self.is_flushed() => {
                self.wrote = now;
                Step::Again
            }
            step => step,
        }
    }

    pub(super) fn release(&mut self, buffers: &mut Buffers) {
        buffers.give(&mut self.input);
        self.output.clear(buffers);
    }
}
