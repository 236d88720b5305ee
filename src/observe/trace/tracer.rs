//! One loop's side of tracing: it begins spans, and queues those that have ended.

use std::sync::Arc;

use super::attributes::{self, CallDetails};
use super::context::{Carrier, SpanContext};
use super::exporter;
use super::queue::Queue;
use super::span::Span;
use crate::config::Tracing;
use crate::observe::Record;
use crate::wire::Message;

/// The random bytes that are asked of the system at a time.
const RANDOM_BYTES: usize = 4096;

#[derive(Default)]
pub struct Tracer {
    /// Joined to the exporter when the first span ends.
    queue: Option<Arc<Queue>>,
    random: Vec<u8>,
}

impl Tracer {
    /// `headers` are those of the HTTP request that carried `request`.
    pub fn begin<'a>(
        &mut self,
        request: Message,
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
        settings: &Tracing,
    ) -> Span {
        let fresh = SpanContext { trace_id: self.new_id(), span_id: self.new_id(), flags: 0 };
        let (meta, http) = (Carrier::from_meta(request), Carrier::from_headers(headers));
        Span::new(meta, http, fresh, settings.sampler)
    }

    pub fn end(&mut self, span: &Span, record: &Record, details: &CallDetails) {
        if !span.is_sampled() {
            return;
        }
        self.queue = self.queue.take().or_else(exporter::new_queue);
        if let Some(queue) = &self.queue {
            queue.push(|out| attributes::write_span(out, span, record, details));
        }
    }

    fn new_id<const N: usize>(&mut self) -> [u8; N] {
        loop {
            if self.random.len() < N {
                self.random.resize(RANDOM_BYTES, 0);
                getrandom::fill(&mut self.random).expect("the system has a source of random bytes");
            }
            let (mut id, at) = ([0; N], self.random.len() - N);
            id.copy_from_slice(&self.random[at..]);
            self.random.truncate(at);
            if id != [0; N] {
                return id;
            }
        }
    }
}
