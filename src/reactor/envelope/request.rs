//! One envelope request, whose bytes move both ways at once. Nothing is read from one side until
//! the other has taken what came before.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::front::envelope::Response;
use crate::front::http::{Request, ResponseWriter, malformed, refusal, too_slow};
use crate::mcp::{Fault, Reason};
use crate::observe::{Record, Requester};
use crate::reactor::children::ChildPipes;
use crate::reactor::conn::{BufferedSocket, Conn, Step};
use crate::reactor::turn::Turn;
use crate::route::{Backend, ChildId, Departure};
use crate::wire::http::DateLine;
use crate::wire::http::{Chunked, Framing};

/// The most that is read at once from either side.
const PIECE: usize = 128 * 1024;

pub struct EnvelopeRequest {
    request: Request,
    /// Its id as a call, and who made it, under `Config::observes_calls`.
    observed: Option<Box<(u64, Requester)>>,
    backend: Arc<Backend>,
    child: Option<ChildId>,
    upload: Upload,
    /// The child's output, until its head is whole.
    early: Vec<u8>,
    response: Option<Response>,
    started: Instant,
    /// When a byte last moved, or the request got its child.
    moved: Instant,
    bytes_in: usize,
    bytes_out: usize,
}

enum Upload {
    /// This many bytes are still to come.
    Length(u64),
    Chunked(Chunked),
}

pub enum Flow {
    Going(Step),
    Ended(Result<(), Fault>),
}

impl EnvelopeRequest {
    pub fn new(request: Request, backend: Arc<Backend>, now: Instant) -> EnvelopeRequest {
        let upload = match request.head.framing {
            Framing::Length(length) => Upload::Length(length),
            Framing::Chunked => Upload::Chunked(Chunked::default()),
        };
        EnvelopeRequest {
            request,
            observed: None,
            backend,
            child: None,
            upload,
            early: Vec::new(),
            response: None,
            started: now,
            moved: now,
            bytes_in: 0,
            bytes_out: 0,
        }
    }

