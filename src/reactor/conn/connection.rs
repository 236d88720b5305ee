//! One connection as a state machine: how far its request has come, and when it has taken too long.

use std::io::IoSlice;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use mio::event::Event;
use smallvec::SmallVec;

use super::buffered::{BufferedSocket, Step};
use super::meter::{Grace, Meter};
use super::permit::ConnPermit;
use super::phase::Phase;
use super::progress::Progress;
use super::upload::{Gathered, MIN_READ, Upload, is_heavy};
use super::usage::{Activity, Standing};
use crate::access::{HttpResponse, RequestInfo};
use crate::config::Config;
use crate::front::http::{Admission, Exchange, Request, ResponseWriter, Route, StreamItem, Unread};
use crate::front::http::{malformed, refusal, too_slow};
use crate::mcp::Fault;
use crate::reactor::io::Socket;
use crate::reactor::turn::Turn;
use crate::route::{Plan, Reply, Sink};
use crate::wire::http::{DateLine, Framing, LastHead};

/// Room for a head and an event's own lines.
const FRAMING: usize = 1024;
/// A deadline that is found this long after it passed was slept through.
const OVERSLEPT: Duration = Duration::from_secs(1);

pub struct Conn {
    socket: BufferedSocket,
    peer: Option<IpAddr>,
    loopback: bool,
    from_sibling: bool,
    permit: ConnPermit,
    meter: Meter,
    phase: Phase,
    writer: ResponseWriter,
    last_head: LastHead,
    /// It has had no response yet.
    fresh: bool,
    /// When it was accepted, until a request is let in to a route that is not open to all.
    stranger_since: Option<Instant>,
    /// What its phase's deadline counts from.
    since: Instant,
}

impl Conn {
    pub fn new(
        socket: Socket,
        peer: Option<IpAddr>,
        loopback: bool,
        permit: ConnPermit,
        now: Instant,
    ) -> Conn {
        Conn {
            meter: Meter::new(permit.is_one_of_many(), socket.is_tls(), now),
            socket: BufferedSocket::new(socket, now),
            peer,
            loopback,
            from_sibling: false,
            permit,
            phase: Phase::Head(0),
            writer: ResponseWriter::default(),
            last_head: LastHead::default(),
            fresh: true,
            stranger_since: Some(now),
            since: now,
        }
    }

