//! The encoded spans of one loop that wait for the exporter. Only those two take its lock, and the
//! exporter only to swap buffers.

use std::thread::Thread;

use parking_lot::Mutex;

use super::protobuf::Writer;
use crate::config::Tracing;

/// The field of `ScopeSpans` that holds each span.
const SPANS: u64 = 2;

pub struct Queue {
    state: Mutex<QueueState>,
    max_queue: usize,
    max_batch: usize,
    exporter: Thread,
}

#[derive(Default)]
struct QueueState {
    spans: Spans,
    dropped: u64,
}

/// Spans as fields of a `ScopeSpans`, one after another.
#[derive(Default)]
pub struct Spans {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Queue {
    pub fn new(settings: &Tracing, exporter: Thread) -> Queue {
        let Tracing { max_queue, max_batch, .. } = *settings;
        Queue { state: Mutex::default(), max_queue, max_batch, exporter }
    }

    /// Adds the span that `write` makes or, if there is no room, counts it as dropped.
    pub fn push(&self, write: impl FnOnce(&mut Writer)) {
        let mut state = self.state.lock();
        let Spans { bytes, ends } = &mut state.spans;
        if ends.len() >= self.max_queue {
            return state.dropped += 1;
        }
        Writer(bytes).nested(SPANS, write);
        ends.push(bytes.len());
        let count = ends.len();
        drop(state);
        if count == 1 || count == self.max_batch {
            self.exporter.unpark();
        }
    }

    pub fn len(&self) -> usize {
        self.state.lock().spans.ends.len()
    }

    pub fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    /// Takes its spans into `spare`, whose memory the queue gets for the next ones.
    pub fn take(&self, spare: &mut Spans) {
        spare.bytes.clear();
        spare.ends.clear();
        std::mem::swap(&mut self.state.lock().spans, spare);
    }
}

impl Spans {
    /// Runs of at most `size` spans, each with its count.
    pub fn batches(&self, size: usize) -> impl Iterator<Item = (&[u8], usize)> {
        self.ends.chunks(size).scan(0, |start, ends| {
            let end = *ends.last()?;
            Some((&self.bytes[std::mem::replace(start, end)..end], ends.len()))
        })
    }
}
