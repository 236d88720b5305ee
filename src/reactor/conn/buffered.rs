//! A client's socket with its unread input, its unsent output, and what events have said of it.

use std::io::IoSlice;
use std::time::Instant;

use mio::Interest;
use mio::event::Event;

use crate::reactor::io::{Buffers, LARGE, Output, PADDING, Read, Socket};
use crate::reactor::source::Source;
use crate::reactor::turn::Turn;
use crate::sys;
use crate::wire::http::{Chunked, HttpError};

/// A step of a TLS handshake costs about as much as moving this many bytes.
const HANDSHAKE_WORK: usize = 256 * 1024;
/// How many times as much a byte of chunks' framing costs as one of data.
const FRAMING_WORK: usize = 8;
/// Input that is left to wait gives up a buffer that is this many times too large.
const MAX_SLACK: usize = 8;
/// Unless the buffer is no larger than this, which its next read would make it again.
const TIGHT: usize = 16 * 1024;
/// TCP sends this much without waiting for its peer. More may still lie in the kernel, where a stray
/// byte of input after the close would discard it.
const FIRST_FLIGHT: usize = 14_000;

const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// What a connection needs next.
pub enum Step {
    Again,
    /// An event will come when there is more to do.
    Wait,
    Close,
}

pub struct BufferedSocket {
    socket: Socket,
    /// It has capacity only while bytes from `start` on are unread.
    input: Vec<u8>,
    start: usize,
    output: Output,
    /// The socket may have more input.
    readable: bool,
    /// The client has shut its sending half, or closed. Input may still be unread.
    hung_up: bool,
    /// All input has been read.
    ended: bool,
    broken: bool,
    /// When the client last took output, or had none to take.
    wrote: Instant,
    /// How many bytes have been read, and written from the queue.
    traffic: usize,
    /// How many bytes it has been given to send.
    given: usize,
    /// What its loop knows it as, for as long as that watches it for input alone.
    input_only: Option<Source>,
}

impl BufferedSocket {
    pub fn new(socket: Socket, wrote: Instant) -> BufferedSocket {
        let (input, start, output, readable, hung_up, ended, broken, traffic) = Default::default();
        BufferedSocket {
            socket,
            input,
            start,
            output,
            readable,
            hung_up,
            ended,
            broken,
            wrote,
            traffic,
            given: 0,
            input_only: None,
        }
    }

    /// Has this loop watch it. A socket nearly always has room, and watching for that would cost an
    /// event at once. So that is put off until output has to wait.
    pub fn watch(&mut self, source: Source, turn: &Turn) {
        let may_wait = sys::READERS_SEE_CLOSE && self.is_flushed() && !self.socket.is_tls();
        self.input_only = may_wait.then_some(source);
        let interest = if may_wait { Interest::READABLE } else { BOTH_WAYS };
        self.broken |= turn.watch(&self.socket, source, interest).is_err();
    }

    fn watch_for_room(&mut self, turn: &Turn) {
        if let Some(source) = self.input_only.take_if(|_| !self.output.is_empty()) {
            self.broken |= turn.rewatch(&self.socket, source, BOTH_WAYS).is_err();
        }
    }

    pub fn raw(&self) -> &Socket {
        &self.socket
    }

