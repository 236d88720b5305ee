//! Moving one request's bytes both ways at once. Nothing is read from one side until the other
//! has taken what came before.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::Instant;

use crate::front::envelope::Response;
use crate::front::{self, Request};
use crate::mcp::{Fault, Reason};
use crate::reactor::children::Child;
use crate::reactor::http::{Conn, Step};
use crate::reactor::io::Buffers;
use crate::route::{Departure, Id, Served};
use crate::wire::http::{Chunked, Framing};

/// The most that is read at once from either side.
const PIECE: usize = 128 * 1024;

pub struct Passage {
    pub request: Request,
    pub served: Arc<Served>,
    pub child: Option<Id>,
    pub response: Option<Response>,
    pub started: Instant,
    pub bytes_in: usize,
    pub bytes_out: usize,
    upload: Upload,
    /// The child's output, until its head is whole.
    early: Vec<u8>,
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

pub fn cause(how: &Departure) -> String {
    match how {
        Departure::NotStarted(cause) => cause.clone(),
        Departure::Exited { how, .. } => format!("the child ended ({how})"),
        _ => "the child ended".to_owned(),
    }
}

impl Passage {
    pub fn new(request: Request, served: Arc<Served>, now: Instant) -> Passage {
        let upload = match request.head.framing {
            Framing::Length(length) => Upload::Length(length),
            Framing::Chunked => Upload::Chunked(Chunked::default()),
        };
        Passage {
            request,
            served,
            child: None,
            response: None,
            started: now,
            bytes_in: 0,
            bytes_out: 0,
            upload,
            early: Vec::new(),
        }
    }

    pub fn is_uploaded(&self) -> bool {
        matches!(self.upload, Upload::Length(0))
    }

    pub fn outcome(&self) -> Reason {
        if self.response.as_ref().is_some_and(|response| response.status() < 400) {
            Reason::Ok
        } else {
            Reason::Error
        }
    }

    /// Takes one step each way.
    pub fn pump(
        &mut self,
        conn: &mut Conn,
        child: &mut Child,
        departure: Option<&Departure>,
        buffers: &mut Buffers,
        now: Instant,
    ) -> Flow {
        if child.pid.is_none() {
            return departure.map_or(Flow::Going(Step::Wait), |how| {
                Flow::Ended(Err(Fault::new(Reason::Unavailable, cause(how))))
            });
        }
        let up = match self.upload(conn, child, buffers) {
            Ok(Step::Close) => return Flow::Going(Step::Close),
            Ok(step) => matches!(step, Step::Again),
            Err(fault) => return Flow::Ended(Err(fault)),
        };
        let down = child.readable && conn.is_flushed();
        if down && let Err(fault) = self.download(conn, child, departure.is_some(), buffers, now) {
            return Flow::Ended(Err(fault));
        }
        match departure.filter(|_| !child.readable) {
            Some(Departure::Exited { code: Some(0), .. }) => Flow::Ended(Ok(())),
            Some(how) => Flow::Ended(Err(Fault::new(Reason::ChildExited, cause(how)))),
            None if up || down => {
                conn.since = now;
                Flow::Going(Step::Again)
            }
            None => Flow::Going(Step::Wait),
        }
    }

    /// A child that has closed its stdin has the rest of the body discarded for it.
    fn upload(
        &mut self,
        conn: &mut Conn,
        child: &mut Child,
        buffers: &mut Buffers,
    ) -> Result<Step, Fault> {
        if !child.output.is_empty() {
            return Ok(if child.flush(buffers) { Step::Again } else { Step::Wait });
        }
        let opening = std::mem::take(&mut self.request.opening);
        if opening.is_empty() && self.is_uploaded() {
            child.stdin = None;
            return Ok(Step::Wait);
        } else if opening.is_empty() && conn.unread().is_empty() {
            return Ok(conn.fill(PIECE, buffers));
        }
        let count = match &mut self.upload {
            Upload::Length(left) => {
                let count = (*left).min(conn.unread().len() as u64);
                *left -= count;
                count as usize
            }
            Upload::Chunked(chunked) => {
                let mut end = conn.start;
                if chunked.decode(&mut conn.input, &mut end).map_err(front::malformed)? {
                    self.upload = Upload::Length(0);
                }
                end - conn.start
            }
        };
        child.send(&[IoSlice::new(&opening), IoSlice::new(&conn.unread()[..count])], buffers);
        conn.consume(count, buffers);
        self.bytes_in += count;
        Ok(Step::Again)
    }

    fn download(
        &mut self,
        conn: &mut Conn,
        child: &mut Child,
        exited: bool,
        buffers: &mut Buffers,
        now: Instant,
    ) -> Result<(), Fault> {
        let (mut piece, mut before) = (Vec::new(), buffers.take());
        buffers.reserve(&mut piece, self.bytes_out.clamp(1, PIECE));
        child.read(&mut piece);
        let ended = child.stdout.is_none() || (exited && !child.readable);
        let used = self.read_head(&piece, ended, conn, &mut before);
        if let (Ok(used), Some(response)) = (&used, &self.response) {
            self.bytes_out += piece.len() - used;
            let [data, after] = response.body(&piece[*used..], &mut before);
            if !before.is_empty() || !data.is_empty() {
                conn.send(&[&before[..], data, after].map(IoSlice::new), buffers, now);
            }
        }
        buffers.give(&mut before);
        buffers.give(&mut piece);
        used.map(drop)
    }

    /// Gives how much of `piece` belongs to the child's head. The client's is written to `out`.
    fn read_head(
        &mut self,
        piece: &[u8],
        ended: bool,
        conn: &Conn,
        out: &mut Vec<u8>,
    ) -> Result<usize, Fault> {
        if self.response.is_some() {
            return Ok(0);
        }
        let seen = self.early.len();
        self.early.extend_from_slice(piece);
        self.request.head.keep_alive &= conn.manner.keep_alive;
        let (request, extra) = (&self.request.head, &conn.manner.headers);
        let Some((response, used)) =
            Response::start(&self.early, seen, ended, request, extra, out)?
        else {
            return Ok(piece.len());
        };
        (self.response, self.early) = (Some(response), Vec::new());
        Ok(used - seen)
    }
}
