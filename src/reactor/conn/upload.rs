//! Gathering a request's body. A large one of known length claims all its memory at once, so that
//! bodies never wait for each other half read.

use super::buffered::{BufferedSocket, Step};
use super::meter::Meter;
use crate::config::units::show_size;
use crate::front::http::{Request, ResponseWriter, Route, malformed};
use crate::mcp::{Fault, Reason};
use crate::reactor::io::{LARGE, PADDING};
use crate::reactor::turn::Turn;
use crate::wire::http::{Chunked, Framing};

pub const MIN_READ: usize = 4096;
/// A body claims nothing until this much has come and its buffer is full.
const PROOF: usize = 16 * 1024;
/// Decoding chunks moves the bytes behind them, so only this many may be pipelined there.
const MAX_BEHIND_CHUNKS: usize = 256 * 1024;
/// Tiny chunks are slow to decode, so no more than this is read in one step.
const MAX_CHUNKS_READ: usize = 128 * 1024;
/// A body that is longer than this is heavy, as is a batch of any length.
const LONG: usize = 16 * 1024;

/// Whether a body is worked on only in its caller's turn.
pub fn is_heavy(body: &[u8]) -> bool {
    body.len() > LONG || may_be_batch(body)
}

/// Its first byte is enough to tell nearly every body that is not.
pub fn may_be_batch(body: &[u8]) -> bool {
    body.first().is_some_and(|&byte| byte != b'{')
}

pub struct Upload {
    request: Request,
    chunked: Chunked,
    /// The length of the head and of the chunks that have been decoded.
    decoded: usize,
    has_last_chunk: bool,
    /// The size of the buffer that it has been refused, or 0.
    wants: usize,
    has_claim: bool,
}

pub enum Gathered {
    /// The request is the next so many bytes of input.
    Whole(usize),
    Step(Step),
    NoRoom,
}

impl Upload {
    pub fn new(request: Request) -> Upload {
        let (chunked, decoded) = (Chunked::default(), request.head.len);
        Upload { request, chunked, decoded, has_last_chunk: false, wants: 0, has_claim: false }
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    pub fn into_request(self) -> Request {
        self.request
    }

    pub fn wants(&self) -> usize {
        self.wants
    }

    /// Whether its buffer has been sized for the rest of it, and so must not shrink.
    pub fn has_claim(&self) -> bool {
        self.has_claim
    }

    /// Whether its next step would read or finish a heavy body. One that waits for memory is let
    /// through to ask again.
    pub fn has_heavy_step(&self, socket: &BufferedSocket) -> bool {
        if self.wants > 0 || self.request.route == Route::Envelope {
            return false;
        }
        let (head, input) = (self.request.head.len, socket.unread());
        match self.request.head.framing {
            Framing::Length(length) => match input.get(head..head + length as usize) {
                Some(body) => is_heavy(body),
                None => length as usize > LONG && socket.is_readable(),
            },
            Framing::Chunked if self.has_last_chunk => is_heavy(&input[head..self.decoded]),
            Framing::Chunked => input.len() - head > LONG && socket.is_readable(),
        }
    }

    /// Takes one step.
    pub fn gather(
        &mut self,
        socket: &mut BufferedSocket,
        meter: &mut Meter,
        writer: &mut ResponseWriter,
        turn: &mut Turn,
    ) -> Result<Gathered, Fault> {
        let (head, least) = (self.request.head.len, MIN_READ + socket.raw().overrun());
        // The room that the next read needs, the buffer to get if that is lacking, and the most to read.
        let (room, size, most) = match self.request.head.framing {
            _ if self.request.route == Route::Envelope => return Ok(Gathered::Whole(head)),
            Framing::Length(length) => {
                let whole = head + length as usize;
                match whole.saturating_sub(socket.unread().len()) {
                    0 => return Ok(Gathered::Whole(whole)),
                    // With a byte to spare, the last read shows that the socket is drained.
                    lacking => (lacking.min(least), whole + 1, usize::MAX),
                }
            }
            Framing::Chunked if self.has_last_chunk => return Ok(Gathered::Whole(self.decoded)),
            Framing::Chunked => {
                self.has_last_chunk = self.decode(socket, writer, turn)?;
                if self.has_last_chunk {
                    self.wants = 0;
                    return Ok(Gathered::Step(Step::Again));
                }
                let size = (self.decoded / 2 * 3).min(head + self.request.max_body());
                (least, size + 2 * least, MAX_CHUNKS_READ)
            }
        };
        let is_full = socket.room() < room && socket.unread().len() >= PROOF;
        if is_full && socket.is_readable() && !self.grow(size, socket, meter, turn)? {
            return Ok(Gathered::NoRoom);
        }
        Ok(Gathered::Step(socket.fill_at_most(room.min(MIN_READ), most, turn)))
    }

    /// Returns whether the last chunk has come.
    fn decode(
        &mut self,
        socket: &mut BufferedSocket,
        writer: &mut ResponseWriter,
        turn: &mut Turn,
    ) -> Result<bool, Fault> {
        let ended = socket.decode(&mut self.chunked, &mut self.decoded, turn).map_err(malformed)?;
        let length = (self.decoded - self.request.head.len) as u64;
        self.request.check_length(length + self.chunked.announced())?;
        writer.close_unless(socket.unread().len() - self.decoded <= MAX_BEHIND_CHUNKS);
        Ok(ended)
    }

    /// Gives the socket room for `size` bytes of input, unless the caller may not have that yet.
    fn grow(
        &mut self,
        size: usize,
        socket: &mut BufferedSocket,
        meter: &mut Meter,
        turn: &mut Turn,
    ) -> Result<bool, Fault> {
        let (Turn { budget, buffers, now, .. }, capacity) = (turn, PADDING + size);
        if capacity > LARGE && capacity > budget.largest_charge() {
            let limit = show_size(budget.limit());
            let cause = format!(
                "the message needs more than a caller's share of the {limit} of memory (max-buffered)"
            );
            return Err(Fault::new(Reason::TooLarge, cause));
        }
        let mut claim = |capacity| capacity <= LARGE || meter.claim(capacity, budget, *now);
        if !claim(capacity) {
            self.wants = capacity;
            return Ok(false);
        }
        (self.wants, self.has_claim) = (0, true);
        socket.grow_input(size, buffers, claim);
        Ok(true)
    }
}
