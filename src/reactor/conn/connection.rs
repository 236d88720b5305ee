//! One connection as a state machine: how far its request has come, and when it has taken too long.

use std::io::IoSlice;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use mio::event::Event;
use smallvec::SmallVec;

use super::buffered::{BufferedSocket, Step};
use super::permit::ConnPermit;
use crate::access::{HttpResponse, RequestInfo};
use crate::config::Config;
use crate::front::http::{Admission, Exchange, Request, ResponseWriter, Route, StreamItem};
use crate::front::http::{malformed, refusal, too_slow};
use crate::mcp::Fault;
use crate::reactor::io::Socket;
use crate::reactor::turn::Turn;
use crate::route::{Reply, Sink};
use crate::wire::http::{Chunked, Framing, LastHead};

const MIN_READ: usize = 4096;
/// Decoding chunks moves the bytes behind them, so only this many may be pipelined there.
const MAX_BEHIND_CHUNKS: usize = 256 * 1024;
/// The room that is made for a body before any of it has come.
const ROOM_ON_TRUST: usize = 128 * 1024;
/// Room for a head and an event's own lines.
const FRAMING: usize = 1024;
/// Between requests. It is longer than load balancers wait, so that it is they who close.
const IDLE: Duration = Duration::from_secs(15 * 60);
/// For a client that has had its last response, sends nothing and does not close.
const LINGER: Duration = Duration::from_secs(5);

pub struct Conn {
    socket: BufferedSocket,
    peer: Option<IpAddr>,
    loopback: bool,
    permit: ConnPermit,
    phase: Phase,
    writer: ResponseWriter,
    last_head: LastHead,
    /// It has had no response yet.
    fresh: bool,
    /// What its phase's deadline counts from.
    since: Instant,
}

#[allow(clippy::large_enum_variant, reason = "a body that comes after its head allocates nothing")]
enum Phase {
    /// So many bytes have been searched for the head's end.
    Head(usize),
    Body(Upload),
    Exchange(Exchange),
    /// Its reply is among those that will be sent together in this turn.
    Replied,
    /// `Envelopes` moves its bytes, and keeps its deadlines.
    Envelope,
    /// With whether our half has been shut.
    Closing(bool),
}

struct Upload {
    request: Request,
    chunked: Chunked,
    /// The length of the head and of the chunks that have been decoded.
    decoded: usize,
}

/// What a connection needs from its loop.
#[allow(clippy::large_enum_variant, reason = "a request allocates nothing")]
pub enum Progress {
    Step(Step),
    /// The next so many bytes of input are this whole request.
    Serve(Request, usize),
    Refuse(HttpResponse),
    /// Send this, if the socket will take it, and close.
    TimedOut(HttpResponse),
    MoveTo(usize),
    /// An envelope's head has been read. Its body is streamed, not gathered.
    BeginEnvelope(Request),
    PumpEnvelope,
}

impl Conn {
    pub fn new(
        socket: Socket,
        peer: Option<IpAddr>,
        loopback: bool,
        permit: ConnPermit,
        now: Instant,
    ) -> Conn {
        let (socket, phase) = (BufferedSocket::new(socket, now), Phase::Head(0));
        let (writer, last_head) = Default::default();
        Conn { socket, peer, loopback, permit, phase, writer, last_head, fresh: true, since: now }
    }

    pub fn socket(&mut self) -> &mut BufferedSocket {
        &mut self.socket
    }

    pub fn parts(&mut self) -> (&mut BufferedSocket, &mut ResponseWriter) {
        (&mut self.socket, &mut self.writer)
    }

    pub fn close_after_response(&mut self) {
        self.writer.close();
    }

    pub fn exchange(&mut self) -> Option<&mut Exchange> {
        if let Phase::Exchange(exchange) = &mut self.phase { Some(exchange) } else { None }
    }

    /// Whether its client has begun a request and not had all of the response.
    pub fn is_busy(&self) -> bool {
        !self.socket.is_flushed() || matches!(self.phase, Phase::Body(_) | Phase::Envelope)
    }

    /// Notes what the event says, and reads a new request if one has come.
    pub fn on_event(&mut self, event: &Event, turn: &mut Turn) {
        self.socket.note_event(event);
        if !self.socket.is_flushed() && event.is_writable() {
            self.flush(turn);
        }
        let is_over = match self.phase {
            // Both ways are shut, so nobody is left to read the response.
            Phase::Exchange(_) => event.is_write_closed(),
            Phase::Head(_) if self.socket.unread().is_empty() && self.socket.is_flushed() => {
                matches!(self.fill_head(turn), Step::Close)
            }
            _ => false,
        };
        if is_over {
            self.socket.mark_broken();
        }
    }

    fn flush(&mut self, turn: &mut Turn) -> bool {
        let progressed = self.socket.flush(turn);
        // The time that a response takes to leave does not count against the next request.
        if progressed && !self.fresh {
            self.since = turn.now;
        }
        progressed
    }