    pub fn has_hung_up(&self) -> bool {
        self.hung_up
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// Whether there is input to read, or a failure to act on, for which no event will come.
    pub fn needs_attention(&self) -> bool {
        self.readable || self.broken || !self.input.is_empty()
    }

    pub fn last_write(&self) -> Instant {
        self.wrote
    }

    pub fn unsent(&self) -> usize {
        self.output.len()
    }

    pub fn traffic(&self) -> usize {
        self.traffic
    }

    /// The memory that its buffers hold.
    pub fn held(&self) -> usize {
        self.input.capacity() + self.output.held() + self.socket.held()
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Looks for input whose event has not come yet. Returns whether there is any.
    pub fn look_for_input(&mut self) -> bool {
        let has_input = self.socket.has_input();
        self.readable |= has_input;
        has_input
    }

    pub fn is_flushed(&self) -> bool {
        self.output.is_empty() && self.socket.is_flushed()
    }

    /// Whether nothing is left to read, and all output has left. TLS has yet to say that it closes.
    pub fn is_done(&self) -> bool {
        self.given <= FIRST_FLIGHT
            && self.is_flushed()
            && !self.needs_attention()
            && !self.socket.is_tls()
    }

    pub fn note_event(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed();
        self.readable |= event.is_readable() || self.hung_up;
        self.broken |= event.is_error();
    }

    pub fn mark_broken(&mut self) {
        self.broken = true;
    }

    /// Gives the connection up with a reset, which no client takes for the end of a response.
    pub fn abort(&mut self) {
        self.socket.abort();
        self.broken = true;
    }

    pub fn unread(&self) -> &[u8] {
        &self.input[self.start..]
    }

    pub fn consume(&mut self, count: usize, buffers: &mut Buffers) {
        self.start += count;
        if self.start == self.input.len() {
            self.start = 0;
            buffers.give(&mut self.input);
        }
    }

    fn discard_input(&mut self, buffers: &mut Buffers) {
        self.consume(self.unread().len(), buffers);
    }

    /// How much more input its buffer can take.
    pub fn room(&self) -> usize {
        self.input.capacity().saturating_sub(PADDING + self.unread().len())
    }

    /// Makes its buffer hold `size` unread bytes. It gets a larger spare only if that `is_allowed`.
    pub fn grow_input(
        &mut self,
        size: usize,
        buffers: &mut Buffers,
        is_allowed: impl FnOnce(usize) -> bool,
    ) {
        self.compact_input();
        buffers.grow_to(&mut self.input, PADDING + size);
        if self.input.capacity() > PADDING + size && !is_allowed(self.input.capacity()) {
            self.input.shrink_to(PADDING + size);
        }
    }

    /// Moves a little input that has to wait out of a buffer that is far too large for it.
    pub fn tighten_input(&mut self, buffers: &mut Buffers) {
        if self.input.capacity() > TIGHT.max(MAX_SLACK * self.unread().len()) {
            let tight = [&self.input[..PADDING], self.unread()].concat();
            buffers.give(&mut std::mem::replace(&mut self.input, tight));
            self.start = PADDING;
        }
    }

    fn compact_input(&mut self) {
        if self.start > PADDING {
            self.input.drain(PADDING..self.start);
        }
        self.start = PADDING;
    }

    /// Takes the input buffer out, with where its unread part starts.
    pub fn take_input(&mut self) -> (Vec<u8>, usize) {
        (std::mem::take(&mut self.input), std::mem::take(&mut self.start))
    }

    /// Puts the input buffer back, with its first `used` bytes read.
    pub fn restore_input(&mut self, input: Vec<u8>, used: usize, buffers: &mut Buffers) {
        self.input = input;
        self.consume(used, buffers);
    }

    /// Decodes chunks in place. `decoded` counts the unread bytes that are plain, before and after.
    /// Returns whether the last chunk has come.
    pub fn decode(
        &mut self,
        chunks: &mut Chunked,
        decoded: &mut usize,
        turn: &mut Turn,
    ) -> Result<bool, HttpError> {
        let (mut end, len) = (self.start + *decoded, self.input.len());
        let ended = chunks.decode(&mut self.input, &mut end)?;
        turn.spend(FRAMING_WORK * (len - self.input.len()));
        *decoded = end - self.start;
        Ok(ended)
    }

    /// Reads once, with room for `room` bytes. `Again` means that it was worth trying.
    pub fn fill(&mut self, room: usize, turn: &mut Turn) -> Step {
        self.fill_at_most(room, usize::MAX, turn)
    }

    /// The same for input that is costly to handle, of which one read gives about `most` at most.
    pub fn fill_at_most(&mut self, room: usize, most: usize, turn: &mut Turn) -> Step {
        if self.ended {
            return Step::Close;
        } else if !self.readable {
            return Step::Wait;
        }
        self.compact_input();
        turn.buffers.reserve_input(&mut self.input, room);
        let (len, is_handshake) = (self.input.len(), self.socket.is_handshaking());
        let read = self.socket.read_at_most(most, &mut self.input);
        self.traffic += self.input.len() - len;
        turn.spend(if is_handshake { HANDSHAKE_WORK } else { self.input.len() - len });
        match read {
            Ok(Read::More) => {}
            // After a hang-up the end of input is still to be read, and no new event will say so.
            Ok(Read::Drained) => self.readable = self.hung_up,
            Ok(Read::End) => (self.ended, self.hung_up) = (true, true),
            Err(_) => return Step::Close,
        }
        self.consume(0, &mut turn.buffers);
        Step::Again
    }

    /// Writes at once what the socket will take, and queues the rest.
    pub fn send(&mut self, slices: &[IoSlice], turn: &mut Turn) {
        if self.is_flushed() {
            self.wrote = turn.now;
        }
        let len = slices.iter().map(|slice| slice.len()).sum();
        self.given += len;
        turn.spend(len);
        self.broken =
            self.broken || self.output.send(slices, &mut self.socket, &mut turn.buffers).is_err();
        self.watch_for_room(turn);
    }

    /// Sends what `compose` appends to a buffer, which has room for `size` bytes.
    pub fn send_with<T>(
        &mut self,
        size: usize,
        turn: &mut Turn,
        compose: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        let mut out = Vec::new();
        turn.buffers.reserve(&mut out, size);
        let value = compose(&mut out);
        if out.len() > LARGE && !self.broken {
            let was_flushed = self.is_flushed();
            self.given += out.len();
            turn.spend(out.len());
            self.output.queue_owned(std::mem::take(&mut out));
            if was_flushed {
                self.wrote = turn.now;
                self.flush(turn);
            }
        } else if !out.is_empty() {
            self.send(&[IoSlice::new(&out)], turn);
        }
        turn.buffers.give(&mut out);
        value
    }

    /// Writes queued output. Returns whether the client took any, or has had it all.
    pub fn flush(&mut self, turn: &mut Turn) -> bool {
        let (unsent, flushed) = (self.unsent(), self.socket.flush());
        let took = flushed.and_then(|()| self.output.flush(&mut self.socket, &mut turn.buffers));
        self.broken |= took.is_err();
        self.watch_for_room(turn);
        self.traffic += unsent - self.unsent();
        turn.spend(unsent - self.unsent());
        let progressed = took.is_ok_and(|took| took || self.is_flushed());
        if progressed {
            self.wrote = turn.now;
        }
        progressed
    }

    /// Shuts our half once the last response has left, and discards input until the client closes.
    /// Closing with input unread would reset the connection, and lose that response.
    pub fn linger(&mut self, shut: &mut bool, room: usize, turn: &mut Turn) -> Step {
        if self.is_flushed() && !std::mem::replace(shut, true) {
            self.socket.finish();
        }
        // This cannot wait for the response to leave: a client may read nothing until it has sent all.
        self.discard_input(&mut turn.buffers);
        let step = self.fill(room, turn);
        self.discard_input(&mut turn.buffers);
        match step {
            Step::Close if self.ended && !self.is_flushed() => Step::Wait,
            Step::Again if self.is_flushed() => {
                self.wrote = turn.now;
                Step::Again
            }
            step => step,
        }
    }

    pub fn release(&mut self, buffers: &mut Buffers) {
        self.discard_input(buffers);
        self.output.clear(buffers);
    }
}