    /// A connection from another process of this gateway, which has checked the request's `Host`.
    pub fn forwarded(
        socket: Socket,
        peer: Option<IpAddr>,
        permit: ConnPermit,
        now: Instant,
    ) -> Conn {
        Conn { from_sibling: true, ..Conn::new(socket, peer, false, permit, now) }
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

    /// The same, unless it may have told its client that the connection stays open.
    pub fn announce_closing(&mut self) {
        let is_untold = match &self.phase {
            Phase::Exchange(open) => !open.has_sent_head(),
            phase => phase.upload().is_some(),
        };
        self.writer.close_unless(!is_untold);
    }

    /// Whether it has an envelope's request, whose child writes the response's head.
    pub fn has_envelope(&self) -> bool {
        matches!(self.phase, Phase::Envelope(_))
    }

    /// Whether it is between requests, and its client has sent nothing since `then`.
    pub fn is_idle_since(&mut self, then: Instant) -> bool {
        matches!(self.phase, Phase::Head(0))
            && self.since <= then
            && self.socket.is_flushed()
            && self.socket.unread().is_empty()
            && !self.socket.look_for_input()
    }

    pub fn exchange(&mut self) -> Option<&mut Exchange> {
        if let Phase::Exchange(exchange) = &mut self.phase { Some(exchange) } else { None }
    }

    /// What is known of the request that it is reading.
    pub fn unread_request<'a>(&'a self, plan: &'a Plan) -> Unread<'a> {
        match self.phase.upload() {
            Some(upload) => Unread::from_request(upload.request(), plan),
            None => Unread::from_peer(self.peer),
        }
    }

    /// Whether its client has begun a request and not had all of the response.
    pub fn is_busy(&self) -> bool {
        !self.socket.is_flushed() || matches!(self.phase, Phase::Body(_) | Phase::Envelope(_))
    }

    pub(super) fn meter(&mut self) -> &mut Meter {
        &mut self.meter
    }

    pub fn permit(&mut self) -> &mut ConnPermit {
        &mut self.permit
    }

    pub fn set_envelope_bytes(&mut self, bytes: usize) {
        self.phase = Phase::Envelope(bytes);
    }

    /// Charges for what it holds, now that it has to wait. Returns whether the charge grew.
    pub(super) fn settle(&mut self, grace: &mut Grace, turn: &mut Turn) -> bool {
        self.meter.leave(grace);
        if self.socket.is_broken() {
            self.socket.release(&mut turn.buffers);
        } else if !grace.covers(self.socket.held())
            && !self.phase.upload().is_some_and(Upload::has_claim)
        {
            self.socket.tighten_input(&mut turn.buffers);
        }
        let held = self.socket.held() + self.writer.held() + self.phase.held();
        self.meter.settle(held, self.socket.traffic(), grace, turn)
    }

    /// What it is doing and holding, by which it is judged when somebody must give way.
    pub fn standing(&self) -> Standing {
        let has_place = !self.permit.is_excess();
        let (activity, since) = match self.stranger_since {
            Some(accepted) => (Activity::Stranger, accepted),
            None => (self.phase.activity(&self.socket, has_place), self.since),
        };
        let silent_since = (activity != Activity::Busy).then_some(since);
        Standing {
            caller: self.meter.caller(),
            activity,
            since,
            has_place,
            is_shaking_hands: self.fresh && self.socket.raw().has_begun_tls(),
            held: self.meter.charged(),
            stalled_since: self.meter.stalled_since().or(silent_since),
            wants: self.phase.upload().map_or(0, Upload::wants),
        }
    }

    /// Gives up what it holds. A client that is still sending is told why, and any other that has
    /// begun something is reset.
    pub fn give_way(&mut self, fault: Fault) -> Progress<'static> {
        if let Phase::Body(_) = self.phase {
            return self.refuse(fault);
        } else if self.phase.activity(&self.socket, true) == Activity::Busy {
            self.socket.abort();
        }
        Progress::Step(Step::Close)
    }

    /// Silent connections can end by the thousand, so they are closed in their caller's turn.
    pub fn put_off_closing(&mut self, progress: &mut Progress) {
        if matches!(progress, Progress::Step(Step::Close)) && self.standing().activity.is_silent() {
            self.socket.mark_broken();
            self.permit.give_up_place();
            *progress = Progress::WaitForTurn(self.meter.caller());
        }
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
        let step = self.socket.fill(MIN_READ, turn);
        if was_idle && !self.socket.unread().is_empty() {
            self.since = turn.now;
        }
        step
    }