    fn fill_head(&mut self, turn: &mut Turn) -> Step {
        let was_idle = self.socket.unread().is_empty() && !self.fresh;
        let step = self.socket.fill(MIN_READ, &mut turn.buffers);
        if was_idle && !self.socket.unread().is_empty() {
            self.since = turn.now;
        }
        step
    }

    /// Takes one step.
    pub fn advance(&mut self, admission: &mut Admission, turn: &mut Turn) -> Progress {
        let is_abandoned = |open: &Exchange| self.socket.has_hung_up() && open.ends_at_half_close();
        Progress::Step(match &mut self.phase {
            _ if self.socket.is_broken() => Step::Close,
            Phase::Head(_) if !self.socket.is_flushed() => Step::Wait,
            &mut Phase::Head(seen) => return self.read_head(seen, admission, turn),
            Phase::Body(_) => return self.read_body(turn).unwrap_or_else(|why| self.refuse(why)),
            Phase::Exchange(open) if is_abandoned(open) => Step::Close,
            Phase::Exchange(_) | Phase::Replied => Step::Wait,
            Phase::Envelope => return Progress::PumpEnvelope,
            Phase::Closing(shut) => self.socket.linger(shut, MIN_READ, turn),
        })
    }

    fn read_head(&mut self, seen: usize, admission: &mut Admission, turn: &mut Turn) -> Progress {
        if self.socket.unread().len() == seen {
            match self.fill_head(turn) {
                Step::Again if self.socket.unread().len() > seen => {}
                step => return Progress::Step(step),
            }
        }
        let buf = self.socket.unread();
        let head = match self.last_head.parse(buf, seen) {
            Ok(Some(head)) => head,
            Ok(None) => {
                self.phase = Phase::Head(buf.len());
                return Progress::Step(Step::Again);
            }
            Err(error) => {
                self.writer = ResponseWriter::default();
                return self.refuse(malformed(error));
            }
        };
        self.writer = ResponseWriter::new(head);

        let whole = match head.framing {
            Framing::Length(length) => Some(head.len + length as usize).filter(|&n| n <= buf.len()),
            Framing::Chunked => None,
        };
        let (peer, loopback, tls) = (self.peer, self.loopback, self.socket.raw().is_tls());
        let info = RequestInfo { head, buf, peer, loopback, tls };
        let admitted = admission.admit(&info, self.permit.is_excess(), &mut self.writer, turn.now);
        let request = match admitted {
            Ok(request) => request,
            Err(response) => {
                self.writer.close_unless(whole.is_some());
                self.socket.consume(whole.unwrap_or(0), &mut turn.buffers);
                return Progress::Refuse(response);
            }
        };
        let other_loop = admission.other_loop(&request, buf);
        if let (Some(whole), None, false) = (whole, other_loop, request.route == Route::Envelope) {
            return Progress::Serve(request, whole);
        }
        if head.expect_continue && whole.is_none() {
            self.socket.send(&[IoSlice::new(b"HTTP/1.1 100 Continue\r\n\r\n")], turn);
        }
        let (chunked, decoded) = (Chunked::default(), head.len);
        (self.phase, self.since) = (Phase::Body(Upload { request, chunked, decoded }), turn.now);
        other_loop.map_or(Progress::Step(Step::Again), Progress::MoveTo)
    }

    fn read_body(&mut self, turn: &mut Turn) -> Result<Progress, Fault> {
        let Phase::Body(Upload { request, chunked, decoded }) = &mut self.phase else {
            return Ok(Progress::Step(Step::Again));
        };
        // The length of the request so far, and how many more bytes it is known to need.
        let (len, lacking) = match request.head.framing {
            _ if request.route == Route::Envelope => (request.head.len, 0),
            Framing::Length(length) => {
                let whole = request.head.len + length as usize;
                (whole, whole.saturating_sub(self.socket.unread().len()))
            }
            Framing::Chunked => {
                let ended = self.socket.decode(chunked, decoded).map_err(malformed)?;
                request.check_length((*decoded - request.head.len) as u64 + chunked.announced())?;
                let behind = self.socket.unread().len() - *decoded;
                self.writer.close_unless(behind <= MAX_BEHIND_CHUNKS);
                (*decoded, if ended { 0 } else { MIN_READ + chunked.announced() as usize })
            }
        };
        if lacking > 0 {
            // Room grows with what has come, so that a head alone cannot claim much.
            let room = (lacking + 1).min(ROOM_ON_TRUST.max(4 * self.socket.unread().len()));
            let step = self.socket.fill(room, &mut turn.buffers);
            if let Step::Again = step {
                self.since = turn.now;
            }
            return Ok(Progress::Step(step));
        }
        Ok(match std::mem::replace(&mut self.phase, Phase::Envelope) {
            Phase::Body(Upload { request, .. }) if request.route == Route::Envelope => {
                self.socket.consume(len, &mut turn.buffers);
                Progress::BeginEnvelope(request)
            }
            Phase::Body(Upload { request, .. }) => Progress::Serve(request, len),
            _ => Progress::Step(Step::Close),
        })
    }

