//! Reading a request: its head, which must pass the gate, and then its body.

use super::conn::{MIN_READ, Upload};
use super::{Conn, Phase, Step};
use crate::access::{HttpResponse, RequestInfo};
use crate::front::{self, Manner, Request, Route};
use crate::mcp::{Fault, Reason};
use crate::reactor::io::{Key, unwatch};
use crate::reactor::{Letter, Loop, Stage};
use crate::wire::http::{Chunked, Framing};

/// Decoding chunks moves the bytes behind them, so only this many may be pipelined there.
const MAX_BEHIND_CHUNKS: usize = 256 * 1024;
/// The room that is made for a body on the word of its head alone.
const ROOM_ON_TRUST: usize = 128 * 1024;

impl Loop {
    #[inline]
    pub(super) fn read_head(&mut self, key: Key) -> Step {
        let Some(conn) = self.ends.conns.get(key).filter(|conn| conn.is_flushed()) else {
            return Step::Wait;
        };
        let Phase::Head { seen } = conn.phase else { return Step::Again };
        if conn.unread().len() == seen {
            match conn.fill_head(&mut self.ends.buffers, self.ends.now) {
                Step::Again if conn.unread().len() > seen => {}
                step => return step,
            }
        }
        let buf = &conn.input[conn.start..];
        let head = match conn.last_head.parse(buf, seen) {
            Ok(Some(head)) => head,
            Ok(None) => {
                conn.phase = Phase::Head { seen: buf.len() };
                return Step::Again;
            }
            Err(error) => {
                conn.manner = Manner::default();
                return self.ends.answer(key, &front::refusal(front::malformed(error), None));
            }
        };
        conn.manner = Manner::of(&head, buf);
        conn.manner.keep_alive &= self.stage == Stage::Serving && !conn.seat.excess;
        let whole = match head.framing {
            Framing::Length(length) => {
                Some(head.len + length as usize).filter(|&whole| whole <= buf.len())
            }
            Framing::Chunked => None,
        };

        let plan = self.router.plan();
        let knock = RequestInfo {
            head: &head,
            buf,
            peer: conn.peer,
            loopback: conn.loopback,
            tls: conn.socket.is_tls(),
        };
        let admitted = self.gate.check(&knock, self.ends.now).and_then(|mut pass| {
            conn.manner.headers = std::mem::take(&mut pass.headers);
            match Request::admit(plan, &knock, pass)? {
                request if conn.seat.excess && !request.route.is_health() => {
                    Err(crowded(plan.config.max_connections))
                }
                request => Ok(request),
            }
        });
        let request = match admitted {
            Ok(request) => request,
            Err(answer) => {
                conn.manner.keep_alive &= whole.is_some();
                conn.consume(whole.unwrap_or(0), &mut self.ends.buffers);
                return self.ends.answer(key, &answer);
            }
        };

        let home = front::home(plan, &request, buf, self.ends.me, &mut self.turn);
        if let Some(whole) =
            whole.filter(|_| home == self.ends.me && request.route != Route::Envelope)
        {
            return self.serve(key, &request, whole);
        }
        conn.since = self.ends.now;
        if head.expect_continue && whole.is_none() {
            let proceed =
                |_: &mut Manner, out: &mut Vec<u8>| out.extend(b"HTTP/1.1 100 Continue\r\n\r\n");
            conn.write(&mut self.ends.buffers, self.ends.now, proceed);
        }
        conn.phase =
            Phase::Body(Upload { request, chunked: Chunked::default(), decoded: head.len });
        if home != self.ends.me {
            self.send_away(key, home);
        }
        Step::Again
    }

    fn send_away(&mut self, key: Key, home: usize) {
        if let Some(conn) = self.ends.conns.remove(key) {
            unwatch(&self.ends.registry, &conn.socket);
            self.ends.post(home, Letter::Connection(conn));
        }
    }

    pub(super) fn read_body(&mut self, key: Key) -> Step {
        let Some(conn) = self.ends.conns.get(key) else { return Step::Wait };
        let whole = match conn.progress() {
            Ok(Progress::Whole(whole)) => whole,
            Ok(Progress::Lacks(count)) => {
                // Room grows with what has come, so that a head alone cannot claim much.
                let room = (count + 1).min(ROOM_ON_TRUST.max(4 * conn.unread().len()));
                let step = conn.fill(room, &mut self.ends.buffers);
                if let Step::Again = step {
                    conn.since = self.ends.now;
                }
                return step;
            }
            Err(fault) => {
                conn.manner.keep_alive = false;
                return self.ends.answer(key, &front::refusal(fault, None));
            }
        };
        match std::mem::replace(&mut conn.phase, Phase::Head { seen: 0 }) {
            Phase::Body(Upload { request, .. }) if request.route == Route::Envelope => {
                self.open_envelope(key, request)
            }
            Phase::Body(Upload { request, .. }) => self.serve(key, &request, whole),
            _ => Step::Close,
        }
    }
}

enum Progress {
    /// The length of the head and the body.
    Whole(usize),
    Lacks(usize),
}

impl Conn {
    fn progress(&mut self) -> Result<Progress, Fault> {
        let unread = self.unread().len();
        let Phase::Body(Upload { request, chunked, decoded }) = &mut self.phase else {
            return Ok(Progress::Lacks(0));
        };
        match request.head.framing {
            // Its body is streamed, not gathered.
            _ if request.route == Route::Envelope => Ok(Progress::Whole(request.head.len)),
            Framing::Length(length) => {
                let whole = request.head.len + length as usize;
                Ok(if unread < whole {
                    Progress::Lacks(whole - unread)
                } else {
                    Progress::Whole(whole)
                })
            }
            Framing::Chunked => {
                let mut end = self.start + *decoded;
                let ended = chunked.decode(&mut self.input, &mut end).map_err(front::malformed)?;
                *decoded = end - self.start;
                if (*decoded - request.head.len) as u64 + chunked.announced() > request.limit as u64
                {
                    return Err(front::too_large(request.limit));
                }
                self.manner.keep_alive &= self.input.len() - end <= MAX_BEHIND_CHUNKS;
                Ok(if ended {
                    Progress::Whole(*decoded)
                } else {
                    Progress::Lacks(MIN_READ + chunked.announced() as usize)
                })
            }
        }
    }
}

fn crowded(most: usize) -> HttpResponse {
    front::refusal(
        Fault::new(
            Reason::Overloaded,
            format!("all {most} connections are in use (max-connections)"),
        ),
        None,
    )
}
