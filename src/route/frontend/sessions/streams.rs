//! A session's open streams, and the messages that it keeps while it has none.

use smallvec::SmallVec;

use crate::route::{Charge, Cx, Sink, ToClient};
use crate::wire::Raw;

/// Past this many streams, the oldest is closed.
const MAX_STREAMS: usize = 8;
const MAX_BACKLOG: usize = 64;
const MAX_BACKLOG_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Streams {
    /// Oldest first. The newest gets the session's messages.
    open: SmallVec<[Sink; 2]>,
    /// Each message, and whether it is a question.
    backlog: Vec<(Vec<u8>, bool)>,
    bytes: usize,
    /// Messages are kept even though a stream is open.
    is_paused: bool,
}

impl Streams {
    pub fn all(&self) -> &[Sink] {
        &self.open
    }

    pub fn add(&mut self, sink: Sink, cx: &mut Cx) {
        self.open.push(sink);
        if self.open.len() > MAX_STREAMS {
            cx.out.write_to_client(self.open.remove(0), ToClient::End(None));
        }
    }

    pub fn remove(&mut self, sink: Sink) {
        self.open.retain(|open| *open != sink);
    }

    pub fn pause(&mut self) {
        self.is_paused = true;
    }

    /// Sends what was kept since [`Streams::pause`].
    pub fn resume(&mut self, charge: &mut Charge, cx: &mut Cx) {
        self.is_paused = false;
        if let Some(&sink) = self.open.last() {
            self.flush_backlog(sink, charge, cx);
        }
    }

    /// How long the messages that it keeps are together.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Sends a message on the newest stream or, if there is none and there is room, keeps it. Then
    /// `charge` grows by its length.
    pub fn send(&mut self, body: &[u8], charge: &mut Charge, cx: &mut Cx) {
        if let Some(&sink) = self.open.last().filter(|_| !self.is_paused) {
            return cx.write_event(sink, body);
        }
        if self.backlog.len() < MAX_BACKLOG
            && self.bytes + body.len() <= MAX_BACKLOG_BYTES
            && self.backlog.iter().all(|(kept, _)| kept != body)
            && charge.try_resize(charge.bytes() + body.len())
        {
            self.bytes += body.len();
            self.backlog.push((body.to_vec(), Raw(body).get("id").is_some()));
        }
    }

    /// Sends what was kept. While the session has no stream, `sink` is a call's and gets only the
    /// questions, which cannot wait for a stream that the client may never open.
    pub fn flush_backlog(&mut self, sink: Sink, charge: &mut Charge, cx: &mut Cx) {
        if self.backlog.is_empty() {
            return;
        }
        let all = !self.open.is_empty();
        for (body, _) in self.backlog.extract_if(.., |&mut (_, is_question)| all || is_question) {
            self.bytes -= body.len();
            charge.force(charge.bytes().saturating_sub(body.len()));
            cx.write_event(sink, &body);
        }
    }
}