    /// Refuses a request whose end cannot be found, so that the connection cannot be used again.
    fn refuse(&mut self, fault: Fault) -> Progress {
        self.writer.close();
        Progress::Refuse(refusal(fault, None))
    }

    pub(super) fn open_exchange(&mut self, sink: Sink, now: Instant) {
        (self.phase, self.since) = (Phase::Exchange(Exchange::new(sink)), now);
    }

    /// Ends the response. Returns whether there is more to do, for which no event will come.
    pub fn finish(&mut self, now: Instant) -> bool {
        (self.since, self.fresh) = (now, false);
        let keep = self.writer.keeps_alive();
        self.phase = if keep { Phase::Head(0) } else { Phase::Closing(false) };
        !keep || self.socket.needs_attention()
    }

    /// Sends a whole response that is not the router's. Returns what [`Conn::finish`] does.
    pub fn respond(&mut self, response: &HttpResponse, turn: &mut Turn) -> bool {
        self.socket.send_with(0, turn, |out| self.writer.response(out, response));
        self.finish(turn.now)
    }

    /// Appends a small JSON reply to `out`. The caller must send it, and then call `finish`.
    pub(super) fn gather_reply(&mut self, reply: Reply, out: &mut Vec<u8>) {
        self.writer.json_head(out, reply);
        reply.body.write_to(out);
        self.phase = Phase::Replied;
    }

    /// Sends a large JSON reply from where it lies. Returns what [`Conn::finish`] does.
    pub(super) fn send_reply(&mut self, reply: Reply, turn: &mut Turn) -> bool {
        let mut head = turn.buffers.take();
        self.writer.json_head(&mut head, reply);
        let pieces = [&head[..]].into_iter().chain(reply.body.pieces());
        self.socket.send(&pieces.map(IoSlice::new).collect::<SmallVec<[_; 32]>>(), turn);
        turn.buffers.give(&mut head);
        self.finish(turn.now)
    }

    /// Writes on the exchange's event stream. Returns whether the connection needs attention.
    pub(super) fn write_to_stream(&mut self, item: &StreamItem, turn: &mut Turn) -> bool {
        let Phase::Exchange(exchange) = &mut self.phase else { return false };
        self.since = turn.now;
        let write = |out: &mut _| exchange.write(item, &mut self.writer, out);
        let is_last = self.socket.send_with(item.body_len() + FRAMING, turn, write);
        (is_last && self.finish(turn.now)) || self.socket.is_broken()
    }

    /// No deadline that a connection gets is shorter than this. So a sweep this far ahead misses
    /// none, and no request has to ask for one.
    pub fn shortest_timeout(config: &Config) -> Duration {
        config.head_timeout.min(config.body_timeout).min(config.keepalive).min(LINGER)
    }

    fn deadline(&self, config: &Config) -> Option<Instant> {
        let (is_empty, wrote) = (self.socket.unread().is_empty(), self.socket.last_write());
        Some(match &self.phase {
            Phase::Head(_) if self.fresh && is_empty => self.since + config.head_timeout,
            _ if !self.socket.is_flushed() => wrote + config.body_timeout,
            Phase::Head(_) => self.since + if is_empty { IDLE } else { config.head_timeout },
            Phase::Body(_) => self.since + config.body_timeout,
            Phase::Exchange(open) if open.needs_keep_alives() => self.since + config.keepalive,
            Phase::Exchange(_) | Phase::Replied | Phase::Envelope => return None,
            Phase::Closing(_) => (self.since + config.body_timeout).min(wrote + LINGER),
        })
    }

    /// If its deadline has passed, a waiting client gets a keep-alive and a slow one is dropped.
    pub fn check_deadline(&mut self, config: &Config, turn: &mut Turn) -> Progress {
        if !self.deadline(config).is_some_and(|at| turn.is_due(at)) {
            return Progress::Step(Step::Wait);
        }
        let is_empty = self.socket.unread().is_empty();
        let timed_out = |part, limit| Progress::TimedOut(refusal(too_slow(part, limit), None));
        match self.phase {
            Phase::Head(_) if self.fresh && is_empty => {}
            _ if !self.socket.is_flushed() => {
                // An event comes only once much of the socket's buffer is free, so try a write.
                if self.flush(turn) {
                    return Progress::Step(Step::Again);
                }
                let limit = humantime::format_duration(config.body_timeout);
                log::warn!("dropped a client that read nothing for {limit} (body-timeout)");
                self.socket.abort();
            }
            Phase::Head(_) if !is_empty => {
                self.writer = ResponseWriter::default();
                return timed_out("head", config.head_timeout);
            }
            Phase::Body(_) => {
                self.writer.close();
                return timed_out("body", config.body_timeout);
            }
            Phase::Exchange(_) => {
                let is_broken = self.write_to_stream(&StreamItem::KeepAlive, turn);
                return Progress::Step(if is_broken { Step::Again } else { Step::Wait });
            }
            _ => {}
        }
        Progress::Step(Step::Close)
    }
}