    /// Gathers what those who observe calls need.
    pub fn observe(&mut self, id: u64) {
        let Request { identity, peer, .. } = &self.request;
        let requester =
            Requester::new(Some(identity.caller.name()), *peer, Default::default(), None);
        self.observed = Some(Box::new((id, requester)));
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    pub fn backend(&self) -> &Arc<Backend> {
        &self.backend
    }

    pub fn child(&self) -> Option<ChildId> {
        self.child
    }

    pub fn has_response(&self) -> bool {
        self.response.is_some()
    }

    fn is_uploaded(&self) -> bool {
        matches!(self.upload, Upload::Length(0))
    }

    /// The memory that it holds apart from its connection's buffers.
    pub fn held(&self, child: &ChildPipes) -> usize {
        let unsent = if child.has_unsent() { PIECE } else { 0 };
        self.request.preamble.capacity() + self.early.capacity() + unsent
    }

    pub(super) fn assign(&mut self, child: ChildId, now: Instant) {
        (self.child, self.moved) = (Some(child), now);
    }

    /// Takes one step each way. `exit` is the child's, if it has come.
    pub fn pump(
        &mut self,
        conn: &mut Conn,
        child: &mut ChildPipes,
        exit: Option<&Departure>,
        turn: &mut Turn,
    ) -> Flow {
        let failed = |reason, how: &Departure, child: &ChildPipes| {
            Flow::Ended(Err(Fault::new(reason, how.cause(child.server()))))
        };
        if !child.is_spawned() {
            let Some(how) = exit else { return Flow::Going(Step::Wait) };
            return failed(Reason::Unavailable, how, child);
        }
        let up = match self.upload(conn.socket(), child, turn) {
            Ok(Step::Close) => return Flow::Going(Step::Close),
            Ok(step) => matches!(step, Step::Again),
            Err(fault) => return Flow::Ended(Err(fault)),
        };
        let down = child.is_readable() && conn.socket().is_flushed();
        if down && let Err(fault) = self.download(conn, child, exit.is_some(), turn) {
            return Flow::Ended(Err(fault));
        }
        match exit.filter(|_| !child.is_readable()) {
            Some(Departure::Exited { code: Some(0), .. }) => Flow::Ended(Ok(())),
            Some(how) => failed(how.reason(), how, child),
            None if up || down => {
                self.moved = turn.now;
                Flow::Going(Step::Again)
            }
            None => Flow::Going(Step::Wait),
        }
    }

    /// If the child has closed its stdin, the rest of the body is read and discarded.
    fn upload(
        &mut self,
        client: &mut BufferedSocket,
        child: &mut ChildPipes,
        turn: &mut Turn,
    ) -> Result<Step, Fault> {
        if child.has_unsent() {
            return Ok(if child.flush(&mut turn.buffers) { Step::Again } else { Step::Wait });
        }
        let head = std::mem::take(&mut self.request.preamble);
        if head.is_empty() && self.is_uploaded() {
            child.close_stdin(&mut turn.buffers);
            return Ok(Step::Wait);
        } else if head.is_empty() && client.unread().is_empty() {
            return Ok(client.fill(PIECE, turn));
        }
        let mut count = 0;
        match &mut self.upload {
            Upload::Length(left) => {
                count = (*left).min(client.unread().len() as u64) as usize;
                *left -= count as u64;
            }
            Upload::Chunked(chunked) => {
                if client.decode(chunked, &mut count, turn).map_err(malformed)? {
                    self.upload = Upload::Length(0);
                }
            }
        }
        child.send(
            &[IoSlice::new(&head), IoSlice::new(&client.unread()[..count])],
            &mut turn.buffers,
        );
        client.consume(count, &mut turn.buffers);
        self.bytes_in += count;
        Ok(Step::Again)
    }

    fn download(
        &mut self,
        conn: &mut Conn,
        child: &mut ChildPipes,
        exited: bool,
        turn: &mut Turn,
    ) -> Result<(), Fault> {
        let (client, writer) = conn.parts();
        let (mut piece, mut before) = (Vec::new(), turn.buffers.take());
        turn.buffers.reserve(&mut piece, self.bytes_out.clamp(1, PIECE));
        child.read(&mut piece);
        let ended = child.stdout_ended() || (exited && !child.is_readable());
        let used = self.read_head(&piece, ended, writer, &turn.date(), &mut before);
        if let (Ok(used), Some(response)) = (&used, &self.response) {
            self.bytes_out += piece.len() - used;
            let [data, after] = response.body(&piece[*used..], &mut before);
            if !before.is_empty() || !data.is_empty() {
                client.send(&[&before[..], data, after].map(IoSlice::new), turn);
            }
        }
        turn.buffers.give(&mut before);
        turn.buffers.give(&mut piece);
        used.map(drop)
    }

    /// Returns how much of `piece` belongs to the child's head. The client's is written to `out`.
    fn read_head(
        &mut self,
        piece: &[u8],
        ended: bool,
        writer: &ResponseWriter,
        date: &DateLine,
        out: &mut Vec<u8>,
    ) -> Result<usize, Fault> {
        if self.has_response() {
            return Ok(0);
        }
        let seen = self.early.len();
        self.early.extend_from_slice(piece);
        self.request.head.keep_alive &= writer.keeps_alive();
        let (request, cors) = (&self.request.head, writer.cors_headers());
        let started = Response::start(&self.early, seen, ended, request, cors, date, out)?;
        let Some((response, used)) = started else { return Ok(piece.len()) };
        (self.response, self.early) = (Some(response), Vec::new());
        Ok(used - seen)
    }

    /// The error of whichever side has been silent for too long, if one has. What waits to be read
    /// may have come in time, as when standpipe was stopped for a while, so it is not silence.
    pub fn check_deadline(
        &self,
        client: &BufferedSocket,
        child: Option<&ChildPipes>,
        body_timeout: Duration,
        turn: &mut Turn,
    ) -> Option<Fault> {
        let timeout = self.backend.spec.timeout;
        turn.sweep_by(turn.now + timeout.min(body_timeout));
        // A client that is slow to read has its connection's deadline.
        let since = client.is_flushed().then(|| self.moved.max(client.last_write()))?;
        if !self.is_uploaded() && child.is_some_and(|c| c.is_spawned() && !c.has_unsent()) {
            let is_late = turn.is_due(since + body_timeout) && !client.raw().has_input();
            return is_late.then(|| too_slow("body", body_timeout));
        } else if !turn.is_due(since + timeout) || child.is_some_and(ChildPipes::has_unread_stdout)
        {
            return None;
        }
        let awaited = if child.is_some() { "output from the child" } else { "child was free" };
        let cause = format!("no {awaited} in {} (timeout)", humantime::format_duration(timeout));
        Some(Fault::new(Reason::Timeout, cause))
    }

    /// The request as a call, for those who observe calls.
    pub fn record(&self, fault: Option<&Fault>, now: Instant) -> Record<'_> {
        let succeeded = self.response.as_ref().is_some_and(|response| response.status() < 400);
        Record {
            id: self.observed.as_ref().map_or(0, |observed| observed.0),
            server: &self.backend.spec.slug,
            name: b"envelope",
            caller: self.request.identity.caller.name(),
            requester: self.observed.as_ref().map(|observed| &observed.1),
            duration: now.saturating_duration_since(self.started),
            bytes_in: self.bytes_in,
            bytes_out: self.bytes_out,
            outcome: fault.map_or(if succeeded { Reason::Ok } else { Reason::Error }, |f| f.reason),
            ..Record::BLANK
        }
    }

    /// Completes the response, sends the error, or aborts a response that has begun.
    pub fn finish(self, result: Result<(), Fault>, conn: &mut Conn, turn: &mut Turn) {
        let (client, writer) = conn.parts();
        writer.close_unless(self.is_uploaded());
        match (result, self.response) {
            (Ok(()), Some(response)) => {
                writer.close_unless(client.send_with(0, turn, |out| response.finish(out)));
                conn.finish(turn.now);
            }
            (Err(fault), None) => drop(conn.respond(&refusal(fault, None), turn)),
            _ => client.abort(),
        }
    }
}