    /// Takes one step. It works on a heavy body only if it `has_turn`. A request that is whole is
    /// left in `slot`, since it is too large to be returned cheaply.
    pub fn advance<'a>(
        &mut self,
        has_turn: bool,
        slot: &'a mut Option<Request>,
        admission: &mut Admission,
        turn: &mut Turn,
    ) -> Progress<'a> {
        let is_abandoned = |open: &Exchange| self.socket.has_hung_up() && open.ends_at_half_close();
        Progress::Step(match &mut self.phase {
            _ if self.socket.is_broken() => Step::Close,
            Phase::Head(_) if !self.socket.is_flushed() => Step::Wait,
            &mut Phase::Head(seen) => return self.read_head(seen, slot, admission, turn),
            Phase::Body(_) => {
                return self.read_body(has_turn, slot, turn).unwrap_or_else(|why| self.refuse(why));
            }
            Phase::Exchange(open) if is_abandoned(open) => Step::Close,
            Phase::Exchange(open) if self.socket.has_hung_up() => {
                let call = open.note_half_close();
                return call.map_or(Progress::Step(Step::Wait), Progress::HalfClosed);
            }
            Phase::Exchange(_) | Phase::Replied => Step::Wait,
            Phase::Envelope(_) => return Progress::PumpEnvelope,
            Phase::Closing(false) if self.writer.is_last_request() && self.socket.is_done() => {
                Step::Close
            }
            Phase::Closing(shut) => self.socket.linger(shut, MIN_READ, turn),
        })
    }

    fn read_head<'a>(
        &mut self,
        seen: usize,
        slot: &'a mut Option<Request>,
        admission: &mut Admission,
        turn: &mut Turn,
    ) -> Progress<'a> {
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
        let info = RequestInfo { head, buf, peer, loopback, tls, from_sibling: self.from_sibling };
        let request = match admission.admit(&info, slot, &mut self.writer, turn.now) {
            Ok(request) => request,
            Err(response) => {
                self.writer.close_unless(whole.is_some() && !self.permit.is_excess());
                self.socket.consume(whole.unwrap_or(0), &mut turn.buffers);
                return Progress::NotAdmitted(response);
            }
        };
        let may_go_on = if request.route.is_open() {
            self.writer.close_unless(!self.permit.is_excess());
            true
        } else {
            self.stranger_since = None;
            self.meter.set_caller(request.identity.caller.id());
            request.route != Route::Envelope && !self.permit.is_excess()
        };
        let other_loop = admission.other_loop(request, buf);
        if let (Some(whole), None, true) = (whole, other_loop, may_go_on)
            && !is_heavy(&buf[head.len..whole])
        {
            return Progress::Serve(request, whole);
        }
        if head.expect_continue && whole.is_none() {
            self.socket.send(&[IoSlice::new(b"HTTP/1.1 100 Continue\r\n\r\n")], turn);
        }
        (self.phase, self.since) = (Phase::Body(Upload::new(request.clone())), turn.now);
        other_loop.map_or(Progress::Step(Step::Again), Progress::MoveTo)
    }

    fn read_body<'a>(
        &mut self,
        has_turn: bool,
        slot: &'a mut Option<Request>,
        turn: &mut Turn,
    ) -> Result<Progress<'a>, Fault> {
        let Phase::Body(upload) = &mut self.phase else { return Ok(Progress::Step(Step::Again)) };
        if !upload.request().route.is_open() && !self.permit.take_place() {
            return Ok(Progress::WaitForPlace);
        } else if !has_turn && upload.has_heavy_step(&self.socket) {
            // The wait is ours, so it does not count against the client.
            self.since = turn.now;
            return Ok(Progress::WaitForTurn(self.meter.caller()));
        }
        let len = match upload.gather(&mut self.socket, &mut self.meter, &mut self.writer, turn)? {
            Gathered::Whole(len) => len,
            Gathered::NoRoom => return Ok(Progress::WaitForRoom),
            Gathered::Step(step) => {
                if let Step::Again = step {
                    self.since = turn.now;
                }
                return Ok(Progress::Step(step));
            }
        };
        let Phase::Body(upload) = std::mem::replace(&mut self.phase, Phase::Replied) else {
            return Ok(Progress::Step(Step::Close));
        };
        let request = upload.into_request();
        if request.route != Route::Envelope {
            return Ok(Progress::Serve(slot.insert(request), len));
        }
        self.phase = Phase::Envelope(request.preamble.capacity());
        self.socket.consume(len, &mut turn.buffers);
        Ok(Progress::BeginEnvelope(Box::new(request)))
    }

    /// Refuses a request whose end cannot be found, so that the connection cannot be used again.
    fn refuse(&mut self, fault: Fault) -> Progress<'static> {
        self.writer.close();
        Progress::Refuse(refusal(fault, None))
    }

    pub(super) fn open_exchange(&mut self, sink: Sink, now: Instant) {
        let body = self.meter.hand_over();
        (self.phase, self.since) = (Phase::Exchange(Exchange::new(sink, body)), now);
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
        let date = turn.date();
        self.socket.send_with(0, turn, |out| self.writer.response(out, response, &date));
        self.finish(turn.now)
    }

    /// Appends a small JSON reply to `out`. The caller must send it, and then call `finish`.
    pub(super) fn gather_reply(&mut self, reply: Reply, date: &DateLine, out: &mut Vec<u8>) {
        self.writer.json_head(out, reply, date);
        reply.body.write_to(out);
        self.phase = Phase::Replied;
    }

    /// The same for an item of its event stream. Returns whether that ends the response. No
    /// keep-alive can overtake it, since none is due in this turn.
    pub(super) fn gather_item(
        &mut self,
        item: &StreamItem,
        turn: &mut Turn,
        out: &mut Vec<u8>,
    ) -> bool {
        let Phase::Exchange(exchange) = &mut self.phase else { return false };
        self.since = turn.now;
        let is_last = exchange.write(item, &mut self.writer, &turn.date(), out);
        if is_last {
            self.phase = Phase::Replied;
        }
        is_last
    }

    /// Sends a large JSON reply from where it lies. Returns what [`Conn::finish`] does.
    pub(super) fn send_reply(&mut self, reply: Reply, turn: &mut Turn) -> bool {
        let mut head = turn.buffers.take();
        self.writer.json_head(&mut head, reply, &turn.date());
        let pieces = [&head[..]].into_iter().chain(reply.body.pieces());
        self.socket.send(&pieces.map(IoSlice::new).collect::<SmallVec<[_; 32]>>(), turn);
        turn.buffers.give(&mut head);
        self.finish(turn.now)
    }

    /// Writes on the exchange's event stream. Returns whether the connection needs attention.
    pub(super) fn write_to_stream(&mut self, item: &StreamItem, turn: &mut Turn) -> bool {
        let Phase::Exchange(exchange) = &mut self.phase else { return false };
        self.since = turn.now;
        let date = turn.date();
        let write = |out: &mut _| exchange.write(item, &mut self.writer, &date, out);
        let is_last = self.socket.send_with(item.body_len() + FRAMING, turn, write);
        (is_last && self.finish(turn.now)) || self.socket.is_broken()
    }

    fn deadline(&self, config: &Config) -> Option<Instant> {
        self.phase.deadline(&self.socket, self.since, self.fresh, config)
    }

    /// Whether its deadline has passed with input unread, as when standpipe was stopped for a while.
    /// That input may have come in time, so it must be read first.
    pub fn is_owed_a_read(&mut self, config: &Config, now: Instant) -> bool {
        let Some(deadline) = self.deadline(config).filter(|&at| at <= now) else { return false };
        if self.fresh && self.socket.raw().is_tls() && now > deadline + OVERSLEPT {
            // The client could not send its request before we had done our part of the handshake.
            self.since = now;
        }
        !matches!(self.phase, Phase::Exchange(_))
            && (self.socket.look_for_input() || self.socket.needs_attention())
    }

    /// If its deadline has passed, a waiting client gets a keep-alive and a slow one is dropped.
    pub fn check_deadline(&mut self, config: &Config, turn: &mut Turn) -> Progress<'static> {
        if !self.deadline(config).is_some_and(|at| turn.is_due(at)) {
            return Progress::Step(Step::Wait);
        }
        let is_empty = self.socket.unread().is_empty();
        let timed_out = |part, limit| Progress::TimedOut(refusal(too_slow(part, limit), None));
        match &self.phase {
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
            Phase::Body(upload) if upload.wants() > 0 => return self.refuse(turn.budget.fault()),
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
