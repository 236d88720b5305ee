//! Writing responses. A sink names one exchange, so what comes late for it reaches nobody.

use std::io::IoSlice;

use smallvec::SmallVec;

use super::conn::Exchange;
use super::{Phase, Step};
use crate::access::HttpResponse;
use crate::front::Manner;
use crate::mcp::Reason;
use crate::reactor::io::Key;
use crate::reactor::{Ends, Source};
use crate::route::{Out, Sink};
use crate::wire::Splice;

/// A reply of this size is written from where it lies, not copied behind its head.
const LARGE_REPLY: usize = 8 * 1024;
/// Smaller replies are gathered, up to this much, and then sent one after another.
const MAX_GATHERED: usize = 32 * 1024;
/// Room for a head and an event's own lines.
const FRAMING: usize = 1024;

/// Small replies that wait to be sent. A system call pushes our code out of the processor's
/// caches, so composing many and then sending them costs much less than taking turns.
#[derive(Default)]
pub struct Replies {
    bytes: Vec<u8>,
    /// Whose each is, and where it ends.
    ends: Vec<(Key, usize)>,
}

impl Ends {
    #[inline]
    pub(super) fn exchange(&mut self, sink: Sink) -> Option<(&mut Exchange, &Manner)> {
        let (_, conn) = self.conns.under(sink.0)?;
        match &mut conn.phase {
            Phase::Exchange(exchange) if exchange.sink == sink => Some((exchange, &conn.manner)),
            _ => None,
        }
    }

    /// Gives a whole response that is not the router's.
    pub(in crate::reactor) fn answer(&mut self, key: Key, answer: &HttpResponse) -> Step {
        if answer.reason != Reason::Ok {
            *self.refused.entry(answer.reason).or_default() += 1;
        }
        let Some(conn) = self.conns.get(key) else { return Step::Wait };
        conn.write(&mut self.buffers, self.now, |manner, out| manner.answer(out, answer));
        if conn.finish(self.now) { Step::Again } else { Step::Wait }
    }

    #[inline]
    pub(in crate::reactor) fn respond(&mut self, sink: Sink, out: Out) {
        let Some((exchange, manner)) = self.exchange(sink) else { return };
        let shared = exchange.shared;
        match out {
            Out::Reply { status, session, body }
                if !exchange.streaming && (manner.json || status != 200) =>
            {
                self.reply(sink, status, session, body);
            }
            Out::Reply { session, body, .. } => {
                self.stream(sink, session, body.len(), !shared, |manner, out| {
                    manner.event(out, "message", body)
                });
            }
            Out::Event(body) => self.stream(sink, None, body.len(), false, |manner, out| {
                manner.event(out, "message", body)
            }),
            Out::End(why) => self.stream(sink, None, 0, true, |manner, out| {
                if let Some(why) = why.filter(|_| shared) {
                    manner.event(out, "error", &Splice::new(&why.render(None)));
                }
            }),
        }
    }

    #[inline]
    fn reply(&mut self, sink: Sink, status: u16, session: Option<&str>, body: &Splice) {
        let Some((key, conn)) = self.conns.under(sink.0) else { return };
        if body.len() < LARGE_REPLY {
            let Replies { bytes, ends } = &mut self.replies;
            conn.manner.json_head(bytes, status, session, body.len());
            body.write_to(bytes);
            ends.push((key, bytes.len()));
            conn.phase = Phase::Replied;
            if bytes.len() > MAX_GATHERED {
                self.send_replies();
            }
            return;
        }
        let mut head = self.buffers.take();
        conn.manner.json_head(&mut head, status, session, body.len());
        let slices: SmallVec<[_; 32]> =
            [&head[..]].into_iter().chain(body.pieces()).map(IoSlice::new).collect();
        conn.send(&slices, &mut self.buffers, self.now);
        drop(slices);
        self.buffers.give(&mut head);
        if conn.finish(self.now) {
            self.again.push(Source::Conn(key));
        }
    }

    #[inline]
    pub(in crate::reactor) fn send_replies(&mut self) {
        let mut start = 0;
        for &(key, end) in &self.replies.ends {
            if let Some(conn) = self.conns.get(key) {
                conn.send(
                    &[IoSlice::new(&self.replies.bytes[start..end])],
                    &mut self.buffers,
                    self.now,
                );
                if conn.finish(self.now) {
                    self.again.push(Source::Conn(key));
                }
            }
            start = end;
        }
        self.replies.ends.clear();
        self.replies.bytes.clear();
    }

    /// Writes on the exchange's event stream, opening it first if need be, and ending it if this
    /// is the `last`. A client that is too far behind is dropped, so that it holds up no child.
    pub(super) fn stream(
        &mut self,
        sink: Sink,
        session: Option<&str>,
        size: usize,
        last: bool,
        write: impl FnOnce(&Manner, &mut Vec<u8>),
    ) {
        let Some((exchange, _)) = self.exchange(sink) else { return };
        let opened = std::mem::replace(&mut exchange.streaming, true);
        let Some((key, conn)) = self.conns.under(sink.0).filter(|(_, conn)| !conn.broken) else {
            return;
        };
        if conn.output.len() > self.max_backlog {
            log::warn!(
                "dropped a client that is {} bytes behind on its stream (max-message)",
                conn.output.len()
            );
            conn.socket.abort();
            conn.broken = true;
        }
        conn.since = self.now;
        let mut out = Vec::new();
        self.buffers.reserve(&mut out, size + FRAMING);
        conn.write_in(out, &mut self.buffers, self.now, |manner, out| {
            if !opened {
                manner.open_stream(out, session);
            }
            write(manner, out);
            if last {
                manner.end_stream(out);
            }
        });
        if (last && conn.finish(self.now)) || conn.broken {
            self.again.push(Source::Conn(key));
        }
    }
}
